"""Chooses the number of the prompt to which the codes are fitted, and finds its tokens."""

from collections import Counter
from typing import NamedTuple

from numlever.errors import Unavailable
from numlever.experiments.encoding.reading import OperandValues
from numlever.methods.dataset import Dataset
from numlever.tasks import digit_count

FEWEST_VALUES = 20


class Operand(NamedTuple):
    """The first number of the prompt. It is chosen because no other number can change its activations."""

    name: str
    numbers: OperandValues
    examples: Dataset  # one problem for each of its values
    usable: Dataset  # all the problems in which it is positive and has the values' length
    at: list[str]  # the positions of its tokens, from the left

    @classmethod
    def of(cls, data: Dataset, most: int, seed: int) -> "Operand":
        """Returns the operand with at most `most` of its positive values, all of their commonest length."""
        name = _first_integer(data)
        values = [problem.inputs[name] for problem in data.problems]
        lengths = {row: digit_count(value) for row, value in enumerate(values) if type(value) is int and value > 0}
        length_counts = Counter(lengths.values())
        commonest_length = max(length_counts, key=lambda length: (length_counts[length], length), default=0)
        rows = [row for row, length in lengths.items() if length == commonest_length]
        row_of_value = {values[row]: row for row in rows}
        row_of_value = {value: row_of_value[value] for value in sorted(list(row_of_value)[:most])}
        numbers = OperandValues(list(row_of_value), seed)

        count = len(row_of_value)
        needed = FEWEST_VALUES if count < FEWEST_VALUES else 2 * max(numbers.sizes.values())
        if count < needed:
            raise Unavailable(
                f"{name} has {count} positive values of one length, too few to fit every code, which takes at least "
                f"{needed}"
            )
        examples = data.take(list(row_of_value.values()))
        return cls(name, numbers, examples, data.take(rows), _positions(examples, name))

    @property
    def is_one_token(self) -> bool:
        """Whether every value is a token of its own.

        Otherwise the last token is the last digits, and so a remainder by a power of ten. Any model's activations at
        that token repeat with that period, trained or not.
        """
        return len(self.at) == 1


def _first_integer(data: Dataset) -> str:
    """Returns the name of the integer input that stands first in the prompt."""
    problem = data.problems[0]
    _, spans = data.wording.text(problem, data.tokenizer)
    starts = {name: span[0] for name, span in spans.items() if type(problem.inputs.get(name)) is int}
    if not starts:
        raise Unavailable("the prompt shows no input that is an integer")
    return min(starts, key=starts.__getitem__)


def _positions(examples: Dataset, name: str) -> list[str]:
    """Returns a position's name for each of the input's tokens, from the left. It must be written in decimal."""
    for problem in examples.problems:
        text, spans = examples.wording.text(problem, examples.tokenizer)
        digits = "".join(text[character] for character in spans.get(name, ()))
        if digits.lstrip("0") != str(problem.inputs[name]):
            raise Unavailable(
                f"the codes are functions of decimal digits, and the prompt that ends in {text[-40:]!r} does not write "
                f"{name} = {problem.inputs[name]} in those"
            )
    tokens = [prompt.tokens(name) for prompt in examples.prompts]
    digits_written = min(map(len, tokens))
    # Digits that share a token in every prompt get one position, which is named after the last of them.
    last_digit_of_token = {tuple(row[digit] for row in tokens): digit for digit in range(-digits_written, 0)}
    return [f"{name}.digit[{digit}]" for digit in last_digit_of_token.values()]
