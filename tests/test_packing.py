"""A batch that is run as one row, against the same batch in padded rows."""

import peft
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AttentionInterface

from numlever import Model, Problem
from numlever.engine import gradients
from numlever.engine.packing import FAMILIES, Packed
from numlever.experiments.repair.repair import method_named
from numlever.tasks import Wording

PROBLEMS = [Problem(12, 34), Problem(12, 39), Problem(1507, 88), Problem(12, 34), Problem(81, 34), Problem(7, 1)]


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple), min_size=1, max_size=6))
def test_each_beginning_is_held_once_and_sees_only_its_own_past(rows):
    packed, places = Packed(rows), {}
    for row, tokens in enumerate(rows):
        for position, token in enumerate(tokens):
            place = int(packed.places[row, position])
            assert (packed.ids[0, place], packed.positions[0, place]) == (token, position)
            assert places.setdefault(tokens[: position + 1], place) == place
            past = [places[tokens[: end + 1]] for end in range(position + 1)]
            assert (packed.mask(torch.float32)[0, 0, place] == 0).nonzero()[:, 0].tolist() == past
    assert sorted(places.values()) == list(range(packed.ids.shape[1]))


def packs(hf, monkeypatch, method="lowrank", tolerance=2e-4):
    """Whether the rows were packed. Either way, the loss and its gradients must be those of padded rows."""
    model = Model(hf, tiny.tokenizer())
    prompts, shapes = Wording("spaced").prompts(PROBLEMS, model.tokenizer), {"shift": (2, 32)}
    if method == "lowrank":
        shapes |= {"down": (2, 32, 3), "up": (2, 3, 32)}
    torch.manual_seed(0)
    own = {name: (0.15 * torch.randn(shape)).requires_grad_() for name, shape in shapes.items()}

    def results():
        with gradients.frozen(model):
            loss = gradients.answer_loss(model, prompts, method_named(method).edits((0, 2), own))
            return loss, *torch.autograd.grad(loss, list(own.values()))

    calls, padded = [], gradients._padded_logits
    monkeypatch.setattr(gradients, "_padded_logits", lambda *given: calls.append(1) or padded(*given))
    found, was_packed = results(), not calls
    monkeypatch.setattr(gradients, "can_pack", lambda *given: False)
    for mine, plain in zip(found, results(), strict=True):
        assert (mine - plain).norm() < tolerance * plain.norm()
    return was_packed


@pytest.mark.parametrize("method", ["lowrank", "constant"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_packed(family, method, monkeypatch):
    assert packs(tiny.random_model(family, sliding_window=64), monkeypatch, method)


def test_a_model_in_bfloat16_is_packed(monkeypatch):
    assert packs(tiny.random_model().bfloat16(), monkeypatch, tolerance=0.1)


def test_a_model_with_an_adapter_is_packed(monkeypatch):
    adapted = peft.get_peft_model(tiny.random_model(), peft.LoraConfig(r=2, init_lora_weights=False))
    assert packs(adapted, monkeypatch)


def test_rows_longer_than_the_window_are_not_packed(monkeypatch):
    assert not packs(tiny.random_model("mistral", sliding_window=5), monkeypatch)


def test_an_edit_of_some_tokens_is_not_packed(monkeypatch):
    assert not packs(tiny.random_model(), monkeypatch, "vector")


def test_eager_attention_is_packed(monkeypatch):
    hf = tiny.random_model()
    hf.set_attn_implementation("eager")
    assert packs(hf, monkeypatch)


def test_attention_that_may_ignore_the_mask_is_not_packed(monkeypatch):
    def always_causal(module, query, key, value, mask, scaling, **options):
        key, value = (states.repeat_interleave(2, dim=1) for states in (key, value))
        mask = torch.ones(query.shape[2], key.shape[2]).tril(key.shape[2] - query.shape[2]).bool()
        scores = (query @ key.mT * scaling).masked_fill(~mask, -1e30)
        return (scores.softmax(dim=-1) @ value).transpose(1, 2), None

    monkeypatch.setitem(AttentionInterface._global_mapping, "own", always_causal)
    hf = tiny.random_model()
    hf.set_attn_implementation("own")
    assert not packs(hf, monkeypatch)
