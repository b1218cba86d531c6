"""The numbers at which a text arrives, and how plainly it gives each as its answer."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import IntEnum
from typing import Any

from numlever.tasks.answers.numerals import CUE, Numeral

Inputs = tuple[tuple[str, Any], ...]  # of a problem, with their names

DECLARED = re.compile(
    rf"(?:(?<!of the )(?<!of our )\banswer|答案)(?: (?:here|would|will|should|must))? ?{CUE}[ :(\[]*$"
)
CONCLUDES = re.compile(r"\b(?:so|therefore|thus|hence|finally|final|altogether|together|combin\w+)\b|answer:|所以|因此")
GATHERS = re.compile(r"\b(?:final|together|combin\w+)\b")
_UNFINISHED = r"\b(?:partial|intermediate|so far|for now)\b"
IN_COLUMNS = re.compile(
    r"\b(?:units?|ones|tens|hundreds|thousands|digits?|columns?|place|carr(?:y|ies|ied|ying)|borrow\w*|remainder"
    rf"|(?:first|second|next|other) (?:number|step|part))\b|[个十百进]位|{_UNFINISHED}"
)
_NAMES = r"(?:answer|result|sum|total|product|difference|solution|value)"
_NAMED = re.compile(rf"{_NAMES}\b|[结和差积]")
_NAMED_AFTER = re.compile(rf" (?:is|as) (?:the|y?our|my) (?:final |correct )?{_NAMES}")
_ENDS_CLAUSE = re.compile(r"[ )\]]*(?:[.,;!]|\(|$)")


class Rank(IntEnum):
    STEP = 0  # 7 + 8 = 15
    IMPLIED = 1  # that gives 85
    STATED = 2  # 47 + 38 = 85; so the sum is 85; or the reply opens with it
    DECLARED = 3  # the answer is 85; \boxed{85}


@dataclass(frozen=True)
class Claim:
    number: Numeral
    terms: list[Numeral]  # those of its sentence since the result before
    lead: str  # the text of that stretch
    operands: tuple[int, ...]
    rank: Rank = Rank.STEP

    @property
    def value(self) -> Decimal:
        return self.number.value

    @property
    def inputs(self) -> list[Decimal]:
        return [abs(term.value) for term in self.terms]

    @property
    def restates(self) -> bool:
        """Whether it is the result of the operands alone, perhaps by way of other expressions."""
        count, is_plain = len(self.operands), not IN_COLUMNS.search(self.lead)
        for first in range(len(self.terms) - count + 1 if count else 0):
            if sorted(self.inputs[first : first + count]) == sorted(self.operands):
                rest, is_last = self.terms[first + count - 1].after, first + count == len(self.terms)
                is_new = abs(self.value) not in self.operands
                leads_to_it = (
                    (is_new or re.match(rf"\)?,? ?{CUE}", rest)) if is_last else re.match(" (is|equals) ", rest)
                )
                if not self.terms[first].follows_sign and (re.match(r"\)? ?=", rest) or (is_plain and leads_to_it)):
                    return True
        return False

    @property
    def miscopies(self) -> bool:
        """Whether it is the problem with one operand mistaken, though not rounded as in a step."""
        copied = [str(each) for each in self.inputs if each not in self.operands]
        lengths = [len(str(each)) for each in self.operands if each not in self.inputs]
        return len(self.inputs) == 2 and len(copied) == 1 and [len(copied[0])] == lengths and copied[0][-1] != "0"


def operands_of(inputs: Inputs) -> tuple[int, ...]:
    """Without their signs, which a text may write as an operation."""
    return tuple(abs(value) for _, value in inputs if type(value) is int)


def results_in(text: str, found: list[Numeral], operands: tuple[int, ...]) -> list[Claim]:
    results, terms, since = list[Claim](), list[Numeral](), 0
    for index, number in enumerate(found):
        since = max(since, number.start - len(number.before))
        terms = [term for term in terms if term.start >= since]
        is_operand, ends = abs(number.value) in operands, _ENDS_CLAUSE.match(number.after)
        stands_alone = not number.before.strip(" #") and (ends or not (index or is_operand))
        is_named = _NAMED_AFTER.match(number.after)
        is_term = number.is_term or (is_operand and not ends and not is_named and re.search("[0-9]", number.after))
        if not is_term and (number.is_cued or stands_alone or is_named):
            own = Claim(number, terms, text[since : number.start], operands)
            results.append(replace(own, rank=_rank(own, results, text, found[:index], found[index + 1 :])))
            terms, since = [], number.end
        else:
            terms.append(number)
    return results


def _rank(own: Claim, earlier: list[Claim], text: str, before: list[Numeral], after: list[Numeral]) -> Rank:
    number, known = own.number, own.operands
    around, is_new = own.lead + number.after.partition("(")[0], abs(own.value) not in known
    if re.search(_UNFINISHED, own.lead + number.after[:10]) and not GATHERS.search(own.lead):
        return Rank.STEP
    if DECLARED.search(number.before):
        return Rank.DECLARED
    opens = not before and number.start <= 2 + len(number.before) and number.opens_sentence
    if own.restates or (opens and (is_new or not after)):
        return Rank.STATED
    if IN_COLUMNS.search(around) and not GATHERS.search(own.lead):
        return Rank.STEP
    if _NAMED_AFTER.match(number.after):
        return Rank.STATED
    is_last = all(each.value == own.value or abs(each.value) in known for each in after)
    is_named, concludes = _NAMED.search(own.lead), CONCLUDES.search(own.lead)
    if set(own.inputs) <= set(known) and not any(term.follows_sign for term in own.terms):
        if is_named and (concludes or all(abs(each.value) in known for each in before)):
            return Rank.STATED
        may_be_a_column = abs(own.value) < 20 and IN_COLUMNS.search(text, 0, number.start)
        is_plain = is_named or (is_new and _ENDS_CLAUSE.match(number.after))
        return Rank.IMPLIED if is_last and is_plain and not may_be_a_column else Rank.STEP
    if is_last and ("answer is" in own.lead or (concludes and (own.miscopies or (is_named and not known)))):
        return Rank.STATED
    return Rank.IMPLIED if is_last and _completes(own, earlier) else Rank.STEP


def _completes(own: Claim, earlier: list[Claim]) -> bool:
    """Whether a calculation takes up all the working before it; or, with none before it, may be the problem."""
    if not earlier:
        return own.miscopies or not own.operands
    used = {each for step in (*earlier, own) for each in step.inputs}
    steps = [abs(step.value) for step in earlier if step.terms]
    return (
        bool(steps) and set(steps) <= used and steps[-1] in own.inputs and abs(own.value) not in (own.operands or used)
    )
