"""Defines the benchmark's sweeps, both as numlever runs them and as a peer does."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.peers.contract import Peer
from numlever.engine import Add, Replace
from numlever.errors import Unavailable
from numlever.methods import directions
from numlever.methods.clean_run import closing_token, run_clean
from numlever.methods.dataset import Dataset
from numlever.methods.patching import Patches, grid_positions
from numlever.methods.probes.scan import Ridge
from numlever.methods.search import Trial, try_out
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import UnitStore
from numlever.tasks import ARITHMETIC, Prompt, Wording, draw_problems
from numlever.tasks.answers.rule import INTEGERS
from numlever.tasks.donors import donors_for

WINDOW = 6
ORACLE_STRENGTHS = (5.0, 10.0, 20.0, 30.0, 50.0, 100.0, 200.0, 400.0)
RELATIVE_STRENGTHS = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28)
LEAST_CHANGED = 0.3  # Steering must change at least this share of the answers, or sharing would be too easy.


@dataclass(frozen=True)
class Workload:
    """One sweep. A cell is one intervention on all the rows, and its outcome is their tokens or their numbers.

    Attributes:
        name: Its name on the command line.
        cells: The number of cells.
        run_numlever: Returns the outcome of every cell.
        run_peer: Returns a peer's outcomes for some cells.
        sample: The cells that peers run, unless they run all.
        clean: The outcome with no edit.
        about: Its size in words.
        run_public: Runs the same sweep as a user would write it, and returns texts.
    """

    name: str
    cells: int
    run_numlever: Callable[[], Sequence[Any]]
    run_peer: Callable[[Peer, list[int]], Sequence[Any]]
    sample: list[int]
    clean: Any = None
    about: str = ""
    run_public: Callable[[], list[list[str]]] | None = None

    def thinned(self, most: int | None) -> "Workload":
        """Returns the workload with at most so many cells in its sample."""
        count = min(most or len(self.sample), len(self.sample))
        return replace(self, sample=[self.sample[index] for index in evenly_spaced(len(self.sample), count)])


@contextmanager
def fresh_work(model: Model, max_tokens: int) -> Iterator[Work]:
    """Yields a `Work` with nothing stored, so that the times include hashing, writing and reading back its units."""
    with tempfile.TemporaryDirectory() as folder:
        yield Work(model, INTEGERS, max_tokens, UnitStore(Path(folder)), "bench", quiet=True)


def patching_setup(data: Dataset) -> tuple[list[Prompt], list[str]]:
    """Returns the donors' (corrupted) prompts and the patched positions, both as in Zhu et al."""
    donor_of = donors_for(data.task, data.problems, None, 0)
    return data.of(list(map(donor_of, range(len(data))))).prompts, grid_positions(None, data.prompts, {"a": True})


def patch_grid(
    work: Work, prompts: list[Prompt], donors: list[Prompt], layers: list[int], at: list[str]
) -> list[list[tuple[int, ...]]]:
    """Reads the donors' activations, and returns the tokens that are generated under each patch."""
    _, grid = Patches.of(work, prompts, donors, layers, at).answers(work, prompts)
    return [answers.tokens for answers in grid.values()]


