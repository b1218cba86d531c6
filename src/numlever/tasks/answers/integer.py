"""Reads the integer that a generated text gives as its answer."""

import re

from numlever.errors import NumleverError, unknown
from numlever.tasks.answers.claims import Claim, Inputs, operands_of
from numlever.tasks.answers.final import final_number
from numlever.tasks.answers.numerals import SENTENCE_END, as_integer, numerals, plain_text
from numlever.tasks.problem import Problem
from numlever.tasks.prompts.thinking import without_thinking

RULES = ("first", "final")

_BARE = re.compile(r" ?(-?[0-9]{1,2000})\.?\n+")  # nearly every answer of a sweep
_LIST_MARKER = re.compile(r"\W*(?:step [0-9]|1[.)] +[a-z*0-9(])")


def parse_answer(text: str, problem: Problem | None = None, *, ended: bool = True, rule: str = "final") -> int | None:
    """The integer that a reply gives as its answer, right or wrong; None where that is in doubt.

    The problem's operands tell its restatement from a step of the working. `ended` is false for a text that the
    token limit cut off. `rule` is "final", for a whole turn, or "first", for a base model's continuation.
    """
    if rule not in RULES:
        raise unknown("rule", rule, RULES)
    if not (isinstance(text, str) and (problem is None or hasattr(problem, "inputs"))):
        raise NumleverError("parse_answer takes a text and its problem, as in ('It is 85.', numlever.Problem(47, 38)).")
    read = final_integer if rule == "final" else first_integer
    return read(without_thinking(text), ended, tuple(problem.inputs.items()) if problem else ())


def final_integer(text: str, ended: bool, inputs: Inputs) -> int | None:
    bare = _BARE.fullmatch(text)
    return int(bare[1]) if bare and ended else as_integer(final_number(text, ended, inputs))


def first_integer(text: str, ended: bool, inputs: Inputs) -> int | None:
    """The answer of the first sentence with a digit, which must be complete.

    That is its first number that is no term of a calculation and that opens the sentence, follows "=", "is" or the
    like, or is the only one. Where it is an operand in passing or a step of the working, the whole line decides.
    """
    if bare := _BARE.fullmatch(text):
        return int(bare[1])
    text, operands = plain_text(text), operands_of(inputs)
    digit = re.search(r"[0-9]", text)
    if digit is None:
        return None
    start = max((end.end() for end in SENTENCE_END.finditer(text, 0, digit.start())), default=0)
    end = SENTENCE_END.search(text, digit.end())
    if (end is None and not ended) or _LIST_MARKER.match(text, start):
        return None
    found = numerals(text[start : end.start() if end else None])
    for index, number in enumerate(found):
        if number.is_term or not (len(found) == 1 or number.opens_sentence or number.is_cued):
            continue
        if operands and _is_on_the_way(Claim(number, found[:index], number.before, operands)):
            line, *rest = re.split(r"[\r\n]", text[start:], maxsplit=1)
            return final_integer(line, ended or bool(rest), inputs)
        return None if re.match(r",? or (?:answer: )?-?[0-9]", number.after) else as_integer(number.value)
    return None


def _is_on_the_way(own: Claim) -> bool:
    number = own.number
    is_given = number.is_cued and not re.search(r"\b[a-z] ?= ?$", number.before)
    in_passing = re.search("[0-9]", number.after) if is_given else re.search(r"[^\W\d]", number.sentence)
    if abs(own.value) in own.operands and in_passing and not own.restates:
        return not re.match(r" is (?:the |\w+er\b|less\b)", number.after)  # an answer to "which is larger"
    is_calculated = any(term.follows_sign or abs(term.value) in own.operands for term in own.terms)
    return is_calculated and not (own.restates or own.miscopies)
