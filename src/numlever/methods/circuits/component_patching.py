"""Activation patching of sets of heads, MLPs or neurons, from each pair's donor into its clean run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import torch

from numlever.engine import Replace, StopRule
from numlever.engine.sites import Site
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.patching import gap_closed
from numlever.methods.stats import mean
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

UNIT_VERSION = 3  # Raise it whenever a change to patching or attribution could change a stored unit.
COMPONENT_KINDS = ("head", "mlp", "neuron")
PAIRS_IN_A_UNIT = 48

Patch = tuple[Site, ...]  # components that are taken from the donor together


@dataclass(frozen=True)
class Scores:
    """The scores (pairs,) of the clean and the donors' runs, and those (patches, pairs) of the patched runs."""

    clean: np.ndarray
    donor: np.ndarray
    scores: np.ndarray

    def take(self, patches: slice) -> Self:
        """Returns the outcomes of some of the patches."""
        return replace(self, scores=self.scores[patches])

    def restored(self, index: int) -> Estimate:
        """Returns the share of the gap that one patch restores."""
        return gap_closed(self.scores[index], self.clean, self.donor)

    @property
    def gap(self) -> Estimate:
        """The donors' mean score less that of the clean runs."""
        return mean(self.donor - self.clean)


@dataclass(frozen=True)
class PatchScores(Scores):
    """The scores, and which token wins (patches, pairs) in the patched runs."""

    flips: np.ndarray  # whether the donor's token wins
    stays: np.ndarray  # whether the problem's token still wins

    def take(self, patches: slice) -> Self:
        return replace(super().take(patches), flips=self.flips[patches], stays=self.stays[patches])


def patch_each(
    work: Work,
    pairs: CounterfactualPairs,
    patches: Sequence[Patch],
    shuffled: bool = False,
    tokens: Sequence[int] | None = None,
) -> PatchScores:
    """Runs each patch on each pair. If `shuffled`, a pair gets the activations of another pair's donor.

    Where the pairs are patched at all tokens, `tokens` may confine each patch to the token of that index.
    """
    blocks = pairs.blocks(PAIRS_IN_A_UNIT)
    source_of_pair = _shuffled_sources(pairs) if shuffled else np.arange(len(pairs))
    block_results = []
    with work.track("Patching components", len(pairs)) as advance:
        donor_runs = [work.get(_ReadDonors(block.donor_prompts, pairs.at)) for block in blocks]
        site_names = {str(site.whole) for patch in patches for site in patch} & donor_runs[0].keys()
        activations = {name: np.concatenate([run[name] for run in donor_runs]) for name in site_names}
        for first, block, donor_run in zip(range(0, len(pairs), PAIRS_IN_A_UNIT), blocks, donor_runs, strict=True):
            sources = source_of_pair[first : first + len(block)]
            donor_activations = {name: values[sources] for name, values in activations.items()}
            donor_activations["output"] = donor_run["output"]
            source_prompts = [pairs.items[source].donor_prompt for source in sources]
            block_results.append(work.get(_PatchBlock(block, source_prompts, donor_activations, patches, tokens)))
            advance(len(block))
    scores = np.hstack([result["scores"] for result in block_results])
    patched_tokens = np.hstack([result["tokens"] for result in block_results])[2:]
    return PatchScores(
        clean=scores[1],
        donor=scores[0],
        scores=scores[2:],
        flips=patched_tokens == [prompt.answer_ids[0] for prompt in pairs.donor_prompts],
        stays=patched_tokens == [prompt.answer_ids[0] for prompt in pairs.prompts],
    )


def select_units(site: Site, whole: torch.Tensor) -> torch.Tensor:
    """Returns the activations of a site's heads or neurons, from those (rows, ...) of all in its layer."""
    if site.units is None:
        return whole
    rows = torch.arange(len(whole))
    return whole[:, None][site.among(rows, torch.zeros_like(rows))]


def _shuffled_sources(pairs: CounterfactualPairs) -> np.ndarray:
    """Returns another pair for each pair. For a patch at all tokens it is one of the same length, if there is any."""
    lengths = np.array([len(prompt) if pairs.at == "all" else 0 for prompt in pairs.prompts])
    sources = np.arange(len(pairs))
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        sources[alike] = alike[_random_cycle(len(alike))]
    return sources


def _random_cycle(count: int) -> np.ndarray:
    """Returns a fixed random permutation that is one cycle, so that no index stays in its place."""
    order = np.random.default_rng(0).permutation(count)
    return np.roll(order, 1)[np.argsort(order)]


