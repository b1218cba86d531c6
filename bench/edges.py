"""Times the ranking of gpt2's edges and the run of a circuit. Run nothing else at the same time."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.edge_pairs import Pairs, years
from bench.subjects import subject
from bench.timing import spread, timed
from numlever.engine.attribution import attributions
from numlever.engine.edges.batch import PairBatch
from numlever.engine.edges.patching import EdgeRuns, edge_graph
from numlever.engine.edges.ranking import edge_attributions
from numlever.engine.relevance import METHODS
from numlever.methods.circuits.edge_selection import GreedyCircuits
from numlever.model import Model
from numlever.tasks import Prompt

AGREEMENT = 1e-3  # A peer's attributions may differ from numlever's by this share of their norm.


def compare_times(title: str, rivals: dict[str, Callable[[], Any]], rounds: int) -> None:
    """Times the functions in turn, and prints each one's median as a multiple of the first one's."""
    seconds = np.array([[timed(rival)[0] for rival in rivals.values()] for _ in range(rounds)])
    print(title)
    for name, times in zip(rivals, map(spread, seconds.T.tolist()), strict=True):
        ratio = times["median"] / np.median(seconds[:, 0])
        print(f"  {name:<22}{times['median']:.2f} s ({times['min']:.2f}–{times['max']:.2f})  {ratio:.2f}×", flush=True)


def time_ranking(model: Model, pairs: Pairs, rounds: int) -> None:
    prompts, donors, score = pairs
    graph = edge_graph(model)
    nodes = [*model.parts.having("head"), *model.parts.having("mlp")]
    for name, method in METHODS.items():
        rivals = {
            "heads and MLPs": partial(attributions, model, prompts, donors, "all", nodes, score, method),
            f"{len(graph):,} edges": partial(edge_attributions, model, graph, *pairs, method, by_token_from=0),
        }
        compare_times(f"Ranking at all positions, {name}", rivals, rounds)


def time_circuits(model: Model, pairs: Pairs, rounds: int) -> None:
    """The corrupted prompts get another first token here, so that no prefix is shared with them."""
    graph = edge_graph(model)
    circuits = GreedyCircuits.of(graph, edge_attributions(model, graph, *pairs).totals.sum(dim=0).abs().numpy())
    donors = [Prompt((0, *donor.ids[1:])) for donor in pairs.donors]
    ids = torch.tensor([prompt.ids for prompt in pairs.prompts], device=model.network.device)
    with model.network.running():
        runs = EdgeRuns(PairBatch(model, graph, pairs.prompts, donors))
        rivals: dict[str, Callable[[], Any]] = {
            "forward pass": partial(model.hf, ids, logits_to_keep=1, use_cache=False)
        }
        rivals |= {f"{size:,} edges": partial(runs.circuit, circuits.circuit(size)) for size in (200, len(graph))}
        compare_times("One circuit, given the corrupted run", rivals, rounds)


def agrees_with_transformer_lens(model: Model, pairs: Pairs, rounds: int) -> bool:
    """Times both libraries' plain attribution, and returns whether they give the same for every edge.

    TransformerLens's score cannot tell the rows apart, so all rows get that of the first.
    """
    from bench.peers.lens_edges import TransformerLensEdges

    def score(rows: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
        return pairs.score(np.zeros_like(rows), logits)

    graph = edge_graph(model)
    peer = TransformerLensEdges(model.hf, model.tokenizer)
    ids = [torch.tensor([prompt.ids for prompt in prompts], device=model.network.device) for prompts in pairs[:2]]
    rankings = {}

    def keep(name: str, rank: Callable[..., Any], *arguments: Any) -> None:
        rankings[name] = rank(*arguments)

    rivals: dict[str, Callable[[], Any]] = {
        "numlever": partial(keep, "numlever", edge_attributions, model, graph, pairs.prompts, pairs.donors, score),
        "TransformerLens": partial(keep, "peer", peer.rank, *ids, partial(score, np.zeros(1, dtype=int))),
    }
    compare_times(f"Ranking every edge on {len(pairs.prompts)} pairs", rivals, rounds)
    by_name = peer.by_name(rankings["peer"])
    expected = np.array([by_name[graph.name(edge)] for edge in range(len(graph))])
    attribution = rankings["numlever"].totals.sum(dim=0).numpy() / len(pairs.prompts)
    difference = np.linalg.norm(attribution - expected) / np.linalg.norm(expected)
    print(f"  The {len(by_name):,} attributions differ by {difference:.1e} of their norm")
    return bool(difference < AGREEMENT)


def main() -> int:
    """Runs the timings. Returns 1 if the comparison is void, because the peer gives other attributions."""
    parser = argparse.ArgumentParser(prog="python -m bench.edges", description=__doc__)
    parser.add_argument("--pairs", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", action="store_true", help="time TransformerLens instead, which must be installed")
    options = parser.parse_args()
    model = Model(*subject("gpt2", torch.float32, options.device))
    pairs = years(model, options.pairs, seed=0)
    print(f"gpt2, {options.pairs} pairs, float32 on {options.device}, {torch.get_num_threads()} threads")
    # This keeps the self-checks of a model's first edges and first gradient out of the times.
    edge_attributions(model, edge_graph(model), pairs.prompts[:1], pairs.donors[:1], pairs.score)
    if options.peer:
        return 0 if agrees_with_transformer_lens(model, pairs, options.rounds) else 1
    time_ranking(model, pairs, options.rounds)
    time_circuits(model, pairs, options.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
