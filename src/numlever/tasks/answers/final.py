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
from numlever.tasks.number_words import with_digits

MOST_HEADINGS = 4  # that restate the problem before any answer; more are a loop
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
_DOUBT = re.compile(
    r"\b(?:wait|actually|oops|sorry|mistake|wrong|incorrect|correction|instead|should be|i mean|no[,.!])"
    r"|(?:\bnot|n't) (?:right|correct|sure)|不对"
)


def final_number(text: str, ended: bool, inputs: Inputs) -> Decimal | None:
    """The last number that a reply gives as its answer, unless another contends with it or doubt follows.

    None if the token limit came first, as the model might yet have changed its mind.
    """
    operands = operands_of(inputs)
    for count, heading in enumerate(re.finditer(_HEADING, text)):
        if count == MOST_HEADINGS:
            return None
        if re.search("[0-9]", reply := text[: heading.start()]) and (found := _settled(reply, operands)) is not None:
            return found
        if re.search("[0-9]", reply) and not all(str(each) in text[heading.end() :][:200] for each in operands):
            return None
    return _settled(text, operands) if ended else None


def _settled(reply: str, operands: tuple[int, ...]) -> Decimal | None:
    text = _tidied(plain_text(reply))
    found = numerals(text)
    results = results_in(text, found, operands)
    is_declared = any(own.rank == Rank.DECLARED for own in results) and not _DOUBT.search(text)
    claims = [own for own in results if own.rank > (Rank.IMPLIED if is_declared else Rank.STEP)]
    if not claims:
        return None
    last = claims[-1]
    rivals = [own for own in claims if own.value != last.value]
    after = [own for own in found if own.start > last.number.start and abs(own.value) not in operands]
    is_open = _is_doubted(text, last, after) or any(_contends(text, rival, last) for rival in rivals)
    later = [own for own in results if own.number in after and own.value != last.value]
    goes_on = any(abs(last.value) in own.inputs or GATHERS.search(own.lead) for own in later)
    return None if is_open or (goes_on and last.rank < Rank.DECLARED) else last.value


def _is_doubted(text: str, claim: Claim, after: list[Numeral]) -> bool:
    """Whether it is hedged or taken back, or a later conclusion cannot be read."""
    rest = text[claim.number.end :]
    if _HEDGE.search(claim.lead) or _ALTERNATIVE.match(claim.number.after) or _DOUBT.search(rest):
        return True
    if re.search(rf"\bnot {claim.value}\b", rest) or (
        claim.value > 0 and re.search(r"(?<!not )negative|minus sign", rest)
    ):
        return True
    return any(
        own.value == -claim.value
        or DECLARED.search(own.before)
        or (claim.rank < Rank.DECLARED and CONCLUDES.match(own.before.lstrip()) and not IN_COLUMNS.search(own.sentence))
        for own in after
        if own.value != claim.value
    )


def _contends(text: str, rival: Claim, last: Claim) -> bool:
    """An earlier claim gives way to a correction, to a plainer one, and to a conclusion about the problem itself."""
    between = text[rival.number.end : last.number.start]
    if _ASIDE.search(between) and not last.restates and rival.rank > Rank.IMPLIED:
        return True
    is_corrected = _DOUBT.search(between) or rival.value == -last.value > 0
    if is_corrected or last.rank == Rank.DECLARED or last.rank > rival.rank:
        return False
    concludes = last.rank == Rank.STATED and CONCLUDES.search(last.lead)
    return not (concludes and (last.restates or not (rival.restates or rival.rank == Rank.DECLARED)))


def _tidied(text: str) -> str:
    """Without the numbers of steps, and with each calculation on one line."""
    text = re.sub(r"\bstep \d+ ?[:.)]?", " ", text.strip())
    if re.search(r"(?m)^[ #]*1[.)] +\S", text):
        text = re.sub(r"(?m)^[ #]*\d{1,2}[.)](?: +|$(?=\s+\S))", "", text)
    text = re.sub(r"(?<![\d,.] )(?<![\d,.])\d{1,3}(?: \d{3})+(?! ?[\d%])", lambda own: own[0].replace(" ", ""), text)
    text = re.sub(r" ?\n\s*", "\n", text).replace("\n=", " =")
    text = re.sub(r"([:=]|\bis|\bequals)\n(?=-?[\d,.]+(?:\n(?![-+*x\d])|$))", r"\1 ", text)
    return _MAYBE_IN_WORDS.sub(_in_digits, text)


def _in_digits(words: re.Match[str]) -> str:
    digits = with_digits(words[2])
    return "-" * bool(words[1]) + digits if digits.isdigit() else words[0]
