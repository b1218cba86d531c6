"""The map's baselines, its silence on an untrained model, and the verdicts of runs from earlier releases."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from sklearn.linear_model import Ridge

import numlever
from numlever import Problem
from numlever.experiments.map.diagnosis import chance_of_carry, diagnosis_of
from numlever.experiments.map.variables.reading import targets_of
from numlever.experiments.map.view import levers as mapping
from numlever.methods.dataset import Dataset
from numlever.methods.guessing import leads_over_guessing
from numlever.methods.probes.baselines import read_from_problem
from numlever.methods.probes.ridge import PENALTIES
from numlever.methods.verdict import Check, skill_check
from numlever.methods.work import Answers
from numlever.reporting.reported_run import ReportedRun
from numlever.runs import RunResults
from numlever.runs.version2 import without_unsupported_verdicts
from numlever.tasks import ARITHMETIC, Slot, Wording

pytestmark = pytest.mark.usefixtures("all_undrawn")
STORED = Path(__file__).parent / "stored/version2/study"
VARIABLES = ("magnitude", "correct", "operand_digit", "carry", "answer_digit")


def sums(words, **options):
    return Dataset(ARITHMETIC, numlever.data(**options), Wording("bare"), words)


def accuracy(data, slot):
    target = targets_of(data)[slot]
    outputs = read_from_problem(data, {slot: target})[slot]
    return np.mean(outputs.argmax(axis=1) == target.truth[target.mask("test")].argmax(axis=1))


def test_the_problem_alone_is_a_ridge_probe_on_the_operands_digits(words):
    data = sums(words, digits=3, n=1000)
    features = np.array([np.eye(10)[list(map(int, f"{p.a}{p.b}"))].ravel() for p in data.problems])
    carries = np.array([p.a % 100 + p.b % 100 >= 100 for p in data.problems])
    train, val, test = (data.splits == split for split in ("train", "val", "test"))
    probes = [Ridge(penalty).fit(features[train], carries[train]) for penalty in PENALTIES]
    best = max(probes, key=lambda probe: np.mean((probe.predict(features[val]) > 0.5) == carries[val]))
    expected = np.mean((best.predict(features[test]) > 0.5) == carries[test])
    assert accuracy(data, Slot("carry", 2)) == pytest.approx(expected, abs=0.04)
    assert expected > 0.85
    assert accuracy(data, Slot("a_digit", 1)) == 1
    assert accuracy(data, Slot("answer_digit", 1)) < 0.75  # it is not shown the variable itself


def test_the_problem_alone_reads_what_needs_two_digits_together(words):
    """No linear map of single digits gives the last digit of a sum, but an untrained network's features can."""
    assert accuracy(sums(words, digits=3, n=1000), Slot("answer_digit", 0)) > 0.9


def test_the_problem_alone_sees_the_answer_digits_that_the_model_is_fed(words):
    """A sum of 100 to 109 has a 0 after the 1 that is fed, and a sum of 90 to 99 begins with a 9."""
    pairs = [(a, b) for a in range(10, 100) for b in range(10, 100) if 90 <= a + b < 110]
    problems = [Problem(a, b, split=("train", "val", "test")[k % 3]) for k, (a, b) in enumerate(pairs)]
    assert accuracy(Dataset(ARITHMETIC, problems, Wording("bare"), words), Slot("answer_digit", 1)) == 1


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        (lambda row, truth: 110, None),
        (lambda row, truth: 7 * row % 200, None),
        (lambda row, truth: None, None),
        (lambda row, truth: truth + 1, True),
        (lambda row, truth: truth if row % 5 == 0 else 0, True),
    ],
)
def test_a_model_has_skill_if_it_is_right_or_near_more_often_than_a_constant(words, answer, passed):
    data = sums(words, digits=2, n=300)
    rows = data.rows("train")
    written = [answer(row, data.answers[row]) for row in rows]
    assert skill_check(leads_over_guessing(data, rows, written)).passed is passed