@dataclass(frozen=True)
class _ReadDonors:
    """A unit of work that reads all the donors' components at `at`, and their last block's `output` at the last token.

    One such unit serves every round of patching. The components at all tokens are too large to store, so for "all" it
    gives only the output.
    """

    donors: Sequence[Prompt]
    at: str

    def key(self, context: str) -> str:
        rows = [(donor.ids, None if self.at == "all" else donor.index(self.at)) for donor in self.donors]
        return digest("donors", context, rows)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        last_block = Site(model.n_layers - 1)
        if self.at == "all":
            return {"output": model.read(self.donors, ["last"], [last_block])[0, 0, 0].numpy()}
        sites = [site for kind in COMPONENT_KINDS for site in model.parts.having(kind)]
        reader = model.reading(self.donors, list(dict.fromkeys([self.at, "last"])), [last_block, *sites])
        activations = {str(site): reader.shaped(site)[0, 0].numpy() for site in sites}
        return activations | {"output": reader.shaped(last_block)[0, -1].numpy()}


@dataclass(frozen=True)
class _PatchBlock:
    """A unit of work that gives the scores and winning tokens of the donors' run, the clean run, and each patch."""

    pairs: CounterfactualPairs
    sources: Sequence[Prompt]  # the donors that the patched activations come from
    donor_activations: Arrays  # as `_ReadDonors` gives them
    patches: Sequence[Patch]
    tokens: Sequence[int] | None  # as `patch_each` takes them

    def key(self, context: str) -> str:
        site_names = [list(map(str, patch)) for patch in self.patches]
        source_ids = [source.ids for source in self.sources]
        return digest("components", UNIT_VERSION, context, self.pairs.key(), source_ids, site_names, self.tokens)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        pairs = self.pairs
        donor_activations = {name: torch.tensor(values) for name, values in self.donor_activations.items()}
        if pairs.at == "all":
            donor_activations |= self._read_all_tokens(model)

        @cache
        def edits_of(site: Site, token: int | None) -> tuple[Replace, ...]:
            whole = donor_activations[str(site.whole)]
            if pairs.at != "all":
                return (Replace(site, select_units(site, whole), at=pairs.at),)
            is_patched = self._patched_tokens(token)
            tokens_by_row = [np.flatnonzero(row).tolist() for row in is_patched]
            values = select_units(site, whole[torch.from_numpy(is_patched)])
            return (Replace(site, values, at=tokens_by_row),) if len(values) else ()

        def score_and_token(runs: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
            return torch.stack([pairs.score(runs % len(pairs), logits).float(), logits.argmax(dim=1).float()], 1)

        tokens: Sequence[int | None] = [None] * len(self.patches) if self.tokens is None else self.tokens
        placed_patches = zip(self.patches, tokens, strict=True)
        arms = [(), *(sum((edits_of(site, token) for site in patch), ()) for patch, token in placed_patches)]
        arm_outputs = model.read(pairs.prompts, ["last"], [Site(model.n_layers - 1)], arms)[:, 0, 0]
        outputs = torch.cat([donor_activations["output"][None], arm_outputs])
        results = model.unembed(outputs.flatten(0, 1), score_and_token).view(len(outputs), -1, 2).numpy()
        return {"scores": results[..., 0], "tokens": results[..., 1].astype(int)}

    def _patched_tokens(self, token: int | None) -> np.ndarray:
        """Returns a mask (rows, tokens) of all tokens, or of one, from where a prompt and its source first differ.

        Before that a patch would change nothing, and the arms can share the clean run.
        """
        mask = np.zeros((len(self.sources), max(map(len, self.sources))), dtype=bool)
        for row, (prompt, source) in enumerate(zip(self.pairs.prompts, self.sources, strict=True)):
            mask[row, : len(prompt)] = np.logical_or.accumulate(np.array(prompt.ids) != source.ids)
        return mask if token is None else mask & (np.arange(mask.shape[1]) == token)

    def _read_all_tokens(self, model: Model) -> dict[str, torch.Tensor]:
        """Returns the sources' activations (rows, tokens, ...) at each site that is patched."""
        sites = list(dict.fromkeys(site.whole for patch in self.patches for site in patch))
        if not sites:
            return {}
        lengths = np.array([[len(source)] for source in self.sources])
        tokens = np.arange(lengths.max())
        reader = model.reading(self.sources, np.where(tokens < lengths, tokens, -1), sites)
        return {str(site): reader.shaped(site)[0].transpose(0, 1) for site in sites}
