"""What a command would cost, from the model's shapes and a moment's matrix products. Nothing is run."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from numlever.experiments.mapping import whole, writing
from numlever.experiments.patching import grid_positions
from numlever.experiments.probing import analyses, plan
from numlever.experiments.repairing import calculator, descent, gate, material, scoring
from numlever.experiments.schedule import Part
from numlever.experiments.steering import directions_of, fixing, resizing
from numlever.experiments.steering.trials import search_rows
from numlever.model.batching import bytes_per_lane, lanes_that_fit
from numlever.prompts import Wording
from numlever.settings import METHODS

EFFICIENCY = 0.7  # of the matrix rate, once attention, norms and copies are paid for
CELL_DEPTH = 0.75  # the share of the layers that a steered token runs, with answers that leave the clean one
LIBRARY_BYTES = 8e8
SAMPLE = 200


@dataclass(frozen=True)
class Step:
    step: str
    rows: int
    cells: int  # settings that each row is run under, or probes that are fitted
    seconds: float
    disk_bytes: float


class Estimator:
    def __init__(self, hf: Any, tokenizer: Any, device: torch.device) -> None:
        config = hf.config.get_text_config(decoder=True)
        self.tokenizer, self.n_layers, self.width = tokenizer, config.num_hidden_layers, config.hidden_size
        head = config.vocab_size * self.width
        tied = getattr(config, "tie_word_embeddings", False)
        blocks = sum(parameter.numel() for parameter in hf.parameters()) - head * (1 if tied else 2)
        rate = EFFICIENCY * _matrix_rate(hf.dtype, device)
        self.token, self.head = 2 * blocks / rate, 2 * head / rate  # seconds
        self.cpu_rate = EFFICIENCY * _matrix_rate(torch.float64, torch.device("cpu"))
        self.hf, self.config, self.device = hf, config, device

    def memory_bytes(self, tokens: int) -> float:
        """At most: every lane of a full batch through every layer."""
        lane = bytes_per_lane(self.config, self.hf.dtype.itemsize, tokens)
        weights = sum(parameter.nbytes for parameter in self.hf.parameters())
        return weights + lanes_that_fit(self.hf, self.device, tokens) * lane + LIBRARY_BYTES

    def steps(self, part: Part) -> Iterator[Step]:
        settings, n = part.settings, len(part.problems)
        wording = Wording.of(settings)
        prompts = wording.prompts(part.problems[:: max(n // SAMPLE, 1) | 1], self.tokenizer)
        layers = len(settings.layers or range(self.n_layers))
        prompt = self.token * float(np.mean([len(p) - min(p.a[0], p.b[0]) - 1 for p in prompts]))
        answer = float(np.mean([len(p.answer_ids) + 1 for p in prompts]))
        clean = prompt + answer * (self.token + self.head)
        cell = answer * (CELL_DEPTH * self.token + self.head)
        state_bytes = 4 * self.width * layers
        count = {split: sum(p.split == split for p in part.problems) for split in ("train", "val", "test")}

        def step(name: str, rows: int, cells: int, seconds: float, disk: float = 0) -> Step:
            return Step(part.prefix + name, rows, cells, seconds, disk)

        if "patch" in part.steps:
            rows, names = min(n, settings.test_rows or n), grid_positions(settings.at, prompts)
            spots = [(p, p.find(name)) for p in prompts for name in names]
            tails = [len(p) - at + answer for p, at in spots if at is not None and at >= p.a[0]]
            grid = layers * (sum(tails) * self.token / 2 + len(tails) * answer * self.head) / len(prompts)
            yield step("patch", rows, layers * len(names), rows * (4 * clean + grid), rows * state_bytes * len(names))
            return
        positions = plan.all_positions(settings, prompts) if "probe" in part.steps else []
        kept = len({*positions, *(["last"] if {"steer", "map"} & set(part.steps) else [])})
        if part.steps == ("repair",):
            rows = count["train"] + count["val"]
            yield step("answer", rows, 1, rows * clean, rows * state_bytes)
        elif part.steps == ("probe",):
            reach = np.mean([max(map(p.index, positions)) - p.a[0] for p in prompts])
            yield step("read states", n, 1, n * self.token * float(reach), n * kept * state_bytes)
        else:
            yield step("answer and read states", n, 1, n * clean, n * kept * state_bytes)
        if "probe" in part.steps:
            size, extras = min(count["train"], self.width), plan.chosen_analyses(settings)
            fit = (2 * count["train"] * self.width * size + 8 * size**3) / self.cpu_rate
            yield step("linear probes", n, layers * len(positions), layers * len(positions) * fit)
            if "mlp" in extras:
                yield step(
                    "MLP probes",
                    n,
                    3 * layers,
                    3 * layers * count["train"] * self.width * 2e4 / self.cpu_rate,
                )
            if "partial" in extras:
                digits = analyses.PARTIAL_DIGITS
                seconds = n * self.token * (digits - 2) + layers * digits * fit
                yield step("partial numbers", n, layers * digits, seconds, n * digits * state_bytes)
            if "transfer" in extras:
                rows = count["test"] + analyses.TRANSFER_ROWS
                yield step("transfer", rows, 1, rows * prompt)
        if "map" in part.steps:
            few, columns = settings.search_rows or writing.SEARCH_DIGITS[settings.size], answer - 2
            test, push = min(count["test"], settings.test_rows or n), 1.3 * self.token / 2 + self.head
            size = min(count["train"], self.width)
            fits = layers * (columns + 2) * (6 * count["train"] * self.width * size + 16 * size**3) / self.cpu_rate
            yield step(
                "map: read", n, int(layers * columns), n * answer * self.token / 2 + fits, n * answer * state_bytes
            )
            cells = 2 * layers * (len(writing.STRENGTHS) + writing.CURVE)
            digits = 4 * columns * min(test, writing.TEST_DIGITS[settings.size])
            yield step(
                "map: digits",
                3 * few,
                cells,
                3 * few * (cells * push + 9 * prompt) + 2 * digits * push + 5 * test * clean,
            )
            rows = min(count["val"], search_rows(settings) or n)
            tried = layers if settings.size == "full" or settings.layers else fixing.COARSE_LAYERS + 2
            cells = tried * (3 * len(fixing.RELATIVE[settings.size]) + 4 * whole.CURVE)
            yield step("map: whole answers", rows, cells, rows * cells * cell + test * (clean + 4 * cell))
        if "repair" in part.steps:
            methods = settings.method or METHODS
            for name in (name for name in methods if name in descent.RECIPES):
                recipe = descent.RECIPES[name]
                rows, back = descent.BATCH * (settings.fit_steps or recipe.steps), 1 - min(recipe.depths)
                yield step(
                    f"repair: fit {name}", rows, 1, rows * (clean + back * (cell if name == "vector" else clean)) * 1.2
                )
            reads = calculator.ROWS * ("calculator" in methods) + gate.ROWS * bool(set(methods) & set(gate.GATED))
            yield step(
                "repair: probes and gate", reads, 1, reads * prompt * material.GATE_DEPTH * 1.5, reads * state_bytes / 2
            )
            test = min(count["test"], settings.test_rows or n)
            rows = test + 5 * min(test, scoring.OTHER_ROWS[settings.size])
            yield step("repair: score", rows, len(methods) + 3, rows * clean * (3 + 0.6 * len(methods)))
        if "steer" in part.steps:
            val, test = min(count["val"], search_rows(settings) or n), min(count["test"], settings.test_rows or n)
            for name, searched, tested in self._steering_cells(part, layers):
                yield step(f"{name}: search", val, searched, val * (2 * clean + searched * cell))
                yield step(f"{name}: test", test, tested, test * (clean + tested * cell))

    def _steering_cells(self, part: Part, layers: int) -> Iterator[tuple[str, int, int]]:
        """About how many cells the search and the test have. An oracle cell counts as a third of one."""
        settings, (fix, resize) = part.settings, directions_of(part.settings)
        thorough = settings.size == "full" or bool(settings.layers)

        def strengths(absolute: int, relative: int) -> int:
            given = ((settings.strength, absolute), (settings.relative, relative))
            return sum(usual if own is None else len(own) for own, usual in given)

        if fix is not None:
            once = "meandiff" in fix and (settings.size == "full" or "pca" in fix)
            searches = len(set(fix) - {"oracle"}) + 1 + 2 * once
            tried = strengths(0, len(fixing.RELATIVE[settings.size]))
            each = layers * tried if thorough else fixing.COARSE_LAYERS * tried + 2
            oracle = strengths(len(fixing.ORACLE[settings.size]), 1) * ("oracle" in fix)
            tested = 2 * searches - 1 + 2 * tried * ("pca" in fix) + oracle // 3
            yield "steer to fix", searches * each + 2 * oracle // 3, tested
        if resize is not None:
            widths = resizing.window_widths(settings.window, settings.size, settings.layers or range(layers))
            windows = layers - widths[0] + 1 if thorough else resizing.COARSE_WINDOWS + 1
            growing = layers // 2 if settings.size == "full" else 4
            each = windows * (strengths(1, len(resizing.RELATIVE[settings.size])) + 2 * len(widths)) + 2 * growing
            setting = 2 * ("magnitude" in resize)
            yield (
                "steer size",
                (len(resize) + 1) * each + setting * windows,
                4 * (len(resize) + 1) + 2 * setting,
            )


def _matrix_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Floating-point operations a second, at best of a few tries."""
    size = 1024 if device.type == "cpu" else 8192
    matrix, best = torch.ones(size, size, dtype=dtype, device=device), float("inf")
    for _ in range(5):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best
