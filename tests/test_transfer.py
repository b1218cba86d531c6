"""Tasks that share a planted head must be told from tasks that do not, and from tasks that the model cannot do."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import numlever
from numlever import Circuit, Model, NumleverError, Task
from numlever.experiments.transfer.overlap import overlap_figures
from numlever.metrics import BEATS_CONTROL, NOT_CLEAR, NOT_TESTED

LAYER = 1
DIGIT_HEAD = 2
LETTER_HEAD = 5
FILLERS = {"b": list("abcdefghij"), "c": list("klmnopqrst")}
FIRST = Task("first", "{a}{b}{c}=", {"a": range(8), **FILLERS}, answer=lambda a: a, stop=lambda text: len(text) > 0)
SECOND = replace(FIRST, name="second", template="{b}{a}{c}=")
LETTER = replace(FIRST, name="letter", inputs={"a": list("ABCDEFG"), **FILLERS})
# The model copies the digit, so it is right only below 3 on the first of these, and always says 0 on the second.
HARD = replace(FIRST, name="hard", answer=lambda a: a if a < 3 else 9)
CONSTANT = replace(
    FIRST, name="constant", inputs={"a": [0], "b": list("abcdefghijuvwxyz,;:!#$%&()*+-/<>"), "c": FILLERS["c"]}
)
SMALL = {"n": 400, "max_tokens": 1, "search_rows": 16, "test_rows": 40, "progress": False}


@pytest.fixture(scope="module")
def planted(words):
    """One head copies a digit to the output and another a capital letter. All else is faint noise."""
    hf = tiny.random_model(num_hidden_layers=2, num_attention_heads=32, num_key_value_heads=32, head_dim=8)
    attention = hf.model.layers[LAYER].self_attn
    with torch.no_grad():
        for name, weight in hf.named_parameters():
            weight.fill_(1) if "norm" in name else weight.mul_(0.02)
        hf.model.embed_tokens.weight[:, 31] = 2
        for head, symbols, read, written in ((DIGIT_HEAD, "01234567", 0, 8), (LETTER_HEAD, "ABCDEFG", 16, 24)):
            for index, token in enumerate(words.convert_tokens_to_ids(list(symbols))):
                hf.model.embed_tokens.weight[token, read + index] += 2
                attention.v_proj.weight[8 * head + index, read + index] += 1
                attention.o_proj.weight[written + index, 8 * head + index] += 1
                hf.lm_head.weight[token, written + index] += 3
    return Model(hf, words)


@pytest.fixture(scope="module")
def result(planted, tmp_path_factory):
    out = tmp_path_factory.mktemp("transfer") / "run"
    return numlever.transfer(planted, tasks=[FIRST, SECOND, LETTER, HARD], out=out, **SMALL)


def test_tasks_that_use_one_head_lose_their_answers_without_each_others_circuit(result):
    for pair in ("first.second", "second.first", "letter.letter"):
        kept = result.summary[f"transfer.{pair}.kept"]
        assert kept["verdict"] == BEATS_CONTROL and kept["value"] < 0.4 and kept["n"] == 40
        assert result.summary[f"transfer.{pair}.kept_random"]["value"] == 1
    overlap = result.summary["transfer.first.second.overlap"]
    assert (overlap["value"], overlap["verdict"]) == (1, BEATS_CONTROL)
    assert result.summary["transfer.first.second.overlap_random"]["value"] == pytest.approx(1 / 32)
    assert Circuit.load(result.folder / "circuits/second.safetensors").heads == (f"{LAYER}.head[{DIGIT_HEAD}]",)


def test_a_task_with_a_head_of_its_own_gets_no_positive_verdict(result):
    for pair in ("first.letter", "letter.first"):
        assert result.summary[f"transfer.{pair}.kept"]["value"] == 1
        assert result.summary[f"transfer.{pair}.overlap"]["value"] == 0
        assert {result.summary[f"transfer.{pair}.{name}"]["verdict"] for name in ("kept", "overlap")} == {NOT_CLEAR}
    assert result.in_short == ["The circuits of first, second and letter have no head in common."]
    assert f"The circuits of first and second share {LAYER}.{DIGIT_HEAD}." in result.steps[0]


def test_a_task_that_the_model_mostly_gets_wrong_gets_no_verdict_though_it_has_the_same_head(result):
    assert 0 < result.summary["transfer.hard.accuracy"]["value"] < 0.5
    assert result.summary["transfer.first.hard.overlap"]["value"] == 1
    for name in ("first.hard.kept", "letter.hard.kept", "first.hard.overlap", "hard.first.overlap"):
        assert result.summary[f"transfer.{name}"]["verdict"] == NOT_TESTED
    assert "There is no verdict on hard, as the model gets only" in result.steps[0]


def test_the_answers_equal_those_of_plain_hooks_that_hold_the_head_at_the_targets_mean(result, planted, words):
    training = [problem for problem in numlever.data(task=SECOND, n=400) if problem.split == "train"][:100]
    projection = planted.hf.model.layers[LAYER].self_attn.o_proj
    head = slice(8 * DIGIT_HEAD, 8 * DIGIT_HEAD + 8)
    seen = []
    texts = [f"{problem.b}{problem.a}{problem.c}={problem.a}" for problem in training]
    with torch.no_grad(), projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        planted.hf(**words(texts, return_tensors="pt"))

    def hold(_, inputs):
        inputs[0][:, -1, head] = seen[0][:, -2:, head].mean(dim=(0, 1))

    answers = result.tables["transfer_answers"].query("source == 'first' and target == 'second' and draw == 0")
    prompts = ["{1}{0}{2}=".format(*re.findall(r"='?(\w)", problem)) for problem in answers["problem"]]
    with torch.no_grad(), projection.register_forward_pre_hook(hold):
        tokens = planted.hf(**words(prompts, return_tensors="pt")).logits[:, -1].argmax(dim=-1)
    assert words.convert_ids_to_tokens(tokens) == list(answers["text"])
    assert (answers["predicted"] == answers["answer"]).mean() == result.summary["transfer.first.second.kept"]["value"]


def test_at_all_positions_the_shared_head_is_named_and_a_constant_task_is_left_out(planted, undrawn, computed):
    options = SMALL | {"tasks": [FIRST, SECOND, CONSTANT], "at": "all", "n": 300, "out": "run"}
    result = numlever.transfer(planted, **options)
    assert result.in_short == [f"The circuits of first and second share 1 head: {LAYER}.{DIGIT_HEAD}."]
    assert result.summary["transfer.constant.accuracy"]["value"] == 1
    assert "constant guess" in result.summary["transfer.first.constant.kept"]["reason"]
    assert result.summary["transfer.constant.first.kept"]["value"] is None
    assert "constant has no circuit for answer" in " ".join(result.findings)

    first_units = len(computed)
    assert numlever.transfer(planted, **options).summary == result.summary and len(computed) == first_units
    with pytest.raises(NumleverError, match="another run"):
        numlever.transfer(planted, **options | {"tasks": [FIRST, replace(SECOND, template="{b}{c}{a}="), CONSTANT]})


def test_an_overlap_that_could_not_beat_chance_is_not_tested():
    model = Model(tiny.random_model(), tiny.tokenizer())  # One head of four is shared by chance a quarter of the time.
    one, other = Circuit.of(model, "1.head[0]"), Circuit.of(model, "1.head[1]")
    assert overlap_figures(one, one).overlap.verdict == NOT_TESTED
    assert overlap_figures(one, other).overlap.verdict == NOT_CLEAR


def test_the_chance_overlap_is_that_of_drawn_circuits_and_random_ones_seldom_beat_it(planted):
    source = Circuit.of(planted, [f"0.head[{unit}]" for unit in range(12)] + ["1.head[0]", "1.head[1]"])
    target = Circuit.of(planted, [f"0.head[{unit}]" for unit in range(6, 16)] + ["1.head[1]"])
    draws = source.random(400, disjoint=False)
    overlaps = np.array([draw.overlap(target) for draw in draws])
    figures = overlap_figures(source, target)
    assert figures.overlap.value == pytest.approx(7 / 18)
    assert figures.overlap_random.value == pytest.approx(overlaps.mean(), abs=0.015)
    assert figures.overlap_p.value == pytest.approx((overlaps >= 7 / 18).mean(), abs=0.025)
    assert np.mean([overlap_figures(draw, target).overlap.verdict == BEATS_CONTROL for draw in draws]) < 0.07


def test_the_matrix_prints_with_the_summarys_figures(result):
    numlever.report(result.folder, figures="figures")
    (svg,) = Path("figures").glob("01-*-1.svg")
    texts = re.findall(r">([^<>]+)</text>", svg.read_text())
    assert f"{result.summary['transfer.first.second.kept']['value']:.0%}*" in texts
    assert texts.count("no verdict") == 4 and texts.count("letter") == 2


def test_operations_take_the_template_and_their_own_digits(on_adder):
    work = on_adder("transfer", tasks="add,sub:3,next_month", variable="carry", dry_run=True).tables["work"]
    names = ["add", "sub_3", "next_month"]
    assert list(work["step"]) == [f"{step}: {name}" for step in ("find", "ablate on") for name in names]
    assert list(work["rows"][:3]) == [48] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": "add"}, "needs 2 to 12 different tasks"),
        ({"tasks": "add,next_mont"}, "next_month"),
        ({"tasks": "add,larger:3"}, "Only operations and sums take digits"),
        ({"tasks": [FIRST, replace(SECOND, name="first")]}, "Two of the tasks are named first"),
        ({"task": "larger"}, "--task describes a single task"),
        ({"op": "mul"}, "--op describes a single task"),
        ({"problems": [numlever.Problem(1, 2)]}, "draws each task's problems itself"),
        ({"tasks": "larger,compare", "digits": 2}, "no task in --tasks takes it"),
        ({"tasks": "larger,compare", "template": "bare"}, "--template words the operations"),
        ({"template": "{a}+{b}="}, r"but \d+ - \d+ would be scored"),
        ({"variable": "cary"}, "carry"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_loaded(options, message):
    with pytest.raises(NumleverError, match=message):
        numlever.transfer("no/such-model", **options)


def test_a_study_file_cannot_name_a_task_that_runs_code():
    Path("study.toml").write_text('tasks = ["add", "mine.py:task"]')
    with pytest.raises(NumleverError, match="runs code"):
        numlever.transfer("no/such-model", config="study.toml")
