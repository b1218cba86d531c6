"""Which of two decimals is larger, as with 9.11 and 9.9, where the one with more digits is as often the smaller."""

from dataclasses import replace

from numlever.tasks.builtin import compare

HUNDREDTHS = sorted({*range(10, 100, 10), *range(11, 100, 3)})
NUMBERS = [(100 * whole + part) / 100 for whole in range(1, 10) for part in HUNDREDTHS]

TASK = replace(
    compare.TASK,
    name="compare_decimals",
    inputs={"a": NUMBERS, "b": NUMBERS},
    where=lambda a, b: a != b and int(a) == int(b),
)
