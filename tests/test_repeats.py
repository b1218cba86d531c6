"""One job over several seeds, templates and models."""

import json
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats
from test_cli import SMALL, run

import numlever
from numlever import NumleverError
from numlever.api.arguments import settle
from numlever.api.seeds import over_seeds
from numlever.api.series import Series
from numlever.api.subjects import subjects_of
from numlever.engine import loading
from numlever.methods.stats import rate

TEXT = "={a},+{b}="


def test_seeds_give_the_mean_and_spread_of_lone_runs_and_resume(on_adder, computed):
    result = on_adder("eval", n=100, seeds="0-1,5")
    lone = [on_adder("eval", n=100, seed=seed) for seed in (0, 1, 5)]
    values, figure = [each.summary["eval.accuracy"]["value"] for each in lone], result.summary["eval.accuracy"]
    assert (figure["values"], figure["n"]) == (values, 3)
    assert (figure["value"], figure["spread"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    interval = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    assert [figure["low"], figure["high"]] == pytest.approx(np.clip(interval, 0, 1))
    own = numlever.Result.load(result.folder / "seed-5")
    assert (own.summary, own.record["identity"]) == (lone[2].summary, lone[2].record["identity"])
    pd.testing.assert_frame_equal(own.tables["answers"], lone[2].tables["answers"])
    assert json.loads((result.folder / "summary.json").read_text()) == result.summary
    assert pd.read_parquet(result.folder / "tables/seeds.parquet")["seed_5"][0] == values[2]
    assert "eval.accuracy  {value:.3f} ± {spread:.3f} ({low:.3f} to {high:.3f})".format(**figure) in result.in_short
    computed.clear()
    first = on_adder("eval", n=100, seeds=0)
    assert (first.folder, first.summary["eval.accuracy"]["low"], computed) == (result.folder, None, [])


def test_seeds_on_one_list_cover_the_sampling_of_its_problems(on_adder, undrawn):
    problems = numlever.data(digits=2, n=50)
    alone = on_adder("eval", problems).summary["eval.accuracy"]
    joined = on_adder("eval", problems, seeds="0-1").summary["eval.accuracy"]
    assert joined["spread"] == 0
    assert (joined["low"], joined["high"]) == pytest.approx((alone["low"], alone["high"]))


def test_seeds_that_must_share_a_small_tasks_test_problems_do_not_narrow_their_interval(adder, words, undrawn):
    task = numlever.Task("few", "{a}+{b}=", {"a": range(10, 30), "b": range(10, 20)}, answer=lambda a, b: a + b)
    result = numlever.eval(adder, tokenizer=words, task=task, n=200, seeds="0-2", max_tokens=4, progress=False)
    joined, alone = (run.summary["eval.accuracy"] for run in (result, numlever.Result.load(result.folder / "seed-0")))
    assert (joined["low"], joined["high"]) == pytest.approx((alone["low"], alone["high"]))


@pytest.mark.parametrize(
    ("command", "settings", "shared"),
    [("study", {"experiments": "probe,encoding"}, "encoding."), ("probe", {"digits": 3, "split_by": "a"}, "probe.a.")],
)
def test_only_the_figures_whose_samples_meet_count_as_shared(adder_folder, command, settings, shared):
    request = settle(command, None, settings)
    subjects = subjects_of([(adder_folder, None)], [request.settings.prompt.template], (0, 1))
    shares = Series(request, subjects, None)._shared_problems()
    assert shares[shared] > 0.8 and not {"", "eval.", "probe."} & set(shares)


@pytest.mark.parametrize("taken", [200, 100])
def test_the_interval_covers_the_true_rate_when_seeds_take_from_one_file(taken):
    rng = np.random.default_rng(0)
    covered, covered_by_spread_alone = [], []
    for _ in range(300):
        file = rng.random(200) < 0.4
        seeds = [{"x": rate(rng.permutation(file)[:taken]).as_entry()} for _ in range(8)]
        for shared, results in ((taken / 200, covered), (0, covered_by_spread_alone)):
            figure = over_seeds(seeds, {"": shared})["x"]
            results.append(figure["low"] <= 0.4 <= figure["high"])
    assert 0.92 <= np.mean(covered) <= 0.995
    assert np.mean(covered_by_spread_alone) < 0.85


def test_no_interval_over_seeds_has_zero_width():
    perfect = over_seeds([{"eval.accuracy": rate([True] * 50).as_entry()}] * 3)["eval.accuracy"]
    assert 0.9 < perfect["low"] < perfect["high"] == 1
    for shared in (0, 1):
        assert over_seeds([{"x": {"value": 3, "low": None, "high": None}}] * 3, {"": shared})["x"]["low"] is None


def test_an_interval_over_seeds_stays_within_the_bounds_that_its_metric_declares():
    def interval(name, *figures):
        joined = over_seeds([{name: figure} for figure in figures])[name]
        return joined["low"], joined["high"]

    shares = [rate(np.arange(200) < count).as_entry() for count in (60, 180)]
    assert interval("sub.steer.pca.random_kept", *shares) == (0, 1)
    assert interval("map.carry.steerable", *shares) == (0, 1)
    assert interval("repair.vector.gain", *shares) == (-1, 1)
    assert interval("patch.mean_effect", *({"value": value, "bounds": [-1, 1]} for value in (0.3, 0.9))) == (-1, 1)
    low, high = interval("circuit.carry.heads_restored", {"value": 0.3}, {"value": 0.9})
    assert low < 0 and high > 1


def test_a_comparison_with_controls_stands_only_if_every_seed_gives_it():
    def joined(*verdicts):
        seeds = [{"x": {"value": 1, "verdict": verdict, "control": control}} for verdict, control in verdicts]
        return over_seeds(seeds)["x"]

    agreed = joined(("beats control", "shuffled"), ("beats control", "problem only"))
    assert (agreed["verdict"], agreed["control"]) == ("beats control", "shuffled; problem only")
    for other in ("not clear", "below control", "too few cases"):
        split = joined(("beats control", "shuffled"), (other, "shuffled"))
        assert (split["verdict"], split["reason"]) == ("not clear", "the seeds disagree")


def test_further_seeds_join_a_folder_only_with_the_same_settings(on_adder, words, undrawn):
    def parser(offset):
        return lambda text: int(text) + offset

    usual = {"n": 10, "parse": parser(0), "out": "series"}
    on_adder("eval", seeds="0-1", **usual)
    before = {path: path.read_bytes() for path in Path("series").rglob("*") if path.is_file()}
    for change, cause in (
        ({"digits": 3}, "its digits is"),
        ({"template": "spaced"}, "its template is"),
        ({"template": ["bare", "spaced"]}, "other models or templates"),
        ({"parse": parser(1)}, "the parser with its constants"),
    ):
        with pytest.raises(NumleverError, match=cause):
            on_adder("eval", seeds="2-3", **usual | change)
    with pytest.raises(NumleverError, match="hash of the given problems"):
        on_adder("eval", numlever.data(digits=2, n=20), seeds="2-3", digits=2, **usual)
    with pytest.raises(NumleverError, match="holds another run"):
        options = {"template": "bare", "max_tokens": 8, "digits": 2, "tokenizer": words}
        numlever.eval(tiny.random_model(), seeds="2-3", **options, **usual)
    assert before == {path: path.read_bytes() for path in Path("series").rglob("*") if path.is_file()}
    assert on_adder("eval", seeds="0-2", **usual).summary["eval.accuracy"]["n"] == 3


def test_a_levers_verdict_needs_every_seed():
    lever, none = ({"x": {"value": 1, "verdict": verdict}} for verdict in ("lever", "no lever"))
    assert over_seeds([lever, lever])["x"]["verdict"] == "lever"
    assert over_seeds([lever, {}])["x"]["verdict"] == "not tested"
    split = over_seeds([lever, none, lever])["x"]
    assert split["verdicts"] == {"lever": 2, "no lever": 1}
    assert (split["verdict"], split["reason"]) == ("not tested", "the seeds disagree")


def test_templates_are_compared_in_one_table(adder_folder):
    done = run("eval", adder_folder, *SMALL, "--template", TEXT, "--out", "both", "--json")
    lone = json.loads(run("eval", adder_folder, *SMALL[2:], "--template", TEXT, "--json").stdout)
    assert json.loads(done.stdout) == {"bare": numlever.Result.load("both/bare").summary, "template-2": lone}
    table = pd.read_csv("both/tables/templates.csv").query("figure == 'eval.accuracy'")
    assert table["text"].tolist() == ["bare", f"'{TEXT}"]
    assert table.iloc[1][["value", "low", "high", "n"]].to_dict() == pytest.approx(lone["eval.accuracy"])
    assert f"template-2 is {TEXT!r}" in done.stderr


def test_each_model_is_loaded_once_and_freed_before_the_next(adder_folder, monkeypatch):
    loaded, load = [], loading.load_weights

    def watching(*arguments):
        assert all(earlier() is None for earlier in loaded)
        found = load(*arguments)
        loaded.append(weakref.ref(found[0]))
        return found

    monkeypatch.setattr(loading, "load_weights", watching)
    for name in "xy":
        Path(name).symlink_to(adder_folder)
    Path("s.toml").write_text('models = ["x", "y"]\ntemplate = ["bare", "spaced"]\nseeds = [1, 2]\nn = 10\ndigits = 2')
    result = numlever.eval(config="s.toml", max_tokens=4, progress=False)
    assert len(loaded) == 2
    assert list(result.summary) == ["x_bare", "x_spaced", "y_bare", "y_spaced"]
    assert result.tables["templates"].query("figure == 'eval.accuracy'")["n"].tolist() == [2] * 4
    assert Path("runs/eval-s/y_spaced_seed-2/report.html").is_file()
    assert list(numlever.eval("x", config="s.toml", seed=7, dry_run=True).summary) == ["bare", "spaced"]


def test_a_shared_model_keeps_its_revision(adder_folder, monkeypatch):
    monkeypatch.setattr(loading, "unpack", lambda source, _, __, real=loading.unpack: real(source, None, plain))
    plain = numlever.settings.LoadingSettings()  # so that a folder stands in for a hub name
    numlever.eval(adder_folder, revision="step1", seeds=[3], n=10, digits=2, max_tokens=4, out="o", progress=False)
    record = numlever.Result.load("o/seed-3").record
    assert record["settings"]["revision"] == record["model"]["revision"] == "step1"


def test_a_dry_run_prices_every_seed_and_writes_nothing(adder_folder):
    printed = json.loads(run("probe", adder_folder, *SMALL, "--seeds", "0,1", "--dry-run", "--json").stdout)
    assert {row["run"] for row in printed["work"]} == {"seed-0", "seed-1"}
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": "0-4", "seed": 0}, "Leave one out"),
        ({"seeds": "0-999999999"}, "more than 100"),
        ({"seeds": "0-60,100-160"}, "more than 100"),
        ({"seeds": "4-0"}, "rising ranges"),
        ({"template": []}, "is empty"),
        ({"template": ["bare", "{a}-{b}="]}, "would be scored"),
    ],
)
def test_a_mistake_is_found_before_any_work(on_adder, options, cause):
    with pytest.raises(NumleverError, match=cause):
        on_adder("eval", **options)
    assert not list(Path().iterdir())


def test_a_single_runs_folder_is_not_written_over(on_adder):
    Path("run.json").write_text("{}")
    with pytest.raises(NumleverError, match="holds a single run"):
        on_adder("eval", seeds="0-1", out=".")


@pytest.mark.parametrize("command", [["ask", "1 + 2", "--model"], ["inspect"]])
def test_commands_that_make_no_run_take_one_template(adder_folder, command):
    done = run(*command, adder_folder, "--template", "bare", "--template", "spaced")
    assert done.exit_code == 2
    assert "takes one --template" in done.stderr


def test_a_command_that_makes_no_run_takes_one_template():
    with pytest.raises(numlever.NumleverError, match="takes one value"):
        numlever.ask("1 + 2", "no-model", template=["bare", "spaced"])
