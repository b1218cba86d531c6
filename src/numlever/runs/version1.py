"""Reads runs of format 1. They have no checksums, so their tables are checked for the columns that they need."""

from pathlib import Path
from typing import Any

import pandas as pd

from numlever.errors import NumleverError
from numlever.runs.files import REBUILD, read_json
from numlever.runs.tables import read_table

# Other spellings that the format allows.
_FIGURE_ALIAS = ("patch.effect", "patch.mean_effect")
_COLUMN_ALIASES = {"clean": "plain", "place": "column", "told_truth": "told_answer"}
# The columns of each table, separated by spaces.
_FIGURE = "metric value low high n"
_PROBE = "target kind position layer"
_SETTING = "layer width strength scale"
_EDITED = "row problem answer plain predicted text"
_COLUMNS = {
    "answers": "row split a op b digits prompt text answer predicted correct outcome",
    "causes": f"answers {_FIGURE}",
    "diagnoses": "row step column right cause problem",
    "digit_errors": f"op digits column {_FIGURE}",
    "digit_gram": "digit other product cosine",
    "digit_logits": "method row step digit logit right",
    "fixing": f"direction arm told_answer split {_SETTING} chosen {_FIGURE}",
    "fixing_answers": f"direction arm {_SETTING} {_EDITED}",
    "flip_steps": "row step from_end right wrote wrong formula exact",
    "flips": f"from_end {_FIGURE}",
    "map": f"variable layer strength chosen {_FIGURE}",
    "map_columns": f"variable column kind layer {_FIGURE}",
    "notes": "topic text",
    "outcomes": f"op digits {_FIGURE}",
    "partial_numbers": f"{_PROBE} arm penalty chosen home token {_FIGURE}",
    "patch": f"layer position {_FIGURE}",
    "patch_answers": "row a op b layer position text predicted plain donor effect",
    "patch_digits": "layer patch predicted as_if answer",
    "pca_cosine": "layer cosine",
    "probe_by_length": f"{_PROBE} digits {_FIGURE}",
    "probe_predictions": f"{_PROBE} row true read",
    "probe_transfer": f"{_PROBE} condition {_FIGURE}",
    "probed_arithmetic": f"layer source {_FIGURE}",
    "probes": f"{_PROBE} arm penalty chosen home token {_FIGURE}",
    "repair_answers": f"method {_EDITED} outcome",
    "repair_gate": f"kind seen {_FIGURE}",
    "repair_losses": "method problems value",
    "repairs": f"condition method {_FIGURE}",
    "resizing": f"direction split sweep {_SETTING} {_FIGURE}",
    "resizing_answers": f"direction split {_SETTING} {_EDITED}",
    "tokens": "row problem index text part",
    "truth_written": f"cause written arm told_answer {_FIGURE}",
}


def read(folder: Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Returns the summary and the tables, under today's names."""
    summary = {name.replace(*_FIGURE_ALIAS): figure for name, figure in read_json(folder / "summary.json").items()}
    paths = sorted((folder / "tables").glob("*.parquet"))
    if not paths:
        raise NumleverError(f"The run in {folder} is damaged: tables/ is missing or empty. {REBUILD}")
    tables = {path.stem: read_table(path).rename(columns=_COLUMN_ALIASES) for path in paths}
    for path, table in zip(paths, tables.values(), strict=True):
        needed_columns = _COLUMNS.get(path.stem.removeprefix("sub."), "").split()
        if missing := [name for name in needed_columns if name not in table]:
            raise NumleverError(f"{path} is damaged: it has no column {missing[0]!r}. {REBUILD}")
        if table.empty:
            raise NumleverError(f"{path} is damaged: it has no rows. {REBUILD}")
    return summary, tables
