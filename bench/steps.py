"""Scores `numlever.find_steps` on GSM8K's solutions: `python -m bench.steps test.jsonl`.

The file is GSM8K's test set (Cobbe et al., github.com/openai/grade-school-math, MIT), whose solutions mark each
calculation as `<<16-3=13>>`. The marks are removed before the steps are looked for.
"""

import argparse
import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from numlever.tasks.text.steps import StatedStep, find_steps

_MARK = re.compile(r"<<([^<>=]*)=([^<>]*)>>")
_DIGITS = re.compile(r"\d*\.?\d+")


@dataclass(frozen=True)
class Mark:
    """A marked calculation of two operands or more, and where its result starts in the text without marks."""

    operands: list[Fraction]
    position: int
    line: str

    @property
    def stands_in_text(self) -> bool:
        """Whether its line has an operator, an equals sign and all its operands before the result."""
        written = Counter(Fraction(digits) for digits in _DIGITS.findall(self.line.replace(",", "")))
        has_signs = re.search(r"[-+*/x×÷–−(].*=[ $]*$", self.line)
        return bool(has_signs) and not Counter(self.operands) - written

    def is_found(self, steps: list[StatedStep]) -> bool:
        """Returns whether a step has its operands, in any order, and its result's place."""
        return any(
            step.result_span[0] <= self.position + 1
            and self.position < step.result_span[1]
            and sorted(map(abs, step.operands)) == sorted(self.operands)
            for step in steps
        )


def without_marks(solution: str) -> tuple[str, list[Mark]]:
    """Returns a solution's text without its marks, and the marks."""
    marks = []
    for match in _MARK.finditer(solution):
        before = _MARK.sub("", solution[: match.start()])
        operands = [Fraction(digits) for digits in _DIGITS.findall(match[1])]
        if len(operands) > 1:
            marks.append(Mark(operands, len(before), before.rpartition("\n")[2]))
    return _MARK.sub("", solution), marks


def altered(text: str, step: StatedStep, rng: random.Random) -> str:
    """Returns the text with one digit of a step's result, drawn at random, changed to another."""
    positions = [position for position in range(*step.result_span) if text[position].isdigit()]
    if not positions:
        return text[: step.result_span[0]] + str(int(step.result) + 2) + text[step.result_span[1] :]
    position = rng.choice(positions)
    digits = "123456789" if position == positions[0] else "0123456789"
    return text[:position] + rng.choice(digits.replace(text[position], "")) + text[position + 1 :]


def score_gsm8k(solutions: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yields a measure, an outcome and the text in question, for each mark, each step and each altered step."""
    rng = random.Random(0)
    for solution in solutions:
        text, marks = without_marks(solution)
        steps = find_steps(text)
        for mark in marks:
            if mark.stands_in_text:
                line = mark.line + text[mark.position :].partition("\n")[0]
                yield "marked calculations", "found" if mark.is_found(steps) else "missed", line
        for step in steps:
            yield "steps", _outcome(step), _line(text, step)
            if step.correct:
                changed = altered(text, step, rng)
                same_step = next((other for other in find_steps(changed) if other.span[0] == step.span[0]), None)
                yield "right steps, altered", _outcome(same_step), _line(changed, step)


def score_labelled(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yields the same for each labelled step in a file of solutions, and for each step without a label."""
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        text = row["solution"]
        steps = find_steps(text)
        position = 0
        for written, is_right in row["steps"]:
            position = text.index(written, position)
            end = position + len(written)
            step = next((step for step in steps if position < step.span[1] <= end and position <= step.span[0]), None)
            yield f"steps labelled {'right' if is_right else 'wrong'}", _outcome(step), written
            steps = [other for other in steps if other is not step]
            position += 1
        for step in steps:
            yield "steps without a label", _outcome(step), _line(text, step)


def _outcome(step: StatedStep | None) -> str:
    return {True: "called right", False: "called wrong", None: "unsure"}[step.correct] if step else "missed"


def _line(text: str, step: StatedStep) -> str:
    """Returns a step with the rest of its lines."""
    return text[: step.span[0]].rpartition("\n")[2] + text[slice(*step.span)] + text[step.span[1] :].partition("\n")[0]


def report(title: str, rows: list[tuple[str, str, str]], shown: list[str]) -> None:
    """Prints the share of each outcome, and the texts of the outcomes in `shown`."""
    print(title)
    totals = Counter(measure for measure, _, _ in rows)
    for (measure, outcome), count in sorted(Counter(row[:2] for row in rows).items()):
        print(f"  {measure}: {outcome:<13}{count:>5} of {totals[measure]:<5} {count / totals[measure]:.1%}")
        if f"{measure}: {outcome}" in shown:
            for text in (text for *kind, text in rows if kind == [measure, outcome]):
                print(f"      {text!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, nargs="?", help="GSM8K's test.jsonl")
    parser.add_argument("--half", choices=["odd", "even"], help="Scores only these lines. The finder was built on odd.")
    parser.add_argument("--labelled", type=Path, help="Solutions with labelled steps, as in bench.chat_solutions.")
    parser.add_argument("--show", nargs="*", default=[], help='Outcomes to print, such as "steps: called wrong".')
    arguments = parser.parse_args()
    if arguments.gsm8k:
        solutions = [json.loads(line)["answer"] for line in arguments.gsm8k.read_text(encoding="utf-8").splitlines()]
        for half in [arguments.half] if arguments.half else ["odd", "even"]:
            report(f"GSM8K, {half} lines", list(score_gsm8k(solutions[half == "even" :: 2])), arguments.show)
    if arguments.labelled:
        report(arguments.labelled.name, list(score_labelled(arguments.labelled)), arguments.show)


if __name__ == "__main__":
    main()
