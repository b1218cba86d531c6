"""Numbers a model's senders, receivers and edges, and finds the modules that they belong to."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from numlever.engine.layouts import VECTORS, head_count, layout_of, module_of
from numlever.engine.norms import is_norm
from numlever.engine.runner import Runner
from numlever.engine.sites import Site, block_input, unchanged
from numlever.errors import NumleverError

MOST_EDGES = 2_000_000
LOGITS = "logits"
RECURRENT_MODULES = ("linear_attn", "conv")  # A block without heads has one of these in place of attention.
MLP_MODULES = ("mlp", "feed_forward", "fc1")  # OPT keeps its MLP's two layers in the block itself.


@dataclass(frozen=True, eq=False)
class Sublayer:
    """A block's attention or MLP. Attention has a sender and three receivers for each head, and an MLP one of each."""

    site: Site  # Its part is "head" or "mlp", or "attention" for a recurrent block, which counts as an MLP does.
    entry: nn.Module  # This module takes the normalised residual stream.
    exit: nn.Module  # This module's output, times `multiplier`, is added to the residual stream.
    norm: nn.Module | None  # This norm stands between the residual stream and `entry`.
    multiplier: float
    senders: range
    receivers: range  # Attention has all its queries first, then its keys, then its values.
    earlier_senders: int  # Its receivers read the first so many senders.
    edges: slice  # These are its receivers' edges, which form a matrix (receivers, earlier senders).

    @property
    def has_heads(self) -> bool:
        return self.site.part == "head"

    @property
    def norms_its_heads(self) -> bool:
        """Whether a norm follows attention, so that what each head writes depends on the others."""
        return self.has_heads and is_norm(self.exit)

    def receivers_of(self, part: str) -> range:
        """Returns the receivers of the heads' "query", "key" or "value"."""
        return self.receivers[VECTORS.index(part) * len(self.senders) :][: len(self.senders)]

    def edges_into(self, receivers: range) -> slice:
        """Returns the edges into some of its receivers."""
        first = self.edges.start + (receivers.start - self.receivers.start) * self.earlier_senders
        return slice(first, first + len(receivers) * self.earlier_senders)


