"""Finds the results that a reply states, and ranks each by how clearly it is given as the final answer."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import IntEnum
from typing import Any

from numlever.tasks.answers.numerals import CUE, Numeral

Inputs = tuple[tuple[str, Any], ...]  # These are a problem's inputs, as pairs of name and value.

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
    """How clearly a reply gives a number as its answer, from a mere step of the working to a declaration."""

    STEP = 0  # 7 + 8 = 15
    IMPLIED = 1  # that gives 85
    STATED = 2  # 47 + 38 = 85; so the sum is 85; or the reply opens with it
    DECLARED = 3  # the answer is 85; \boxed{85}


@dataclass(frozen=True)
class Claim:
    """A number that a reply states as the result of something.

    Attributes:
        number: The result.
        terms: The numbers before it in its sentence, since the previous result.
        lead: The text of that same stretch.
        operands: The problem's operands, without their signs.
        rank: How clearly it is given as the answer.
    """

    number: Numeral
    terms: list[Numeral]
    lead: str
    operands: tuple[int, ...]
    rank: Rank = Rank.STEP

    @property
    def value(self) -> Decimal:
        return self.number.value

    @property
    def inputs(self) -> list[Decimal]:
        """The absolute values of its terms."""
        return [abs(term.value) for term in self.terms]

    @property
    def restates(self) -> bool:
        """Whether it is given as the result of the problem's operands alone, perhaps by way of other expressions."""
        count = len(self.operands)
        if not count:
            return False
        is_column_step = IN_COLUMNS.search(self.lead)
        for first in range(len(self.terms) - count + 1):
            if sorted(self.inputs[first : first + count]) != sorted(self.operands) or self.terms[first].follows_sign:
                continue
            after_operands = self.terms[first + count - 1].after
            if first + count == len(self.terms):
                is_new = abs(self.value) not in self.operands
                leads_to_result = is_new or bool(re.match(rf"\)?,? ?{CUE}", after_operands))
            else:
                leads_to_result = bool(re.match(" (is|equals) ", after_operands))
            if re.match(r"\)? ?=", after_operands) or (leads_to_result and not is_column_step):
                return True
        return False

    @property
    def miscopies(self) -> bool:
        """Whether its terms are the problem with one operand copied wrongly. A rounded one is a step of the working."""
        miscopied = [str(term) for term in self.inputs if term not in self.operands]
        if len(self.inputs) != 2 or len(miscopied) != 1:
            return False
        missing_lengths = [len(str(operand)) for operand in self.operands if operand not in self.inputs]
        return missing_lengths == [len(miscopied[0])] and not miscopied[0].endswith("0")


def operands_of(inputs: Inputs) -> tuple[int, ...]:
    """Returns the integer inputs without their signs, which a text may write as an operation."""
    return tuple(abs(value) for _, value in inputs if type(value) is int)


def results_in(text: str, numbers: list[Numeral], operands: tuple[int, ...]) -> list[Claim]:
    """Returns a ranked claim for each of a text's `numbers` that is stated as a result."""
    results: list[Claim] = []
    terms: list[Numeral] = []
    lead_start = 0
    for index, number in enumerate(numbers):
        lead_start = max(lead_start, number.start - len(number.before))
        terms = [term for term in terms if term.start >= lead_start]
        is_operand = abs(number.value) in operands
        ends_clause = _ENDS_CLAUSE.match(number.after)
        stands_alone = not number.before.strip(" #") and (ends_clause or not (index or is_operand))
        is_named = _NAMED_AFTER.match(number.after)
        is_passing_operand = is_operand and not ends_clause and not is_named and re.search("[0-9]", number.after)
        if not (number.is_term or is_passing_operand) and (number.is_cued or stands_alone or is_named):
            claim = Claim(number, terms, text[lead_start : number.start], operands)
            rank = _rank(claim, results, text, numbers[:index], numbers[index + 1 :])
            results.append(replace(claim, rank=rank))
            terms = []
            lead_start = number.end
        else:
            terms.append(number)
    return results


def _rank(claim: Claim, earlier: list[Claim], text: str, before: list[Numeral], after: list[Numeral]) -> Rank:
    """Returns a claim's rank, given the `earlier` claims and the numbers `before` and `after` it in the text."""
    number = claim.number
    operands = claim.operands
    context = claim.lead + number.after.partition("(")[0]
    is_new = abs(claim.value) not in operands
    if re.search(_UNFINISHED, claim.lead + number.after[:10]) and not GATHERS.search(claim.lead):
        return Rank.STEP
    if DECLARED.search(number.before):
        return Rank.DECLARED
    opens_reply = not before and number.start <= 2 + len(number.before) and number.opens_sentence
    if claim.restates or (opens_reply and (is_new or not after)):
        return Rank.STATED
    if IN_COLUMNS.search(context) and not GATHERS.search(claim.lead):
        return Rank.STEP
    if _NAMED_AFTER.match(number.after):
        return Rank.STATED
    is_last = all(other.value == claim.value or abs(other.value) in operands for other in after)
    is_named = _NAMED.search(claim.lead)
    concludes = CONCLUDES.search(claim.lead)
    if set(claim.inputs) <= set(operands) and not any(term.follows_sign for term in claim.terms):
        if is_named and (concludes or all(abs(other.value) in operands for other in before)):
            return Rank.STATED
        may_be_a_column = abs(claim.value) < 20 and IN_COLUMNS.search(text, 0, number.start)
        is_clear = is_named or (is_new and _ENDS_CLAUSE.match(number.after))
        return Rank.IMPLIED if is_last and is_clear and not may_be_a_column else Rank.STEP
    if is_last and ("answer is" in claim.lead or (concludes and (claim.miscopies or (is_named and not operands)))):
        return Rank.STATED
    return Rank.IMPLIED if is_last and _completes(claim, earlier) else Rank.STEP


def _completes(claim: Claim, earlier: list[Claim]) -> bool:
    """Returns whether a calculation uses all the working before it or, if there is none, may be the problem itself."""
    if not earlier:
        return claim.miscopies or not claim.operands
    used = {term for step in (*earlier, claim) for term in step.inputs}
    step_results = [abs(step.value) for step in earlier if step.terms]
    if not step_results:
        return False
    is_new = abs(claim.value) not in (claim.operands or used)
    return set(step_results) <= used and step_results[-1] in claim.inputs and is_new
