"""Shows each direction among the random ones that had the same search."""

from collections.abc import Iterator, Mapping

from numlever.experiments.steer.view.words import direction_titles
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, among, counted
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import VerdictRow, judged
from numlever.reporting.words import verdict

_CRITERIA = {
    "fixed": "all fixes",
    "fixed_same_form": "unchanged form",
    "net": "any length",
    "net_same_length": "unchanged length",
}
_MAP_LABELS = {"magnitude": "magnitude, unchanged length", "correct": "correctness, unchanged form"}


def verdict_sentence(figure: Estimate | None) -> str:
    """Returns a sentence with an intervention's verdict, or with the stored reason why it has none."""
    if figure and figure.verdict:
        return verdict(figure)
    return f" There is no verdict, as {figure.reason}." if figure and figure.reason else ""


def among_controls(run: ReportedRun, step: str) -> Iterator[Chart]:
    """Yields the chart of the directions and controls of one step: "fix", "resize" or "map"."""
    if "controls" not in run.tables:
        return
    table = run.tables["controls"]
    table = table[table["step"] == step].dropna(subset="value")
    if table.empty:
        return
    labels = [
        _MAP_LABELS[name] if step == "map" else f"{name}, {_CRITERIA[metric]}"
        for name, metric in zip(table["direction"], table["metric"], strict=True)
    ]
    units = dict.fromkeys(_unit(step, name) for name in table["direction"])
    yield Chart(
        "Among random directions",
        "The large dot is the direction, with its interval. Each grey dot is a random direction that had the same "
        f"search: {table['control'].max()} in a row. The verdict rests on the rows marked unchanged. "
        f"{counted(table)} test answers.",
        "controls",
        [among(table.assign(edit=labels), "On the test problems", "edit", ", or ".join(units))],
    )


def _unit(step: str, direction: str) -> str:
    is_enlarging = step == "resize" or (step, direction) == ("map", "magnitude")
    return "larger minus smaller" if is_enlarging else "wrong answers made right"


def direction_rows(
    run: ReportedRun, step: str, metric: str, figures: Mapping[str, Estimate | None], unit: str
) -> list[tuple[str, VerdictRow]]:
    """Returns each direction's name and row, beside its strongest control. A random one gets a row only if alone."""
    measured = {name: figure for name in direction_titles(figures) if (figure := figures[name])}
    if len(measured) > 1:
        measured.pop("random", None)
    return [
        (name, judged(f"{name} {unit}", figure, _strongest_control(run, step, metric, name)))
        for name, figure in measured.items()
    ]


def _strongest_control(run: ReportedRun, step: str, metric: str, name: str) -> Estimate | None:
    if (table := run.tables.get("controls")) is None:
        return None
    rows = table[table["step"].eq(step) & table["metric"].eq(metric) & table["direction"].eq(name)]
    controls = rows[rows["control"] > 0].dropna(subset="value")
    if controls.empty:
        return None
    return Estimate(*controls.loc[controls["value"].idxmax(), ["value", "low", "high", "n"]])
