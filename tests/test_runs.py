import json
import os
import random
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

import numlever
from numlever import NumleverError, Problem, Result
from numlever.engine.batching import pack
from numlever.framework.distinct import distinct_rows
from numlever.methods.dataset import Dataset
from numlever.methods.sweep import Sweep
from numlever.methods.units import Unit
from numlever.methods.work import Work
from numlever.runs import RunResults, UnitStore, digest
from numlever.runs.tables import frame, read_table, write_table
from numlever.tasks import ARITHMETIC, Wording
from numlever.tasks.answers.rule import INTEGERS

STORED = Path(__file__).parent / "stored/version1/run"


def assert_same_tables(first, second):
    assert first.summary == second.summary
    assert first.tables.keys() == second.tables.keys()
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name])


def test_after_ctrl_c_the_same_command_goes_on_from_where_it_stopped(on_adder, computed, undrawn):
    sizes = {"n": 200, "layers": "2-3", "fit_steps": 2, "search_rows": 8}
    whole = on_adder("study", out="whole", **sizes)
    for more in (1, len(computed) - 2):  # after the first unit, and before the last
        computed[:] = [more]
        with pytest.raises(KeyboardInterrupt):
            on_adder("study", out="broken", **sizes)
        with pytest.raises(NumleverError, match="not finished"):
            Result.load("broken")
    computed.clear()
    assert_same_tables(on_adder("study", out="broken", **sizes), whole)
    assert len(computed) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda _: b""]
)
def test_a_damaged_unit_is_noticed_and_computed_again(on_adder, computed, damage):
    first = on_adder("eval", n=50)
    path = sorted((first.folder / "units").iterdir())[0]
    path.write_bytes(damage(path.read_bytes()))
    computed.clear()
    assert_same_tables(on_adder("eval", n=50), first)
    assert len(computed) == 1


def nudged(hf):
    with torch.no_grad():
        hf.model.layers[2].mlp.up_proj.weight[7, 3] += 0.01
    return hf


def hooked(hf):
    hf.model.layers[0].register_forward_hook(lambda _, __, output: 2 * output)
    return hf


@pytest.mark.parametrize(
    ("alter", "settings", "misses"),
    [
        (lambda hf: hf, {}, False),
        (lambda hf: hf, {"template": "spaced"}, True),
        (lambda hf: hf, {"max_tokens": 3}, True),
        (lambda hf: hf, {"data": "other.jsonl"}, True),
        (lambda hf: hf.bfloat16(), {}, True),
        (nudged, {}, True),
        (hooked, {}, True),
        (lambda hf: tiny.random_model(rms_norm_eps=0.1), {}, True),
    ],
)
def test_any_change_misses_the_stored_units(words, computed, tmp_path, alter, settings, misses):
    for name, b in (("mine", 2), ("other", 3)):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"a": 1, "op": "add", "b": b}))
    usual = {"tokenizer": words, "data": "mine.jsonl", "max_tokens": 2, "progress": False}
    numlever.eval(tiny.random_model(), out="first", **usual)
    shutil.copytree("first/units", "second/units")
    computed.clear()
    numlever.eval(alter(tiny.random_model()), out="second", **usual | settings)
    assert bool(computed) == misses
    if misses:
        with pytest.raises(NumleverError, match="holds another run"):
            numlever.eval(alter(tiny.random_model()), out="first", **usual | settings)


def test_a_folder_with_another_run_or_other_files_is_left_alone(on_adder, tmp_path):
    on_adder("eval", n=20, out="run")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/report.html").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(NumleverError, match="its n is 20, and this one's is 30"):
        on_adder("eval", n=30, out="run")
    with pytest.raises(NumleverError, match="holds other files"):
        on_adder("eval", n=20, out="papers")
    with pytest.raises(NumleverError, match="is a file"):
        on_adder("eval", n=20, out="papers/report.html")
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_mistake_does_not_claim_the_folder(on_adder):
    with pytest.raises(NumleverError, match="no position"):
        on_adder("probe", n=50, at="b.digit[7]", out="run")
    assert on_adder("probe", n=50, at="b.digit[1]", out="run").report.is_file()


def test_a_folder_in_use_is_refused(on_adder):
    def meanwhile(finding):
        with pytest.raises(NumleverError, match=rf"Another numlever process \(pid {os.getpid()} on"):
            on_adder("eval", n=20, out="run")
        tries.append(finding)

    tries = []
    on_adder("eval", n=20, out="run", on_finding=meanwhile)
    assert tries


