"""Ranks each head and MLP at every position of a fixed layout, for `--at all`."""

from collections.abc import Iterator

import numpy as np

from numlever.engine.sites import Site
from numlever.framework.result import TableRow
from numlever.methods.circuits.component_patching import patch_each
from numlever.methods.circuits.components import ComponentRanking
from numlever.methods.circuits.layout import positions_of
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED

PATCHED_PLACES = {"head": 16, "mlp": 8}  # So many components of each kind are patched at one position alone.


def position_rows(work: Work, pairs: CounterfactualPairs, ranking: ComponentRanking) -> Iterator[TableRow]:
    """Yields the rows of the table `component_positions`, by falling attribution within each kind.

    `pairs` are the training pairs that gave the ranking.
    """
    positions = positions_of(pairs)
    places_by_kind = {kind: _ranked_places(ranking, kind) for kind in ranking.kinds}
    leaders = [place[1:] for kind, places in places_by_kind.items() for place in places[: PATCHED_PLACES[kind]]]
    patched = patch_each(work, pairs, [(site,) for site, _ in leaders], tokens=[index for _, index in leaders])
    effects = {place: patched.restored(number) for number, place in enumerate(leaders)}
    for kind, places in places_by_kind.items():
        for attribution, site, index in places:
            effect = effects.get((site, index), UNMEASURED)
            yield {
                "site": str(site),
                "kind": kind,
                "layer": site.layer,
                "unit": site.units or 0,
                "index": index,
                "position": positions[index].name,
                "token": positions[index].token,
                "attribution": attribution,
                "effect": effect.value,
                "low": effect.low,
                "high": effect.high,
                "n": effect.n,
            }


def main_positions(pairs: CounterfactualPairs, ranking: ComponentRanking) -> dict[Site, str]:
    """Returns the name of the position at which each component's attribution is largest in size."""
    positions = positions_of(pairs)
    return {
        _component(whole, unit): positions[index].name
        for whole, shares in ranking.by_token.items()
        for unit, index in enumerate(np.abs(shares).argmax(axis=0))
    }


def _ranked_places(ranking: ComponentRanking, kind: str) -> list[tuple[float, Site, int]]:
    """Returns the attribution, the site and the token index of each component of a kind at each position."""
    places = [
        (float(share), _component(whole, unit), index)
        for whole, shares in ranking.by_token.items()
        if whole.part == kind
        for (index, unit), share in np.ndenumerate(shares)
    ]
    return sorted(places, key=lambda place: -place[0])


def _component(whole: Site, unit: int) -> Site:
    return whole if whole.part == "mlp" else whole._replace(units=unit)
