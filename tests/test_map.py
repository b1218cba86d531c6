"""The map, the oracle's strengths and geometry, saved levers and `ask`."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import reference
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_experiments import answer_of, use_plain_engine

import numlever
from numlever import Lever, NumleverError, Problem
from numlever.experiments.map.diagnosis import CAUSES, BestProbes, diagnosis_of
from numlever.experiments.map.variables.cases import Case
from numlever.experiments.map.variables.controls import _overshot
from numlever.experiments.steer.oracle import neighbour_p_value
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean_rate, rate
from numlever.methods.work import Answers
from numlever.tasks import ARITHMETIC, Slot, Wording
from numlever.tasks.answers.rule import INTEGERS


def case_of(problem, slot, new):
    values, step = ARITHMETIC.evaluate(problem.inputs), len(str(problem.answer)) - 1 - slot.column
    return Case(0, slot, step, ARITHMETIC.value(values, slot), new, ARITHMETIC.answer_if(values, slot, new))


def digit_if(problem, slot, new):
    """The digit that the map wants in that column, or None if it would not try the value."""
    case = case_of(problem, slot, new)
    return case.judged(case.answer) if case.is_telling(Dataset(ARITHMETIC, [problem], Wording(), None)) else None


@given(st.integers(10**4, 10**5 - 1), st.integers(10**4, 10**5 - 1), st.integers(0, 4), st.integers(0, 9))
def test_a_changed_column_gives_the_digit_of_school_arithmetic(a, b, column, new):
    for op, sign in (("add", 1), ("sub", -1)):
        problem, carry = Problem(max(a, b), min(a, b), op), 0
        x, y = ([int(digit) for digit in str(number)[::-1]] for number in (problem.a, problem.b))
        for k in range(column):
            carry = int(not 0 <= x[k] + sign * (y[k] + carry) <= 9)
        found = ARITHMETIC.value(ARITHMETIC.evaluate(problem.inputs), Slot("carry", column))
        if column >= len(str(problem.answer)):
            assert found is None
            continue
        assert found == carry
        old = x[column] + sign * (y[column] + carry)
        for name, value, total in (
            ("a_digit", new, new + sign * (y[column] + carry)),
            ("b_digit", new, x[column] + sign * (new + carry)),
            ("carry", 1 - carry, x[column] + sign * (y[column] + 1 - carry)),
        ):
            answer = problem.answer + (total - old) * 10**column
            is_tried = total != old and answer >= 0 and len(str(answer)) == len(str(problem.answer))
            assert digit_if(problem, Slot(name, column), value) == (total % 10 if is_tried else None)


def test_chains_and_changes_of_length():
    kind = ARITHMETIC.variables["carry"].kind
    assert [kind(Problem(1456, 2547), k) for k in range(4)] == ["direct", "direct", "chained", "chained"]
    assert [kind(Problem(5431, 1232, "sub"), k) for k in range(4)] == ["direct", "direct", "chained", "direct"]
    assert [digit_if(Problem(42, 31), Slot("a_digit", 1), new) for new in (5, 7)] == [8, None]


def test_a_mean_of_rates_weighs_groups_alike_and_resamples_rows():
    found = mean_rate([1] * 30 + [0] * 10, ["x"] * 30 + ["y"] * 10, range(40))
    assert (found.value, found.n) == (0.5, 40)
    hits = np.arange(40) < 20
    repeated = mean_rate(np.tile(hits, 10), np.repeat(range(10), 40).tolist(), np.tile(range(40), 10).tolist())
    assert repeated.high - repeated.low > 2.5 * (rate(np.tile(hits, 10)).high - rate(np.tile(hits, 10)).low)
    assert mean_rate([0] * 20, ["x"] * 20, range(20)).high == pytest.approx(rate([0] * 20).high)


def test_a_planted_lever_is_found_and_a_readable_decoy_is_not(on_adder, adder, words, monkeypatch):
    """Layer 2 shows the column's operand digits, and the model adds what it finds there. Layer 0 shows the carry,
    which nothing reads. The blocks above both get their input back as it was."""
    monkeypatch.setattr("numlever.model.self_check", use_plain_engine)  # the plant needs whole rows
    seen, blocks = {}, reference.blocks(adder)

    def columns(ids):
        """At each token that predicts a digit: its row, place, and the column's a, b and carry."""
        for row, own in enumerate(ids):
            question = words.decode(own[:6])
            if len(own) >= 6 and question[2] + question[5] == "+=" and (question[:2] + question[3:5]).isdigit():
                a, b = int(question[:2]), int(question[3:5])
                for column, carry in ((0, 0), (1, int(a % 10 + b % 10 > 9))):
                    if (place := 4 + len(str(a + b)) - column) < len(own):
                        yield row, place, a // 10**column % 10, b // 10**column % 10, carry

    def plant(layer):
        def hook(_, __, output):
            seen[layer], shown = output, torch.zeros_like(output)
            shown[..., -1] = 1
            for row, place, a, b, carry in seen["columns"]:
                shown[row, place, [a, 10 + b] if layer == 2 else [carry]] = 1
            return shown

        return hook

    def restore(layer):
        def hook(_, args):
            seen["found"] = args[0]
            return (seen[layer], *args[1:])

        return hook

    def obey(_, __, logits):
        for row, place, a, b, carry in seen["columns"]:
            x, y = (int(seen["found"][row, place, first : first + 10].argmax()) for first in (0, 10))
            if place == seen["found"].shape[1] - 1 and (x, y) != (a, b):
                logits[row, -1, words(str((x + y + carry) % 10)).input_ids[0]] += 1000
        return logits

    hooks = [
        adder.register_forward_pre_hook(
            lambda _, __, k: seen.update(columns=list(columns(k["input_ids"]))), with_kwargs=True
        ),
        *(blocks[layer].register_forward_hook(plant(layer)) for layer in (0, 2)),
        *(blocks[layer + 1].register_forward_pre_hook(restore(layer)) for layer in (0, 2)),
        adder.lm_head.register_forward_hook(obey),
    ]
    try:
        result = on_adder("map", layers=[0, 2], test_rows=60)
    finally:
        for hook in hooks:
            hook.remove()
    lever, decoy = (
        {k.rpartition(".")[2]: f for k, f in result.summary.items() if name in k}
        for name in ("map.operand_digit", "map.carry.")
    )
    assert (lever["steerable"]["setting"]["layer"], lever["over_random"]["setting"]["lever"]) == (2, True)
    assert min(lever[name]["value"] for name in ("readable", "steerable", "donor")) > 0.9
    assert max(lever[name]["value"] for name in ("random", "donor_copied", "shuffled")) < 0.25
    assert (decoy["readable"]["value"], decoy["readable"]["setting"]["layer"]) == (1, 0)
    assert decoy["steerable"]["value"] < 0.1
    assert not decoy["over_random"]["setting"]["lever"]
    assert lever["steerable"]["verdict"] == "lever" != decoy["steerable"]["verdict"]
    readings = ("operand_misread", "operand_misread_if_right", "carry_misread", "carry_wrong_if_right")
    assert [result.summary[f"map.cause.{name}"]["value"] for name in readings] == [0] * 4
    saved = {path.stem for path in (result.folder / "directions").iterdir()}
    assert {"a_digit", "b_digit"} <= saved
    assert "carry" not in saved


