"""Sums under a hundred, asked and answered in English words."""

import re

from numlever.tasks.task import Task
from numlever.tasks.text.number_words import in_words, with_digits
from numlever.tasks.variables import Variable

# Each is two words with a hyphen between them, so that all prompts have the same layout.
OPERANDS = [number for number in range(21, 79) if number % 10]
_NUMBER = re.compile(r"\s*([a-z]+(?:-[a-z]+)?)")


def first_number(text: str) -> str | None:
    """Returns the word, or the two words with a hyphen, with which a reply begins."""
    match = _NUMBER.match(text)
    return match[1] if match else None


# The sum that opens the prompt shows a base model that the answer comes at once, and in words.
TASK = Task(
    name="sum_in_words",
    template="Ten plus four is fourteen, and {a_words} plus {b_words} is ",
    inputs={"a": OPERANDS, "b": OPERANDS},
    variables={
        "a_words": Variable(lambda a: in_words(a), group="operands"),
        "b_words": Variable(lambda b: in_words(b), group="operands"),
    },
    answer=lambda a_words, b_words: in_words(int(with_digits(a_words)) + int(with_digits(b_words))),
    where=lambda a, b: a + b < 100,
    split_key=lambda a, b: {a, b},
    parse=first_number,
    stop=re.compile(r"\w[^\w-]"),
)
