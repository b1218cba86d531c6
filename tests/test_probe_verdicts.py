"""Probes are scored on unseen values, and each of their verdicts has a null and a planted effect."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import numlever
from numlever import NumleverError, Probe, Problem, Task
from numlever.experiments.eval.carry_law_fit import fit_law
from numlever.experiments.probe.error_probe import CONTROLS, judge
from numlever.experiments.probe.headlines import headlines, remarks
from numlever.experiments.probe.leads import lead_over
from numlever.experiments.registry import combined_view
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Digits, Magnitude
from numlever.methods.probes.baselines import from_best_features, from_features
from numlever.methods.probes.features import Shown
from numlever.methods.probes.fitting import ProbeFit, score
from numlever.methods.probes.scan import Reading
from numlever.methods.probes.targets import Target, named_target, problem_target
from numlever.methods.stats import auc
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, NOT_TESTED
from numlever.reporting.findings import findings
from numlever.runs import RunResults
from numlever.tasks import ARITHMETIC, Wording
from numlever.tasks.builtin.sums import potential

pytestmark = pytest.mark.usefixtures("all_undrawn")
STORED = Path(__file__).parent / "stored"
QUIET = {"progress": False, "max_tokens": 6}


@pytest.fixture(scope="module")
def untrained(words):
    return numlever.Model(tiny.random_model(hidden_size=64), words)


def verdicts(result):
    return {name: figure["verdict"] for name, figure in result.summary.items() if "verdict" in figure}


def test_an_operand_is_scored_on_the_test_values_that_training_lacks(untrained):
    problems = numlever.data(digits=3)
    result = numlever.probe(
        untrained, problems, target="a", template="bare", layers=0, analysis="exact,mlp,transfer", **QUIET
    )
    trained = {problem.a for problem in problems if problem.split == "train"}
    train = [problem for problem in problems if problem.split == "train"]
    unseen = [problem for problem in problems if problem.split == "test" and problem.a not in trained]
    assert 30 <= len(unseen) < 180
    for name in ("r2", "r2_control", "r2_length_only", "aacc", "mse_mlp", "exact", "exact_circular"):
        figure = result.summary[f"probe.a.{name}"]
        assert (figure["n"], figure["setting"]["values"]) == (len(unseen), "unseen"), name
    assert result.summary["probe.a.seen_in_training"]["value"] == pytest.approx(1 - len(unseen) / 200)

    def cases(chosen):
        activations = untrained.activations(chosen, "0", at="a.last", template="bare")["0"]
        return activations.double().numpy(), np.log2([problem.a for problem in chosen])

    figure = result.summary["probe.a.r2"]
    ridge = Ridge(figure["setting"]["penalty"]).fit(*cases(train))
    activations, truth = cases(unseen)
    assert figure["value"] == pytest.approx(r2_score(truth, ridge.predict(activations)), abs=1e-4)
    transfer = result.tables["probe_transfer"].set_index("condition")
    assert set(transfer.loc[["as trained", "template question"], "n"]) == {len(unseen)}
    assert transfer.loc["operation sub", "n"].max() < 180
    assert not transfer["seen_values"].any()
    assert "seen values)" not in str(result)
    assert "no achievement of training" in result.in_short[0]
    assert any("untrained model" in sentence for sentence in result.findings)


@pytest.mark.parametrize(("unseen", "scored", "values"), [(30, 30, "unseen"), (29, 100, "seen"), (0, 100, "seen")])
def test_all_rows_are_scored_where_under_thirty_are_unseen(unseen, scored, values):
    held_out = [*range(1, 101 - unseen), *range(500, 500 + unseen)]
    splits = np.repeat(["train", "val", "test"], 100)
    target = Target("a", Magnitude(), [*range(1, 101), *held_out, *held_out], np.ones(300), splits, shown_as="a")
    for arm in (target, target.control(0)):
        assert [arm.mask(split).sum() for split in ("train", "val", "test")] == [100, scored, scored]
    assert target.scored_on == {"values": values}
    assert replace(target, shown_as=None).mask("test").sum() == 100


def test_a_figure_on_seen_values_is_named_so_everywhere(on_adder):
    result = on_adder("probe", target="a", layers=1, n=400)
    for name in ("r2", "exact"):
        assert result.summary[f"probe.a.{name}"]["setting"]["values"] == "seen"
        assert result.summary[f"probe.a.{name}"]["n"] == 40
    (section,) = (section for section in combined_view().sections(RunResults.load(result.folder)) if section.answer)
    assert all(row.what.endswith("(seen values)") for row in section.rows)
    assert "(seen values)" in section.answer.sentence
    assert "new cases" not in section.answer.sentence
    assert all(" seen values" in sentence for sentence in section.findings)
    assert all("seen values" in str(figure) for figure in section.figures)


def test_a_function_that_repeats_an_input_is_scored_like_it(words):
    data = Dataset(ARITHMETIC, numlever.data(digits=3), Wording("bare"), words)
    operands = [problem.b for problem in data.problems]
    assert problem_target(data, "mine", operands, "number").scored_on == {"values": "unseen"}
    assert problem_target(data, "mine", data.answers, "number").scored_on == {}


SHOP = Task(
    "shop",
    "{a} and {b}:",
    {"a": range(10, 100), "b": range(10, 100)},
    variables={
        "total": lambda a, b: a + b,
        "a_wins": lambda a, b: a > b,
        "is_odd": lambda a, b: (a + b) % 2,
        "b_is_odd": lambda b: b % 2,
    },
    answer=lambda total: total,
)


@pytest.mark.parametrize(
    "options",
    [
        {"task": SHOP, "target": "total,a_wins,is_odd,b_is_odd,output,correct,error"},
        {"operands": 3, "digits": 2, "template": "{a}+{b}+{c}=", "target": "potential,error,output"},
    ],
)
def test_nothing_is_found_to_be_computed_in_an_untrained_model(untrained, options):
    result = numlever.probe(untrained, layers="0-1", **options, **QUIET)
    assert len(verdicts(result)) >= 2
    assert BEATS_CONTROL not in verdicts(result).values()
    if "task" in options:  # without the problem-only control, this would count
        assert (
            result.summary["probe.b_is_odd.accuracy"]["low"] > result.summary["probe.b_is_odd.accuracy_control"]["high"]
        )
        assert result.summary["probe.b_is_odd.accuracy"]["control"] == "problem alone"
    else:
        assert result.summary["probe.potential.pearson_within_carry"]["control"] == "problem alone"


def test_the_problem_only_control_can_mix_its_inputs_and_sees_no_variable(words):
    data = Dataset(SHOP, numlever.data(task=SHOP), Wording(), words)
    target = named_target(data, "is_odd")
    candidates = Shown.in_prompts(data).candidates(target)
    assert score(target, from_best_features(candidates[:1], target))["accuracy"].value < 0.6
    assert score(target, from_best_features(candidates, target))["accuracy"].value > 0.85


def planted_reading(target, noise):
    """Returns the probes of activations that hold the target's code with this much noise."""

    def fit(fitted_to):
        activations = target.truth + np.random.default_rng(0).normal(0, noise, target.truth.shape)
        return ProbeFit(fitted_to, 0, "last", 1, 0, np.empty(0), np.empty(0), from_features(activations, fitted_to))

    return Reading([fit(target)], [fit(target.control(0))])


