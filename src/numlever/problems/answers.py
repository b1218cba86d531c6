"""Reads the integer that a generated text gives as its answer."""

import re

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-−])?(?<![0-9])"
    r"(?P<whole>[0-9]{1,3}(?:,[0-9]{3})+(?!,?[0-9])|[0-9]+)(?:\.(?P<fraction>[0-9]+))?"
)
_SENTENCE_END = re.compile(r"[.!?;](?=\s)|[\r\n]")
_GIVES = re.compile(r"(?:=|\b(?:is|equals|equal to|gives|makes|get)\b):?[\s$*]*$")
# After these the number is an operand, or only the first piece of a malformed number.
_GOES_ON = re.compile(r"\s*(?:[-+−*×x/÷^]|plus|minus|times)\s*\(?[-−]?[0-9]|[,.:eE ][0-9]|[eE][-+][0-9]")
_OPERAND = re.compile(r"(?:[0-9)]\s*(?:[-+−*×x/÷^]|plus|minus|times)\s*\(?|[0-9][,.:eE ]|(?<!\w)\.)$")
_RESTATES = re.compile(r"\s+and\s+[-−]?[0-9]")


def parse_answer(text: str, *, ended: bool = True) -> int | None:
    """The answer in `text`, or None if it gives none.

    Only the first sentence with a digit is read. The answer is its last number that follows "=", "is" or
    the like, or else its first number. A fraction or an unfinished calculation is no answer. If the token
    limit cut the text off (`ended` is false), that sentence must be complete.
    """
    digit = re.search(r"[0-9]", text)
    if digit is None:
        return None
    end = _SENTENCE_END.search(text, digit.end())
    if end is None and not ended:
        return None
    sentence = text[: end.start()] if end else text
    numbers = list(_NUMBER.finditer(sentence))
    given = [number for number in numbers if _GIVES.search(sentence[: number.start()])]
    number = given[-1] if given else numbers[0]
    before, after = sentence[: number.start()], sentence[number.end() :]
    if _GOES_ON.match(after) or _OPERAND.search(before) or (not given and _RESTATES.match(after)):
        return None
    if (number["fraction"] or "").strip("0"):
        return None
    try:
        value = int(number["whole"].replace(",", ""))
    except ValueError:  # thousands of digits, past Python's own limit
        return None
    return -value if number["minus"] else value
