"""Reads the answer that a worked solution reaches. The right answer is never known here."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

from numlever.experiments.reasoning.problems.word_problem import Number, WordProblem
from numlever.tasks.answers.claims import DECLARED
from numlever.tasks.answers.final import DOUBT
from numlever.tasks.answers.numerals import SENTENCE_END, Numeral, numerals, plain_text
from numlever.tasks.files.integers import EXACT_FLOATS
from numlever.tasks.text.numbers import find_numbers

LONGEST_ANSWER = 300  # A number with more digits is the model running on, and would overflow a float.
NEXT_QUESTION = re.compile(r"\n[ \t#*]*(?:Question|Q|Problem)[ 0-9]*:")
_RESULT = re.compile(r"(?:=|\bequals) ?[(\[]?$")
_SO = re.compile(r"\b(?:so(?! far)|therefore|thus|hence)\b")  # Unlike "altogether", these lead to a new number.
_CHECK = re.compile(r"\b(?:check|verif|confirm)")
# Before these, a number is part of something.
_GOES_ON = re.compile(r"%?\)* ?(?:=|[-+*x/^] ?[(\[]*-?\d)|[,.:]\d| \d{3}\b")
# After a number, these show that it is only the first part of a quantity, as in "1 1/3" or "3 minutes and 40 seconds".
_NEXT_PART = re.compile(
    r" (?:and )?\d+/\d| ?[½⅓⅔¼¾]| and a (?:half|quarter)\b| (?:hundred|thousand|[mb]illion)\b"
    r"| (?:hours?|minutes?|feet|foot|dollars?|pounds?)(?:,| and)? \d+ (?:minute|second|inch|cent|ounce)"
)


def read_reply(text: str, problem: WordProblem | None) -> Number | None:
    """Returns the answer of a model's reply to a problem."""
    return final_answer(text, problem.question if problem else "")


def final_answer(solution: str, question: str = "") -> Number | None:
    """Returns the number on which a solution ends, or None if that is in doubt.

    It is the last number that is declared, as by "the answer is", `\\boxed` or "####", unless later working
    corrects it or competes with it. Otherwise it stands in the last sentence that has a number.
    A quantity in several parts is no one number.
    """
    text = plain_text(_before_next_question(solution))
    numbers = [number for number in numerals(text) if number.value.adjusted() < LONGEST_ANSWER]
    if not numbers:
        return None
    reading = _Reading(text, numbers, {number.value for number in find_numbers(question)})
    declared = [number for number in reading.whole if DECLARED.search(number.before)]
    return reading.answer_after(declared[-1]) if declared else reading.conclusion()


@dataclass(frozen=True)
class _Reading:
    """A solution's normalised text, its numbers, and the values that its question gives."""

    text: str
    numbers: list[Numeral]
    given: set[Fraction]

    @cached_property
    def whole(self) -> list[Numeral]:
        """The numbers that are no term of a calculation, and no part of a fraction or a time."""
        return [number for number in self.numbers if not (number.follows_sign or _GOES_ON.match(number.after))]

    @cached_property
    def results(self) -> list[Numeral]:
        return [number for number in self.whole if _RESULT.search(number.before)]

    def answer_after(self, claim: Numeral) -> Number | None:
        """Returns the declared number, unless what follows it takes it back or competes with it."""
        declared = _unless_in_parts(claim)
        only_repeats_the_question = Fraction(claim.value) in self.given  # as in "Answer: 5 shirts cost $60"
        if not (self.results and self.results[-1].start > claim.start):
            return None if only_repeats_the_question and self._new_after(claim) else declared
        working = self.text[claim.end : self.results[-1].start]
        is_corrected = DOUBT.search(working) or re.search(r"\bno:", working)
        recurs = any(number.value == claim.value for number in self.numbers if number.start > claim.start)
        if _CHECK.search(working) and recurs and not is_corrected:
            return declared
        concluded = self.conclusion()
        return concluded if is_corrected or only_repeats_the_question or concluded == declared else None

    def conclusion(self) -> Number | None:
        """Returns the one number of the last sentence that can be the answer.

        That is its last result, or a new number that "so" draws from it. Without a result, it is the sentence's only
        number, its only one that an earlier calculation gave, or its only one that the question lacks.
        """
        start = max((end.end() for end in SENTENCE_END.finditer(self.text, 0, self.numbers[-1].start)), default=0)
        if self.results and self.results[-1].start >= start:
            result = self.results[-1]
            new_numbers = self._new_after(result)
            if not new_numbers:
                return _unless_in_parts(result)
            is_drawn = len(new_numbers) == 1 and _SO.search(self.text, result.end, new_numbers[0].start)
            return _unless_in_parts(new_numbers[0]) if is_drawn else None

        closing = [number for number in self.whole if number.start >= start]
        if any(_NEXT_PART.match(number.after) for number in closing):
            return None
        values = {Fraction(number.value) for number in closing}
        calculated = values & {Fraction(result.value) for result in self.results}
        has_fraction = len(closing) < sum(number.start >= start for number in self.numbers)  # It may be the answer.
        new = values - self.given
        for candidates in (calculated, new) if has_fraction else (values, calculated, new):
            if len(candidates) == 1:
                return as_number(candidates.pop())
        return None

    def _new_after(self, number: Numeral) -> list[Numeral]:
        """Returns the later numbers of its sentence whose values neither the question nor the text so far has."""
        known = self.given | {Fraction(other.value) for other in self.numbers if other.start <= number.start}
        later = (other for other in self.whole if number.end <= other.start < number.end + len(number.after))
        return [other for other in later if Fraction(other.value) not in known]


def _unless_in_parts(number: Numeral) -> Number | None:
    return None if _NEXT_PART.match(number.after) else as_number(number.value)


def as_number(value: Decimal | Fraction) -> Number:
    """Returns an exact value in the form in which answers are compared: an integer, or else the nearest float."""
    whole = int(value)
    return whole if value == whole or abs(whole) > EXACT_FLOATS else float(value)


def _before_next_question(solution: str) -> str:
    """Returns a solution without the question that a base model makes up after it. A heading before it stays."""
    first_result = re.search(r"=|answer", solution)
    heading = NEXT_QUESTION.search(solution, first_result.end() if first_result else 0)
    return solution[: heading.start()] if heading else solution
