"""Ranks components by attribution, and measures sets of them by patching."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil

import numpy as np
import torch

from numlever.engine import Replace, StopRule
from numlever.engine.attribution import attributions
from numlever.engine.sites import Site
from numlever.errors import Unavailable
from numlever.methods.circuits.pairs import CounterfactualPairs
from numlever.methods.patching import excludes_zero, gap_closed
from numlever.methods.stats import mean
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

VERSION = 2  # raise it whenever a change here could change a stored unit
KINDS = ("head", "mlp", "neuron")
LEADERS = {"head": 16, "mlp": 8, "neuron": 16}  # that are patched one by one
PAIRS = {"quick": 48, "full": 200}  # for the ranking, and as many again for the test
PAIRS_IN_A_UNIT = 48
FEWEST_PAIRS = 8
Patch = tuple[Site, ...]  # components that are taken from the donor together


@dataclass(frozen=True)
class Ranked:
    """All the components of one kind, the leaders first."""

    kind: str
    layers: np.ndarray
    units: np.ndarray
    attribution: np.ndarray  # as a share of the gap between the problems' scores and the donors'
    effects: Sequence[Estimate] = ()  # of the first so many, by real patching

    def __len__(self) -> int:
        return len(self.layers)

    def site(self, index: int) -> Site:
        return Site(int(self.layers[index]), self.kind, None if self.kind == "mlp" else int(self.units[index]))

    def patch(self, members: np.ndarray | slice) -> Patch:
        layers, units, sites = self.layers[members], self.units[members], []
        for layer in np.unique(layers).tolist():
            own = np.sort(units[layers == layer])
            is_whole = len(own) == np.count_nonzero(self.layers == layer)
            sites.append(Site(layer, self.kind, None if is_whole else tuple(own.tolist())))
        return tuple(sites)

    def measured(self, effects: Sequence[Estimate]) -> "Ranked":
        """With the first so many in the order of their `effects`."""
        leaders = np.argsort([-(each.value or 0) for each in effects], kind="stable")
        order = np.concatenate([leaders, np.arange(len(effects), len(self))])
        arrays = {name: getattr(self, name)[order] for name in ("layers", "units", "attribution")}
        return replace(self, effects=[effects[index] for index in leaders], **arrays)


@dataclass(frozen=True)
class ComponentRanking:
    kinds: dict[str, Ranked]
    means: Arrays  # each whole site's mean activation, by its name
    gap: Estimate

    def knock_out(self, patch: Patch, at: str) -> tuple[Replace, ...]:
        """Puts each component at its mean."""
        return tuple(
            Replace(site, _of(site, torch.from_numpy(self.means[str(site.whole)])[None])[0], at=at) for site in patch
        )


@dataclass(frozen=True)
class PatchScores:
    """The scores of the clean and the donors' runs (pairs,), and what each patch does to them (patches, pairs)."""

    clean: np.ndarray
    donor: np.ndarray
    scores: np.ndarray
    flips: np.ndarray  # whether the donor's token wins
    stays: np.ndarray  # whether the problem's token still does

    def take(self, patches: slice) -> "PatchScores":
        return replace(self, scores=self.scores[patches], flips=self.flips[patches], stays=self.stays[patches])

    def restored(self, index: int) -> Estimate:
        return gap_closed(self.scores[index], self.clean, self.donor)

    @property
    def gap(self) -> Estimate:
        return mean(self.donor - self.clean)


