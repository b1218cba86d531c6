"""The four sweeps, as numlever runs them and as a peer does."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.peers.contract import Peer
from numlever.experiments.lab import Lab
from numlever.experiments.patching import donor_of, grid_positions, patch_grid
from numlever.experiments.steering import directions
from numlever.experiments.steering.trials import Scales
from numlever.experiments.work import Work
from numlever.model import Add, Model
from numlever.problems import draw_problems
from numlever.prompts import Wording
from numlever.runs import Results, UnitStore
from numlever.settings import Settings

WINDOW = 6
ORACLE_STRENGTHS = (5.0, 10.0, 20.0, 30.0, 50.0, 100.0, 200.0, 400.0)
RELATIVE_STRENGTHS = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28)
LEAST_CHANGED = 0.3


@dataclass(frozen=True)
class Workload:
    name: str
    cells: int
    ours: Callable[[], Sequence[Any]]  # the outcome of every cell
    theirs: Callable[[Peer, list[int]], Sequence[Any]]  # the outcome of some cells
    sample: list[int]  # the cells that peers run, unless they run all
    clean: Sequence[tuple[int, ...]] = ()
    about: str = ""

    def thinned(self, most: int | None) -> "Workload":
        count = min(most or len(self.sample), len(self.sample))
        return replace(self, sample=[self.sample[index] for index in _spread(len(self.sample), count)])


@contextmanager
def fresh_work(model: Model, max_tokens: int) -> Iterator[Work]:
    """With nothing stored. numlever's times include hashing, writing and reading back its units."""
    with tempfile.TemporaryDirectory() as folder:
        yield Work(model, model.stop_rule(max_tokens), UnitStore(Path(folder)), "bench", quiet=True)


def workloads(model: Model, rows: int, train_rows: int, layer_step: int, max_tokens: int) -> list[Workload]:
    problems = draw_problems("add", [4], {"train": train_rows, "val": max(train_rows // 8, 4), "test": rows})
    layers, device = list(range(model.n_layers)), model.network.device
    with fresh_work(model, max_tokens) as work:
        lab = Lab(work, Results(Path(), {}), Settings(), problems, lambda _: None, keep=["last"])
        test = lab.rows("test")
        prompts, clean = [lab.prompts[row] for row in test], [lab.clean.tokens[row] for row in test]
        try:
            direction = directions.magnitude(lab)
        except directions.Unavailable:  # random weights give no numbers to fit a probe to
            direction = directions.random(lab)
        oracle, norms, closing = directions.oracle(lab)[0], Scales(lab).norms, directions.closing_token(lab)
    half = max(rows // 2, 1)
    donors = Wording().prompts([donor_of(problems[row]) for row in test[:half]], model.tokenizer)
    many = Wording().prompts(draw_problems("add", [4], {"train": 4 * rows}), model.tokenizer)
    ids, donor_ids, many_ids = (torch.tensor([p.ids for p in each], device=device) for each in (prompts, donors, many))

    def generate(cells: list[Any]) -> list[list[tuple[int, ...]]]:
        with fresh_work(model, max_tokens) as work:
            return [answers.tokens for answers in work.generate("", prompts, [(), *cells])[1:]]

    at = ["a.last", "b.last", "last"]

    def our_states() -> list[torch.Tensor]:
        with fresh_work(model, max_tokens) as work:
            shards = work.read("", many, at, layers).shards
            states = np.concatenate([work.store.part(key, "states") for key, _ in shards], axis=2)
        order = np.argsort(np.concatenate([shard for _, shard in shards]))
        return [torch.from_numpy(states).permute(2, 0, 1, 3)[order]]

    def their_states(peer: Peer, _: list[int]) -> list[torch.Tensor]:
        places = [many[0].index(name) for name in at]
        return [torch.cat([peer.capture(batch, places) for batch in many_ids.split(rows)])]

    capture = Workload("capture", 1, our_states, their_states, [0], about=f"{len(many)} rows")

    patched, positions = layers[(layer_step - 1) // 2 :: layer_step], grid_positions(None, prompts)
    grid = [(layer, prompts[0].index(name)) for layer in patched for name in positions]

    def our_grid() -> list[list[tuple[int, ...]]]:
        with fresh_work(model, max_tokens) as work:
            return [
                answers.tokens for answers in patch_grid(work, prompts[:half], donors, patched, positions)[1].values()
            ]

    patching = Workload(
        "patching",
        len(grid),
        our_grid,
        lambda peer, cells: peer.patch(ids[:half], donor_ids, [grid[cell] for cell in cells]),
        [depth * len(positions) + k for k, depth in enumerate(_spread(len(patched), len(positions)))],
        clean[:half],
        f"{half} rows, {len(patched)} layers x {len(positions)} positions",
    )

    def windows(relative: float) -> list[dict[int, torch.Tensor]]:
        vectors = {layer: direction.edit(layer, relative * norms[layer], ()).vector for layer in layers}
        return [{layer: vectors[layer] for layer in layers[s : s + WINDOW]} for s in range(len(layers) - WINDOW + 1)]

    def steer(cells: list[dict[int, torch.Tensor]]) -> list[list[tuple[int, ...]]]:
        return generate([tuple(Add(layer, "answer", vector) for layer, vector in cell.items()) for cell in cells])

    # The weakest strength that changes enough answers: a stronger one would only lengthen the peers' batches.
    for relative in RELATIVE_STRENGTHS:
        steered = windows(relative)
        if changed_share(steer(steered[1::4]), clean) >= LEAST_CHANGED + 0.05:
            break
    steering = Workload(
        "steering",
        len(steered),
        lambda: steer(steered),
        lambda peer, cells: peer.steer(ids, [{k: v.to(device) for k, v in steered[c].items()} for c in cells]),
        sorted(set(_spread(len(steered), 6))),
        clean,
        f"{rows} rows, {direction.name} direction at {relative:g} x norm, windows of {WINDOW}",
    )

    targets = [[*prompt.answer_ids, closing] for prompt in prompts]
    boosting = Workload(
        "oracle",
        len(ORACLE_STRENGTHS),
        lambda: generate([(oracle.edit(layers[-1], strength, test),) for strength in ORACLE_STRENGTHS]),
        lambda peer, cells: peer.oracle(ids, targets, [ORACLE_STRENGTHS[cell] for cell in cells]),
        _spread(len(ORACLE_STRENGTHS), 4),
        clean,
        f"{rows} rows",
    )
    return [capture, patching, steering, boosting]


def changed_share(cells: Sequence[Sequence[Sequence[int]]], clean: Sequence[tuple[int, ...]]) -> float:
    return float(np.mean([[tuple(row) != own for row, own in zip(cell, clean, strict=True)] for cell in cells]))


def _spread(size: int, count: int) -> list[int]:
    return [(2 * k + 1) * size // (2 * count) for k in range(count)]
