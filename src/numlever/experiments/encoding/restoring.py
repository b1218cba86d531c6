"""Measures what the model does when an operand's activation is replaced by that of another value, real or fitted."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, cycle, islice

import numpy as np
import torch

from numlever.engine import Arm
from numlever.methods.clean_run import step_positions
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.stats.intervals import bootstrap
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks import Slot
from numlever.tasks.donors import donors_for


def draw_operand_pairs(
    data: Dataset, split: str, operand: str, values: Sequence[int], most: int, seed: int
) -> CounterfactualPairs:
    """Pairs the first `most` problems of a split with donors that differ in the operand, and so in their answer.

    The `values` take turns as the donor's operand.
    """
    candidates = data.take(data.rows(split, most))
    order = stream(f"{split} donors", seed).permutation(len(values))
    changes = [{operand: values[turn]} for turn in islice(cycle(order), len(candidates))]
    rows = [row for row, problem in enumerate(candidates.problems) if data.task.allows(problem.inputs | changes[row])]
    donor_of = donors_for(data.task, candidates.problems, changes, seed)
    pairs = CounterfactualPairs.of(candidates, rows, [donor_of(row) for row in rows], Slot(operand, None))
    pairs = replace(pairs, dropped={"the task does not allow the donor": len(candidates) - len(rows)})

    is_aligned = [pair.prompt.tokens(operand) == pair.donor_prompt.tokens(operand) for pair in pairs.items]
    pairs = pairs.where(is_aligned, f"the donor's {operand} is cut into other tokens")
    answers_differ = [pair.problem.answer != pair.donor.answer for pair in pairs.items]
    return pairs.where(answers_differ, "the donor has the same answer")


def donor_values(pairs: CounterfactualPairs) -> list[int]:
    """Returns each donor's operand, which is the value that is written into its problem."""
    return [pair.donor.inputs[pair.slot.name] for pair in pairs.items]


def first_answered_rightly(work: Work, pairs: CounterfactualPairs, most: int) -> CounterfactualPairs:
    """Returns the first `most` pairs in which the model gets both the problem and its donor right."""
    problems = [(pair.prompt, pair.problem.answer) for pair in pairs.items]
    donors = [(pair.donor_prompt, pair.donor.answer) for pair in pairs.items]
    is_right: list[bool] = []
    while sum(is_right) < most and len(is_right) < len(pairs):
        batch_size = 2 * (most - sum(is_right))
        batch = range(len(is_right), min(len(is_right) + batch_size, len(pairs)))
        # A donor is asked only if the model has its problem right.
        still_right = list(batch)
        for side in (problems, donors):
            prompts = [side[index][0] for index in still_right]
            right_answers = [side[index][1] for index in still_right]
            (answers,) = work.generate("Answering problems and donors", prompts, [()])
            still_right = list(compress(still_right, answers.right(right_answers)))
        is_right += [index in still_right for index in batch]
    right_pairs = pairs.where(is_right, "the model gets the problem or its donor wrong")
    return replace(right_pairs, items=right_pairs.items[:most])


def donor_logit_gains(work: Work, pairs: CounterfactualPairs, arms: Sequence[Arm]) -> np.ndarray:
    """Returns how much each arm raises the logit of the donor's answer (arms, pairs) above that of the clean run.

    The donor's answer is teacher-forced after the problem's prompt, and its tokens' logits are summed.
    """
    prompts = [replace(pair.prompt, answer_ids=pair.donor_prompt.answer_ids) for pair in pairs.items]
    last_layer = work.model.n_layers - 1
    positions = step_positions(prompts)[:-1]
    all_arms = [(), *arms]
    stored = work.read("Patching codes", prompts, positions, [last_layer], all_arms)
    outputs = np.array([[stored.gather(last_layer, at, arm=arm) for at in positions] for arm in range(len(all_arms))])

    # There is an entry for each token of each answer. Steps count from the end of the answer, as `positions` do.
    entries = [
        (row, step, token)
        for row, prompt in enumerate(prompts)
        for step, token in enumerate(prompt.answer_ids, start=-len(prompt.answer_ids))
    ]
    rows, steps, tokens = np.array(entries).T
    distinct_tokens, token_columns = np.unique(tokens, return_inverse=True)
    entry_outputs = torch.from_numpy(outputs)[:, steps, rows].flatten(end_dim=1)
    logits = work.model.unembed(entry_outputs, torch.from_numpy(distinct_tokens)).numpy()
    logits = logits.reshape(len(all_arms), len(entries), -1)[:, np.arange(len(entries)), token_columns]
    sum_by_row = np.eye(len(prompts))[rows]
    return (logits[1:] - logits[0]) @ sum_by_row


def share_of_gain(pairs: CounterfactualPairs, gains: np.ndarray, whole: np.ndarray | float = 1) -> Estimate:
    """Returns the mean of the pairs' `gains`, divided by the mean of `whole`.

    A fit errs alike wherever it writes one value, so the interval resamples the values, each with all its pairs.
    """
    values = np.array(donor_values(pairs))
    is_member = np.array([values == value for value in dict.fromkeys(values.tolist())])
    gain_by_value = is_member @ gains.astype(float)
    whole_by_value = is_member @ np.broadcast_to(whole, len(pairs)).astype(float)
    share = bootstrap(lambda weights: weights @ gain_by_value / (weights @ whole_by_value), len(is_member))
    return replace(share, n=len(pairs))
