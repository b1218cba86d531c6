"""Writes files for a publication: each panel as SVG and PDF at a column's width, and the tables as CSV and LaTeX."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import vl_convert

from numlever.reporting.chart_style import for_paper, in_columns
from numlever.reporting.charts import Chart, Spec, Tables
from numlever.reporting.figure_folder import replace_figures
from numlever.reporting.latex import as_latex, with_intervals
from numlever.reporting.topic import COLUMNS, Section
from numlever.runs.tables import as_csv

MOST_LATEX_ROWS = 50  # A longer table would not fit on a page.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def save_figures(
    sections: Sequence[Section],
    tables: Tables,
    verdicts: Sequence[Sequence[str]],
    folder: Path,
    cover: Chart | None = None,
) -> None:
    """Writes every figure and table into `folder`, in place of those that numlever wrote there before."""
    charts = [chart for section in sections for chart in section.figures]
    files: dict[str, bytes] = {}
    if cover:
        files |= _chart_files(replace(cover, columns=3), number=0)
    for number, chart in enumerate(charts, start=1):
        files |= _chart_files(chart, number)
    for name, text in _table_files(sections, tables, verdicts).items():
        files[name] = text.encode(errors="backslashreplace")
    replace_figures(folder, files)


def _chart_files(chart: Chart, number: int) -> dict[str, bytes]:
    """Returns the drawings of each panel by their file names, and of the whole chart if its layout is fixed."""
    name = f"{number:02}-{_slug(chart.title)}"
    panels = [_drawable(panel) for panel in chart.panels]
    files: dict[str, bytes] = {}
    for index, panel in enumerate(panels, start=1):
        files |= _drawings(for_paper(panel), f"{name}-{index}" if len(panels) > 1 else name)
    if len(panels) > 1 and chart.columns:
        files |= _drawings(in_columns(panels, chart.columns), name)
    return files


def _table_files(sections: Sequence[Section], tables: Tables, verdicts: Sequence[Sequence[str]]) -> dict[str, str]:
    """Returns the text of each CSV and LaTeX file by its name."""
    texts = {f"{_slug(name)}.csv": as_csv(table) for name, table in tables.items()}
    texts["verdicts.tex"] = as_latex(verdicts)
    for section in sections:
        if section.rows:
            texts[f"verdicts-{_slug(section.title)}.tex"] = as_latex([COLUMNS, *(row.cells for row in section.rows)])
    for name, table in tables.items():
        if {"value", "low", "high"} <= set(table) and len(table) <= MOST_LATEX_ROWS:
            texts[f"{_slug(name)}.tex"] = as_latex(with_intervals(table))
    return texts


def verdict_rows(sections: Iterable[Section]) -> list[Sequence[str]]:
    """Returns the table of verdicts on the report's first screen as rows of text, under a head."""
    rows: list[Sequence[str]] = [("", *COLUMNS)]
    for section in sections:
        main_rows = [row for row in section.rows if not row.minor]
        for index, row in enumerate(main_rows):
            heading = section.title if index == 0 else ""
            rows.append((heading, *row.cells))
    return rows


def _drawable(spec: Any) -> Any:
    """Spells out the characters that SVG cannot hold. The drawing library would abort the whole process on one."""
    if isinstance(spec, str):
        return _NOT_IN_XML.sub(lambda match: f"[U+{ord(match[0]):04X}]", spec)
    if isinstance(spec, dict):
        return {key: _drawable(value) for key, value in spec.items()}
    if isinstance(spec, list | tuple):
        return [_drawable(item) for item in spec]
    return spec


def _drawings(spec: Spec, name: str) -> dict[str, bytes]:
    """Returns an SVG and a PDF file. A PDF takes the drawing's units as points, and an SVG must be told to."""
    # For screen readers Vega-Lite copies titles into expressions, where the \b of \beta would be a control character.
    config = spec["config"] | {"aria": False}
    svg = vl_convert.vegalite_to_svg(spec | {"config": config}, allowed_base_urls=[])
    in_points = re.sub(r'width="([\d.]+)" height="([\d.]+)"', r'width="\1pt" height="\2pt"', svg, count=1)
    return {f"{name}.svg": in_points.encode(), f"{name}.pdf": vl_convert.svg_to_pdf(svg)}


def _slug(text: str) -> str:
    """Returns the text in a form that is safe as a file's name."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60] or "figure"
