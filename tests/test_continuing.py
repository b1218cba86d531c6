"""Fits that go on from a saved repair."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny

import numlever
from numlever import NumleverError, Repair
from numlever.api.study_file import read_study_file
from numlever.experiments.repair import descent
from numlever.experiments.repair.continuing import has_seen

pytestmark = pytest.mark.usefixtures("all_undrawn")
SMALL = {"n": 50, "fit_steps": 2}
MAY_LEAK = "may have been fitted on some that are tested here"


def saved(result, method="lowrank"):
    return result.folder / "repairs" / f"{method}.safetensors"


def test_it_starts_from_the_saved_edit_on_new_problems(repaired, on_adder, monkeypatch):
    steps, batch = [], descent.Descent.batch
    monkeypatch.setattr(descent.Descent, "batch", lambda *given: steps.append(given[2]) or batch(*given))
    result = on_adder("repair", start_from=saved(repaired), **SMALL)
    before, after = Repair.load(saved(repaired)), Repair.load(saved(result))
    assert steps == [80, 81]
    assert [path.stem for path in (result.folder / "repairs").iterdir()] == ["lowrank"]
    assert result.summary["repair.lowrank.accuracy"]["setting"]["steps"] == 82
    assert any("a saved fit of 80 steps. That saw add at 2 digits" in finding for finding in result.findings)
    assert not any(MAY_LEAK in finding for finding in result.findings)
    for name in ("shift", "down", "up"):
        assert 0 < np.linalg.norm(after.arrays[name] - before.arrays[name]) < 0.3 * np.linalg.norm(before.arrays[name])


def test_wordings_that_any_earlier_fit_saw_are_not_passed_off_as_unseen(repaired, on_adder):
    with pytest.raises(NumleverError, match="was fitted on 'bare'. Give another --template"):
        on_adder("repair", start_from=saved(repaired, "constant"), wordings="many")
    first = replace(Repair.load(saved(repaired, "constant")), prompt={"template": "question"})
    first.save("first.safetensors")
    result = on_adder("repair", start_from="first.safetensors", wordings="many", **SMALL)
    assert any("It saw the question template" in finding for finding in result.findings)
    second = Repair.load(saved(result, "constant"))
    templates = ("question", "Question: What is the sum of {a} and {b}?\nAnswer: ", "spaced", "bare", "numprobe")
    assert [has_seen(second, each) for each in templates] == [True, True, True, False, False]

    other = replace(first, arrays={"shift": 2 * first.arrays["shift"]})
    other.save("first.safetensors")
    for options in ({"start_from": "first.safetensors"}, {"method": "constant"}):
        with pytest.raises(NumleverError, match="holds another run: its hash of the starting repair"):
            on_adder("repair", out=result.folder, wordings="many", **SMALL, **options)


def test_the_new_gate_reads_before_the_lowest_edit(repaired, on_adder):
    replace(Repair.load(saved(repaired, "vector")), layers=(0,)).save("low.safetensors")
    result = on_adder("repair", start_from="low.safetensors", **SMALL)
    assert Repair.load(saved(result, "vector")).gate.layer == 0 < Repair.load(saved(repaired, "vector")).gate.layer


def test_it_says_when_the_new_gate_shuts_out_an_earlier_operation(repaired, on_adder):
    saved_add = Repair.load(saved(repaired, "vector"))
    replace(saved_add, settings=saved_add.settings | {"ops": ["add", "sub"]}).save("both.safetensors")
    result = on_adder("repair", start_from="both.safetensors", **SMALL)
    assert any("The new gate is fitted to stay off for sub." in finding for finding in result.findings)


def test_given_problems_are_trusted_only_with_the_same_training_rows(repaired, on_adder):
    def warns(earlier, *problems):
        result = on_adder("repair", *problems, start_from=saved(earlier, "constant"), fit_steps=1, test_rows=3)
        return any(MAY_LEAK in finding for finding in result.findings)

    problems = numlever.data(digits=2, n=50)
    first = on_adder("repair", problems, method="constant", fit_steps=1, test_rows=3)
    swapped = [replace(p, split={"train": "test", "test": "train"}.get(p.split, "val")) for p in problems]
    cases = [(first, problems), (first, swapped), (repaired, swapped)]
    assert [warns(*case) for case in cases] == [False, True, True]


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("calculator", {}, "is a calculator repair, whose fit cannot go on"),
        ("vector", {"method": "lowrank"}, "is a vector repair"),
        ("lowrank", {"rank": 4}, "does not have rank 4"),
        ("lowrank", {"layers": 0}, "Add them to --layers"),
        ("lowrank", {"split_by": "a"}, "may have seen the test values"),
        ("absent", {}, "is missing"),
    ],
)
def test_what_does_not_fit_is_refused_before_a_folder_is_made(repaired, on_adder, method, options, cause):
    with pytest.raises(NumleverError, match=cause):
        on_adder("repair", start_from=saved(repaired, method), **options)
    assert not list(Path().iterdir())


def test_another_models_repair_is_refused(repaired, words):
    with pytest.raises(NumleverError, match="has other weights"):
        numlever.repair(tiny.random_model(), tokenizer=words, template="bare", start_from=saved(repaired))


def test_a_study_file_names_the_repair_from_its_own_folder():
    Path("sub").mkdir()
    Path("sub/study.toml").write_text('start-from = "fix.safetensors"')
    assert read_study_file("sub/study.toml", "repair") == {"start_from": str(Path("sub/fix.safetensors"))}
