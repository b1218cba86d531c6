"""Models that break what the engine assumes are run rightly, or refused with the cause."""

import copy

import numpy as np
import pytest
import tiny
import torch

from numlever import Model, NumleverError
from numlever.engine.attribution import attributions
from numlever.engine.gradients import frozen
from numlever.engine.loading import choose_dtype
from numlever.engine.sites import Site
from numlever.tasks import Prompt

SITES = [Site(1, "head"), Site(2, "mlp")]


def attributed(model, size=1.0):
    """Returns the attributions (rows, components) for a logit difference of about that size."""
    clean, corrupted = (
        [Prompt(tuple(model.tokenizer(text).input_ids)) for text in texts]
        for texts in (["12+34=", "56+11="], ["71+28=", "90+43="])
    )
    shares = attributions(model, clean, corrupted, "last", SITES, lambda _, logits: size * logits[:, 3:5].diff()[:, 0])
    return torch.cat(list(shares.values()), dim=2)[:, 0]


def test_processors_default_to_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    assert choose_dtype("auto", torch.device("cpu")) == torch.float32


@pytest.mark.parametrize("size", [1e-7, 1e6])
def test_attribution_in_float16_equals_float32s_for_any_size_of_metric(words, size):
    hf = tiny.random_model()
    exact = attributed(Model(hf, words), size)
    half = attributed(Model(hf.half(), words), size)
    assert (half - exact).norm() < 0.02 * exact.norm()


class WithoutBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden):
        return hidden.clone()


@pytest.mark.parametrize(
    "cut",
    [
        torch.no_grad(),
        lambda forward: lambda hidden, *routing: forward(hidden.detach(), *routing),  # The router's gradient passes.
        lambda forward: lambda hidden, *routing: forward(WithoutBackward.apply(hidden), *routing),
    ],
)
def test_a_module_that_passes_no_gradient_is_refused_with_the_way_to_load_it(words, cut):
    hf = tiny.random_model("mixtral")
    experts = hf.model.layers[2].mlp.experts
    experts.forward = cut(experts.forward)
    model = Model(hf, words)
    with pytest.raises(NumleverError, match="no gradient through.*dequantize=True"):
        attributed(model)
    assert model.logits("12+34=").isfinite().all()


@pytest.mark.parametrize("family", tiny.ARCHITECTURES)
def test_ordinary_models_pass_gradients(words, family):
    with frozen(Model(tiny.random_model(family), words)):
        assert torch.is_grad_enabled()


def test_a_module_that_only_chooses_indices_needs_no_gradient(words):
    class Indexer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scores = torch.nn.Linear(32, 4)

        @torch.no_grad()
        def forward(self, hidden):
            return self.scores(hidden).argmax(dim=-1)

    hf = tiny.random_model()
    mlp = hf.model.layers[1].mlp
    mlp.indexer, forward = Indexer(), mlp.forward
    mlp.forward = lambda hidden: forward(hidden) * (mlp.indexer(hidden) >= 0)[..., None]
    assert Model(hf, words).gradients("12+34=", 0, lambda logits: logits[:, 5])[0].any()


def test_eight_bits_are_refused_unless_no_outliers_are_picked(words):
    hf = tiny.random_model()
    hf.config.quantization_config = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    hf.config.save_pretrained("eight")
    for load in (lambda: Model(hf, words), lambda: Model.load("eight")):
        with pytest.raises(NumleverError, match="llm_int8_threshold=0.*4 bits"):
            load()
    hf.config.quantization_config["llm_int8_threshold"] = 0.0
    assert Model(hf, words).n_layers == 4


def test_longrope_equals_transformers_up_to_its_original_length_and_is_refused_past_it(words):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    hf = tiny.random_model("phi3", rope_parameters=rope, original_max_position_embeddings=16)
    model, text = Model(hf, words), "1234 + 5678 ="
    expected = hf.generate(torch.tensor([words(text).input_ids]), max_new_tokens=4)[0, len(text) :]
    assert model.generate(text, max_tokens=4) == [[words.decode(expected)]]
    for call in (lambda: model.generate(text, max_tokens=5), lambda: model.logits(2 * text)):
        with pytest.raises(NumleverError, match="Past 16, this model's LongRoPE"):
            call()


def test_gemma_2_keeps_its_attention_cap(words):
    hf = tiny.random_model("gemma2", attn_logit_softcapping=0.05)
    uncapped, ids = copy.deepcopy(hf), torch.tensor([words("12+34=").input_ids])
    uncapped.config.attn_logit_softcapping = None
    for block in uncapped.model.layers:
        block.self_attn.attn_logit_softcapping = None
    expected = hf(ids).logits[0, -1].detach()
    assert not torch.allclose(uncapped(ids).logits[0, -1], expected, atol=1e-2)
    hf.config._attn_implementation = "sdpa"  # as transformers 5.17 loads it
    torch.testing.assert_close(Model(hf, words).logits("12+34=")[0, 0], expected, atol=1e-4, rtol=1e-4)
    assert hf.config._attn_implementation == "sdpa"


def test_a_batch_is_halved_when_windows_has_not_enough_memory(words):
    def run(batch):
        if len(batch) > 2:
            raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9437184 bytes.")

    assert list(map(len, Model(tiny.random_model(), words).halving([np.arange(8)], run))) == [2] * 4