def map_untrained(words):
    """Maps random blocks under a head that can only write digits, so that every answer is a number."""
    model = tiny.random_model(seed=1)
    is_digit = torch.isin(torch.arange(model.config.vocab_size), torch.tensor(words("0123456789").input_ids))
    with torch.no_grad():
        model.lm_head.weight[~is_digit] = 0
    options = {"template": "bare", "digits": 2, "max_tokens": 4, "n": 2000, "layers": [3], "progress": False}
    options |= {"search_rows": 10, "subspace_sites": 1, "subspace_steps": 10, "stop": lambda text: len(text) >= 2}
    return numlever.map(model, tokenizer=words, **options)


def positive(result):
    return {name for name, figure in result.summary.items() if figure.get("verdict") in ("lever", "beats control")}


def test_an_untrained_model_gets_no_positive_verdict(words, monkeypatch):
    result = map_untrained(words)
    assert positive(result) == set()
    assert not list(result.folder.glob("directions/*.subspace.*"))
    (digits,) = (text for text in result.findings if text.startswith("An operand's digit"))
    assert "no achievement of training" in digits
    assert result.summary["map.operand_digit.readable"]["low"] > result.summary["map.operand_digit.chance"]["value"]

    for module in ("steer.controlled_search", "map.step"):
        monkeypatch.setattr(f"numlever.experiments.{module}.skill_check", lambda leads: Check(True))
    assert {"map.magnitude.readable", "map.answer_digit.interchange"} <= positive(map_untrained(words))


@pytest.fixture
def linear_baseline(monkeypatch):
    """The problem alone gets no pairs of digits, so that a tiny model can know more than it does."""
    monkeypatch.setattr("numlever.methods.probes.features.PAIR_COUNTS", (0,))


def test_an_untrained_models_random_features_do_not_make_a_variable_readable(words, linear_baseline):
    """The parity of a sum is not linear in the digits, so random features read it better than a linear baseline."""
    inputs = {"a": range(10, 100), "b": range(10, 100)}
    variables = {"parity": lambda a, b: (a + b) % 2}
    task = numlever.Task("parity", "{a}+{b}=", inputs, variables=variables, answer=lambda parity: parity)
    options = {"variable": "parity", "layers": [0, 1], "search_rows": 4, "test_rows": 10, "subspace_sites": 0}
    model = tiny.random_model(hidden_size=256, num_hidden_layers=2)
    summary = numlever.map(model, tokenizer=words, task=task, n=6000, max_tokens=2, progress=False, **options).summary
    assert summary["map.parity.over_problem_only"]["low"] > 0
    assert summary["map.parity.readable"]["verdict"] == "not tested"


def test_every_variable_is_read_beside_the_problem_alone(on_adder, linear_baseline):
    result = on_adder("map", layers=[3], search_rows=4, test_rows=10)
    part = ReportedRun.of(RunResults.load(result.folder))
    rows = [row for row in mapping.answer(part).rows if " read" in row.what]
    assert len(rows) == len(mapping.cover(part).panels) == len(VARIABLES)
    for panel in mapping.cover(part).panels:
        assert [row["line"] for row in panel["data"]["values"]].count("problem alone") == 1
    for name in VARIABLES:
        readable, alone, lead = (
            result.summary[f"map.{name}.{figure}"] for figure in ("readable", "problem_only", "over_problem_only")
        )
        assert lead["value"] == pytest.approx(readable["value"] - alone["value"])
        assert readable["verdict"] != "beats control" or lead["low"] > 0
    assert result.summary["map.answer_digit.readable"]["verdict"] == "beats control"
    digit = result.summary["map.operand_digit.readable"]
    assert (digit["verdict"], digit["control"]) == ("below control", "problem alone")


