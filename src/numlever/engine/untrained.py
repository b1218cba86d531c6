"""Makes a model that was never trained, as a control for one that was."""

from copy import deepcopy
from typing import Any

import torch

from numlever.errors import Unavailable


def untrained_like(hf: Any, n_layers: int, seed: int, device: torch.device) -> Any:
    """Returns a model with the architecture and dtype of `hf` and `n_layers` blocks, as transformers initialises it.

    The weights are drawn on the processor, so that every device gets the same. The caller's random state is kept.
    """
    trained = hf.get_base_model() if hasattr(hf, "peft_config") and hasattr(hf, "get_base_model") else hf
    config = deepcopy(trained.config)
    vars(config).pop("quantization_config", None)
    text_config = config.get_text_config(decoder=True)
    try:
        if n_layers < text_config.num_hidden_layers:
            for name, value in list(vars(text_config).items()):
                if isinstance(value, list) and len(value) == text_config.num_hidden_layers and "layer" in name:
                    vars(text_config)[name] = value[:n_layers]
            text_config.num_hidden_layers = n_layers
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            untrained = type(trained)._from_config(config, dtype=torch.float32)
    except Exception as error:  # Each architecture has its own way to refuse a configuration.
        raise Unavailable(f"no untrained model could be made ({type(error).__name__}: {error})") from error
    for parameter in untrained.parameters():  # Casting the whole model would also round its rotary frequencies.
        parameter.data = parameter.data.to(trained.dtype)
    return untrained.to(device).eval().requires_grad_(False)
