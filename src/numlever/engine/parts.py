"""Proves on one short prompt which sites inside its blocks a model has, and finds their shapes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from numlever.engine.batching import is_out_of_memory
from numlever.engine.layouts import OUTPUT_SCALE, PARTS, THIRD_TERM, VECTORS, Layout, layout_of, module_of
from numlever.engine.network import Network
from numlever.engine.projections import projection_of
from numlever.engine.sites import EMBED, Site, all_sites, check_layers
from numlever.engine.vector_proof import VectorProof
from numlever.errors import NumleverError

GROUPS = 4  # The neurons are split into this many groups, whose projections must add up to the MLP's output.


class Parts:
    """The shape of each site's activation at one token, or the reason why the model lacks that site."""

    def __init__(self, network: Network, d_model: int) -> None:
        self.network = network
        self.name = type(network.hf).__name__
        self.shapes: dict[Site, tuple[int, ...]] = dict.fromkeys(all_sites(len(network.blocks)), (d_model,))
        self.refused: dict[Site, str] = {}

    def shape(self, site: Site, tokens: int = 0) -> tuple[int, ...]:
        """Returns the shape of a site's activation at one token, or refuses the site. A pattern has `tokens` keys."""
        check_layers([site.layer], len(self.network.blocks))
        if site.whole not in self.shapes:
            raise NumleverError(f"{self.name} has no site {site}. {self.refused.get(site.whole, '')}".strip())
        count, *rest = self.shapes[site.whole]
        rest = [tokens] if site.part == "pattern" else rest
        if site.units is None:
            return (count, *rest)
        units = (site.units,) if isinstance(site.units, int) else site.units
        if not (units and min(units) >= 0 and max(units) < count and len(set(units)) == len(units)):
            raise NumleverError(f"There is no site {site}: {site.whole} has 0 to {count - 1}. Name each at most once.")
        return tuple(rest) if rest and isinstance(site.units, int) else (len(units), *rest)

    def having(self, part: str) -> list[Site]:
        """Returns that part's site in every block that has it."""
        return [site for layer in range(len(self.network.blocks)) if (site := Site(layer, part)) in self.shapes]

    def across(self, part: str | None, layers: Sequence[int] | None) -> list[Any]:
        """Returns the sites of a part, such as "head[0]", in these layers or in all that have it.

        Without a part, it returns the layers' numbers.
        """
        numbers = sorted(layers or range(len(self.network.blocks)))
        if part is None:
            return numbers
        sites = [Site.of(f"{layer}.{part}") for layer in numbers]
        existing = [site for site in sites if site.whole in self.shapes]
        if existing and not layers:
            sites = existing
        for site in sites:
            self.shape(site)  # This refuses a site that the model lacks.
        return sites

    def survey(self, ids: Sequence[int]) -> str:
        """Proves the sites inside the blocks on these tokens, and returns a line that says which hold.

        No failure here keeps a model from loading: the site is refused when it is asked for.
        """
        inner = [Site(layer, part) for layer in range(len(self.network.blocks)) for part in Layout._fields]
        for site in inner:
            self._attempt([site], partial(module_of, self.network.blocks[site.layer], site.part))
        with self.network.running():
            proof = _SiteProof(self.network, torch.tensor([ids]))
            if not self._attempt([], partial(proof.record, self._not_refused(inner))):
                for part in Layout._fields:
                    sites = self._not_refused([site for site in inner if site.part == part])
                    self._attempt(sites, partial(proof.record, sites))
            for site in self._not_refused(inner):
                self._attempt([site], partial(proof.check, site))
            patterns = self._not_refused([site for site in inner if site.part == "pattern"])
            self._attempt(patterns, partial(proof.check_patterns, patterns))
            self.shapes |= {site: tuple(proof.activations[site].shape[2:]) for site in self._not_refused(inner)}
            self._survey_vectors(VectorProof(self.network, proof.ids, proof.activations))
        proven_parts = [part for part in PARTS if self.having(part)]
        return f"{', '.join(proven_parts)}; each adds up to the next" if proven_parts else "none inside its blocks"

    def _survey_vectors(self, proof: VectorProof) -> None:
        """Proves the queries, keys and values of the blocks whose heads are proven. A block's stand or fall as one."""
        blocks = self.network.blocks
        sites = [Site(layer, part) for layer in range(len(blocks)) for part in VECTORS]
        for site in sites:
            if reason := self.refused.get(Site(site.layer, "head")):
                self.refused[site] = reason
            else:
                self._attempt([site], partial(projection_of, blocks[site.layer], site.part))
        sites = self._not_refused(sites)
        if not sites or not self._attempt(sites, partial(proof.record, sites)):
            return
        for layer in {site.layer for site in sites}:
            in_block = [site for site in sites if site.layer == layer]
            self._attempt(in_block, partial(proof.check, in_block))
        self.shapes |= {site: tuple(proof.vectors[site].shape[1:]) for site in self._not_refused(sites)}

    def _not_refused(self, sites: list[Site]) -> list[Site]:
        return [site for site in sites if site not in self.refused]

    def _attempt(self, sites: list[Site], check: Callable[[], Any]) -> bool:
        """Runs a check, and returns whether it passed. If it fails, the sites are refused with its reason."""
        try:
            check()
        except Exception as error:  # A family's code can fail in any way when it is hooked.
            if is_out_of_memory(error):
                raise
            reason = str(error) if isinstance(error, NumleverError) else "Its modules are not laid out as expected."
            self.refused |= dict.fromkeys(sites, reason)
            return False
        return True


