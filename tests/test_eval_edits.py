"""`eval(edits=...)`: the user's own arms, against a plain loop with ordinary hooks."""

import copy
import html
import re

import pytest
import reference
import torch
from torch.nn.functional import pad

import numlever
from numlever import Add, Apply, Circuit, Model, NumleverError, Problem, Replace

PROBLEMS = [Problem(10 + 7 * row % 89, 10 + 13 * row % 83) for row in range(80)]
ODD_NAME = r"no 1.mlp <b>&amp; $\alpha_{1}$ 100% [bold]"
VECTOR = torch.randn(1024, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model(adder, words):
    return Model(adder, words)


@pytest.fixture(scope="module")
def vector(model):
    return 0.5 * model.activations(["12+34="], "0")["0"].std() * VECTOR[: model.d_model]


@pytest.fixture(scope="module")
def result(on_adder, vector, tmp_path_factory):
    edits = {
        "push": [Add("0", vector, at="answer")],
        ODD_NAME: Apply("1.mlp", torch.zeros_like, at="all"),
        "accuracy": [],
    }
    return on_adder("eval", PROBLEMS, edits=edits, out=tmp_path_factory.mktemp("edits") / "run")


def test_figures_and_answers_equal_a_plain_loop(result, adder, words, vector):
    def is_right(problem, change):
        text = words.decode(reference.generate(adder, words, words(f"{problem.a}+{problem.b}=").input_ids, change, 5))
        return re.match(r"\d*", text)[0] == str(problem.a + problem.b)

    before = torch.tensor([is_right(problem, None) for problem in PROBLEMS])
    after = torch.tensor([is_right(problem, reference.adding({0: vector}, 5)) for problem in PROBLEMS])
    assert (before & ~after).any()
    assert after.any()
    expected = {"accuracy": after, "fixed": after[~before], "kept": after[before], "gain": after.int() - before.int()}
    for metric, cases in expected.items():
        figure = result.summary[f"eval.push.{metric}"]
        assert (figure["value"], figure["n"]) == (pytest.approx(cases.float().mean().item()), len(cases))
        assert figure["low"] <= figure["value"] <= figure["high"]
        assert "verdict" not in figure
    answers = result.tables["edit_answers"]
    assert answers[answers["edit"] == "push"]["correct"].tolist() == after.tolist()


def test_an_empty_arm_is_the_clean_run_and_its_paired_interval_is_narrow(result):
    clean, gain = result.summary["eval.accuracy"], result.summary["eval.accuracy.gain"]
    assert result.summary["eval.accuracy.accuracy"] == clean
    assert [result.summary[f"eval.accuracy.{metric}"]["value"] for metric in ("gain", "fixed", "kept")] == [0, 0, 1]
    assert gain["high"] - gain["low"] < (clean["high"] - clean["low"]) / 3


def test_names_stay_text_and_are_no_kinds_of_problem(result):
    reloaded = numlever.Result.load(result.folder)
    assert reloaded.summary[f"eval.{ODD_NAME}.kept"]["value"] < 1
    assert f"{ODD_NAME}: kept" in str(reloaded)
    assert not any("Of the kind" in sentence for sentence in reloaded.findings)
    page = result.report.read_text(encoding="utf-8")
    assert "<b>&amp;" not in page
    assert f"{ODD_NAME}: kept" in html.unescape(page)


def test_a_function_is_run_again_in_the_same_folder_and_constant_edits_are_not(on_adder, vector, undrawn, computed):
    scale = [1.0]
    edits = {"scaled": [Apply("0.mlp", lambda hidden: scale[0] * hidden, at="all")]}
    assert on_adder("eval", PROBLEMS[:20], edits=edits, out="a").summary["eval.scaled.kept"]["value"] == 1
    scale[0] = 0.0
    assert on_adder("eval", PROBLEMS[:20], edits=edits, out="a").summary["eval.scaled.kept"]["value"] < 1

    on_adder("eval", PROBLEMS[:20], edits={"push": [Add("0", vector)]}, out="b")
    computed.clear()
    on_adder("eval", PROBLEMS[:20], edits={"push": [Add("0", vector.clone())]}, out="b")
    assert not computed
    with pytest.raises(NumleverError, match="edits"):
        on_adder("eval", PROBLEMS[:20], edits={"push": [Add("0", 2 * vector)]}, out="b")


def test_seeds_a_comparison_and_a_dry_run(on_adder, result, undrawn):
    edits = {"push": [Apply("0", lambda hidden: 2 * hidden, at="answer")]}
    series = on_adder("eval", n=20, seeds="0-1", edits=edits, out="series")
    assert len(series.summary["eval.push.kept"]["values"]) == 2
    assert "eval.push.gain" in str(series)
    other = on_adder("eval", PROBLEMS, edits=edits, out="other")
    compared = numlever.report([result.folder, other.folder], out="both.html").read_text(encoding="utf-8")
    assert "push: kept" in compared
    assert "differ in the edits" in compared
    plain, edited = (on_adder("eval", n=20, dry_run=True, edits=arms) for arms in (None, edits))
    assert "under your edits" in str(edited)
    assert "under your edits" not in str(plain)


def test_values_for_each_problem_follow_the_given_order(on_adder, model, undrawn):
    problems = PROBLEMS[:20]
    top = str(model.n_layers - 1)
    donors = model.activations(problems, top, template="bare")[top].roll(1, 0)
    answers = on_adder("eval", problems, edits={"rolled": [Replace(top, donors)]}).tables["edit_answers"]
    first_digits = [str(value)[0] for value in answers["plain"]]
    assert [text[0] for text in answers["text"]] == first_digits[-1:] + first_digits[:-1]
    with pytest.raises(NumleverError, match="for each problem, but"):
        on_adder("eval", n=20, edits={"rolled": [Replace(top, donors)]})


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([[Add("0", 1)]], "must be a dict"),
        ({"": []}, "is named ''"),
        ({3: []}, "is named 3"),
        ({"two\nlines": []}, "one line"),
        ({"nested": [[Add("0", 1)]]}, "not one arm"),
        ({"deep": [Add("99", 1)]}, "Layer 99"),
        ({"narrow": [Add("0", torch.ones(3))]}, "shape"),
        ({"nowhere": [Add("0", 1, at="c.last")]}, "c.last"),
    ],
)
def test_bad_edits_are_refused(on_adder, edits, message):
    with pytest.raises(NumleverError, match=message):
        on_adder("eval", PROBLEMS[:5], edits=edits)


