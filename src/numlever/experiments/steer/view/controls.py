"""Each direction among the random ones that had the same search."""

from collections.abc import Iterator, Mapping

from numlever.experiments.steer.view.words import direction_titles
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, among, counted
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import VerdictRow, judged
from numlever.reporting.words import verdict

_COUNTED = {
    "fixed": "all fixes",
    "fixed_same_form": "unchanged form",
    "net": "any length",
    "net_same_length": "unchanged length",
}
_OF_THE_MAP = {"magnitude": "magnitude, unchanged length", "correct": "correctness, unchanged form"}
_FIXED, _NET = "wrong answers made right", "larger minus smaller"


def verdict_sentence(figure: Estimate | None) -> str:
    """Returns a sentence with an edit's stored verdict, or with the reason why an earlier release's was withdrawn."""
    if figure and figure.verdict:
        return verdict(figure)
    return f" There is no verdict, as {figure.reason}." if figure and figure.reason else ""


def among_controls(part: ReportedRun, step: str) -> Iterator[Chart]:
    if "controls" not in part.tables:
        return
    table = part.tables["controls"]
    table = table[table["step"] == step].dropna(subset="value")
    if table.empty:
        return
    pairs = list(zip(table["direction"], table["metric"], strict=True))
    labels = [_OF_THE_MAP[name] if step == "map" else f"{name}, {_COUNTED[metric]}" for name, metric in pairs]
    units = dict.fromkeys(
        _NET if step == "resize" or (step, name) == ("map", "magnitude") else _FIXED for name, _ in pairs
    )
    yield Chart(
        "Among random directions",
        "The large dot is the direction, with its interval. Each grey dot is a random direction that had the same "
        f"search: {table['control'].max()} in a row. The verdict rests on the rows marked unchanged. "
        f"{counted(table)} test answers.",
        "controls",
        [among(table.assign(edit=labels), "On the test problems", "edit", ", or ".join(units))],
    )


def direction_rows(
    part: ReportedRun, step: str, metric: str, figures: Mapping[str, Estimate | None], unit: str
) -> list[tuple[str, VerdictRow]]:
    """Each direction by its name, beside the strongest of its controls. A random one gets a row only if alone."""
    found = {name: figure for name in direction_titles(figures) if (figure := figures[name])}
    rows = []
    for name, figure in ({name: own for name, own in found.items() if name != "random"} or found).items():
        rows.append((name, judged(f"{name} {unit}", figure, _strongest(part, step, metric, name))))
    return rows


def _strongest(part: ReportedRun, step: str, metric: str, name: str) -> Estimate | None:
    if (table := part.tables.get("controls")) is None:
        return None
    own = table[table["step"].eq(step) & table["metric"].eq(metric) & table["direction"].eq(name)]
    if (own := own[own["control"] > 0].dropna(subset="value")).empty:
        return None
    return Estimate(*own.loc[own["value"].idxmax(), ["value", "low", "high", "n"]])
