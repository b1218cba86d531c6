"""A user's own task, direction and donors, on a tiny model that the tests train to compare numbers."""

import operator
import random
import re
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
import tiny
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from test_cli import run
from test_runs import assert_same_tables
from transformers import AutoConfig, AutoModelForCausalLM

import numlever
from numlever import Lever, NumleverError, Probe, Problem, Task, Variable
from numlever.api.arguments import settle
from numlever.experiments.eval.carry_law_fit import fit_law
from numlever.methods.dataset import Dataset
from numlever.reporting.words import rough
from numlever.tasks import Slot, Wording, find_task
from numlever.tasks.answers.rule import AnswerRule, has_ended
from numlever.tasks.builtin import compare
from numlever.tasks.builtin.arithmetic import TASK
from numlever.tasks.builtin.sums import potential
from numlever.tasks.donors import donors_for

SHAPE = {"template": "{a}>{b}?", "inputs": {"a": range(10, 100), "b": range(10, 100)}}
GREATER = Task(
    name="greater",
    variables={"a_wins": lambda a, b: a > b, "is_even": lambda b: b % 2 == 0},
    answer=lambda a_wins: "yes" if a_wins else "no",
    where=lambda a, b: a != b,
    split_key=lambda a, b: {a, b},
    **SHAPE,
)
SMALL = {"max_tokens": 5, "progress": False}


def train_comparer(words):
    torch.manual_seed(0)
    shape = tiny.SMALL | {"vocab_size": len(words), "initializer_range": 0.1, "num_hidden_layers": 3}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", eos_token_id=0, bos_token_id=1, **shape))
    optimizer, rng, recent = torch.optim.AdamW(model.parameters(), 3e-3), random.Random(0), 0.0
    while recent < 0.85:
        pairs = [(rng.randrange(10, 100), rng.randrange(10, 100)) for _ in range(64)]
        ids = torch.tensor(words([f"{a}>{b}?" + ("yes\n" if a > b else "no\n\n") for a, b in pairs])["input_ids"])
        logits = model(ids[:, :-1]).logits[:, 5:]
        torch.nn.functional.cross_entropy(logits.transpose(1, 2), ids[:, 6:]).backward()
        optimizer.step()
        optimizer.zero_grad()
        recent = 0.9 * recent + 0.1 * float((logits.argmax(-1) == ids[:, 6:]).all(1).float().mean())
    return model.eval()


@pytest.fixture(scope="module")
def model(words):
    return numlever.Model(train_comparer(words), words)


@pytest.fixture(scope="module")
def studied(model, tmp_path_factory):
    return numlever.study(model, task=GREATER, out=tmp_path_factory.mktemp("greater"), **SMALL)


def said(model, prompt, change=None):
    words = model.tokenizer
    return words.decode(reference.generate(model.hf, words, words(prompt).input_ids, change, 5)).partition("\n")[0]


def test_the_answers_are_the_models_and_are_scored_as_the_task_says(studied, model):
    answers = studied.tables["answers"]
    assert answers["answer"].tolist() == np.where(answers["a"] > answers["b"], "yes", "no").tolist()
    assert answers["predicted"][:40].tolist() == [said(model, prompt) for prompt in answers["prompt"][:40]]
    assert 0.7 < studied.summary["eval.accuracy"]["value"] == (answers["predicted"] == answers["answer"]).mean() < 1
    assert any("this study has none" in finding for finding in studied.findings)


def test_a_variable_that_the_answer_uses_is_a_lever_and_one_that_it_ignores_is_not_tested(studied):
    value = {name: figure["value"] for name, figure in studied.summary.items()}
    assert value["probe.a_wins.accuracy"] > 0.8 > 0.65 > value["probe.a_wins.accuracy_control"]
    assert value["map.a_wins.steerable"] > 0.8 > 0.5 > value["map.a_wins.random_matched"] > 0
    assert studied.summary["map.a_wins.over_random"]["setting"]["lever"]
    assert value["map.is_even.readable"] is not None
    assert value["map.is_even.steerable"] is None
    verdicts = [studied.summary[f"map.{name}.steerable"]["verdict"] for name in ("a_wins", "is_even")]
    assert verdicts == ["lever", "not tested"]
    assert any("is_even could not be steered" in finding for finding in studied.findings)
    assert not any(name.startswith("map.magnitude") for name in value)


