"""Which activations the answer depends on (Zhu et al., section 4.1 and App. H)."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import torch

from numlever.engine.sites import Site
from numlever.methods.dataset import Dataset
from numlever.methods.patching import Cell, Patches, Score, effect, gap_closed, grid_positions, scores_of
from numlever.methods.stats import mean, median, rate
from numlever.methods.work import Work
from numlever.results import Estimate
from numlever.results.circuits import Patched
from numlever.settings import PatchSettings
from numlever.studies import place_value
from numlever.studies.found import Found, Row, Step, estimate_rows
from numlever.studies.prices import Cost, Prices
from numlever.tasks import Prompt, evenly_spread, interleave
from numlever.tasks.arithmetic import all_nines
from numlever.tasks.donors import donors_for

ROWS = {"quick": 32, "full": 100}
ROWS_AT_ONCE = 64  # whose donors' activations are held in memory
FEWEST_AT_ONCE = 16


class Pair(NamedTuple):
    row: int
    donor: Any
    plain_answer: Any = None  # the model's
    donor_answer: Any = None


@dataclass(frozen=True)
class Patching:
    step = Step("patch", "patch", "Patching")

    settings: PatchSettings
    most_layers: int | None = None  # evenly spread, unless the user chose them
    always_scores_logits: bool = True  # otherwise only where no answer can be used; it takes a second pass

    def layers(self, n_layers: int) -> list[int]:
        return sorted(self.settings.layers or evenly_spread(range(n_layers), self.most_layers or n_layers))

    def pairs(self, data: Dataset) -> Iterator[Pair]:
        """Each length in turn. A problem may have no donor."""
        donor_of = donors_for(data.task, data.problems, self.settings.donor, self.settings.seed, data.ask)
        return (Pair(row, donor_of(row)) for row in interleave(data.problems, range(len(data))))

    def positions(self, data: Dataset) -> list[str]:
        pairs = [(data.problems[row], donor) for row, donor, *_ in islice(self.pairs(data), ROWS_AT_ONCE) if donor]
        shown, first = data.task.shown, data.problems[0]
        changed = [name for name in shown if any(getattr(own, name) != getattr(donor, name) for own, donor in pairs)]
        are_integers = {name: isinstance(getattr(first, name), int) for name in changed or shown}
        return grid_positions(self.settings.at, data.prompts, are_integers)

    def check(self, data: Dataset) -> None:
        self.positions(data)

    def run(self, work: Work, data: Dataset) -> Found:
        found, positions, part = Found(), self.positions(data), self.settings.site
        layers = self.settings.layers if part else self.layers(work.model.n_layers)
        sites = list(map(Site.of, work.model.parts.across(part, layers)))
        if len(sites) < work.model.n_layers:
            found.note("patch", f"Only layers {', '.join(str(site.layer) for site in sites)} are patched.")
        pairs, skipped = self._usable(work, data)
        seen = len(pairs) + skipped.total()
        found.put(Patched(skipped=rate(np.arange(seen) >= len(pairs))))
        if skipped:
            lacking = f" {skipped['lacking']} have no donor with their token layout." if skipped["lacking"] else ""
            found.note(
                "patch",
                f"Patching skips {skipped.total()} of {seen} problems: {skipped['same']} with the same answer as their "
                f"donor, and {skipped['unparsed']} where either answer is unparsed.{lacking}",
            )
        if pairs:
            found |= self._effects(work, data, pairs, sites, positions)
        else:
            text = "Patching could not be measured: no problem has a parsed answer that differs from its donor's."
            found.unmeasured("patch", text, Patched, ["mean_effect", "median_effect"])
        # The logits need no parsed answer, so they are measured even where the model gives none.
        if self.always_scores_logits or not pairs:
            scored = pairs or list(islice((pair for pair in self.pairs(data) if pair.donor), self.settings.test_rows))
            found |= _logit_scores(work, data, scored, sites, positions)
        return found

    def _usable(self, work: Work, data: Dataset) -> tuple[list[Pair], Counter[str]]:
        """Goes through the problems until enough have parsed answers that differ from their donors'."""
        most, waiting = self.settings.test_rows or len(data), self.pairs(data)
        pairs, skipped = list[Pair](), Counter[str]()
        while len(pairs) < most and (block := list(islice(waiting, max(most - len(pairs), FEWEST_AT_ONCE)))):
            donors = data.of([pair.donor or data.problems[pair.row] for pair in block]).prompts
            prompts = [*(data.prompts[pair.row] for pair in block), *donors]
            values = work.generate("Answering problems and donors", prompts, [()])[0].values
            for pair, own, theirs in zip(block, values, values[len(block) :], strict=False):
                if len(pairs) == most:
                    break
                if pair.donor and None not in (own, theirs) and own != theirs:
                    pairs.append(Pair(pair.row, pair.donor, own, theirs))
                else:
                    skipped["lacking" if not pair.donor else "unparsed" if None in (own, theirs) else "same"] += 1
        return pairs, skipped

    def _effects(self, work: Work, data: Dataset, pairs: list[Pair], sites: list[Site], at: list[str]) -> Found:
        """How far each patch moves the freely generated answer toward the donor's."""
        found, cells = Found(), defaultdict[Cell, list[Row]](list)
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
            found.put(Patched(**chosen))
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

    def costs(self, prices: Prices, data: Dataset) -> Iterator[Cost]:
        machine, prompts, names = prices.machine, prices.sample.prompts, self.positions(data)
        rows, layers = min(len(data), self.settings.test_rows or len(data)), len(self.layers(machine.n_layers))
        spots = [(prompt, prompt.find(name)) for prompt in prompts for name in names]
        tails = [2 * (len(p) - at) + prices.answer for p, at in spots if at is not None and at >= p.first_input]
        grid = layers * (sum(tails) * machine.token / 2 + len(tails) * prices.answer * machine.head) / len(prompts)
        cells = layers * len(names)
        yield Cost("patch", rows, cells, rows * (4 * prices.plain + grid), rows * cells * 8 * machine.width)