@pytest.mark.parametrize(("kind", "figure"), [("class", "accuracy"), ("number", "r2")])
@pytest.mark.parametrize(("noise", "is_found"), [(0.3, True), (100, False)])
def test_a_planted_variable_beats_its_controls(words, kind, figure, noise, is_found):
    data = Dataset(ARITHMETIC, numlever.data(digits=4), Wording("bare"), words)
    target = problem_target(data, "x", [answer % 7 for answer in data.answers], kind)
    summary = headlines(data, planted_reading(target, noise), None).summary
    assert (summary[f"probe.x.{figure}"]["verdict"] == BEATS_CONTROL) == is_found


@pytest.mark.parametrize(("right_share", "verdict"), [(0.5, BEATS_CONTROL), (0, NOT_TESTED)])
def test_the_output_counts_only_in_a_model_that_does_the_task(words, right_share, verdict):
    data = Dataset(ARITHMETIC, numlever.data(digits=4), Wording("bare"), words)
    rng = np.random.default_rng(0)
    written = [answer if rng.random() < right_share else int(rng.integers(1, 99)) for answer in data.answers]
    reading = planted_reading(named_target(data, "output", written), 0.1)
    assert headlines(data, reading, written).summary["probe.output.r2"]["verdict"] == verdict


def error_verdict(strong_arm, wrong, copies=1):
    rng = np.random.default_rng(0)
    strengths = dict.fromkeys(CONTROLS, 1) | {"probe": 3} | ({strong_arm: 3} if strong_arm else {})
    scores = {
        arm: (strength * wrong + rng.normal(size=len(wrong))).repeat(copies) for arm, strength in strengths.items()
    }
    labels = wrong.repeat(copies)
    return judge(auc(scores["probe"], labels), scores, labels, np.arange(len(wrong)).repeat(copies))


