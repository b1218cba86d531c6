"""The next of a run of number words, up to twelve."""

from numlever.tasks.successors import successor_task
from numlever.tasks.text.number_words import in_words

TASK = successor_task("next_word", [in_words(number) for number in range(1, 14)])
