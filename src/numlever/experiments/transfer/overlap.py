"""Compares the overlap of two circuits' heads with that of random heads from the same layers."""

from collections import Counter

import numpy as np
from scipy.stats import hypergeom

from numlever.engine.sites import Site
from numlever.experiments.transfer.metrics import RANDOM, TransferMetrics
from numlever.methods.circuits.circuit import Circuit
from numlever.methods.verdict import LEVEL, Check, against_permutations, only_if
from numlever.metrics import Estimate

TOO_FEW_HEADS = "the circuits have too few heads in the same layers for any overlap to beat chance"


def overlap_figures(source: Circuit, target: Circuit) -> TransferMetrics:
    """Returns the Jaccard index of the two circuits' heads, judged against its exact distribution under chance."""
    chances = _chances_of_sharing(source, target)
    shared_counts = np.arange(len(chances))
    random_overlaps = shared_counts / (len(source.heads) + len(target.heads) - shared_counts)
    in_either = len((source | target).heads)
    p_value = Estimate(min(float(chances[len((source & target).heads) :].sum()), 1), None, None, in_either)
    overlap = against_permutations(Estimate(source.overlap(target), None, None, in_either), p_value, RANDOM)
    # Circuits that have no head in common need no test to show it.
    could_pass = Check(not overlap.value or bool(chances[-1] <= LEVEL), TOO_FEW_HEADS)
    return TransferMetrics(
        overlap=only_if(overlap, [could_pass]),
        overlap_random=Estimate(float(chances @ random_overlaps), None, None, in_either),
        overlap_p=p_value,
    )


def _chances_of_sharing(source: Circuit, target: Circuit) -> np.ndarray:
    """Returns the chance of 0, 1, 2 or more common heads, if each circuit drew its heads at random within its layers.

    In one layer that number is hypergeometric, and the layers are independent.
    """
    source_counts = Counter(str(Site.of(head).whole) for head in source.heads)
    target_counts = Counter(str(Site.of(head).whole) for head in target.heads)
    chances = np.ones(1)
    for layer_site, source_count in source_counts.items():
        target_count = target_counts[layer_site]
        possible_counts = np.arange(min(source_count, target_count) + 1)
        in_layer = hypergeom.pmf(possible_counts, source.sizes[layer_site], source_count, target_count)
        chances = np.convolve(chances, in_layer)
    return chances