def test_the_batch_layout_is_kept_and_reused(on_adder, computed, monkeypatch):
    monkeypatch.setattr("numlever.engine.runner.lanes_that_fit", lambda *_: 16)
    assert on_adder("eval", n=50).record["batch"] == 16
    monkeypatch.setattr("numlever.engine.runner.lanes_that_fit", lambda *_: 64)
    computed.clear()
    assert on_adder("eval", n=50).record["batch"] == 16
    assert not computed


def test_an_edit_is_compared_with_the_clean_arm_of_its_own_pass(on_adder, words, monkeypatch, undrawn):
    run, again, letter = Unit.run, {}, words("x").input_ids[0]

    def unsteady(unit, *rest):
        """In a batch of several arms, all of them write something else for an even a."""
        arrays = run(unit, *rest)
        for row, prompt in enumerate(unit.prompts if len(unit.arms) > 1 else ()):
            again[prompt.ids] = int(words.decode(prompt.ids[:2])) % 2 == 0
            if again[prompt.ids]:
                arrays["tokens"][unit.wanted[:, row] > 0, row, 0] = letter
        return arrays

    monkeypatch.setattr(Unit, "run", unsteady)
    result = on_adder("steer", n=300, direction="meandiff", layers="2-3")
    test = result.tables["answers"].query("split == 'test'")
    assert test.query("a % 2 == 0")["correct"].any()
    kept, fixed = (result.summary[f"steer.meandiff.zero_{name}"] for name in ("kept", "fixed"))
    assert (kept["value"], kept["n"], fixed["value"]) == (1, test.query("a % 2 == 1")["correct"].sum(), 0)
    disagreement = result.summary["eval.disagreement"]
    assert (disagreement["value"], disagreement["n"]) == (np.mean(list(again.values())), len(again))
    assert "eval.disagreement" not in on_adder("eval", n=20).summary  # it has one pass


def test_outcomes_of_two_passes_share_their_clean_answers(adder, words, monkeypatch, tmp_path):
    run, lanes, letter = Unit.run, [], words("x").input_ids[0]

    def unsteady(unit, *rest):
        """With three arms in the batch, all of them write something else for an even a."""
        arrays = run(unit, *rest)
        lanes.append(unit.wanted.sum())
        for row, prompt in enumerate(unit.prompts if len(unit.arms) == 3 else ()):
            if int(words.decode(prompt.ids[:2])) % 2 == 0:
                arrays["tokens"][:, row, 0] = letter
        return arrays

    monkeypatch.setattr(Unit, "run", unsteady)
    model = numlever.Model(adder, words)
    data = Dataset(ARITHMETIC, [Problem(a, 20, split="test") for a in range(30, 40)], Wording("bare"), words)
    sweep = Sweep(Work(model, INTEGERS, 6, UnitStore(tmp_path), "adder", quiet=True), data, "test")
    idle = [(numlever.Add(layer, torch.zeros(model.d_model)),) for layer in range(3)]
    sweep.outcomes("", idle[:1])
    sweep.outcomes("", idle[1:])
    lanes.clear()
    outcomes = sweep.outcomes("", idle)
    assert sum(lanes) == 4 * 5  # only the disputed rows run again
    assert all(outcome.edited == outcome.clean == outcomes[0].clean for outcome in outcomes)


def test_in_16_bits_strength_zero_keeps_the_true_answers_that_the_clean_arm_has(adder_folder, undrawn):
    options = {"template": "bare", "digits": 2, "n": 300, "max_tokens": 6, "progress": False}
    result = numlever.steer(adder_folder, dtype="bfloat16", direction="meandiff", **options)
    assert result.record["dtype"] == "bfloat16"
    assert result.summary["eval.disagreement"]["value"] < 0.1
    zero = result.tables["fixing_answers"].query("arm == 'zero'").fillna(-1)
    right = zero[zero["plain"] == zero["answer"]]
    kept = result.summary["steer.meandiff.zero_kept"]
    assert (kept["value"], kept["n"]) == ((right["predicted"] == right["answer"]).mean(), len(right))
    assert kept["value"] > 0.9


def test_large_states_survive_storage(tmp_path):
    states = np.array([[1e5, -3e38, 1e-30]], dtype=np.float32)
    UnitStore(tmp_path).put("key", {"states": states})
    assert np.array_equal(UnitStore(tmp_path).get("key", dict)["states"], states)


