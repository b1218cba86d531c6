"""The optimizer, the rounded products and the training problems that repairs are fitted with."""

import copy
import random
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.linear_model import Ridge

from numlever import Problem
from numlever.experiments.repairing import coaching
from numlever.experiments.repairing.drawing import another, twin
from numlever.experiments.repairing.optimizer import LayerOptimizer, Whitener, levelled
from numlever.model import fitting_kernels
from numlever.model.fitting_kernels import FittingLinears, weighty_rows
from numlever.problems import Slot, split_of


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_a_step_is_the_polar_factor_between_two_inverse_roots():
    rows, gradient = normal(300, 12) * torch.logspace(-1, 1, 12), normal(12, 3, seed=1)
    whitener = Whitener()
    whitener.update(rows, torch.tensor(0.5))
    root = np.linalg.inv(scipy.linalg.sqrtm((rows.T @ rows).double().numpy() / (300 * 0.5) + np.eye(12)))
    expected = root @ scipy.linalg.polar(root @ gradient.numpy())[0]
    np.testing.assert_allclose(whitener.step(gradient), expected, atol=1e-3)
    assert np.abs(levelled(gradient).numpy() - expected).max() > 0.1


def test_no_gradient_gives_no_step():
    assert not levelled(torch.zeros(8, 2)).any()


def test_a_huge_first_state_is_read_no_louder_than_the_others():
    states, optimizer = normal(400, 64), LayerOptimizer(1.0)
    states[0] *= 25
    edited = states.clone().requires_grad_() + 0
    optimizer.watch(states, edited)
    (edited * normal(400, 64, seed=1)).sum().backward()
    optimizer.observe()
    noise = normal(64, 32, seed=2) / 8
    plain, whitened = ((states @ down).norm(dim=1) for down in (noise, optimizer.first_down(noise)))
    assert whitened[0] / whitened.median() < 5 < 15 < plain[0] / plain.median()


def test_rounded_products_and_their_gradients_are_close_despite_outliers():
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(512, 384).requires_grad_(False), normal(2, 20, 512)
    rows[..., 7] *= 40
    layer.weight[:, 7] /= 40

    def found(kernels):
        own = rows.clone().requires_grad_()
        with kernels:
            product = layer(own)
        return product.detach(), *torch.autograd.grad((product * normal(2, 20, 384, seed=1)).sum(), own)

    for rounded, exact in zip(found(FittingLinears(rounded=True)), found(nullcontext()), strict=True):
        assert 0 < (rounded - exact).norm() / exact.norm() < 0.03


def test_weights_that_are_being_fitted_are_not_rounded():
    layer, rows = torch.nn.Linear(512, 384), normal(4, 512)
    with FittingLinears(rounded=True):
        product = layer(rows)
    assert torch.equal(product, layer(rows))


@pytest.mark.parametrize(("neglect", "skipped"), [(0, 0), (1e-4, 10), (1e-2, 20)])
def test_going_back_only_the_faintest_rows_are_passed_over(neglect, skipped):
    layer, rows = torch.nn.Linear(512, 384).requires_grad_(False), normal(2, 20, 512).requires_grad_()
    upstream = torch.nn.functional.normalize(normal(40, 384, seed=1))
    upstream[:10] *= 0.01  # of the squares, these hold a share of 5e-5
    upstream[10:20] *= 0.1  # and these 5e-3
    with FittingLinears(rounded=False, neglect=neglect):
        product = layer(rows)
    torch.testing.assert_close(product, layer(rows))
    expected = upstream @ layer.weight
    expected[:skipped] = 0
    torch.testing.assert_close(torch.autograd.grad(product, rows, upstream.view_as(product))[0].view(40, -1), expected)


def test_a_models_gradient_is_the_plain_one_when_nothing_is_neglected(adder, monkeypatch):
    monkeypatch.setattr(fitting_kernels, "SMALLEST_WEIGHT", 1)
    model = copy.deepcopy(adder).requires_grad_(False)

    def gradient(kernels):
        embedded = normal(3, 7, model.config.hidden_size).requires_grad_()
        with kernels:
            logits = model(inputs_embeds=embedded).logits[:, -1]
        return torch.autograd.grad(logits.log_softmax(dim=1)[:, 5].sum(), embedded)[0]

    plain = gradient(nullcontext())
    errors = [(gradient(FittingLinears(False, neglect)) - plain).norm() / plain.norm() for neglect in (0, 0.1)]
    assert errors[0] < 1e-4 < errors[1]


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_gradient_that_is_no_number_is_never_passed_over(bad):
    assert len(weighty_rows(torch.tensor([[1.0], [bad], [0.0]]), 0.1)) == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_slice_of_tokens_is_multiplied_as_one_matrix(dtype):
    head, states = torch.nn.Linear(64, 30_000, bias=False, dtype=dtype).requires_grad_(False), normal(6, 5, 64)

    def operations(kernels):
        with torch.profiler.profile() as profile, kernels:
            head(states.to(dtype).requires_grad_()[:, -1:]).sum().backward()
        return {event.key for event in profile.key_averages()}

    assert "aten::bmm" not in operations(FittingLinears(rounded=False))
    assert "aten::bmm" in operations(nullcontext())


