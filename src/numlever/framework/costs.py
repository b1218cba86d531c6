"""What a model's work costs, from its shapes and a moment's matrix products. Each study counts its own work."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from numlever.engine.batching import bytes_per_lane, lanes_that_fit, weight_bytes
from numlever.methods.dataset import Dataset
from numlever.methods.probes import PENALTIES
from numlever.tasks import Prompt

EFFICIENCY = 0.7  # of the matrix rate, once attention, norms and copies are paid for
ARM_DEPTH = 0.75  # the share of the layers that a steered token runs, with answers that leave the plain one
RUNNING_ON = 2  # tokens, on average, that a model writes beyond the right answer
LIBRARY_BYTES = 8e8
SAMPLE = 200


@dataclass(frozen=True)
class Cost:
    step: str
    rows: int
    cells: int  # arms that each row is run under, or probes that are fitted
    seconds: float
    disk_bytes: float = 0


class Machine:
    """`token` and `head` are the seconds for one token through the blocks, and through the head."""

    def __init__(self, hf: Any, device: torch.device, talk: int = 0) -> None:
        self.talk = talk  # the tokens that a reply is taken to have beside its answer
        config = hf.config.get_text_config(decoder=True)
        self.n_layers, self.width = config.num_hidden_layers, config.hidden_size
        head = config.vocab_size * self.width
        tied = getattr(config, "tie_word_embeddings", False)
        blocks = sum(parameter.numel() for parameter in hf.parameters()) - head * (1 if tied else 2)
        rate = EFFICIENCY * _matrix_rate(hf.dtype, device)
        self.token, self.head = 2 * blocks / rate, 2 * head / rate
        self.cpu_rate = EFFICIENCY * _matrix_rate(torch.float64, torch.device("cpu"))
        lanes = lanes_that_fit(hf, device) * bytes_per_lane(config, hf.dtype.itemsize)
        self.memory_bytes = weight_bytes(hf) + lanes + LIBRARY_BYTES  # at most: a full batch through every layer


class Prices:
    """`prompt`, `clean_answer` and `arm` are seconds for one row: its prompt, its answer too, an edited answer."""

    def __init__(
        self,
        machine: Machine,
        data: Dataset,
        layers: int,
        search_rows: int | None,
        test_rows: int | None,
        has_clean_run: bool,
    ) -> None:
        self.machine = machine
        self.data = data
        self.layers = layers
        self.rows = len(data)
        self.search_rows = len(data.rows("val", search_rows))
        self.test_rows = len(data.rows("test", test_rows))
        self.has_clean_run = has_clean_run
        self.sample = data.take(range(0, len(data), max(len(data) // SAMPLE, 1) | 1))
        self.train, self.val = len(data.rows("train")), len(data.rows("val"))
        self.answer = self._mean(lambda prompt: len(prompt.answer_ids) + 1)  # tokens
        self.prompt = machine.token * self._mean(lambda prompt: len(prompt) - prompt.first_input - 1)
        self.clean_answer = self.prompt + (self.answer + RUNNING_ON + machine.talk) * (machine.token + machine.head)
        self.arm = (self.answer + machine.talk) * (ARM_DEPTH * machine.token + machine.head)
        self.position_bytes = 4 * machine.width * layers  # for one row

    def sweep(self, name: str, rows: int, arms: int, passes: int = 1) -> Cost:
        return Cost(name, rows, arms, rows * (passes * self.clean_answer + arms * self.arm))

    def probe(self, columns: int) -> float:
        """One layer and position, for targets and controls of so many columns in all."""
        width, solutions = self.machine.width, len(PENALTIES) * columns
        size = min(self.train, width)
        factorising = 2 * self.train * width * (size + columns) + 8 * size**3
        return (factorising + solutions * width * (4 * size + 4 * self.val)) / self.machine.cpu_rate

    def _mean(self, of: Any) -> float:
        prompts: list[Prompt] = self.sample.prompts
        return float(np.mean(list(map(of, prompts))))


def _matrix_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Floating-point operations a second, at best of a few tries."""
    size = 1024 if device.type == "cpu" else 8192
    matrix, best = torch.ones(size, size, dtype=dtype, device=device), float("inf")
    for _ in range(5):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best
