"""What a saved probe, lever or repair keeps of its model's weights, to know them again in any dtype.

In one dtype, a checksum of every weight decides. Rounding every weight to compare two dtypes would take as long as
loading them, so that comparison reads wrapped diagonals of every tensor, which cross each of its rows and columns.
"""

import hashlib
from functools import lru_cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from numlever.engine.network import weight_of
from numlever.engine.transfers import sent

SAMPLES = 2**20  # About this many weights are read in all, unless a model has more rows than that.
BFLOAT16_ROUNDING = 2**-7  # This is its relative error, with a margin.
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # The key is the size in bytes.


def signature(hf: Any) -> dict[str, Any]:
    """Returns the checksums and samples by which the model's weights can be recognised."""
    names = _weight_names(hf)
    samples = []
    checksums = []
    dtypes = []
    for name in names:
        weight = _weight(hf, name)
        samples.append(_sample(weight, SAMPLES // len(names)))
        checksums.append(_checksum(weight))
        dtypes.append(weight.dtype)
    values = torch.cat(samples)
    return {
        "dtype": str(hf.dtype).removeprefix("torch."),
        "adapters": _hash(repr(_adapter_states(hf)).encode()),
        "checksum": _hash(repr(checksums).encode()),
        "unrounded": _hash(f"{dtypes}{_hash_of_values(values)}".encode()),
        # The first is the same for a model and its cast to bfloat16, and the second for its cast to float16.
        "rounded": [_hash_of_values(values.bfloat16().half()), _hash_of_values(values.half().bfloat16())],
        "signs": _hash_of_values(values.signbit()),
        "norms": [float(f"{sample.norm():.5g}") for sample in samples],
    }


def has_signature(hf: Any, stored: dict[str, Any] | list[float]) -> bool:
    """Returns whether the model has the weights that `stored` was taken from, up to a change of dtype."""
    if isinstance(stored, list):
        return _are_close(_first_signature(hf), stored)
    return same_weights(signature(hf), stored)


def same_weights(current: dict[str, Any], stored: dict[str, Any]) -> bool:
    """Returns whether two signatures were taken from the same weights, up to a change of dtype."""
    if current["adapters"] != stored["adapters"]:
        return False
    if current["unrounded"] == stored["unrounded"]:  # Nothing was cast, so every weight must be the same.
        return current["checksum"] == stored["checksum"]
    if any(digest == saved for digest, saved in zip(current["rounded"], stored["rounded"], strict=True)):
        return True
    # The two kinds of 16 bits round a float32 weight differently, and neither value follows from the other.
    is_rounded_apart = {current["dtype"], stored["dtype"]} == {"bfloat16", "float16"}
    return is_rounded_apart and current["signs"] == stored["signs"] and _are_close(current["norms"], stored["norms"])


def _weight_names(hf: Any) -> list[str]:
    """Returns the names of the parameters, and of the buffers that a checkpoint holds, such as quantised weights."""
    buffers = [
        f"{path}.{name}".lstrip(".")
        for path, module in hf.named_modules()
        for name, buffer in module._buffers.items()
        if buffer is not None and name not in module._non_persistent_buffers_set
    ]
    return [*_parameters(hf), *buffers]


def _parameters(hf: Any) -> dict[str, Tensor]:
    """Returns the parameters by name, with tied ones once, even where offloading has untied them."""
    parameters = dict(hf.named_parameters())
    is_offloaded = any(parameter.is_meta for parameter in parameters.values())
    tied = tuple(getattr(hf, "all_tied_weights_keys", ())) if is_offloaded else ()
    return {name: parameter for name, parameter in parameters.items() if not name.endswith(tied)}


def _weight(hf: Any, name: str) -> Tensor:
    path, _, attribute = name.rpartition(".")
    return weight_of(hf.get_submodule(path), attribute)


def _checksum(weight: Tensor) -> int:
    """Adds up the bits of all entries. Integers wrap around alike on every device, in any order."""
    integer = INTEGERS[weight.element_size()]
    return int(weight.view(integer).sum(dtype=integer))


def _sample(weight: Tensor, count: int) -> Tensor:
    """Returns at least `count` of the weight's entries, or all of them, in float32 on the CPU."""
    entries = weight.reshape(-1)
    if len(entries) > count:
        width = weight.shape[-1]
        entries = entries.index_select(0, sent(_diagonals(len(entries) // width, width, count), weight.device))
    return entries.cpu().float()


@lru_cache(maxsize=64)
def _diagonals(rows: int, columns: int, count: int) -> Tensor:
    """Returns the flat indices of as many wrapped diagonals as hold `count` entries."""
    along = torch.arange(max(rows, columns))[:, None]
    across = (along + torch.arange(-(-count // len(along)))) % min(rows, columns)
    return (along * columns + across if rows >= columns else across * columns + along).flatten()


def _adapter_states(hf: Any) -> list[tuple[Any, ...]]:
    """Returns which PEFT adapters act in each layer, and how strongly. What the user named them does not matter."""
    states = []
    for module in hf.modules():
        if hasattr(type(module), "adapter_layer_names"):
            active = [] if module.disable_adapters else module.active_adapters
            names = [name for layer in module.adapter_layer_names for name in attrgetter(layer)(module)]
            scaling = getattr(module, "scaling", None)
            strengths = [float(strength) for strength in scaling.values()] if isinstance(scaling, dict) else []
            states.append(([name in active for name in names], strengths))
    return states


def _first_signature(hf: Any) -> list[float]:
    """Returns the signature that older files hold: eight entries from each of about 32 matrices."""
    names = [name for name, parameter in _parameters(hf).items() if parameter.ndim > 1]
    values = []
    for name in names[:: max(len(names) // 32, 1)]:
        entries = _weight(hf, name).reshape(-1)
        values += entries[:: max(len(entries) // 8, 1)][:8].float().tolist()
    return values


def _are_close(first: list[float], second: list[float]) -> bool:
    if len(first) != len(second):
        return False
    return torch.allclose(torch.tensor(first), torch.tensor(second), rtol=BFLOAT16_ROUNDING, atol=1e-6)


def _hash_of_values(values: Tensor) -> str:
    return _hash(values.view(torch.uint8).numpy().tobytes())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
