"""The map and patching where a token holds several digits."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import reference
import tiny
import torch
from test_controls import spied
from transformers import AutoConfig, AutoModelForCausalLM

import numlever
from numlever import Lever, Model, Problem
from numlever.experiments.map.diagnosis import CAUSES, diagnosis_of
from numlever.experiments.map.interchange_accuracy import Interchange
from numlever.experiments.map.variable_steering import VariableSteering
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.work import Answers
from numlever.tasks import ARITHMETIC, Slot, Wording
from numlever.tasks.answers.rule import INTEGERS
from numlever.tasks.donors import donors_for

pytestmark = pytest.mark.usefixtures("all_undrawn")
LAYER, DIMENSION = 0, 63  # of the planted carry


def train_carrier(words):
    """Adds two-digit numbers that are single tokens. It is taught to keep the carry, and nothing else, in one
    layer, and to obey what it finds there. Fixed embeddings that spell out the digits make it quick to train."""
    torch.manual_seed(0)
    shape = tiny.SMALL | {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, "vocab_size": len(words)}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("llama", eos_token_id=0, initializer_range=0.08, **shape)
    )
    numbers, signs = torch.tensor(words(list(map(str, range(200)))).input_ids)[:, 0], words("+=\n").input_ids
    reads, writes = (each.weight.requires_grad_(False).zero_() for each in (model.model.embed_tokens, model.lm_head))
    for n in range(10, 200):
        reads[numbers[n], [n % 10, 10 + n // 10 % 10]] = writes[numbers[n], [20 + n % 10, 30 + n // 10]] = 2
    reads[signs, [50, 51, 52]] = writes[signs, [53, 54, 55]] = 2
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule, seen = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=300), {}

    def plant(module, inputs, output):
        seen["own"], output = output[:, 3], output.clone()
        output[:, 3, DIMENSION] = (2 * given - 1) * (1 + 7 * torch.rand(64) ** 2)
        return output

    with model.model.layers[LAYER].register_forward_hook(plant):
        for _ in range(schedule.total_steps):
            (a, b), given = torch.randint(10, 100, (2, 64)), torch.randint(2, (64,))
            carry = (a % 10 + b % 10) // 10
            ids = torch.tensor([0, signs[0], 0, signs[1], 0, signs[2]]).repeat(64, 1)
            ids[:, [0, 2, 4]] = numbers[torch.stack([a, b, a + b + 10 * (given - carry)], dim=1)]
            loss = torch.nn.functional.cross_entropy(
                model(ids[:, :-1], logits_to_keep=2).logits.flatten(0, 1), ids[:, 4:].flatten()
            )
            (
                loss + (seen["own"][:, DIMENSION] - 4 * carry + 2).square().mean() + seen["own"][:, :-1].var(0).sum()
            ).backward()
            optimizer.step(), schedule.step(), optimizer.zero_grad()
    reads[numbers[10:14]] = reads[numbers[20:24]]  # so that some answers are wrong
    return model.eval()


@pytest.fixture(scope="module")
def carrier():
    words = tiny.tokenizer("threes")
    return Model(train_carrier(words), words)


@pytest.fixture(scope="module")
def mapped(carrier, tmp_path_factory):
    """Interchange tries blocks' outputs alone, since the heads that write the planted dimension tie with it."""
    out = tmp_path_factory.mktemp("joined")
    small = {"test_rows": 60, "search_rows": 8, "max_tokens": 3, "subspace_steps": 12}
    all_sites = Interchange._sites
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Interchange, "_sites", lambda *args: [site for site in all_sites(*args) if site.part == "output"])
        run = spied(
            lambda: numlever.map(carrier, template="bare", digits=2, out=out, progress=False, **small),
            (VariableSteering, "_verdict"),
        )
    run.folder = out
    return run


def said(model, problem, change=None):
    ids = model.tokenizer(f"{problem.a}+{problem.b}=").input_ids
    return model.tokenizer.decode(reference.generate(model.hf, model.tokenizer, ids, change, 3))


