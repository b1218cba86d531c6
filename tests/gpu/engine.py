"""The engine and the probes on a device, against the plain loop on the processor."""

import re

import interventions
import numpy as np
import reference
import tiny
import torch
from accelerate import dispatch_model

from numlever import Add, Model, Problem, Replace
from numlever.engine.engines import SharingEngine
from numlever.engine.sites import Site
from numlever.methods.probes import fit_ridge
from numlever.tasks import Prompt, Wording

WORDS = tiny.tokenizer()
PROMPTS = Wording("bare").prompts([Problem(12, 34), Problem(12, 39), Problem(507, 88)], WORDS)
VECTORS = 1.5 * torch.randn(4, 32, generator=torch.Generator().manual_seed(1))
SINKS = {"num_key_value_heads": 2, "head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 2}
SINKS |= {"experts_implementation": "eager"}  # The imitated card lacks a kernel of the grouped one.


def placed(hf, devices):
    """On one device, or with the lower blocks on the first and all the rest on the second, as `device_map` does it."""
    if len(devices) == 1:
        return hf.to(devices[0])
    lower = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.1"]
    upper = ["model.layers.2", "model.layers.3", "model.norm", "lm_head"]
    places = dict.fromkeys(lower, devices[0]) | dict.fromkeys(upper, devices[1])
    return dispatch_model(hf, places, skip_keys=hf._skip_keys_device_placement)


def edits_equal_the_plain_loop(devices):
    for family in ("llama", "mistral", "gpt2") if len(devices) == 1 else ("llama",):
        plain, model = tiny.random_model(family), Model(placed(tiny.random_model(family), devices), WORDS)
        assert model.engine is SharingEngine, model.checks
        arms = [(), (Add(0, VECTORS[3], at="answer"),), (Replace(2, 2 * VECTORS[:3]),)]
        done = model.decode(PROMPTS, arms, model.stop_rule(3, None), at=["last"], sites=[3])
        assert all((own != done.tokens[0]).any() for own in done.tokens[1:])
        for row, prompt in enumerate(PROMPTS):
            last = len(prompt) - 1
            changes = None, reference.adding({0: VECTORS[3]}, last), reference.replacing(2, last, 2 * VECTORS[row])
            wanted = [reference.generate(plain, WORDS, prompt.ids, change, 3, None) for change in changes]
            assert [own[own >= 0].tolist() for own in done.tokens[:, row]] == wanted, family
            alone = reference.forward(plain, prompt.ids)[1][3, -1]
            torch.testing.assert_close(done.activations[0, 0, 0, row], alone, atol=1e-3, rtol=1e-3)


def mixed_lengths_equal_each_row_alone(devices):
    """The texts share beginnings and fill several tiles of attention, and some start while others still write."""
    ids = tuple(np.random.default_rng(0).integers(2, 90, 200).tolist())
    prompts = [Prompt(part) for part in (ids[:75], ids[:40] + ids[101:131], ids[:12], ids[150:151], ids[160:])]
    middles = [[len(prompt) // 2] for prompt in prompts]
    arms = [(), (Add(1, VECTORS[0], at=middles),)]
    for family in ("llama", "gemma2") if len(devices) == 1 else ("llama",):
        plain, model = tiny.random_model(family), Model(placed(tiny.random_model(family), devices), WORDS)
        assert model.packs, model.checks
        model.batch = 4
        done = model.decode(prompts, arms, model.stop_rule(4, re.compile("[a-z]")))
        read = model.read(prompts, ["last"], [3], arms)
        assert len(np.unique((done.tokens >= 0).sum(axis=-1))) > 1, "All replies ended together."
        for row, (prompt, (middle,)) in enumerate(zip(prompts, middles, strict=True)):
            last = len(prompt) - 1
            for arm, change in enumerate([None, reference.adding({1: VECTORS[0]}, middle, middle)]):
                written = [token for token in done.tokens[arm, row].tolist() if token >= 0]
                logits, states = reference.forward(plain, [*prompt.ids, *written[:-1]], change)
                assert logits[last:].argmax(dim=-1).tolist() == written, family
                torch.testing.assert_close(read[arm, 0, 0, row], states[3, last], atol=1e-3, rtol=1e-3)


def samples_equal_the_processors(devices):
    """In float64, so that no device rounds a close draw the other way."""
    plain, model = (Model(placed(tiny.random_model().double(), where), WORDS) for where in (["cpu"], devices))
    options = {"n": 4, "arm": [Add(1, VECTORS[0], at="answer")], "temperature": 0.9, "top_p": 0.8, "max_tokens": 4}
    texts = ["12+34=", "507+88 is"]
    traces = model.rollouts(texts, **options)
    assert traces == plain.rollouts(texts, **options)
    assert traces[4:] == model.rollouts(texts[1:], **options)
    assert len(set(traces)) > len(texts), "A prompt's samples are all alike."


def sites_inside_attention_equal_the_processors(devices):
    """Separate, fused and normalised projections, shared keys, and attention with a sink."""
    texts, sites = ["12+34=", "507+88="], ["1.query", "1.key", "1.value[3]", "1.pattern", "1.mlp"]
    for family in ("llama", "phi3", "gemma4_text", "gpt_oss") if len(devices) == 1 else ("llama",):
        plain, model = (
            Model(placed(tiny.random_model(family, **SINKS if family == "gpt_oss" else {}), where), WORDS)
            for where in (["cpu"], devices)
        )
        vector = VECTORS[0, : plain.parts.shape(Site(1, "key", 0))[0]]
        arms = [[Add(f"1.{part}[1]", vector, at="all")] for part in ("query", "key", "value")]
        arms.append([Replace("1.pattern[0]", torch.eye(5)[4])])
        assert model.generate(texts, arms[:3], max_tokens=3) == plain.generate(texts, arms[:3], max_tokens=3), family
        read, expected = (each.activations(texts, sites, arms=arms) for each in (model, plain))
        torch.testing.assert_close(read, expected, atol=1e-3, rtol=1e-3)


def any_intervention_equals_the_plain_loop(devices):
    """Functions, positions that differ by row, log-probabilities, gradients and `editing`."""
    model = Model(placed(tiny.random_model(), devices), WORDS)
    interventions.equals_the_plain_loop(model, tiny.random_model())
    interventions.equals_on_attention_weights(model, Model(tiny.random_model(), WORDS))


def coarse_rounding_passes_the_check_on_load(devices):
    assert Model(placed(tiny.random_model().bfloat16(), devices), WORDS).engine is SharingEngine
    torch.set_float32_matmul_precision("high")  # TF32
    try:
        assert Model(placed(tiny.random_model(), devices), WORDS).engine is SharingEngine
    finally:
        torch.set_float32_matmul_precision("highest")


def ridge_equals_the_processors(devices):
    rng = np.random.default_rng(0)
    for rows in (20, 200):  # fewer than dimensions, and more
        states = (1e3 + rng.normal(size=(rows, 40)) * np.geomspace(0.1, 100, 40)).astype(np.float32)
        targets = states[:, :3] @ rng.normal(size=(3, 2)) + rng.normal(size=(rows, 2))
        chunks = [(states[first : first + 16], targets[first : first + 16]) for first in range(0, rows, 16)]
        found, wanted = (fit_ridge(chunks, [1e-3, 10.0], torch.device(each)) for each in (devices[0], "cpu"))
        np.testing.assert_allclose(found[0], wanted[0], atol=1e-6)
        np.testing.assert_allclose(found[1], wanted[1], atol=1e-2)  # it takes up a mean of 1,000 in 40 dimensions


ON_ONE = (
    edits_equal_the_plain_loop,
    mixed_lengths_equal_each_row_alone,
    samples_equal_the_processors,
    any_intervention_equals_the_plain_loop,
    sites_inside_attention_equal_the_processors,
    coarse_rounding_passes_the_check_on_load,
    ridge_equals_the_processors,
)
ON_TWO = (
    edits_equal_the_plain_loop,
    mixed_lengths_equal_each_row_alone,
    samples_equal_the_processors,
    any_intervention_equals_the_plain_loop,
    sites_inside_attention_equal_the_processors,
)
