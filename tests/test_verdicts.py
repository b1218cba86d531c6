"""The rules of a verdict, their calibration, and the verdicts on models whose truth is planted."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

import numlever
from bench import calibration
from numlever import Problem
from numlever.engine.edits import name_of_arm
from numlever.experiments.map.diagnosis import Diagnosis, diagnosis_of, matched
from numlever.experiments.map.step import MapStep
from numlever.experiments.steer.objectives import fixes_of_same_form, moves_of_same_length
from numlever.framework.result import ExperimentResult
from numlever.methods.clean_answers import CleanAnswers
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import Outcome
from numlever.methods.search import Trial
from numlever.methods.stats.intervals import clustered_rate
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import Check, RankAmongControls, gain_check, judged, specificity_check
from numlever.methods.work import Activations, Answers, Work
from numlever.metrics import UNMEASURED, Estimate
from numlever.tasks import ARITHMETIC, Wording
from numlever.tasks.answers.rule import INTEGERS

pytestmark = pytest.mark.usefixtures("all_undrawn")


def ranking_of(own, controls, rows=200):
    """Each fixes so many of the rows."""
    return RankAmongControls(np.arange(rows) < own, np.arange(rows) < np.array(controls)[:, None])


def verdict_of(*counts, **rows):
    return judged(UNMEASURED, ranking_of(*counts, **rows).checks).verdict


def answers_of(texts):
    return Answers([()] * len(texts), list(texts), [INTEGERS.parse(text, True) for text in texts])


def outcome_of(problem, plain, edited):
    return Outcome(Dataset(ARITHMETIC, [problem], Wording(), None), answers_of([plain]), answers_of([edited]))


@pytest.mark.parametrize("kind", calibration.KINDS)
def test_few_planted_nulls_are_levers_and_most_planted_levers_are(kind):
    nulls, levers = calibration.simulate(kind, False, 200), calibration.simulate(kind, True, 200)
    assert sum(study.verdict == "lever" for study in nulls) <= 16
    assert sum(study.verdict == "lever" for study in levers) >= 180
    assert 0.6 < np.mean([study.effect for study in levers]) < 0.72


def test_the_simulated_directions_differ_enough_to_fool_one_control(capsys):
    nulls = calibration.simulate("correctness", False, 200)
    least, most = np.median([(study.controls.min(), study.controls.max()) for study in nulls], axis=0)
    assert least < 0.02 and 0.4 < most < 0.5
    assert sum(study.passes_old_rule for study in nulls) > 30
    calibration.main(["--studies", "2"])
    assert "| correctness, lever | 2 | 0 | 0 |" in capsys.readouterr().out


def test_a_sure_gain_of_three_points_is_no_lever():
    assert verdict_of(600, [0] * 19, rows=20_000) == "no lever"
    assert verdict_of(1400, [0] * 19, rows=20_000) == "lever"


@pytest.mark.parametrize(
    ("gain", "passed"),
    [
        ((0.3, 0.06, 0.5), True),
        ((0.3, 0.04, 0.5), None),
        ((0.08, 0.02, 0.14), None),
        ((0.0, -0.3, 0.3), None),
        ((0.0, -0.1, 0.1), False),
        ((None, None, None), None),
    ],
)
def test_a_gain_is_judged_by_its_interval(gain, passed):
    assert gain_check(Estimate(*gain, 50)).passed is passed


def test_a_lead_over_the_rival_reading_is_judged_by_its_interval():
    leads = [Estimate(0.4, 0.1, 0.7, 30), Estimate(0.07, -0.2, 0.3, 30), Estimate(-0.07, -0.3, 0.2, 30), UNMEASURED]
    assert [specificity_check(lead, "").passed for lead in leads] == [True, None, None, None]
    assert specificity_check(Estimate(-0.4, -0.7, -0.1, 30), "it adds one") == Check(False, "it adds one")


def test_one_failure_outweighs_any_doubt_and_one_doubt_any_success():
    good, unsure, bad = Check(True), Check(None, "unsure"), Check(False, "bad")
    found = [judged(UNMEASURED, checks) for checks in ([good, good], [good, unsure], [unsure, good, bad])]
    assert [(f.verdict, f.reason) for f in found] == [("lever", None), ("not tested", "unsure"), ("no lever", "bad")]


@pytest.mark.parametrize(("rival", "verdict"), [(139, "lever"), (140, "no lever"), (141, "no lever")])
def test_any_one_of_19_controls_that_does_as_well_takes_the_verdict_away(rival, verdict):
    assert {verdict_of(140, [rival * (k == place) for k in range(19)]) for place in range(19)} == {verdict}


def test_more_controls_allow_for_as_many_as_one_in_twenty():
    assert [verdict_of(140, [150] * k + [0] * (39 - k)) for k in (1, 2)] == ["lever", "no lever"]
    assert ranking_of(140, [150, 140] + [0] * 37).p_value.value == 3 / 40


def test_fewer_than_19_controls_or_no_rows_give_no_verdict_either_way():
    assert {verdict_of(own, [50] * count) for own in (0, 200) for count in range(1, 19)} == {"not tested"}
    assert verdict_of(0, [0] * 19, rows=0) == "not tested"


def test_the_gain_is_over_the_mean_of_every_control():
    assert ranking_of(150, [2**k for k in range(7)]).gain.value == pytest.approx((150 - 127 / 7) / 200)


@pytest.mark.parametrize(
    ("edited", "move"),
    [("53621", 1), ("13620", -1), ("53620", 0), ("536210", 0), ("5362", 0), ("-5362", 0), ("many", 0)],
)
def test_an_answer_moves_only_if_it_keeps_its_length(edited, move):
    assert moves_of_same_length(outcome_of(Problem(1, 2), "53620\n", f"{edited}\n")).tolist() == [move]


@pytest.mark.parametrize(
    ("plain", "edited", "counts"),
    [
        ("41", "42", True),
        ("41", " 42", True),
        ("many", "42", True),
        ("12 + 30 = 41", "12 + 30 = 42", True),
        ("41", "43", False),
        ("41", "12 + 30 = 42", False),
        ("41", "The sum is 42", False),
        ("12 + 30 = 41", "42", False),
    ],
)
def test_a_fix_counts_only_if_the_answer_keeps_its_form(plain, edited, counts):
    outcome = outcome_of(Problem(12, 30), f"{plain}\n", f"{edited}\n")
    assert outcome.fixes.tolist() == [edited.endswith("42")]
    assert fixes_of_same_form(outcome).tolist() == [counts]


@pytest.fixture
def scripted(on_adder, monkeypatch):
    """Runs a command on a model that answers 1 too little, and that writes `script(trial, problem)` under an edit."""

    def run(command, script, **options):
        trials, arm_of = {}, Trial.arm

        def arm(trial, rows):
            trials[name_of_arm(made := arm_of(trial, rows))] = trial
            return made

        def outcomes(sweep, label, arms):
            problems = sweep.data.problems
            plain = answers_of([f"{p.answer - 1}\n" for p in problems])
            written = ([script(trials[name_of_arm(each)], p) or p.answer - 1 for p in problems] for each in arms)
            return [Outcome(sweep.data, plain, answers_of([f"{text}\n" for text in own])) for own in written]

        monkeypatch.setattr(Trial, "arm", arm)
        monkeypatch.setattr(Sweep, "outcomes", outcomes)
        monkeypatch.setattr(MapStep, "_variables", lambda *_: ExperimentResult())
        sizes = {"n": 300, "search_rows": 4, "controls": 19}
        return on_adder(command, **sizes | options).summary

    return run


JUDGED = {
    "map": ({}, "map.correct.steerable", "map.magnitude.steerable"),
    "steer": ({"direction": "meandiff,magnitude"}, "steer.meandiff.fixed_same_form", "steer.magnitude.net_same_length"),
}


@pytest.mark.parametrize("command", JUDGED)
def test_restating_the_sum_and_growing_a_digit_are_no_levers(scripted, command):
    def script(trial, p):
        return {"meandiff": f"{p.a} + {p.b} = {p.answer}", "magnitude": f"{p.answer}0"}.get(trial.direction.name)

    options, *names = JUDGED[command]
    summary = scripted(command, script, **options)
    assert [(summary[name]["value"], summary[name]["verdict"]) for name in names] == [(0, "no lever")] * 2
    beside = {
        "map": ("correct.any_form", "correct.restated", "magnitude.any_form", "magnitude.length_changed"),
        "steer": ("meandiff.fixed", "meandiff.restated", "magnitude.larger", "magnitude.length_changed"),
    }
    assert [summary[f"{command}.{name}"]["value"] for name in beside[command]] == [1] * 4


@pytest.mark.parametrize(
    ("command", "controls", "rival", "verdict"),
    [
        *((command, 19, *case) for command in JUDGED for case in ((0, "lever"), (19, "no lever"))),
        ("map", None, 0, "not tested"),
    ],
)
def test_a_lever_must_beat_the_last_control_at_that_controls_own_best_setting(
    scripted, command, controls, rival, verdict
):
    """The direction works from layer 1 and gently; the rival only from layer 2 and at the greatest strength."""
    met = {}

    def script(trial, p):
        if trial.direction.name != "random":
            return (trial.layer, trial.strength) == (1, 0.1) and p.answer
        number = met.setdefault(trial.direction.vectors[2].tobytes(), len(met) + 1)
        return (number, trial.layer, trial.strength) == (rival, 2, 0.3) and p.answer

    options, *names = JUDGED[command]
    summary = scripted(command, script, controls=controls, **options | ({"window": 1} if options else {}))
    assert [summary[name]["verdict"] for name in names] == [verdict] * 2
    assert len(met) == (controls or 1)
    if command == "map":
        assert summary["map.correct.over_random"]["setting"]["lever"] is (verdict == "lever")


@pytest.mark.parametrize("command", JUDGED)
def test_controls_are_searched_for_the_figure_that_is_judged(scripted, command):
    """Pushed gently, every direction fixes half the answers. Pushed hard, a control changes every answer's form."""

    def script(trial, p):
        if trial.direction.name == "random" and trial.strength == 0.3:
            return f"{p.a} + {p.b} = {p.answer}" if trial.layer == 1 else f"{p.answer}0"
        return trial.strength == 0.1 and p.a % 2 and p.answer

    options, *names = JUDGED[command]
    summary = scripted(command, script, search_rows=20, **options | ({"window": 1} if options else {}))
    assert [summary[name]["verdict"] for name in names] == ["no lever"] * 2
    assert all(summary[name]["value"] > 0.2 for name in names)


