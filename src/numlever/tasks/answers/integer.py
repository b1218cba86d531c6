"""Reads the integer that a generated text gives as its answer."""

import re

from numlever.errors import NumleverError, unknown
from numlever.tasks.answers.claims import Claim, Inputs, operands_of
from numlever.tasks.answers.final import final_number
from numlever.tasks.answers.numerals import SENTENCE_END, as_integer, numerals, plain_text
from numlever.tasks.problem import Problem
from numlever.tasks.prompts.thinking import without_thinking

RULES = ("first", "final")

_BARE = re.compile(r" ?(-?[0-9]{1,2000})\.?\n+")  # Nearly every answer in a sweep has this form.
_LIST_MARKER = re.compile(r"\W*(?:step [0-9]|1[.)] +[a-z*0-9(])")


def parse_answer(text: str, problem: Problem | None = None, *, ended: bool = True, rule: str = "final") -> int | None:
    """Reads the integer that a model's reply gives as its answer, whether that is right or wrong.

    Args:
        text: The generated text. Any thinking, such as a `<think>` block, is left out.
        problem: The problem that was asked. Its operands tell a restatement of it from a step of the working. Its
            true answer is never used.
        ended: False for a text that the token limit cut off.
        rule: "final" reads the answer on which a whole turn settles. "first" reads the first answer, as suits a base
            model's continuation.

    Returns:
        The integer, or None if the reply gives none or leaves it in doubt.

    Example:
        numlever.parse_answer("47 + 38 = 85, so the answer is 85.", numlever.Problem(47, 38))  # 85
        numlever.parse_answer("It is 85 or 86.")  # None
    """
    if rule not in RULES:
        raise unknown("rule", rule, RULES)
    if not (isinstance(text, str) and (problem is None or hasattr(problem, "inputs"))):
        raise NumleverError("parse_answer takes a text and its problem, as in ('It is 85.', numlever.Problem(47, 38)).")
    read = final_integer if rule == "final" else first_integer
    return read(without_thinking(text), ended, tuple(problem.inputs.items()) if problem else ())


def final_integer(text: str, ended: bool, inputs: Inputs) -> int | None:
    """Returns the integer on which a whole reply settles, or None."""
    bare = _BARE.fullmatch(text)
    return int(bare[1]) if bare and ended else as_integer(final_number(text, ended, inputs))


def first_integer(text: str, ended: bool, inputs: Inputs) -> int | None:
    """Returns the answer in the first sentence with a digit, which must be complete.

    That is its first number that is no term of a calculation and that opens the sentence, follows "=", "is" or the
    like, or is the only one. Where it is an operand in passing or a step of the working, the whole line decides.
    """
    if bare := _BARE.fullmatch(text):
        return int(bare[1])
    text = plain_text(text)
    operands = operands_of(inputs)
    digit = re.search(r"[0-9]", text)
    if digit is None:
        return None
    start = max((end.end() for end in SENTENCE_END.finditer(text, 0, digit.start())), default=0)
    end = SENTENCE_END.search(text, digit.end())
    if (end is None and not ended) or _LIST_MARKER.match(text, start):
        return None
    numbers = numerals(text[start : end.start() if end else None])
    for index, number in enumerate(numbers):
        if number.is_term or not (len(numbers) == 1 or number.opens_sentence or number.is_cued):
            continue
        if operands and _is_on_the_way(Claim(number, numbers[:index], number.before, operands)):
            line, *rest = re.split(r"[\r\n]", text[start:], maxsplit=1)
            return final_integer(line, ended or bool(rest), inputs)
        return None if re.match(r",? or (?:answer: )?-?[0-9]", number.after) else as_integer(number.value)
    return None


def _is_on_the_way(claim: Claim) -> bool:
    """Returns whether a number is an operand mentioned in passing or a step of the working, and not the answer."""
    number = claim.number
    is_given = number.is_cued and not re.search(r"\b[a-z] ?= ?$", number.before)
    in_passing = re.search("[0-9]", number.after) if is_given else re.search(r"[^\W\d]", number.sentence)
    if abs(claim.value) in claim.operands and in_passing and not claim.restates:
        # An operand can be the answer to a question such as "Which is larger?".
        return not re.match(r" is (?:the |\w+er\b|less\b)", number.after)
    is_calculated = any(term.follows_sign or abs(term.value) in claim.operands for term in claim.terms)
    return is_calculated and not (claim.restates or claim.miscopies)