@pytest.mark.parametrize("arm", [None, *CONTROLS])
def test_the_error_probe_must_lead_every_control(arm):
    figure, _ = error_verdict(arm, np.arange(150) % 3 == 0)
    assert (figure.verdict == BEATS_CONTROL) == (arm is None)
    assert arm is None or figure.control == CONTROLS[arm][0]


def test_more_digits_of_the_same_problems_add_no_evidence():
    (_, one), (_, five) = (error_verdict(None, np.arange(60) % 3 == 0, copies) for copies in (1, 5))
    assert (five["output"].low, five["output"].high) == pytest.approx((one["output"].low, one["output"].high))
    figure, _ = error_verdict(None, np.arange(150) < 9, copies=5)
    assert figure.verdict == NOT_TESTED
    assert "only 9 of" in figure.reason


def test_the_law_holds_for_noise_in_the_potential_and_not_for_other_slips():
    problems = numlever.data(operands=4, n=600)
    data = Dataset(problems[0].task, problems, Wording(), None)
    rng = np.random.default_rng(0)

    def noisy(problem):
        fraction = potential(list(problem.inputs.values()), 1) % 1
        shift = int(np.floor(fraction + rng.normal(0, 0.15)))
        fraction = potential(list(problem.inputs.values()), 2) % 1
        return problem.answer + 10 * shift + 100 * int(np.floor(fraction + rng.normal(0, 0.15)))

    def law(written):
        return fit_law(data, written).summary

    assert law(list(map(noisy, problems)))["eval.law.r2"]["verdict"] == BEATS_CONTROL
    careless = law([problem.answer + 10 * (rng.random() < 0.3) for problem in problems])
    assert careless["eval.law.r2"]["verdict"] in (NOT_CLEAR, BELOW_CONTROL)
    guessing = law([2222] * len(problems))
    assert guessing["eval.law.r2_digit_only"]["value"] == pytest.approx(1)
    assert guessing["eval.law.r2"]["verdict"] == BELOW_CONTROL


@pytest.mark.parametrize("folder", ["version1/run", "version2/study", "version2/error"])
def test_probes_that_were_stored_without_verdicts_show_none(folder):
    results = RunResults.load(STORED / folder)
    results.summary = {name: figure for name, figure in results.summary.items() if name.startswith("probe.")}
    results.tables = {name: table for name, table in results.tables.items() if "probe" in name}
    said = [answer for _, topic, answer in combined_view().conclusions(results) if topic.name in ("probe", "error")]
    assert {row.verdict for answer in said for row in answer.rows} - {""} == {"no verdict"}
    text = " ".join([*(answer.sentence for answer in said), *findings(results, combined_view())])
    assert not any(claim in text for claim in ("beats", "clearly", "better than", "more than"))


