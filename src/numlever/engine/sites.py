"""The places in a model at which activations are read and edited, and the one way to hook them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from numlever.engine.layouts import PARTS, VECTORS, head_count, module_of
from numlever.engine.patterns import showing_pattern
from numlever.engine.projections import showing_vectors
from numlever.engine.transfers import sent
from numlever.errors import NumleverError

_NAME = re.compile(r"(-?\d+)(?:\.(attention|mlp)|\.(query|key|value|pattern|head|neuron)(?:\[(\d+(?:, *\d+)*,?)\])?)?")


class Site(NamedTuple):
    """A place where activations are read or edited (a hook point): a `part` of block `layer`, or some `units` of it.

    The units are heads or neurons. A block's input and output are the residual stream.

    Users write "24" for the block's output, "embed" for the input of block 0, and "24.head[0]" or "24.head[0,2]".
    The units of keys and values are the query heads that use them, so an edit of one reaches no other head.
    """

    layer: int
    part: str = "output"
    units: int | tuple[int, ...] | None = None

    @classmethod
    def of(cls, name: Any) -> "Site":
        """Returns the site that a user's name or layer number stands for."""
        if isinstance(name, Site):
            return name
        if name == "embed":
            return EMBED
        if not (match := _NAME.fullmatch(str(name))):
            raise NumleverError(
                f"{name!r} is not a site. Use 'embed'; a block's number, such as '0', for its output; or '0.attention',"
                " '0.mlp', '0.head', '0.neuron', '0.pattern', '0.query', '0.key' or '0.value', the last six also with a"
                " number, as in '0.head[1]'."
            )
        layer = int(match[1])
        part = match[2] or match[3] or "output"
        unit_list = match[4]
        if not unit_list:
            return cls(layer, part)
        units = tuple(map(int, re.findall(r"\d+", unit_list)))
        return cls(layer, part, units if "," in unit_list else units[0])

    def __str__(self) -> str:
        if not self.is_inner:
            return "embed" if self.part == "input" else str(self.layer)
        units = "" if self.units is None else f"[{str(self.units).strip('()').replace(' ', '')}]"
        return f"{self.layer}.{self.part}{units}"

    @property
    def whole(self) -> "Site":
        """Returns the site with all of its heads or neurons."""
        return Site(self.layer, self.part)

    @property
    def place(self) -> dict[str, Any]:
        """Returns the columns by which tables and figures name the site."""
        return {"layer": self.layer, "site": str(self)} if self.is_inner else {"layer": self.layer}

    @property
    def is_inner(self) -> bool:
        """Returns whether the site lies inside a block, and not on the residual stream."""
        return self.part in PARTS

    @property
    def reaches(self) -> int:
        """Returns the first block that an edit here changes."""
        return self.layer + (self.part == "output")

    @property
    def axes(self) -> int:
        """Returns the number of axes of the activation at one token. Several heads have an axis of their own."""
        has_head_axis = self.part in ("head", "pattern", *VECTORS) and not isinstance(self.units, int)
        return 2 if has_head_axis else 1

    def among(self, streams: Tensor, tokens: Tensor) -> tuple[Any, ...]:
        """Returns the index that picks this site at these pairs of stream and token, from the whole site's tensor."""
        if self.units is None:
            return streams, tokens
        if isinstance(self.units, int) and self.part != "neuron":
            return streams, tokens, self.units
        return streams[:, None], tokens[:, None], sent(torch.tensor(self.units), streams.device).view(1, -1)


EMBED = Site(0, "input")
# A visit is a hook function. It is shown a whole site's activations, (rows, tokens, width) or
# (rows, tokens, heads, width), and returns those that go on through the model.
Visit = Callable[[Site, Tensor], Tensor]


def unchanged(site: Site, hidden: Tensor) -> Tensor:
    """Returns the activations as they are. This is the visit of a pass without edits."""
    return hidden


def all_sites(n_layers: int) -> list[Site]:
    """Returns the sites of the residual stream, in the order in which a pass reaches them."""
    return [EMBED, *map(Site, range(n_layers))]


def check_layers(layers: Iterable[int], n_layers: int) -> None:
    """Refuses a layer that the model does not have."""
    for layer in layers:
        if not 0 <= layer < n_layers:
            raise NumleverError(
                f"Layer {layer} is out of range: this model has layers 0 to {n_layers - 1}. Choose among them."
            )


@contextmanager
def visiting(blocks: Sequence[nn.Module], sites: Iterable[Site], visit: Visit) -> Iterator[None]:
    """Hooks `visit` to each of the sites, which it is shown with all their heads or neurons.

    An input is visited before any hook that is already there, and an output after.
    """
    with ExitStack() as hooks:
        for site in dict.fromkeys(site.whole for site in sites):
            block = blocks[site.layer]
            transform = partial(visit, site)
            if site.part in VECTORS:
                hooks.enter_context(showing_vectors(blocks, site.layer, site.part, transform))
                continue
            module = module_of(block, site.part) if site.is_inner else block
            if site.part == "pattern":
                hooks.enter_context(showing_pattern(module, head_count(block), transform))
            elif site.part in ("input", "head", "neuron"):
                if site.part == "head":
                    transform = partial(_by_head, head_count(block), transform)
                hook = partial(_transform_input, transform)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True, prepend=True))
            else:
                if site.part == "mlp":
                    transform = partial(_then_copy, transform)
                hooks.enter_context(module.register_forward_hook(partial(_transform_output, transform)))
        yield


def block_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    """Returns the activations among a module's arguments."""
    return args[0] if args else kwargs["hidden_states"]


def with_input(hidden: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns a module's arguments with `hidden` in place of its activations."""
    return ((hidden, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": hidden})


def _by_head(heads: int, transform: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """Applies `transform` to the heads' concatenated outputs, with the heads on an axis of their own."""
    return transform(hidden.unflatten(-1, (heads, -1))).flatten(-2)


def _then_copy(transform: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """Returns a copy of what `transform` gives, and may have kept. Falcon adds to its MLP's output in place."""
    return transform(hidden).clone()


def _transform_input(transform: Callable[[Tensor], Tensor], module: nn.Module, args: Any, kwargs: Any) -> Any:
    return with_input(transform(block_input(args, kwargs)), args, kwargs)


def _transform_output(transform: Callable[[Tensor], Tensor], module: nn.Module, inputs: Any, output: Any) -> Any:
    if isinstance(output, tuple | list):
        rebuild = getattr(output, "_make", type(output))  # A named tuple has `_make`.
        return rebuild((transform(output[0]), *output[1:]))
    return transform(output)