def _blocks(
    work: Work, data: Dataset, pairs: Sequence[Pair], sites: list[Site], at: list[str]
) -> Iterator[tuple[Sequence[Pair], list[Prompt], list[Prompt], Patches]]:
    for block in (pairs[first : first + ROWS_AT_ONCE] for first in range(0, len(pairs), ROWS_AT_ONCE)):
        prompts, donors = [data.prompts[pair.row] for pair in block], data.of([pair.donor for pair in block]).prompts
        yield block, prompts, donors, Patches.of(work, prompts, donors, sites, at)


def _metrics(rows: list[Row]) -> dict[str, Estimate]:
    effects = [row["effect"] for row in rows if not math.isnan(row["effect"])]
    return {
        "mean_effect": rate(effects) if isinstance(rows[0]["donor"], str) else mean(effects),
        "median_effect": median(effects),
        "changed": rate([row["predicted"] != row["plain"] for row in rows]),
        "unparsed": rate([row["predicted"] is None for row in rows]),
    }


def _logit_scores(work: Work, data: Dataset, pairs: list[Pair], sites: list[Site], at: list[str]) -> Found:
    """The share of the gap between the two plain runs that each patch closes, in logit difference and in the task's
    own metric."""
    found, parts = Found(), defaultdict(list)
    for block, prompts, donors, patches in _blocks(work, data, pairs, sites, at):
        for name, (steps, score) in _scorers(data, block, prompts, donors).items():
            own, theirs = ([p.before_step(k) for p, k in zip(each, steps, strict=True)] for each in (prompts, donors))
            donor = scores_of(work, theirs, score, [()], np.ones((1, len(block)), dtype=bool))
            parts[name].append(np.vstack([donor, patches.scores(work, own, score)]))
    for name, blocks in parts.items():
        donor, plain, *patched = np.hstack(blocks)
        closed = {cell: gap_closed(own, plain, donor) for cell, own in zip(patches.cells, patched, strict=True)}
        for (site, position), estimate in closed.items():
            found.add("patch", estimate_rows({name: estimate}, **site.place, position=position) if estimate.n else ())
        site, position = best = max(closed, key=lambda cell: closed[cell].value or 0)
        found.put(Patched(**{name: closed[best].at(**site.place, at=position)}))
        gap = mean((donor - plain)[~np.isnan(donor - plain)])
        if gap.low is None or gap.high is None or gap.low <= 0 <= gap.high:
            reason = "the plain runs of problems and donors do not clearly differ in it"
            found.note("patch", f"The shares of {name.replace('_', ' ')} mean little: {reason}.")
    return found


def _scorers(
    data: Dataset, pairs: Sequence[Pair], prompts: list[Prompt], donors: list[Prompt]
) -> dict[str, tuple[list[int], Score]]:
    """For each score, the step of each row at which it is taken, and how."""
    answers = [(own.answer_ids, theirs.answer_ids) for own, theirs in zip(prompts, donors, strict=True)]
    steps = [len(list(takewhile(bool, map(eq, *both)))) for both in answers]  # the tokens that both begin with

    # The donor's answer less the problem's, at the first token where they differ.
    differ = np.array([step < min(map(len, both)) for both, step in zip(answers, steps, strict=True)])
    tokens = torch.tensor([[(*own, 0)[step] for own in both] for both, step in zip(answers, steps, strict=True)])

    def difference(rows: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
        found = logits.gather(1, tokens[rows].to(logits.device)).diff()[:, 0].cpu()
        return found.where(torch.from_numpy(differ[rows]), math.nan)

    scorers: dict[str, tuple[list[int], Score]] = {"logit_difference": (steps, difference)}
    if metric := data.task.mechanism("metric"):
        given = [data.values[pair.row] | {"tokenizer": data.tokenizer} for pair in pairs]
        as_number = replace(metric, function=lambda **values: float(metric.function(**values)))

        def own_metric(rows: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
            """A user's function takes one row at a time, and may use numpy."""
            found = [as_number(given[row] | {"logits": own}) for row, own in zip(rows, logits.cpu(), strict=True)]
            return torch.tensor(found, dtype=torch.float64)

        scorers["metric"] = [0] * len(pairs), own_metric
    return scorers
