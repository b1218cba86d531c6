"""Writes tables as LaTeX that is plain ASCII and needs only the package booktabs."""

import math
import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from numlever.reporting.words import SUPERSCRIPTS

_TEXT = (
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[*"}  # After a line's end, LaTeX would read these as its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {'"': r"\texttt{\char34}", "–": "--", "—": "---", "‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}"}
    | {"…": r"\ldots{}", "ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}", "ø": r"\o{}"}
    | {"Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "§": r"\S{}", "£": r"\pounds{}", "€": r"\texteuro{}"}
)
_GREEK_NAMES = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau"
_GREEK_NAMES += " upsilon varphi chi psi omega epsilon phi Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_GREEK = dict(zip("αβγδεζηθικλμνξπρςστυφχψωϵϕΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))
_MATH = (
    {letter: f"\\{name}" for letter, name in _GREEK.items()}
    | dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", [rf"\mathrm{{{latin}}}" for latin in "oABEZHIKMNOPTX"], strict=True))
    | {"<": "<", ">": ">", "|": "|", "−": "-", "⁄": "/", "′": "'", "°": r"^\circ", "×": r"\times", "÷": r"\div"}
    | {"±": r"\pm", "·": r"\cdot", "⋅": r"\cdot", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx"}
    | {"≡": r"\equiv", "∼": r"\sim", "∝": r"\propto", "≪": r"\ll", "≫": r"\gg", "∞": r"\infty", "√": r"\surd"}
    | {"→": r"\rightarrow", "←": r"\leftarrow", "↔": r"\leftrightarrow", "⇒": r"\Rightarrow", "↑": r"\uparrow"}
    | {"↓": r"\downarrow", "∈": r"\in", "∑": r"\sum", "∂": r"\partial", "∇": r"\nabla", "ℓ": r"\ell", "•": r"\bullet"}
)
# These combining marks are the grave, acute, circumflex, tilde, macron, breve, dot, diaeresis, ring, double acute,
# caron and cedilla.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
SIGNIFICANT_DIGITS = 3
TRUSTED_DIGITS = 12  # Further digits are the noise of floating-point sums.


def as_latex(rows: Sequence[Sequence[str]]) -> str:
    """Returns a `tabular` whose head is the first row. A column that is empty under the head is left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])] or [("",)]
    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in zip(*columns, strict=True))
    begin = rf"\begin{{tabular}}{{{'l' * len(columns)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def escaped(text: str) -> str:
    """Returns LaTeX that prints the text. A character that LaTeX's own fonts lack is printed as its code point."""
    # The text is split between hyphens, since LaTeX would join two of them into a dash.
    pieces = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", text))
    return "{}".join("".join(map(_escaped_character, piece)) for piece in pieces)


def _escaped_character(char: str) -> str:
    """Returns LaTeX for one character: from the tables above, as an accented letter, or in its simpler Unicode form."""
    if char in _TEXT:
        return _TEXT[char]
    if char in _MATH:
        return f"${_MATH[char]}$"
    if char.isspace():
        return " "
    if char.isascii() and char.isprintable():
        return char
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    simplified = unicodedata.normalize("NFKC", char)
    if simplified == char:
        return f"{{[}}U+{ord(char):04X}]"
    form = unicodedata.decomposition(char).split()[0]
    if form == "<fraction>":
        return f"\\,{escaped(simplified)}"  # The thin space keeps 12½ from reading as 121/2.
    return f"{_SCRIPTS.get(form, '')}{{{escaped(simplified)}}}"


def with_intervals(table: pd.DataFrame) -> list[list[str]]:
    """Returns a table of estimates as rows of text under a head, with each interval beside its value."""
    shown = table.drop(columns=["low", "high"]).astype(object).map(_cell)
    ends = zip(table["low"].map(_cell), table["high"].map(_cell), strict=True)
    intervals = [f" ({low} to {high})" if low else "" for low, high in ends]
    shown["value"] = [value + interval for value, interval in zip(shown["value"], intervals, strict=True)]
    head = ["value (95%)" if name == "value" else str(name) for name in shown]
    return [head, *shown.to_numpy().tolist()]


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return _rounded(value).replace("-", "−") if isinstance(value, float) else str(value)


def _rounded(value: float) -> str:
    """Returns three significant digits, or more where three would lose whole digits or round to 1, 10 and so on."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value and abs(value) < 1e-4:
        mantissa, exponent = f"{value:.{SIGNIFICANT_DIGITS - 1}e}".split("e")
        return f"{float(mantissa):g}×10{str(int(exponent)).translate(SUPERSCRIPTS)}"
    exact = float(f"{value:.{TRUSTED_DIGITS}g}")
    if exact.is_integer():
        return f"{value:z.0f}"
    places = max(SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(exact))), 0)
    while re.fullmatch(r"-?10*\.0", str(round(exact, places))):
        places += 1
    text = f"{exact:.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text