def test_the_map_of_a_variable_equals_the_reference_loop(studied, model):
    answers, figure = studied.tables["answers"], studied.summary["map.a_wins.steerable"]
    layer, strength = figure["setting"]["layer"], figure["setting"]["strength"]
    train, test = answers.query("split == 'train'"), answers.query("split == 'test' and correct").head(figure["n"])
    found = torch.stack([reference.forward(model.hf, model.tokenizer(p).input_ids)[1][layer, -1] for p in train.prompt])
    wins = torch.tensor((train["a"] > train["b"]).to_numpy(bool))
    toward_yes = strength * (found[wins].mean(0) - found[~wins].mean(0))
    hits = [
        said(model, row.prompt, reference.adding({layer: sign * toward_yes}, 5, 5)) == wanted
        for row in test.itertuples()
        for sign, wanted in [(1, "yes") if row.answer == "no" else (-1, "no")]
    ]
    assert figure["value"] == pytest.approx(np.mean(hits))

    lever, problem = Lever.load(studied.folder / "directions/a_wins.safetensors"), GREATER.problem(a=15, b=80)
    (edit,) = lever.writing(True, problem=problem).edits
    torch.testing.assert_close(edit.values, toward_yes, atol=1e-3, rtol=1e-3)
    assert model.generate([problem], [[], [edit]]) == [["no\n"], ["yes\n"]]


def test_patching_takes_donors_that_differ_in_a_variable_and_gives_the_logit_difference(model):
    metric = lambda logits, tokenizer, a_wins: logits[tokenizer("y" if a_wins else "n").input_ids[0]]  # noqa: E731
    task = replace(GREATER, metric=metric)
    problems = numlever.data(task=task, n=12)
    result = numlever.patch(model, problems, donor="a_wins", at="last,b.first", **SMALL)
    donor_of, table = donors_for(task, problems, "a_wins", 0), result.tables["patch"]
    ids = {word: model.tokenizer(word[0]).input_ids[0] for word in ("yes", "no")}
    shifts, gaps = [], []
    for row in result.tables["patch_answers"].query("layer == 1 and position == 'last'").itertuples():
        own, donor = problems[row.row], donor_of(row.row)
        assert (donor.a_wins, donor.is_even) == (not own.a_wins, own.is_even)
        assert (donor.a == own.a) != (donor.b == own.b)
        texts = [model.tokenizer(f"{p.a}>{p.b}?").input_ids for p in (own, donor)]
        (plain, _), (theirs, found) = (reference.forward(model.hf, text) for text in texts)
        change = reference.replacing(1, 5, found[1, 5])
        assert row.effect == (said(model, f"{own.a}>{own.b}?", change) == row.donor)
        last = torch.stack([plain[-1], reference.forward(model.hf, texts[0], change)[0][-1], theirs[-1]])
        scores = torch.stack([last[:, ids[donor.answer]] - last[:, ids[own.answer]], last[:, ids[own.answer]]])
        shifts.append(scores[:, 1] - scores[:, 0])
        gaps.append(scores[:, 2] - scores[:, 0])
    cell = table.query("layer == 1 and position == 'last'").set_index("metric")["value"]
    np.testing.assert_allclose(cell["logit_difference"], (sum(shifts) / sum(gaps))[0], atol=1e-3)
    top = table.query("layer == 2 and metric == 'logit_difference'").set_index("position")["value"]
    assert (top["last"], top["b.first"]) == (pytest.approx(1, abs=1e-3), 0)


