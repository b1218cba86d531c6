"""Named templates, and filling one in while noting where the operands land."""

import re

from numlever.errors import NumleverError
from numlever.problems import OPERATIONS, Problem

TEMPLATES = {
    "question": "Question: What is {phrase}?\nAnswer: ",
    "numprobe": "Question: What is {phrase} ?\nAnswer: ",
    "bare": "{a}{op}{b}=",
    "spaced": "{a} {op} {b} = ",
}


def resolve(template: str) -> str:
    """The text of a template, given by name or as text, in which `\\n` stands for a line break."""
    text = TEMPLATES.get(template, template.replace("\\n", "\n"))
    for field in ("{a}", "{b}"):
        count = text.count(field) + text.count("{phrase}")
        if count != 1:
            fault = f"has no {field}" if count == 0 else f"has {field} {count} times"
            raise NumleverError(
                f"The template {template!r} {fault}. Write {{a}} and {{b}} once each, as in "
                f"'{{a}} + {{b}} = ', or use a name: {', '.join(TEMPLATES)}."
            )
    if text.endswith(("{a}", "{b}", "{phrase}")) or text[-1].isdigit():
        raise NumleverError(
            f"The template {template!r} ends in a number, which the answer would run into. "
            "End it with something like ' = '."
        )
    return text


def fill(template: str, problem: Problem) -> tuple[str, dict[str, range]]:
    """The problem's text, and the characters that hold the digits of each operand."""
    operation = OPERATIONS[problem.op]
    pattern = resolve(problem.question or template)
    pattern = pattern.replace("{phrase}", operation.phrase).replace("{op}", operation.symbol)
    text, digits = "", {}
    for piece in re.split(r"(\{[ab]\})", pattern):
        if piece in ("{a}", "{b}"):
            value = getattr(problem, piece[1])
            text += str(value)
            digits[piece[1]] = range(len(text) - len(str(abs(value))), len(text))
        else:
            text += piece
    return text, digits
