"""A run and every kind of fitted file, as commit 6c91b90 wrote them, still open and act the same.

`stored/version2` was made by running this file as a script with that commit's package on the path. It belongs to the
model in `stored/version1/model`, which runs in float64 here so that no processor rounds a close choice the other way.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import numlever
from numlever import Problem

MODEL = Path(__file__).parent / "stored/version1/model"
STORED = Path(__file__).parent / "stored/version2"
PROBLEMS = [Problem(a, b) for a, b in [(13, 28), (40, 28), (22, 28), (13, 67), (57, 68), (35, 41), (76, 19), (84, 12)]]
QUESTIONS = {"study": "Readable beside steerable", "error": "AUC", "pointer": "Accuracy against length"}


def load_model():
    hf = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64)
    hf.name_or_path = hf.config.name_or_path = "adder"
    return numlever.Model(hf, AutoTokenizer.from_pretrained(MODEL))


def logits_under(model, arm, problems=PROBLEMS):
    return model.logits(problems, [arm], tokens=list("0123456789"), template="bare")[0].numpy()


def lever_logits(model, path):
    lever = numlever.Lever.load(path)
    if lever.vectors.ndim == 2:
        return logits_under(model, lever.edits)
    return logits_under(model, lever.writing(value=1, column=1, problem=PROBLEMS[1]).edits, PROBLEMS[1:2])


def code_logits(model, path):
    return logits_under(model, numlever.Code.load(path).writing(61))


def probe_readings(model, path):
    return numlever.read(model, path, PROBLEMS)["read"].to_numpy(dtype=float)


def repaired_answers(model, path):
    answers = [numlever.ask(f"{problem.a} + {problem.b}", model, repair=path) for problem in PROBLEMS]
    return np.array([answer.summary["edited"]["text"] for answer in answers])


ACTIONS = {"probes": probe_readings, "directions": lever_logits, "codes": code_logits, "repairs": repaired_answers}


def fitted_files():
    return sorted(path.relative_to(STORED).as_posix() for path in STORED.glob("*/*/*.safetensors"))


def act(model, name):
    return ACTIONS[Path(name).parent.name](model, STORED / name)


@pytest.fixture(scope="module")
def model():
    return load_model()


@pytest.fixture(scope="module")
def expected():
    return json.loads((STORED / "expected.json").read_text())


def test_one_of_each_kind_of_fitted_file_is_stored(expected):
    kinds = ["probes/a.digits", "directions/meandiff", "subspace", "codes/helix", "repairs/pointer"]
    assert [kind for kind in kinds if not any(kind in name for name in fitted_files())] == []
    assert sorted(expected) == fitted_files()


@pytest.mark.parametrize("name", fitted_files())
def test_a_fitted_file_acts_as_it_did(name, model, expected):
    result = act(model, name)
    if result.dtype.kind == "U":
        assert result.tolist() == expected[name]
    else:
        np.testing.assert_allclose(result, expected[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_run_opens_whole_and_draws_its_report(name):
    folder = shutil.copytree(STORED / name, Path(name))
    result = numlever.Result.load(folder)
    assert result.summary == json.loads((folder / "summary.json").read_text())
    stored_rows = {path.stem: len(pd.read_parquet(path)) for path in folder.glob("tables/*")}
    assert {table_name: len(table) for table_name, table in result.tables.items()} == stored_rows
    assert result.findings
    assert QUESTIONS[name] in numlever.report(folder).read_text()


def write_stored_files():
    common = {"template": "bare", "digits": 2, "max_tokens": 6, "progress": False}
    runs = {
        "study": (numlever.study, {"method": "vector,calculator", "fit_steps": 20, "subspace_steps": 60}),
        "error": (numlever.probe, {"target": "error", "n": 400}),
        "pointer": (numlever.repair, {"method": "pointer", "fit_digits": 2, "fit_steps": 48, "n": 200, "lengths": "3"}),
    }
    model = load_model()
    for name, (command, options) in runs.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = command(model, out=Path(scratch, name), **common | options).folder
            shutil.copytree(folder, STORED / name, ignore=shutil.ignore_patterns("units", "report.html", "*lock*"))
    actions = {name: act(model, name).tolist() for name in fitted_files()}
    (STORED / "expected.json").write_text(json.dumps(actions) + "\n")


if __name__ == "__main__":
    write_stored_files()
