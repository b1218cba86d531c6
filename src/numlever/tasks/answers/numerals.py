"""The numbers in a generated text, each with the words around it."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from numlever.tasks.text.numbers import MINUS, SEPARATOR

SENTENCE_END = re.compile(r"[.!?;](?=\s)|[\r\n]")
CONTEXT = 200  # This many characters are kept on each side of a number.

_SIGN = (
    r"(?:[-+*x/^%]|plus|minus|times|less|over|mod|take away|(?:multiplied|divided|increased|decreased|reduced) by"
    r"|added (?:to|with)|(?:subtracted |taken (?:away )?)from|(?:less|more) than|加上?|减去?|乘以?)"
)
CUE = (
    r"(?:[=:]|->|'s|\b(?:is|are|was|be|equals?|equal to|gives?|giving|yields?|makes?|making|gets?|got|obtain|have"
    r"|leaves?|leaving|left with|results? in|resulting in|(?:comes|amounts|works)(?: out)? to|up to|becomes?|totals?"
    r"|(?:answer|result|sum|total|product|difference) of(?! [^.]* and )"
    r"|es|est|ist|ergibt|é|è|égale? à|igual a|равн[оа])|等于|是|为|得到?|は|은|는)"
    r"(?: (?:us|you|me|indeed|exactly|simply|just|therefore|thus|then|actually|still|also|again|now))*"
)
_BOX = r"\\(?:boxed|fbox) ?\{"
# What follows a carry in a column sum: lines with no word, the last with a number, and then a sign and a number.
_ROW = r"(?:\\[a-z]++|[^a-z\n\\]|\\[^a-z\\]){0,80}+(?:\\\\\s*+|\n\s*+)"
_SIGNED = r"(?:\\[a-z]++|[ &{$]){0,20}+[-+*](?:\\[a-z]++|[ &\\,;{}]){0,20}+\d"
_COLUMN_SUM = rf"(?:{_ROW}){{1,2}}(?=[^\n]{{0,80}}?\d){_ROW}{_SIGNED}"
_REPEATED = re.compile(
    r"(?<![\d,.])(?P<first>-?\d+(?:,\d{3})*(?:\.\d+)?),? \(?or,? (?:simply |just )?(?P<declared>answer: )?"
    r"(?P<second>-?\d+(?:,\d{3})*(?:\.\d+)?)"
)
# These apply in order, to lower-case text.
# What is left has ASCII digits and signs, and no LaTeX, Markdown or currency.
_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (MINUS, "-"),
        (rf"(?<=\d)(?:{SEPARATOR}|~|，(?=\d{{3}}\D*$))(?=\d{{3}}(?!\d))", ","),
        (r"[×·⋅∗✕＊]|\\(?:times|cdot|ast)(?![a-z])", "*"),
        (r"÷|\\div(?![a-z])", "/"),
        (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"\1/\2"),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"[→⇒⟹]|=>|\\(?:rightarrow|implies|to)(?![a-z])", "->"),
        (r"\\(?:approx|sim)(?![a-z])|[≈~]", " about "),
        (r"≠|!=|\\neq?(?![a-z])", " is not "),
        (r"\\(?:overset|stackrel) ?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}", ""),  # such as a carry above its digit
        (rf"(?<=\d)\}}[ &]*{_BOX}(?=\d\}})", ""),  # a box for each digit
        (rf"(\b(?:carr(?:y|ies|ied|ying)|borrow\w*)(?: (?:over|the|a|of|is))*:? ?(?:\$|\\\()?){_BOX}", r"\1"),
        (rf"{_BOX}[^\d{{}}]*(?:\d|[01]+)\}}(?={_COLUMN_SUM})", ""),  # carries in a row of their own
        (r"(-?)(?:\\(?:boxed|fbox) ?\{|<answer>|(?:^|\n)#### ?(?=[-$]*[\d,]+\s*$))\s*", r" answer: \1"),
        (r"\\\\|\\hline", "\n"),
        (r"\\(?:begin|end|phantom|color)\{[^{}]*\}(?:\{[rlc@{}|, \\]*\})?|</?[a-z]+>", ""),
        (r"\\(?:text[a-z]*|math[a-z]*|left|right|q?quad|underline|displaystyle)(?![a-z])|\\[][()!$]", ""),
        (r'\*\*|__|[`$€£¥{}&"“”]', ""),
        (r"(?<![\w)*])\*(-?[\d,]+\.?)\*(?![\d(])", r"\1"),
        (r"。", ". "),
        (r"，", ", "),
        (r"’", "'"),
        (r"\\[,;: ]|[^\S\r\n]+", " "),
        (r"  +", " "),
        (r"(?:\bnegative |负)(?=\d)", "-"),
        (rf"(^ ?|(?:{CUE})(?<!:) ?|answer: )minus (?=\d)", r"\1-"),
        (r"((?:=|\bis|\bequals|answer:) ?)(?:(-) |\+)(?=\d)", r"\1\2"),
    )
]
_WIDE = str.maketrans("＋＝：（）！？", "+=:()!?")
_NUMBER = re.compile(
    r"(?:(?<![0-9a-z)])-)?(?<![0-9])(?:[0-9]{1,3}(?:,[0-9]{3})+(?!,?[0-9])|[0-9]+)(?:\.[0-9]+)?",
)
_CUED = re.compile(rf"{CUE}[ :(\[]*$")
# Beside these a number is a term of a calculation, or only a piece of something else.
_GOES_ON = re.compile(
    rf"\)* ?(?:=|{_SIGN} ?[(\[]*-?[0-9]|\+|[-*/] ?$)|[,.:e' ][0-9]|e[-+][0-9]|[%^²³½¼¾万千亿(]|(?:st|nd|rd|th|k)\b"
    r"|[- ](?:hundred|thousand|[mb]illion|percent|squared|tens|digits?|steps?)\b| and -?[0-9]+(?![0-9 ]*[-+*])"
)
_CARRIES_ON = re.compile(rf"(?:[0-9)\]] ?{_SIGN} ?[(\[]*|[0-9][,.:e' ]|(?<!\w)\.|\\[a-z]+ ?|[√^]|^ ?[+*] ?)$")


@dataclass(frozen=True)
class Numeral:
    """A number in a text, with the part of its sentence `before` it and the part `after` it."""

    value: Decimal
    start: int
    end: int
    before: str  # It begins where the sentence does.
    after: str  # It includes the sentence's closing punctuation.

    @property
    def sentence(self) -> str:
        """Its sentence, without the number itself."""
        return f"{self.before} {self.after}"

    @cached_property
    def follows_sign(self) -> bool:
        """Whether it follows an operator, or continues another number."""
        return bool(_CARRIES_ON.search(self.before))

    @property
    def is_term(self) -> bool:
        """Whether it is a part of a calculation, a pair or a malformed number, and so no answer."""
        return self.follows_sign or bool(_GOES_ON.match(self.after))

    @property
    def is_cued(self) -> bool:
        """Whether it follows "=", "is" or the like."""
        return bool(_CUED.search(self.before))

    @property
    def opens_sentence(self) -> bool:
        return not re.search(r"\w", self.before)


def plain_text(text: str) -> str:
    """Returns the text in lower case, with ASCII digits and signs, and without LaTeX, Markdown or currency."""
    if not text.isascii():
        text = "".join(str(unicodedata.decimal(char, char)) for char in text.translate(_WIDE))
    text = text.lower()
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)
    return _REPEATED.sub(_said_once, text)


def _said_once(match: re.Match[str]) -> str:
    """In "85, or \\boxed{85}" the second number is the first in another form, and no alternative to it."""
    if Decimal(match["first"].replace(",", "")) != Decimal(match["second"].replace(",", "")):
        return match[0]
    return f"{match['first']}. answer: {match['second']}" if match["declared"] else match["first"]


def numerals(plain: str) -> list[Numeral]:
    """Returns every number in a text that `plain_text` has normalised."""
    numbers = []
    for match in _NUMBER.finditer(plain):
        start, end = match.span()
        before = SENTENCE_END.split(plain[max(start - CONTEXT, 0) : start])[-1]
        after = plain[end : end + CONTEXT]
        if sentence_end := SENTENCE_END.search(after):
            after = after[: sentence_end.end()].rstrip("\r\n")
        numbers.append(Numeral(Decimal(match[0].replace(",", "")), start, end, before, after))
    return numbers


def as_integer(value: Decimal | None) -> int | None:
    """Returns the value as an integer, or None for a fraction.

    It is also None for 7.000, which may mean seven thousand, and for more digits than Python will print.
    """
    if value is None or value != value.to_integral_value() or value.adjusted() > 4000:
        return None
    return None if re.fullmatch(r"-?[1-9][0-9]{0,2}\.000", str(value)) else int(value)