def test_logit_difference_is_taken_at_the_first_digit_where_the_answers_differ(on_adder, adder, words):
    problems, donors = [Problem(21, 34)], [Problem(23, 34)]  # 55 and 57
    table = on_adder("patch", problems, donor=donors, at="a.last", layers=0).tables["patch"]
    (plain, _), (theirs, found) = (reference.forward(adder, words(f"{a}+34=5").input_ids) for a in (21, 23))
    patched = reference.forward(adder, words("21+34=5").input_ids, reference.replacing(0, 1, found[0, 1]))[0]
    seven, five = words("75").input_ids
    base, moved, goal = (float(each[-1, seven] - each[-1, five]) for each in (plain, patched, theirs))
    value = table.query("metric == 'logit_difference'")["value"].item()
    assert value == pytest.approx((moved - base) / (goal - base), abs=1e-3)


def test_each_way_to_give_donors():
    problems = numlever.data(digits=3, n=30)
    own = problems[0]
    ways = [lambda b: {"b": b + 1}, lambda p: Problem(p.a, p.b + 1), [Problem(p.a, p.b + 1) for p in problems]]
    assert {str(donors_for(numlever.tasks.ARITHMETIC, problems, way, 0)(0)) for way in ways} == {
        f"{own.a} + {own.b + 1}"
    }
    donor_of = donors_for(numlever.tasks.ARITHMETIC, problems, "carry", 0)
    for row, problem in enumerate(problems):
        digits = (f"{each.a}{each.b}" for each in (problem, donor_of(row)))
        assert donor_of(row).carries != problem.carries
        assert sum(map(str.__ne__, *digits)) == 1


def test_ones_own_vector_is_swept_with_its_control_and_equals_the_reference_loop(on_adder, adder, words):
    vector = torch.randn(64, generator=torch.Generator().manual_seed(3))
    result = on_adder("steer", direction=vector, n=200, strength=3, relative="none")
    searched = result.tables["fixing"].query("direction == 'own' and split == 'val' and metric == 'fixed'")
    assert sorted(zip(searched["arm"], searched["layer"], strict=True)) == [
        (arm, layer) for arm in ("direction", "random") for layer in range(4)
    ]
    rows = result.tables["fixing_answers"].query("direction == 'own' and arm == 'direction'")
    change = reference.adding({rows["layer"].iloc[0]: 3 * vector / vector.norm()}, 5)
    prompts = (words(problem.replace(" ", "") + "=").input_ids for problem in rows["problem"])
    texts = [
        words.decode(reference.generate(adder, words, ids, change, 8), skip_special_tokens=True) for ids in prompts
    ]
    assert rows["text"].tolist() == texts
    assert (rows["plain"] != rows["predicted"]).any()
    assert {"steer.own.fixed_over_random", "steer.own.zero_kept", "steer.own.net_over_random"} <= result.summary.keys()
    with pytest.raises(NumleverError, match="hash of the directions"):
        on_adder("steer", direction=-vector, n=200, strength=3, relative="none", out=result.folder)