@pytest.mark.parametrize(
    ("verdict", "words"),
    [
        (BEATS_CONTROL, "better than the same probe does from the model's output or from the problem."),
        (NOT_CLEAR, "is not clearly better than a control (0.87 probe of output)."),
        (BELOW_CONTROL, "does worse than a control (0.87 probe of output)."),
    ],
)
def test_the_error_probes_sentence_repeats_the_stored_verdict(verdict, words):
    results = RunResults.load(STORED / "version2/error")
    results.summary["probe.error.auc_output"] = {"value": 0.87, "low": 0.8, "high": 0.9, "n": 100}
    results.summary["probe.error.auc"] |= {"verdict": verdict, "control": "probe of output"}
    (answer,) = (answer for _, topic, answer in combined_view().conclusions(results) if topic.name == "error")
    assert answer.sentence.endswith(words)
    assert answer.rows[0].verdict == verdict


def test_a_note_counts_why_rows_are_left_out(words):
    data = Dataset(ARITHMETIC, numlever.data(digits=2, n=100), Wording("bare"), words)
    (note,) = remarks(named_target(data, "output", [None, None, 0, -4, -5, *data.answers[5:]])).tables["notes"]
    assert note["text"].endswith("5 of 100 rows: 2 with no parsed answer and 3 whose value is not positive.")


def test_a_probe_reads_another_tasks_problems_in_that_tasks_template(untrained):
    def task(name, template):
        return Task(name, template, {"a": range(10, 1000), "b": range(10)}, answer=lambda b: b)

    def expected(text):
        return pytest.approx(probe(untrained.activations([text], "1")["1"]), rel=1e-3)

    def read(chosen_probe, problems, **options):
        return list(numlever.read(untrained, chosen_probe, problems, **options)["read"])

    prices = task("prices", "{b} cost {a}.")
    ages = task("ages", "{b} aged {a}.")
    result = numlever.probe(untrained, task=prices, template="{b} for {a}.", target="a", layers=1, n=100, **QUIET)
    probe = Probe.load(result.folder / "probes/a.magnitude.safetensors")
    age = ages.problem(a=123, b=4)
    assert read(probe, [prices.problem(a=123, b=4)]) == expected("4 for 123")
    assert read(probe, iter([age])) == expected("4 aged 123") != expected("4 for 123").expected
    assert read(probe, [task("prices", "{b} aged {a}.").problem(a=123, b=4)]) == expected("4 aged 123")
    assert read(probe, [Problem(123, 4)]) == expected("Question: What is the sum of 123")
    assert read(probe, [age], template="{b} is {a}.") == expected("4 is 123")
    with pytest.raises(NumleverError, match="2 tasks"):
        read(probe, [age, prices.problem(a=123, b=4)])

    older = replace(probe, task=None)
    with pytest.raises(NumleverError, match="does not record its task"):
        read(older, [age])
    assert read(older, [age], template=ages.template) == expected("4 aged 123")
    assert read(replace(older, prompt={"template": "bare"}), [age]) == expected("4 aged 123")


@pytest.mark.parametrize(("code", "metric"), [(Magnitude(), "r2"), (Digits(2), "exact")])
def test_repeating_an_inputs_values_does_not_narrow_its_intervals(code, metric):
    rng = np.random.default_rng(0)
    values = list(range(10, 50))
    outputs = code.encode(values) + 0.3 * rng.normal(size=code.encode(values).shape)

    def widths(repeats, shown_as):
        rows = len(values) * repeats
        target = Target("a", code, values * repeats, np.full(rows, 2), np.full(rows, "test"), shown_as)
        probe = ProbeFit(target, 0, "a.last", 1.0, 0.0, np.zeros(1), np.zeros(1), np.tile(outputs, (repeats, 1)))
        figures = probe.metrics()[metric], lead_over(probe, target, target.truth)
        return np.array([figure.high - figure.low for figure in figures])

    assert widths(16, "a") == pytest.approx(widths(1, "a"), rel=0.2)
    assert (widths(16, None) < 0.4 * widths(1, "a")).all()
