"""A saved circuit knows its model, and its arms equal plain hooks that hold components at their means."""

import math
import pickle
from dataclasses import replace

import pytest
import tiny
import torch
from test_circuit import FIRST, planted_model

import numlever
from numlever import Circuit, Model, NumleverError
from numlever.engine.sites import Site
from numlever.methods.circuits.finding import find_circuit
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.runs import UnitStore
from numlever.tasks import Wording

TEXTS = ["12+34=", "56+70=", "9+8="]


@pytest.fixture(scope="module")
def model():
    return Model(tiny.random_model(), tiny.tokenizer())


@pytest.fixture(scope="module")
def circuit(model):
    return Circuit.of(model, ["1.head[2]", "2.head[0,3]", "2.mlp", "1.neuron[7]"]).with_means(model, TEXTS)


def held_by_hooks(model, text, texts, heads, means_at):
    """Returns the last logits with these heads of layer 1 held at `means_at(activations by text, position)`."""
    projection = model.hf.model.layers[1].self_attn.o_proj
    seen = []

    def hold(module, args):
        by_head = args[0].clone().unflatten(-1, (4, -1))
        for position in range(by_head.shape[1]):
            mean = means_at(seen, position - by_head.shape[1], position)
            if mean is not None:
                by_head[0, position, heads] = mean.view(4, -1)[heads]
        return (by_head.flatten(-2),)

    def logits(prompt):
        return model.hf(torch.tensor([model.tokenizer(prompt).input_ids])).logits[0, -1].detach()

    with projection.register_forward_pre_hook(lambda _, args: seen.append(args[0][0].detach())):
        for other in texts:
            logits(other)
    with projection.register_forward_pre_hook(hold):
        return logits(text)


def at_last_token(seen, from_end, position):
    return torch.stack([row[-1] for row in seen]).mean(0) if from_end == -1 else None


def over_all_tokens(seen, from_end, position):
    return torch.cat([row[1:] if position else row[:1] for row in seen]).mean(0)


def by_position(seen, from_end, position):
    return torch.stack([row[position] for row in seen]).mean(0)


@pytest.mark.parametrize(
    ("options", "texts", "means_at"),
    [
        ({}, TEXTS, at_last_token),
        ({"at": "all"}, TEXTS, over_all_tokens),
        ({"at": "all", "by_token": True}, TEXTS[:2], by_position),
    ],
)
def test_an_ablation_and_its_complement_equal_plain_hooks(model, options, texts, means_at):
    others = [f"{layer}.head" for layer in (0, 2, 3)]
    ablated = Circuit.of(model, "1.head[2]").with_means(model, texts, **options).ablation("heads")
    alone = Circuit.of(model, ["1.head[2]", *others]).with_means(model, texts, **options).alone("heads")
    clean, *edited = model.logits("71+25=", [[], ablated, alone])[:, 0]
    for logits, heads in zip(edited, ([2], [0, 1, 3]), strict=True):
        torch.testing.assert_close(logits, held_by_hooks(model, "71+25=", texts, heads, means_at), atol=1e-4, rtol=1e-4)
        assert (logits - clean).abs().max() > 1e-2


def test_a_circuit_survives_its_file_and_refuses_another_model(model, circuit):
    replace(circuit, edges=(("embed", "1.mlp"),)).save("saved.safetensors")
    loaded = Circuit.load("saved.safetensors")
    assert (loaded.heads, loaded.mlps) == (("1.head[2]", "2.head[0]", "2.head[3]"), ("2.mlp",))
    assert (loaded.neurons, loaded.edges) == (("1.neuron[7]",), (("embed", "1.mlp"),))
    arms = [circuit.ablation("heads", "neurons"), pickle.loads(pickle.dumps(loaded.ablation("heads", "neurons")))]
    torch.testing.assert_close(*model.logits(TEXTS, arms))
    other = Model(tiny.random_model(), tiny.tokenizer())
    other.hf.lm_head.weight.data += 1
    with pytest.raises(NumleverError, match="other weights"):
        other.logits(TEXTS, [loaded.ablation()])
    with pytest.raises(NumleverError, match="other weights"), other.editing(loaded.ablation()):
        pass
    with pytest.raises(NumleverError, match="means nothing in another model"):
        loaded.overlap(Circuit.of(other, "1.head[2]"))
    with pytest.raises(NumleverError, match="is a circuit, not a lever"):
        numlever.Lever.load("saved.safetensors")