def test_a_probe_a_lever_and_a_file_steer_as_their_vectors_do(study, on_adder):
    probe = Probe.load(study.folder / "probes/output.magnitude.safetensors")
    lever = Lever.load(study.folder / "directions/meandiff.safetensors")
    np.save("mine.npy", lever.vectors[0])
    given = [probe, probe.direction, lever, "mine.npy", {1: lever.vectors[0]}]
    result = on_adder("steer", direction=given, n=100, strength=5, relative="none")
    assert result.summary["steer.own5.larger"]["value"] is None  # It would have held the others to its one layer.
    assert set(result.tables["resizing"].query("direction == 'own'")["layer"]) == {0, 1, 2, 3}
    table = result.tables["fixing"]
    curves = {
        name: own.set_index(["layer", "metric"])["value"].fillna(-1).to_dict()
        for name, own in table.query("split == 'val' and arm == 'direction'").groupby("direction")
    }
    assert curves["own"] == curves["own2"] != curves["own3"] == curves["own4"]
    assert curves["own5"] == {key: value for key, value in curves["own3"].items() if key[0] == 1}


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("steer", {"direction": np.ones(5)}, r"shape \(5,\). Give \(64,\)"),
        ("steer", {"direction": np.zeros(64)}, "is zero"),
        ("steer", {"direction": np.full(64, np.nan)}, "finite vector"),
        ("steer", {"direction": "absent.npy"}, "is missing"),
        ("patch", {"donor": "cary"}, "Did you mean 'carry'"),
        ("patch", {"donor": lambda a: a}, "Give a problem, or a dict"),
        ("patch", {"donor": [Problem(1, 2)]}, "a donor for each of the 700"),
        ("probe", {"target": "c"}, "Choose from: a, b, output, correct"),
        ("eval", {"task": "larger"}, "--digits describes arithmetic"),
        ("eval", {"task": "lager", "digits": None}, "Did you mean 'larger'"),
        ("repair", {"task": "larger", "digits": None, "template": None}, "arithmetic alone"),
    ],
)
def test_a_mistake_is_named_before_a_folder_is_made(on_adder, command, options, cause):
    with pytest.raises(NumleverError, match=cause):
        on_adder(command, **options)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"variables": {"x": lambda y: y, "y": lambda x: x, "a_wins": lambda x: x}}, "cycle: (x → y → x|y → x → y)"),
        ({"answer": lambda a_win: 1}, "parameters of answer: 'a_win'. Did you mean 'a_wins'"),
        ({"answer": lambda a, b: 1 // (a - 50)}, r"answer raises ZeroDivisionError .* for a=50, b=\d+"),
        ({"where": lambda a, b: a == b}, "Only 90 different problems of greater exist, but 700"),
        (
            {"where": lambda a: False, "inputs": {"a": range(10**9), "b": range(10**30)}},
            "random draws found 0 that `where` keeps",
        ),
        ({"template": "{a}>{c}?"}, "field in the template of greater: 'c'"),
        ({"template": "{a}?"}, "has no {b}"),
        ({"template": "{a}>{b"}, "malformed"),
        ({"template": "{a:s}>{b}?"}, "raises ValueError"),
        ({"inputs": {"a": [], "b": [1]}}, "input a is"),
        ({"inputs": {"a": "abc", "b": [1]}}, "input a is"),
        ({"variables": {"a_wins": max, "text": lambda a: a}}, "named 'text'"),
        ({"variables": {"a_wins": 3}}, "a_wins is 3. Give a function"),
        ({"variables": {"a_wins": Variable(lambda a: a > 50, at="c.last")}}, "no position 'c.last'"),
        ({"variables": {"a_wins": Variable(lambda a: a > 50, at="column")}}, "must give a tuple"),
        ({"variables": {"a_wins": lambda a: {a: 1}}}, "Give a number, a string"),
        ({"answer": lambda a: a if a > 50 else "low"}, "a number always, or always a string"),
        ({"answer": lambda a: None}, "answer is None"),
        ({"answer": lambda a: "so, yes"}, "would be read as 'so'"),
        ({"parse": len}, "it must be a string"),
        ({"stop": 3}, "stop is 3"),
        ({"parse": lambda text: text[99]}, "parse raises IndexError"),
    ],
)
def test_a_task_that_is_wrong_gets_a_message_that_names_the_cause(model, changes, cause):
    with pytest.raises(NumleverError, match=cause):
        numlever.map(model, task=replace(GREATER, **changes), **SMALL)


def test_no_seed_or_size_moves_a_problem_to_another_split():
    splits = {}
    for seed, n in ((0, 2000), (1, 300), (2, 8010)):
        problems = numlever.data(task=GREATER, n=n, seed=seed)
        assert len({(p.a, p.b) for p in problems if p.a != p.b}) == n
        for problem in problems:
            assert splits.setdefault(frozenset((problem.a, problem.b)), problem.split) == problem.split
    assert 0.08 < list(splits.values()).count("test") / len(splits) < 0.12
    by_value = numlever.data(task=GREATER, n=500, split_by="a")
    assert not {p.a for p in by_value if p.split == "test"} & {p.a for p in by_value if p.split == "train"}