def test_a_planted_carry_is_found_inside_a_token_and_every_variable_has_its_figures(mapped, carrier):
    figure = mapped.summary["map.carry.steerable"]
    assert (figure["verdict"], figure["setting"]["layer"]) == ("lever", LAYER)
    assert figure["value"] > 0.8 > 0.3 > mapped.summary["map.carry.random"]["value"]
    names = [f"{name}.{arm}" for name in ARITHMETIC.groups for arm in ("readable", "steerable", "random")]
    assert None not in (mapped.summary[f"map.{name}"]["value"] for name in names + [f"cause.{k}" for k in CAUSES])
    lever, problems = Lever.load(mapped.folder / "directions/carry.safetensors"), [Problem(23, 41), Problem(62, 75)]
    assert np.abs(lever.vectors[1, 1] - lever.vectors[1, 0]).argmax() == DIMENSION
    for problem in problems:
        arm = lever.writing(1, 1, problem).edits
        assert carrier.generate([problem], [arm], template="bare") == [[f"{problem.answer + 10}\n"]]


def test_interchange_finds_the_planted_carrys_dimension_and_its_control_finds_nothing(mapped):
    learnt, means, control = (mapped.summary[f"map.carry.interchange{arm}"] for arm in ("", "_means", "_control"))
    assert learnt["setting"]["site"] == str(LAYER)
    assert min(learnt["value"], means["value"]) > 0.6 > 0.15 > control["value"]
    span = Lever.load(mapped.folder / "directions/carry.subspace.safetensors").basis[1]
    assert np.linalg.norm(span[DIMENSION]) > 0.75  # a random subspace of this rank has 0.5


def test_mibs_study_finds_the_carry_at_the_position_where_it_is_planted_and_not_at_b(carrier):
    sizes = {"n": 400, "layers": LAYER, "search_rows": 8, "subspace_sites": 1, "subspace_steps": 8, "max_tokens": 3}
    options = {"template": "{a}+{b}=", "variable": ["carry_at_b", "carry_at_last", "carry_at_tens"], "progress": False}
    summary = numlever.map(
        carrier, shots=0, config=Path(__file__).parents[1] / "examples/mib.toml", **options, **sizes
    ).summary
    at_b, at_last, at_tens = (summary[f"map.{name}.interchange"] for name in options["variable"])
    assert min(at_last["value"], at_tens["value"]) > 0.8 > at_b["high"]


def test_every_variable_gets_a_circuit_inside_a_token(carrier):
    sizes = {"n": 200, "search_rows": 8, "test_rows": 12, "max_tokens": 3}
    summary = numlever.circuit(carrier, template="bare", digits=2, progress=False, **sizes).summary
    assert all(summary[f"circuit.{name}.gap"]["low"] > 0 for name in ARITHMETIC.groups)


def test_an_edit_is_scored_on_the_whole_number_of_free_generation(mapped, carrier):
    for steering, lever, _, cases, *_ in mapped.calls["_verdict"][1:]:
        writer = steering.writer
        hits = defaultdict(list)
        for case in cases:
            problem, place = writer.data.problems[case.row], 10**case.slot.column
            change = reference.adding({lever.layer: torch.tensor(writer.vector(lever, case))}, 3, 3)
            hits[case.slot].append(
                said(carrier, problem, change) == f"{problem.answer + (case.new - case.old) * place}\n"
            )
        expected = np.mean([np.mean(own) for own in hits.values()])
        assert mapped.summary[f"map.{lever.variable}.steerable"]["value"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("style", "steps", "positions"),
    [
        ("digits", [(2, 1, 0), (3, 2, 1, 0)], [f"answer.step[-{back}]" for back in (1, 2, 3, 4)]),
        (
            "threes",
            [(0, 0, 0), (1, 0, 0, 0)],
            ["answer.step[-1]", "answer.column[1]", "answer.column[2]", "answer.step[-2]"],
        ),
        ("irregular", [(1, 0, 0), (1, 0, 0, 0)], ["answer.step[-1]", *["answer.step[-2]"] * 3]),
    ],
)
def test_a_column_belongs_to_the_step_that_writes_its_digit(style, steps, positions):
    words = tiny.tokenizer(style)
    data = Dataset(ARITHMETIC, [Problem(457, 168), Problem(857, 368)], Wording("bare"), words)
    assert ([prompt.columns for prompt in data.prompts], data.column_positions) == (steps, positions)
    model = Model(tiny.random_model("gpt2", len(words)), words)
    found = model.activations(
        data.problems, "1", [ARITHMETIC.position(Slot("carry", k)) for k in (1, 3)], template="bare"
    )["1"]
    for own, prompt, step in zip(found, data.prompts, steps, strict=True):
        torch.testing.assert_close(
            own[0], reference.forward(model.hf, prompt.ids + prompt.answer_ids[: step[1]])[1][1, -1]
        )
    assert [bool(own.any()) for own in found[:, 1]] == [False, True]


