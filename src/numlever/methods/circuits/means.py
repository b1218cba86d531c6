"""The mean activations at which a mean ablation holds heads, MLPs and neurons (Wang et al., arXiv 2211.00593)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from numlever.engine import StopRule
from numlever.engine.edits import Edit
from numlever.engine.positions import Positions
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.methods.circuits.component_patching import COMPONENT_KINDS, Patch, select_units
from numlever.methods.work import UNIT_BYTES, Work
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt


@dataclass(frozen=True, eq=False)
class MeanAblation(Edit):
    """Holds a site at `means[k]` on the k-th token that the edit reaches, and at the last of them from there on."""

    means: Tensor = field(repr=False)  # (steps, ...)
    prompt_length: int | None = None  # the only length that the means suit, if each position has its own

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        return self.means[steps.clamp(max=len(self.means) - 1)].to(old)

    @property
    def depends_on_rows(self) -> bool:
        return super().depends_on_rows or self.prompt_length is not None

    def prepared(self, prompts: Sequence[Prompt]) -> Self:
        if self.prompt_length and (
            other_lengths := {prompt.prompt_length for prompt in prompts} - {self.prompt_length}
        ):
            raise NumleverError(
                f"The circuit has a mean for each of {self.prompt_length} positions, and a prompt has "
                f"{min(other_lengths)} tokens. Measure means for these prompts with circuit.with_means."
            )
        return super().prepared(prompts)


@dataclass(frozen=True, eq=False)
class Means:
    """The mean activations of whole layers of components, so that a circuit and its controls get the same kind.

    Attributes:
        values: By a site's name, such as "9.head", its means (steps, ...) as `MeanAblation` takes them.
        at: The tokens at which they were measured, and at which an ablation acts.
        source: The prompts that they come from, in words that follow "over".
        prompt_length: The length of those prompts, if each position has a mean of its own.
    """

    values: Arrays = field(repr=False)
    at: str
    source: str
    prompt_length: int | None = None

    def ablation(self, patch: Patch) -> tuple[MeanAblation, ...]:
        """Returns the edits that hold the patch's components at their means."""
        edits = []
        for site in patch:
            if str(site.whole) not in self.values:
                raise NumleverError(f"The circuit has no means for {site.whole}. Measure them with circuit.with_means.")
            means = select_units(site, torch.from_numpy(self.values[str(site.whole)]))
            edits.append(MeanAblation(site, means, self.prompt_length, at=self.at))
        return tuple(edits)

    @property
    def description(self) -> str:
        """Words that follow "held", and say where and at which means."""
        where = {"all": "at every token", "answer": "from the last prompt token on"}.get(self.at, f"at {self.at}")
        which = "each position's mean" if self.prompt_length else "their mean"
        return f"{where} at {which} over {self.source}"


def measure_means(
    work: Work | Model,
    prompts: Sequence[Prompt],
    at: str,
    source: str,
    kinds: Sequence[str] = COMPONENT_KINDS,
    layers: Sequence[int] | None = None,
    by_token: bool = False,
) -> Means:
    """Measures the components' means over the prompts, with their answers teacher-forced.

    Args:
        work: Runs and stores the units of work. Given a bare model, nothing is stored.
        prompts: The prompts, which are not to be those on which the ablation is tested.
        at: A named position; "answer", for one mean over the last prompt token and the answer's; or "all", for one
            mean over every token but the first. That is an attention sink with huge activations, so it has its own.
        source: Words for the prompts, for `Means.source`.
        kinds: The kinds of component to measure.
        layers: The layers to measure, or None for all.
        by_token: With "all", whether each position gets a mean of its own. The prompts must then have one length.
    """
    lengths = sorted({prompt.prompt_length for prompt in prompts})
    if not (isinstance(at, str) and (Positions(at).is_span or Positions(at).is_single)):
        raise NumleverError(f"Means cannot be measured at {at!r:.60}. Give 'answer', 'all' or one position's name.")
    if by_token and at != "all":
        raise NumleverError("by_token gives a mean for every position, so it needs at='all'.")
    if by_token and len(lengths) > 1:
        raise NumleverError(
            f"A mean for each position needs prompts of one length, and these have {lengths[0]} to {lengths[-1]} "
            "tokens. Leave by_token out."
        )
    model = work.model if isinstance(work, Work) else work
    sites = [site for kind in kinds for site in model.parts.having(kind) if not layers or site.layer in layers]
    token_bytes = 4 * sum(prod(model.parts.shape(site)) for site in sites)
    steps = max(int(_steps(prompt, at, by_token).max()) for prompt in prompts) + 1
    totals: Arrays = {}
    for block in _blocks(prompts, at, int(UNIT_BYTES // max(token_bytes, 1))):
        job = _SumActivations(block, sites, at, by_token, steps)
        block_sums = work.get(job) if isinstance(work, Work) else job.sums(model)
        totals = {name: totals.get(name, 0) + values for name, values in block_sums.items()}
    counts = totals.pop("tokens")
    values = {name: (total.T / counts).T.astype(np.float32) for name, total in totals.items()}
    return Means(values, at, source, lengths[0] if by_token else None)


def _tokens(prompt: Prompt, at: str) -> np.ndarray:
    """Returns the indices of the tokens that count towards the means."""
    if at == "all":
        return np.arange(len(prompt) + len(prompt.answer_ids))
    return Positions(at).places([prompt])[0]


def _steps(prompt: Prompt, at: str, by_token: bool) -> np.ndarray:
    """Returns which of a site's means each of those tokens counts towards."""
    tokens = _tokens(prompt, at)
    if by_token:
        return tokens
    return np.minimum(tokens, 1) if at == "all" else np.zeros_like(tokens)


def _blocks(prompts: Sequence[Prompt], at: str, most_tokens: int) -> Iterator[list[Prompt]]:
    """Yields the prompts in blocks of like length, of which at most so many tokens are read unless one has more."""
    block: list[Prompt] = []
    for prompt in sorted(prompts, key=lambda prompt: len(_tokens(prompt, at))):
        if block and (len(block) + 1) * len(_tokens(prompt, at)) > most_tokens:
            yield block
            block = []
        block.append(prompt)
    yield block


@dataclass(frozen=True)
class _SumActivations:
    """A unit of work that sums each site's activations (steps, ...), and counts the `tokens` (steps,) in each sum."""

    prompts: Sequence[Prompt]
    sites: Sequence[Site]
    at: str
    by_token: bool
    steps: int

    def key(self, context: str) -> str:
        rows = [(prompt.ids, prompt.answer_ids, _tokens(prompt, self.at).tolist()) for prompt in self.prompts]
        return digest("means", context, rows, list(map(str, self.sites)), self.at, self.by_token, self.steps)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        return self.sums(model)

    def sums(self, model: Model) -> Arrays:
        tokens_by_row = [_tokens(prompt, self.at) for prompt in self.prompts]
        places = np.full((len(self.prompts), max(map(len, tokens_by_row))), -1)
        for row, tokens in enumerate(tokens_by_row):
            places[row, : len(tokens)] = tokens
        steps = np.concatenate([_steps(prompt, self.at, self.by_token) for prompt in self.prompts])
        sums = {"tokens": np.bincount(steps, minlength=self.steps)}
        reader = model.reading(self.prompts, places, self.sites)
        for site in self.sites:
            activations = reader.shaped(site)[0].transpose(0, 1)[torch.from_numpy(places >= 0)].double()
            total = activations.new_zeros(self.steps, *activations.shape[1:])
            sums[str(site)] = total.index_add_(0, torch.from_numpy(steps), activations).numpy()
        return sums
