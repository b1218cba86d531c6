"""`probe` and `patch` at sites inside a block, against the engine's own readings and edits."""

import json

import numpy as np
import pytest
import tiny
import torch
from sklearn.linear_model import Ridge
from test_cli import run

import numlever
from numlever import Model, NumleverError, Probe, Problem, Replace

pytestmark = pytest.mark.usefixtures("all_undrawn")
PROBLEMS = [Problem(12, 34), Problem(57, 21), Problem(305, 4)]
SMALL = {"template": "bare", "max_tokens": 3, "progress": False}


@pytest.fixture(scope="module")
def model(words):
    return Model(tiny.random_model(), words)


@pytest.mark.parametrize(
    ("site", "target"),
    [("attention", "a"), ("mlp", "a"), ("head", "a"), ("neuron", "a"), ("head[1]", "a,correct"), ("key", "a")],
)
def test_a_probe_is_fitted_on_its_site_and_reads_it_when_it_is_saved(model, site, target):
    problems, options = numlever.data(digits=2, n=60), {"analysis": "none", "penalty": 0.1, "at": "last"}
    result = numlever.probe(model, problems, site=site, layers="1,2", target=target, **options, **SMALL)
    path = result.folder / "probes/a.magnitude.safetensors"
    probe, setting = Probe.load(path), result.summary["probe.a.r2"]["setting"]
    assert probe.site == setting["site"] == f"{setting['layer']}.{site}"
    assert set(result.tables["probes"]["site"]) == {f"1.{site}", f"2.{site}"}
    found = model.activations(problems, probe.site, template="bare")[probe.site]
    train = [row for row, problem in enumerate(problems) if problem.split == "train"]
    flat = found.flatten(1).double().numpy()
    expected = Ridge(0.1).fit(flat[train], [np.log2(problems[row].a) for row in train]).predict(flat)
    np.testing.assert_allclose(probe.outputs(found)[:, 0], expected, atol=1e-3)
    np.testing.assert_allclose(numlever.read(model, path, problems)["read"].astype(float), 2**expected, rtol=1e-3)
    if site in ("head", "key"):  # as wide as a block's output, and in another space
        with pytest.raises(NumleverError, match="steer adds to a block's output"):
            numlever.steer(model, direction=probe)


@pytest.mark.parametrize(
    "site", ["attention", "mlp", "head", "head[2,0]", "neuron[3]", "pattern", "pattern[1]", "value[1]"]
)
def test_a_patch_replaces_its_site_alone(model, site):
    donors, shifts, gaps = [Problem(71, 34), Problem(17, 21), Problem(805, 4)], [], []
    result = numlever.patch(model, PROBLEMS, site=f"1.{site}", at="last", donor=donors, **SMALL | {"max_tokens": 1})
    for problem, donor in zip(PROBLEMS, donors, strict=True):
        (values,) = model.activations([donor], f"1.{site}", template="bare").values()
        options = {"tokens": [str(each.answer)[0] for each in (problem, donor)], "template": "bare"}
        plain, patched = model.logits([problem], [[], [Replace(f"1.{site}", values)]], **options).diff().flatten()
        shifts.append(patched - plain)
        gaps.append(model.logits([donor], [[]], **options).diff().squeeze() - plain)
    figure = result.summary["patch.logit_difference"]
    assert (figure["n"], figure["setting"]) == (3, {"layer": 1, "site": f"1.{site}", "at": "last"})
    assert figure["value"] == pytest.approx(float(torch.stack(shifts).sum() / torch.stack(gaps).sum()), abs=1e-4)
    assert abs(figure["value"]) > 1e-4


def test_the_flag_reaches_free_generation_and_the_sentences(adder_folder):
    small = ["--template", "bare", "--digits", 2, "--max-tokens", 5, "--test-rows", 4, "--at", "last"]
    assert "site 1.head[0]" in run("patch", adder_folder, *small, "--site", "1.head[0]", "--out", "run").stdout
    result = numlever.Result.load("run")
    assert set(result.tables["patch_answers"]["site"]) == {"1.head[0]"}
    assert "patch_digits" not in result.tables
    assert json.loads((result.folder / "run.json").read_text())["settings"]["layers"] == [1]


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("probe", {"site": "pattern"}, "as wide as its prompt"),
        ("probe", {"site": "heads"}, "Give attention, mlp, head"),
        ("patch", {"site": "1.mlp", "layers": 2}, "names its layer"),
        ("patch", {"site": "9.mlp"}, "Layer 9 is out of range"),
        ("patch", {"site": "head[4]"}, r"no site 0\.head\[4\]"),
        ("probe", {"site": "neuron[48]", "n": 30}, "has 0 to 47"),
    ],
)
def test_a_site_that_cannot_be_used_is_refused(model, command, options, cause):
    with pytest.raises(NumleverError, match=cause):
        getattr(numlever, command)(model, **options, **SMALL)


@pytest.mark.parametrize("part", ["key", "value"])
def test_later_tokens_read_a_key_or_a_value_of_the_last_block(model, part):
    donors, options = [Problem(71, 34), Problem(17, 21), Problem(805, 4)], SMALL | {"max_tokens": 1}
    result = numlever.patch(model, PROBLEMS, site=f"3.{part}", at="a.first", donor=donors, **options)
    assert abs(result.summary["patch.logit_difference"]["value"]) > 1e-4


def test_the_patch_that_is_the_donors_logits_is_no_headline(on_adder):
    result = on_adder("patch", layers="0,3", at="last", test_rows=8)
    shares = result.tables["patch"].query("metric == 'logit_difference'").set_index("layer")["value"]
    assert shares[3] > shares[0]
    assert result.summary["patch.logit_difference"]["setting"]["layer"] == 0
    assert "before the last block's output" in result.in_short[0]


def test_the_default_grid_has_every_token_of_a_decimal(model):
    result = numlever.patch(model, task="compare_decimals", n=40, test_rows=4, layers=0, max_tokens=1, progress=False)
    assert {"a.digit[2]", "b.digit[2]"} & set(result.tables["patch"]["position"])


def test_a_column_that_only_some_answers_have_is_refused(model):
    problems = [Problem(99, 99), Problem(11, 11), Problem(98, 98, split="val"), Problem(97, 97, split="test")]
    with pytest.raises(NumleverError, match="has no position 'answer.column"):
        numlever.probe(model, problems, target="a", at="answer.column[2]", **SMALL)
