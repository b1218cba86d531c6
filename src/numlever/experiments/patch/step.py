"""Which activations the answer depends on (Zhu et al., section 4.1 and App. H)."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import torch

from numlever.engine.sites import Site
from numlever.experiments.patch import place_value
from numlever.experiments.patch.metrics import PatchMetrics
from numlever.experiments.patch.settings import PatchSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.dataset import Dataset
from numlever.methods.patching import Cell, Patches, Score, effect, excludes_zero, gap_closed, grid_positions, scores_of
from numlever.methods.stats import mean, median, rate
from numlever.methods.task_metric import metric_score
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate
from numlever.runs import digest
from numlever.tasks import Prompt, evenly_spread, interleave
from numlever.tasks.builtin.arithmetic import all_nines
from numlever.tasks.donors import donors_for

ROWS = {"quick": 32, "full": 100}
ROWS_AT_ONCE = 64  # whose donors' activations are held in memory
FEWEST_AT_ONCE = 16
SKIPPED = {
    "same": "with the same answer as their donor",
    "unparsed": "where either answer is unparsed",
    "lacking": "that have no donor with their token layout",
}


class PatchPair(NamedTuple):
    row: int
    donor: Any
    plain_answer: Any = None  # the model's
    donor_answer: Any = None


@dataclass(frozen=True)
class PatchStep(Step):
    command = "patch"
    topic = "patch"
    title = "Patching"

    settings: PatchSettings
    most_layers: int | None = None  # evenly spread, unless the user chose them
    always_scores_logits: bool = True  # otherwise only where no answer can be used; it takes a second pass

    def layers(self, n_layers: int) -> list[int]:
        return sorted(self.settings.layers or evenly_spread(range(n_layers), self.most_layers or n_layers))

    def pairs(self, data: Dataset) -> Iterator[PatchPair]:
        """Each length in turn. A problem may have no donor."""
        donor_of = donors_for(data.task, data.problems, self.settings.donor, self.settings.problems.seed, data.ask)
        return (PatchPair(row, donor_of(row)) for row in interleave(data.problems, range(len(data))))

    def positions(self, data: Dataset) -> list[str]:
        pairs = [(data.problems[row], donor) for row, donor, *_ in islice(self.pairs(data), ROWS_AT_ONCE) if donor]
        shown, first = data.task.shown, data.problems[0]
        changed = [name for name in shown if any(getattr(own, name) != getattr(donor, name) for own, donor in pairs)]
        are_integers = {name: isinstance(getattr(first, name), int) for name in changed or shown}
        return grid_positions(self.settings.at, data.prompts, are_integers)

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
        answered, skipped = self._usable(work, data)
        tried = len(answered) + skipped.total()
        result.put(PatchMetrics(skipped=rate(np.arange(tried) >= len(answered))))
        if answered:
            result |= self._effects(work, data, answered, sites, positions)
        else:
            result.put(PatchMetrics(mean_effect=UNMEASURED, median_effect=UNMEASURED))

        # Scores of the logits need no parsed answer, and a metric needs none that differs from the donor's.
        with_donor = (pair for pair in self.pairs(data) if pair.donor)
        first_pairs = list(islice(with_donor, self.settings.test_rows)) if data.task.metric or not answered else []
        if self.always_scores_logits or not answered:
            result |= _logit_scores(work, data, "logit_difference", answered or first_pairs, sites, positions)
        if data.task.metric:
            result |= _logit_scores(work, data, "metric", first_pairs, sites, positions)

        causes = "; ".join(f"{count} {SKIPPED[cause]}" for cause, count in skipped.most_common())
        figures = PatchMetrics.read(result.summary)
        if answered and skipped:
            result.note("patch", f"Patching skips the answers of {skipped.total()} of {tried} problems: {causes}.")
        elif skipped and (figures.logit_difference or figures.metric):
            result.note("patch", f"Only the logits are scored, as all {tried} answers are skipped: {causes}.")
        elif skipped:
            result.note("patch", f"Patching could not be measured: all {tried} problems are skipped, {causes}.")
        return result

    def _usable(self, work: Work, data: Dataset) -> tuple[list[PatchPair], Counter[str]]:
        """Goes through the problems until enough have parsed answers that differ from their donors'."""
        most, waiting = self.settings.test_rows or len(data), self.pairs(data)
        pairs, skipped = list[PatchPair](), Counter[str]()
        while len(pairs) < most and (block := list(islice(waiting, max(most - len(pairs), FEWEST_AT_ONCE)))):
            donors = data.of([pair.donor or data.problems[pair.row] for pair in block]).prompts
            prompts = [*(data.prompts[pair.row] for pair in block), *donors]
            values = work.generate("Answering problems and donors", prompts, [()])[0].values
            for pair, own, theirs in zip(block, values, values[len(block) :], strict=False):
                if len(pairs) == most:
                    break
                if pair.donor and None not in (own, theirs) and own != theirs:
                    pairs.append(PatchPair(pair.row, pair.donor, own, theirs))
                else:
                    skipped["lacking" if not pair.donor else "unparsed" if None in (own, theirs) else "same"] += 1
        return pairs, skipped

    def _effects(
        self, work: Work, data: Dataset, pairs: list[PatchPair], sites: list[Site], at: list[str]
    ) -> ExperimentResult:
        """How far each patch moves the freely generated answer toward the donor's."""
        found, cells = ExperimentResult(), defaultdict[Cell, list[TableRow]](list)
        for block, prompts, _, patches in _blocks(work, data, pairs, sites, at):
            plain, grid = patches.answers(work, prompts)  # `plain` is from the same batch, for 16-bit rounding
            for ((site, position), answers), possible in zip(grid.items(), patches.possible, strict=True):
                for k in np.flatnonzero(possible).tolist():
                    row, theirs, new, old = block[k].row, block[k].donor_answer, answers.values[k], plain.values[k]
                    own = {"row": row, **data.problems[row].inputs, **site.place, "position": position}
                    own |= {"text": answers.texts[k], "predicted": new, "plain": old, "donor": theirs}
                    cells[site, position].append(own | {"effect": effect(new, old, theirs)})
        figures = {cell: _metrics(rows) for cell, rows in cells.items()}
        for (site, position), rows in cells.items():
            found.add("patch_answers", rows)
            found.add("patch", estimate_rows(figures[site, position], **site.place, position=position))
        if figures:
            # For numbers by the median, since one answer with a digit too many can decide a mean.
            by = "median_effect" if data.is_numeric else "mean_effect"
            site, position = best = max(figures, key=lambda cell: figures[cell][by].value or 0)
            chosen = {
                name: figures[best][name].at(**site.place, at=position) for name in ("mean_effect", "median_effect")
            }
            found.put(PatchMetrics(**chosen))
        if not all(data.prompts[pair.row].splits_digits for pair in pairs) and any("digit[" in name for name in at):
            found.note(
                "patch", "The tokenizer joins digits, so a digit's patch replaces the whole token that holds it."
            )
        if self.settings.donor is None and data.task.donor is all_nines:
            if lower := [pair.donor for pair in pairs if pair.donor.a != all_nines(pair.donor.a)["a"]]:
                text = f"For {len(lower)} of {len(pairs)} problems, all nines would be cut into other tokens than a is"
                found.note("patch", f"{text}. Their donors have the largest digits that are not, as in {lower[0]}.")
            if not self.settings.site:  # only a block's output holds the whole digit
                shown = min(sites, key=lambda site: abs(site.layer - work.model.n_layers // 4))
                found |= place_value.compare(data, pairs, cells, shown)
        return found

    def costs(self, prices: Prices) -> Iterator[Cost]:
        data = prices.data
        machine, prompts, names = prices.machine, prices.sample.prompts, self.positions(data)
        rows, layers = min(len(data), self.settings.test_rows or len(data)), len(self.layers(machine.n_layers))
        spots = [(prompt, prompt.find(name)) for prompt in prompts for name in names]
        tails = [2 * (len(p) - at) + prices.answer for p, at in spots if at is not None and at >= p.first_input]
        grid = layers * (sum(tails) * machine.token / 2 + len(tails) * prices.answer * machine.head) / len(prompts)
        cells = layers * len(names)
        yield Cost("patch", rows, cells, rows * (4 * prices.clean_answer + grid), rows * cells * 8 * machine.width)


def _blocks(
    work: Work, data: Dataset, pairs: Sequence[PatchPair], sites: list[Site], at: list[str]
) -> Iterator[tuple[Sequence[PatchPair], list[Prompt], list[Prompt], Patches]]:
    for block in (pairs[first : first + ROWS_AT_ONCE] for first in range(0, len(pairs), ROWS_AT_ONCE)):
        prompts, donors = [data.prompts[pair.row] for pair in block], data.of([pair.donor for pair in block]).prompts
        yield block, prompts, donors, Patches.of(work, prompts, donors, sites, at)


def _metrics(rows: list[TableRow]) -> dict[str, Estimate]:
    effects = [row["effect"] for row in rows if not math.isnan(row["effect"])]
    return {
        "mean_effect": rate(effects) if isinstance(rows[0]["donor"], str) else mean(effects),
        "median_effect": median(effects),
        "changed": rate([row["predicted"] != row["plain"] for row in rows]),
        "unparsed": rate([row["predicted"] is None for row in rows]),
    }


def _logit_scores(
    work: Work, data: Dataset, name: str, pairs: list[PatchPair], sites: list[Site], at: list[str]
) -> ExperimentResult:
    """Measures the share of the gap between the clean and the donor's run that each patch closes, in that score."""
    result = ExperimentResult()
    if not pairs:
        return result
    block_scores = []
    for block, prompts, donors, patches in _blocks(work, data, pairs, sites, at):
        steps, score = _SCORERS[name](data, block, prompts, donors)
        cut_prompts = [prompt.before_step(step) for prompt, step in zip(prompts, steps, strict=True)]
        cut_donors = [donor.before_step(step) for donor, step in zip(donors, steps, strict=True)]
        donor_scores = scores_of(work, cut_donors, score, [()], np.ones((1, len(block)), dtype=bool))
        block_scores.append(np.vstack([donor_scores, patches.scores(work, cut_prompts, score)]))
    donor, plain, *patched = np.hstack(block_scores)
    gaps = (donor - plain)[~np.isnan(donor - plain)]
    if name == "metric" and len(gaps) < len(pairs):
        left_out = f"{len(pairs) - len(gaps)} of {len(pairs)} problems"
        result.note("patch", f"The task's metric leaves out {left_out}, as it is NaN or infinite in either run.")
    shares = {cell: gap_closed(scores, plain, donor) for cell, scores in zip(patches.cells, patched, strict=True)}
    shares = {cell: share for cell, share in shares.items() if share.value is not None}
    if not shares:
        result.put(PatchMetrics(**{name: UNMEASURED}))
        return result
    for (site, position), share in shares.items():
        result.add("patch", estimate_rows({name: share}, **site.place, position=position))
    site, position = max(shares, key=lambda cell: shares[cell].value or 0)
    result.put(PatchMetrics(**{name: shares[site, position].at(**site.place, at=position)}))
    if not excludes_zero(mean(gaps)):
        reason = "the plain runs of problems and donors do not clearly differ in it"
        result.note("patch", f"The shares of {name.replace('_', ' ')} mean little: {reason}.")
    return result


def _logit_difference(
    data: Dataset, pairs: Sequence[PatchPair], prompts: list[Prompt], donors: list[Prompt]
) -> tuple[list[int], Score]:
    """Scores the donor's answer less the problem's, at the first token where they differ. It is NaN if none does."""
    answers = [(prompt.answer_ids, donor.answer_ids) for prompt, donor in zip(prompts, donors, strict=True)]
    steps = [len(list(takewhile(bool, map(eq, *both)))) for both in answers]  # the tokens that both begin with
    differ = np.array([step < min(map(len, both)) for both, step in zip(answers, steps, strict=True)])
    tokens = torch.tensor([[(*ids, 0)[step] for ids in both] for both, step in zip(answers, steps, strict=True)])

    def score(rows: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
        differences = logits.gather(1, tokens[rows].to(logits.device)).diff()[:, 0].cpu()
        return differences.where(torch.from_numpy(differ[rows]), math.nan)

    return steps, score


def _task_metric(
    data: Dataset, pairs: Sequence[PatchPair], prompts: list[Prompt], donors: list[Prompt]
) -> tuple[list[int], Score]:
    """Scores the last prompt token by the task's metric, which takes one row at a time and may use numpy."""
    metric = data.task.mechanism("metric")
    assert metric is not None
    values = [data.values[pair.row] | {"tokenizer": data.tokenizer} for pair in pairs]

    def score(rows: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
        scored_rows = zip(rows, logits.cpu(), strict=True)
        return torch.stack([metric_score(metric, values[row], row_logits) for row, row_logits in scored_rows])

    return [0] * len(pairs), score


# Each gives the step of each row at which its score is taken, and the score.
_SCORERS: dict[str, Callable[..., tuple[list[int], Score]]] = {
    "logit_difference": _logit_difference,
    "metric": _task_metric,
}
