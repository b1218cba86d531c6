"""A sentence carries the doubts that its figures raise."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from numlever import NumleverError, Problem
from numlever.experiments.registry import combined_view
from numlever.experiments.repair.catalogue import REPAIRS, Rung
from numlever.experiments.steer.catalogue import CONTRASTS
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import Outcome
from numlever.methods.work import Answers
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, LEVER, NO_LEVER, NOT_CLEAR, NOT_TESTED, UNMEASURED, Estimate
from numlever.reporting.comparison import side_by_side
from numlever.reporting.findings import findings, in_short, steps
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.words import rough
from numlever.runs import RunResults
from numlever.tasks import ARITHMETIC, Wording

STORED = Path(__file__).parent / "stored/version1/run"
VARIABLES = ("magnitude", "correct", "operand_digit", "carry", "answer_digit")


def changed(study, changes):
    results = RunResults(Path(), study.record)
    results.summary |= study.summary
    results.tables |= study.tables
    for name, value in changes.items():
        results.summary[name] = study.summary[name] | {
            "value": value,
            "low": value - 0.03,
            "high": value + 0.03,
            "n": 100,
        }
    return results


def sentence(results, beginning):
    (found,) = (each for each in findings(results, combined_view()) if each.startswith(beginning))
    return found


@pytest.mark.parametrize(
    ("verdict", "verb"),
    [(BEATS_CONTROL, "beats"), (NOT_CLEAR, "cannot be told from"), (BELOW_CONTROL, "does worse than")],
)
def test_a_repair_is_what_its_verdict_says_beside_the_control_that_decided(study, verdict, verb):
    figures = {"vector.gain": 0.3, "vector.over_restated": 0.2, "restated.accuracy": 0.64, "fewshot.accuracy": 0.9}
    results = changed(study, {f"repair.{name}": value for name, value in figures.items()})
    name = "repair.vector.accuracy"
    results.summary[name] = results.summary[name] | {"verdict": verdict, "control": "restating"}
    (row,) = answer(results, "repair").rows
    assert (row.rival, row.verdict) == ("64% restating", verdict)
    assert f"{verb} restating the problem" in answer(results, "repair").sentence
    said = sentence(results, "One vector")
    assert re.search(rf"\+30.0 .* over the plain model; \+20.0 .* over the restated reply.* Verdict: {verdict}", said)


def test_the_baselines_are_no_repairs_and_no_interval_poses_as_a_count(study):
    results = changed(study, {"repair.gate.false": 0.2, "repair.fewshot.accuracy": 0.4})
    assert "reaches" in sentence(results, "A reply that is made to restate")
    assert [row.what for row in answer(results, "repair").rows] == ["right with vector"]
    assert "format" not in sentence(results, "Unrepaired")
    assert "40.0% (37.0% to 43.0%) over 5 draws" in sentence(results, "A prompt with four")
    assert re.search(r"on 20.0% \(17.0% to 23.0%\) of .* resamples their patterns", sentence(results, "The gate fires"))


@pytest.mark.parametrize("share", [0, 0.13])
def test_disagreement_between_passes_is_said_when_there_is_any(study, share):
    said = [
        each for each in findings(changed(study, {"eval.disagreement": share}), combined_view()) if "two passes" in each
    ]
    assert ["13.0% (13 of 100" in each for each in said] == [True] * bool(share)


def answer(results, name):
    return next(own for _, topic, own in combined_view().conclusions(results) if topic.name == name)


def row_of(results, beginning):
    (row,) = (row for row in answer(results, "map").rows if row.what.startswith(beginning))
    return row


def judge(results, name, verdict):
    own = {key: each for key, each in results.summary[name].items() if key != "reason"}
    results.summary[name] = own | {"verdict": verdict} | ({} if verdict == LEVER else {"reason": f"why {verdict}"})


def with_verdicts(study, usual, **others):
    """Every gain is large and flagged as a lever, so that only the verdict can say otherwise."""
    results = changed(study, {f"map.{name}.over_random": 0.9 for name in VARIABLES})
    for name in VARIABLES:
        results.summary[f"map.{name}.over_random"]["setting"] = {"lever": True}
        judge(results, f"map.{name}.steerable", others.get(name, usual))
    return results


@pytest.mark.parametrize("verdict", [LEVER, NO_LEVER, NOT_TESTED])
def test_a_variable_is_what_its_verdict_says(study, verdict):
    results = with_verdicts(study, LEVER, carry=verdict)
    said = sentence(results, "The carry reads")
    assert said.endswith("Verdict: lever." if verdict == LEVER else f"Verdict: {verdict}, as why {verdict}.")
    assert "lever" not in said.partition("Verdict")[0]
    assert row_of(results, "carry steered").verdict == verdict
    (clause,) = (each for each in answer(results, "map").sentence.split("; ") if "the carry" in each)
    assert {LEVER: "are levers", NO_LEVER: "no lever was found", NOT_TESTED: "there is no verdict"}[verdict] in clause


def test_what_was_not_tested_is_not_said_to_be_no_lever(study):
    assert answer(with_verdicts(study, NO_LEVER), "map").sentence.startswith(
        "No lever was found in an operand's digit,"
    )
    assert "lever" not in answer(with_verdicts(study, NOT_TESTED), "map").sentence
    results = with_verdicts(study, NO_LEVER)
    results.summary = {name: figure for name, figure in results.summary.items() if not name.startswith("map.carry.")}
    results.summary["map.carry.steerable"] = replace(
        UNMEASURED, verdict=NOT_TESTED, reason="it never varies"
    ).as_entry()
    assert answer(results, "map").sentence.endswith("; there is no verdict on the carry, as it never varies.")
    assert row_of(results, "carry").cells == ("carry steered", "", "", "", NOT_TESTED)
    assert sentence(results, "The carry has no figure").endswith("not tested, as it never varies.")


def test_a_row_gives_its_layer_interval_count_and_control():
    figure = Estimate(0.999, -0.052, 1, 1200, {"layer": 3, "width": 2})
    row = VerdictRow("x", figure, Estimate(0.25, None, None, 0), "random", LEVER)
    assert row.cells == ("x, layers 3–4", "99.9% (−5 to 100)", "1,200", "25% random", LEVER)


def test_a_directions_control_is_the_strongest_on_the_figure_that_is_judged(full_study):
    results = RunResults.load(full_study.folder)
    table = results.tables["controls"]
    table["value"] = table["control"].map({0: 0.9, 1: 0.2, 2: 0.3}) + 0.4 * table["metric"].isin(["fixed", "net"])
    for topic, what in (("steer", "meandiff fixes in same form"), ("resize", "magnitude enlarges (net)")):
        assert [row.rival for row in answer(results, topic).rows if row.what == what] == ["30% random"]
    results.summary["steer.meandiff.fixed_random_best"]["value"] = 0.77
    assert [row.rival for row in answer(results, "steer").rows if row.what == "meandiff fixes"] == ["77% random"]


def test_each_step_has_one_sentence(full_study):
    sentences = in_short(RunResults.load(full_study.folder), combined_view())
    assert len(sentences) >= 13
    assert all(each.endswith(".") and ". " not in each for each in sentences)


@pytest.mark.parametrize(
    ("name", "title", "phrase"),
    [
        ("magnitude.length_changed", "magnitude", "unchanged length (82.0% at any length; 71.0% change length)"),
        ("correct.restated", "correctness", "form unchanged (82.0% in any form, of which 71.0% restate the problem)"),
    ],
)
def test_a_whole_answer_is_judged_on_unchanged_form_beside_its_controls(study, name, title, phrase):
    variable = name.partition(".")[0]
    figures = {"any_form": 0.82, "random_best": 0.45, "p": 0.05, "problem_only": 0.84}
    results = changed(study, {f"map.{name}": 0.71} | {f"map.{variable}.{key}": each for key, each in figures.items()})
    judge(results, f"map.{variable}.steerable", LEVER)
    said = sentence(results, f"The answer's {title}")
    for each in (phrase, "the strongest of 100 random directions reaches 45.0%", "the problem alone gives 0.84"):
        assert each in said
    assert row_of(results, f"{title} steered").rival == "45% random"


def test_two_values_are_checked_by_saturation_and_more_by_a_donor(study):
    figures = {"carry.saturates": 0.7, "carry.overshoots": 0.1, "carry.saturates_over_overshoots": 0.6}
    figures |= {"operand_digit.donor": 0.3, "operand_digit.donor_copied": 0.2, "operand_digit.donor_over_copied": 0.1}
    results = changed(study, {f"map.{name}": value for name, value in figures.items()})
    carry, digit = sentence(results, "The carry reads"), sentence(results, "An operand's digit")
    assert "stays for 70.0% and overshoots for 10.0% (+60.0 points, +57.0 to +63.0)" in carry
    assert "donor" not in carry
    assert "works for 30.0%, and the donor's own answer is copied for 20.0% (+10.0 points, +7.0 to +13.0)" in digit


@pytest.mark.parametrize("flag", [{}, {"oracle": True}])
def test_an_edit_after_the_last_block_is_called_the_oracle(study, flag):
    results = with_verdicts(study, NO_LEVER, carry=LEVER)
    results.summary["map.carry.steerable"]["setting"] = {"layer": 3} | flag
    for said in (
        sentence(results, "The carry reads"),
        answer(results, "map").sentence,
        row_of(results, "carry st").what,
    ):
        assert ("oracle" in said) == bool(flag)


@pytest.mark.parametrize("verdict", [LEVER, NO_LEVER, NOT_TESTED])
def test_a_direction_has_its_verdict_and_one_draw_gives_none(full_study, verdict):
    gains = [name for name in full_study.summary if name.startswith("steer.") and name.endswith("over_random")]
    figures = {"meandiff.fixed_p": 0.25, "meandiff.fixed_random_best": 0.45, "meandiff.fixed_same_form": 0.07}
    figures |= {"magnitude.net_same_length": 0.07}
    results = changed(full_study, dict.fromkeys(gains, 0.9) | {f"steer.{name}": each for name, each in figures.items()})
    for name in ("meandiff.fixed_same_form", "magnitude.net_same_length"):
        judge(results, f"steer.{name}", verdict)
    fixing, resizing = sentence(results, f"{CONTRASTS['meandiff']} at"), sentence(results, "The magnitude direction")
    assert "strongest of 100 random directions reaches 45.0% (p = 0.25)" in fixing
    assert "form unchanged, it fixes 7.0%" in fixing
    assert "7.0% (4.0% to 10.0%) in answers of unchanged length" in resizing
    assert all(f"Verdict: {verdict}" in each and "beats" not in each for each in (fixing, resizing))
    for beginning in ("The oracle, which is told the answer, at", "With the step that doubles"):
        said = sentence(results, beginning)
        assert "one random draw is +90.0 points" in said
        assert not re.search("beats|lever", said)


def test_causes_go_by_what_was_written_and_readings_stand_beside_right_digits(study):
    figures = {"carry_wrong": 0.4, "carry_misread": 0.2, "carry_wrong_if_right": 0.1, "operand_misread": 0.5}
    results = changed(study, {f"map.cause.{name}": value for name, value in figures.items()})
    written = sentence(results, "By what was written")
    assert "the digit of a flipped carry in 40% (37% to 43%);" in written
    assert "operand" not in written
    assert re.search(r"at 20.0% .* wrong digits, and at 10.0% ", sentence(results, "The probes misread the carry"))
    assert " at 50.0% " in sentence(results, "The probes misread an operand digit")


def test_a_run_without_verdicts_keeps_its_meanings():
    results = RunResults.load(STORED)
    assert "an operand digit misread in 75%" in sentence(results, "At the first wrong digit")
    assert "with one draw of the examples" in sentence(results, "A prompt with four")
    assert not re.search(
        "Verdict|probes misread|resamples|unchanged (form|length)", " ".join(findings(results, combined_view()))
    )


def test_only_fixes_that_write_both_operands_first_count_as_restating():
    problems = [Problem(1200, 34)] * 4 + [Problem(7, 0)]
    texts = ["1,200 + 34 = 1,234\n", "1234\n", "1200 + 34 = 1234", "1200 + 34 = 1", "0 + 7"]
    before, after = (Answers([], texts, values) for values in ([0, 0, 1234, 0, 0], [1234, 1234, 1234, 1, 7]))
    found = Outcome(Dataset(ARITHMETIC, problems, Wording(), None), before, after).restated()
    assert (found.value, found.n) == (pytest.approx(1 / 3), 3)


def test_a_rough_percentage_never_rounds_to_all_or_none():
    assert list(map(rough, (0, 0.002, 0.637, 0.999, 0.9999, 1))) == ["0%", "0.2%", "64%", "99.9%", "99.99%", "100%"]


def renamed(old, new):
    """The stored run, with another name for one of its methods."""
    run = RunResults.load(STORED)
    summary = {name.replace(f".{old}.", f".{new}."): figure for name, figure in run.summary.items()}
    return replace(run, summary=summary, tables={name: table.replace(old, new) for name, table in run.tables.items()})


@pytest.mark.parametrize(("name", "title"), [("own2", "Your direction (own2)"), ("mine", "Mine"), ("other", "other")])
def test_a_direction_goes_by_its_title_or_else_by_its_name(monkeypatch, name, title):
    monkeypatch.setitem(CONTRASTS, "mine", "Mine")
    assert " fixes " in sentence(renamed("meandiff", name), f"{title} at layer")


def test_a_new_repair_needs_only_the_catalogue(monkeypatch):
    results = renamed("vector", "abacus")
    assert sentence(results, "abacus reaches")
    assert "abacus: a repair" in str(list(combined_view().sections(results)))

    monkeypatch.setitem(REPAIRS, "abacus", Rung("The abacus", "has beads", label="outside the model"))
    assert sentence(results, "The abacus reaches")
    assert "abacus: has beads" in str(list(combined_view().sections(results)))
    assert "right with abacus (outside the model)" in " ".join(steps(results, combined_view()))


def test_a_variable_of_the_users_keeps_its_name_and_is_offered_no_repair():
    results = RunResults.load(STORED)
    results.record["model"]["by_name"] = True
    results.record["settings"] = {}
    assert combined_view().suggestions(results)

    results.record["task"] = {"name": "mine", "inputs": ["x"]}
    assert not combined_view().suggestions(results)
    assert "gives the digit that should follow" in sentence(results, "carry reads")
    del results.tables["map_columns"]
    assert "gives the answer that should follow" in sentence(results, "answer_digit reads")


@pytest.mark.parametrize(
    ("donor", "words"), [(None, "all nines for a"), ("carry", "“carry” differs"), ("your own", "that you gave")]
)
def test_patching_says_where_its_donors_come_from(donor, words):
    results = RunResults.load(STORED)
    results.record["settings"]["donor"] = donor
    (patching,) = (each for each in combined_view().sections(results) if each.title == "Patching")
    assert words in patching.figures[0].how_to_read


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("run.json", lambda record: record["model"].pop("layers")),
        ("run.json", lambda record: record["problems"].update(digits=[])),
        ("run.json", lambda record: record.update(task="larger")),
        ("summary.json", lambda summary: summary["eval.accuracy"].pop("low")),
        ("summary.json", lambda summary: summary["eval.accuracy"].update(more=1)),
        ("summary.json", lambda summary: summary["eval.accuracy"].update(value="1")),
        ("summary.json", lambda summary: summary.update(figure=None)),
    ],
)
def test_a_run_that_was_tampered_with_is_refused(file, damage):
    path = shutil.copytree(STORED, Path("run")) / file
    damage(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(NumleverError, match=f"not as numlever wrote them: in {file}"):
        RunResults.load(path.parent)


def with_figures(lead, table, n=100, **values):
    """A stored run with these figures for its own, each within ±0.03."""
    results = RunResults.load(STORED)
    results.tables = {table: pd.DataFrame()}
    results.summary = {
        f"{lead}.{name}": Estimate(value, value - 0.03, value + 0.03, n, {"layer": 2}).as_entry()
        for name, value in values.items()
    }
    return results


def test_a_users_target_named_error_is_an_ordinary_probe():
    assert [
        topic.name for _, topic, _ in combined_view().conclusions(with_figures("probe.error", "probes", auc=0.9))
    ] == ["probe"]


def test_each_of_two_gates_is_named_with_its_own_figure(study):
    results = changed(study, {"repair.gate.false": 0.2})
    results.summary["repair.gate.pointer.false"] = {"value": 0.5, "low": 0.4, "high": 0.6, "n": 100}
    assert "fires on 20.0%" in sentence(results, "The gate of vector")
    assert "fires on 50.0%" in sentence(results, "The gate of pointer")


def test_a_comparison_keeps_each_variables_faithfulness(study):
    results = changed(study, {})
    for variable, value in (("carry", 0.9), ("operand_digit", 0.6)):
        results.summary[f"circuit.{variable}.edges_for_90"] = {
            "value": 5,
            "low": None,
            "high": None,
            "n": 9,
            "setting": {"of": 50},
        }
        results.summary[f"circuit.{variable}.edges_faithfulness"] = {"value": value, "low": 0, "high": 1, "n": 9}
    rows = [row for topic in side_by_side([results], combined_view()).values() for (row,) in topic.values()]
    found = {row.what: row.figure.value for row in rows if "faithfulness" in row.what}
    assert sorted(found.values()) == [0.6, 0.9] and all(" for " in what for what in found)


def test_a_comparison_keeps_two_rows_of_one_name(study):
    rows = [VerdictRow("same", Estimate(value, None, None, 1)) for value in (0.1, 0.2)]
    topic = Topic("any", "Any", "Why?", lambda _: Conclusion("", rows), lambda _: [], lambda _: [])
    found = side_by_side([changed(study, {})], replace(combined_view(), topics=[topic]))
    assert found["Any"] == {"same": rows[:1], "same (2)": rows[1:]}