def prompts_by_split(problems, template=None):
    texts = {split: set() for split in ("train", "val", "test")}
    for problem in problems:
        texts[problem.split].add(Wording(template).text(problem, None)[0])
    return texts


def assert_no_prompt_in_two_splits(problems, template=None):
    texts = prompts_by_split(problems, template)
    assert all(texts.values())
    assert sum(map(len, texts.values())) == len(set().union(*texts.values()))


TOTAL = Task("total", "{s} is ", SHAPE["inputs"], variables={"s": lambda a, b: a + b}, answer=lambda s: s % 2)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (TOTAL, {}),
        (TOTAL, {"split_by": "a"}),
        (replace(TOTAL, split_key=lambda a, b: {a, b}), {}),
        (replace(TOTAL, template="{a}{b} is ", inputs={"a": range(200), "b": range(200)}), {"n": 5000}),
    ],
)
def test_equal_prompts_share_a_split(task, settings):
    assert_no_prompt_in_two_splits(numlever.data(task=task, **settings))


def test_a_prompt_keeps_its_split_under_any_seed_and_in_a_list():
    drawn = [*numlever.data(task=TOTAL, seed=1), *numlever.data(task=TOTAL, seed=2)]
    assert_no_prompt_in_two_splits([*drawn, *(TOTAL.problem(a=a, b=50) for a in range(10, 100))])


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_run_counts_each_prompt_of_its_own_template_once(is_listed):
    task = replace(TOTAL, template="{a}+{b} is ")
    request = settle("eval", numlever.data(task=task) if is_listed else None, {"task": task, "template": "{s} is "})
    problems = request.source.choose(request.settings)
    assert sorted(problem.s for problem in problems) == sorted({problem.s for problem in numlever.data(task=task)})
    assert_no_prompt_in_two_splits(problems, "{s} is ")
    assert request.source.remarks[0].startswith(f"{700 - len(problems)} of 700 problems have the prompt of another")


def test_a_row_in_its_own_words_does_not_bring_a_training_prompt_into_the_test():
    rows = [Problem(1, 2, split="train"), Problem(1, 2, split="test", question="{a}+{b}="), Problem(3, 4, split="test")]
    request = settle("eval", rows, {"template": "bare"})
    assert request.source.choose(request.settings) == [rows[0], rows[2]]


def test_no_worked_example_has_the_problems_prompt():
    task = replace(TOTAL, inputs={"a": range(6), "b": range(6)})
    for problem in numlever.data(task=task, n=36):
        examples = task.examples_for(problem, 6, seed=0)
        assert len(examples) == 6
        assert problem.s not in {example.s for example in examples}


def test_a_split_key_may_be_a_fraction_and_one_that_cannot_be_hashed_is_refused():
    problems = numlever.data(task=replace(GREATER, split_key=lambda a, b: Fraction(a, b)), n=3000)
    splits = {}
    assert all(splits.setdefault(Fraction(p.a, p.b), p.split) == p.split for p in problems)
    assert len(set(splits.values())) == 3
    with pytest.raises(NumleverError, match="split_key gives <object"):
        numlever.data(task=replace(GREATER, split_key=lambda a: object()))


def test_inspect_needs_no_more_problems_than_it_shows(adder_folder):
    task = replace(GREATER, inputs={"a": range(10, 100), "b": [5, 7]})
    first = numlever.data(task=task, n=180)[0]
    assert str(first) in str(numlever.inspect(adder_folder, task=task, dry_run=True))


DECIMALS = st.decimals(-(10**6), 10**6, places=3) | st.decimals(-1, 1, places=1)


