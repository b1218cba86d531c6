"""Edge attribution patching: a first-order estimate, for every edge at once, of what patching it would do to a score.

The method is that of Syed et al. (arXiv 2310.10348), with the integrated gradients of Hanna et al. (arXiv 2403.17806).
The model's forward pass is not split by head, because the gradient at a head's own input follows from that at its
query, key or value.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from numlever.engine.attribution import score_gradients
from numlever.engine.edges.batch import PairBatch, PassRecord, in_batches
from numlever.engine.edges.graph import EdgeGraph, Sublayer
from numlever.engine.edges.weights import gate_gradients, has_gates, input_gradients
from numlever.engine.gradients import frozen
from numlever.engine.layouts import VECTORS
from numlever.engine.norms import Norm, widened
from numlever.engine.projections import Projection, projection_of
from numlever.engine.relevance import PLAIN, AttributionMethod
from numlever.engine.runner import Runner, Score
from numlever.engine.sites import Site, block_input, with_input
from numlever.tasks import Prompt

GATES = "gates"  # This part stands for the whole output of a projection that makes queries and gates.


@dataclass(frozen=True)
class EdgeAttributions:
    """Each edge's attribution, summed over the pairs whose gradient is finite."""

    totals: Tensor  # This is (tokens, edges), or (2, edges) for all the earlier tokens and the last one.
    pairs: float  # A pair counts in part if only some of its gradients are finite.


def edge_attributions(
    model: Runner,
    graph: EdgeGraph,
    prompts: Sequence[Prompt],
    donors: Sequence[Prompt],
    score: Score,
    method: AttributionMethod = PLAIN,
    by_token_from: int | None = None,
) -> EdgeAttributions:
    """Returns (the sender's corrupted output − its clean one) · the gradient at the receiver's input, for every edge.

    Args:
        model: The model.
        graph: Its edges.
        prompts: The clean prompts.
        donors: The corrupted prompts, each as long as its clean one.
        score: The score of the logits after each prompt.
        method: The gradients to take.
        by_token_from: For prompts of one length, each token from this one on gets a total of its own. No pair may
            differ earlier. By default only the last token does.
    """
    totals = torch.zeros(2 if by_token_from is None else len(prompts[0]) - by_token_from, len(graph))
    finite_pairs = 0.0
    gradients = method.gradients

    def run(rows: np.ndarray, batch: PairBatch) -> None:
        nonlocal finite_pairs
        ranking = _BatchRanking(batch, partial(score, rows), method, by_token=by_token_from is not None)
        for corrupted_share in np.arange(gradients) / gradients:
            ranking.add_gradient(float(corrupted_share))
        batch_totals = ranking.totals[-len(totals) :].cpu()
        totals[-len(batch_totals) :] += batch_totals / gradients
        finite_pairs += float(ranking.finite_pairs) / gradients

    with frozen(model):
        in_batches(model, graph, prompts, donors, run)
    return EdgeAttributions(totals, finite_pairs)


