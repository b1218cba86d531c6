"""Gets values to the device without making the host wait for it."""

import numpy as np
import torch
from torch import Tensor


def sent(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Returns the values as a tensor on the device, without waiting for the device's queued work.

    An ordinary copy would wait, and so would an index that is left on the host. MPS may read the source only after it
    is gone, so there the copy does block.
    """
    return torch.as_tensor(values).to(device, non_blocking=device.type not in ("cpu", "mps"))


def rows_of(batch: Tensor, index: np.ndarray) -> Tensor:
    """Returns a copy of the rows of `batch` that `index` names."""
    return batch.index_select(0, sent(index, batch.device))
