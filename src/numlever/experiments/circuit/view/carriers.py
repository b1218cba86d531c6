"""A variable's circuit as a report reads it, for its sentences, its diagram and its charts alike."""

from dataclasses import dataclass

import pandas as pd

from numlever.experiments.circuit.metrics import FIRST_TOKEN, CircuitMetrics
from numlever.metrics import Estimate
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import variable_titles

KINDS = {"head": "head", "mlp": "MLP", "neuron": "neuron"}
COLUMNS = {-2: "two below", -1: "column below", 0: "this column", 1: "column above", 2: "two above"}
# The share of the gap that a component must restore alone to be named in a sentence, or drawn.
LEAST_EFFECT = {"head": 0.05, "mlp": 0.05, "neuron": 0.005}


@dataclass(frozen=True)
class Carriers:
    variable: str
    title: str
    gap: Estimate
    contrasts: Estimate | None
    kinds: dict[str, CircuitMetrics]  # those of which some set restores 90%
    components: pd.DataFrame  # by rank, each with its `name`
    attention: pd.DataFrame

    def size(self, kind: str) -> int:
        return int(figure.value or 0) if kind in self.kinds and (figure := self.kinds[kind].for_90) else 0

    def ranked(self, kind: str) -> pd.DataFrame:
        return self.components[self.components["kind"] == kind]

    def members(self, kind: str) -> pd.DataFrame:
        """The set that restores 90%; empty if the table does not list all of it."""
        own = self.ranked(kind)
        return own.head(self.size(kind) if self.size(kind) <= len(own) else 0)

    def leaders(self, kind: str, most: int) -> pd.DataFrame:
        """Returns those of that set, or of the whole ranking if there is none, that have a sizeable effect alone."""
        candidates = self.ranked(kind).head(self.size(kind) or most)
        return candidates[candidates["effect"] >= LEAST_EFFECT[kind]].head(most)

    def looks(self, site: str, least: float) -> pd.DataFrame:
        """Returns the inputs that get at least that share of a head's attention."""
        weights = self._weights(site)
        return weights[weights["input"].ne(FIRST_TOKEN) & weights["value"].ge(least)]

    def sink(self, site: str) -> float:
        """Returns the share of a head's attention that goes to the first token."""
        weights = self._weights(site)
        return float(weights.loc[weights["input"].eq(FIRST_TOKEN), "value"].sum())

    def _weights(self, site: str) -> pd.DataFrame:
        return self.attention[self.attention["site"].eq(site) & self.attention["digits"].eq("all")]


def circuits(part: ReportedRun) -> list[Carriers]:
    """Returns the circuit of each variable for which one was sought."""
    carriers = []
    titles = variable_titles(part) | {"answer": "the answer"}
    no_attention = pd.DataFrame(columns=["variable", "site", "input", "offset", "digits", "value"])
    for variable, whole in CircuitMetrics.by_subject(part.summary):
        if not (whole.gap and "components" in part.tables):
            continue
        kinds = {kind: CircuitMetrics.read(part.summary, variable, f"{kind}s_") for kind in KINDS}
        kinds = {kind: figures for kind, figures in kinds.items() if figures.for_90}
        components = part.tables["components"]
        components = components[components["variable"] == variable]
        names = [f"{row.layer}{'' if row.kind == 'mlp' else f'.{row.unit}'}" for row in components.itertuples()]
        components = components.assign(name=names).astype(dict.fromkeys(["effect", "low", "high"], float))
        attention = part.tables.get("attention", no_attention)
        attention = attention[attention["variable"] == variable]
        title = titles.get(variable, variable)
        carriers.append(Carriers(variable, title, whole.gap, whole.contrasts, kinds, components, attention))
    return carriers


def column_of(offset: float | None) -> str:
    return "" if offset is None or pd.isna(offset) else COLUMNS[int(offset)]
