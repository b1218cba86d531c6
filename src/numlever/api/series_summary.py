"""Joins the runs of a series into one summary, and into tables over seeds and templates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from numlever.api.result import Result
from numlever.api.seeds import over_seeds
from numlever.api.subjects import Subject
from numlever.experiments.registry import combined_view, is_headline
from numlever.metrics import Summary
from numlever.reporting.comparison import compared_rows
from numlever.runs import RunResults
from numlever.runs.files import write_atomically, write_json
from numlever.runs.tables import as_csv, frame, write_table
from numlever.terminal import aligned

_COLUMNS = ("value", "spread", "low", "high", "n", "verdict", "control")

Groups = dict[str, dict[Subject, Result]]  # Under each label are the runs that differ only in their seed.


def compared(results: dict[Subject, Result], folder: Path, shared_problems: Mapping[str, float]) -> Result:
    """Joins the results, and writes them into `folder`. For `shared_problems`, see `over_seeds`."""
    groups: Groups = {}
    for subject, result in results.items():
        groups.setdefault(subject.group, {})[subject] = result
    first = next(iter(results))
    has_seeds = first.seed is not None
    by_seed = {label: [result.summary for result in runs.values()] for label, runs in groups.items()}
    summaries = {
        label: over_seeds(seeds, shared_problems) if has_seeds else seeds[0] for label, seeds in by_seed.items()
    }
    tables = {}
    lines: list[str] = []
    if has_seeds:
        tables["seeds"] = frame(list(_rows(groups, summaries, with_each_seed=True)))
        title = f"Mean ± standard deviation over {len(by_seed[first.group])} seeds, and the mean's 95% interval:"
        lines = [title, *_short_table(summaries, _with_spread)]
    if first.template_label:
        tables["templates"] = frame(list(_rows(groups, summaries, with_each_seed=False)))
        lines = lines or ["By template, with 95% intervals:", *_short_table(summaries, _with_interval)]
        templates = {subject.template_label: subject.template for subject in results}
        lines += [f"{label} is {template!r}" for label, template in templates.items() if template != label]
    if not lines:
        runs = [RunResults.load(result.folder) for result in results.values() if result.folder]
        lines = aligned(compared_rows(runs, combined_view()))

    joined = Result.joining({subject.label: result for subject, result in results.items()}, folder)
    for name, table in tables.items():
        write_table(folder / "tables" / f"{name}.parquet", table)
        write_atomically(folder / "tables" / f"{name}.csv", as_csv(table).encode(errors="backslashreplace"))
    summary = summaries.get("", summaries)  # With one model and one template, the only group has no label.
    write_json(folder / "summary.json", summary)
    return replace(joined, summary=summary, tables=joined.tables | tables, in_short=lines + joined.in_short)


def _rows(groups: Groups, summaries: Mapping[str, Summary], with_each_seed: bool) -> Iterator[dict[str, Any]]:
    """Yields a row for each figure and group. `with_each_seed` adds a column for each seed's value."""
    for name in _names(summaries):
        for label, runs in groups.items():
            figure = summaries[label].get(name)
            if not figure:
                continue
            first_subject = next(iter(runs))
            row: dict[str, Any] = {"figure": name}
            if first_subject.model_label:
                row["model"] = first_subject.model_label
            if first_subject.template_label:
                row["template"] = first_subject.template_label
                row["text"] = first_subject.template
            row |= {key: figure[key] for key in _COLUMNS if key in figure}
            if with_each_seed:
                for subject, result in runs.items():
                    row[f"seed_{subject.seed}"] = result.summary.get(name, {}).get("value")
            yield row


def _names(summaries: Mapping[str, Summary]) -> list[str]:
    return list(dict.fromkeys(name for summary in summaries.values() for name in summary))


def _short_table(summaries: Mapping[str, Summary], cell: Callable[[Mapping[str, Any]], str]) -> list[str]:
    """Returns the lines of a table of the headline figures that were measured, with a column for each summary."""
    rows = [["figure", *(label or "mean" for label in summaries)]]
    for name in filter(is_headline, _names(summaries)):
        figures = [summary.get(name, {}) for summary in summaries.values()]
        cells = ["" if figure.get("value") is None else cell(figure) for figure in figures]
        if any(cells):
            rows.append([name, *cells])
    return aligned(rows)


def _with_spread(figure: Mapping[str, Any]) -> str:
    spread = "" if figure["spread"] is None else f" ± {figure['spread']:.3f}"
    return f"{figure['value']:.3f}{spread}{_interval(figure)}"


def _with_interval(figure: Mapping[str, Any]) -> str:
    return f"{figure['value']:.3f}{_interval(figure)}"


def _interval(figure: Mapping[str, Any]) -> str:
    return "" if figure["low"] is None else f" ({figure['low']:.3f} to {figure['high']:.3f})"