@given(DECIMALS, DECIMALS, st.sampled_from([operator.add, operator.sub, lambda a, b: a * 3 - b]))
@example(Decimal("0.1"), Decimal("0.2"), operator.add)
@example(Decimal("1000000.1"), Decimal("1000000"), operator.sub)
@example(Decimal("0.1"), Decimal("0.3"), lambda a, b: a * 3 - b)
def test_a_decimal_answer_is_the_one_that_exact_arithmetic_gives(a, b, calculate):
    task = Task("decimals", "{a}, {b}: ", {"a": [0.5], "b": [0.5]}, answer=lambda a, b: calculate(a, b))
    problem = task.problem(a=float(a), b=float(b))
    rule = task.rule([problem])
    assert rule.parse(f"{calculate(a, b)}\n", True) == problem.answer
    assert rule.parse(f"{calculate(a, b) + Decimal('0.000001')}\n", True) != problem.answer


@pytest.mark.parametrize(("a", "b"), [(1.0, 3.0), (0.001, 3e9), (0.1234567890123457, 1.0)])
def test_a_quotient_that_is_no_short_decimal_stays_as_it_is(a, b):
    task = Task("quotient", "{a}/{b}=", {"a": [a], "b": [b]}, answer=lambda a, b: a / b)
    assert task.problem(a=a, b=b).answer == pytest.approx(a / b, rel=1e-6, abs=0)


def test_setting_a_variable_changes_all_that_follows_from_it_and_nothing_else():
    variables = {"twice": lambda total: 2 * total, "total": lambda a, b: a + b, "gap": lambda a, b: a - b}
    task = Task("chain", variables=variables, answer=lambda twice, gap: 1000 * twice + gap, **SHAPE)
    values = task.problem(a=30, b=10).values
    assert [values["answer"], *(task.answer_if(values, Slot(name), 7) for name in variables)] == [
        80020, 7020, 14020, 80007
    ]  # fmt: skip


def test_inputs_of_words_repeated_fields_and_worked_examples_have_their_positions():
    words, inputs = tiny.tokenizer("threes"), {"noun": ["war", "long nap"], "n": range(1000, 1100)}
    task = Task("years", "The {noun} of {n:,} ({n}): ", inputs, answer=lambda n: n % 7)
    (prompt,) = Wording(shots=2).prompts([task.problem(noun="long nap", n=1042)], words)
    spans = (prompt.ids[prompt.index(f"{name}.first") : prompt.index(f"{name}.last") + 1] for name in inputs)
    assert list(map(words.decode, spans)) == ["long nap", "1,042"]
    assert re.fullmatch(r"(The .* \(\d+\): \d\n){2}The long nap of 1,042 \(1042\): ", words.decode(prompt.ids))


@pytest.mark.parametrize(
    ("answers", "own", "text", "ended", "read"),
    [
        (["no"], {}, " yes, because", False, "yes"),
        (["no"], {}, "New York.\n", True, "New York"),
        (["no"], {}, "ye", False, None),
        (["no"], {}, "\n", True, None),
        ([9.11], {}, " 9.9\n", True, 9.9),
        ([9.11], {}, "It is −1,000.50.\n", True, -1000.5),
        ([9.11], {}, "9.11 is less than 9.9\n", True, None),
        ([9.11], {}, "9.1", False, None),
        ([1], {"stop": "##"}, "12##3", True, 12),
        ([1.5], {"parse": float}, "2.5\n", True, 2.5),
        ([1.5], {"parse": float}, "none\n", True, None),
        (["no"], {"parse": lambda text: text.split()[0]}, "yes and no", False, "yes"),
        (["no"], {"parse": lambda text: text.split()[0]}, "ye", False, None),
    ],
)
def test_an_answer_is_read_whole_or_not_at_all(answers, own, text, ended, read):
    assert AnswerRule.of(answers, own.get("parse"), own.get("stop")).parse(text, ended) == read


def test_a_word_ends_at_punctuation_or_a_line_break():
    ending = AnswerRule.of(["no"], None, None).ending
    assert [has_ended(ending, text) for text in ("\n", "yes", "9.1", "yes.", "yes. ", "\nyes\n")] == [0, 0, 0, 0, 1, 1]


