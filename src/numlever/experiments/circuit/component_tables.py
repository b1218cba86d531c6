"""Tables of what a circuit's leading heads look at and its neurons respond to, and of the logit lens."""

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
from numlever.methods.circuits.counterfactuals import is_family, position_of
from numlever.methods.circuits.pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean
from numlever.methods.teacher_forcing import Watch, mean_by_row, sink_marks, targets, weight_on
from numlever.methods.work import Work
from numlever.runs import Arrays
from numlever.tasks import Slot

SHOWN = 8  # heads, and as many neurons
LENS_ROWS = 40


def views(
    work: Work, test: Dataset, rankings: dict[str, ComponentRanking], subjects: dict[str, list[str]]
) -> ExperimentResult:
    """Watches each variable's leading heads and neurons on the test problems."""
    result = ExperimentResult()
    places = {variable: position_of(test.task, subjects[variable][0]) for variable in rankings}
    for at in dict.fromkeys(places.values()):
        shown = {variable: _shown(work, rankings[variable]) for variable in rankings if places[variable] == at}
        all_sites = list(dict.fromkeys(site for sites in shown.values() for site in sites))
        seen = work.get(Watch(test.prompts, all_sites, [work.model.n_layers - 1], at))
        for variable, sites in shown.items():
            names = subjects[variable]
            has_columns = is_family(test.task, names[0])
            heads = [site for site in sites if site.part == "pattern"]
            rows = _attention(test, seen, heads, has_columns)
            result.add("attention", ({"variable": variable} | row for row in rows))
            for site in (site for site in sites if site.part == "neuron"):
                rows = _responses(test, seen[str(site)][..., 0], names, has_columns)
                result.add("neuron_responses", ({"variable": variable, "site": str(site)} | row for row in rows))
    if first_inputs := sorted({name for prompt in test.prompts for name, tokens in prompt.spans if 0 in tokens}):
        result.note(
            "circuit",
            f"The prompt begins with {' or '.join(first_inputs)}. Heads look at the first token whatever stands there, "
            "so attention to it is shown apart and counts for no input.",
        )
    return result


def logit_lens(work: Work, test: Dataset, pairs: CounterfactualPairs) -> Iterator[TableRow]:
    """Of the right tokens; or, as a metric has none, of its score on the `pairs`' problems."""
    layers = range(work.model.n_layers)
    if pairs.metric:
        read = work.read("Reading the logit lens", pairs.prompts[:LENS_ROWS], ["last"], layers)
        for layer in layers:
            scores = work.model.unembed(torch.from_numpy(read.gather(layer, "last")), pairs.score)
            yield from estimate_rows({"metric": mean(scores[scores.isfinite()].numpy())}, layer=layer)
        return
    lens = work.get(Watch(test.prompts[:LENS_ROWS], [], layers))
    for layer, top, chance in zip(layers, lens["top"], lens["chance"], strict=True):
        figures = {"top": mean_by_row(top, ~np.isnan(top)), "probability": mean_by_row(chance, ~np.isnan(top))}
        yield from estimate_rows(figures, layer=layer)


def _shown(work: Work, ranking: ComponentRanking) -> list[Site]:
    kinds = (own for kind, own in ranking.kinds.items() if kind != "mlp")
    sites = [own.site(index) for own in kinds for index in range(min(SHOWN, len(own)))]
    sites = [site._replace(part="pattern") if site.part == "head" else site for site in sites]
    return [site for site in sites if site.whole in work.model.parts.shapes]


def _attention(test: Dataset, seen: Arrays, heads: Sequence[Site], has_columns: bool) -> Iterator[TableRow]:
    """Yields each head's weight on each input, and on the first token apart from them.

    `offset` is the input's column less the one that is written. Where tokens join digits there is none.
    """
    is_right = seen["top"][0]
    steps = {"all": ~np.isnan(is_right)}
    if not test.task.metric:
        steps |= {"right": is_right == 1, "wrong": is_right == 0}
    by_column = has_columns and all(prompt.splits_digits for prompt in test.prompts)
    sink = FIRST_TOKEN, None, sink_marks(test.prompts, is_right.shape[1], by_column)
    for name, offset, marks in [*targets(test.prompts, is_right.shape[1], by_column), sink]:
        for site, (digits, counts) in product(heads, steps.items()):
            keys = {"site": str(site._replace(part="head")), "input": name, "offset": offset, "digits": digits}
            if (weight := weight_on(seen[str(site)], marks, counts)).n:
                yield from estimate_rows({"weight": weight}, **keys)


def _responses(test: Dataset, found: np.ndarray, names: Sequence[str], has_columns: bool) -> Iterator[TableRow]:
    """A neuron's mean `by` the variable's value, and by the two inputs' digits in the step's column and the next."""
    cells: dict[tuple[str, Any, Any, Any], list[float]] = defaultdict(list)
    for row, (prompt, values) in enumerate(zip(test.prompts, test.values, strict=True)):
        numbers = [values[name] for name, _ in prompt.spans if type(values[name]) is int]
        for column, step in enumerate(prompt.columns) if has_columns else [(None, 0)]:
            if (value := test.task.value(values, Slot(names[0], column))) is not None and len(names) == 1:
                cells["value", str(value), None, None].append(found[row, step])
            for by, own in (
                () if column is None or len(numbers) != 2 else (("column", column), ("column below", column - 1))
            ):
                if own >= 0 and 10**own <= min(map(abs, numbers)):
                    first, second = (abs(number) // 10**own % 10 for number in numbers)
                    cells[by, None, first, second].append(found[row, step])
    for (by, value, first, second), each in cells.items():
        yield {"by": by, "level": value, "first": first, "second": second, "mean": float(np.mean(each)), "n": len(each)}
