"""Compares plain attribution, integrated gradients and RelP with exact patching, for edges and for components.

The components that any method ranks among its first are patched one by one. Each method then gets its correlation
with those effects, and the share of the largest effects' total that its own first ten have.
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch

from bench.edge_pairs import TASKS, Pairs
from numlever.engine import Replace
from numlever.engine.attribution import attributions
from numlever.engine.edges.patching import edge_graph, edge_scores
from numlever.engine.edges.ranking import edge_attributions
from numlever.engine.relevance import METHODS
from numlever.engine.sites import Site
from numlever.methods.circuits.component_patching import select_units
from numlever.model import Model

CANDIDATES = {"edge": 60, "head": 24, "mlp": 32, "neuron": 24}  # Each method names so many to be patched.
FIRST = 10


def compare(kind: str, estimates: dict[str, np.ndarray], effects_of: Callable[[np.ndarray], np.ndarray]) -> None:
    """Patches the candidates of all methods, and prints one line of the comparison."""
    candidates = np.unique([np.argsort(-np.abs(values))[: CANDIDATES[kind]] for values in estimates.values()])
    effects = effects_of(candidates)
    cells = []
    for name, values in estimates.items():
        first = np.argsort(-np.abs(values[candidates]))[:FIRST]
        share = np.abs(effects[first]).sum() / np.sort(np.abs(effects))[-FIRST:].sum()
        cells.append(f"{name} r={np.corrcoef(values[candidates], effects)[0, 1]:.3f} first ten={share:.0%}")
    print(f"{kind}s ({len(candidates)} patched): {'; '.join(cells)}", flush=True)


def compare_edges(model: Model, pairs: Pairs) -> None:
    graph = edge_graph(model)

    def effects_of(edges: np.ndarray) -> np.ndarray:
        scores = edge_scores(model, graph, *pairs, patches=list(edges[:, None])).mean(dim=1)
        return (scores[2:] - scores[0]).numpy()

    rankings = {name: edge_attributions(model, graph, *pairs, method) for name, method in METHODS.items()}
    compare("edge", {name: ranking.totals.sum(dim=0).numpy() for name, ranking in rankings.items()}, effects_of)


def compare_components(model: Model, pairs: Pairs) -> None:
    """Compares the methods on heads, MLPs and neurons, at the last token."""
    prompts, donors, score = pairs
    kinds = {kind: model.parts.having(kind) for kind in ("head", "mlp", "neuron")}
    sites = [site for of_kind in kinds.values() for site in of_kind]
    by_method = {
        name: attributions(model, prompts, donors, "last", sites, score, method) for name, method in METHODS.items()
    }
    donor_run = model.reading(donors, ["last"], sites)
    for kind, of_kind in kinds.items():
        units = by_method["plain"][of_kind[0]].shape[-1]

        def effects_of(components: np.ndarray, of_kind: list[Site] = of_kind, units: int = units) -> np.ndarray:
            arms: list[tuple[Replace, ...]] = [()]
            for layer, unit in (divmod(component, units) for component in components.tolist()):
                site = of_kind[layer]._replace(units=unit if units > 1 else None)
                arms.append((Replace(site, select_units(site, donor_run.shaped(site.whole)[0, 0]), at="last"),))
            scores = model.last_logits(prompts, arms, score).mean(dim=1)
            return (scores[1:] - scores[0]).numpy()

        estimates = {
            name: torch.cat([by_site[site].sum(dim=(0, 1)) for site in of_kind]).numpy()
            for name, by_site in by_method.items()
        }
        compare(kind, estimates, effects_of)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.attribution", description=__doc__)
    parser.add_argument("model", help="gpt2 for years; one with a token for each digit for sums")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--only", nargs="+", default=["edges", "components"], choices=["edges", "components"])
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = Model.load(options.model, dtype="float32")
    pairs = TASKS[options.task](model, options.pairs, options.seed)
    if "edges" in options.only:
        compare_edges(model, pairs)
    if "components" in options.only:
        compare_components(model, pairs)


if __name__ == "__main__":
    main()