def test_a_run_resumes_and_an_edited_function_finds_no_old_result(model, computed):
    longest = [2]
    task = replace(GREATER, stop=lambda text: len(text) >= longest[0])
    first = numlever.eval(model, task=task, n=40, out="run", **SMALL)
    computed.clear()
    assert_same_tables(numlever.eval(model, task=task, n=40, out="run", **SMALL), first)
    assert not computed
    for longest[0] in (3, 1):
        again = numlever.eval(model, task=task, n=40, out="run", **SMALL)
        assert set(again.tables["answers"]["text"].str.len()) == {longest[0]}
    with pytest.raises(NumleverError, match="holds another run"):
        numlever.eval(model, task=replace(task, answer=lambda a_wins: "no"), n=40, out="run", **SMALL)


def test_answers_that_look_like_numbers_stay_words_in_the_tables(model):
    task = replace(GREATER, answer=lambda a: f"{a:03}")
    assert numlever.eval(model, [{"a": 17, "b": 20}], task=task, **SMALL).tables["answers"]["answer"][0] == "017"


def test_the_command_line_takes_a_task_from_a_file(model):
    model.hf.save_pretrained("comparer")
    model.tokenizer.save_pretrained("comparer")
    Path("mine.py").write_text(
        "import numlever\n"
        "over = numlever.Task('over', '{a}>{b}?', {'a': range(10, 100), 'b': [20, 50, 80]}, "
        "answer=lambda a, b: 'yes' if a > b else 'no')\n"
    )
    done = run("eval", "comparer", "--task", "mine.py:over", "--n", 50, "--out", "run")
    assert done.exit_code == 0
    assert numlever.Result.load("run").summary["eval.accuracy"]["value"] > 0.6
    assert "Estimate" in run("study", "comparer", "--task", "mine.py:over", "--n", 50, "--dry-run").stdout
    assert '"answer": "' in run("data", "--task", "mine.py:over", "--n", 1).stdout
    assert "b.last" in run("inspect", "comparer", "--task", "mine.py:over", "--n", 1).stdout
    assert "Did you mean 'over'" in run("eval", "comparer", "--task", "mine.py:ovr").stderr


def test_a_digit_that_takes_a_subtraction_below_zero_has_no_answer():
    values = TASK.evaluate({"a": 52, "op": "sub", "b": 31})
    assert [TASK.answer_if(values, Slot("a_digit", 1), new) for new in (9, 1)] == [61, None]


@pytest.mark.parametrize("operands", [3, 5])
def test_a_sums_carry_is_the_whole_part_of_its_potential_and_can_be_set(operands):
    problems = numlever.data(operands=operands, digits=4, n=200)
    assert max(max(each.carry) for each in problems) == operands - 1
    for each in problems:
        numbers = list(each.inputs.values())
        assert (len(numbers), each.digits, each.answer) == (operands, 4, sum(numbers))
        assert each.carry == tuple(int(potential(numbers, column)) for column in range(5))
        assert each.task.answer_if(each.values, Slot("carry", 2), each.carry[2] + 2) == each.answer + 200
        assert each.task.answer_if(each.values, Slot("c_digit", 1), 0) == each.answer - 10 * each.c_digit[1]
        assert each.task.problem(**dict(zip(each.inputs, numbers[::-1], strict=True))).split == each.split
    assert potential([178, 295, 349], 2) == 2.22


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"operands": 3, "task": "arithmetic"}, "--operands describes"),
        ({"operands": 3, "op": "sub"}, "--op describes"),
        ({"task": "sums", "digits": "2-3"}, "one length"),
        ({"task": "compare", "digits": 2}, "--digits describes"),
    ],
)
def test_a_setting_that_the_task_would_ignore_is_refused(options, cause):
    with pytest.raises(NumleverError, match=cause):
        numlever.data(**options)


