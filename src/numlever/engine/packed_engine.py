"""The engine for lanes of any lengths, which computes each different token once and pads nothing."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from numlever.engine.attending import KERNELS, AttentionCall
from numlever.engine.engines import Engine, PassResult
from numlever.engine.forking import in_cache_order, joint_groups
from numlever.engine.lanes import Lanes
from numlever.engine.network import Network
from numlever.engine.reading import Watcher
from numlever.engine.sites import Site
from numlever.engine.stream_cache import StreamCache, Streams
from numlever.engine.token_pass import PassPlan, TokenPass
from numlever.engine.token_tree import TokenTree

Layout = TypeVar("Layout", TokenTree, Streams)
LONGEST_PROMPT = 4096  # A longer one fills a pass by itself, and is better off with no mask at all.


def can_pack(config: Any, sites: Iterable[Site], lengths: np.ndarray) -> bool:
    """Returns whether a call suits the packed engine, given the sites that it reads or edits and its texts' lengths.

    Attention patterns do not, as they are caught in the model's own attention.
    """
    has_patterns = any(site.part == "pattern" for site in sites)
    return config._attn_implementation in KERNELS and not has_patterns and lengths.max(initial=0) <= LONGEST_PROMPT


class PackedEngine(Engine):
    """Runs the blocks on one row for each token of different history, and computes their attention itself.

    The prompts of a batch take one pass, as a `TokenTree` that grows on its way up: an arm adds only the tokens from
    its first edited one on, and only in the layers above the edit. A decoding step has a token for each of its
    `Streams`. New prompts may start between any two steps. Unless it `decodes`, no key outlives its block.
    """

    mixes_lengths = True

    def __init__(self, network: Network, lanes: Lanes, decodes: bool = False) -> None:
        super().__init__(network, lanes)
        self.caches = [StreamCache(lanes.tokens.shape[1]) for _ in network.blocks] if decodes else []
        # `cache_rows[layer, lane]` is the row of that layer's cache that holds the lane's keys and values, or -1.
        self.cache_rows = np.full((len(network.blocks), len(lanes)), -1)

    def advance(
        self, live: np.ndarray, lengths: np.ndarray, stop_after: int | None, watch: Watcher | None
    ) -> PassResult:
        """Brings the `live` lanes up to their `lengths`.

        Either all of them are new, or all gain one token. Lanes that such a step leaves out are dropped for good.
        """
        is_step = self.cache_rows[0, live[0]] >= 0
        plan = self._plan_step(live, lengths) if is_step else self._plan_prompts(live, lengths, stop_after)
        return TokenPass(self.network, self.lanes, plan, watch).run()

    def _plan_prompts(self, live: np.ndarray, lengths: np.ndarray, stop_after: int | None) -> PassPlan:
        width = lengths.max()
        symbols = np.where(np.arange(width) < lengths[:, None], self.lanes.tokens[live, :width] + 1, 0)

        def fork(site: Site, tree: TokenTree) -> TokenTree | None:
            labels, begins = self.lanes.first_edits(site, live, lengths)
            return tree.forked(labels, begins) if labels.any() else None

        depth = len(self.network.blocks) if stop_after is None else stop_after + 1
        trees, output, edited = self._layouts(TokenTree(symbols), depth, fork, lambda _, tree: tree)

        def attend(layer: int, call: AttentionCall) -> Tensor:
            tree = trees[layer]
            if self.caches:
                last_nodes = tree.paths[np.arange(len(live)), lengths - 1]
                self.cache_rows[layer, live] = self.caches[layer].add(tree, call) + last_nodes
            heads = tree.attend(call)
            if layer + 1 == depth or trees[layer + 1] is not tree:
                tree.forget_tiles()
            return heads

        return PassPlan(live, np.zeros_like(lengths), lengths, trees, output, edited, attend, stop_after is None)

    def _plan_step(self, live: np.ndarray, lengths: np.ndarray) -> PassPlan:
        positions = lengths - 1
        rows = self.cache_rows[:, live]
        has_rows_of_below = [False, *(rows[1:] == rows[:-1]).all(axis=1).tolist()]
        below: Streams | None = None

        def fork(site: Site, streams: Streams) -> Streams | None:
            labels = self.lanes.edit_labels(site, live, positions[:, None])
            return None if labels is None else Streams(*joint_groups(streams.stream, labels), positions)

        def enter(layer: int, streams: Streams) -> Streams:
            """Lanes with the same input still differ in a block if their earlier tokens were edited differently."""
            nonlocal below
            if streams is not below or not has_rows_of_below[layer]:
                leaders, stream = joint_groups(rows[layer], streams.stream)
                leaders, stream = in_cache_order(leaders, stream, rows[layer, leaders])
                below = Streams(leaders, stream, positions, rows[layer, leaders])
            assert below is not None
            return below

        by_token = Streams(*joint_groups(rows[0], self.lanes.tokens[live, positions]), positions)
        blocks, output, edited = self._layouts(by_token, len(self.caches), fork, enter)
        self.cache_rows[:, live] = [streams.stream for streams in blocks]

        def attend(layer: int, call: AttentionCall) -> Tensor:
            return self.caches[layer].attend(blocks[layer], call)

        return PassPlan(live, positions, lengths, blocks, output, edited, attend, unembeds=True)

    def _layouts(
        self,
        layout: Layout,
        depth: int,
        fork: Callable[[Site, Layout], Layout | None],
        enter: Callable[[int, Layout], Layout],
    ) -> tuple[list[Layout], Layout, set[Site]]:
        """Returns the nodes of each of `depth` blocks, those after the last, and the sites that are edited.

        Args:
            layout: The nodes of the model's input.
            depth: The number of blocks that run.
            fork: Returns the nodes after a site's edits, or None if no token of the pass is edited there.
            enter: Returns a block's nodes, given those of its input. A block holds on to its input, so lanes that are
                edited inside it part before it.
        """
        blocks = []
        edited = set()
        for layer in range(depth + 1):
            for site in self.lanes.sites_reaching.get(layer, ()):
                if site.layer < depth and (forked := fork(site, layout)) is not None:
                    edited.add(site)
                    layout = forked if len(forked.members) > len(layout.members) else layout
            if layer < depth:
                layout = enter(layer, layout)
                blocks.append(layout)
        return blocks, layout, edited
