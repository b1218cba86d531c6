"""The next of a run of months, within one year."""

from numlever.tasks.successors import successor_task

MONTHS = "January February March April May June July August September October November December"

TASK = successor_task("next_month", [*MONTHS.split(), "January"])