class _BatchRanking:
    """Adds up one batch's attributions, a gradient at a time. The first must be that of the clean run."""

    def __init__(
        self, batch: PairBatch, score: Callable[[Tensor], Tensor], method: AttributionMethod, by_token: bool
    ) -> None:
        self.batch = batch
        self.graph = batch.graph
        self.score = score
        self.method = method
        self.by_token = by_token
        with batch.model.network.running():
            self.corrupted = batch.record(batch.corrupted_ids)
        self.clean_stream: Tensor | None = None
        self.differences = torch.empty(0)  # These are the corrupted outputs less the clean: (senders, tokens, rows, d).
        self.totals = torch.zeros(batch.clean_ids.shape[1] if by_token else 2, len(self.graph), device=batch.device)
        self.finite_pairs = torch.zeros((), device=batch.device)

    def add_gradient(self, corrupted_share: float) -> None:
        """Adds the attributions under the gradient at that share of the way to the corrupted embeddings."""
        run, gradients = self._gradients(corrupted_share)
        with torch.no_grad():
            if not corrupted_share:
                self.differences = self._differences(run)
            # NaN reaches the first layer from anywhere, and stays in its own row.
            is_finite = gradients[self.batch.first_stream].flatten(1).isfinite().all(dim=1).to(self.batch.device)
            self.finite_pairs += is_finite.sum()
            for edges, at_receivers in self._at_receivers(run, gradients, is_finite):
                self._add(edges, at_receivers.to(self.differences))

    def _gradients(self, corrupted_share: float) -> tuple[PassRecord, dict[Site, Tensor]]:
        """Runs one pass, and returns the gradients at the first and last streams and where each receiver begins."""
        batch = self.batch
        run = PassRecord()
        watched: dict[Site, Tensor] = {}

        def visit(site: Site, hidden: Tensor) -> Tensor:
            if site == batch.first_stream:
                if self.clean_stream is None:
                    self.clean_stream = hidden
                hidden = self.clean_stream.lerp(self.corrupted.streams[site], corrupted_share).requires_grad_()
                run.streams[site] = hidden.detach()
            if site.is_inner or site in (batch.first_stream, batch.last_stream):
                watched[site] = hidden
            return hidden

        def watch_input(site: Site, module: nn.Module, args: Any, kwargs: Any) -> Any:
            watched[site] = block_input(args, kwargs).clone()  # Only this module reads the copy.
            return with_input(watched[site], args, kwargs)

        def watch_gates(layer: int, module: nn.Module, inputs: Any, output: Tensor) -> None:
            watched[Site(layer, GATES)] = output

        sublayers = self.graph.sublayers
        vectors = [Site(sublayer.site.layer, part) for sublayer in sublayers if sublayer.has_heads for part in VECTORS]
        skipped = batch.blocks_below(self.graph.layers[0], self.corrupted) if corrupted_share else {}
        with self.method.rules(batch.model.network), ExitStack() as hooks:
            hooks.enter_context(batch.recording_into(run, sublayers))
            for sublayer in sublayers:
                if not sublayer.has_heads:
                    hook = partial(watch_input, sublayer.site)
                    hooks.enter_context(sublayer.entry.register_forward_pre_hook(hook, with_kwargs=True, prepend=True))
                elif has_gates(queries := self._projection(sublayer, "query")):
                    hooks.enter_context(queries.module.register_forward_hook(partial(watch_gates, sublayer.site.layer)))
            logits = batch.forward(batch.clean_ids, visit, vectors, skipped)
        return run, dict(zip(watched, score_gradients(self.score, logits, list(watched.values())), strict=True))

    def _differences(self, clean: PassRecord) -> Tensor:
        embedding = self.batch.embedding_difference(self.corrupted, clean)
        differences = embedding.new_empty(len(self.graph.sender_names), *embedding.shape[1:])
        differences[:1] = embedding
        for sublayer in self.graph.sublayers:
            senders = sublayer.senders
            units = np.arange(len(senders))
            differences[senders.start : senders.stop] = self.batch.difference(sublayer, units, self.corrupted, clean)
        return differences

    def _at_receivers(
        self, run: PassRecord, gradients: dict[Site, Tensor], is_finite: Tensor
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yields the edges of a few receivers at a time, with the gradients (receivers, tokens, rows, d) of those."""
        rows, tokens = self.batch.clean_ids.shape

        def by_unit(site: Site, like: Tensor, units: int = 1) -> Tensor:
            gradient = gradients[site].reshape(rows, tokens, units, -1).to(widened(like[:0]))
            return gradient.where(is_finite.to(gradient.device).view(-1, 1, 1, 1), 0).permute(2, 1, 0, 3).contiguous()

        for sublayer in self.graph.sublayers:
            stream = run.inputs[sublayer].transpose(0, 1).contiguous()
            norm = Norm.of(sublayer.norm, stream) if sublayer.norm else None
            through_norm = (
                partial(norm.backward_, stream, constant_divisor=self.method.relp) if norm else lambda same: same
            )
            if not sublayer.has_heads:
                yield sublayer.edges, through_norm(by_unit(sublayer.site, stream))
                continue
            normalised = sublayer.norm.forward(stream) if sublayer.norm else stream
            for part in VECTORS:
                at_vectors = by_unit(Site(sublayer.site.layer, part), stream, len(sublayer.senders))
                projection = self._projection(sublayer, part)
                at_entry = input_gradients(projection, normalised, at_vectors, self.method.relp)
                if has_gates(projection):
                    at_gates = by_unit(Site(sublayer.site.layer, GATES), stream, 2 * len(sublayer.senders))[1::2]
                    at_entry += gate_gradients(projection, normalised, at_gates)
                yield sublayer.edges_into(sublayer.receivers_of(part)), through_norm(at_entry)
        yield self.graph.logit_edges, by_unit(self.batch.last_stream, gradients[self.batch.last_stream])

    def _projection(self, sublayer: Sublayer, part: str) -> Projection:
        return projection_of(self.batch.model.network.blocks[sublayer.site.layer], part)

    def _add(self, edges: slice, gradients: Tensor) -> None:
        """Adds the product of each receiver's gradient with the difference of each sender that it reads."""
        batch = self.batch
        differences = self.differences[: (edges.stop - edges.start) // len(gradients)]
        if self.by_token:
            products = gradients.flatten(2).transpose(0, 1) @ differences.flatten(2).permute(1, 2, 0)
            self.totals[:, edges] += products.flatten(1)
            return
        at_last = slice(None), batch.last_tokens, batch.rows
        last = gradients[at_last].flatten(1) @ differences[at_last].flatten(1).T
        everywhere = gradients.flatten(1) @ differences.flatten(1).T
        self.totals[:, edges] += torch.stack([everywhere - last, last]).flatten(1)
