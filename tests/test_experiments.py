"""The experiments on a model that adds imperfectly, recomputed with the reference loop."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import reference
import tiny
import torch
from sklearn.linear_model import Ridge

import numlever
from numlever import Add, Model, Problem
from numlever.engine.engines import PlainEngine
from numlever.methods import directions
from numlever.methods.clean_run import run_clean
from numlever.methods.dataset import Dataset
from numlever.methods.directions.pca import first_component
from numlever.methods.outcomes import outcome_of
from numlever.methods.patching import Patches
from numlever.methods.probes.scan import Ridge as Penalties
from numlever.methods.search import Grid, Search, Trial, search
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.runs import UnitStore
from numlever.tasks import ARITHMETIC, Wording
from numlever.tasks.answers.rule import INTEGERS


def work_of(model, max_tokens, folder):
    return Work(model, INTEGERS, max_tokens, UnitStore(folder), "", quiet=True)


def answer_of(adder, words, prompt, change=None):
    text = words.decode(reference.generate(adder, words, words(prompt).input_ids, change, 8))
    return int(text) if text.endswith("\n") and text[:-1].isdigit() else None


def as_list(column):
    return [None if pd.isna(value) else int(value) for value in column]


def last_states(adder, words, prompts):
    return torch.stack([reference.forward(adder, words(prompt).input_ids)[1][:, -1] for prompt in prompts])


def test_accuracy_and_digit_errors(study, adder, words):
    answers = study.tables["answers"]
    assert as_list(answers["predicted"][:60]) == [answer_of(adder, words, p) for p in answers["prompt"][:60]]
    assert answers["correct"].tolist() == (answers["predicted"] == answers["a"] + answers["b"]).fillna(False).tolist()
    figure = study.summary["eval.accuracy"]
    assert 0.2 < figure["value"] == answers["correct"].mean() < 0.9
    assert figure["n"] == len(answers)
    aligned = answers[answers["predicted"].astype(str).str.len() == answers["answer"].astype(str).str.len()].dropna()
    errors = study.tables["digit_errors"].set_index(["column", "metric"])["value"]
    units = aligned["predicted"] % 10 != aligned["answer"] % 10
    assert errors[0, "wrong"] == pytest.approx(units.mean())
    assert errors[0, "first_wrong"] == pytest.approx(
        (units & (aligned["predicted"] // 10 == aligned["answer"] // 10)).mean()
    )


def test_outcomes():
    found = [outcome_of(value, 120) for value in (120, 121, 12, 1200, -120, None, 0)]
    assert found == ["right", "wrong digits", "too short", "too long", "wrong sign", "unparsed", "too short"]


def test_meandiff_equals_the_reference_loop(study, adder, words):
    answers, figure = study.tables["answers"], study.summary["steer.meandiff.fixed"]
    layer, strength = figure["setting"]["layer"], figure["setting"]["strength"]
    train, test = (answers[answers["split"] == split] for split in ("train", "test"))
    states, right = (
        last_states(adder, words, train["prompt"])[:, layer],
        torch.tensor(train["correct"].to_numpy()),
    )
    direction = states[right].mean(0) - states[~right].mean(0)
    change = reference.adding({layer: strength * states.norm(dim=1).mean() * direction / direction.norm()}, 5)
    after = np.array(
        [answer_of(adder, words, p, change) == a for p, a in zip(test["prompt"], test["answer"], strict=True)]
    )
    before = test["correct"].to_numpy()
    assert (figure["value"], figure["n"]) == (after[~before].mean(), (~before).sum())
    assert study.summary["steer.meandiff.kept"]["value"] == after[before].mean()
    assert (after != before).any()


def test_the_oracle_fixes_everything_and_the_controls_do_not(study):
    value = {name: figure["value"] for name, figure in study.summary.items()}
    assert value["steer.oracle.fixed"] == value["steer.oracle.kept"] == 1
    assert study.summary["steer.oracle.fixed"]["setting"]["told_answer"]
    assert value["steer.oracle.random_fixed"] < 0.3
    assert value["steer.random.fixed"] == value["steer.meandiff.random_fixed"] < 0.5
    assert (value["steer.meandiff.zero_fixed"], value["steer.meandiff.zero_kept"]) == (0, 1)
    assert any("told the answer" in finding for finding in study.findings)


def test_the_setting_is_the_best_on_validation_and_the_control_gets_the_same_search(study):
    searched = study.tables["fixing"].query("split == 'val' and direction == 'meandiff' and metric == 'fixed'")
    own, control = (searched[searched["arm"] == arm] for arm in ("direction", "random"))
    assert own[["layer", "strength"]].to_numpy().tolist() == control[["layer", "strength"]].to_numpy().tolist()
    (best,) = own[own["chosen"]].itertuples()
    assert best.value == own["value"].max()
    assert study.summary["steer.meandiff.fixed"]["setting"]["layer"] == best.layer


def test_other_test_rows_change_no_layer_or_strength(on_adder, undrawn):
    def settings(seed):
        fixed = [p for p in numlever.data(digits=2, n=400) if p.split != "test"]
        problems = fixed + [p for p in numlever.data(digits=2, n=200, seed=seed) if p.split == "test"]
        summary = on_adder("steer", problems, direction="meandiff,pca,oracle,magnitude", window=2).summary
        return {name: figure.get("setting") for name, figure in summary.items()}

    first = settings(1)
    assert first == settings(2)
    assert first["steer.pca.fixed"]
    assert first["steer.magnitude.larger"]


def use_plain_engine(model, tokenizer):
    return PlainEngine, {"engine": "plain"}


def test_a_planted_lever_is_found(on_adder, adder, words, monkeypatch):
    """The model is given a switch: pushed along one direction at layer 2, its answers all become right."""
    lever, head = torch.zeros(64), adder.lm_head
    lever[0] = 1
    monkeypatch.setattr("numlever.methods.directions.meandiff.vector", lambda *_: lever.numpy())
    monkeypatch.setattr("numlever.model.self_check", use_plain_engine)  # the switch needs whole rows
    seen = {}

    def remember(_, __, kwargs):
        seen["ids"] = kwargs["input_ids"]

    def switch(_, __, logits):
        for row, ids in enumerate(seen["ids"]):
            question, _, written = words.decode(ids).partition("=")
            if seen["pushed"][row] and question.replace("+", "").isdigit():
                right = f"{sum(map(int, question.split('+')))}\n"[len(written) :][:1] or "\n"
                logits[row, -1, words(right).input_ids[0]] += 1000
        return logits

    blocks = reference.blocks(adder)
    hooks = [
        adder.register_forward_pre_hook(remember, with_kwargs=True),
        blocks[2].register_forward_hook(lambda _, __, out: seen.update(before=out[:, -1, 0].clone())),
        blocks[3].register_forward_pre_hook(
            lambda _, args: seen.update(pushed=args[0][:, -1, 0] - seen["before"] > 0.4)
        ),
        head.register_forward_hook(switch),
    ]
    try:
        summary = on_adder("steer", direction="meandiff", n=200, strength=0.5, relative="none").summary
    finally:
        for hook in hooks:
            hook.remove()
    assert summary["steer.meandiff.fixed"]["setting"]["layer"] == 2
    assert summary["steer.meandiff.fixed"]["value"] == summary["steer.meandiff.kept"]["value"] == 1
    assert summary["steer.meandiff.fixed_over_random"]["low"] > 0


def test_pca_is_the_uncentred_first_component_and_adaptive_is_an_upper_bound(full_study):
    value = {name: figure["value"] for name, figure in full_study.summary.items()}
    assert value["steer.adaptive.fixed"] >= value["steer.pca.fixed"]
    assert full_study.summary["steer.adaptive.fixed"]["setting"]["told_answer"]
    assert "steer.meandiff_once.random_fixed" in value
    rng = np.random.default_rng(0)
    right, signal = np.arange(200) < 80, np.eye(16)[3]
    states = rng.normal(size=(200, 16)) + 6 * np.outer(right, signal)
    assert first_component(states[:80], states[80:160]) @ signal > 0.95
    assert first_component(states[80:160], states[:80]) @ signal < -0.95


def test_magnitude_steering_equals_the_reference_loop(on_adder, adder, words):
    result = on_adder("steer", direction="magnitude,null", n=500, window=2, penalty=0.1)
    answers, figure = result.tables["answers"], result.summary["steer.magnitude.larger"]
    train = answers.query("split == 'train' and predicted > 0")
    test = answers.query("split == 'test'").dropna()
    states, setting, vectors = last_states(adder, words, train["prompt"]), figure["setting"], {}
    norms = last_states(adder, words, answers.query("split == 'train'")["prompt"]).norm(dim=2).mean(0)
    for layer in range(setting["layer"], setting["layer"] + 2):
        weight = torch.tensor(
            Ridge(0.1).fit(states[:, layer].double(), np.log2(train["predicted"].to_numpy(float))).coef_
        )
        size = setting["strength"] * (norms[layer] if setting["scale"] == "relative" else 1)
        vectors[layer] = size * (weight / weight.norm()).float()
    after = [answer_of(adder, words, prompt, reference.adding(vectors, 5)) for prompt in test["prompt"]]
    larger = [new is not None and new > old for new, old in zip(after, test["predicted"], strict=True)]
    assert figure["value"] == np.mean(larger) > 0.05
    table = result.tables["resizing"]
    shares = table[table["metric"].isin(["larger", "smaller", "unchanged", "unparsed"])]
    totals = shares.groupby(["direction", "split", "sweep", "layer", "width", "strength", "scale"])["value"].sum()
    np.testing.assert_allclose(totals, 1)
    assert set(table["direction"]) == {"magnitude", "null", "random"}
    assert {-2, 2} <= set(table["strength"])
    assert result.summary["steer.magnitude.zero_unchanged"]["value"] == 1


def test_setting_the_probed_value_moves_the_probe_by_exactly_that_much(adder, words, tmp_path):
    work = work_of(Model(adder, words), 6, tmp_path)
    data = Dataset(ARITHMETIC, numlever.data(digits=2, n=100), Wording("bare"), words)
    direction = directions.magnitude(work, run_clean(work, data, ["last"], [1]), Penalties())
    (edit,), weight = Trial(direction, 1, 1, -1.0, "probed").arm(()), direction.vectors[1]
    assert np.linalg.norm(weight) != pytest.approx(1, abs=0.01)
    assert edit.values.numpy() @ weight == pytest.approx(-1)


def test_patching_equals_the_reference_loop_in_every_cell(on_adder, adder, words):
    problems = [Problem(99, 12), Problem(12, 34), Problem(95, 41), Problem(57, 68)]
    result = on_adder("patch", problems, at="all")
    table = result.tables["patch_answers"]
    assert result.summary["patch.skipped"]["value"] == 0.25  # the first is its own donor
    assert len(table) == 3 * 4 * 6
    places = {"a.digit[0]": 0, "a.digit[1]": 1, "a.after": 2, "b.digit[0]": 3, "b.digit[1]": 4, "last": 5}
    for row in table.itertuples():
        prompt, donor, at = f"{row.a}+{row.b}=", f"99+{row.b}=", places[row.position]
        value = reference.forward(adder, words(donor).input_ids)[1][row.layer, at]
        patched = answer_of(adder, words, prompt, reference.replacing(row.layer, at, value))
        assert as_list([row.predicted]) == [patched]
        if patched is not None:
            clean = answer_of(adder, words, prompt)
            assert row.effect == pytest.approx(abs(patched - clean) / abs(answer_of(adder, words, donor) - clean))
    grid = result.tables["patch"].set_index(["layer", "position", "metric"])["value"]
    assert grid[0, "a.digit[0]", "mean_effect"] == pytest.approx(
        table.query("layer == 0 and position == 'a.digit[0]'")["effect"].mean()
    )
    assert grid[0, "a.digit[0]", "place_value"] == pytest.approx(np.mean([80 / 87, 0, 40 / 42]))
    assert table["effect"].max() > 0.5
    medians = table.query("layer < 3").groupby(["layer", "position"])["effect"].median()
    assert result.summary["patch.median_effect"]["value"] == pytest.approx(medians.max())
    assert result.tables["patch_digits"]["patch"].tolist() == ["none", "full", "a.digit[0]", "a.digit[1]"]


def test_the_default_grid_has_32_rows_and_the_tokens_around_a(on_adder):
    table = on_adder("patch", template="={a}+{b}=").tables["patch_answers"]
    assert table["position"].unique().tolist() == ["a.before", "a.digit[0]", "a.digit[1]", "a.after", "last"]
    assert table["row"].nunique() == 32
    assert table.query("position == 'a.before'")["effect"].eq(0).all()


def test_patches_line_up_by_name_when_the_donor_has_other_tokens(tmp_path):
    words = tiny.tokenizer("irregular")
    hf = tiny.random_model("gpt2", len(words))
    problems, nines = [Problem(123, 45), Problem(7, 45)], [Problem(999, 45), Problem(9, 45)]
    prompts, donors = (Wording("spaced").prompts(each, words) for each in (problems, nines))
    assert len(prompts[0]) != len(donors[0])
    work = work_of(Model(hf, words), 4, tmp_path)
    clean, grid = Patches.of(work, prompts, donors, [0, 3], ["a.digit[2]", "b.last", "last"]).answers(work, prompts)
    for (layer, name), answers in grid.items():
        for prompt, donor, found, plain in zip(prompts, donors, answers.tokens, clean.tokens, strict=True):
            if prompt.find(name) is None:
                assert found == plain
                continue
            value = reference.forward(hf, donor.ids)[1][layer, donor.index(name)]
            assert list(found) == reference.generate(
                hf, words, prompt.ids, reference.replacing(layer, prompt.index(name), value), 4
            )


@pytest.mark.parametrize("family", ["qwen2", "mistral"])
def test_a_model_that_gets_nothing_right_still_gets_a_report_that_says_why(family, words):
    result = numlever.study(tiny.random_model(family), tokenizer=words, n=60, digits=3, max_tokens=6, progress=False)
    assert result.summary["eval.accuracy"]["value"] == 0
    for name in ("probe.correct.auc", "steer.meandiff.fixed", "steer.oracle.kept", "steer.random.kept"):
        assert result.summary[name]["value"] is None
    assert result.summary["steer.oracle.fixed"]["value"] > 0.8
    page = result.report.read_text()
    assert "the model gets no training problem right" in page
    assert "Kept could not be measured" in page


@pytest.mark.parametrize("command", ["study", "patch"])
def test_a_single_problem_is_no_crash(on_adder, command):
    assert on_adder(command, n=1).report.is_file()


def test_a_full_study_repeats_the_paper_for_subtraction(full_study):
    assert set(full_study.tables["sub.answers"]["op"]) == {"sub"}
    for name in ("probe.a.r2", "patch.skipped", "steer.random.larger"):
        assert full_study.summary[f"sub.{name}"]["value"] is not None
    assert set(full_study.tables["probes"].query("arm == 'probe' and kind == 'magnitude'")["penalty"]) == {0.1}
    windows = full_study.tables["resizing"].query("sweep == 'windows'")
    assert set(zip(windows["width"], windows["layer"], strict=True)) == {
        (2, 0),
        (2, 1),
        (2, 2),
        (1, 0),
        (1, 1),
        (1, 2),
        (1, 3),
    }


def test_a_cap_takes_from_every_length_of_a_sorted_file(on_adder):
    problems = sorted(numlever.data(digits="1-2", n=150), key=lambda p: p.digits)
    steered = on_adder("steer", problems, direction="oracle", test_rows=4).tables["fixing_answers"]
    assert sorted(problems[row].digits for row in steered["row"].unique()) == [1, 1, 2, 2]
    patched = on_adder("patch", problems[::-1], test_rows=20).tables["patch_answers"]
    assert {len(str(a)) for a in patched["a"]} == {1, 2}


def test_answers_that_cannot_fit_the_token_limit_are_explained(on_adder):
    assert any("Raise --max-tokens" in finding for finding in on_adder("eval", n=20, max_tokens=3).findings)


def test_the_default_token_limit_leaves_room_for_the_longest_right_answer(on_adder, undrawn):
    result = on_adder("eval", [Problem(10**34, 1), Problem(12, 34)], max_tokens=None)
    assert result.record["settings"]["max_tokens"] == 35 + 4
    assert not any("cannot be written" in finding for finding in result.findings)
    assert on_adder("eval", [Problem(12, 34)], max_tokens=None).record["settings"]["max_tokens"] == 30


def test_a_later_part_of_a_study_says_which_problems_it_uses(on_adder):
    small = {"direction": "oracle", "analysis": "none", "experiments": "patch,steer", "controls": 1}
    findings = on_adder("study", size="full", digits=None, n=30, op="mul", **small).findings
    assert "Patching draws its own problems, of 4 digits." in findings
    assert "Steering to fix draws its own problems, of 5 digits." in findings


def test_each_length_gets_a_digit_probe_that_equals_a_run_on_that_length_alone(on_adder, undrawn):
    short, long = (numlever.data(digits=digits, n=400, split_by="a") for digits in (3, 4))
    table = on_adder("probe", short + long, target="a").tables["probe_by_length"].query("kind == 'digits, one length'")
    alone = [on_adder("probe", own, target="a").summary["probe.a.exact"] for own in (short, long)]
    assert table[["value", "n", "layer"]].to_numpy().tolist() == [
        [f["value"], f["n"], f["setting"]["layer"]] for f in alone
    ]
    assert table["value"].max() > 0


def test_a_sweeps_arms_share_one_pass_and_get_the_answers_of_their_own(adder, words, tmp_path):
    model, problems = Model(adder, words), [p.in_split("test") for p in numlever.data(digits=2, n=30)]
    pushes = 3 * torch.randn(3, model.d_model, generator=torch.Generator().manual_seed(0))
    first, second, third = ((Add(1, push, at="answer"),) for push in pushes)
    pooled, apart = (work_of(model, 6, tmp_path / name) for name in "ab")
    sweep = Sweep(pooled, Dataset(ARITHMETIC, problems, Wording("bare"), words), "test")
    sweep.outcomes("", [first, second])
    for arm, passes in ((first, 1), (second, 1), (third, 2)):
        (outcome,) = sweep.outcomes("", [tuple(map(replace, arm))])  # an equal arm, and not the same object
        assert [outcome.clean, outcome.edited] == apart.generate("", sweep.data.prompts, [(), arm])
        assert outcome.edited != outcome.clean
        assert len(list((tmp_path / "a").iterdir())) == passes


def test_a_search_chooses_only_among_its_own_trials():
    direction = directions.Direction("any", range(16), lambda layer, size: Add(layer, [size]))
    sweep = SimpleNamespace(rows=[], outcomes=lambda label, arms: [edit.site.layer for (edit,) in arms])
    falling = Search(direction, Grid(((1.0, "absolute"),), 4), lambda layer: -layer)
    peaked = replace(falling, score=lambda layer: {0: 9, 14: 1}.get(layer, 0))
    found = search(sweep, {"falling": falling, "peaked": peaked})
    assert found["falling"].best().layer == 0
    assert found["peaked"].best().layer == 14  # its coarse grid and its neighbours never reach 0
