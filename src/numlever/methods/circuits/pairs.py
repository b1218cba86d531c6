"""Draws a circuit's pairs: prompts that differ in one variable, cut at the step where it decides the next token."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from numlever.errors import unknown
from numlever.methods.circuits.counterfactuals import DonorSearch, Dropped, position_of
from numlever.methods.circuits.file_pairs import fault_of, file_pair
from numlever.methods.circuits.layout import require_fixed_layout
from numlever.methods.counterfactual_pairs import CounterfactualPair, CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.patching import unpatched_scores
from numlever.methods.work import Work
from numlever.tasks import Prompt, Task
from numlever.tasks.pair_task import PairTask

FEWEST_CANDIDATES_AT_ONCE = 16


def subjects_of(task: Task, given: Sequence[str] | None = None) -> dict[str, list[str]]:
    """Returns each name that gets a circuit, with the task's variables that it stands for.

    `given` is the user's choice of names. By default, variables of one group and position share a circuit, every other
    variable has one to itself, and a task without variables has one for its answer.
    """
    groups = {
        group: names for group, names in task.groups.items() if len({task.variables[name].at for name in names}) == 1
    }
    grouped = {name for names in groups.values() for name in names}
    defaults = groups | {name: [name] for name in task.variables if name not in grouped}
    known = defaults | {name: [name] for name in [*task.variables, "answer"]}
    for name in given or ():
        if name not in known:
            raise unknown("--variable", name, known)
    return {name: known[name] for name in given or defaults or ["answer"]}


def draw_pairs(
    work: Work, data: Dataset, names: Sequence[str], split: str, most: int, seed: int, at: str | None = None
) -> CounterfactualPairs:
    """Draws one pair for each problem of a split until `most` can be scored.

    The problems take the variables in `names`, and their columns, in turn. The pairs are patched at the position
    `at`, which may be "all", or by default at the variables' own.
    """
    if isinstance(data.task, PairTask):
        file_pairs = (file_pair(data, row) for row in data.rows(split))
        candidates = (fault_of(data, pair) or pair for pair in file_pairs)
    else:
        search = DonorSearch(data, seed)
        candidates = (search.pair(row, names, turn) for turn, row in enumerate(data.rows(split)))
    pairs = first_usable(work, scored_pairs(data, [], at or position_of(data.task, names[0])), candidates, most)
    if at == "all":
        require_fixed_layout(pair.unforced(side) for pair in pairs.items for side in (pair.prompt, pair.donor_prompt))
    return pairs


def scored_pairs(data: Dataset, items: Sequence[CounterfactualPair], at: str = "last") -> CounterfactualPairs:
    """Returns some pairs of a dataset, with the score of its task."""
    from_file = isinstance(data.task, PairTask)
    return CounterfactualPairs(items, at, data.task.mechanism("metric"), data.tokenizer, from_file=from_file)


def first_usable(
    work: Work, like: CounterfactualPairs, candidates: Iterator[CounterfactualPair | Dropped], most: int
) -> CounterfactualPairs:
    """Returns the first `most` candidates that can be scored as `like` is, and counts those dropped on the way."""
    kept: list[CounterfactualPair] = []
    dropped: Counter[str] = Counter()
    while len(kept) < most:
        block = list(islice(candidates, max(most - len(kept), FEWEST_CANDIDATES_AT_ONCE)))
        if not block:
            break
        paired = [candidate for candidate in block if isinstance(candidate, CounterfactualPair)]
        is_usable = iter(_is_usable(work, replace(like, items=paired)) if paired else [])
        for candidate in block:
            if len(kept) == most:
                break
            if isinstance(candidate, Dropped):
                dropped[candidate] += 1
            elif next(is_usable):
                kept.append(candidate)
            else:
                dropped[Dropped.NO_SCORE if like.metric or like.from_file else Dropped.WRONG_TOKEN] += 1
    return replace(like, items=kept, dropped=dropped)


def describe_draw(pairs: CounterfactualPairs) -> str:
    """Returns a clause that says how many problems gave a pair, and why the others did not."""
    text = f"{len(pairs):,} of {pairs.problems_tried:,} {'rows' if pairs.from_file else 'problems'} gave a pair"
    causes = [f"{count:,} {cause}" for cause, count in Counter(pairs.dropped).most_common()]
    return f"{text} (dropped: {'; '.join(causes)})" if causes else text


def predicts_next_token(work: Work, prompts: Sequence[Prompt]) -> np.ndarray:
    """Returns whether the model's next token after each prompt is the first of its `answer_ids`."""
    without_answers = [Prompt(prompt.ids) for prompt in prompts]
    predicted = unpatched_scores(work, without_answers, lambda _, logits: logits.argmax(dim=1))
    return predicted == [prompt.answer_ids[0] for prompt in prompts]


def scores_of_both(work: Work, pairs: CounterfactualPairs) -> np.ndarray:
    """Returns the scores (2, pairs) of the clean and of the donors' runs, with no intervention."""
    without_answers = [Prompt(prompt.ids) for prompt in pairs.prompts + pairs.donor_prompts]
    scores = unpatched_scores(work, without_answers, lambda rows, logits: pairs.score(rows % len(pairs), logits))
    return scores.reshape(2, -1)


def _is_usable(work: Work, pairs: CounterfactualPairs) -> np.ndarray:
    """Returns whether both runs of each pair give the right token; with a metric, or from a file, a finite score."""
    if pairs.metric or pairs.from_file:
        return np.isfinite(scores_of_both(work, pairs).sum(axis=0))
    clean_is_right, donor_is_right = predicts_next_token(work, pairs.prompts + pairs.donor_prompts).reshape(2, -1)
    return clean_is_right & donor_is_right