def test_a_full_run_has_19_controls(scripted):
    summary = scripted("steer", lambda *_: None, controls=None, size="full", direction="meandiff", test_rows=4)
    assert summary["steer.meandiff.fixed_p"]["n"] == 19


def column_of(problem, column):
    carry = int(problem.a % 10**column + problem.b % 10**column >= 10**column)
    return problem.a // 10**column % 10, problem.b // 10**column % 10, carry


@pytest.fixture
def planted(on_adder, words, monkeypatch):
    """Maps a model whose layer 1 holds `show(a, b, carry)` for each column, and which writes `read` of that."""

    def run(show, read, *, sees_clean=False, **options):
        problems, chunks = numlever.data(digits=2, n=1500), Activations.chunks
        columns = {f"answer.step[-{column + 1}]": column for column in range(3)}

        def state(problem, column):
            shown = np.array(show(*column_of(problem, column)), dtype=np.float32)
            return np.pad(shown, (0, 64 - len(shown)))

        def shown(held, layer, position, *rest):
            for rows, real in chunks(held, layer, position, *rest):
                is_planted = layer == 1 and position in columns
                yield rows, np.array([state(problems[row], columns[position]) for row in rows]) if is_planted else real

        def resume(work, label, prompts, arms, most):
            tokens = [[()] * len(prompts) for _ in arms]
            for arm, row in np.argwhere(most).tolist():
                text = words.decode(prompts[row].ids + prompts[row].answer_ids)
                problem = Problem(int(text[:2]), int(text[3:5]))
                clean = state(problem, len(str(problem.answer)) - 1 - len(text[6:]))
                edited = clean + sum(edit.values[row].numpy() for edit in arms[arm] if edit.site.layer == 1)
                digit = read(edited, clean) if sees_clean else read(edited)
                tokens[arm][row] = tuple(words(str(digit % 10)).input_ids)
            return [Answers(own, [], []) for own in tokens]

        monkeypatch.setattr(Activations, "chunks", shown)
        monkeypatch.setattr(Work, "resume", resume)
        return on_adder("map", problems, **{"layers": [1], "search_rows": 10, "test_rows": 80} | options).summary

    return run


