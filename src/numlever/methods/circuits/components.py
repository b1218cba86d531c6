"""Ranks heads, MLPs and neurons by attribution patching, and measures the leaders by activation patching.

Attribution patching estimates the effect of every patch from one gradient (Syed et al., arXiv 2310.10348). Averaging
several gradients gives its variant with integrated gradients (Hanna et al., arXiv 2403.17806).
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from math import ceil

import numpy as np
import torch

from numlever.engine import StopRule
from numlever.engine.attribution import attributions
from numlever.engine.relevance import PLAIN, AttributionMethod
from numlever.engine.sites import Site
from numlever.errors import Unavailable
from numlever.methods.circuits.component_patching import (
    PAIRS_IN_A_UNIT,
    UNIT_VERSION,
    Patch,
    Scores,
    patch_each,
)
from numlever.methods.circuits.means import Means, measure_means
from numlever.methods.circuits.pairs import describe_draw
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.patching import excludes_zero
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

LEADERS = {"head": 16, "mlp": 8, "neuron": 16}  # how many components of each kind are patched one by one
CIRCUIT_PAIRS = {"quick": 48, "full": 200}  # how many pairs rank the components; as many again test them
FEWEST_PAIRS = 8


@dataclass(frozen=True)
class Ranked:
    """All the components of one kind, from the most important down. The arrays have an entry for each."""

    kind: str
    layers: np.ndarray
    units: np.ndarray  # each head's or neuron's index in its layer
    attribution: np.ndarray  # as a share of the gap between the clean and the donors' scores
    effects: Sequence[Estimate] = ()  # the share that each of the leaders restores when it is patched alone

    def __len__(self) -> int:
        return len(self.layers)

    def site(self, index: int) -> Site:
        """Returns the site of the component at that place in the ranking."""
        unit = None if self.kind == "mlp" else int(self.units[index])
        return Site(int(self.layers[index]), self.kind, unit)

    def patch(self, members: np.ndarray | slice) -> Patch:
        """Returns the sites, one for each layer, that cover the components which `members` selects."""
        layers = self.layers[members]
        units = self.units[members]
        sites = []
        for layer in np.unique(layers).tolist():
            layer_units = np.sort(units[layers == layer])
            is_whole_layer = len(layer_units) == np.count_nonzero(self.layers == layer)
            sites.append(Site(layer, self.kind, None if is_whole_layer else tuple(layer_units.tolist())))
        return tuple(sites)

    def with_effects(self, effects: Sequence[Estimate]) -> "Ranked":
        """Returns a copy that has the measured effects of the first components, and ranks those by them."""
        leaders = np.argsort([-(effect.value or 0) for effect in effects], kind="stable")
        order = np.concatenate([leaders, np.arange(len(effects), len(self))])
        return replace(
            self,
            layers=self.layers[order],
            units=self.units[order],
            attribution=self.attribution[order],
            effects=[effects[index] for index in leaders],
        )


@dataclass(frozen=True)
class ComponentRanking:
    """The ranking of each kind of component for one variable, from the training pairs."""

    kinds: dict[str, Ranked]
    means: Means  # over the donors
    gap: Estimate  # the donors' mean score less that of the clean runs
    by_token: dict[Site, np.ndarray]  # each whole site's attributions (tokens, units), as shares of the gap


def rank(
    work: Work,
    pairs: CounterfactualPairs,
    leaders: dict[str, int],
    layers: Sequence[int] | None,
    method: AttributionMethod = PLAIN,
) -> ComponentRanking:
    """Ranks components by attribution, and then patches the first of each kind one by one.

    Args:
        work: Runs and stores the units of work.
        pairs: The training pairs.
        leaders: The kinds of component to rank, each with the number that are patched one by one.
        layers: The layers whose components are ranked, or None for all.
        method: How the gradient in an attribution is taken.
    """
    sites = [site for kind in leaders for site in work.model.parts.having(kind) if not layers or site.layer in layers]
    if not sites:
        raise Unavailable("numlever finds no heads, MLPs or neurons in this model's blocks")
    require_enough(pairs, "training")
    gap = require_gap(patch_each(work, pairs, []), "training")

    tokens = max(map(len, pairs.prompts)) if pairs.at == "all" else 1
    blocks = pairs.blocks(PAIRS_IN_A_UNIT)
    block_sums = [work.get(_AttributeBlock(block, sites, method, tokens)) for block in blocks]
    totals: Arrays = {name: np.sum([sums[name] for sums in block_sums], axis=0) for name in block_sums[0]}
    if not totals["attributed pairs"].item():
        raise Unavailable(f"the gradient of the score is NaN or infinite on all {len(pairs)} training pairs")
    by_token = {site: totals[str(site)] / totals["attributed pairs"].item() / (gap.value or 1) for site in sites}
    kinds = {kind: _by_attribution(kind, by_token) for kind in dict.fromkeys(site.part for site in sites)}

    leading_sites = [
        ranked.site(index) for kind, ranked in kinds.items() for index in range(min(leaders[kind], len(ranked)))
    ]
    patched = patch_each(work, pairs, [(site,) for site in leading_sites])
    for kind, ranked in kinds.items():
        effects = [patched.restored(index) for index, site in enumerate(leading_sites) if site.part == kind]
        kinds[kind] = ranked.with_effects(effects)
    return ComponentRanking(kinds, _donor_means(work, pairs, list(kinds)), gap, by_token)


def _donor_means(work: Work, pairs: CounterfactualPairs, kinds: Sequence[str]) -> Means:
    """Returns the components' means over the donors, at the tokens where the pairs are patched.

    A circuit at the step that is scored is ablated at every step of an answer.
    """
    source = f"{len(pairs):,} training donors of the circuit's {'file' if pairs.from_file else 'task'}"
    if pairs.at == "all":
        donors = [pair.unforced(pair.donor_prompt) for pair in pairs.items]
        return measure_means(work, donors, "all", source, kinds, by_token=True)
    donors = [Prompt(donor.ids, (), donor.spans) for donor in pairs.donor_prompts]
    return measure_means(work, donors, "answer" if pairs.at == "last" else pairs.at, source, kinds)


def _by_attribution(kind: str, by_token: dict[Site, np.ndarray]) -> Ranked:
    """Returns the components of one kind in the order of their attribution, summed over the tokens."""
    by_layer = {site.layer: shares.sum(axis=0) for site, shares in by_token.items() if site.part == kind}
    shares = np.concatenate(list(by_layer.values()))
    counts = [len(layer_shares) for layer_shares in by_layer.values()]
    layers = np.repeat(list(by_layer), counts)
    units = np.concatenate([np.arange(count) for count in counts])
    order = np.argsort(-shares, kind="stable")
    return Ranked(kind, layers[order], units[order], shares[order])


def require_enough(pairs: CounterfactualPairs, split: str) -> None:
    """Raises `Unavailable` if there are too few pairs, and says why there are no more."""
    if len(pairs) >= FEWEST_PAIRS:
        return
    reason = f"{FEWEST_PAIRS} {split} pairs are needed, and {describe_draw(pairs)}"
    if len(pairs) and pairs.dropped:
        noun = "rows in that split" if pairs.from_file else "problems"
        reason += f". At that rate it takes about {ceil(FEWEST_PAIRS * pairs.problems_tried / len(pairs)):,} {noun}"
    raise Unavailable(reason)


def require_gap(patched: Scores, split: str) -> Estimate:
    """Returns the gap between the clean and the donors' scores, or raises `Unavailable` if it may be zero."""
    gap = patched.gap
    if not excludes_zero(gap):
        raise Unavailable(f"the scores of problems and donors do not clearly differ on {gap.n} {split} pairs")
    return gap


@dataclass(frozen=True)
class _AttributeBlock:
    """A unit of work that sums each site's attributions (tokens, units) over the pairs with a finite gradient."""

    pairs: CounterfactualPairs
    sites: Sequence[Site]
    method: AttributionMethod
    tokens: int  # the most that are patched in any pair, also in other blocks

    def key(self, context: str) -> str:
        site_names = list(map(str, self.sites))
        return digest(
            "attribution", UNIT_VERSION, context, self.pairs.key(), site_names, astuple(self.method), self.tokens
        )

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        pairs = self.pairs
        by_site = attributions(
            model, pairs.prompts, pairs.donor_prompts, pairs.at, self.sites, pairs.score, self.method
        )
        is_finite = torch.stack([values.flatten(1).isfinite().all(dim=1) for values in by_site.values()]).all(dim=0)
        totals = {"attributed pairs": np.array([int(is_finite.sum())])}
        for site, values in by_site.items():
            total = values[is_finite].sum(dim=0).numpy()
            totals[str(site)] = np.pad(total, [(0, self.tokens - len(total)), (0, 0)])
        return totals