def test_the_saved_lever_is_the_difference_of_means_and_steers_as_the_map_says(study, adder, words):
    lever, figure = (
        Lever.load(study.folder / "directions/answer_digit.safetensors"),
        study.summary["map.answer_digit.steerable"],
    )
    (layer,), answers = lever.layers, study.tables["answers"]
    train, test = (answers[answers["split"] == split] for split in ("train", "test"))
    texts = train["prompt"] + train["answer"].astype(str)
    states = torch.stack([reference.forward(adder, words(text).input_ids)[1][layer, -2] for text in texts])
    means = torch.stack([states[torch.tensor((train["answer"] % 10 == d).to_numpy(bool))].mean(0) for d in range(10)])
    np.testing.assert_allclose(lever.vectors[0], figure["setting"]["strength"] * means, atol=1e-4)

    hits = []
    for row in test[test["correct"]].itertuples():
        new, ids = (row.answer + 1 + row.a % 9) % 10, torch.tensor([words(row.prompt).input_ids])
        with lever.writing(int(new), 0, Problem(row.a, row.b)).attach(adder):
            written = words.decode(adder.generate(ids, max_new_tokens=len(str(row.answer)), do_sample=False)[0, 6:])
        assert written[:-1] == str(row.answer)[:-1]
        hits.append(written[-1] == str(new))
    units = study.tables["map_columns"].query("variable == 'answer_digit' and metric == 'steerable' and column == 0")
    assert np.mean(hits) == pytest.approx(units["value"].item(), abs=0.15)
    assert np.mean(hits) > 0.6


