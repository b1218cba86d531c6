"""Runs circuits of edges, and patches edges (path patching), in the model's own forward pass."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from numlever.engine.batching import is_out_of_memory
from numlever.engine.edges.batch import PairBatch, PassRecord, in_batches
from numlever.engine.edges.graph import EdgeGraph, Sublayer, consecutive
from numlever.engine.edges.weights import has_gates, head_gates, head_vectors
from numlever.engine.layouts import VECTORS
from numlever.engine.norms import widened
from numlever.engine.projections import projection_of
from numlever.engine.runner import Runner, Score
from numlever.engine.sites import Site, Visit, block_input, unchanged, with_input
from numlever.engine.transfers import sent
from numlever.errors import NumleverError
from numlever.tasks import Prompt

_graphs: WeakKeyDictionary[Runner, dict[range, EdgeGraph]] = WeakKeyDictionary()


def edge_scores(
    model: Runner,
    graph: EdgeGraph,
    prompts: Sequence[Prompt],
    donors: Sequence[Prompt],
    score: Score,
    circuits: Sequence[np.ndarray] = (),
    patches: Sequence[np.ndarray] = (),
) -> Tensor:
    """Returns the scores (runs, rows, ...) of the clean run, the corrupted run, each circuit and each patch.

    Args:
        model: The model.
        graph: Its edges.
        prompts: The clean prompts.
        donors: The corrupted prompts, each as long as its clean one.
        score: What is kept of the logits after each prompt.
        circuits: Masks of the edges that stay. Every other edge carries the corrupted run's activations.
        patches: Arrays of edges into one sublayer, which alone carry the corrupted run's activations.
    """
    scores: dict[int, Tensor] = {}

    def run(rows: np.ndarray, batch: PairBatch) -> None:
        runs = EdgeRuns(batch)
        kept = [score(rows, widened(recording.logits)) for recording in (runs.clean, runs.corrupted)]
        kept += [score(rows, widened(runs.circuit(circuit))) for circuit in circuits]
        kept += [score(rows, widened(runs.path_patch(edges))) for edges in patches]
        scores.update(zip(rows.tolist(), torch.stack(kept, dim=1).cpu(), strict=True))

    with model.network.running():
        in_batches(model, graph, prompts, donors, run)
    return torch.stack([scores[row] for row in range(len(prompts))], dim=1)


def edge_graph(model: Runner, layers: Sequence[int] | None = None) -> EdgeGraph:
    """Returns the graph of these layers, once one pair of prompts has shown that all its edges give the clean run."""
    by_layers = _graphs.setdefault(model, {})
    span = consecutive(layers, model.n_layers)
    if span in by_layers:
        return by_layers[span]
    graph = EdgeGraph(model, span)
    # The tokens lie far apart, since the first ids are often reserved ones, which a model can hardly tell apart.
    first, *others = (model.config.vocab_size * sixteenths // 16 for sixteenths in range(1, 8))
    pair = [Prompt((first, *others[:3]))], [Prompt((first, *others[3:]))]
    try:
        clean, corrupted, whole = edge_scores(
            model, graph, *pair, lambda _, logits: logits, [np.ones(len(graph), bool)]
        )
        tolerance = 1e-2 if model.dtype in (torch.float32, torch.float64) else 0.25
        adds_up = (whole - clean).norm() <= tolerance * (corrupted - clean).norm()
    except (RuntimeError, TypeError, ValueError, LookupError) as error:  # A family's code can fail in many ways.
        if is_out_of_memory(error):
            raise
        adds_up = False
    if not adds_up:
        raise NumleverError(
            f"In {model.parts.name}, more passes from block to block than the sum of the embedding, heads and MLPs "
            "into queries, keys, values and MLPs, so edges cannot describe it. Run circuit without --edges."
        )
    by_layers[span] = graph
    return graph


class EdgeRuns:
    """One batch's clean and corrupted runs, from which any number of circuits and path patches are run."""

    def __init__(self, batch: PairBatch) -> None:
        self.batch = batch
        self.graph = batch.graph
        self.clean = batch.record(batch.clean_ids)
        self.corrupted = batch.record(batch.corrupted_ids)

    def circuit(self, is_kept: np.ndarray) -> Tensor:
        """Returns the logits of a circuit.

        This is the corrupted run, in which each receiver also gets what its senders in the circuit now write beyond
        their corrupted outputs. A sublayer that the circuit does not reach would repeat that run, and is skipped.
        """
        batch = self.batch
        graph = self.graph
        edges = _edges_that_matter(graph, is_kept)
        if not len(edges):
            return self.corrupted.logits
        this_run = PassRecord(streams=self.clean.streams)
        change = _InputChange(batch, edges, this_run, self.corrupted)

        def reset_stream(site: Site, hidden: Tensor) -> Tensor:
            return self.corrupted.streams[site] if site.reaches <= batch.last_stream.reaches else hidden

        skipped = {sublayer.entry: self.corrupted.returned[sublayer.entry] for sublayer in graph.sublayers}
        skipped |= batch.blocks_below(graph.layers.stop, self.corrupted)
        for sublayer in change.sublayers:
            del skipped[sublayer.entry]
            skipped.pop(batch.model.network.blocks[sublayer.site.layer], None)
        with batch.recording_into(this_run, change.sublayers):
            return self._forward(batch.corrupted_ids, self.corrupted, change, skipped, reset_stream)

    def path_patch(self, edges: np.ndarray) -> Tensor:
        """Returns the logits of the clean run in which some edges into one sublayer carry the corrupted run's."""
        graph = self.graph
        change = _InputChange(self.batch, edges, self.corrupted, self.clean)
        layers = (sublayer.site.layer for sublayer in graph.sublayers if change.receivers[0] in sublayer.receivers)
        skipped = self.batch.blocks_below(next(layers, graph.layers.stop), self.clean)
        return self._forward(self.batch.clean_ids, self.clean, change, skipped)

    def _forward(
        self,
        ids: Tensor,
        base: PassRecord,
        change: "_InputChange",
        skipped: Mapping[nn.Module, Any],
        visit_stream: Visit = unchanged,
    ) -> Tensor:
        """Returns the logits of a pass in which the change's receivers read their input in `base`, plus that change."""
        batch = self.batch
        blocks = batch.model.network.blocks
        receivers = change.receivers
        logits_receiver = len(self.graph.receiver_names) - 1
        fed_heads: dict[Site, tuple[Sublayer, np.ndarray]] = {}

        def changed(stream: Tensor, fed_receivers: np.ndarray, norm: nn.Module | None = None) -> Tensor:
            inputs = (change(fed_receivers).to(stream.device) + stream.transpose(0, 1)).to(stream.dtype)
            return inputs if norm is None else norm.forward(inputs)

        def feed_whole(sublayer: Sublayer, module: nn.Module, args: Any, kwargs: Any) -> Any:
            inputs = changed(base.inputs[sublayer], np.array(sublayer.receivers), sublayer.norm)[0].transpose(0, 1)
            return with_input(inputs.reshape(block_input(args, kwargs).shape).contiguous(), args, kwargs)

        def feed_heads(site: Site, project: Callable[..., Tensor], hidden: Tensor) -> Tensor:
            sublayer, fed_receivers = fed_heads[site]
            heads = fed_receivers - sublayer.receivers_of(site.part).start
            inputs = changed(base.inputs[sublayer], fed_receivers, sublayer.norm)
            vectors = project(projection_of(blocks[site.layer], site.part), heads, inputs)
            return hidden.index_copy(2, sent(heads, hidden.device), vectors.permute(2, 1, 0, 3).to(hidden.dtype))

        def feed_gates(site: Site, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            queries, gates = output.unflatten(-1, (len(fed_heads[site][0].senders), 2, -1)).unbind(-2)
            return torch.stack([queries, feed_heads(site, head_gates, gates)], dim=-2).flatten(-3)

        def visit(site: Site, hidden: Tensor) -> Tensor:
            if site in fed_heads:
                return feed_heads(site, head_vectors, hidden)
            if site == batch.last_stream and receivers[-1] == logits_receiver:
                return changed(base.streams[site], receivers[-1:])[0].transpose(0, 1).contiguous()
            return visit_stream(site, hidden)

        with ExitStack() as hooks:
            for sublayer in self.graph.sublayers:
                if sublayer.has_heads:
                    for part in VECTORS:
                        if len(fed_receivers := _among(receivers, sublayer.receivers_of(part))):
                            fed_heads[Site(sublayer.site.layer, part)] = sublayer, fed_receivers
                elif len(_among(receivers, sublayer.receivers)):
                    hook = partial(feed_whole, sublayer)
                    hooks.enter_context(sublayer.entry.register_forward_pre_hook(hook, with_kwargs=True))
            for site in fed_heads:
                if has_gates(projection := projection_of(blocks[site.layer], site.part)):
                    hooks.enter_context(projection.module.register_forward_hook(partial(feed_gates, site)))
            return batch.forward(ids, visit, fed_heads, skipped)


class _InputChange:
    """What some edges add to their receivers' inputs: their senders' outputs in one run less those in another.

    The first run may be under way, as a sender is read only when a receiver asks for it.
    """

    def __init__(self, batch: PairBatch, edges: np.ndarray, run: PassRecord, other: PassRecord) -> None:
        graph = batch.graph
        self.batch = batch
        self.runs = run, other
        self.senders, sender_of_edge = np.unique(graph.senders[edges], return_inverse=True)
        self.receivers, receiver_of_edge = np.unique(graph.receivers[edges], return_inverse=True)
        self.is_joined = np.zeros((len(self.receivers), len(self.senders)), dtype=bool)
        self.is_joined[receiver_of_edge, sender_of_edge] = True
        self.sublayers = [sublayer for sublayer in graph.sublayers if len(_among(self.senders, sublayer.senders))]
        self.unread = deque(self.sublayers)
        embedding = batch.embedding_difference(run, other)
        self.differences = embedding.new_empty(len(self.senders), *embedding.shape[1:])
        self.differences[:1] = embedding  # If the embedding is no sender here, the first one that is overwrites it.

    def __call__(self, receivers: np.ndarray) -> Tensor:
        """Returns the change (receivers, tokens, rows, d) for some receivers of one sublayer."""
        is_joined = self.is_joined[np.searchsorted(self.receivers, receivers)]
        count = np.flatnonzero(is_joined.any(axis=0))[-1] + 1
        while self.unread and self.unread[0].senders.start <= self.senders[count - 1]:
            sublayer = self.unread.popleft()
            units = _among(self.senders, sublayer.senders) - sublayer.senders.start
            first = np.searchsorted(self.senders, sublayer.senders.start)
            self.differences[first : first + len(units)] = self.batch.difference(sublayer, units, *self.runs)
        weights = sent(is_joined[:, :count], self.batch.device).to(self.differences)
        return torch.tensordot(weights, self.differences[:count], dims=1)


def _edges_that_matter(graph: EdgeGraph, is_kept: np.ndarray) -> np.ndarray:
    """Returns the edges of a circuit that lie on a path from the embedding to the logits. No other changes them.

    Where a norm follows attention, a path may enter one head and leave by another.
    """
    is_kept = is_kept.copy()

    def spread(is_marked: np.ndarray, sublayer: Sublayer) -> None:
        if sublayer.norms_its_heads:
            is_marked[sublayer.senders] = is_marked[sublayer.senders].any()

    is_reached = np.arange(len(graph.sender_names)) == 0
    for sublayer in graph.sublayers:
        incoming = sublayer.edges
        is_kept[incoming] &= is_reached[graph.senders[incoming]]
        is_reached[graph.owners[incoming][is_kept[incoming]]] = True
        spread(is_reached, sublayer)
    is_kept[graph.logit_edges] &= is_reached

    is_read = is_kept[graph.logit_edges].copy()
    for sublayer in reversed(graph.sublayers):
        incoming = sublayer.edges
        spread(is_read, sublayer)
        is_kept[incoming] &= is_read[graph.owners[incoming]]
        is_read[graph.senders[incoming][is_kept[incoming]]] = True
    return np.flatnonzero(is_kept)


def _among(ordered: np.ndarray, span: range) -> np.ndarray:
    """Returns those of the sorted numbers that lie in the span."""
    return ordered[np.searchsorted(ordered, span.start) : np.searchsorted(ordered, span.stop)]
