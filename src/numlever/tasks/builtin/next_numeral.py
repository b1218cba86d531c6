"""The next of a run of numerals. They stay under ten, so that any tokenizer gives every prompt the same layout."""

from numlever.tasks.successors import successor_task

TASK = successor_task("next_numeral", range(1, 11))