@pytest.mark.parametrize("value", [2**53 + 1, -(2**63), 10**40 + 1, 10**90 + 1])
def test_integers_stay_exact_beside_nulls(tmp_path, value):
    write_table(tmp_path / "t.parquet", frame([{"predicted": value}, {"predicted": None}, {"predicted": 7}]))
    column = read_table(tmp_path / "t.parquet")["predicted"]
    assert (int(column[0]), pd.isna(column[1]), int(column[2])) == (value, True, 7)
    assert int(pd.read_parquet(tmp_path / "t.parquet")["predicted"][0]) == value


def test_long_operands_stay_exact_through_a_run(on_adder):
    answers = on_adder("eval", [Problem(10**30 + 1, 2), Problem(3, 4)]).tables["answers"]
    assert answers["answer"].tolist() == [10**30 + 3, 7]


def test_the_folder_holds_what_the_manual_says_and_no_pickle(study):
    assert {path.suffix for path in study.folder.rglob("[!.]*.*")} == {
        ".json",
        ".parquet",
        ".safetensors",
        ".html",
    }
    assert {"prompt", "text", "answer", "predicted", "correct"} <= set(study.tables["answers"])
    assert all({"value", "low", "high", "n"} <= figure.keys() for figure in study.summary.values())
    names = ["eval.accuracy", "probe.a.exact", "probe.correct.auc", "probe.correct.auc_operands_only"]
    names += [f"probe.{x}.{metric}" for x in ("a", "b", "output") for metric in ("r2", "r2_length_only", "aacc")]
    names += [f"steer.{x}.{metric}" for x in ("meandiff", "random", "oracle") for metric in ("fixed", "kept")]
    assert set(names) <= study.summary.keys()
    assert (study.record["format_version"], study.record["dtype"], study.record["command"]) == (
        2,
        "float32",
        "study",
    )


def test_a_newer_format_is_refused(study, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(study.record | {"format_version": 3}))
    with pytest.raises(NumleverError, match="Upgrade numlever"):
        numlever.report(tmp_path)


def test_one_busy_row_does_not_make_every_unit_small():
    lanes = np.array([90, *[2] * 100, 500])
    assert [len(part) for part in pack(np.arange(102), lanes, 64, 100)] == [6, 50, 45, 1]
    assert [part.tolist() for part in pack(np.arange(7)[::-1], np.ones(7), 6, 100)] == [[6, 5, 4, 3], [2, 1, 0]]


def test_a_flipped_bit_in_any_result_is_named_and_the_same_command_mends_it(on_adder, computed, undrawn):
    whole, rng = on_adder("eval", n=20, out="run"), random.Random(0)
    computed.clear()
    for path in (*Path("run").glob("*.json"), *Path("run/tables").iterdir()):
        content = path.read_bytes()
        for _ in range(30):
            place, flipped = rng.randrange(len(content)), bytearray(content)
            flipped[place] ^= 1 << rng.randrange(8)
            path.write_bytes(flipped)
            with pytest.raises(NumleverError, match=path.name):
                RunResults.load(whole.folder)
        assert_same_tables(on_adder("eval", n=20, out="run"), whole)
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"layers": 4', '"layers": 5'))
    assert on_adder("eval", n=20, out="run").record == whole.record
    assert not computed


@pytest.mark.parametrize(
    ("lost", "cause"),
    [("tables", "tables/answers.parquet is missing"), ("checksums.json", "checksums.json is missing")],
)
def test_a_lost_file_is_named(study, lost, cause):
    shutil.copytree(study.folder, "run", ignore=shutil.ignore_patterns("units", lost))
    with pytest.raises(NumleverError, match=cause):
        numlever.report("run")


def test_a_run_of_format_1_without_its_tables_or_any_column_is_named_as_damaged():
    run = shutil.copytree(STORED, Path("run"), ignore=shutil.ignore_patterns("*.parquet"))
    with pytest.raises(NumleverError, match="tables/ is missing"):
        numlever.report(run)
    for path in STORED.glob("tables/*"):
        table = pd.read_parquet(path).head(1)
        for column in table:
            table.drop(columns=column).to_parquet(run / "tables" / path.name)
            with pytest.raises(NumleverError, match=f"{path.name} is damaged: it has no column"):
                numlever.report(run)
        (run / "tables" / path.name).unlink()


