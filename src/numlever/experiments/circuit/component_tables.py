"""Tables of what a circuit's leading heads attend to, of what its neurons respond to, and of the logit lens."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from numlever.engine.sites import Site
from numlever.experiments.circuit.metrics import FIRST_TOKEN
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.circuits.components import ComponentRanking
from numlever.methods.circuits.counterfactuals import is_family
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean
from numlever.methods.teacher_forcing import TeacherForcedReading, mean_by_row, sink_marks, targets, weight_on
from numlever.methods.work import Work
from numlever.runs import Arrays
from numlever.tasks import Slot

WATCHED_COMPONENTS = 8  # So many heads are watched, and as many neurons.
LENS_ROWS = 40


def watch_leaders(
    work: Work,
    test: Dataset,
    rankings: dict[str, ComponentRanking],
    subjects: dict[str, list[str]],
    positions: dict[str, str],
) -> ExperimentResult:
    """Returns the tables `attention` and `neuron_responses`, for each variable's leaders on the test problems."""
    result = ExperimentResult()
    for at in dict.fromkeys(positions.values()):
        sites_by_variable = {
            variable: _watched_sites(work, ranking)
            for variable, ranking in rankings.items()
            if positions[variable] == at
        }
        all_sites = list(dict.fromkeys(site for sites in sites_by_variable.values() for site in sites))
        watched = work.get(TeacherForcedReading(test.prompts, all_sites, [work.model.n_layers - 1], at))
        for variable, sites in sites_by_variable.items():
            names = subjects[variable]
            has_columns = is_family(test.task, names[0])
            patterns = [site for site in sites if site.part == "pattern"]
            neurons = [site for site in sites if site.part == "neuron"]
            rows = _attention_rows(test, watched, patterns, has_columns)
            result.add("attention", ({"variable": variable} | row for row in rows))
            for neuron in neurons:
                rows = _response_rows(test, watched[str(neuron)][..., 0], names, has_columns)
                result.add("neuron_responses", ({"variable": variable, "site": str(neuron)} | row for row in rows))
    if first_inputs := sorted({name for prompt in test.prompts for name, tokens in prompt.spans if 0 in tokens}):
        result.note(
            "circuit",
            f"The prompt begins with {' or '.join(first_inputs)}. Heads look at the first token whatever stands there, "
            "so attention to it is shown apart and counts for no input.",
        )
    return result


def logit_lens_rows(work: Work, test: Dataset, pairs: CounterfactualPairs) -> Iterator[TableRow]:
    """Yields how well each layer's residual stream predicts the right tokens when it is unembedded.

    With a metric or a file of pairs, the rows have the score on the clean prompts of `pairs` instead.
    """
    layers = range(work.model.n_layers)
    if pairs.metric or pairs.from_file:
        stored = work.read("Reading the logit lens", pairs.prompts[:LENS_ROWS], ["last"], layers)
        for layer in layers:
            scores = work.model.unembed(torch.from_numpy(stored.gather(layer, "last")), pairs.score)
            yield from estimate_rows({"metric": mean(scores[scores.isfinite()].numpy())}, layer=layer)
        return
    lens = work.get(TeacherForcedReading(test.prompts[:LENS_ROWS], [], layers))
    for layer, leads, probabilities in zip(layers, lens["top"], lens["chance"], strict=True):
        has_step = ~np.isnan(leads)
        figures = {"top": mean_by_row(leads, has_step), "probability": mean_by_row(probabilities, has_step)}
        yield from estimate_rows(figures, layer=layer)


def _watched_sites(work: Work, ranking: ComponentRanking) -> list[Site]:
    """Returns the attention patterns of the leading heads and the leading neurons, where the model has such sites."""
    sites = []
    for kind, ranked in ranking.kinds.items():
        if kind == "mlp":
            continue
        for index in range(min(WATCHED_COMPONENTS, len(ranked))):
            site = ranked.site(index)
            sites.append(site._replace(part="pattern") if kind == "head" else site)
    return [site for site in sites if site.whole in work.model.parts.shapes]


def _attention_rows(test: Dataset, watched: Arrays, patterns: Sequence[Site], has_columns: bool) -> Iterator[TableRow]:
    """Yields each head's mean attention to each input, and to the first token apart from them.

    A row's `offset` is the input's column less the column that is written. It is None where tokens join digits.
    """
    is_right = watched["top"][0]
    steps = is_right.shape[1]
    step_masks = {"all": ~np.isnan(is_right)}
    if not test.task.metric:
        step_masks |= {"right": is_right == 1, "wrong": is_right == 0}
    by_column = has_columns and all(prompt.splits_digits for prompt in test.prompts)
    sink = (FIRST_TOKEN, None, sink_marks(test.prompts, steps, by_column))
    for name, offset, marks in [*targets(test.prompts, steps, by_column), sink]:
        for site, (digits, is_counted) in product(patterns, step_masks.items()):
            weight = weight_on(watched[str(site)], marks, is_counted)
            if weight.n:
                head = str(site._replace(part="head"))
                yield from estimate_rows({"weight": weight}, site=head, input=name, offset=offset, digits=digits)


def _response_rows(
    test: Dataset, activations: np.ndarray, names: Sequence[str], has_columns: bool
) -> Iterator[TableRow]:
    """Yields the means of one neuron's `activations` (rows, steps) over groups of steps.

    The steps are grouped by the variable's value, and by the two operands' digits in their column and the one below.
    """
    groups: dict[tuple[str, Any, Any, Any], list[float]] = defaultdict(list)
    for row, (prompt, values) in enumerate(zip(test.prompts, test.values, strict=True)):
        operands = [abs(values[name]) for name, _ in prompt.spans if type(values[name]) is int]
        for column, step in enumerate(prompt.columns) if has_columns else [(None, 0)]:
            value = test.task.value(values, Slot(names[0], column))
            if value is not None and len(names) == 1:
                groups["value", str(value), None, None].append(activations[row, step])
            if column is None or len(operands) != 2:
                continue
            for by, digit_column in (("column", column), ("column below", column - 1)):
                if digit_column >= 0 and 10**digit_column <= min(operands):
                    first, second = (operand // 10**digit_column % 10 for operand in operands)
                    groups[by, None, first, second].append(activations[row, step])
    for (by, level, first, second), group in groups.items():
        mean_activation = float(np.mean(group))
        yield {"by": by, "level": level, "first": first, "second": second, "mean": mean_activation, "n": len(group)}
