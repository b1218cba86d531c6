"""Writes the report as one HTML file that needs no network."""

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
    """Writes one run's report to `path`. If `figures` names a folder, it also writes the charts and tables there."""
    run = ReportedRun.of(results)
    sections = list(view.sections(results))
    general_notes = [note for note in run.notes() if not any(note in section.notes for section in sections)]
    cover = next(filter(None, (topic.cover(run) for topic in view.topics)), None)
    _write_page(
        view,
        path,
        title=run.record["model"]["name"],
        subtitle=_subtitle(run, view),
        warnings=general_notes,
        sections=sections,
        cover=cover,
        details=_details(run),
        explorer=view.explorer_data(run),
    )
    if figures:
        save_figures(sections, results.tables, verdict_rows(sections), figures, cover)


def write_comparison(runs: Sequence[RunResults], view: View, path: Path, figures: Path | None = None) -> None:
    """Writes a report that compares the runs. If `figures` names a folder, it also writes charts and tables there."""
    sections = list(comparison_sections(runs, view))
    names = run_names(runs)
    _write_page(
        view,
        path,
        title=", ".join(names),
        subtitle=["numlever report", f"{len(runs)} runs"],
        warnings=differences(runs, view),
        sections=sections,
        runs=names,
        compared=side_by_side(runs, view),
    )
    if figures:
        table_names = dict.fromkeys(chart.table for section in sections for chart in section.figures if chart.table)
        save_figures(sections, tables_of(runs, table_names), compared_rows(runs, view), figures)


def _subtitle(run: ReportedRun, view: View) -> list[str]:
    """Returns the phrases under the report's title, which give the command, the problems and the model's size."""
    record = run.record
    problems = record["problems"]
    phrases = [f"numlever {record['command']}"]
    task_names = dict.fromkeys(part["task"] for part in record["parts"] if "task" in part)
    if task_names:
        phrases.append(f"tasks {', '.join(task_names)}")
    elif run.draws_by_length:
        digits = problems["digits"]
        lengths = f"{digits[0]}" if len(digits) == 1 else f"{digits[0]} to {digits[-1]}"
        phrases.append(f"{', '.join(problems['ops'])}, {lengths} digits")
    else:
        phrases.append(f"task {run.task}")
    if record["command"] not in view.commands_without_splits:
        phrases.append("{train:,} train, {val:,} validation and {test:,} test problems".format(**problems))
    phrases.append(f"{record['model']['layers']} layers, {record['dtype']} on {record['device']}")
    return phrases


def _details(run: ReportedRun) -> dict[str, Any]:
    """Returns the settings, checks and versions that the report lists at its end."""
    record = run.record
    settings = {name: value for name, value in record["settings"].items() if value is not None}
    if not run.draws_by_length:
        settings.pop("op", None)
    checks = {f"check: {name}": text for name, text in record["checks"].items()}
    return {
        "revision": record["model"]["revision"],
        **settings,
        "dtype": record["dtype"],
        "batch": record["batch"],
        **checks,
        **record["versions"],
    }


def _write_page(
    view: View,
    path: Path,
    *,
    title: str,
    subtitle: list[str],
    warnings: list[str],
    sections: list[Section],
    cover: Chart | None = None,
    **template_values: Any,
) -> None:
    """Renders the template. One run has `details` and `explorer`, and a comparison has `runs` and `compared`."""
    page = _template().render(
        {"details": None, "explorer": None, "runs": None} | template_values,
        title=title,
        subtitle=" · ".join(subtitle),
        warnings=warnings,
        cover=cover or _cover_from(sections, view),
        sections=sections,
        glossary=Glossary({term: text for topic in view.topics for term, text in topic.terms.items()}),
        style=style(11),
        vega=_vega_script(),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _cover_from(sections: Sequence[Section], view: View) -> Chart | None:
    """Returns the first two panels of the first section's chart, passing over the charts that most runs have."""
    charts = [section.figures[0] for section in sections if section.figures and section.figures[0].panels]
    if not charts:
        return None
    chosen = next((chart for chart in charts if chart.table not in view.routine_tables), charts[0])
    return replace(chosen, panels=chosen.panels[:2], rows=None, columns=1)


@cache
def _template() -> Template:
    environment = Environment(loader=PackageLoader("numlever.reporting"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"cell": lambda value: "" if pd.isna(value) else value, "key": key_of}
    return environment.get_template("report.html.jinja")


@cache
def _vega_script() -> str:
    """Returns Vega, Vega-Lite and vega-embed as one script, escaped so that it can stand in a script element."""
    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return re.sub(r"</(?=script)", r"<\\/", bundle, flags=re.IGNORECASE)