def test_digits_and_a_carry_that_the_model_reads_are_levers(planted):
    summary = planted(
        lambda a, b, carry: [*np.eye(10)[a], *np.eye(10)[b], carry],
        lambda x: int(x[:10].argmax() + x[10:20].argmax() + (x[20] > 0.5)),
    )
    assert [summary[f"map.{name}.steerable"]["verdict"] for name in ("operand_digit", "carry")] == ["lever"] * 2
    assert (summary["map.carry.saturates"]["value"], summary["map.carry.overshoots"]["value"]) == (1, 0)
    assert summary["map.operand_digit.donor"]["value"] > 0.9 > 0.1 > summary["map.operand_digit.donor_copied"]["value"]
    assert summary["map.answer_digit.steerable"]["verdict"] != "lever"


def test_a_layer_that_holds_only_the_sum_steers_by_both_and_is_a_lever_of_neither(planted):
    summary = planted(lambda a, b, carry: [a + b + carry], lambda x: round(float(x[0])), layers=None)
    for name, reason in (("operand_digit", "a donor's activation"), ("carry", "pushes the answer along")):
        steerable, gain = summary[f"map.{name}.steerable"], summary[f"map.{name}.over_random"]
        assert gain["low"] > 0.3
        assert (steerable["verdict"], gain["setting"]["lever"]) == ("no lever", False)
        assert reason in steerable["reason"]
    assert summary["map.carry.overshoots"]["value"] == summary["map.operand_digit.donor_copied"]["value"] == 1


