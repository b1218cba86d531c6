"""The problems that a row's fields could be."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.files.calculations import (
    as_template,
    check_one_step,
    final_number,
    find_calculation,
    locate,
    mentions,
    operation_named,
    plain_name,
)
from numlever.tasks.files.fields import SPLIT_NAMES, FileRow, turns
from numlever.tasks.files.integers import Unusable, check_length, to_integer
from numlever.tasks.limits import PROMPT_CHARACTERS, SURROGATE
from numlever.tasks.number_words import with_digits
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.problem import SPLITS, Problem

_UNKNOWN = re.compile(r"^\s*[a-z]\s*=|=\s*[a-z]\s*$", re.IGNORECASE)
_PREFIX = re.compile(r"^[\s(]*([-+*/]) +(-?[\d.]+) +(-?[\d.]+)[\s)]*$")
_SLOT = re.compile(r"\b(?:number|num|n)_?(\d{1,3})\b", re.IGNORECASE)
_ANSWER_AFTER_HASHES = re.compile(r"(?<=\S)\s*####\s*(?=\S+\s*$)")  # as GSM8K marks it
_MARK = re.compile(r"\{([ab])(?::,)?\}")


@dataclass(frozen=True, slots=True)
class RowReadings:
    row: FileRow
    problems: list[Problem]  # those that give its answer, if it has one
    answered: bool
    names_op: bool
    has_unused_text: bool = False  # a column of an unknown name mentions both operands, and asks nothing


def readings(row: FileRow, mark: str | None) -> RowReadings:
    fields = _with_numbers(_without_hashes(_without_turns(row.fields)))
    text, equation = _text(fields), _PREFIX.sub(r"\2 \1 \3", _UNKNOWN.sub("", str(fields.get("equation", ""))))
    marked, has_operands = sorted(_MARK.findall(text)) == ["a", "b"], "a" in fields and "b" in fields
    if re.match(r"\D*[A-Za-z](?:-| +- )", equation):  # as in "start - 9 - 3 = 6"
        raise Unusable("have more to them than two integers and one operation")
    stated = []  # all that the row says must agree
    if has_operands:
        a, b = to_integer(fields["a"], mark), to_integer(fields["b"], mark)
        stated += [find_calculation(equation), locate(equation, a, b)] if equation else []
    elif equation or text:
        stated.append(find_calculation(equation or text))
        if stated[0].op is None and (equation or ("line" in fields and "answer" not in fields and "?" not in text)):
            raise Unusable("name no operation")
        a, b = stated[0].a.value, stated[0].b.value
    else:
        raise Unusable("lack an operand")
    check_length(max(abs(a), abs(b)))
    prose = "" if text else _prose_with(fields, a, b)
    if "?" in prose:
        text = prose
    if text and (equation or has_operands):
        stated.append(locate(_MARK.sub(lambda m: str(a if m[1] == "a" else b), text) if marked else text, a, b))
    ops = {each.op for each in stated if each.op} | ({operation_named(fields["op"])} if "op" in fields else set())
    if len(ops) > 1:
        raise Unusable("name two different operations")
    answers = {each.answer for each in stated if each.answer is not None}
    answers |= {to_integer(final_number(fields["answer"]), mark)} if "answer" in fields else set()
    if answers and text and not ops:
        working = f"{fields.get('working', '')}\n{fields.get('answer', '')}"
        ops = check_one_step("" if has_operands else stated[0].text, working, a, b, min(answers))

    worded = stated[-1] if text and not marked else None
    orders, split = [(a, b, worded)], _split(fields.get("split"))
    if worded and worded.either_order:
        swapped = b, a, replace(worded, a=worded.b, b=worded.a)
        orders = [*orders, swapped] if answers or not ops else [max(orders[0], swapped, key=lambda order: order[0])]
    template = None if not marked else text if "body" in fields else str(fields.get("question", text))
    problems = [
        Problem(first, second, op, split, as_template(own.text, own.a, own.b) if own and not own.is_typed else template)
        for op in OPERATIONS
        for first, second, own in orders[: 1 if OPERATIONS[op].commutes else 2]
        if op in (ops or OPERATIONS) and answers <= {OPERATIONS[op].apply(first, second)}
    ]
    return RowReadings(row, problems, bool(answers), bool(ops), has_unused_text=bool(prose and not text))


def _prose_with(fields: dict[str, Any], a: int, b: int) -> str:
    """The row's text in a column of an unknown name, if it mentions both operands or asks about a number."""
    if "prose" not in fields or len(fields["prose"]) > PROMPT_CHARACTERS:
        return ""
    values = {mention.integer for mention in mentions(with_digits(fields["prose"]))}
    is_about_it = {a, b} <= values or ("?" in fields["prose"] and bool(values))
    return _text({"question": fields["prose"]}) if is_about_it else ""


def _without_hashes(fields: dict[str, Any]) -> dict[str, Any]:
    """What follows #### at the end of a question is its answer, and no part of it."""
    for name in ("line", "question", "body"):
        if isinstance(fields.get(name), str) and "####" in fields[name]:
            question, *answer = _ANSWER_AFTER_HASHES.split(fields[name][: 2 * PROMPT_CHARACTERS], maxsplit=1)
            if answer:
                fields = {"answer": answer[0]} | fields | {name: question}
    return fields


def _without_turns(fields: dict[str, Any]) -> dict[str, Any]:
    """What the user says is the question, and the reply is the answer. A table holds the turns as text."""
    for name in ("answer", "question"):
        value = fields.get(name)
        if isinstance(value, str) and re.match(r"\[\s*\{", value):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                value = ast.literal_eval(value[: 10 * PROMPT_CHARACTERS])
        if said := [(role in ("user", "human"), words) for role, words in turns(value) if role != "system"]:
            own = {"question" if asks else "answer": words for asks, words in said}
            if len(own) < len(said) or name not in own or not all(isinstance(words, str) for words in own.values()):
                raise Unusable("are conversations other than one question and its reply, in plain text")
            fields = own | fields | {name: own[name]}
    return fields


def _with_numbers(fields: dict[str, Any]) -> dict[str, Any]:
    """Some public sets write number0 and number1 in their texts, and list the values apart."""
    texts = {name: str(fields[name]) for name in ("body", "question", "equation") if name in fields}
    if "numbers" not in fields or not (slots := set(map(int, _SLOT.findall(" ".join(texts.values()))))):
        return fields
    values = [re.sub(r"\.0+$", "", each) for each in re.findall(r"-?\d+(?:\.\d+)?", str(fields["numbers"]))]
    if slots != set(range(len(values))):
        raise Unusable("have other slots than numbers")
    return fields | {name: _SLOT.sub(lambda slot: values[int(slot[1])], text) for name, text in texts.items()}


def _text(fields: dict[str, Any]) -> str:
    if "fault" in fields:
        raise Unusable(fields["fault"])
    text = " ".join(str(fields[name]).strip() for name in ("body", "question", "line") if name in fields)
    if max(len(text), len(str(fields.get("equation")))) > PROMPT_CHARACTERS:
        raise NumleverError(f"The question has more than {PROMPT_CHARACTERS:,} characters, the limit. Shorten it.")
    if SURROGATE.search(text):
        raise Unusable("have a lone surrogate, which is no character")
    if "line" in fields and text.startswith('{"'):
        raise Unusable("are JSON among plain text")
    return re.sub("[\u00a0\u202f]", " ", text)


def _split(cell: object) -> str:
    name = plain_name(cell)
    if cell is not None and name not in SPLIT_NAMES:
        raise unknown("split", str(cell)[:40], SPLITS)
    return SPLIT_NAMES.get(name, "")
