"""Measures which activations the answer depends on, by activation patching (Zhu et al., section 4.1 and App. H)."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from numlever.engine.sites import Site
from numlever.experiments.patch.answered_pairs import AnsweredPairs
from numlever.experiments.patch.metrics import PatchMetrics
from numlever.experiments.patch.place_value import compare_with_place_value
from numlever.experiments.patch.settings import PatchSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.patching import (
    Cell,
    Patches,
    excludes_zero,
    gap_closed,
    grid_positions,
    patching_effect,
    unpatched_scores,
)
from numlever.methods.stats import mean, median, rate
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate
from numlever.runs import digest
from numlever.tasks import evenly_spread, interleave
from numlever.tasks.builtin.arithmetic import all_nines
from numlever.tasks.donors import donors_for

PATCHED_ROWS = {"quick": 32, "full": 100}
ROWS_AT_ONCE = 64  # The activations of so many donors are in memory at a time.


@dataclass(frozen=True)
class PatchStep(Step):
    """Patches each layer and position in turn, and measures the effect on the answer and on the logits."""

    command = "patch"
    topic = "patch"
    title = "Patching"

    settings: PatchSettings
    most_layers: int | None = None  # So many layers are spread evenly, unless the user chose the layers.
    always_scores_logits: bool = True  # That takes a second pass. If False, it is done only if no answer can be used.

    def layers(self, n_layers: int) -> list[int]:
        return sorted(self.settings.layers or evenly_spread(range(n_layers), self.most_layers or n_layers))

    def donors(self, data: Dataset) -> Iterator[tuple[int, Any]]:
        """Yields each problem's row and its donor, or None if it has none. The problems' lengths take turns."""
        donor_of = donors_for(data.task, data.problems, self.settings.donor, self.settings.problems.seed, data.ask)
        return ((row, donor_of(row)) for row in interleave(data.problems, range(len(data))))

    def positions(self, data: Dataset) -> list[str]:
        """Returns the positions to patch. By default they follow the inputs that the first donors change."""
        sample = [(data.problems[row], donor) for row, donor in islice(self.donors(data), ROWS_AT_ONCE) if donor]
        changed_inputs = [
            name
            for name in data.task.shown
            if any(getattr(problem, name) != getattr(donor, name) for problem, donor in sample)
        ]
        inputs = changed_inputs or data.task.shown
        is_number = {name: isinstance(getattr(data.problems[0], name), int | float) for name in inputs}
        return grid_positions(self.settings.at, data.prompts, is_number)

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        self.positions(data)

    def recorded_hashes(self) -> dict[str, str]:
        donors = self.settings.donor
        if isinstance(donors, str | None) or callable(donors):
            return {}
        return {"hash of the donors": digest([str(donor) for donor in donors])}

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        data = context.data
        result = ExperimentResult()
        positions = self.positions(data)
        layers = self.settings.layers if self.settings.site else self.layers(work.model.n_layers)
        sites = list(map(Site.of, work.model.parts.across(self.settings.site, layers)))
        if len(sites) < work.model.n_layers:
            result.note("patch", f"Only layers {', '.join(str(site.layer) for site in sites)} are patched.")

        answered = AnsweredPairs.first(work, data, self.donors(data), self.settings.test_rows or len(data))
        pairs = answered.pairs
        result.put(PatchMetrics(skipped=rate(np.arange(pairs.problems_tried) >= len(pairs))))
        if pairs:
            result |= self._effects_on_answers(work, data, answered, sites, positions)
        else:
            result.put(PatchMetrics(mean_effect=UNMEASURED, median_effect=UNMEASURED))

        # A score of the logits needs no parsed answer, and a metric needs no answer that differs from the donor's.
        if not pairs:
            result |= _effects_on_score(work, self._first_pairs(data), sites, positions)
        elif self.always_scores_logits:
            result |= _effects_on_score(work, pairs, sites, positions)
        if data.task.metric:
            metric_pairs = replace(self._first_pairs(data), metric=data.task.mechanism("metric"))
            result |= _effects_on_score(work, metric_pairs, sites, positions)

        if pairs.dropped:
            result.note("patch", _describe_skipped(pairs, PatchMetrics.read(result.summary)))
        return result

    def _first_pairs(self, data: Dataset) -> CounterfactualPairs:
        """Returns the pairs of the first problems that have a donor, whatever the model answers."""
        with_donor = ((row, donor) for row, donor in self.donors(data) if donor)
        donor_of_row = dict(islice(with_donor, self.settings.test_rows))
        return CounterfactualPairs.of(data, list(donor_of_row), list(donor_of_row.values()))

    def _effects_on_answers(
        self, work: Work, data: Dataset, answered: AnsweredPairs, sites: list[Site], positions: list[str]
    ) -> ExperimentResult:
        """Measures how far each patch moves the freely generated answer toward the donor's."""
        result = ExperimentResult()
        pairs = answered.pairs
        rows_by_cell = _patched_answers(work, answered, sites, positions)
        figures = {cell: _summarise(rows) for cell, rows in rows_by_cell.items()}
        for (site, position), rows in rows_by_cell.items():
            result.add("patch_answers", rows)
            result.add("patch", estimate_rows(figures[site, position], **site.place, position=position))
        if figures:
            # Numbers are ranked by the median, since one answer with a digit too many can decide a mean.
            ranked_by = "median_effect" if data.is_numeric else "mean_effect"
            site, position = _strongest(work, {cell: found[ranked_by] for cell, found in figures.items()})
            best = figures[site, position]
            mean_effect = best["mean_effect"].at(**site.place, at=position)
            median_effect = best["median_effect"].at(**site.place, at=position)
            result.put(PatchMetrics(mean_effect=mean_effect, median_effect=median_effect))

        patches_digits = any("digit[" in position for position in positions)
        if patches_digits and not all(prompt.splits_digits for prompt in pairs.prompts):
            text = "The tokenizer joins digits, so a digit's patch replaces the whole token that holds it."
            result.note("patch", text)
        if self.settings.donor is None and data.task.donor is all_nines:
            smaller = [pair.donor for pair in pairs.items if pair.donor.a != all_nines(pair.donor.a)["a"]]
            if smaller:
                result.note(
                    "patch",
                    f"For {len(smaller)} of {len(pairs)} problems, all nines would be cut into other tokens than a is. "
                    f"Their donors have the largest digits that are not, as in {smaller[0]}.",
                )
            if not self.settings.site:  # Only the residual stream holds the whole digit.
                shown_site = min(sites, key=lambda site: abs(site.layer - work.model.n_layers // 4))
                result |= compare_with_place_value(answered, rows_by_cell, shown_site)
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        data = prices.data
        machine = prices.machine
        prompts = prices.sample.prompts
        positions = self.positions(data)
        rows = min(len(data), self.settings.test_rows or len(data))
        layers = len(self.layers(machine.n_layers))

        # A patch runs the tokens from its position on, through half of the layers on average.
        tokens_by_patch = []
        for prompt in prompts:
            for position in positions:
                token = prompt.find(position)
                if token is not None and token >= prompt.first_input:
                    tokens_by_patch.append(2 * (len(prompt) - token) + prices.answer)
        block_seconds = sum(tokens_by_patch) * machine.token / 2
        unembedding_seconds = len(tokens_by_patch) * prices.answer * machine.head
        grid_seconds = layers * (block_seconds + unembedding_seconds) / len(prompts)
        cells = layers * len(positions)
        seconds = rows * (4 * prices.clean_answer + grid_seconds)
        yield Cost("patch", rows, cells, seconds, rows * cells * 8 * machine.width)


def _patched_answers(
    work: Work, answered: AnsweredPairs, sites: list[Site], positions: list[str]
) -> dict[Cell, list[TableRow]]:
    """Returns each cell's rows of the table `patch_answers`, one for each pair that has the cell's position."""
    rows_by_cell = defaultdict(list)
    for block in answered.pairs.blocks(ROWS_AT_ONCE):
        patches = Patches.of(work, block.prompts, block.donor_prompts, sites, positions)
        # The clean answers come from the same batch as the patched ones, so that 16-bit rounding is alike in both.
        clean, patched_by_cell = patches.answers(work, block.prompts)
        for ((site, position), patched), is_possible in zip(patched_by_cell.items(), patches.is_possible, strict=True):
            for index in np.flatnonzero(is_possible).tolist():
                pair = block.items[index]
                donor_answer = answered.donor_answers[pair.row]
                row = {
                    "row": pair.row,
                    **pair.problem.inputs,
                    **site.place,
                    "position": position,
                    "text": patched.texts[index],
                    "predicted": patched.values[index],
                    "plain": clean.values[index],
                    "donor": donor_answer,
                    "effect": patching_effect(patched.values[index], clean.values[index], donor_answer),
                }
                rows_by_cell[site, position].append(row)
    return rows_by_cell


def _strongest(work: Work, effects: dict[Cell, Estimate]) -> Cell:
    """Returns the cell with the largest effect.

    In any model, the last block's output gives the donor's logits at the last token and does nothing at the others. So
    it counts only if no other site is patched.
    """
    telling = [cell for cell in effects if cell[0] != Site(work.model.n_layers - 1)]
    return max(telling or effects, key=lambda cell: effects[cell].value or 0)


def _summarise(rows: list[TableRow]) -> dict[str, Estimate]:
    """Returns one cell's figures, from its rows of the table `patch_answers`."""
    effects = [row["effect"] for row in rows if not math.isnan(row["effect"])]
    return {
        "mean_effect": rate(effects) if isinstance(rows[0]["donor"], str) else mean(effects),
        "median_effect": median(effects),
        "changed": rate([row["predicted"] != row["plain"] for row in rows]),
        "unparsed": rate([row["predicted"] is None for row in rows]),
    }


def _effects_on_score(
    work: Work, pairs: CounterfactualPairs, sites: list[Site], positions: list[str]
) -> ExperimentResult:
    """Measures how much each patch closes of the gap between the clean and the donor's run, in the pairs' score."""
    result = ExperimentResult()
    if not pairs:
        return result
    name = "metric" if pairs.metric else "logit_difference"
    block_scores = []
    for block in pairs.blocks(ROWS_AT_ONCE):
        patches = Patches.of(work, block.prompts, block.donor_prompts, sites, positions)
        block_scores.append(_score_block(work, block, patches))
    donor, clean, *patched = np.hstack(block_scores)
    gaps = (donor - clean)[~np.isnan(donor - clean)]
    if pairs.metric and len(gaps) < len(pairs):
        left_out = f"{len(pairs) - len(gaps)} of {len(pairs)} problems"
        result.note("patch", f"The task's metric leaves out {left_out}, as it is NaN or infinite in either run.")

    shares = {cell: gap_closed(scores, clean, donor) for cell, scores in zip(patches.cells, patched, strict=True)}
    shares = {cell: share for cell, share in shares.items() if share.value is not None}
    if not shares:
        result.put(PatchMetrics(**{name: UNMEASURED}))
        return result
    for (site, position), share in shares.items():
        result.add("patch", estimate_rows({name: share}, **site.place, position=position))
    site, position = _strongest(work, shares)
    result.put(PatchMetrics(**{name: shares[site, position].at(**site.place, at=position)}))
    if not excludes_zero(mean(gaps)):
        reason = "the plain runs of problems and donors do not clearly differ in it"
        result.note("patch", f"The shares of {name.replace('_', ' ')} mean little: {reason}.")
    return result


def _score_block(work: Work, pairs: CounterfactualPairs, patches: Patches) -> np.ndarray:
    """Returns the scores (runs, pairs) of the donors' run, of the clean run, and then of each cell's patch.

    A metric scores the last token of the prompt, and a logit difference the first step at which the answers differ.
    """

    def score(indices: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
        # No gradient is needed here, so a task's metric may use numpy, which needs the logits on the processor.
        return pairs.score(indices, logits.cpu() if pairs.metric else logits).cpu()

    steps = [0 if pairs.metric else pair.shared_steps for pair in pairs.items]
    prompts = [prompt.before_step(step) for prompt, step in zip(pairs.prompts, steps, strict=True)]
    donor_prompts = [prompt.before_step(step) for prompt, step in zip(pairs.donor_prompts, steps, strict=True)]
    donor_scores = unpatched_scores(work, donor_prompts, score)
    return np.vstack([donor_scores, patches.scores(work, prompts, score)])


def _describe_skipped(pairs: CounterfactualPairs, figures: PatchMetrics) -> str:
    """Returns the note that says why the answers of some problems were not patched."""
    causes = "; ".join(f"{count} {cause}" for cause, count in Counter(pairs.dropped).most_common())
    tried = pairs.problems_tried
    if pairs:
        return f"Patching skips the answers of {tried - len(pairs)} of {tried} problems: {causes}."
    if figures.logit_difference or figures.metric:
        return f"Only the logits are scored, as all {tried} answers are skipped: {causes}."
    return f"Patching could not be measured: all {tried} problems are skipped, {causes}."
