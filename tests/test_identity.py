"""What tells one model, or one edit, from another."""

import copy
import json
from itertools import permutations

import peft
import pytest
import tiny
import torch

from numlever import Add, Model, NumleverError
from numlever.engine import signature
from numlever.engine.edits import name_of_arm
from numlever.engine.identity import describe, fingerprint, is_opaque, require_same_model

DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def saved(hf):
    return json.loads(json.dumps(describe(hf)))


def accepts(hf, description):
    try:
        require_same_model(hf, description, "probe")
    except NumleverError:
        return False
    return True


def with_lora(hf, **options):
    torch.manual_seed(0)
    adapted = peft.get_peft_model(copy.deepcopy(hf), peft.LoraConfig(r=2, **options))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=1e-3)
    return adapted


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_changing_one_row_or_column_of_any_weight_changes_the_identity(family, monkeypatch):
    monkeypatch.setattr(signature, "SAMPLES", 256)  # so that these matrices are sampled, as a large model's are
    hf = tiny.random_model(family, num_hidden_layers=2)
    description, exact = saved(hf), fingerprint(hf)
    for name, weight in hf.named_parameters():
        original = weight.data.clone()
        for axis in {0, weight.ndim - 1}:
            weight.data.select(axis, int(torch.randint(weight.shape[axis], ()))).mul_(1.05)
            assert not accepts(hf, description), (name, axis)
            assert fingerprint(hf) != exact
            weight.data.copy_(original)
    assert accepts(hf, description)


@pytest.mark.parametrize("dtype", DTYPES)
def test_in_one_dtype_a_single_entry_changes_the_identity(dtype, monkeypatch):
    monkeypatch.setattr(signature, "SAMPLES", 256)
    hf = tiny.random_model(num_hidden_layers=1).to(dtype)
    description = saved(hf)
    for name, weight in hf.named_parameters():
        weight.data.view(-1)[19] *= 2
        assert not accepts(hf, description), name
        weight.data.view(-1)[19] /= 2
    assert accepts(hf, description)


def test_the_same_weights_pass_in_every_dtype_and_a_fine_tune_in_none():
    hf = tiny.random_model()
    hf.lm_head.weight.data[:4] *= 1e-5  # below float16's normal numbers
    tuned = with_lora(hf).merge_and_unload()
    for fitted, used in permutations(DTYPES, 2):
        description = saved(copy.deepcopy(hf).to(fitted))
        assert accepts(copy.deepcopy(hf).to(used), description), (fitted, used)
        assert accepts(copy.deepcopy(hf).to(fitted).to(used), description), (fitted, used)
        assert not accepts(copy.deepcopy(tuned).to(used), description), (fitted, used)


def test_a_default_lora_on_32_layers_is_another_model_merged_or_not():
    hf = tiny.random_model(num_hidden_layers=32)
    adapted = with_lora(hf)
    assert not accepts(adapted, saved(hf))
    description = saved(adapted)
    assert accepts(with_lora(hf), description)
    with adapted.disable_adapter():
        assert not accepts(adapted, description)
    assert not accepts(adapted.merge_and_unload(), saved(hf))


def test_an_adapters_strength_counts():
    hf = tiny.random_model()
    options = {"modules_to_save": ["lm_head"]}
    assert not accepts(with_lora(hf, lora_alpha=16, **options), saved(with_lora(hf, lora_alpha=8, **options)))


def test_the_fingerprint_covers_buffers_and_a_patched_forward():
    hf = tiny.random_model()
    before = fingerprint(hf)
    hf.model.rotary_emb.inv_freq.mul_(2)
    assert fingerprint(hf) != before
    assert not is_opaque(hf)
    hf.model.layers[1].mlp.forward = lambda hidden: hidden
    assert is_opaque(hf)


def scaled_add(factor):
    class Scaled(Add):
        def combine(self, old, given):
            return old + factor * given

    return Scaled


def test_edits_that_differ_only_in_a_closure_get_their_own_results(words):
    model, vector = Model(tiny.random_model(), words), torch.randn(32)
    logits = model.logits("12+34=", [scaled_add(factor)(1, vector) for factor in (1, -3)])
    torch.testing.assert_close(logits, model.logits("12+34=", [Add(1, vector), Add(1, -3 * vector)]))


def test_work_under_a_users_edit_is_never_named_twice():
    vector = torch.ones(32)
    arm = (scaled_add(2)(1, vector),)
    assert name_of_arm(arm) != name_of_arm(arm)
    assert name_of_arm((Add(1, vector),)) == name_of_arm((Add(1, vector.clone()),))
