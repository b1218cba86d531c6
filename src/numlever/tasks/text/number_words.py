"""English number words and their values."""

import re

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: value for value, word in enumerate([*_ONES.split(), "seventeen", "eighteen", "nineteen"])}
_SMALL |= {word: 20 + 10 * index for index, word in enumerate(_TENS.split())}
_SCALES = {"billion": 10**9, "million": 10**6, "thousand": 10**3}
_IMPLIED = {"twice|doubl|hal[fv]|pair|couple": 2, "thrice|tripl|third": 3, "quarter": 4, "week": 7}

_UNIT = "(?:" + "|".join(list(_SMALL)[1:10]) + r")\b"
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS.split())})(?:[- ]{_UNIT})?|{'|'.join(list(_SMALL)[1:20])})\b"
_A = rf"a(?= (?:hundred|{'|'.join(_SCALES)})\b)"
_UNDER_1000 = rf"(?:(?:{_UNDER_100}|{_A}) hundred\b(?: (?:and )?(?>{_UNDER_100})(?! hundred\b))?|{_UNDER_100}|{_A})"
_SCALED = "".join(rf"(?:{_UNDER_1000} {scale}\b(?:,? (?:and )?(?={_UNDER_100}))?)?" for scale in _SCALES)
IN_WORDS = rf"(?ai:\b(?:zero\b|(?={_UNDER_100}|{_A}){_SCALED}{_UNDER_1000}?))"  # This matches one whole number.
_NUMBER = re.compile(IN_WORDS)


def with_digits(text: str) -> str:
    """Returns the text with its English number words written as digits."""
    return _NUMBER.sub(lambda match: str(value_of_words(match[0])), text)


def in_words(number: int) -> str:
    """Returns a number from 0 to 999 in English words, such as "forty-two" or "one hundred six"."""
    word_of = {value: word for word, value in _SMALL.items()}
    if number in word_of:
        return word_of[number]
    if number < 100:
        return f"{word_of[number - number % 10]}-{word_of[number % 10]}"
    hundreds = f"{word_of[number // 100]} hundred"
    return f"{hundreds} {in_words(number % 100)}" if number % 100 else hundreds


def values_in(text: str) -> set[int]:
    """Returns the numbers that a text gives in words, including those implied by words such as "twice"."""
    implied = {value for word, value in _IMPLIED.items() if re.search(rf"\b(?:{word})", text, re.IGNORECASE)}
    return implied | {value_of_words(match[0]) for match in _NUMBER.finditer(text)}


def value_of_words(words: str) -> int:
    """Returns the value of a whole number that is written in words."""
    total = 0
    group = 0  # This is the part under 1,000 that the next scale word multiplies.
    for word in re.findall("[a-z]+", words.lower()):
        if word in _SCALES:
            total += group * _SCALES[word]
            group = 0
        elif word == "hundred":
            group *= 100
        elif word == "a":
            group += 1
        else:
            group += _SMALL.get(word, 0)
    return total + group
