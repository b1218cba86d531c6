"""The tasks that `--task` knows by name. Each module has a `TASK`."""

# A `TASK` is a task, or a function that makes one from the settings that it names.
TASKS = (
    "arithmetic",
    "larger",
    "sums",
    "compare",
    "compare_decimals",
    "greater-than",
    "mib",
    "next_numeral",
    "next_word",
    "next_month",
    "sum_in_words",
)
