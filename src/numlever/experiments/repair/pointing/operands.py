"""Finds the operands' digits in a prompt that is known only by its tokens."""

import re
import unicodedata
from dataclasses import replace
from typing import Any

from numlever.engine.token_text import token_texts
from numlever.tasks import Prompt
from numlever.tasks.builtin.arithmetic import OPERANDS

_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_WHOLE = re.compile(r"0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+")
_MINUS = "-−–—"
# What may not stand just before an operand: a decimal point, a letter as in 0x1F or 1e5, or a minus that is a sign.
_BAD_START = re.compile(rf"(?:[.·]|(?<![0-9a-z]),|[0-9][a-z]|(?:^|[^0-9\s]|\n)[^\S\n]*[{_MINUS}]\s*[$€£(]?)\Z", re.I)
# What may not follow one: a percentage, a power, a factorial, a fraction's bar, or a letter as in 12k or 3x.
_BAD_END = re.compile(r"\s?[%‰]|\s*(?:\^|\*\*)|!\s*[+=]|[/⁄]|[a-zA-Z]")
# A third number is a term of the same sum if only these stand between it and the first operand, on any lines.
_JOINS_TERMS = re.compile(rf"(?:[{_MINUS}\s+*/×÷()]|plus|minus|and|,)*", re.I)


def with_operands(prompt: Prompt, tokenizer: Any) -> Prompt:
    """Returns the prompt with its last two numbers named a and b, if they can be the two integers of a calculation.

    Both must be whole, unsigned and have a token for each digit. No third number may stand on their line, or be joined
    to them as a further term. Any other prompt is returned without names.
    """
    pieces = token_texts(tokenizer, prompt.ids)
    text = "".join(pieces)
    numbers = list(_NUMBER.finditer(text))
    nameless = replace(prompt, spans=())
    if len(numbers) < 2 or not all(_is_plain_integer(text, number) for number in numbers[-2:]):
        return nameless
    if len(numbers) > 2 and _is_third_term(text, numbers[-3], numbers[-2]):
        return nameless
    token_of_character = [position for position, piece in enumerate(pieces) for _ in piece]
    spans = [
        (name, tuple(token_of_character[index] for index in range(*number.span()) if text[index] != ","))
        for name, number in zip(OPERANDS, numbers[-2:], strict=True)
    ]
    named = replace(prompt, spans=tuple(spans))
    return named if named.splits_digits else nameless


def _is_plain_integer(text: str, number: re.Match[str]) -> bool:
    before = text[: number.start()]
    after = text[number.end() :]
    # Fractions such as ½, superscripts and other scripts' digits all have a numeric value.
    neighbours = before.rstrip(" ")[-1:] + after.lstrip(" ")[:1]
    has_numeric_neighbour = any(unicodedata.category(character).startswith("N") for character in neighbours)
    is_whole = _WHOLE.fullmatch(number[0]) is not None
    return is_whole and not (has_numeric_neighbour or _BAD_START.search(before) or _BAD_END.match(after))


def _is_third_term(text: str, earlier: re.Match[str], first_operand: re.Match[str]) -> bool:
    """Returns whether the number before the operands belongs to their calculation, and not to a worked example."""
    between = text[earlier.end() : first_operand.start()]
    if "\n" not in between:
        return True
    is_result = text[: earlier.start()].rstrip(f" {_MINUS}").endswith(("=", ":"))
    has_operator = bool(between.strip())
    return bool(_JOINS_TERMS.fullmatch(between)) and (has_operator or not is_result)