@pytest.mark.parametrize(
    ("problem", "text", "cause", "column"),
    [
        (Problem(457, 168), "615", "carry_wrong", 1),  # 625, with a carry dropped
        (Problem(457, 168), "525", "carry_wrong", 2),
        (Problem(457, 168), "635", "sum_wrong", 1),  # one off, but not as the other carry would be
        (Problem(457, 168), "624", "sum_wrong", 0),
        (Problem(421, 136), "567", "carry_wrong", 1),  # 557, with a carry made up
        (Problem(421, 136), "547", "sum_wrong", 1),
        (Problem(421, 136), "558", "sum_wrong", 0),  # nothing carries into the units
        (Problem(532, 218, "sub"), "324", "carry_wrong", 1),  # 314, with a borrow dropped
        (Problem(532, 218, "sub"), "304", "sum_wrong", 1),
        (Problem(25, 25, "mul"), "615", "sum_wrong", 1),
        (Problem(457, 168), "6250", "length_wrong", -1),
        (Problem(457, 168), "62", "length_wrong", 0),
        (Problem(457, 168), "6150", "carry_wrong", 1),  # a wrong length hides no wrong digit
        (Problem(457, 168), "67", "sum_wrong", 1),
        (Problem(457, 168), "457 + 168 = 615", "not_a_number", 2),
    ],
)
def test_an_error_is_classed_by_what_was_written(words, problem, text, cause, column):
    text += "\n"
    answers = Answers([tuple(words(text).input_ids)], [text], [INTEGERS.parse(text, True)])
    found = diagnosis_of(CleanRun(Dataset(ARITHMETIC, [problem], Wording(), words), answers, None, ()), 0, 0)
    assert (found.cause, found.column) == (cause, column)


def cause_of(a, b, text):
    """Of a wrong sum, by school arithmetic."""
    wrote, truth = text.strip(), str(a + b)
    if not wrote.isdigit():
        return "not_a_number"
    for step, (own, right) in enumerate(zip(wrote, truth, strict=False)):
        if own != right:
            place = 10 ** (len(truth) - 1 - step)
            other_carry = a % place + b % place < place
            head = a // place + b // place + other_carry
            is_flipped = int(own) == head % 10 or int(wrote) == head * place + (a + b) % place  # as 108 for 98
            return "carry_wrong" if place > 1 and is_flipped else "sum_wrong"
    return "length_wrong"


