"""Estimates a dry run's times from the model's shapes and the measured speed of a few matrix products."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from numlever.engine.batching import bytes_per_lane, lanes_that_fit, weight_bytes
from numlever.methods.dataset import Dataset
from numlever.methods.probes import PENALTIES
from numlever.tasks import Prompt

EFFICIENCY = 0.7  # The share of the matrix rate that is left once attention, norms and copies are paid for.
ARM_DEPTH = 0.75  # The mean share of the layers that an edited token runs. The others are shared with the clean run.
RUNNING_ON = 2  # The mean number of tokens that a model writes beyond the right answer.
LIBRARY_BYTES = 8e8  # The memory that Python and the libraries take.
SAMPLE = 200  # About so many prompts are tokenised, to find their mean length.


@dataclass(frozen=True)
class Cost:
    """One line of a dry run's table."""

    step: str
    rows: int
    cells: int  # The number of arms that each row is run under, or of probes that are fitted.
    seconds: float
    disk_bytes: float = 0


class Machine:
    """The speed and the memory use of one model on one device.

    Attributes:
        token: The seconds that one token takes through all the blocks.
        head: The seconds that one token takes through the unembedding.
        cpu_rate: The processor's float64 operations a second, at which probes are fitted.
        extra_tokens: The number of tokens that a reply is taken to have beside its answer.
        memory_bytes: The most memory that a run takes, which is with a full batch in every layer.
    """

    def __init__(self, hf: Any, device: torch.device, extra_tokens: int = 0) -> None:
        config = hf.config.get_text_config(decoder=True)
        self.extra_tokens = extra_tokens
        self.n_layers = config.num_hidden_layers
        self.width = config.hidden_size

        unembedding_size = config.vocab_size * self.width
        n_embeddings = 1 if getattr(config, "tie_word_embeddings", False) else 2
        blocks_size = sum(parameter.numel() for parameter in hf.parameters()) - unembedding_size * n_embeddings
        rate = EFFICIENCY * _matrix_rate(hf.dtype, device)
        self.token = 2 * blocks_size / rate
        self.head = 2 * unembedding_size / rate
        self.cpu_rate = EFFICIENCY * _matrix_rate(torch.float64, torch.device("cpu"))

        batch_bytes = lanes_that_fit(hf, device) * bytes_per_lane(config, hf.dtype.itemsize)
        self.memory_bytes = weight_bytes(hf) + batch_bytes + LIBRARY_BYTES


class Prices:
    """The sizes of one part of a run, and what one row of it costs. Each step works out its `Cost` from these.

    Attributes:
        train: The number of training rows, as `val` is that of validation rows.
        answer: The mean number of tokens in an answer, with the token that ends it.
        prompt: The seconds that one row's prompt takes, without the beginning that all prompts share.
        clean_answer: The seconds that one row's prompt and unedited answer take.
        arm: The further seconds that one row's answer takes under one arm.
        position_bytes: The size of one row's activations at one position, over all layers.
    """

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
        self.train = len(data.rows("train"))
        self.val = len(data.rows("val"))
        odd_stride = max(len(data) // SAMPLE, 1) | 1
        self.sample = data.take(range(0, len(data), odd_stride))
        self.answer = self._mean_over_prompts(lambda prompt: len(prompt.answer_ids) + 1)
        self.prompt = machine.token * self._mean_over_prompts(lambda prompt: len(prompt) - prompt.first_input - 1)
        clean_tokens = self.answer + RUNNING_ON + machine.extra_tokens
        self.clean_answer = self.prompt + clean_tokens * (machine.token + machine.head)
        self.arm = (self.answer + machine.extra_tokens) * (ARM_DEPTH * machine.token + machine.head)
        self.position_bytes = 4 * machine.width * layers

    def sweep(self, name: str, rows: int, arms: int, passes: int = 1) -> Cost:
        """Returns the cost of answering rows under arms. Each of the `passes` also gives the clean answers."""
        return Cost(name, rows, arms, rows * (passes * self.clean_answer + arms * self.arm))

    def probe(self, columns: int) -> float:
        """Returns the seconds for the probes at one layer and position, whose targets have so many columns in all."""
        width = self.machine.width
        rank = min(self.train, width)
        factorising = 2 * self.train * width * (rank + columns) + 8 * rank**3
        solving = len(PENALTIES) * columns * width * (4 * rank + 4 * self.val)
        return (factorising + solving) / self.machine.cpu_rate

    def _mean_over_prompts(self, count_tokens: Callable[[Prompt], int]) -> float:
        return float(np.mean([count_tokens(prompt) for prompt in self.sample.prompts]))


@cache
def _matrix_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Returns the floating-point operations a second in the quickest of a few matrix products."""
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    least_seconds = float("inf")
    for _ in range(5):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # Reading a value waits for the device.
        least_seconds = min(least_seconds, time.perf_counter() - began)
        if device.type == "cpu" and least_seconds > 0.5:  # Without 16-bit instructions, one product is long enough.
            break
    return 2 * size**3 / least_seconds