def test_an_add_one_that_works_in_a_third_of_the_cases_is_no_carry(planted):
    """The layer shows the column's sum and its carry. Only where a's digit is 1, 4 or 7 does the model read it."""

    def show(a, b, carry):
        return [a + b + carry, a, b, carry]

    def read(edited, clean):
        return round(float(clean[0] + (edited - clean)[3] * (clean[1] % 3 == 1)))

    summary = planted(show, read, variable="carry", test_rows=None, sees_clean=True)
    figures = {name.rpartition(".")[2]: figure for name, figure in summary.items() if name.startswith("map.carry.")}
    assert 0.2 < figures["steered"]["value"] == figures["overshoots"]["value"] < 0.4
    assert figures["over_random"]["low"] > 0.05
    assert figures["saturates_over_overshoots"]["low"] > 0
    assert figures["steerable"]["verdict"] == "not tested"
    assert figures["steerable"]["reason"] == (
        "the search covered only 1 of 4 layers, where it pushes the answer along whatever the variable's value"
    )


@pytest.mark.parametrize("command", JUDGED)
@pytest.mark.parametrize("search", ["some layers", "coarse"])
def test_a_search_that_skips_layers_never_says_no_lever(scripted, monkeypatch, command, search):
    options, *names = JUDGED[command]
    options = options | ({"window": 1} if options else {})
    if search == "coarse":
        for constant in (
            "map.step.COARSE_LAYERS",
            "steer.steer_fix.COARSE_LAYERS",
            "steer.steer_magnitude.COARSE_WINDOWS",
        ):
            monkeypatch.setattr(f"numlever.experiments.{constant}", 2)
    else:
        options["layers"] = [1, 2]
    summary = scripted(command, lambda *_: None, **options)
    for name in names:
        assert summary[name]["verdict"] == "not tested"
        assert summary[name]["reason"].startswith("the search covered only 2 of 4 layers, where ")


