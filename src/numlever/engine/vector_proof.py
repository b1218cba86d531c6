"""Proves in one pass that what is hooked as a head's query, key or value acts as one, and on that head alone."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from numlever.engine.layouts import VECTORS
from numlever.engine.network import Network
from numlever.engine.projections import projection_of
from numlever.engine.sites import Site
from numlever.errors import NumleverError


class VectorProof:
    """Runs a prompt four times in one batch: as it is, and with every other head's queries, keys or values negated.

    The last token is left alone. Each block's heads are then put back, so that every block is tested by itself.
    """

    def __init__(self, network: Network, ids: Tensor, clean: dict[Site, Tensor]) -> None:
        self.network = network
        self.ids = ids
        self.clean = clean  # It has the heads' outputs in a pass in which no block was ungrouped.
        self.tolerance = 1e-2 if network.hf.dtype in (torch.float32, torch.float64) else 5e-2
        self.vectors: dict[Site, Tensor] = {}  # Each is (tokens, heads, d_head).
        self.norm_inputs: dict[Site, Tensor] = {}
        self.projected: dict[Site, Tensor] = {}
        self.heads: dict[int, Tensor] = {}  # Each layer's is (4, tokens, heads, d_head).

    def record(self, sites: list[Site]) -> None:
        """Runs the batch, and keeps the vectors and the heads' outputs."""

        def visit(site: Site, hidden: Tensor) -> Tensor:
            if site.part in VECTORS:
                self.vectors[site] = hidden[0].clone()
                hidden = hidden.clone()
                hidden[1 + VECTORS.index(site.part), :-1, ::2] *= -1
            elif site.part == "head":
                self.heads[site.layer] = hidden.float().cpu()
                return self.clean[site].expand_as(hidden).contiguous()
            return hidden

        def keep_projected(site: Site, module: nn.Module, inputs: Any, output: Tensor) -> None:
            self.projected[site] = output[0].float().cpu()

        def keep_norm_input(site: Site, norm: nn.Module, inputs: Any) -> None:
            self.norm_inputs[site] = inputs[0][0].float().cpu()

        with ExitStack() as hooks:
            for site in sites:
                projection = projection_of(self.network.blocks[site.layer], site.part)
                if projection.norm is not None:
                    hooks.enter_context(projection.module.register_forward_hook(partial(keep_projected, site)))
                    hooks.enter_context(projection.norm.register_forward_pre_hook(partial(keep_norm_input, site)))
            heads = [Site(site.layer, "head") for site in sites]
            self.network.forward(self.ids.repeat(1 + len(VECTORS), 1), visit, inner=[*sites, *heads], use_cache=False)

    def check(self, sites: list[Site]) -> None:
        """Refuses the sites of one block unless the negations did what they must."""
        layer = sites[0].layer
        unedited, *edited = self.heads[layer]
        clean = self.clean[Site(layer, "head")][0].float().cpu()
        if not (unedited - clean).norm() <= self.tolerance * clean.norm():
            raise NumleverError("Its heads change when each is given a copy of its group's keys and values.")
        for site in sites:
            if self.vectors[site].shape[:2] != unedited.shape[:2]:
                raise NumleverError(f"It does not have one {site.part} for each head and token.")
            if site in self.norm_inputs:
                self._check_before_positions(site)
            change = edited[VECTORS.index(site.part)] - unedited
            negated = change[:, ::2]
            must_be_zero = {
                "query": negated[-1],  # A query acts at its own token alone.
                "key": (edited[1] - edited[0])[:-1],  # A score is negated as well by its key as by its query.
                "value": negated[:-1] + 2 * unedited[:-1, ::2],  # A head's output is linear in its values.
            }[site.part]
            if not change[:, 1::2].norm() + must_be_zero.norm() < self.tolerance * negated.norm():
                raise NumleverError(f"An edit of one head's {site.part} does not act as one, on that head alone.")

    def _check_before_positions(self, site: Site) -> None:
        """Refuses a norm that is not given the projection's own numbers, as when the rotary embedding comes first."""
        if not torch.isin(self.norm_inputs[site][..., 0], self.projected[site]).all():
            raise NumleverError(f"Its {site.part} is normalised only after something else has changed it.")