@pytest.mark.parametrize(
    ("problem", "text", "expected"),
    [
        (Problem(257, 168), " 415", ("carry_wrong", 1, 0)),
        (Problem(257, 168), " 435", ("sum_wrong", 1, 0)),
        (Problem(48, 52), " 90", ("carry_wrong", 1, 0)),  # though the first wrong digit is the hundreds'
        (Problem(857, 368), " 1226", ("sum_wrong", 0, 1)),
        (Problem(857, 368), " 122", ("length_wrong", 0, 1)),
        (Problem(257, 168), " 4250", ("length_wrong", -1, 1)),
        (Problem(257, 168), " 257 + 168 = 415", ("not_a_number", 2, 0)),
    ],
)
def test_an_error_inside_a_token_has_its_cause_column_and_step(problem, text, expected):
    words, text = tiny.tokenizer("irregular"), f"{text}\n"
    answers = Answers([tuple(words(text).input_ids)], [text], [INTEGERS.parse(text, True)])
    found = diagnosis_of(CleanRun(Dataset(ARITHMETIC, [problem], Wording("spaced"), words), answers, None, ()), 0, 0)
    assert (found.cause, found.column, found.step) == expected


def test_donors_have_their_problems_token_layout():
    words, problems = tiny.tokenizer("irregular"), [Problem(123, 450), Problem(756, 450), Problem(1234, 450)]
    data = Dataset(ARITHMETIC, problems, Wording("bare"), words)

    def donors(given):
        return list(map(donors_for(ARITHMETIC, problems, given, 0, data.ask), range(3)))

    assert [donor.a for donor in donors(None)] == [499, 999, 4999]
    assert [donor and donor.a for donor in donors(lambda a: {"a": a + 400})] == [None, 1156, 1634]  # 1156 is longer
    for own, donor in zip(data.prompts * 2, donors("a") + donors("carry"), strict=True):
        assert data.ask(donor).spans == own.spans


def test_place_value_is_that_of_the_whole_patched_token(carrier):
    result = numlever.patch(carrier, [Problem(23, 41)], template="bare", layers=0, max_tokens=3, progress=False)
    assert result.tables["patch"].query("metric == 'place_value'")["value"].tolist() == [1, 1]


def test_a_dry_run_plans_what_the_tokenizer_allows():
    def planned(style):
        words = tiny.tokenizer(style)
        options = {"experiments": "probe,map", "analysis": "partial", "digits": 2, "template": "bare", "n": 300}
        work = numlever.study(tiny.random_model("gpt2", len(words)), tokenizer=words, dry_run=True, **options)
        return work.tables["work"].set_index("step")["cells"].to_dict()

    digits, threes, irregular = map(planned, ("digits", "threes", "irregular"))
    assert [own.get("partial numbers") for own in (digits, threes, irregular)] == [4 * 8, 4 * 3, None]
    assert (digits["map: read"], threes["map: read"]) == (4 * 2, 4)