class EdgeGraph:
    """The edges of some consecutive layers, in the order in which a pass reaches their receivers.

    The first sender is the residual stream that enters those layers, and the last receiver is all that follows them.
    With every layer, these two are the embedding and the logits.
    """

    def __init__(self, model: Runner, layers: Sequence[int] | None = None) -> None:
        self.layers = consecutive(layers, model.n_layers)
        check_edge_count(model.network.blocks, self.layers)
        if not model.parts.having("head"):
            raise NumleverError(f"numlever finds no heads in {model.parts.name}, so it has no edges to rank.")
        self.sublayers: list[Sublayer] = []
        self.sender_names = ["embed"]
        self.receiver_names: list[str] = []
        wiring = _Wiring(model, self.layers)
        for layer in self.layers:
            self._add_block(model, layer, wiring)
        self.receiver_names.append(LOGITS)
        self.logit_edges = slice(self._edges_so_far, self._edges_so_far + len(self.sender_names))

    def __len__(self) -> int:
        return self.logit_edges.stop

    @cached_property
    def receivers(self) -> np.ndarray:
        """Each edge's receiver."""
        return np.repeat(np.arange(len(self.receiver_names)), self._edges_by_receiver)

    @cached_property
    def senders(self) -> np.ndarray:
        """Each edge's sender."""
        return np.concatenate([np.arange(count) for count in self._edges_by_receiver])

    @cached_property
    def owners(self) -> np.ndarray:
        """The sender that each edge's receiver belongs to, such as a query's head. The logits follow the last one."""
        by_sublayer = [np.resize(sublayer.senders, len(sublayer.receivers)) for sublayer in self.sublayers]
        return np.concatenate([*by_sublayer, [len(self.sender_names)]])[self.receivers]

    @cached_property
    def depths(self) -> np.ndarray:
        """The place of each sender's sublayer in the pass, from 0 for the embedding. One more entry is the logits'."""
        counts = [1, *(len(sublayer.senders) for sublayer in self.sublayers), 1]
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def edges_by_depth(self) -> list[slice]:
        """The edges into each sublayer, and then those into the logits."""
        return [*(sublayer.edges for sublayer in self.sublayers), self.logit_edges]

    def index(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        """Returns the edges that join these senders to these receivers."""
        return np.searchsorted(self.receivers, receivers) + senders

    def name(self, edge: int) -> tuple[str, str]:
        """Returns the names of an edge's sender and receiver."""
        return self.sender_names[self.senders[edge]], self.receiver_names[self.receivers[edge]]

    @cached_property
    def _edges_by_receiver(self) -> list[int]:
        counts = [sublayer.earlier_senders for sublayer in self.sublayers for _ in sublayer.receivers]
        return [*counts, len(self.sender_names)]

    @property
    def _edges_so_far(self) -> int:
        return self.sublayers[-1].edges.stop if self.sublayers else 0

    def _add_block(self, model: Runner, layer: int, wiring: "_Wiring") -> None:
        block = model.network.blocks[layer]
        senders_below = len(self.sender_names)
        for part, (entry, exit) in _ends_of_sublayers(block).items():
            site = Site(layer, part)
            sender_names = receiver_names = [str(site)]
            if part == "head":
                if any(Site(layer, vector) not in model.parts.shapes for vector in VECTORS):
                    raise NumleverError(
                        f"Edges end at each head's own query, key and value, which layer {layer} of {model.parts.name} "
                        "does not have. Run circuit without --edges."
                    )
                heads = range(head_count(block))
                sender_names = [str(Site(layer, part, head)) for head in heads]
                receiver_names = [str(Site(layer, vector, head)) for vector in VECTORS for head in heads]
            norm = wiring.norm_before(block, entry)
            reads_block_input = wiring.have_one_input(block, norm or entry)  # So does the MLP of a parallel block.
            earlier_senders = senders_below if reads_block_input else len(self.sender_names)
            sublayer = Sublayer(
                site=site,
                entry=entry,
                exit=exit,
                norm=norm,
                multiplier=getattr(block, "residual_multiplier", 1.0),
                senders=_append(self.sender_names, sender_names),
                receivers=_append(self.receiver_names, receiver_names),
                earlier_senders=earlier_senders,
                edges=slice(self._edges_so_far, self._edges_so_far + earlier_senders * len(receiver_names)),
            )
            self.sublayers.append(sublayer)


def consecutive(layers: Sequence[int] | None, n_layers: int) -> range:
    """Returns the layers as a range, or all of them for None. Layers with a gap between them are refused."""
    span = range(min(layers), max(layers) + 1) if layers else range(n_layers)
    if layers and set(layers) != set(span):
        raise NumleverError(f"Edges need layers without a gap between them, as in --layers {span[0]}-{span[-1]}.")
    return span


def count_edges(blocks: Sequence[nn.Module], layers: range) -> int:
    """Returns the number of edges, from blocks that need have no weights. Parallel blocks have slightly fewer."""
    senders = 1
    edges = 0
    for layer in layers:
        for part in _ends_of_sublayers(blocks[layer]):
            units = head_count(blocks[layer]) if part == "head" else 1
            edges += senders * units * (len(VECTORS) if part == "head" else 1)
            senders += units
    return edges + senders


def check_edge_count(blocks: Sequence[nn.Module], layers: range) -> None:
    """Refuses layers that have more than `MOST_EDGES` edges, and names the last ones that have few enough."""
    count = count_edges(blocks, layers)
    if count <= MOST_EDGES:
        return
    first = next(layer for layer in layers if count_edges(blocks, range(layer, layers.stop)) <= MOST_EDGES)
    raise NumleverError(
        f"Layers {layers[0]} to {layers[-1]} have {count:,} edges, and numlever ranks at most {MOST_EDGES:,}. "
        f"Choose up to {layers.stop - first} layers, as in --layers {first}-{layers[-1]}."
    )


def _append(names: list[str], new_names: list[str]) -> range:
    """Adds the new names to the list, and returns their places in it."""
    names += new_names
    return range(len(names) - len(new_names), len(names))


def _ends_of_sublayers(block: nn.Module) -> dict[str, tuple[nn.Module, nn.Module]]:
    """Returns the entry and the exit of a block's two sublayers, by their parts."""
    modules = dict(block.named_modules())
    layout = layout_of(block)
    recurrent = next((modules[name] for name in RECURRENT_MODULES if name in modules), None)
    mlp = next((modules[name] for name in MLP_MODULES if name in modules), None)
    if mlp is None or (recurrent is None and layout.head not in modules):
        raise NumleverError(f"numlever finds no heads and MLP in {type(block).__name__}, so it has no edges to rank.")
    mlp_ends = mlp, modules.get("fc2") or module_of(block, "mlp")
    if recurrent is not None:
        return {"attention": (recurrent, recurrent), "mlp": mlp_ends}
    return {"head": (module_of(block, "pattern"), module_of(block, "attention")), "mlp": mlp_ends}


class _Wiring:
    """What the blocks and their children take and give on one short prompt, which shows how they are wired."""

    def __init__(self, model: Runner, layers: range) -> None:
        self.inputs: dict[nn.Module, Tensor] = {}
        self.outputs: dict[nn.Module, Tensor] = {}
        with model.network.running(), ExitStack() as hooks:
            for block in (model.network.blocks[layer] for layer in layers):
                norms = list(filter(is_norm, block.children()))
                entries = [entry for entry, _ in _ends_of_sublayers(block).values()]
                for module in (block, *norms, *entries):
                    keep = partial(self._keep, module in norms)
                    hooks.enter_context(module.register_forward_hook(keep, with_kwargs=True))
            model.network.forward(torch.tensor([[7, 8]]), unchanged, stop_after=layers[-1], use_cache=False)

    def norm_before(self, block: nn.Module, entry: nn.Module) -> nn.Module | None:
        """Returns the block's norm whose output the module takes, or None if it takes the residual stream itself."""
        norms = (norm for norm in block.children() if norm in self.outputs)
        return next((norm for norm in norms if torch.equal(self.outputs[norm], self.inputs[entry])), None)

    def have_one_input(self, first: nn.Module, second: nn.Module) -> bool:
        return torch.equal(self.inputs[first], self.inputs[second])

    def _keep(self, with_output: bool, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        self.inputs[module] = block_input(args, kwargs).flatten().cpu()
        if with_output:
            self.outputs[module] = output.flatten().cpu()
