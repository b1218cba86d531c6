"""Scores gpt2's greedy circuits of 100 and 200 edges on the greater-than pairs of github.com/hannamw/EAP-IG.

The file's first rows rank the edges, and its last rows test them, but for any whose clean prompt the ranking saw.
"""

import argparse

import numpy as np
import pandas as pd

from bench.edge_pairs import scored_years
from numlever.engine.edges.patching import edge_graph, edge_scores
from numlever.engine.edges.ranking import edge_attributions
from numlever.engine.relevance import METHODS
from numlever.methods.circuits.edge_selection import GreedyCircuits
from numlever.methods.stats import mean
from numlever.model import Model
from numlever.reporting.words import number

SIZES = (100, 200)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.greater_than", description=__doc__)
    parser.add_argument("file", help="greater_than_data.csv")
    parser.add_argument("--search-rows", type=int, default=96)
    parser.add_argument("--test-rows", type=int, default=400)
    options = parser.parse_args()
    table = pd.read_csv(options.file)[["clean", "corrupted", "label"]]
    training = table.head(options.search_rows)
    test = table[~table["clean"].isin(training["clean"])].tail(options.test_rows)
    model = Model.load("gpt2", dtype="float32")
    graph = edge_graph(model)

    strengths = {}
    for name, method in METHODS.items():
        ranking = edge_attributions(model, graph, *scored_years(model, training.to_numpy().tolist()), method)
        loss = -ranking.totals.sum(dim=0).numpy()  # The corrupted run has the lower score.
        strengths[name] = np.abs(loss)
        if name == "integrated":
            strengths["integrated, signed"] = loss
    circuits = {
        f"{name}, {size} edges": GreedyCircuits.of(graph, strength).circuit(size)
        for name, strength in strengths.items()
        for size in SIZES
    }
    scores = edge_scores(model, graph, *scored_years(model, test.to_numpy().tolist()), list(circuits.values()))
    for name, by_pair in zip(["clean", "corrupted", *circuits], scores.numpy(), strict=True):
        print(f"{name:<32}{number(mean(by_pair))} on {len(by_pair)} pairs")


if __name__ == "__main__":
    main()
