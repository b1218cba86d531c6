"""The null of every verdict: a model that was never trained computes nothing and uses nothing.

Its operands' digits can be read all the same, since each has a token. That is the positive control.
"""

import re
import string
from pathlib import Path

import pytest
import tiny
import torch

import numlever
from numlever.experiments.registry import combined_view
from numlever.experiments.study.settings import STUDIED
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, LEVER, NO_LEVER, NOT_CLEAR
from numlever.reporting.topic import NO_VERDICT
from numlever.runs import RunResults

STORED = Path(__file__).parent / "stored"
COMMON = {"template": "bare", "digits": 2, "max_tokens": 4, "seed": 0, "progress": False}
COMMON |= {"stop": lambda text: len(text) >= 2}  # so that its answers are numbers
SWEPT = {"n": 400, "search_rows": 16, "test_rows": 40}
RUNS = {
    "eval": {"n": 100},
    "probe": {"n": 800, "target": "a,b,output,correct,error", "analysis": "all"},
    "patch": {"n": 400, "test_rows": 32},
    "steer": SWEPT
    | {
        "direction": "meandiff,pca,magnitude,oracle,random",
        "controls": 19,
        "window": 1,
        "relative": [0.3, 1.0],
        "strength": "none",
    },
    "map": SWEPT | {"n": 2500, "test_rows": 250, "controls": 19, "subspace_sites": 1, "subspace_steps": 10},
    "circuit": SWEPT,  # it and the encoding's patching need right answers, so they must decline
    "encoding": {"search_rows": 5, "test_rows": 30},
    "repair": SWEPT | {"method": "vector,constant", "fit_steps": 8, "lengths": "none"},
}
# The figures that say only that an operand can be read from the activations.
READS_AN_INPUT = re.compile(r"probe\.[ab]\.(r2|exact|exact_circular)")


def untrained_model(words, seed=0):
    """It writes only digits. So it gets some digits right by chance, and edits have cases."""
    model = tiny.random_model(hidden_size=64, num_hidden_layers=3, seed=seed)
    is_writable = torch.zeros(len(words), dtype=torch.bool)
    is_writable[words.convert_tokens_to_ids(list(string.digits))] = True
    with torch.no_grad():
        model.lm_head.weight[~is_writable] /= 1000
    return numlever.Model(model, words)


@pytest.fixture(scope="module")
def runs(words, all_undrawn, tmp_path_factory):
    model = untrained_model(words)
    folder = tmp_path_factory.mktemp("untrained")
    return {
        command: getattr(numlever, command)(model, out=folder / command, **COMMON | options)
        for command, options in RUNS.items()
    }


def verdicts(result):
    return {name: entry["verdict"] for name, entry in result.summary.items() if "verdict" in entry}


def test_an_untrained_model_computes_and_uses_nothing(runs):
    assert set(runs) == set(STUDIED)
    judged = {name: verdict for result in runs.values() for name, verdict in verdicts(result).items()}
    positive = {name for name, verdict in judged.items() if verdict in (LEVER, BEATS_CONTROL)}
    assert sorted(name for name in positive if not READS_AN_INPUT.fullmatch(name)) == []

    # The runs were large enough for a verdict, and the operands' digits are read.
    for name in (
        "probe.error.auc",
        "map.carry.readable",
        "map.answer_digit.readable",
        "map.answer_digit.steerable",
        "steer.magnitude.net_same_length",
    ):
        assert judged[name] in (NOT_CLEAR, BELOW_CONTROL, NO_LEVER), name
    assert {"probe.a.exact", "probe.b.exact"} <= positive
    encoding = runs["encoding"].summary
    assert encoding["encoding.helix.r2"]["low"] > encoding["encoding.helix.r2_shuffled"]["high"]
    for command in ("probe", "map"):
        assert re.search("no achievement of training", " ".join(runs[command].findings)), command


@pytest.mark.parametrize("run", ["version1/run", "version2/study", "version2/error", "version2/pointer"])
def test_a_report_shows_no_verdict_that_its_summary_lacks(run):
    """These runs hold clear effects, and no verdict on any comparison with a control."""
    results = RunResults.load(STORED / run)
    rows = [row for section in combined_view().sections(results) for row in section.rows]
    assert rows
    stored = {(entry["value"], entry.get("verdict")) for entry in results.summary.values()}
    judged = [row for row in rows if row.verdict not in ("", NO_VERDICT)]
    assert [(row.what, row.verdict) for row in judged if (row.figure.value, row.verdict) not in stored] == []
