"""Finds the heads to point: those that carry a column's digits or its carry, and get them by looking at digits."""

from dataclasses import dataclass
from itertools import compress
from math import ceil
from typing import cast

import numpy as np

from numlever.engine import Arm
from numlever.engine.sites import Site
from numlever.errors import Unavailable
from numlever.methods.circuits.components import CIRCUIT_PAIRS, LEADERS, ComponentRanking, rank
from numlever.methods.circuits.pairs import draw_pairs, subjects_of
from numlever.methods.dataset import Dataset
from numlever.methods.matching import layer_matched
from numlever.methods.rng import stream
from numlever.methods.teacher_forcing import TeacherForcedReading, targets, weight_on
from numlever.methods.work import Work
from numlever.model import Model
from numlever.tasks.builtin.arithmetic import OPERANDS

VARIABLES = ("carry", "operand_digit")
LEAST_EFFECT = 0.05
LEAST_LOOK = 0.25  # A head must put at least this much attention on the two columns' digits.
MOST_HEADS = 8
LOWEST = 1  # No head lies below this layer, since the gate reads a block below the heads.
WATCHED = 64  # Attention is measured on so many problems.
KNOCKED_OUT = 1 / 400  # This share of all neurons is ablated for each variable.
NEURON_DRAWS = 5
HEAD_DRAWS = 3  # Each needs a fit of its own.


@dataclass(frozen=True)
class Heads:
    """The heads to point, one at each of the `sites`, and the circuits' `rankings` that they were chosen from.

    `look` (heads, slots) is their attention as measured at the steps where the model writes the right digit.
    """

    sites: list[Site]
    look: np.ndarray
    rankings: list[ComponentRanking]

    @classmethod
    def of(cls, work: Work, data: Dataset, layers: list[int], seed: int) -> "Heads":
        """Returns the heads that lead the circuits of short training problems and attend to the right digits."""
        rankings = []
        for names in subjects_of(data.task, VARIABLES).values():
            pairs = draw_pairs(work, data, names, "train", CIRCUIT_PAIRS["quick"], seed)
            rankings.append(rank(work, pairs, LEADERS, layers if len(layers) < work.model.n_layers else None))
        ranked = [ranking.kinds["head"] for ranking in rankings if "head" in ranking.kinds]
        effects = [
            (effect.value or 0, heads.site(index)) for heads in ranked for index, effect in enumerate(heads.effects)
        ]
        leaders = dict.fromkeys(site for effect, site in sorted(effects, reverse=True) if effect >= LEAST_EFFECT)
        patterns = [site._replace(part="pattern") for site in leaders]
        patterns = [site for site in patterns if site.layer >= LOWEST and site.whole in work.model.parts.shapes]
        prompts = data.take(data.rows("train", WATCHED)).prompts
        seen = work.get(TeacherForcedReading(prompts, patterns, [work.model.n_layers - 1]))
        right = seen["top"][0] == 1
        marks = {(name, offset): tokens for name, offset, tokens in targets(prompts, right.shape[1], by_column=True)}
        slots = [marks[name, offset] for offset in (0, -1) for name in OPERANDS]
        looks = {site: [weight_on(seen[str(site)], slot, right).value or 0 for slot in slots] for site in patterns}
        chosen = sorted([site for site, look in looks.items() if sum(look) >= LEAST_LOOK][:MOST_HEADS])
        if not chosen:
            raise Unavailable("no head both carries a digit or the carry and looks at the column's digits")
        return cls(chosen, np.array([looks[site] for site in chosen], dtype=np.float32), rankings)

    @property
    def numbers(self) -> dict[int, tuple[int, ...]]:
        """Each layer's heads, by their numbers."""
        layers = sorted({site.layer for site in self.sites})
        return {layer: tuple(cast(int, site.units) for site in self.sites if site.layer == layer) for layer in layers}

    def look_in(self, layer: int) -> np.ndarray:
        """Returns the rows of `look` that belong to one layer's heads."""
        return self.look[[site.layer == layer for site in self.sites]]

    def random_draws(self, model: Model, seed: int) -> list["Heads"]:
        """Returns different sets of as many other heads from the same layers, which get the same places to look at."""
        candidates = [
            Site(layer, "pattern", unit)
            for layer in self.numbers
            for unit in range(model.parts.shape(Site(layer, "head"))[0])
        ]
        layers = np.array([site.layer for site in candidates])
        is_chosen = np.array([site in self.sites for site in candidates])
        masks = (layer_matched(layers, is_chosen, stream("random pointed heads", seed, k)) for k in range(HEAD_DRAWS))
        draws = dict.fromkeys(tuple(compress(candidates, mask)) for mask in masks if (mask != is_chosen).any())
        return [Heads(list(sites), self.look, self.rankings) for sites in draws]

    def neuron_ablations(self, seed: int) -> tuple[Arm, list[Arm]] | None:
        """Returns the arm that mean-ablates the carry's and the digits' leading neurons, and arms for random ones.

        Each random draw has as many neurons in every layer. A model without a neuron site gives None.
        """
        if not self.rankings or "neuron" not in self.rankings[0].kinds:
            return None
        by_variable = [ranking.kinds["neuron"] for ranking in self.rankings]
        neurons = by_variable[0]
        is_leading = np.zeros(len(neurons), dtype=bool)
        for ranked in by_variable:
            for site in map(ranked.site, range(ceil(KNOCKED_OUT * len(ranked)))):
                is_leading |= (neurons.layers == site.layer) & (neurons.units == site.units)
        rngs = (stream("random knocked-out neurons", seed, draw) for draw in range(NEURON_DRAWS))
        masks = [is_leading, *(layer_matched(neurons.layers, is_leading, rng) for rng in rngs)]
        leading, *random = (self.rankings[-1].means.ablation(neurons.patch(mask)) for mask in masks)
        return leading, list(random)