def test_an_edit_cannot_take_the_name_of_a_kind(model):
    inputs = {"a": range(10, 99), "b": range(10, 99)}
    task = numlever.Task(
        "sum", "{a}+{b}=", inputs, answer=lambda a, b: a + b, kind=lambda a: "odd" if a % 2 else "even"
    )
    with pytest.raises(NumleverError, match="both an edit and a kind"):
        numlever.eval(model, task=task, n=10, edits={"odd": []})


def circuit_of(model, sites):
    return Circuit.of(model, sites).with_means(model, numlever.data(digits=2, n=20), template="bare")


def test_a_planted_circuit_beats_random_ones_and_heads_that_do_nothing_do_not(adder, words, undrawn):
    """The adder gets twelve more heads in each block, whose outputs go nowhere."""
    config = copy.deepcopy(adder.config)
    config.num_attention_heads = config.num_key_value_heads = 16
    wide = type(adder)(config).eval()
    weights = adder.state_dict()
    for name, weight in weights.items():
        if "self_attn" in name:
            weights[name] = pad(weight, (0, 192)) if "o_proj" in name else weight.repeat(4, 1)
    wide.load_state_dict(weights)
    model = Model(wide, words)
    working, idle = (circuit_of(model, [f"{layer}.head[{heads}]" for layer in range(4)]) for heads in ("0,1,2,3", "9"))
    arms = {
        "working": working.ablation("heads"),
        "alone": working.alone("heads"),
        "idle": idle.ablation("heads"),
        "mlp": circuit_of(model, ["1.mlp"]).ablation("mlps"),
    }
    result = numlever.eval(model, PROBLEMS, template="bare", max_tokens=4, progress=False, edits=arms)
    verdicts = {name: result.summary[f"eval.{name}.kept"].get("verdict") for name in arms}
    assert verdicts == {"working": "beats control", "alone": "beats control", "idle": "not clear", "mlp": None}
    values = {name: figure["value"] for name, figure in result.summary.items()}
    assert values["eval.working.kept"] < 0.2
    assert values["eval.working.kept_random"] == values["eval.alone.kept"] == values["eval.idle.kept"] == 1
    assert values["eval.mlp.kept_random"] is None
    draws = result.tables["random_circuit_answers"].groupby("edit")["draw"].nunique()
    assert draws.to_dict() == {"working": 5, "alone": 5, "idle": 5}
    with pytest.raises(NumleverError, match="circuit"):
        numlever.eval(adder, PROBLEMS, tokenizer=words, template="bare", edits=arms)
