"""Tokenises the rows of a user's file of pairs, and tells which of them cannot be patched."""

from typing import cast

from numlever.methods.circuits.counterfactuals import Dropped, forced_pair
from numlever.methods.counterfactual_pairs import WHOLE_ANSWER, CounterfactualPair
from numlever.methods.dataset import Dataset
from numlever.tasks import Prompt
from numlever.tasks.pair_task import PairProblem, PairTask


def file_pair(data: Dataset, row: int) -> CounterfactualPair:
    """Returns a row's pair, with the wrong answer as its donor's, whether or not it can be patched.

    Answers that begin with the same tokens are teacher-forced up to the first in which they differ.
    """
    task = cast(PairTask, data.task)
    problem: PairProblem = data.problems[row]
    donor = task.asking(problem.row, problem.row.corrupted, answer=1)
    prompt = _prompt(data, problem, 0)
    donor_prompt = _prompt(data, donor, 1)
    pair = CounterfactualPair(row, WHOLE_ANSWER, problem, donor, prompt, donor_prompt, problem.row.cells)
    return forced_pair(pair, pair.shared_steps if pair.differing_tokens else 0)


def fault_of(data: Dataset, pair: CounterfactualPair) -> Dropped | None:
    """Returns why a row's pair is neither trained nor tested on, or None. What the model answers plays no part."""
    if len(pair.prompt) != len(pair.donor_prompt):
        return Dropped.OTHER_TOKENS
    if pair.prompt.ids == pair.donor_prompt.ids:
        return Dropped.SAME_PROMPT
    if not data.task.metric and pair.differing_tokens is None:
        return Dropped.SAME_ANSWER
    if pair.problem.is_repeat:
        return Dropped.REPEATED
    return Dropped.IN_EARLIER_SPLIT if pair.problem.is_leak else None


def _prompt(data: Dataset, problem: PairProblem, which: int) -> Prompt:
    """Returns the tokens of a prompt and of the row's right (0) or wrong (1) answer. A metric needs no answer."""
    wording = data.wording.for_teacher_forcing()
    answer = problem.row.answers[which] if problem.row.answers else 0
    if isinstance(answer, str):
        (prompt,) = wording.prompts([problem], data.tokenizer)
        return Prompt(prompt.ids, prompt.answer_ids)
    return Prompt(wording.other(str(problem), data.tokenizer, wording.prefill or "").ids, (answer,))
