"""Checks which calculation a template asks for, so that answers are never scored against a different one."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from numlever.errors import NumleverError
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.problem import Problem
from numlever.tasks.prompts import templates

OTHER = "other"  # This stands for any operation that numlever does not have.
_SIGNS = {
    "add": r"＋|added to|increased by|more than|加上?",
    "sub": r"[−–—－]|take away|less|decreased by|reduced by|减去?",
    "mul": r"[x×·⋅∗]|\\times|\\cdot|multiplied (?:by|with)|乘以?",
    OTHER: r"[/÷^%]|//|\*\*|\\div|divided by|over|mod(?:ulo)?|to the power of|除以",
}
_TERM = r"\{[ab](?::,)?\}|\b[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?"
# An operation, the words before its first term and between the two, and whether these stand in the other order.
_FORMS = (
    *((name, "", f"{re.escape(operation.symbol)}|{operation.word}", False) for name, operation in OPERATIONS.items()),
    *((name, "", signs, False) for name, signs in _SIGNS.items()),
    ("add", "(?:the )?(?:sum|total) of|add", "and|to|with|,", False),
    ("sub", "subtract|take(?: away)?", "(?:away )?from", True),
    ("sub", "", "subtracted from", True),
    ("sub", "(?:the )?difference (?:between|of)", "and", False),
    ("mul", "(?:the )?product of|multiply", "and|by|with|,", False),
    (OTHER, "(?:the )?quotient of|divide", "and|by", False),
)
_WORDS = {
    "add": r"\b(?:sums?|add(?:s|ed|ing|ition)?|plus|total|altogether)\b",
    "sub": r"\b(?:subtract\w*|minus|difference)\b",
    "mul": r"\b(?:multipl\w+|product|times)\b",
}
# A sign that stands between the operands, apart from them, as in a column sum or "{a} figs + {b} figs".
_LOOSE_SIGNS = {"add": r"[+＋]", "sub": r"\s[-−–]\s|\n[-−–]", "mul": r"[×·]|\s\*\s|\\times|\\cdot"}
_GAP = r"[ ()$]*"
_ANY_SIGN = "|".join([r"\{op\}|\{word\}", *(between for _, lead, between, _ in _FORMS if not lead)])
_CHAIN = re.compile(rf"(?:{_TERM})(?:{_GAP}(?:{_ANY_SIGN}){_GAP}(?:{_TERM})){{2,}}", re.IGNORECASE)


class Spelled(NamedTuple):
    """A calculation that a template spells out, such as `{a} + {b}`."""

    op: str
    terms: tuple[str, str]  # Each is "a", "b" or a number. They stand in the order of the calculation.
    text: str


@lru_cache(maxsize=256)
def _spelled(text: str) -> list[Spelled]:
    """Returns a text's calculations on both operands or, if it has none, those on one operand and a constant."""
    calculations = []
    for op, lead, between, is_reversed in _FORMS:
        before = rf"\b(?:{lead}){_GAP}" if lead else ""
        for match in re.finditer(rf"(?i){before}({_TERM}){_GAP}(?:{between}){_GAP}({_TERM})", text):
            first, second = (term[1] if term.startswith("{") else term.replace(",", "") for term in match.groups())
            calculations.append(Spelled(op, (second, first) if is_reversed else (first, second), match[0]))
    on_both = [calculation for calculation in calculations if set(calculation.terms) == {"a", "b"}]
    if on_both or _follows(text):
        return on_both
    return [calculation for calculation in calculations if {"a", "b"} & set(calculation.terms)]


def _follows(text: str) -> bool:
    """Returns whether the text has a field that follows each problem's operation."""
    return any(field in text for field in ("{op}", "{word}", "{phrase}"))


def require_operation(text: str, problem: Problem, role: str = "template") -> None:
    """Refuses a template or a prefill that spells out another calculation than the problem's."""
    for spelled in _spelled(text):
        first, second = spelled.terms
        is_swapped = first != second and (first == "b" or second == "a")
        if spelled.op != problem.op or (is_swapped and not OPERATIONS[spelled.op].commutes):
            raise NumleverError(
                f"The {role} {text!r} asks for {spelled.text}, but {problem} would be scored. "
                "Write '{a} {op} {b}', which follows each problem's operation, or choose other problems with --op."
            )


