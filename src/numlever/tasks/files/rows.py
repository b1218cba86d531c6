"""Works out which problems a row's fields could stand for."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.files.calculations import (
    Calculation,
    answer_in_cell,
    as_template,
    check_one_step,
    find_calculation,
    locate,
    mentions,
    operation_named,
    plain_name,
)
from numlever.tasks.files.fields import SPLIT_NAMES, FileRow, turns
from numlever.tasks.files.integers import Unusable, check_length, to_integer
from numlever.tasks.limits import PROMPT_CHARACTERS, SURROGATE
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.problem import SPLITS, Problem
from numlever.tasks.text.number_words import with_digits

_UNKNOWN = re.compile(r"^\s*[a-z]\s*=|=\s*[a-z]\s*$", re.IGNORECASE)
_PREFIX = re.compile(r"^[\s(]*([-+*/]) +(-?[\d.]+) +(-?[\d.]+)[\s)]*$")
_SLOT = re.compile(r"\b(?:number|num|n)_?(\d{1,3})\b", re.IGNORECASE)
_ANSWER_AFTER_HASHES = re.compile(r"(?<=\S)\s*####\s*(?=\S+\s*$)")  # GSM8K marks its answers like this.
_MARK = re.compile(r"\{([ab])(?::,)?\}")


@dataclass(frozen=True, slots=True)
class RowReadings:
    """The ways in which one row can be read.

    Attributes:
        row: The row.
        problems: The problems that it could stand for. If it has an answer, they all give that answer.
        answered: Whether it has an answer.
        names_op: Whether it names its operation.
        has_unused_text: Whether a column of an unknown name mentions both operands but asks nothing.
    """

    row: FileRow
    problems: list[Problem]
    answered: bool
    names_op: bool
    has_unused_text: bool = False


def readings(row: FileRow, mark: str | None) -> RowReadings:
    """Returns the problems that a row could stand for, given the file's decimal `mark`.

    It raises `Unusable` for a row that is not one operation on two integers.
    """
    text, fields = question_and_fields(row.fields)
    equation = _UNKNOWN.sub("", str(fields.get("equation", "")))
    equation = _PREFIX.sub(r"\2 \1 \3", equation)
    is_template = sorted(_MARK.findall(text)) == ["a", "b"]
    has_operands = "a" in fields and "b" in fields
    if re.match(r"\D*[A-Za-z](?:-| +- )", equation):  # An unknown takes part, as in "start - 9 - 3 = 6".
        raise Unusable("have more to them than two integers and one operation")
    stated: list[Calculation] = []  # The row's equation and its text must agree.
    if has_operands:
        a, b = to_integer(fields["a"], mark), to_integer(fields["b"], mark)
        if equation:
            stated += [find_calculation(equation), locate(equation, a, b)]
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
        operands = {"a": str(a), "b": str(b)}
        filled = _MARK.sub(lambda field: operands[field[1]], text) if is_template else text
        stated.append(locate(filled, a, b))
    ops = {calculation.op for calculation in stated if calculation.op}
    if "op" in fields:
        ops.add(operation_named(fields["op"]))
    if len(ops) > 1:
        raise Unusable("name two different operations")
    answers = {calculation.answer for calculation in stated if calculation.answer is not None}
    if "answer" in fields:
        answers.add(to_integer(answer_in_cell(fields["answer"]), mark))
    if answers and text and not ops:
        working = f"{fields.get('working', '')}\n{fields.get('answer', '')}"
        ops = check_one_step("" if has_operands else stated[0].text, working, a, b, min(answers))

    split = _split(fields.get("split"))
    worded = stated[-1] if text and not is_template else None
    orders = [(a, b, worded)]
    if worded and worded.either_order:
        swapped = b, a, replace(worded, a=worded.b, b=worded.a)
        if answers or not ops:
            orders.append(swapped)
        elif b > a:  # With no answer to decide the order, the larger operand comes first.
            orders = [swapped]
    template = None
    if is_template:
        template = text if "body" in fields else str(fields.get("question", text))
    problems = []
    for op, operation in OPERATIONS.items():
        if ops and op not in ops:
            continue
        distinct_orders = orders[:1] if operation.commutes else orders
        for first, second, calculation in distinct_orders:
            if answers <= {operation.apply(first, second)}:
                question = template
                if calculation and not calculation.is_typed:
                    question = as_template(calculation.text, calculation.a, calculation.b)
                problems.append(Problem(first, second, op, split, question))
    return RowReadings(row, problems, bool(answers), bool(ops), has_unused_text=bool(prose and not text))


def question_and_fields(fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns a row's whole question, or "", and its fields with any conversation or marked answer taken apart."""
    fields = _with_numbers(_without_hashes(_without_turns(fields)))
    return _text(fields), fields


def _prose_with(fields: dict[str, Any], a: int, b: int) -> str:
    """Returns the row's text in a column of an unknown name, if it mentions both operands or asks about a number."""
    if "prose" not in fields or len(fields["prose"]) > PROMPT_CHARACTERS:
        return ""
    values = {mention.integer for mention in mentions(with_digits(fields["prose"]))}
    is_about_it = {a, b} <= values or ("?" in fields["prose"] and bool(values))
    return _text({"question": fields["prose"]}) if is_about_it else ""


def _without_hashes(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields with what follows #### at the end of a question moved to the answer."""
    for name in ("line", "question", "body"):
        if isinstance(fields.get(name), str) and "####" in fields[name]:
            question, *answer = _ANSWER_AFTER_HASHES.split(fields[name][: 2 * PROMPT_CHARACTERS], maxsplit=1)
            if answer:
                fields = {"answer": answer[0]} | fields | {name: question}
    return fields


def _without_turns(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields with a conversation replaced by the user's question and the reply as its answer.

    A table holds a conversation as text, which is parsed first.
    """
    for name in ("answer", "question"):
        value = fields.get(name)
        if isinstance(value, str) and re.match(r"\[\s*\{", value):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                value = ast.literal_eval(value[: 10 * PROMPT_CHARACTERS])
        if messages := [(role in ("user", "human"), words) for role, words in turns(value) if role != "system"]:
            parts = {"question" if asks else "answer": words for asks, words in messages}
            if (
                len(parts) < len(messages)
                or name not in parts
                or not all(isinstance(words, str) for words in parts.values())
            ):
                raise Unusable("are conversations other than one question and its reply, in plain text")
            fields = parts | fields | {name: parts[name]}
    return fields


def _with_numbers(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields with number0, number1 and so on replaced by the values in the field "numbers"."""
    texts = {name: str(fields[name]) for name in ("body", "question", "equation") if name in fields}
    if "numbers" not in fields or not (slots := set(map(int, _SLOT.findall(" ".join(texts.values()))))):
        return fields
    values = [re.sub(r"\.0+$", "", number) for number in re.findall(r"-?\d+(?:\.\d+)?", str(fields["numbers"]))]
    if slots != set(range(len(values))):
        raise Unusable("have other slots than numbers")
    return fields | {name: _SLOT.sub(lambda slot: values[int(slot[1])], text) for name, text in texts.items()}


def _text(fields: dict[str, Any]) -> str:
    """Returns the row's whole question after checking it, or "" if it has none."""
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
    """Returns the split that a cell names, or "" for an empty cell."""
    name = plain_name(cell)
    if cell is not None and name not in SPLIT_NAMES:
        raise unknown("split", str(cell)[:40], SPLITS)
    return SPLIT_NAMES.get(name, "")
