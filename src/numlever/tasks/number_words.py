"""English number words, rewritten as digits."""

import re

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: value for value, word in enumerate([*_ONES.split(), "seventeen", "eighteen", "nineteen"])}
_SMALL |= {word: 20 + 10 * index for index, word in enumerate(_TENS.split())}
_SCALES = {"billion": 10**9, "million": 10**6, "thousand": 10**3}
_IMPLIED = {"twice|doubl|hal[fv]|pair|couple": 2, "thrice|tripl|third": 3, "quarter": 4, "week": 7}

_UNIT = "(?:" + "|".join(list(_SMALL)[1:10]) + r")\b"
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS.split())})(?:[- ]{_UNIT})?|{'|'.join(list(_SMALL)[1:20])})\b"
_UNDER_1000 = rf"(?:{_UNIT} hundred\b(?: (?:and )?{_UNDER_100})?|{_UNDER_100})"
_SCALED = "".join(rf"(?:{_UNDER_1000} {scale}\b(?:,? (?:and )?(?={_UNDER_100}))?)?" for scale in _SCALES)
_NUMBER = re.compile(rf"\b(?:zero\b|(?={_UNDER_100}){_SCALED}{_UNDER_1000}?)", re.IGNORECASE | re.ASCII)


def with_digits(text: str) -> str:
    """Returns the text with its English number words written as digits."""
    return _NUMBER.sub(lambda match: str(_value(match[0].lower())), text)


def values_in(text: str) -> set[int]:
    """Returns the numbers that a text gives in words, including those implied by words such as "twice"."""
    implied = {value for word, value in _IMPLIED.items() if re.search(rf"\b(?:{word})", text, re.IGNORECASE)}
    return implied | {_value(match[0].lower()) for match in _NUMBER.finditer(text)}


def _value(words: str) -> int:
    """Returns the value of a number that is written in lower-case words."""
    total = 0
    group = 0  # This is the part under 1,000 that the next scale word multiplies.
    for word in re.findall("[a-z]+", words):
        if word in _SCALES:
            total += group * _SCALES[word]
            group = 0
        elif word == "hundred":
            group *= 100
        else:
            group += _SMALL.get(word, 0)
    return total + group