def test_without_run_json_a_folder_takes_only_its_own_run_again(on_adder, undrawn):
    whole = on_adder("eval", n=20, out="run")
    Path("run/run.json").unlink()
    with pytest.raises(NumleverError, match="no readable run.json"):
        on_adder("probe", n=20, out="run")
    with pytest.raises(NumleverError, match="holds a single run"):
        on_adder("eval", n=20, seeds="0-1", out="run")
    shutil.copy(STORED / "tables/map.parquet", "run/tables")
    assert_same_tables(on_adder("eval", n=20, out="run"), whole)


def test_going_on_removes_results_that_are_no_longer_given_and_nothing_outside(on_adder, undrawn):
    results = RunResults.load(on_adder("eval", n=20, out="run").folder)
    del results.tables["outcomes"]
    results.save()
    assert not Path("run/tables/outcomes.parquet").exists()
    Path("mine.safetensors").touch()
    theirs = {"run": "", "files": {"../mine.safetensors": ""}}
    Path("run/checksums.json").write_text(json.dumps(theirs | {"checksum": digest(theirs)}))
    results.save()
    assert Path("mine.safetensors").exists()


def test_a_finished_run_drops_its_largest_units_and_still_gives_the_same(on_adder, computed, monkeypatch, undrawn):
    def size():
        return sum(path.stat().st_size for path in Path("run/units").iterdir())

    monkeypatch.setattr("numlever.runs.run.KEPT_BYTES", 1e5)
    options, said = {"n": 200, "direction": "meandiff", "layers": "1", "out": "run"}, []
    first, total = on_adder("steer", **options), len(computed)
    assert 0 < size() <= 1e5 and first.record["units_dropped"]
    computed.clear()
    assert_same_tables(on_adder("steer", on_finding=said.append, **options), first)
    assert (computed, said) == ([], first.findings)
    for change in (
        Path("run/directions/meandiff.safetensors").unlink,
        lambda: monkeypatch.setattr("numlever.api.running.hash_of_code", lambda *_: "a later release"),
    ):
        change()
        computed.clear()
        assert_same_tables(on_adder("steer", **options), first)
        assert 0 < len(computed) < total and size() <= 1e5


def test_a_trimmed_run_with_a_users_function_is_worked_out_again(on_adder, monkeypatch, undrawn):
    monkeypatch.setattr("numlever.runs.run.KEPT_BYTES", 0)
    options, donor = {"n": 8, "layers": "0", "at": "a.last", "donor": lambda a: donor, "out": "run"}, {"a": 99}
    first = on_adder("patch", **options)
    donor["a"] = 11
    assert on_adder("patch", **options).summary != first.summary


def test_repeats_count_once_and_no_problem_is_tested_on_after_training(on_adder, undrawn):
    result = on_adder("eval", [Problem(12, 30)] * 60)
    assert result.summary["eval.accuracy"]["n"] == 1
    assert "59 of 60 rows repeat another, and each problem counts once." in result.findings
    everywhere = [p.in_split(split) for split in ("test", "val", "train") for p in numlever.data(digits=2, n=40)]
    result = on_adder("probe", everywhere, target="correct")
    assert result.summary["probe.correct.auc"]["value"] is None
    assert "40 val and 40 test rows are left out" in " ".join(result.findings)
    result = on_adder("eval", everywhere, split_by="a")  # the given splits are not used
    assert result.summary["eval.accuracy"]["n"] == 40
    assert "overlap" not in " ".join(result.findings)


def test_a_problem_in_another_form_is_kept_and_reported_if_it_crosses_splits():
    first, worded = Problem(1, 2, "add", "train"), Problem(1, 2, "add", "train", "Add {a} and {b}: ")
    assert distinct_rows([first, worded, Problem(2, 1, "sub", "test")], True) == ([0, 1, 2], [])
    rows, (remark,) = distinct_rows([first, worded.in_split("val"), Problem(2, 1, "add", "test")], True)
    assert rows == [0, 1, 2] and "2 validation or test problems are in an earlier split" in remark
    task = numlever.Task(
        "t", "{x}{y}", {"x": range(9), "y": range(9)}, answer=lambda x, y: x, split_key=lambda x, y: {x, y}
    )
    own = [task.problem(x=x, y=y).in_split(split) for x, y, split in ((0, 8, "val"), (0, 8, "train"), (8, 0, "test"))]
    rows, remarks = distinct_rows(own, True)
    assert (rows, len(remarks)) == ([1, 2], 2)


def test_a_problem_may_be_patched_again_from_another_donor(on_adder, undrawn):
    donors = [Problem(77, 30), Problem(77, 30), Problem(55, 30)]
    result = on_adder("patch", [Problem(12, 30)] * 3, donor=donors, layers="0", at="a.last")
    assert result.summary["patch.skipped"]["n"] == result.tables["patch_answers"]["donor"].nunique() == 2