@pytest.mark.parametrize("op", ["add", "sub"])
def test_hard_training_problems_pass_more_carries_on(op):
    def share(hardness):
        rng = random.Random(0)
        problems = [another(Problem(54321, 12345, op), "problem", hardness, rng) for _ in range(400)]
        assert {(p.split, len(str(p.a)), len(str(p.b)), p.answer > 0) for p in problems} == {("train", 5, 5, True)}
        return np.mean([Slot("carry", column).is_chained(p) for p in problems for column in (2, 3, 4)])

    assert (share(0), share(0.5)) == pytest.approx((0.1, 0.26), abs=0.04)


@pytest.mark.parametrize("split_by", ["problem", "a"])
@pytest.mark.parametrize("op", ["add", "sub"])
def test_a_twin_turns_the_carry_that_runs_down_each_chain(op, split_by):
    rng, chains, turned = random.Random(0), 0, 0
    for _ in range(300):
        one = another(Problem(54321, 12345, op), split_by, 0.45, rng)
        other = twin(one, split_by, 0.45, rng)
        assert {split_of(op, other.a, other.b, by) for by in ("problem", split_by)} == {"train"}
        assert (len(str(other.a)), len(str(other.b)), other.answer > 0) == (5, 5, True)
        if one.a // 10**4 != other.a // 10**4 or one.b // 10**4 != other.b // 10**4:
            continue  # it had no twin among the training problems
        for place in (100, 1000, 10_000):
            low = [(p.a % place, p.b % place) for p in (one, other)]
            x, y = (number * 10 // place for number in low[0])
            if x + y == 9 if op == "add" else x == y:
                carried = [a + b >= place if op == "add" else a < b for a, b in low]
                a, b = low[0]
                undecided = a + b == place - 1 if op == "add" else a == b  # the chain runs out at the units
                chains, turned = chains + (not undecided), turned + (carried[0] != carried[1] and not undecided)
    assert turned >= 0.98 * chains > 100


@pytest.mark.parametrize("split_by", ["a", "b"])
def test_no_fresh_sum_is_a_test_sum_the_other_way_round(split_by):
    rng = random.Random(0)
    fresh = [another(Problem(54, 12), split_by, 0.45, rng) for _ in range(200)]
    fresh += [twin(problem, split_by, 0.45, rng) for problem in fresh]
    assert {split_of("add", problem.b, problem.a, split_by) for problem in fresh} == {"train"}


def test_a_twin_without_a_chain_differs_in_one_column():
    rng = random.Random(0)
    twins = [twin(Problem(51234, 12321), "problem", 0.45, rng) for _ in range(50)]
    carrying = [[k for k in range(5) if p.a // 10**k % 10 + p.b // 10**k % 10 > 9] for p in twins]
    assert sorted(set(map(tuple, carrying))) == [(0,), (1,), (2,), (3,)]
    for p, (column,) in zip(twins, carrying, strict=True):
        for own, first in ((p.a, 51234), (p.b, 12321)):
            assert (own // 10 ** (column + 1), own % 10**column) == (first // 10 ** (column + 1), first % 10**column)


@pytest.mark.parametrize("problem", [Problem(12, 34, "mul"), Problem(3, 4)])
def test_a_problem_with_no_carry_to_turn_gets_another(problem):
    assert twin(problem, "problem", 0.45, random.Random(0)) == another(problem, "problem", 0.45, random.Random(0))


def test_attention_in_bfloat16_is_worked_in_float32():
    query, key, value, mask = (normal(2, 3, 5, 5, seed=seed).bfloat16() for seed in range(4))
    with FittingLinears(rounded=False):
        found = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
    scores = query.double() @ key.double().mT / 5**0.5 + mask.double()
    torch.testing.assert_close(found, (scores.softmax(dim=-1) @ value.double()).bfloat16())


def test_each_step_is_coached_on_its_own_column_and_the_next_two():
    wanted = coaching.wanted_digits([Problem(9876, 543)]).reshape(-1, 3, 2, 10)  # 10419, and a closing step
    named = [[tuple(column.argmax(axis=1)) for column in step if column.any()] for step in wanted[:-1]]
    columns = [(9, 0), (8, 5), (7, 4), (6, 3)]
    assert named == [columns[:3], columns[:3], columns[1:], columns[2:], columns[3:]]
    assert np.isnan(wanted[-1]).all()
    others = coaching.wanted_digits([Problem(12, 34, "mul"), Problem(12, 34, "sub")])  # 408, -22
    assert np.isnan(others).all(axis=1).tolist() == [True] * 8


def test_coaching_judges_a_batch_by_a_ridge_reader_of_the_one_before():
    states = torch.nn.functional.normalize(normal(1800, 16), dim=1) * 4
    wanted, memory = (states @ normal(16, 3, seed=1) + 0.1 * normal(1800, 3, seed=2)).numpy(), {}
    assert coaching.coaching_loss(states[:900], wanted[:900], memory) == 0
    reader = Ridge(coaching.PENALTY, fit_intercept=False).fit(states[:900], wanted[:900])
    error = ((reader.predict(states[900:]) - wanted[900:]) ** 2).sum(axis=1).mean()
    found = coaching.coaching_loss(states[900:], wanted[900:], memory)
    assert float(found) == pytest.approx(coaching.WEIGHT * error, rel=1e-3)
    assert coaching.coaching_loss(states[:900], wanted[900:], memory) > 100 * found
