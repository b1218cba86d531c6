"""A variable's circuit as a report reads it, for its sentences, its diagram and its charts alike."""

from dataclasses import dataclass

import pandas as pd

from numlever.reporting.parts import Part
from numlever.reporting.words import variable_titles
from numlever.results import Estimate
from numlever.results.circuits import Circuit

KINDS = {"head": "head", "mlp": "MLP", "neuron": "neuron"}
COLUMNS = {-2: "two below", -1: "column below", 0: "this column", 1: "column above", 2: "two above"}


@dataclass(frozen=True)
class Carriers:
    variable: str
    title: str
    gap: Estimate
    kinds: dict[str, Circuit]  # those of which some set restores 90%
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
        """Those of that set, or of the whole ranking if there is none, that clearly have an effect on their own."""
        own = self.ranked(kind).head(self.size(kind) or most)
        return own[own["low"] > 0].head(most)

    def looks(self, site: str, least: float) -> pd.DataFrame:
        """What gets at least that share of a head's attention."""
        own = self.attention
        return own[own["site"].eq(site) & own["digits"].eq("all") & own["value"].ge(least)]


def circuits(part: Part) -> list[Carriers]:
    found, titles = [], variable_titles(part) | {"answer": "the answer"}
    unseen = pd.DataFrame(columns=["variable", "site", "input", "offset", "digits", "value"])
    for variable, whole in Circuit.each(part.summary):
        if whole.gap and "components" in part.tables:
            kinds = {kind: own for kind in KINDS if (own := Circuit.read(part.summary, variable, f"{kind}s_")).for_90}
            components, attention = (
                table[table["variable"] == variable]
                for table in (part.tables["components"], part.tables.get("attention", unseen))
            )
            names = [f"{row.layer}{'' if row.kind == 'mlp' else f'.{row.unit}'}" for row in components.itertuples()]
            components = components.assign(name=names).astype(dict.fromkeys(["effect", "low", "high"], float))
            found.append(Carriers(variable, titles.get(variable, variable), whole.gap, kinds, components, attention))
    return found


def column_of(offset: float | None) -> str:
    return "" if offset is None or pd.isna(offset) else COLUMNS[int(offset)]