def test_a_probes_misreadings_stand_beside_right_digits_of_the_same_columns(on_adder, monkeypatch, undrawn):
    def readings(misreads):
        monkeypatch.setattr(BestProbes, "misreads", lambda _, group, row, column: misreads(row, column))
        result = on_adder("map", layers=[2])
        names = ("operand_misread", "operand_misread_if_right", "carry_misread", "carry_wrong_if_right")
        return result.tables["answers"], [result.summary[f"map.cause.{name}"]["value"] for name in names]

    def has_gone_wrong(row, column):
        truth = str(answers.at[row, "answer"])
        return not answers.at[row, "text"].startswith(truth[: len(truth) - column])

    answers, (operand, operand_baseline, carry, carry_baseline) = readings(lambda row, column: column == 1)
    assert 0 < operand == operand_baseline < 1  # a probe that is bad in one column explains no error
    assert 0 < carry == carry_baseline
    assert readings(has_gone_wrong)[1] == [1, 0, 1, 0]


def test_the_diagnosis_finds_each_first_wrong_digit_and_the_truth_is_written_there(on_adder, adder, words):
    study = on_adder("map")
    found = study.tables["diagnoses"].query("not right").merge(study.tables["answers"], on="row")
    assert len(found) == (~study.tables["answers"].query("split == 'test'")["correct"]).sum()
    for row in found.itertuples():
        assert row.text[: row.step] == str(row.answer)[: row.step]
        assert row.text[: row.step + 1] != f"{row.answer}\n"[: row.step + 1]
        assert row.cause == cause_of(row.a, row.b, row.text)
    assert {"carry_wrong", "sum_wrong"} <= set(found["cause"])
    shares = [study.summary[f"map.cause.{name}"]["value"] for name in CAUSES]
    assert shares == pytest.approx([found["cause"].eq(name).mean() for name in CAUSES])
    assert sum(shares) == pytest.approx(1)
    written = study.tables["truth_written"].query("written == 'answer_digit' and cause == 'sum_wrong'")
    fixed = written.query("metric == 'fixed'").set_index("arm")
    assert fixed.at["truth", "low"] > fixed.at["random", "high"]
    assert "told the truth" in study.report.read_text()


def test_the_stored_answers_give_the_figures_of_magnitude_and_correctness(on_adder, monkeypatch, undrawn):
    monkeypatch.setattr("numlever.experiments.map.step.RELATIVE", {"quick": (1.0,)})  # strong enough to change lengths
    result, expected = on_adder("map", layers=[2]), {}
    for (name, arm), rows in result.tables["map_answers"].groupby(["variable", "arm"]):
        setting = result.summary[f"map.{name}.{arm}"]["setting"]
        assert rows[list(setting)].drop_duplicates().to_dict("records") == [setting]
        if name == "magnitude":
            pairs = [(old, new) for old, new in rows[["plain", "predicted"]].itertuples(False) if not pd.isna(old)]
            signs = np.array([0 if pd.isna(new) else np.sign(new - old) for old, new in pairs])
            resized = np.array([not pd.isna(new) and len(str(new)) != len(str(old)) for old, new in pairs])
            figures = {arm: signs * ~resized, "any_form": signs, "length_changed": resized}
        else:
            before, after = (rows[own].eq(rows["answer"]).fillna(False).astype(bool) for own in ("plain", "predicted"))
            bare = rows["text"].str.fullmatch(r"\d+\n")
            figures = {arm: (after & bare)[~before], "any_form": after[~before], "kept": after[before]}
        expected |= {f"map.{name}.{key}": own for key, own in figures.items() if arm in (key, "steerable")}
    assert len(expected) == 8
    for name, cases in expected.items():
        assert [result.summary[name][part] for part in ("value", "n")] == pytest.approx([cases.mean(), len(cases)])
    assert 0 < expected["map.magnitude.steerable"].mean() != expected["map.magnitude.any_form"].mean()


def test_other_test_rows_change_no_setting_of_the_map(on_adder, undrawn):
    def chosen(seed):
        fixed = [p for p in numlever.data(digits=2, n=300) if p.split != "test"]
        result = on_adder("map", fixed + [p for p in numlever.data(digits=2, n=200, seed=seed) if p.split == "test"])
        table = result.tables["map"].query("metric not in ('chance', 'problem_only')")
        return table[["variable", "metric", "layer", "strength", "chosen"]].fillna(0).to_numpy().tolist()

    assert chosen(1) == chosen(2)


