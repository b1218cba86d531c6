"""The report as one HTML file that needs no network."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from numlever.reporting.chart_style import key_of, style
from numlever.reporting.charts import Chart
from numlever.reporting.comparison import (
    compared_rows,
    comparison_sections,
    differences,
    run_names,
    side_by_side,
    tables_of,
)
from numlever.reporting.glossary import Glossary
from numlever.reporting.paper import save_figures, verdict_rows
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Section
from numlever.reporting.view import View
from numlever.runs import RunResults, write_atomically


def write_report(results: RunResults, view: View, path: Path, figures: Path | None = None) -> None:
    record, whole = results.record, ReportedRun.of(results)
    problems, model = record["problems"], record["model"]
    digits = problems["digits"]
    lengths = f"{digits[0]}" if len(digits) == 1 else f"{digits[0]} to {digits[-1]}"
    splits = "{train:,} train, {val:,} validation and {test:,} test problems".format(**problems)
    about = [
        f"numlever {record['command']}",
        f"{', '.join(problems['ops'])}, {lengths} digits" if whole.is_arithmetic else f"task {whole.task}",
        *([] if record["command"] in view.commands_without_splits else [splits]),
        f"{model['layers']} layers, {record['dtype']} on {record['device']}",
    ]
    settings = {name: value for name, value in record["settings"].items() if value is not None}
    if not whole.is_arithmetic:
        settings.pop("op", None)
    details = {"revision": model["revision"], **settings, "dtype": record["dtype"], "batch": record["batch"]}
    details |= {f"check: {name}": text for name, text in record["checks"].items()} | record["versions"]
    found = list(view.sections(results))
    warnings = [note for note in whole.notes() if not any(note in section.notes for section in found)]
    cover = next(filter(None, (topic.cover(whole) for topic in view.topics)), None)
    _write(
        view, path, model["name"], about, warnings, found, cover, details=details, explorer=view.explorer_data(whole)
    )
    if figures:
        save_figures(found, results.tables, verdict_rows(found), figures, cover)


def write_comparison(runs: Sequence[RunResults], view: View, path: Path, figures: Path | None = None) -> None:
    found, names = list(comparison_sections(runs, view)), run_names(runs)
    about = ["numlever report", f"{len(runs)} runs"]
    _write(
        view,
        path,
        ", ".join(names),
        about,
        differences(runs, view),
        found,
        None,
        runs=names,
        compared=side_by_side(runs, view),
    )
    if figures:
        tables = dict.fromkeys(figure.table for section in found for figure in section.figures if figure.table)
        save_figures(found, tables_of(runs, tables), compared_rows(runs, view), figures)


def _write(
    view: View,
    path: Path,
    title: str,
    about: list[str],
    warnings: list[str],
    found: list[Section],
    cover: Chart | None,
    **more: Any,
) -> None:
    page = _template().render(
        {"details": None, "explorer": None, "runs": None} | more,
        title=title,
        about=" · ".join(about),
        warnings=warnings,
        cover=cover or _borrowed(found),
        sections=found,
        glossary=Glossary({term: text for topic in view.topics for term, text in topic.terms.items()}),
        style=style(11),
        vega=_vega(),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _borrowed(found: Sequence[Section]) -> Chart | None:
    """The beginning of a section's chart. Accuracy comes first in every run, and is seldom what it was made for."""
    drawn = [section.figures[0] for section in found if section.figures and section.figures[0].panels]
    main = next((figure for figure in drawn if figure.table != "outcomes"), drawn[0] if drawn else None)
    return main and replace(main, panels=main.panels[:2], rows=None, columns=1)


@cache
def _template() -> Template:
    environment = Environment(loader=PackageLoader("numlever.reporting"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"cell": lambda value: "" if pd.isna(value) else value, "key": key_of}
    return environment.get_template("report.html.jinja")


@cache
def _vega() -> str:
    """Vega, Vega-Lite and vega-embed as one script, safe inside a script element."""
    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return re.sub(r"</(?=script)", r"<\\/", bundle, flags=re.IGNORECASE)