def test_a_study_of_few_problems_with_negative_answers_is_drawn_and_claims_nothing(on_adder):
    problems = [Problem(10 + k, 60 + 3 * k, "sub", ["train", "train", "val", "test"][k % 4]) for k in range(12)]
    result = on_adder("study", problems, experiments="steer,map", layers="3", out="run")
    assert result.summary["steer.oracle.fixed"]["n"] == 3
    assert "lever" not in [figure.get("verdict") for figure in result.summary.values()]
    assert numlever.report([result, "run"], out="both.html").is_file()
    for nothing in ([], [7], None):
        with pytest.raises(NumleverError, match="Name the folder of each run"):
            numlever.report(nothing)


@pytest.fixture
def bare(monkeypatch):
    """numlever, imported anew where only what computing needs is installed."""

    def loaded():
        return [name for name in sys.modules if name.partition(".")[0] == "numlever"]

    for name in loaded():
        monkeypatch.delitem(sys.modules, name)
    for name in ("altair", "vl_convert", "ray", "pydantic", "python_calamine"):
        monkeypatch.setitem(sys.modules, name, None)
    yield import_module("numlever")
    for name in loaded():
        del sys.modules[name]


def test_computing_needs_no_chart_library_and_says_how_to_draw_elsewhere(bare, adder_folder):
    small = {"template": "bare", "digits": 2, "n": 30, "max_tokens": 5}
    assert "a.last" in repr(bare.inspect(adder_folder))
    result = bare.study(adder_folder, out="my run", layers="1", experiments="probe,steer", progress=False, **small)
    assert result.report is None and result.findings
    assert result.in_short[-1].endswith("numlever report 'my run'")
    both = bare.eval(adder_folder, out="both", seeds="0-1", progress=False, **small)
    assert both.report is None and both.in_short[-1].endswith("numlever report both/seed-0 both/seed-1")
    with pytest.raises(bare.NumleverError, match="No report was drawn"):
        bare.report("my run")
    Path("study.toml").write_text("n = 10")
    with pytest.raises(bare.NumleverError, match="pip install pydantic"):
        bare.eval(adder_folder, config="study.toml")


def test_many_digits_of_a_few_problems_give_no_verdict(on_adder, study, undrawn):
    assert study.summary["map.answer_digit.steerable"]["verdict"] == "lever"
    drawn = numlever.data(digits=2)
    few = [p for p in drawn if p.split != "test"] + [p for p in drawn if p.split == "test"][:9]
    summary = on_adder("map", few, layers="3").summary
    assert summary["map.answer_digit.over_random"]["low"] > 0.05  # by its digits alone, it would pass
    assert summary["map.answer_digit.steerable"]["reason"] == "its cases come from too few problems to tell"


def test_a_command_that_rewords_keeps_a_problem_in_one_split_whatever_its_wording():
    trained = Problem(12, 34, split="train")
    problems = [trained, replace(trained, question="Add 12 and 34."), Problem(12, 34, "add", "test", "12 plus 34?")]
    assert distinct_rows(problems, True)[0] == [0, 1, 2]
    rows, (remark,) = distinct_rows(problems, True, is_reworded=True)
    assert rows == [0, 1]
    assert "1 test rows are left out" in remark


def test_a_cluster_gets_the_token_limit_that_the_work_has_now(adder, words):
    model, limits = numlever.Model(adder, words), []

    def elsewhere(jobs, stop):
        limits.append(stop[0])
        return ((key, job.compute(model, model.stop_rule(*stop))) for key, job in jobs)

    work = replace(Work(model, INTEGERS, 1, UnitStore(Path("units")), "model", True, elsewhere), max_tokens=3)
    (answers,) = work.generate("", Wording("bare").prompts([numlever.Problem(12, 34)], words), [()])
    assert limits == [3] and len(answers.tokens[0]) == 3


def test_a_changed_fitted_file_makes_a_finished_run_unfinished(on_adder, undrawn):
    folder = on_adder("probe", target="a", n=100, layers=1).folder
    name, results = "probes/a.magnitude.safetensors", RunResults.load(folder)
    probe = numlever.Probe.load(folder / name)
    results.add_fitted(name, probe)
    assert Result.load(folder).summary
    results.add_fitted(name, replace(probe, layer=2))
    with pytest.raises(NumleverError, match="not finished"):
        Result.load(folder)