class _SiteProof:
    """Checks on one prompt that the hooked activations are what their sites' names say."""

    def __init__(self, network: Network, ids: Tensor) -> None:
        self.network = network
        self.ids = ids
        self.tolerance = 1e-2 if network.hf.dtype in (torch.float32, torch.float64) else 5e-2
        self.activations: dict[Site, Tensor] = {}
        self.outputs: dict[nn.Module, Tensor] = {}  # It holds each attention's and MLP's output, before any norm.

    def record(self, sites: list[Site]) -> None:
        """Runs the prompt, and keeps the activations at the sites."""

        def keep(module: nn.Module, inputs: Any, output: Any) -> None:
            self.outputs[module] = (output[0] if isinstance(output, tuple) else output).clone()

        def visit(site: Site, hidden: Tensor) -> Tensor:
            self.activations[site] = hidden.clone()
            return hidden

        with ExitStack() as hooks:
            for site in (site for site in sites if site.part in ("head", "neuron")):
                hooks.enter_context(self._owner(site).register_forward_hook(keep))
            for block in self.network.blocks:
                if hasattr(block, THIRD_TERM):
                    hooks.enter_context(block.get_submodule(THIRD_TERM).register_forward_hook(keep))
            self.network.forward(self.ids, visit, inner=sites, use_cache=False)

    def check(self, site: Site) -> None:
        """Refuses a recorded site whose activations have the wrong shape, or do not add up to what they feed."""
        recorded = self.activations[site]
        if recorded.shape[:2] != self.ids.shape or recorded.ndim != 2 + site.axes:
            raise NumleverError("Its activations are not laid out by row and token.")
        if site.part in ("attention", "mlp"):
            entering = self.activations[Site(site.layer - 1) if site.layer else EMBED]
            terms = [entering, *(self.activations[Site(site.layer, part)] for part in ("attention", "mlp"))]
            block = self.network.blocks[site.layer]
            if hasattr(block, THIRD_TERM):
                terms.append(self.outputs[block.get_submodule(THIRD_TERM)])
            unscaled = self.activations[Site(site.layer)].float() / float(getattr(block, OUTPUT_SCALE, 1))
            self._adds_up(terms, unscaled, "The block's input, attention and MLP", "its output")
        elif site.part != "pattern":
            last = recorded[0, -1]
            groups = len(last) if site.part == "head" else GROUPS
            # The first row of the mask keeps nothing, and so gives the bias. Each later row keeps one group.
            member = (torch.arange(len(last)) % groups == torch.arange(-1, groups)[:, None]).to(last)
            alone = (member.view(*member.shape, *[1] * (last.ndim - 1)) * last).flatten(1)
            bias, *shares = module_of(self.network.blocks[site.layer], site.part)(alone[None])[0].float()
            terms = [bias, *(share - bias for share in shares)]
            self._adds_up(terms, self.outputs[self._owner(site)][0, -1], f"Its {site.part}s", "their module's output")
        elif (
            recorded.shape[3] != self.ids.shape[1]
            or recorded.shape[2] != self.activations[Site(site.layer, "head")].shape[2]
        ):
            raise NumleverError("Its attention weights are not one for each head and token.")

    def check_patterns(self, sites: list[Site]) -> None:
        """Checks that negating the last head's weights changes that head alone. Each layer is then put back."""

        def visit(site: Site, hidden: Tensor) -> Tensor:
            if site.part == "pattern":
                hidden = hidden.clone()
                hidden[0, -1, -1] = -hidden[0, -1, -1]
            elif site.part == "head":
                moved = (hidden - self.activations[site])[0, -1].float().norm(dim=-1)
                if not moved[:-1].sum() < self.tolerance * moved[-1]:
                    raise NumleverError("An edit of one head's attention weights does not act on that head alone.")
                return self.activations[site]
            return hidden

        if sites:
            heads = [Site(site.layer, "head") for site in sites]
            self.network.forward(self.ids, visit, inner=[*sites, *heads], use_cache=False)

    def _owner(self, site: Site) -> nn.Module:
        """Returns the attention or MLP module that holds the site's output projection.

        Bloom's also add the residual stream, so there it is the projection, which the block's sum then proves.
        """
        block = self.network.blocks[site.layer]
        projection = module_of(block, site.part)
        layout = layout_of(block)
        if getattr(layout, site.part) in (layout.attention, layout.mlp):
            return projection
        return next(module for module in block.modules() if projection in module.children())

    def _adds_up(self, terms: list[Tensor], total: Tensor, subject: str, what: str) -> None:
        """Refuses terms that do not add up to the total. The error is measured against the terms, as
        they may cancel.
        """
        stacked = torch.stack([term.float().cpu() for term in terms])
        missing = (stacked.sum(dim=0) - total.float().cpu()).norm(dim=-1)
        if not (missing <= self.tolerance * stacked.square().sum(dim=(0, -1)).sqrt()).all():
            raise NumleverError(f"{subject} do not add up to {what}.")