@pytest.mark.parametrize("check", calibration.CHECKS)
def test_each_check_is_silent_on_nulls_and_finds_planted_effects_in_a_quick_run(check):
    cases = calibration.CHECKED_CASES["quick"]
    assert calibration.count_positive(check, False, cases, 200) <= 10
    assert calibration.count_positive(check, True, cases, 200) >= 180


@pytest.mark.parametrize(
    ("problem", "text", "cause"),
    [
        (Problem(157, 268), "415", "carry_wrong"),
        (Problem(157, 268), "435", "sum_wrong"),
        (Problem(151, 268), "429", "carry_wrong"),
        (Problem(151, 268), "409", "sum_wrong"),
        (Problem(157, 268), "426", "sum_wrong"),
        (Problem(157, 268), "4250", "length_wrong"),
        (Problem(157, 268), "42", "length_wrong"),
        (Problem(157, 268), "4265", "sum_wrong"),
        (Problem(157, 268), "157 + 268 = 415", "not_a_number"),
        (Problem(452, 128, "sub"), "334", "carry_wrong"),
        (Problem(452, 128, "sub"), "314", "sum_wrong"),
        (Problem(19, 9, "mul"), "191", "sum_wrong"),
        (Problem(19, 9, "mul"), "121", "sum_wrong"),
    ],
)
def test_an_error_is_classed_by_what_was_written(words, problem, text, cause):
    data = Dataset(ARITHMETIC, [problem], Wording("bare"), words)
    answers = replace(answers_of([f"{text}\n"]), tokens=[tuple(words(f"{text}\n").input_ids)])
    assert diagnosis_of(SimpleNamespace(data=data, answers=answers, correct=[False]), 0, 0).cause == cause


def test_a_wrong_digits_baseline_is_another_problem_that_has_its_column_right():
    made = [Diagnosis(row, 0, column, False, "sum_wrong") for row, column in enumerate([0, 0, 1, 1, 2, 2, 2] * 5)]
    made += [Diagnosis(35 + k, 0, 2, True, "right") for k in range(4)]
    pairs = matched(SimpleNamespace(slots=lambda *_: ["probed"]), "carry", made[:35], made, 0)
    assert all(made[row].right or made[row].column < wrong.column for wrong, row in pairs)
    assert len({(wrong.column, row) for wrong, row in pairs}) == len(pairs) == 4 + 10 + 15


def test_the_first_pass_gives_the_plain_answer_and_later_ones_count_against_it():
    plain, prompts = CleanAnswers(), [SimpleNamespace(ids=(k,)) for k in range(3)]
    assert plain.settle(prompts, [(5,), (6,), ()]) == [(5,), (6,), ()]
    for later in ((9,), (6,)):
        assert plain.settle(prompts[:2], [(5,), later]) == [(5,), (6,)]
    assert (plain.disagreement.value, plain.disagreement.n) == (0.5, 2)


@pytest.mark.parametrize("firing", [0, 3])
def test_more_prompts_of_the_same_patterns_do_not_narrow_a_rate(firing):
    patterns = np.arange(3000) % 30
    found, wilson = (
        clustered_rate(patterns < firing, patterns.tolist()),
        binomtest(firing, 30).proportion_ci(0.95, "wilson"),
    )
    assert (found.value, found.n) == (pytest.approx(firing / 30), 3000)
    assert found.low <= wilson.low + 1e-9 and found.high == pytest.approx(wilson.high, abs=0.02)


@pytest.mark.parametrize(("rows", "verdict"), [(10, "not tested"), (30, "no lever")])
def test_a_tie_on_a_few_cases_is_no_verdict(rows, verdict):
    own, controls = np.ones(rows, dtype=bool), np.zeros((19, rows), dtype=bool)
    controls[0] = True
    assert judged(UNMEASURED, RankAmongControls(own, controls).checks).verdict == verdict