class Workloads:
    """Four-digit sums, and the directions that the sweeps need. Each public method builds one workload."""

    def __init__(self, model: Model, rows: int, train_rows: int, layer_step: int, max_tokens: int) -> None:
        self.model = model
        self.rows = rows
        self.layer_step = layer_step
        self.max_tokens = max_tokens
        self.layers = list(range(model.n_layers))
        problems = draw_problems("add", [4], {"train": train_rows, "val": max(train_rows // 8, 4), "test": rows})
        self.data = Dataset(ARITHMETIC, problems, Wording(), model.tokenizer)
        test_rows = self.data.rows("test")
        self.test = self.data.take(test_rows)
        self.prompts = self.test.prompts
        with fresh_work(model, max_tokens) as work:
            clean_run = run_clean(work, self.data, ["last"], self.layers)
            self.clean = [clean_run.answers.tokens[row] for row in test_rows]
            try:
                self.direction = directions.magnitude(work, clean_run, Ridge())
            except Unavailable:  # Random weights write no numbers to fit a probe to.
                self.direction = directions.random(model.d_model, clean_run, 0)
            self.oracle_direction, _ = directions.oracle(work, clean_run, 0)
            self.closing = closing_token(work, clean_run)

    def capture(self) -> Workload:
        """Returns the reading of every layer's activations at three positions."""
        at = ["a.last", "b.last", "last"]
        prompts = Wording().prompts(draw_problems("add", [4], {"train": 2 * self.rows}), self.model.tokenizer)
        batches = self._ids(prompts).split(self.rows)
        token_indices = [prompts[0].index(name) for name in at]

        def run_numlever() -> list[torch.Tensor]:
            with fresh_work(self.model, self.max_tokens) as work:
                shards = work.read("", prompts, at, self.layers).shards
                states = np.concatenate([work.store.part(key, "activations", 0) for key, _ in shards], axis=2)
            order = np.argsort(np.concatenate([shard for _, shard in shards]))
            return [torch.from_numpy(states).permute(2, 0, 1, 3)[order]]

        def run_peer(peer: Peer, _: list[int]) -> list[torch.Tensor]:
            return [torch.cat([peer.capture(batch, token_indices) for batch in batches])]

        return Workload("capture", 1, run_numlever, run_peer, [0], about=f"{len(prompts)} rows")

    def patching(self) -> Workload:
        """Returns activation patching over layers and positions, with free generation."""
        return self._patching("patching", max(self.rows // 2, 1), self.layer_step)

    def whole(self) -> Workload:
        """Returns a patching grid that is small enough for the peers to run every cell."""
        return self._patching("whole", max(self.rows // 16, 1), math.ceil(len(self.layers) / 2))

    def _patching(self, name: str, rows: int, layer_step: int) -> Workload:
        prompts = self.prompts[:rows]
        donors, positions = patching_setup(self.test.take(range(rows)))
        layers = self.layers[(layer_step - 1) // 2 :: layer_step]
        grid = [(layer, prompts[0].index(at)) for layer in layers for at in positions]

        def run_numlever() -> list[list[tuple[int, ...]]]:
            with fresh_work(self.model, self.max_tokens) as work:
                return patch_grid(work, prompts, donors, layers, positions)

        return Workload(
            name,
            len(grid),
            run_numlever,
            lambda peer, cells: peer.patch(self._ids(prompts), self._ids(donors), [grid[cell] for cell in cells]),
            [
                depth * len(positions) + position
                for position, depth in enumerate(evenly_spaced(len(layers), len(positions)))
            ],
            self.clean[:rows],
            f"{rows} rows, {len(layers)} layers x {len(positions)} positions",
        )

    def steering(self) -> Workload:
        """Returns steering in every window of layers, with free generation."""
        # It takes the weakest strength that changes enough answers. A stronger one would lengthen the peers' batches.
        starts = self.direction.starts(WINDOW)
        for relative in RELATIVE_STRENGTHS:
            trials = [Trial(self.direction, layer, WINDOW, relative, "relative") for layer in starts]
            if changed_share(self._sweep(trials[1::4]), self.clean) >= LEAST_CHANGED + 0.05:
                break
        arms = [(), *(trial.arm(()) for trial in trials)]
        windows = [{edit.site.layer: edit.values for edit in arm if isinstance(edit, Add)} for arm in arms[1:]]
        return Workload(
            "steering",
            len(windows),
            lambda: self._sweep(trials),
            lambda peer, cells: peer.steer(self._ids(self.prompts), [windows[cell] for cell in cells]),
            sorted(set(evenly_spaced(len(windows), 6))),
            self.clean,
            f"{self.rows} rows, {self.direction.name} direction at {relative:g} x norm, windows of {WINDOW}",
            lambda: self.model.generate(self.test.problems, arms, max_tokens=self.max_tokens)[1:],
        )

    def oracle(self) -> Workload:
        """Returns the oracle at several strengths."""
        targets = [[*prompt.answer_ids, self.closing] for prompt in self.prompts]
        trials = [
            Trial(self.oracle_direction, self.layers[-1], 1, strength, "absolute") for strength in ORACLE_STRENGTHS
        ]
        return Workload(
            "oracle",
            len(trials),
            lambda: self._sweep(trials),
            lambda peer, cells: peer.oracle(self._ids(self.prompts), targets, [ORACLE_STRENGTHS[c] for c in cells]),
            evenly_spaced(len(trials), 4),
            self.clean,
            f"{self.rows} rows",
        )

    def pairs(self) -> tuple[Dataset, Dataset, list[int]]:
        """Returns half of the rows, the other half as their donors, and the tokens of the ten digits."""
        half = max(self.rows // 2, 1)
        digits = [self.model.tokenizer(str(digit), add_special_tokens=False)["input_ids"][-1] for digit in range(10)]
        return self.test.take(range(half)), self.test.take(range(self.rows - half, self.rows)), digits

    def heads(self) -> Workload:
        """Returns the patching of every head in turn, at the answer's first step."""
        model = self.model
        clean, donors, digits = self.pairs()
        grid = [(layer, head) for layer in self.layers for head in range(model.config.num_attention_heads)]

        def run_numlever() -> torch.Tensor:
            donor_outputs = model.activations(donors.problems, [f"{layer}.head" for layer in self.layers])
            arms = [Replace(f"{layer}.head[{head}]", donor_outputs[f"{layer}.head"][:, head]) for layer, head in grid]
            return model.logits(clean.problems, arms, tokens=digits)

        def run_peer(peer: Peer, cells: list[int]) -> list[torch.Tensor]:
            by_cell = peer.heads(self._ids(clean.prompts), self._ids(donors.prompts), [grid[cell] for cell in cells])
            return [logits[:, digits] for logits in by_cell]

        clean_logits = model.logits(clean.problems, tokens=digits)[0]
        sample = evenly_spaced(len(grid), 6)
        return Workload("heads", len(grid), run_numlever, run_peer, sample, clean_logits, f"{len(clean)} pairs")

    def _ids(self, prompts: list[Prompt]) -> torch.Tensor:
        return torch.tensor([prompt.ids for prompt in prompts], device=self.model.network.device)

    def _sweep(self, trials: list[Trial]) -> list[list[tuple[int, ...]]]:
        """Returns each trial's tokens from the sweep that `steer` runs, which has a clean arm beside the trials."""
        with fresh_work(self.model, self.max_tokens) as work:
            outcomes = try_out(Sweep(work, self.data, "test"), "", trials)
        return [outcomes[trial].edited.tokens for trial in trials]


def agrees(outcome: Any, other: Any) -> list[bool]:
    """Returns whether each row has the same tokens in both, or the same vectors up to float32's rounding in a model."""
    if isinstance(outcome, torch.Tensor) and outcome.ndim == 1:  # These are log-probabilities.
        return ((outcome - other.float().cpu()).abs() < 1e-3).tolist()
    if isinstance(outcome, torch.Tensor):
        gap = (outcome - other.float().cpu()).norm(dim=-1) / outcome.norm(dim=-1)
        tolerance = 1e-4 if outcome.ndim == 2 else 1e-3  # Logits have two axes, and activations more.
        return (gap.reshape(len(gap), -1).amax(dim=1) < tolerance).tolist()
    return [tuple(tokens) == tuple(other_tokens) for tokens, other_tokens in zip(outcome, other, strict=True)]


def changed_share(cells: Sequence[Any], clean: Any) -> float:
    """Returns the share of all cells' rows whose outcome differs from the clean one."""
    return 1 - float(np.mean([agrees(cell, clean) for cell in cells]))


def evenly_spaced(size: int, count: int) -> list[int]:
    """Returns the middle index of each of `count` equal stretches of `range(size)`."""
    return [(2 * stretch + 1) * size // (2 * count) for stretch in range(count)]