def test_an_ablation_acts_alike_in_plain_transformers_code(model, circuit):
    arm = circuit.with_means(model, TEXTS, "all").ablation("heads", "mlps")
    with model.editing(arm):
        attached = model.hf(**model.tokenizer("71+25=", return_tensors="pt")).logits[0, -1].detach()
    torch.testing.assert_close(attached, model.logits("71+25=", [arm])[0, 0], atol=1e-4, rtol=1e-4)
    assert (
        arm.description == "3 of the heads and 1 of the MLPs are held at every token at their mean over 3 given prompts"
    )


def test_circuits_combine_as_sets(model, circuit):
    other = Circuit.of(model, ["2.head[3]", "0.head[1]"])
    assert (circuit | other).heads == (*circuit.heads, "0.head[1]") and (circuit & other).heads == ("2.head[3]",)
    assert circuit.overlap(other) == other.overlap(circuit) == 1 / 4 and circuit.overlap(other, "mlps") == 0
    assert math.isnan(circuit.overlap(other, "edges"))
    assert len((circuit | other).ablation()) == 3


def test_controls_match_the_layers_and_get_the_same_means(circuit):
    controls = circuit.ablation("heads").controls(20)
    assert len(controls) == 20 and {control.circuit.heads[0] for control in controls} == {
        f"1.head[{unit}]" for unit in (0, 1, 3)
    }
    for first, second in controls:
        assert first.site.layer == 1 and second.site == Site(2, "head", (1, 2)) and second.at == "answer"
        assert torch.equal(second.means, torch.from_numpy(circuit.means.values["2.head"][:, [1, 2]]))
    assert circuit.ablation("mlps").controls() == []
    shared = [len((circuit & draw).heads) for draw in circuit.random(400, disjoint=False)]
    assert sum(shared) / 400 == pytest.approx(1 / 4 + 2 * 2 / 4, abs=0.12)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda model, circuit: circuit.ablation("head"), "Did you mean 'heads'"),
        (lambda model, circuit: Circuit.of(model, "1.head[2]").ablation(), "no means yet"),
        (lambda model, circuit: replace(circuit, mlps=()).ablation("mlps"), "has no mlps"),
        (lambda model, circuit: Circuit.of(model, "1.attention"), "none of them"),
        (lambda model, circuit: Circuit.of(model, "1.head[9]"), "no site 1.head"),
        (lambda model, circuit: circuit.with_means(model, TEXTS, "all", by_token=True), "have 4 to 6 tokens"),
        (
            lambda model, circuit: model.logits(
                TEXTS, [circuit.with_means(model, TEXTS[:2], "all", by_token=True).ablation()]
            ),
            "each of 6 positions, and a prompt has 4",
        ),
    ],
)
def test_a_mistake_is_named(model, circuit, mistake, said):
    with pytest.raises(NumleverError, match=said):
        mistake(model, circuit)


@pytest.mark.parametrize("options", [{}, {"at": "all"}])
def test_the_planted_head_is_found_without_a_test_problem(options, tmp_path):
    model = planted_model()
    problems = FIRST.draw({"train": 40})
    work = Work(model, FIRST.rule(problems), 1, UnitStore(tmp_path), "planted", quiet=True)
    circuit = find_circuit(work, Dataset(FIRST, problems, Wording(), model.tokenizer), pairs=24, **options)
    assert circuit.heads == ("1.head[2]",) and not circuit.neurons
    arms = [circuit.ablation(), circuit.alone(), *circuit.ablation().controls(1)]
    is_right = model.logits(problems, arms).argmax(-1) == torch.tensor([2 + problem.a for problem in problems])
    ablated, alone, control = is_right.float().mean(1)
    assert ablated < 0.5 < 0.9 < min(alone, control)


def test_means_for_each_position_refuse_another_length_in_plain_transformers_code(model, circuit):
    ablation = circuit.with_means(model, TEXTS[:2], at="all", by_token=True).ablation("heads")
    with model.editing(ablation):
        model.hf(**model.tokenizer(TEXTS[0], return_tensors="pt"))
        with pytest.raises(NumleverError, match="a mean for each of 6 positions"):
            model.hf(**model.tokenizer(TEXTS[2], return_tensors="pt"))
