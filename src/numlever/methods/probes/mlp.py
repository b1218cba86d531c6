"""The two-layer probe that linear ones are compared with (Zhu et al., Eq. 6)."""

import numpy as np
import torch
from torch.nn.functional import mse_loss

HIDDEN_UNITS = 256
LEARNING_RATE = 1e-3
ROWS_PER_STEP = 32
EPOCHS = 4


def _standardised(values: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the standardised columns, their means and their standard deviations."""
    tensor = torch.tensor(values, dtype=torch.float32)
    scale, mean = torch.std_mean(tensor, dim=0, correction=0)
    scale = scale.clamp_min(1e-6)
    return (tensor - mean) / scale, mean, scale


def fit_and_predict(states: np.ndarray, targets: np.ndarray, unseen: np.ndarray, seed: int) -> np.ndarray:
    """Trains from fresh weights on all `states` at once, and returns predictions for `unseen`.

    Inputs and targets are standardised and the learning rate falls to zero. Without that, four epochs on
    states with norms in the hundreds would make any linear probe look good.
    """
    x, x_mean, x_scale = _standardised(states)
    y, y_mean, y_scale = _standardised(targets)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        network = torch.nn.Sequential(
            torch.nn.Linear(x.shape[1], HIDDEN_UNITS),
            torch.nn.ReLU(),
            torch.nn.Linear(HIDDEN_UNITS, y.shape[1]),
        )
        batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(x)).split(ROWS_PER_STEP)]
        optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
        for step, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / len(batches))
            optimizer.zero_grad()
            mse_loss(network(x[batch]), y[batch]).backward()
            optimizer.step()
    with torch.no_grad():
        outputs = network((torch.tensor(unseen, dtype=torch.float32) - x_mean) / x_scale)
    return (outputs * y_scale + y_mean).double().numpy()