def rank(
    work: Work, pairs: CounterfactualPairs, leaders: dict[str, int], layers: Sequence[int] | None, gradients: int = 1
) -> ComponentRanking:
    """Ranks every component of the kinds in `leaders` by attribution, and patches so many of each one by one."""
    sites = [site for kind in leaders for site in work.model.parts.having(kind) if not layers or site.layer in layers]
    if not sites:
        raise Unavailable("numlever finds no heads, MLPs or neurons in this model's blocks")
    require_enough(pairs, "training")
    gap = require_gap(patch_each(work, pairs, []), "training")
    parts = [work.get(_Attribute(block, sites, gradients)) for block in pairs.blocks(PAIRS_IN_A_UNIT)]
    totals: Arrays = {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
    if not (attributed_pairs := totals["attributed pairs"].item()):
        raise Unavailable(f"the gradient of the score is NaN or infinite on all {len(pairs)} training pairs")
    kinds = {}
    for kind in dict.fromkeys(site.part for site in sites):
        by_layer = {site.layer: totals[f"{site} attribution"] for site in sites if site.part == kind}
        shares = np.concatenate(list(by_layer.values())) / attributed_pairs / (gap.value or 1)
        order = np.argsort(-shares, kind="stable")
        of_layer = np.repeat(list(by_layer), list(map(len, by_layer.values())))
        units = np.concatenate([np.arange(len(layer_shares)) for layer_shares in by_layer.values()])
        kinds[kind] = Ranked(kind, of_layer[order], units[order], shares[order])
    singles = [(kind, index) for kind, ranked in kinds.items() for index in range(min(leaders[kind], len(ranked)))]
    patched = patch_each(work, pairs, [(kinds[kind].site(index),) for kind, index in singles])
    for kind, ranked in kinds.items():
        effects = [patched.restored(number) for number, single in enumerate(singles) if single[0] == kind]
        kinds[kind] = ranked.measured(effects)
    return ComponentRanking(kinds, {str(site): totals[f"{site} mean"] / len(pairs) for site in sites}, gap)


def require_enough(pairs: CounterfactualPairs, split: str) -> None:
    """Refuses too few pairs, and says why there are no more."""
    if len(pairs) >= FEWEST_PAIRS:
        return
    reason = f"{FEWEST_PAIRS} {split} pairs are needed, and {pairs.account}"
    if len(pairs) and pairs.dropped:
        reason += f". At that rate it takes about {ceil(FEWEST_PAIRS * pairs.problems_tried / len(pairs)):,} problems"
    raise Unavailable(reason)


def require_gap(patched: PatchScores, split: str) -> Estimate:
    """Returns the gap between the clean and the donors' scores. Shares of a gap that may be zero mean nothing."""
    if not excludes_zero(gap := patched.gap):
        raise Unavailable(f"the scores of problems and donors do not clearly differ on {gap.n} {split} pairs")
    return gap


def patch_each(work: Work, pairs: CounterfactualPairs, patches: Sequence[Patch], shuffled: bool = False) -> PatchScores:
    """Runs each patch on each pair. If `shuffled`, a pair gets the activations of another pair's donor."""
    blocks = pairs.blocks(PAIRS_IN_A_UNIT)
    sources = np.arange(len(pairs))
    if shuffled:
        cycle = np.random.default_rng(0).permutation(len(pairs))
        sources = np.roll(cycle, 1)[np.argsort(cycle)]
    parts = []
    with work.track("Patching components", len(pairs)) as advance:
        donor_runs = [work.get(_Lend(block.donors, pairs.at)) for block in blocks]
        names = {str(site.whole) for patch in patches for site in patch}
        activations = {name: np.concatenate([run[name] for run in donor_runs]) for name in names}
        for first, block, donor_run in zip(range(0, len(pairs), PAIRS_IN_A_UNIT), blocks, donor_runs, strict=True):
            rows = sources[first : first + len(block)]
            lent = {name: values[rows] for name, values in activations.items()} | {"output": donor_run["output"]}
            key = digest(block.key(), [pairs.items[row].donor_prompt.ids for row in rows])
            parts.append(work.get(_Patch(block, lent, key, patches)))
            advance(len(block))
    scores, tokens = (np.hstack([part[name] for part in parts]) for name in ("scores", "tokens"))
    flips = tokens[2:] == [donor.answer_ids[0] for donor in pairs.donors]
    stays = tokens[2:] == [prompt.answer_ids[0] for prompt in pairs.prompts]
    return PatchScores(scores[1], scores[0], scores[2:], flips, stays)


@dataclass(frozen=True)
class _Attribute:
    """Sums the donors' activations over its pairs, and the attributions over those whose gradient is finite."""

    pairs: CounterfactualPairs
    sites: Sequence[Site]
    gradients: int

    def key(self, context: str) -> str:
        return digest("attribution", VERSION, context, self.pairs.key(), list(map(str, self.sites)), self.gradients)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        pairs = self.pairs
        shares, donor_activations = attributions(
            model, pairs.prompts, pairs.donors, pairs.at, self.sites, pairs.score, self.gradients
        )
        is_finite = torch.stack([values.isfinite().all(dim=1) for values in shares.values()]).all(dim=0)
        totals = {f"{site} attribution": values[is_finite].sum(dim=0).numpy() for site, values in shares.items()}
        totals |= {f"{site} mean": values.sum(dim=0).numpy() for site, values in donor_activations.items()}
        return totals | {"attributed pairs": np.array([int(is_finite.sum())])}


@dataclass(frozen=True)
class _Lend:
    """Gives the donors' components at `at`, and their last block's `output`, once for all the rounds of patching."""

    donors: Sequence[Prompt]
    at: str

    def key(self, context: str) -> str:
        return digest("donors", context, [(donor.ids, donor.index(self.at)) for donor in self.donors])

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        top, sites = Site(model.n_layers - 1), [site for kind in KINDS for site in model.parts.having(kind)]
        reader = model.reading(self.donors, list(dict.fromkeys([self.at, "last"])), [top, *sites])
        found = {str(site): reader.shaped(site)[0, 0] for site in sites} | {"output": reader.shaped(top)[0, -1]}
        return {name: own.numpy() for name, own in found.items()}


@dataclass(frozen=True)
class _Patch:
    """Gives the score and the winning token of the donors' run, of the clean run, and then of each patch."""

    pairs: CounterfactualPairs
    lent: Arrays  # as `_Lend` gives them
    name: str
    patches: Sequence[Patch]

    def key(self, context: str) -> str:
        return digest("components", VERSION, context, self.name, [list(map(str, patch)) for patch in self.patches])

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        pairs = self.pairs
        last_block = Site(model.n_layers - 1)
        lent = {name: torch.tensor(values) for name, values in self.lent.items()}
        edit = cache(lambda site: Replace(site, _of(site, lent[str(site.whole)]), at=pairs.at))
        arms = [(), *(tuple(map(edit, patch)) for patch in self.patches)]
        outputs = torch.cat([lent["output"][None], model.read(pairs.prompts, ["last"], [last_block], arms)[:, 0, 0]])

        def score_and_token(places: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
            return torch.stack([pairs.score(places % len(pairs), logits).float(), logits.argmax(dim=1).float()], 1)

        results = model.unembed(outputs.flatten(0, 1), score_and_token).view(len(outputs), -1, 2).numpy()
        return {"scores": results[..., 0], "tokens": results[..., 1].astype(int)}


def _of(site: Site, whole: torch.Tensor) -> torch.Tensor:
    """A site's activations among its whole site's (rows, ...)."""
    rows = torch.arange(len(whole))
    return whole if site.units is None else whole[:, None][site.among(rows, torch.zeros_like(rows))]
