"""The optimizers, the head's product and the training problems that repairs are fitted with."""

import random

import numpy as np
import pytest
import reference
import scipy.linalg
import tiny
import torch

from numlever import Model, NumleverError, Problem
from numlever.engine.gradients import answer_loss, frozen
from numlever.experiments.repair.descent import TrainingChunk
from numlever.experiments.repair.fresh_problems import fresh_problem
from numlever.experiments.repair.optimizer import Whitener
from numlever.experiments.repair.repair import method_named
from numlever.tasks import Wording, split_of

LAYERS, RATES = (0, 2), [0.01, 0.03, 0.02, 0.005]


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_a_whitened_step_is_a_unit_vector_between_two_inverse_roots():
    rows, gradient = normal(300, 12) * torch.logspace(-1, 1, 12), normal(12, seed=1)
    whitener = Whitener()
    whitener.update(rows)
    moment = (rows.T @ rows).double().numpy() / (300 * float(rows.square().mean()))
    root = np.linalg.inv(scipy.linalg.sqrtm(moment + np.eye(12)))
    expected = root @ root @ gradient.numpy() / np.linalg.norm(root @ gradient.numpy())
    np.testing.assert_allclose(whitener.step(gradient), expected, atol=1e-4)
    assert np.abs((gradient / gradient.norm()).numpy() - expected).max() > 0.05
    assert not whitener.step(torch.zeros(12)).any()


def lowrank_fit(words, units):
    """A model, a batch for each rate, and each parameter's scale and first value."""
    batches = [[Problem(12 + step, 34), Problem(12 + step, 39), Problem(507, 8 * step)] for step in range(len(RATES))]
    units, shapes = np.array(units, dtype=np.float32), {"shift": (2, 32), "down": (2, 32, 3), "up": (2, 3, 32)}
    scales = {"shift": units[:, None], "down": 1 / units[:, None, None], "up": units[:, None, None]}
    first = {name: 0.01 * normal(*shape, seed=len(name)).numpy() for name, shape in shapes.items()}
    return Model(tiny.random_model(), words), [Wording("spaced").prompts(own, words) for own in batches], scales, first


def fitted(model, batches, scales, state, rates):
    return TrainingChunk("lowrank", LAYERS, scales, state, batches, rates).compute(model, model.stop_rule(1, None))


@pytest.mark.parametrize(("units", "clipped"), [((0.02, 0.05), False), ((5.0, 20.0), True)])
def test_lowranks_fit_equals_a_plain_torch_loop_in_each_layers_unit(words, units, clipped):
    model, batches, scales, first = lowrank_fit(words, units)
    model.hf.lm_head.weight.data *= 1 if clipped else 0.2
    found = fitted(model, batches, method_named("lowrank").scales(np.float32(units)), first, RATES)

    plain = {name: torch.tensor(array, requires_grad=True) for name, array in first.items()}
    optimizer, losses = torch.optim.Adam(plain.values()), []

    def change(layer, at, h):
        if layer not in LAYERS:
            return h
        k = LAYERS.index(layer)
        return h + units[k] * (h / units[k] @ plain["down"][k] @ plain["up"][k] + plain["shift"][k])

    for prompts, rate in zip(batches, RATES, strict=True):
        logits = [reference.forward(model.hf, p.ids + p.answer_ids, change, True)[0][len(p) - 1 : -1] for p in prompts]
        wanted = torch.tensor([token for prompt in prompts for token in prompt.answer_ids])
        loss = torch.nn.functional.cross_entropy(torch.cat(logits), wanted)
        optimizer.zero_grad()
        loss.backward()
        assert (torch.nn.utils.clip_grad_norm_(plain.values(), 1.0) > 1) == clipped
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(found["losses"], losses, rtol=1e-4)
    for name in scales:
        assert np.abs(found[name] - first[name]).mean() > 0.01
        np.testing.assert_allclose(found[name], plain[name].detach(), atol=1e-4)


def test_adam_goes_on_from_its_stored_state_to_the_same_arrays(words):
    model, batches, scales, first = lowrank_fit(words, (0.5, 2.0))
    whole, half = fitted(model, batches, scales, first, RATES), fitted(model, batches[:2], scales, first, RATES[:2])
    resumed = fitted(model, batches[2:], scales, half, RATES[2:])
    forgetful = fitted(model, batches[2:], scales, {name: half[name] for name in first}, RATES[2:])
    for name in first:
        np.testing.assert_array_equal(resumed[name], whole[name])
        assert np.abs(forgetful[name] - whole[name]).max() > 1e-3


def test_a_gradient_that_is_no_number_stops_the_fit(words):
    model, batches, scales, first = lowrank_fit(words, (0.5, 2.0))
    first["shift"][0, 0] = np.inf
    with pytest.raises(NumleverError, match="Fitting gave NaN"):
        fitted(model, batches, scales, first, RATES)


@pytest.mark.parametrize("method", ["vector", "constant"])  # in padded rows, and packed
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_head_is_multiplied_as_one_matrix_while_fitting(words, dtype, method):
    vocabulary = 1009  # the size of nothing else
    model = Model(tiny.random_model(vocabulary=vocabulary).to(dtype), words)
    prompts = Wording("spaced").prompts([Problem(12, 34), Problem(507, 88)], words)

    def on_the_head(run):
        with frozen(model), torch.profiler.profile(record_shapes=True) as profile:
            run().backward()
        return {event.name for event in profile.events() if any(vocabulary in shape for shape in event.input_shapes)}

    edits = method_named(method).edits([1], {"shift": normal(1, 32).requires_grad_()})
    assert on_the_head(lambda: answer_loss(model, prompts, edits)) & {"aten::mm", "aten::bmm"} == {"aten::mm"}
    assert "aten::bmm" in on_the_head(
        lambda: model.hf.lm_head(normal(6, 5, 32).to(dtype).requires_grad_()[:, -1:]).sum()
    )


@pytest.mark.parametrize("op", ["add", "sub"])
def test_hard_training_problems_have_more_noughts_and_nines_in_their_answers(op):
    def shares(hardness):
        rng = random.Random(0)
        problems = [fresh_problem(Problem(54321, 12345, op), "problem", hardness, rng) for _ in range(600)]
        assert {(p.split, len(str(p.a)), len(str(p.b)), p.answer > 0) for p in problems} == {("train", 5, 5, True)}
        digits = np.array([p.answer // place % 10 for p in problems for place in (10, 100, 1000)])
        return np.bincount(digits) / len(digits)

    assert shares(0) == pytest.approx([0.1] * 10, abs=0.03)
    assert shares(0.5) == pytest.approx([0.29, *[0.05] * 8, 0.29], abs=0.035)


def test_a_first_operand_is_kept_unless_nothing_goes_with_it():
    rng = random.Random(0)
    kept = [fresh_problem(Problem(543, 123, "sub"), "problem", 0.45, rng, keep_a=True) for _ in range(30)]
    assert {(p.a, p.split, p.answer > 0) for p in kept} == {(543, "train", True)}
    assert len({p.b for p in kept}) > 20
    assert fresh_problem(Problem(100, 100, "sub"), "problem", 0, rng, keep_a=True).a > 100


@pytest.mark.parametrize("split_by", ["a", "b"])
def test_no_fresh_sum_is_a_test_sum_the_other_way_round(split_by):
    rng = random.Random(0)
    fresh = [fresh_problem(Problem(54, 12), split_by, 0.45, rng) for _ in range(200)]
    assert {split_of("add", problem.b, problem.a, split_by) for problem in fresh} == {"train"}