def test_subtraction_maps_borrows(on_adder):
    summary = on_adder("map", op="sub", n=300, layers=[1]).summary
    assert summary["map.carry.readable"]["value"] > summary["map.carry.chance"]["value"]


def test_alpha_min_is_exact_on_the_real_head_and_the_formula_is_the_posts(study, adder, words):
    steps = study.tables["flip_steps"].query("wrong").merge(study.tables["answers"], on="row")
    head = adder.lm_head.weight.detach()
    assert len(steps) > 30
    for row in steps.head(25).itertuples():
        ids, right = words(row.prompt + str(row.answer)[: row.step]).input_ids, words(row.right).input_ids[0]

        def logits(strength, ids=ids, right=right):
            return reference.forward(adder, ids, reference.adding({3: strength * head[right]}, len(ids) - 1))[0][-1]

        plain = logits(0)
        rival = plain.argmax()
        formula = (plain[rival] - plain[right]) / (head[right] @ head[right] - head[right] @ head[rival])
        assert row.formula == pytest.approx(float(formula), rel=1e-2, abs=1e-3)
        assert logits(1.002 * row.exact + 1e-3).argmax() == right != logits(0.99 * row.exact - 1e-3).argmax()


def test_the_gram_matrix_and_the_test_of_neighbours(study, adder, words):
    rows = adder.lm_head.weight.detach()[words("0123456789").input_ids]
    np.testing.assert_allclose(study.tables["digit_gram"]["product"], (rows @ rows.T).flatten(), atol=1e-5)
    line = -np.abs(np.arange(10)[:, None] - np.arange(10))
    assert neighbour_p_value(line, 0) < 0.001
    assert neighbour_p_value(-line, 0) == 1
    pair = np.zeros((10, 10))
    pair[3, 4] = pair[4, 3] = 1  # one close pair is adjacent in a fifth of all orders
    assert neighbour_p_value(pair, 0) == pytest.approx(
        np.mean([abs(i - j) == 1 for i, j in permutations(range(10), 2)]), abs=0.015
    )


def test_ask_marks_the_wrong_step_and_the_strength_that_flips_it(study, adder, words):
    row = next(study.tables["answers"].query("outcome == 'wrong digits'").itertuples())
    options = {"tokenizer": words, "template": "bare"}
    result = numlever.ask(f"{row.a} + {row.b}", adder, **options)
    assert (result.summary["plain"]["predicted"], result.summary["edited"]["predicted"]) == (row.predicted, row.answer)
    step = next(result.tables["steps"].query("wrong").itertuples())
    assert (
        f"Step {step.step}: '{step.right}' is right. WRONG: it writes '{step.wrote}'. Strength {step.exact:.3g}"
        in repr(result)
    )
    assert "told the answer" in repr(result)
    shown = result.tables["logits"].query("step == @step.step")["plain"][:10]
    logits = reference.forward(adder, words(row.prompt + str(row.answer)[: step.step]).input_ids)[0][-1]
    np.testing.assert_allclose(shown, logits[words("0123456789").input_ids], atol=1e-4)
    assert not numlever.ask(f"{row.a}+{row.b}=", adder, strength=0.9 * step.exact, **options).summary["edited"][
        "correct"
    ]


def test_ask_applies_a_saved_direction_in_its_own_prompt(study, adder, words):
    path = study.folder / "directions/meandiff.safetensors"
    lever = Lever.load(path)
    change = reference.adding({lever.layers[0]: 5 * torch.tensor(lever.vectors[0])}, 5)
    asked = [
        numlever.ask(f"{a} plus 48", adder, tokenizer=words, lever=path, scale=5, max_tokens=8) for a in (17, 35, 86)
    ]
    found = [each.summary["edited"]["predicted"] for each in asked]
    assert found == [answer_of(adder, words, f"{a}+48=", change) for a in (17, 35, 86)]
    assert found != [each.summary["plain"]["predicted"] for each in asked]


