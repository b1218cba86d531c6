"""Finds a task's circuit from its training pairs alone, for experiments that go on to use it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numlever.errors import Unavailable
from numlever.methods.circuits.circuit import Circuit
from numlever.methods.circuits.components import CIRCUIT_PAIRS, LEADERS, ComponentRanking, rank
from numlever.methods.circuits.faithfulness import Faithfulness
from numlever.methods.circuits.pairs import draw_pairs, subjects_of
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.model import Model


def find_circuit(
    work: Work,
    data: Dataset,
    variable: str = "answer",
    *,
    at: str | None = None,
    kinds: Sequence[str] = ("head",),
    pairs: int = CIRCUIT_PAIRS["quick"],
    seed: int = 0,
    layers: Sequence[int] | None = None,
    size: int | None = None,
    alone: bool = False,
) -> Circuit:
    """Returns the fewest top components that restore 90% of the gap when they are patched from the donors.

    No test problem is used, and no control is run. It raises `Unavailable`, with the reason, if there is no such set.

    Args:
        work: Runs and stores the units of work.
        data: The task's problems.
        variable: A variable of the task, a group of them, or "answer".
        at: "all" to patch the components at every token. By default they are patched where the variable is.
        kinds: The kinds of component to rank: "head", "mlp" or "neuron".
        pairs: The most training pairs to use.
        seed: The seed from which donors are chosen.
        layers: The layers whose components are ranked, or None for all.
        size: A number of top components of each kind to take, whatever they restore.
        alone: Whether to take the fewest that keep 90% of the gap while all the others are patched, which is more.
    """
    (names,) = subjects_of(data.task, [variable]).values()
    training_pairs = draw_pairs(work, data, names, "train", pairs, seed, at)
    ranking = rank(work, training_pairs, {kind: LEADERS[kind] for kind in kinds}, layers)
    if size:
        sizes = dict.fromkeys(ranking.kinds, size)
    else:
        curve = "all but top" if alone else "top"
        sizes = Faithfulness.search(work, training_pairs, ranking.kinds, seed, curve).least_sizes
    if not sizes:
        raise Unavailable(f"no set of {' or '.join(f'{kind}s' for kind in kinds)} restores 90% of the gap")
    return top_components(work.model, variable, ranking, sizes)


def top_components(model: Model, name: str, ranking: ComponentRanking, sizes: Mapping[str, int]) -> Circuit:
    """Returns the circuit of the first components of each kind, as many as `sizes` says, with the donors' means."""
    sites = [
        ranked.site(index)
        for kind, ranked in ranking.kinds.items()
        for index in range(min(sizes.get(kind, 0), len(ranked)))
    ]
    return replace(Circuit.of(model, sites, name), means=ranking.means)
