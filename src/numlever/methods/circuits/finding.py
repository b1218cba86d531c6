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
    least_effect: float | None = None,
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
        least_effect: A share of the gap. If it is given, the circuit is instead every leading component that restores
            so much when it is patched alone, with an interval above zero. Twice as many leaders are then patched.
    """
    (names,) = subjects_of(data.task, [variable]).values()
    training_pairs = draw_pairs(work, data, names, "train", pairs, seed, at)
    leaders = {kind: LEADERS[kind] * (2 if least_effect else 1) for kind in kinds}
    ranking = rank(work, training_pairs, leaders, layers)
    if size:
        sizes = dict.fromkeys(ranking.kinds, size)
    elif least_effect:
        return _with_own_effect(work.model, variable, ranking, least_effect)
    else:
        sizes = Faithfulness.search(work, training_pairs, ranking.kinds, seed).least_sizes
    if not sizes:
        raise Unavailable(f"no set of {' or '.join(f'{kind}s' for kind in kinds)} restores 90% of the gap")
    return top_components(work.model, variable, ranking, sizes)


def _with_own_effect(model: Model, name: str, ranking: ComponentRanking, least_effect: float) -> Circuit:
    """Returns the circuit of the leaders that each clearly restore a share of the gap alone."""
    sites = [
        ranked.site(index)
        for ranked in ranking.kinds.values()
        for index, effect in enumerate(ranked.effects)
        if (effect.value or 0) >= least_effect and (effect.low or 0) > 0
    ]
    if not sites:
        raise Unavailable(f"no component clearly restores {least_effect:.0%} of the gap alone")
    return replace(Circuit.of(model, sites, name), means=ranking.means)


def top_components(model: Model, name: str, ranking: ComponentRanking, sizes: Mapping[str, int]) -> Circuit:
    """Returns the circuit of the first components of each kind, as many as `sizes` says, with the donors' means."""
    sites = [
        ranked.site(index)
        for kind, ranked in ranking.kinds.items()
        for index in range(min(sizes.get(kind, 0), len(ranked)))
    ]
    return replace(Circuit.of(model, sites, name), means=ranking.means)
