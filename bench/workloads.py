"""The sweeps, as numlever runs them and as a peer does."""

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
LEAST_CHANGED = 0.3


@dataclass(frozen=True)
class Workload:
    name: str
    cells: int
    ours: Callable[[], Sequence[Any]]  # the outcome of every cell
    theirs: Callable[[Peer, list[int]], Sequence[Any]]  # the outcome of some cells
    sample: list[int]  # the cells that peers run, unless they run all
    clean: Any = None  # the outcome with no edit
    about: str = ""
    public: Callable[[], list[list[str]]] | None = None  # the same sweep as a user would write it, which gives texts

    def thinned(self, most: int | None) -> "Workload":
        count = min(most or len(self.sample), len(self.sample))
        return replace(self, sample=[self.sample[index] for index in _spread(len(self.sample), count)])


@contextmanager
def fresh_work(model: Model, max_tokens: int) -> Iterator[Work]:
    """With nothing stored. numlever's times include hashing, writing and reading back its units."""
    with tempfile.TemporaryDirectory() as folder:
        yield Work(model, INTEGERS, max_tokens, UnitStore(Path(folder)), "bench", quiet=True)


def papers_patches(data: Dataset) -> tuple[list[Prompt], list[str]]:
    """The prompts of the paper's donors, and the positions of its grid."""
    donor_of = donors_for(data.task, data.problems, None, 0)
    return data.of(list(map(donor_of, range(len(data))))).prompts, grid_positions(None, data.prompts, {"a": True})


def patch_grid(
    work: Work, prompts: list[Prompt], donors: list[Prompt], layers: list[int], at: list[str]
) -> list[list[tuple[int, ...]]]:
    """What each cell generates, from reading the donors on."""
    _, grid = Patches.of(work, prompts, donors, layers, at).answers(work, prompts)
    return [answers.tokens for answers in grid.values()]


