"""Every command on the stored tiny model gives the tables that commit 5889ec5 gave, but for what was corrected since.

`stored/tables-5889ec5.zip` was made by running this file as a script with that commit's package on the path.
The model runs in float64, so that no processor rounds a close choice the other way.
"""

import io
import json
import re
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import numlever
from numlever.runs.tables import read_table

pytestmark = pytest.mark.usefixtures("all_undrawn")
STORED = Path(__file__).parent / "stored"
ARCHIVE = STORED / "tables-5889ec5.zip"
CASES = {
    "study": ("study", {}),
    "full": ("study", {"size": "full", "n": 200, "test_rows": 12, "window": "2,1", "experiments": "probe,steer,map"}),
    "eval": ("eval", {"digits": "1-3", "n": 90, "op": "sub", "shots": 1, "seed": 3}),
    "probe": ("probe", {"digits": "2-3", "n": 300, "target": "a,b", "split_by": "a", "at": "b.last,last"}),
    "patch": ("patch", {"at": "all", "test_rows": 10}),
    "steer": ("steer", {"n": 300, "direction": "pca,magnitude,null", "strength": 2, "window": 2, "layers": "1-3"}),
    "map": ("map", {"n": 400, "seed": 1}),
    "repair": ("repair", {"n": 200, "fit_steps": 3, "rank": 2}),
}
NEWER = {"study": {"subspace_steps": 2}, "full": {"controls": 1, "subspace_sites": 0}, "map": {"subspace_sites": 0}}
FITTED = ("vector", "constant", "lowrank")  # gradient descent and the gate may give other figures
# Magnitude counts answers of unchanged length, errors are classed by what was written, few-shot takes five draws,
# and the problem-only baseline knows the size of the answer. Operands are scored on values that training lacks, with
# intervals that resample those values, and a quick study's donor and saturation checks take 50 cases.
CORRECTED_FIGURES = (
    r"(sub\.)?probe\.correct\.auc_operands_only",
    r"(sub\.)?probe\.[ab]\.(?!seen_in_training)\w+",
    r"map\.\w+\.(donor|donor_copied|others_stay)",
    r"map\.magnitude\.(steerable|random|over_random)",
    r"map\.cause\.(operand_misread|carry_wrong|length_wrong|sum_wrong)(_if_right)?",
    r"repair\.(fewshot\.\w+|\w+\.over_fewshot)",
)
OPERANDS = "target in ('a', 'b', 'a so far')"
CORRECTED_ROWS = {
    "probes": f"arm == 'problem only' or {OPERANDS}",
    **dict.fromkeys(("probe_predictions", "probe_by_length", "probe_transfer", "partial_numbers"), OPERANDS),
    "probed_arithmetic": "source in ('probes', 'model')",
    "map": "variable == 'magnitude' and metric in ('steerable', 'random')",
    "causes": "answers == 'right' or metric not in ('not_a_number', 'unprobed')",
    "truth_written": "cause != 'right'",
    "repairs": "method == 'fewshot'",
    "repair_answers": "method == 'fewshot'",
}
CORRECTED_COLUMNS = {"diagnoses": ["cause"]}
# These now count why rows were dropped.
CORRECTED_NOTES = (
    r"The probe for \w+ leaves out",
    r"The (digits|circular) probe for [ab] could not be fitted: all its",
    r"R² for \w+ could not",
    r"A column has only \d+ test digits",
)


def run(name, out, **newer):
    command, options = CASES[name]
    model = AutoModelForCausalLM.from_pretrained(STORED / "version1/model", dtype=torch.float64)
    usual = {"template": "bare", "digits": 2, "max_tokens": 6, "progress": False}
    words = AutoTokenizer.from_pretrained(STORED / "version1/model")
    return getattr(numlever, command)(model, tokenizer=words, out=out, **usual | options | newer)


def drawn():
    settings = [{}, {"op": "sub", "digits": "2-4", "n": 90, "seed": 5}, {"op": "mul", "n": 40, "split_by": "b"}]
    return [[asdict(problem) for problem in numlever.data(**each)] for each in settings]


def unfitted(table):
    return table[~table["method"].isin(FITTED)].reset_index(drop=True) if "method" in table else table


def uncorrected(name, table):
    rows = table.query(f"not ({CORRECTED_ROWS[name]})") if name in CORRECTED_ROWS else table
    return rows.drop(columns=CORRECTED_COLUMNS.get(name, []))


def in_order(table):
    keys = [name for name in table if not pd.api.types.is_float_dtype(table[name]) or name == "strength"]
    return table.sort_values(keys, kind="stable", key=lambda column: column.astype(str)).reset_index(drop=True)


@pytest.mark.parametrize("name", CASES)
def test_a_command_gives_the_released_figures_and_tables(name, monkeypatch):
    monkeypatch.setattr("numlever.methods.streams._tag", lambda purpose: [])  # all purposes then shared their streams
    zipfile.ZipFile(ARCHIVE).extractall("released")
    found, folder = run(name, "now", **NEWER.get(name, {})), Path("released", name)
    for key, figure in json.loads((folder / "summary.json").read_text()).items():
        own = found.summary[key]
        is_corrected = any(re.fullmatch(pattern, key) for pattern in CORRECTED_FIGURES)
        if not is_corrected and key.removeprefix("repair.").partition(".")[0] not in (*FITTED, "gate"):
            assert figure.pop("setting", {}).items() <= own.get("setting", {}).items(), key
            now, then = (np.array([each[part] for part in figure], dtype=float) for each in (own, figure))
            np.testing.assert_allclose(now, then, rtol=2e-3, atol=2e-4, err_msg=key)
    for path in folder.glob("*.parquet"):
        old = read_table(path)
        new = found.tables[path.stem][list(old)]
        if path.stem.endswith("notes"):
            assert {text for text in old["text"] if not re.match("|".join(CORRECTED_NOTES), text)} <= set(new["text"])
        elif path.stem != "repair_gate":
            for key in {"metric", "method", "condition"} & set(old):
                assert set(old[key]) <= set(new[key]), path.stem
                new = new[new[key].isin(old[key])]
            old, new = (in_order(unfitted(uncorrected(path.stem.removeprefix("sub."), table))) for table in (old, new))
            pd.testing.assert_frame_equal(new, old, rtol=2e-3, atol=2e-3, obj=path.stem)


def test_a_seed_draws_the_released_problems():
    assert drawn() == json.load(io.BytesIO(zipfile.ZipFile(ARCHIVE).read("problems.json")))


if __name__ == "__main__":
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_LZMA) as archive, tempfile.TemporaryDirectory() as scratch:
        archive.writestr("problems.json", json.dumps(drawn()))
        for case in CASES:
            folder = run(case, Path(scratch, case)).folder
            for file in (folder / "summary.json", *folder.glob("tables/*")):
                archive.write(file, f"{case}/{file.name}")
