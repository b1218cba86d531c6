"""Sampled tokens have transformers' distribution, and depend on the seed, the prompt and the sample number alone."""

import numpy as np
import pytest
import reference
import tiny
import torch
from scipy.stats import chisquare
from transformers import TemperatureLogitsWarper, TopPLogitsWarper

from numlever import Add, Model, NumleverError, Problem
from numlever.engine.sampling import Sampling
from numlever.methods import work
from numlever.runs import UnitStore
from numlever.tasks import Prompt, Wording
from numlever.tasks.answers.rule import INTEGERS

WORDS = tiny.tokenizer()
PROMPTS = Wording("bare").prompts([Problem(12, 34), Problem(507, 88), Problem(12, 34), Problem(7, 1)], WORDS)
WARM = Sampling(1.0, 0.95, seed=3)
VECTOR = 2 * torch.randn(32, generator=torch.Generator().manual_seed(0))
DRAWS = 20_000


@pytest.fixture(scope="module")
def model():
    return Model(tiny.random_model("gpt2", eos_token_id=None), WORDS)


def sampled(model, prompts=PROMPTS, arms=((),), sampling=WARM):
    return model.decode(prompts, arms, model.stop_rule(4, None), sampling=sampling).tokens.tolist()


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (1.7, 0.8)])
@pytest.mark.parametrize("varied", ["sample", "position"])
def test_tokens_have_the_distribution_that_transformers_gives_them(temperature, top_p, varied):
    logits = torch.randn(1, 30, generator=torch.Generator().manual_seed(0))
    sampling = Sampling(temperature, top_p)
    seeds, positions = sampling.row_seeds([Prompt((5,))] * DRAWS), np.arange(DRAWS)
    if varied == "sample":
        positions[:] = 1
    else:
        seeds[:] = seeds[0]
    counts = np.bincount(sampling.choose(logits, np.zeros(DRAWS, dtype=int), seeds, positions), minlength=30)

    def fit(temperature):
        warped = TopPLogitsWarper(top_p)(None, TemperatureLogitsWarper(temperature)(None, logits.double()))
        shares = warped.softmax(-1)[0].numpy()
        is_kept = shares > 0
        return 0 if counts[~is_kept].any() else chisquare(counts[is_kept], DRAWS * shares[is_kept]).pvalue

    assert fit(temperature) > 0.001 > fit(1.15 * temperature)


def test_samples_equal_a_plain_loop_with_the_same_noise(model):
    found = sampled(model, arms=[(), (Add(1, VECTOR, at="answer"),)])
    assert found[0] != found[1]
    for row, (prompt, seed) in enumerate(zip(PROMPTS, WARM.row_seeds(PROMPTS)[:, None], strict=True)):
        for arm, change in enumerate([None, reference.adding({1: VECTOR}, len(prompt) - 1)]):
            ids = list(prompt.ids)
            for token in (token for token in found[arm][row] if token >= 0):
                logits = reference.forward(model.hf, ids, change)[0][-1:]
                assert WARM.choose(logits, np.array([0]), seed, np.array([len(ids)])) == token
                ids.append(token)


def test_only_the_seed_the_prompt_and_the_sample_number_matter(model):
    (together,) = sampled(model)
    assert together[0] != together[2]
    assert sampled(model, PROMPTS[:0:-1]) == [[together[3], together[0], together[1]]]
    assert sampled(model, arms=[(Add(1, 1e-4 * VECTOR, at="all"),), ()]) == [together, together]
    assert sampled(model, sampling=Sampling(1.0, 0.95, seed=4)) != [together]
    greedy = sampled(model, sampling=Sampling())
    assert sampled(model, sampling=Sampling(1e-60)) == sampled(model, sampling=Sampling(5.0, 1e-9)) == greedy


def test_units_of_work_change_no_sample_and_are_stored_by_seed(model, monkeypatch, tmp_path):
    monkeypatch.setattr(work, "pack", lambda rows, *_: rows[:, None])
    stored = work.Work(model, INTEGERS, 4, UnitStore(tmp_path), "", quiet=True)
    for sampling in (WARM, Sampling(1.0, 0.95, seed=4), Sampling()):
        direct = model.decode(PROMPTS, [()], stored.stop, sampling=sampling).tokens[0]
        (answers,) = stored.generate("", PROMPTS, [()], sampling=sampling)
        assert answers.tokens == [tuple(row[row >= 0]) for row in direct]


def test_nan_is_refused(model):
    with pytest.raises(NumleverError, match="NaN"):
        sampled(model, arms=[(Add(1, VECTOR * torch.nan),)])


@pytest.mark.parametrize(
    "given", [{"temperature": -1}, {"temperature": float("nan")}, {"top_p": 0}, {"top_p": "0.9"}, {"seed": 0.5}]
)
def test_a_bad_setting_is_named(given):
    with pytest.raises(NumleverError, match=f"^{next(iter(given))} is"):
        Sampling(**given)