class Workloads:
    """Four-digit sums, and the directions that the sweeps need. Each public method builds one workload."""

    def __init__(self, model: Model, rows: int, train_rows: int, layer_step: int, max_tokens: int) -> None:
        self.model, self.rows, self.layer_step, self.max_tokens = model, rows, layer_step, max_tokens
        self.layers = list(range(model.n_layers))
        problems = draw_problems("add", [4], {"train": train_rows, "val": max(train_rows // 8, 4), "test": rows})
        self.data = Dataset(ARITHMETIC, problems, Wording(), model.tokenizer)
        self.test = self.data.take(test := self.data.rows("test"))
        with fresh_work(model, max_tokens) as work:
            plain = run_clean(work, self.data, ["last"], self.layers)
            self.prompts, self.clean = self.test.prompts, [plain.answers.tokens[row] for row in test]
            try:
                self.direction = directions.magnitude(work, plain, Ridge())
            except Unavailable:  # random weights give no numbers to fit a probe to
                self.direction = directions.random(model.d_model, plain, 0)
            self.boost, self.closing = directions.oracle(work, plain, 0)[0], closing_token(work, plain)

    def capture(self) -> Workload:
        at = ["a.last", "b.last", "last"]
        prompts = Wording().prompts(draw_problems("add", [4], {"train": 2 * self.rows}), self.model.tokenizer)
        batches, places = self._ids(prompts).split(self.rows), [prompts[0].index(name) for name in at]

        def ours() -> list[torch.Tensor]:
            with fresh_work(self.model, self.max_tokens) as work:
                shards = work.read("", prompts, at, self.layers).shards
                states = np.concatenate([work.store.part(key, "activations", 0) for key, _ in shards], axis=2)
            order = np.argsort(np.concatenate([shard for _, shard in shards]))
            return [torch.from_numpy(states).permute(2, 0, 1, 3)[order]]

        def theirs(peer: Peer, _: list[int]) -> list[torch.Tensor]:
            return [torch.cat([peer.capture(batch, places) for batch in batches])]

        return Workload("capture", 1, ours, theirs, [0], about=f"{len(prompts)} rows")

    def patching(self) -> Workload:
        return self._patching("patching", max(self.rows // 2, 1), self.layer_step)

    def whole(self) -> Workload:
        """A grid that is small enough for the peers to run every cell."""
        return self._patching("whole", max(self.rows // 16, 1), -(-len(self.layers) // 2))

    def _patching(self, name: str, rows: int, layer_step: int) -> Workload:
        prompts, (donors, positions) = self.prompts[:rows], papers_patches(self.test.take(range(rows)))
        layers = self.layers[(layer_step - 1) // 2 :: layer_step]
        grid = [(layer, prompts[0].index(at)) for layer in layers for at in positions]

        def ours() -> list[list[tuple[int, ...]]]:
            with fresh_work(self.model, self.max_tokens) as work:
                return patch_grid(work, prompts, donors, layers, positions)

        return Workload(
            name,
            len(grid),
            ours,
            lambda peer, cells: peer.patch(self._ids(prompts), self._ids(donors), [grid[cell] for cell in cells]),
            [depth * len(positions) + k for k, depth in enumerate(_spread(len(layers), len(positions)))],
            self.clean[:rows],
            f"{rows} rows, {len(layers)} layers x {len(positions)} positions",
        )

    def steering(self) -> Workload:
        # The weakest strength that changes enough answers: a stronger one would only lengthen the peers' batches.
        for relative in RELATIVE_STRENGTHS:
            trials = [Trial(self.direction, k, WINDOW, relative, "relative") for k in self.direction.starts(WINDOW)]
            if changed_share(self._sweep(trials[1::4]), self.clean) >= LEAST_CHANGED + 0.05:
                break
        arms = [(), *(trial.arm(()) for trial in trials)]
        windows = [{edit.site.layer: edit.values for edit in arm if isinstance(edit, Add)} for arm in arms[1:]]
        return Workload(
            "steering",
            len(windows),
            lambda: self._sweep(trials),
            lambda peer, cells: peer.steer(self._ids(self.prompts), [windows[cell] for cell in cells]),
            sorted(set(_spread(len(windows), 6))),
            self.clean,
            f"{self.rows} rows, {self.direction.name} direction at {relative:g} x norm, windows of {WINDOW}",
            lambda: self.model.generate(self.test.problems, arms, max_tokens=self.max_tokens)[1:],
        )

    def oracle(self) -> Workload:
        targets = [[*prompt.answer_ids, self.closing] for prompt in self.prompts]
        trials = [Trial(self.boost, self.layers[-1], 1, strength, "absolute") for strength in ORACLE_STRENGTHS]
        return Workload(
            "oracle",
            len(trials),
            lambda: self._sweep(trials),
            lambda peer, cells: peer.oracle(self._ids(self.prompts), targets, [ORACLE_STRENGTHS[c] for c in cells]),
            _spread(len(trials), 4),
            self.clean,
            f"{self.rows} rows",
        )

    def pairs(self) -> tuple[Dataset, Dataset, list[int]]:
        """Half of the rows, the other half as their donors, and the tokens of the ten digits."""
        half = max(self.rows // 2, 1)
        digits = [self.model.tokenizer(str(digit), add_special_tokens=False)["input_ids"][-1] for digit in range(10)]
        return self.test.take(range(half)), self.test.take(range(self.rows - half, self.rows)), digits

    def heads(self) -> Workload:
        """Every head in turn, at the answer's first step."""
        model, (own, donors, digits) = self.model, self.pairs()
        grid = [(layer, head) for layer in self.layers for head in range(model.config.num_attention_heads)]

        def ours() -> torch.Tensor:
            lent = model.activations(donors.problems, [f"{layer}.head" for layer in self.layers])
            arms = [Replace(f"{layer}.head[{head}]", lent[f"{layer}.head"][:, head]) for layer, head in grid]
            return model.logits(own.problems, arms, tokens=digits)

        def theirs(peer: Peer, cells: list[int]) -> list[torch.Tensor]:
            found = peer.heads(self._ids(own.prompts), self._ids(donors.prompts), [grid[cell] for cell in cells])
            return [logits[:, digits] for logits in found]

        clean = model.logits(own.problems, tokens=digits)[0]
        return Workload("heads", len(grid), ours, theirs, _spread(len(grid), 6), clean, f"{len(own)} pairs")

    def _ids(self, prompts: list[Prompt]) -> torch.Tensor:
        return torch.tensor([prompt.ids for prompt in prompts], device=self.model.network.device)

    def _sweep(self, trials: list[Trial]) -> list[list[tuple[int, ...]]]:
        """The sweep that `steer` runs, which has the plain arm beside the trials."""
        with fresh_work(self.model, self.max_tokens) as work:
            outcomes = try_out(Sweep(work, self.data, "test"), "", trials)
        return [outcomes[trial].edited.tokens for trial in trials]


def agrees(ours: Any, theirs: Any) -> list[bool]:
    """For each row. Tokens must be the same, and vectors the same to within float32's rounding through a model."""
    if isinstance(ours, torch.Tensor):
        gap = (ours - theirs.float().cpu()).norm(dim=-1) / ours.norm(dim=-1)
        return (gap.reshape(len(gap), -1).amax(dim=1) < (1e-4 if ours.ndim == 2 else 1e-3)).tolist()
    return [tuple(mine) == tuple(other) for mine, other in zip(ours, theirs, strict=True)]


def changed_share(cells: Sequence[Any], clean: Any) -> float:
    return 1 - float(np.mean([agrees(cell, clean) for cell in cells]))


def _spread(size: int, count: int) -> list[int]:
    return [(2 * k + 1) * size // (2 * count) for k in range(count)]
