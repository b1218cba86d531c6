"""Writes drawn values into the places of a text's numbers. Each split has texts and values of its own."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

from numlever.experiments.probe.texts.forms import AT, DECIMAL, LONGER, ONE_DIGIT, SEPARATED, WHOLE
from numlever.tasks import Task
from numlever.tasks.problem import hashed_split
from numlever.tasks.task import Spans
from numlever.tasks.text.numbers import WrittenNumber, find_numbers

# For each form, this gives its share of the drawn numbers and the lengths, in digits, that are drawn from.
_FORMS = {
    ONE_DIGIT: (0.07, (1,)),
    WHOLE: (0.69, (2, 2, 3, 3, 3, 4, 4, 4, 4)),
    LONGER: (0.08, (5, 6)),
    DECIMAL: (0.08, (3, 4)),
    SEPARATED: (0.08, (4, 5, 6)),
}
ROUND_SHARE = 0.15  # This share of the values ends in zeros, as many in real text do.
# This share of the training texts is cut to begin shortly before a number, which few sentences do.
EXCERPT_SHARE = 0.4
_WORDS_BEFORE = (0, 0, 1, 2, 3, 5, 8)
_WORDS_FROM_NUMBER = 12


@dataclass(frozen=True)
class NumberedText:
    """A text with the numbers that are read in it. It takes the place of a problem in a run.

    Attributes:
        text: The text that the model is fed.
        numbers: The numbers that are read.
        file: The name of the file that it comes from.
        original: The text as that file has it.
        split: The split of the original.
        is_drawn: False if its numbers are the original's own.
    """

    text: str
    numbers: tuple[WrittenNumber, ...] = field(repr=False)
    file: str
    original: str
    split: str
    is_drawn: bool = True

    question = None
    digits = 0
    answer = 1  # A prompt is tokenised beside an answer, which is never fed or scored here.
    written = " 1"

    def __str__(self) -> str:
        return self.text

    @property
    def task(self) -> Task:
        return TASK

    @property
    def inputs(self) -> dict[str, Any]:
        return {"text": self.text}

    values = inputs


class Texts(Task):
    """Texts that ask nothing. A prompt's position "numbers" has the last token of each number that is read."""

    def __post_init__(self) -> None:
        """Checks nothing, as the checks of a task concern a user's inputs and variables."""

    @property
    def names(self) -> list[str]:
        return ["text", AT]

    def fill(self, template: str, problem: NumberedText) -> tuple[str, Spans]:
        return problem.text, {"text": [0], AT: [number.span[1] - 1 for number in problem.numbers]}


TASK = Texts("texts", "{text}", {"text": ()}, answer=lambda text: NumberedText.answer)


def numbers_in_digits(text: str) -> list[WrittenNumber]:
    """Returns the numbers whose places can take another value."""
    return [number for number in find_numbers(text) if not number.in_words]


def drawn_texts(
    file: str, originals: Mapping[str, Sequence[str]], counts: Mapping[str, int], seed: int
) -> Iterator[NumberedText]:
    """Yields `counts` texts with drawn values for each split, and then the test texts that were used, unchanged."""
    for split, texts in originals.items():
        rng = random.Random(f"texts {seed} {split} {texts[0]}")
        chosen = rng.sample(texts, min(len(texts), counts[split]))
        for original in islice(cycle(chosen), counts[split]):
            is_excerpt = split == "train" and rng.random() < EXCERPT_SHARE
            text, numbers = _with_drawn_values(_excerpt(original, rng) if is_excerpt else original, split, rng)
            if numbers:
                yield NumberedText(text, numbers, file, original, split)
        if split == "test":
            for original in chosen:
                yield NumberedText(original, tuple(numbers_in_digits(original)), file, original, split, is_drawn=False)


def _excerpt(text: str, rng: random.Random) -> str:
    """Returns the words around one of a text's numbers."""
    number_start = rng.choice(numbers_in_digits(text)).span[0]
    words = [word.span() for word in re.finditer(r"\S+", text)]
    index = next(index for index, (_, end) in enumerate(words) if end > number_start)
    kept = words[max(index - rng.choice(_WORDS_BEFORE), 0) : index + _WORDS_FROM_NUMBER]
    return text[kept[0][0] : kept[-1][1]]


def _with_drawn_values(text: str, split: str, rng: random.Random) -> tuple[str, tuple[WrittenNumber, ...]]:
    """Returns the text with a new value in each number's place, and those numbers. Signs and currency marks stay.

    Values that run together, as in "1,2" or "3.4.5", make another number than was drawn, and are not read.
    """
    drawn = ""
    digits_by_end = {}
    position = 0
    for number in numbers_in_digits(text):
        sign = re.match(r"[^\d.]*", number.text)
        assert sign
        digits = _draw(split, rng)
        drawn += text[position : number.span[0]] + sign[0] + digits
        digits_by_end[len(drawn)] = digits
        position = number.span[1]
    drawn += text[position:]
    numbers = numbers_in_digits(drawn)
    return drawn, tuple(n for n in numbers if re.sub(r"^[^\d.]*", "", n.text) == digits_by_end.get(n.span[1]))


def _draw(split: str, rng: random.Random) -> str:
    """Returns a number as it is written. A hash of its digits gives its split, but one digit may stand in any."""
    (form,) = rng.choices(list(_FORMS), [share for share, _ in _FORMS.values()])
    if form == ONE_DIGIT:
        return str(rng.randrange(10))
    length = rng.choice(_FORMS[form][1])
    while True:
        value = rng.randrange(10 ** (length - 1), 10**length)
        if rng.random() < ROUND_SHARE:
            value -= value % 10 ** rng.randrange(1, length)
        if hashed_split(str(value)) == split:
            return {DECIMAL: f"{value // 100}.{value % 100:02}", SEPARATED: f"{value:,}"}.get(form, str(value))
