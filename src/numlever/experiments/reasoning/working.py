"""A worked solution as a small causal model: which step uses which, and what follows if a result is changed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import groupby

from numlever.experiments.reasoning.problems.answers import as_number
from numlever.experiments.reasoning.problems.word_problem import Number
from numlever.tasks.text.number_words import values_in
from numlever.tasks.text.numbers import WrittenNumber, find_numbers
from numlever.tasks.text.steps import StatedStep, find_steps


@dataclass(frozen=True)
class Use:
    """The result of the step `source` is the operand at the place `operand` of the later step `step`."""

    source: int
    step: int
    operand: int


@dataclass(frozen=True)
class Working:
    """The calculations that a solution states, and the uses that join them.

    A later step *uses* an earlier one if an operand equals its result and nothing else could have given that value:
    no number of the question, none that stands before the result, and no other result so far. A sentence that repeats
    the result is no other source.

    Attributes:
        question: The problem's text.
        text: The solution's text.
        answer: The answer that the solution reaches, right or wrong, or None if none can be read.
        ended: False if the token limit cut the solution off, perhaps in the middle of a result.
    """

    question: str
    text: str
    answer: Number | None
    ended: bool = True

    @cached_property
    def steps(self) -> list[StatedStep]:
        whole_text = self.text if self.ended else self.text.rstrip(".,")
        return [step for step in find_steps(self.text) if self.ended or step.span[1] < len(whole_text)]

    @cached_property
    def numbers(self) -> dict[tuple[int, int], WrittenNumber]:
        """Every number of the solution, by its span."""
        return {number.span: number for number in find_numbers(self.text)}

    @cached_property
    def given_values(self) -> set[Fraction]:
        """The values that the question states, or implies by a word such as "twice"."""
        stated = {number.value for number in find_numbers(self.question)}
        return stated | set(map(Fraction, values_in(self.question)))

    @cached_property
    def values(self) -> set[Fraction]:
        """All the values of the question and the solution."""
        return self.given_values | {number.value for number in self.numbers.values()}

    @cached_property
    def uses(self) -> list[Use]:
        return [use for use, is_sure in self._possible_uses if is_sure]

    @cached_property
    def _possible_uses(self) -> list[tuple[Use, bool]]:
        """Each operand that equals an earlier result, with whether nothing else could have given its value."""
        first_start = {number.value: span[0] for span, number in reversed(self.numbers.items())}
        steps_by_result: dict[Fraction, list[int]] = defaultdict(list)
        possible = []
        for index, step in enumerate(self.steps):
            for place, value in enumerate(step.operands):
                sources = steps_by_result[value]
                # Of many steps with one result, the first and the last stand for all: none of them is sure.
                for source in dict.fromkeys(sources[:1] + sources[-1:]):
                    stood_before = first_start.get(value, len(self.text)) < self.steps[source].result_span[0]
                    is_sure = len(sources) == 1 and not stood_before and value not in self.given_values
                    possible.append((Use(source, index, place), is_sure))
            if self._begins_chain(index):
                steps_by_result[step.result].append(index)
        return possible

    def _begins_chain(self, index: int) -> bool:
        """Returns whether a step is the first with its written result. In "2 * (3 + 4) = 2 * 7 = 14" two share one."""
        return index == 0 or self.steps[index].result_span != self.steps[index - 1].result_span

    @cached_property
    def answer_step(self) -> int | None:
        """The last step whose result is the solution's answer, if there is one."""
        reaching = [index for index, step in enumerate(self.steps) if as_number(step.result) == self.answer]
        return next(filter(self._begins_chain, reversed(reaching)), None)

    @property
    def first_wrong_step(self) -> int | None:
        return next((index for index, step in enumerate(self.steps) if step.correct is False), None)

    def downstream(self, source: int) -> list[int]:
        """Returns the steps that use a step's result, directly or through other steps, in order."""
        reached = {source}
        for use in self.uses:
            if use.source in reached:
                reached.add(use.step)
        return sorted(reached - {source})

    def changeable_steps(self) -> Iterator[int]:
        """Yields the steps for which it is certain what another result would do to the answer.

        The answer must depend on the result. Every step on the way must be exactly right, and none of their results may
        equal a later operand that could have another source.
        """
        in_doubt = {use.source for use, is_sure in self._possible_uses if not is_sure}
        for source in sorted({use.source for use in self.uses}):
            later = self.downstream(source)
            are_exact = all(_is_exact(self.steps[index]) for index in later)
            if self.answer_step in later and are_exact and in_doubt.isdisjoint([source, *later]):
                yield source

    def results_if(self, source: int, value: Fraction) -> dict[int, Fraction] | None:
        """Returns the counterfactual results of a step and of those downstream, or None if one would divide by zero."""
        results = {source: value}
        for index, uses in groupby(self.uses, key=lambda use: use.step):
            changed = {use.operand: results[use.source] for use in uses if use.source in results}
            if not changed:
                continue
            step = self.steps[index]
            result = step.evaluate([changed.get(place, operand) for place, operand in enumerate(step.operands)])
            if result is None:
                return None
            results[index] = result
        return results

    def unused_operands(self, index: int) -> list[WrittenNumber]:
        """Returns the operands of a step, in digits, whose values no later step has, from the last to the first."""
        step = self.steps[index]
        needed = {value for later in self.steps[index + 1 :] for value in (*later.operands, later.result)}
        operands = (self.numbers.get(span) for span in reversed(step.operand_spans))
        return [number for number in operands if number and not number.in_words and number.value not in needed]


def _is_exact(step: StatedStep) -> bool:
    """Returns whether a step is right without rounding."""
    return step.correct is True and step.evaluate() == step.result
