"""Calls a task's own metric, and checks what it returns."""

from dataclasses import replace
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from numlever.errors import NumleverError
from numlever.tasks.mechanisms import Mechanism, Values


def metric_score(metric: Mechanism, values: Values, logits: Tensor) -> Tensor:
    """Returns the metric of one row's logits as a scalar tensor, with its gradient if it has one.

    A score that is not finite becomes NaN, which leaves the row out. Anything but one number is refused.
    """
    # A mechanism turns a tensor into a float unless it comes inside a tuple.
    boxed_metric = replace(metric, function=lambda **arguments: (metric.function(**arguments),))
    (result,) = boxed_metric(values | {"logits": logits})
    if isinstance(result, Real):
        result = torch.tensor(float(result), dtype=logits.dtype)
    elif isinstance(result, np.ndarray | np.bool_):
        result = torch.tensor(result)
    if not isinstance(result, Tensor) or result.numel() != 1:
        returned = f"{result.numel()} numbers" if isinstance(result, Tensor) else f"{result!r:.60}"
        raise NumleverError(
            f"The task's metric gives {returned}. It must give one number for a problem, or NaN to leave it out."
        )
    score = result.to(logits).reshape(())
    return score if score.isfinite() else logits[0] * torch.nan