@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        ("answer_digit", {}, "needs a column and a value"),
        ("answer_digit", {"column": 7, "value": 1}, "no column 7. Choose from 0, 1"),
        ("answer_digit", {"column": 0, "value": 12}, "no value 12"),
        ("answer_digit", {"column": 0}, "go together"),
        ("meandiff", {"column": 0, "value": 1}, "has no columns"),
        ("meandiff", {"strength": 3}, "different edits"),
        ("../probes/a.magnitude", {}, "is a probe, not a lever"),
    ],
)
def test_a_misused_lever_says_how_to_use_it(study, adder, words, file, options, cause):
    with pytest.raises(NumleverError, match=cause):
        numlever.ask(
            "12 + 30", adder, tokenizer=words, lever=study.folder / f"directions/{file}.safetensors", **options
        )


@pytest.mark.parametrize("style", ["threes", "irregular"])
def test_other_tokenizers_skip_what_has_no_meaning_and_run_the_rest(style, undrawn):
    words = tiny.tokenizer(style)
    model, small = tiny.random_model("gpt2", len(words)), {"max_tokens": 5, "tokenizer": words}
    options = {"experiments": "probe,patch,steer,map,repair", "method": "constant,calculator", "fit_steps": 2}
    result = numlever.study(model, n=60, digits=4, test_rows=4, progress=False, **small, **options)
    assert None not in (result.summary[f"map.{name}.readable"]["value"] for name in ARITHMETIC.groups)
    assert "the model has no problem right" in result.summary["map.carry.steerable"]["reason"]
    assert result.summary["steer.oracle.fixed"]["value"] > 0.7
    assert None not in (result.summary[name]["value"] for name in ("probe.a.r2", "repair.constant.accuracy"))
    assert numlever.ask("1234 + 5678", model, **small).summary["edited"]["correct"]


def test_a_new_value_that_changes_the_carry_out_contradicts_the_digits_before_it(words):
    problem, units = Problem(21, 36), Slot("a_digit", 0)
    data = Dataset(ARITHMETIC, [problem], Wording(), words)
    assert [new for new in range(10) if case_of(problem, units, new).agrees_with_what_is_fed(data)] == [0, 1, 2, 3]


def test_without_a_column_a_donors_answer_is_copied_in_the_first_token_that_the_value_changes(words):
    data = Dataset(ARITHMETIC, [Problem(12, 34)], Wording("bare"), words)
    case = Case(0, Slot("tens"), 0, old=4, new=6, answer=66, by_digit=False)
    donors_part = case.decisive(data, 71)
    assert donors_part != case.decisive(data, case.answer) == case.decisive(data, 60)
    assert [case.shows(data, written, donors_part) for written in (76, 71, 66, None)] == [True, True, False, False]


def test_without_a_column_only_a_flip_or_an_equal_step_back_overshoots():
    assert _overshot(46, 56, [46, 47]) == {56, 36}
    assert _overshot(0.3, 0.4, []) == {0.4, 0.2}
    assert _overshot("May", "June", ["April", "May"]) == {"April", "June"}


def test_a_variable_that_names_the_answer_is_not_held_to_the_donor_check(adder, words):
    task = numlever.Task(
        "named",
        "{a}+{b}=",
        {"a": range(10, 40), "b": range(10, 40)},
        variables={"name": lambda a, b: f"tens {(a + b) // 10}"},
        answer=lambda name: int(name[-1]),
        stop=lambda text: len(text) > 0,
    )
    options = {"n": 600, "layers": 3, "variable": "name", "subspace_sites": 0, "max_tokens": 2, "progress": False}
    figure = numlever.map(adder, tokenizer=words, task=task, **options).summary["map.name.steerable"]
    assert figure["verdict"] == "lever"
