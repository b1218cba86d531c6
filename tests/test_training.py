"""The shared training loop."""

import pytest
import torch

from numlever.methods.training import linear_decay, train


@pytest.mark.parametrize(("final_share", "steps"), [(0.1, 800), (0, 37), (0, 1)])
def test_the_loop_equals_a_plain_one_under_torchs_linear_schedule(final_share, steps):
    weights, expected = (torch.tensor([1.0, -2.0], requires_grad=True) for _ in range(2))
    rates = linear_decay(0.02, final_share, steps)
    train(torch.optim.Adam([weights]), lambda step: (weights - step).square().sum().backward(), rates)

    optimizer = torch.optim.Adam([expected], 0.02)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, final_share, steps)
    for step in range(steps):
        assert rates[step] == optimizer.param_groups[0]["lr"]
        optimizer.zero_grad()
        (expected - step).square().sum().backward()
        optimizer.step()
        schedule.step()
    assert torch.equal(weights, expected)
