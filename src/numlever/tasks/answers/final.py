"""Reads the answer on which a whole reply settles. The problem's operands help; its true answer is never known."""

import re
from decimal import Decimal

from numlever.tasks.answers.claims import (
    CONCLUDES,
    DECLARED,
    GATHERS,
    IN_COLUMNS,
    Claim,
    Inputs,
    Rank,
    operands_of,
    results_in,
)
from numlever.tasks.answers.numerals import Numeral, numerals, plain_text
from numlever.tasks.text.number_words import with_digits

MOST_HEADINGS = 4  # This many headings may restate the problem before any answer. More are a loop.
_HEADING = r"\n[ \t#*]*(?:Follow-up )?(?:Question|Q|Exercise|Problem|User|Human)[ 0-9]*:"
# A base model has no end of turn, and goes on to a question of its own.
ANOTHER_QUESTION = re.compile(rf"\A[^0-9]*+(?s:.+?){_HEADING}")
_ASIDE = re.compile(r"[0-9][^.\n]*\?|\b(?:example|another|similarly|exercise|practice)\b")
_HEDGE = re.compile(
    r"\b(?:maybe|perhaps|probably|might|could|guess\w*|estimat\w+|round\w*|if it|whether|suppose|either)\b"
    r"|\bor (?:answer: )?$"
)
_ALTERNATIVE = re.compile(r",? \(?(?:or|to) (?:maybe |perhaps |possibly |is it |answer: )?-?[0-9]|\?")
_MAYBE_IN_WORDS = re.compile(
    r"(?:^|(?<=\bis )|(?<=equals )|(?<=makes )|(?<=[=:] ))(negative |minus )?"
    r"((?:(?!is |equals |makes )[a-z, -]){1,200})(?=[.!]|$)"
)
DOUBT = re.compile(
    r"\b(?:wait|actually|oops|sorry|mistake|wrong|incorrect|correction|instead|should be|i mean|no[,.!])"
    r"|(?:\bnot|n't) (?:right|correct|sure)|不对"
)


def final_number(text: str, ended: bool, inputs: Inputs) -> Decimal | None:
    """Returns the last number that a reply gives as its answer, unless another competes with it or doubt follows.

    It returns None if the token limit came first, as the model might yet have changed its mind.
    """
    operands = operands_of(inputs)
    for count, heading in enumerate(re.finditer(_HEADING, text)):
        if count == MOST_HEADINGS:
            return None
        reply = text[: heading.start()]
        if not re.search("[0-9]", reply):
            continue
        answer = _settled(reply, operands)
        if answer is not None:
            return answer
        next_question = text[heading.end() :][:200]
        if not all(str(operand) in next_question for operand in operands):
            return None
    return _settled(text, operands) if ended else None


def _settled(reply: str, operands: tuple[int, ...]) -> Decimal | None:
    """Returns the number on which a complete reply settles, or None if it leaves the answer open."""
    text = _tidied(plain_text(reply))
    numbers = numerals(text)
    results = results_in(text, numbers, operands)
    is_declared = any(result.rank == Rank.DECLARED for result in results) and not DOUBT.search(text)
    lowest_rank = Rank.STATED if is_declared else Rank.IMPLIED
    claims = [result for result in results if result.rank >= lowest_rank]
    if not claims:
        return None
    last = claims[-1]
    rivals = [claim for claim in claims if claim.value != last.value]
    after = [number for number in numbers if number.start > last.number.start and abs(number.value) not in operands]
    if _is_doubted(text, last, after) or any(_contends(text, rival, last) for rival in rivals):
        return None
    later_results = [result for result in results if result.number in after and result.value != last.value]
    working_goes_on = any(abs(last.value) in result.inputs or GATHERS.search(result.lead) for result in later_results)
    return None if working_goes_on and last.rank < Rank.DECLARED else last.value


def _is_doubted(text: str, claim: Claim, after: list[Numeral]) -> bool:
    """Returns whether a claim is hedged or taken back, or is followed by a conclusion that cannot be read."""
    rest = text[claim.number.end :]
    if _HEDGE.search(claim.lead) or _ALTERNATIVE.match(claim.number.after) or DOUBT.search(rest):
        return True
    if re.search(rf"\bnot {claim.value}\b", rest):
        return True
    if claim.value > 0 and re.search(r"(?<!not )negative|minus sign", rest):
        return True
    for number in after:
        if number.value == claim.value:
            continue
        if number.value == -claim.value or DECLARED.search(number.before):
            return True
        is_conclusion = CONCLUDES.match(number.before.lstrip()) and not IN_COLUMNS.search(number.sentence)
        if is_conclusion and claim.rank < Rank.DECLARED:
            return True
    return False


def _contends(text: str, rival: Claim, last: Claim) -> bool:
    """Returns whether an earlier `rival` still competes with the `last` claim.

    It gives way to a correction, to a clearer claim, and to a conclusion about the problem itself.
    """
    between = text[rival.number.end : last.number.start]
    if _ASIDE.search(between) and not last.restates and rival.rank > Rank.IMPLIED:
        return True
    is_corrected = DOUBT.search(between) or rival.value == -last.value > 0
    if is_corrected or last.rank == Rank.DECLARED or last.rank > rival.rank:
        return False
    concludes = last.rank == Rank.STATED and CONCLUDES.search(last.lead)
    return not (concludes and (last.restates or not (rival.restates or rival.rank == Rank.DECLARED)))


def _tidied(text: str) -> str:
    """Returns the text without the numbering of its steps, and with each calculation on one line."""
    text = re.sub(r"\bstep \d+ ?[:.)]?", " ", text.strip())
    if re.search(r"(?m)^[ #]*1[.)] +\S", text):
        text = re.sub(r"(?m)^[ #]*\d{1,2}[.)](?: +|$(?=\s+\S))", "", text)
    text = re.sub(
        r"(?<![\d,.] )(?<![\d,.])\d{1,3}(?: \d{3})+(?! ?[\d%])", lambda match: match[0].replace(" ", ""), text
    )
    text = re.sub(r" ?\n\s*", "\n", text).replace("\n=", " =")
    text = re.sub(r"([:=]|\bis|\bequals)\n(?=-?[\d,.]+(?:\n(?![-+*x\d])|$))", r"\1 ", text)
    return _MAYBE_IN_WORDS.sub(_in_digits, text)


def _in_digits(match: re.Match[str]) -> str:
    """Returns a match of `_MAYBE_IN_WORDS` in digits if it is one number, and otherwise unchanged."""
    digits = with_digits(match[2])
    if not digits.isdigit():
        return match[0]
    return f"-{digits}" if match[1] else digits