def test_the_law_finds_planted_noise_in_the_potential_and_none_in_other_slips():
    problems, rng = numlever.data(operands=4, n=900), np.random.default_rng(0)
    data = Dataset(problems[0].task, problems, Wording(), None)

    def noisy(problem):
        shifts = [np.floor(potential(list(problem.inputs.values()), k) % 1 + rng.normal(0, 0.15)) for k in (1, 2, 3)]
        digits = (np.array(problem.answer_digit) + np.array([0, *shifts], dtype=int)) % 10
        return int(digits @ 10 ** np.arange(4))

    planted = fit_law(data, [noisy(each) if each.answer > 999 else None for each in problems])
    sigma, law = planted.summary["eval.law.sigma"], pd.DataFrame(planted.tables["carry_law"])
    assert sigma["low"] < 0.15 < sigma["high"] < 0.18
    assert planted.summary["eval.law.r2"]["value"] > 0.9
    assert list(law[law["fraction"].eq(0) & law["value"].gt(0.3)]["metric"]) == ["off_by_one", "one_low", "law"]
    careless = fit_law(data, [each.answer + 10 * (rng.random() < 0.3) for each in problems])
    assert careless.summary["eval.law.r2"]["high"] < 0.3
    assert fit_law(data, data.answers).summary["eval.law.sigma"]["value"] is None


def test_the_probe_of_the_potential_equals_scikit_learn(words):
    model, problems = numlever.Model(tiny.random_model(), words), numlever.data(operands=3, digits=2, n=100)
    result = numlever.probe(model, problems, template="{a}+{b}+{c}=", target="potential", layers=1, penalty=1, **SMALL)
    cases = [(p, step) for p in problems for step in range(len(p.written) - 1)]
    states = model.activations([f"{p.a}+{p.b}+{p.c}={p.written[:step]}" for p, step in cases], ["1"])["1"].double()
    truth = np.array([potential((p.a, p.b, p.c), len(p.written) - 1 - step) for p, step in cases])
    train, test = (np.array([p.split == split for p, _ in cases]) for split in ("train", "test"))
    read = Ridge(1).fit(states[train], truth[train]).predict(states[test])
    table = pd.DataFrame({"read": read, "true": truth[test]})
    within = table - table.groupby(
        [np.array([len(p.written) - k for p, k in cases])[test], truth[test] // 1]
    ).transform("mean")
    expected = {
        "r2": r2_score(truth[test], read),
        "r2_carry_only": r2_score(truth[test], truth[test] - within["true"]),
        "pearson_within_carry": within["read"].corr(within["true"]),
    }
    assert {name: result.summary[f"probe.potential.{name}"]["value"] for name in expected} == pytest.approx(
        expected, abs=1e-3
    )
    assert f"(correlation {expected['pearson_within_carry']:z.2f})".replace("-", "−") in result.in_short[0]


def test_comparing_is_scored_by_whether_more_digits_mislead(model):
    decimals = find_task("compare_decimals")
    trap = decimals.problem(a=9.11, b=9.9)
    assert (trap.answer, trap.a_wins, trap.a_longer, decimals.allows(trap.inputs)) == (9.9, False, True, True)
    assert {9.11, 9.9} <= set(decimals.inputs["a"])
    assert [compare.kind(p.a_wins, p.a_longer) for p in (trap, decimals.problem(a=9.2, b=9.92))] == [
        "shorter_wins",
        "longer_wins",
    ]
    assert {compare.kind(p.a_wins, p.a_longer) for p in numlever.data(task="compare", n=50)} == {
        "same_length",
        "longer_wins",
    }
    result = numlever.eval(model, task=replace(GREATER, kind=lambda a: "low" if a < 50 else "high"), n=60, **SMALL)
    low = result.tables["answers"].query("a < 50")["correct"]
    assert [result.summary["eval.low.accuracy"][key] for key in ("value", "n")] == [low.mean(), len(low)]
    assert result.in_short[0].endswith(f" of high and {rough(low.mean())} of low.")