def stored_with(name, verdict, reason=None, layers=4, command="study", **settings):
    """Returns the stored study as the loader gives it, had it ended in that verdict under those settings."""
    record = json.loads((STORED / "run.json").read_text())
    summary = json.loads((STORED / "summary.json").read_text())
    record |= {"command": command, "model": record["model"] | {"layers": layers}}
    record["settings"] |= settings
    figure = summary.get(name, summary["map.correct.steerable"])
    summary[name] = {key: value for key, value in figure.items() if key != "reason"} | {"verdict": verdict}
    summary[name] |= {"reason": reason} if reason else {}
    return replace(RunResults.load(STORED), record=record, summary=without_unsupported_verdicts(record, summary))


@pytest.mark.parametrize(
    ("verdict", "reason", "stays"),
    [
        ("lever", None, False),
        ("no lever", "it pushes the answer along whatever the variable's value", False),
        ("no lever", "it does no better than random edits", True),
    ],
)
def test_a_stored_verdict_of_the_old_saturation_check_is_not_shown(verdict, reason, stays):
    results = stored_with("map.carry.steerable", verdict, reason)
    part = ReportedRun.of(results)
    (row,) = (row for row in mapping.answer(part).rows if row.what.startswith("carry steered"))
    (sentence,) = (text for text in mapping.findings(part) if text.startswith("The carry"))
    assert (row.verdict, row.value) == (verdict if stays else "no verdict", "4%")
    assert ("Verdict" in sentence, "There is no verdict, as its saturation check" in sentence) == (stays, not stays)
    assert results.summary["map.answer_digit.steerable"]["verdict"] == "lever"
    assert results.summary.keys() == RunResults.load(STORED).summary.keys()


@pytest.mark.parametrize(
    ("name", "run", "stays"),
    [
        ("map.correct.steerable", {}, True),
        ("map.correct.steerable", {"layers": 32}, False),
        ("map.correct.steerable", {"layers": 32, "size": "full"}, True),
        ("steer.meandiff.fixed_same_form", {"layers": 32}, False),
        ("steer.magnitude.net_same_length", {"layers": 32}, False),
        ("steer.own.net_same_length", {"layers": 32}, True),
        ("map.carry.steerable", {"layers": 32}, True),
        ("map.carry.steerable", {"command": "tour"}, False),
    ],
)
def test_a_stored_no_lever_is_shown_only_after_a_search_of_every_layer(name, run, stays):
    figure = stored_with(name, "no lever", "it does no better than random edits", **run).summary[name]
    assert ("verdict" in figure) == stays


def test_a_stored_no_lever_is_not_shown_after_a_search_of_chosen_layers():
    stored = RunResults.load(STORED)
    stored.record["settings"]["layers"] = [0, 3]
    summary = without_unsupported_verdicts(stored.record, stored.summary)
    assert [summary[f"map.{name}.steerable"].get("verdict") for name in ARITHMETIC.groups] == [None, None, "lever"]


def test_the_chance_of_blaming_the_carry_is_its_share_among_all_wrong_digits(words):
    problem = Problem(457, 168)
    data = Dataset(ARITHMETIC, [problem], Wording("bare"), words)
    for place, right_digit in enumerate("625"):
        texts = [f"{'625'[:place]}{digit}{'625'[place + 1 :]}" for digit in "0123456789" if digit != right_digit]
        plains = [
            SimpleNamespace(data=data, answers=Answers([()], [text], [int(text)]), correct=[False]) for text in texts
        ]
        diagnoses = [diagnosis_of(plain, 0, 0) for plain in plains]
        share = np.mean([diagnosis.cause == "carry_wrong" for diagnosis in diagnoses])
        assert share == (place < 2) / 9
        assert [chance_of_carry(data, diagnosis) for diagnosis in diagnoses] == [share] * 9


def test_the_flipped_carry_is_reported_beside_its_chance(study):
    chance = study.summary["map.cause.carry_wrong_chance"]
    assert 0 < chance["value"] <= 1 / 9
    assert chance["n"] == study.summary["map.cause.carry_wrong"]["n"]
    assert re.search(r"flipped carry \(\d+%, against \d+% by chance\)", " ".join(study.in_short))
