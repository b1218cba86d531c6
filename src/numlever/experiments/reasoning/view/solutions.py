"""Shows each solution as text, with its steps marked, a line from each result to its uses, and its edited replies."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from numlever.experiments.reasoning.metrics import RIGHT, STAYS
from numlever.reporting.passages import Mark, MarkedText, Passage
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic

MOST_SHOWN = 500
CONTEXT_CHARACTERS = 200  # An edited reply is shown after so much of the solution before its changed number.
_HINTS = {"right": "This step is right", "wrong": "This step is wrong", "unsure": "This step cannot be judged"}
_TABLES = ("solution_steps", "step_uses", "edited_replies", "ablated_steps")


def passages(run: ReportedRun) -> Iterator[Passage]:
    """Yields a key to the marks, and then a passage for each solution."""
    if "solutions" not in run.tables:
        return
    solutions = run.tables["solutions"]
    rows_by_table = [_by_solution(run, table) for table in _TABLES]
    yield _key(len(solutions))
    for solution in solutions.head(MOST_SHOWN).itertuples():
        steps, uses, replies, ablated = (rows[solution.solution] for rows in rows_by_table)
        texts = [
            MarkedText(f"Question (solution {solution.solution} in the tables)", solution.question),
            MarkedText(_heading(solution, steps), solution.text, [*_step_marks(steps), *_use_marks(steps, uses)]),
        ]
        variants = [_edited(solution.text, reply) for reply in replies]
        if ablated:
            variants.append(_ablated(ablated))
        yield Passage(solution.outcome, " ".join(solution.question.split())[:200], texts, variants)


def _by_solution(run: ReportedRun, name: str) -> dict[int, list[Any]]:
    rows = defaultdict(list)
    for row in run.tables[name].itertuples() if name in run.tables else ():
        rows[row.solution].append(row)
    return rows


def _key(n_solutions: int) -> Passage:
    """Returns a passage that explains the marks by showing them."""
    text = "A right step, a wrong step and an unsure step. A line leads from a result to each use of it."

    def marking(words: str, **looks: str) -> Mark:
        return Mark(text.index(words), text.index(words) + len(words), **looks)

    marks = [marking(f"{kind} step", kind=kind) for kind in _HINTS]
    marks += [marking("result", name="result"), marking("use", source="result")]
    more = f". The first {MOST_SHOWN} of {n_solutions:,} are shown" if n_solutions > MOST_SHOWN else ""
    return Passage("", f"How to read the solutions{more}", [MarkedText("", text, marks)])


def _number(value: float) -> str:
    return "no answer" if math.isnan(value) else f"{value:,.15g}"


def _heading(solution: Any, steps: list[Any]) -> str:
    """Returns a line with the solution's answer, the right one, and the first wrong step."""
    heading = f"Solution, which {'was cut off' if solution.cut_off else f'gives {_number(solution.predicted)}'}."
    if solution.outcome != RIGHT and not math.isnan(solution.answer):
        heading += f" The right answer is {_number(solution.answer)}."
    if solution.first_wrong_step >= 0:
        heading += f" The first wrong step is {steps[solution.first_wrong_step].text}."
    return heading


def _step_marks(steps: list[Any]) -> Iterator[Mark]:
    return (Mark(step.start, step.end, step.outcome, _HINTS[step.outcome]) for step in steps)


def _use_marks(steps: list[Any], uses: list[Any]) -> Iterator[Mark]:
    for source in sorted({use.source for use in uses}):
        yield Mark(steps[source].result_start, steps[source].result_end, name=f"step {source}")
    for use in uses:
        yield Mark(use.start, use.end, source=f"step {use.source}")


def _edited(original: str, reply: Any) -> Passage:
    """Returns the reply under one edit, after the end of the text that the model was given."""
    is_in_text = reply.layer < 0
    first = max(reply.start - CONTEXT_CHARACTERS, 0)
    before = ("…" if first else "") + original[first : reply.start]
    number = reply.new if is_in_text else reply.old
    given = before + number + original[reply.end : reply.kept]
    hint = f"It was {reply.old}" if is_in_text else f"It has the activations of {reply.new}"
    marks = [Mark(0, len(given), "before"), Mark(len(before), len(before) + len(number), "changed", hint)]

    subject = "The result" if reply.changed == "result" else "The unused number"
    place = "in the text" if is_in_text else f"in the activations at layer {reply.layer}"
    title = f"{subject} {reply.old} → {reply.new} {place} gives {_number(reply.predicted)}"
    if reply.changed == "result" and reply.predicted != reply.expected:
        title += f", where the steps give {_number(reply.expected)}"
    tag = reply.outcome if reply.changed == "result" or reply.outcome == STAYS else "changes"
    return Passage(tag, title, [MarkedText("", given + reply.text, marks)])


def _ablated(rows: list[Any]) -> Passage:
    """Returns the likeliest tokens in the place of each stated result, under each arm of the ablation."""
    lines: dict[int, str] = {}
    marks = defaultdict(list)
    for row in rows:
        line = lines.get(row.step, row.stated) + f"    {row.arm}: "
        marks[row.step].append(Mark(len(line), len(line) + len(row.text), "right" if row.correct else "wrong"))
        lines[row.step] = line + row.text
    lost = sum(not row.correct for row in rows if row.arm == "ablated")
    title = f"Teacher-forced under the ablation, {lost} of {len(lines)} results are not predicted"
    return Passage("ablation", title, [MarkedText("", line, marks[step]) for step, line in lines.items()])


def _no_conclusion(run: ReportedRun) -> Conclusion | None:
    return None


TOPIC = Topic("reasoning_texts", "Solutions", "What do the solutions say?", _no_conclusion, passages=passages, order=87)
