"""The tasks that `--task` knows by name. Each module has a `TASK`.

A run folder stores a hash of its task's functions, which covers their bytecode and their docstrings. After an edit to
either, earlier folders of that task can no longer be resumed. Comments are not hashed, so they explain these functions.
"""

# A `TASK` is a task, or a function that makes one from the settings that it names.
TASKS = ("arithmetic", "larger", "sums", "compare", "compare_decimals", "greater-than", "mib")