def why_unnamed(template: str, prefill: str, ops: set[str]) -> str | None:
    """Returns why a template and its prefill do not clearly ask for the operations `ops`, or None if they do."""
    text = templates.resolve(template) + prefill
    if any("{" in chain.replace("{op}", "").replace("{word}", "") for chain in _CHAIN.findall(text)):
        return "has more than two terms"
    for name in templates.hidden(template):
        if name not in constants(template) and not re.search(rf"\{{(?:{name}\b|phrase)", prefill):
            return f"has no {{{name}}}"
    if _follows(text) or _spelled(text):
        return None
    named = {op for op, words in _WORDS.items() if re.search(words, text, re.IGNORECASE)}
    if between := re.search(r"\{a(?::,)?\}(.*?)\{b(?::,)?\}", text, re.DOTALL):
        named |= {op for op, sign in _LOOSE_SIGNS.items() if re.search(sign, between[1])}
    if named == ops and len(ops) == 1:
        return None
    return "names another operation" if named - ops else "names no operation"


def require_named(template: str, prefill: str, ops: set[str], op_is_given: bool) -> None:
    """Refuses to score a template as an operation that neither it nor the user has named."""
    reason = why_unnamed(template, prefill, ops) if ops else None
    if reason and len(ops) > 1:
        raise NumleverError(
            f"The template {template!r} {reason}, and is used for {_scored(ops)}. Write {{a}} {{op}} {{b}} in it."
        )
    if reason and not op_is_given:
        raise NumleverError(
            f"The template {template!r} {reason}, but its answers would be scored as {_scored(ops)}. If that is "
            f"what it asks, give --op {min(ops)}. If not, make a numlever.Task."
        )


def constants(template: str) -> dict[str, int]:
    """Returns the operand that a template replaces by a number, as b is 7 in `{a} + 7 = `."""
    text = templates.resolve(template).replace("{op}", "+").replace("{word}", "plus")
    numbers = [term for calculation in _spelled(text)[-1:] for term in calculation.terms if term.isdigit()]
    return dict(zip(templates.hidden(template), map(int, numbers), strict=False))


def doubts(template: str, prefill: str, ops: set[str]) -> Iterator[str]:
    """Yields a warning for each thing that the scoring assumes and the template does not say."""
    if not ops:  # No problem uses the template.
        return
    if reason := why_unnamed(template, prefill, ops):
        yield f"The template {template!r} {reason}, and its answers are scored as {_scored(ops)}."
    for name, number in constants(template).items():
        yield f"The template {template!r} has no {{{name}}}, so {name} is {number} in every problem."


def _scored(ops: set[str]) -> str:
    return " and ".join(f"a {OPERATIONS[op].symbol} b" for op in sorted(ops))


def for_any_operation(text: str) -> str | None:
    """Returns the template with fields in place of its operation, or None if it cannot be rewritten so."""
    text = templates.TEMPLATES.get(text, text)
    for calculation in _spelled(text):
        text = text.replace(calculation.text, _general(calculation.text))
    return text if _follows(text) and not names_an_operation(text) else None


def names_an_operation(text: str) -> bool:
    """Returns whether the text names a particular operation, by a sign or a word."""
    return bool(_spelled(text) or re.search("|".join(_WORDS.values()), text, re.IGNORECASE))


def _general(calculation: str) -> str:
    """Returns a calculation with `{op}`, `{word}` or `{phrase}` in place of its operation, where one fits."""
    if re.fullmatch(r"the \w+ \w+ \{a\} and \{b\}", calculation):
        return "{phrase}"
    if parts := re.fullmatch(rf"(\{{a(?::,)?\}}{_GAP})(.+?)({_GAP}\{{b(?::,)?\}})", calculation):
        return parts[1] + ("{word}" if re.fullmatch("[a-z ]{2,}", parts[2]) else "{op}") + parts[3]
    return calculation
