"""A transformers model seen as a stack of blocks, with hooks that last for one pass."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from numlever.engine.attention_cap import capped_attention
from numlever.engine.matmul import fastest_matmul
from numlever.engine.sites import Site, Visit, all_sites, visiting
from numlever.engine.switches import eagerly, without_cudnn_attention
from numlever.engine.transfers import sent
from numlever.errors import NumleverError

Before = Callable[[int, tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]
OWN_WORK = ContextVar("own_work", default=False)  # whether numlever, and not its user, is calling the model
_turns: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()  # a lock for each model, by its first block


class PassDone(BaseException):
    """Leaves the model's forward once all that is needed has been computed."""


class Network:
    def __init__(self, hf: Any) -> None:
        self.hf = hf
        self.blocks = find_blocks(hf)
        inner = hf.get_base_model() if hasattr(hf, "get_base_model") else hf  # under a PEFT wrapper
        accepted = inspect.signature(inner.forward).parameters
        # By signature, because a release that does not know a name swallows it.
        self.cache_argument = next(
            (name for name in ("cache", "past_key_values", "cache_params") if name in accepted), None
        )
        self._keeps_logits = "logits_to_keep" in accepted
        self._shares_keys = bool(getattr(hf.config.get_text_config(decoder=True), "num_kv_shared_layers", 0))

    @property
    def device(self) -> torch.device:
        return device_of(self.hf)

    @contextmanager
    def running(self) -> Iterator[None]:
        """No dropout and no gradients; afterwards the model is as it was."""
        with self.evaluating(), torch.no_grad(), fastest_matmul(self.device):
            yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """One thread at a time, as hooks are the model's and not a thread's."""
        with _turns.setdefault(self.blocks[0], RLock()), eagerly, without_cudnn_attention, capped_attention(self.hf):
            training, token = [module for module in self.hf.modules() if module.training], OWN_WORK.set(True)
            try:
                for module in training:
                    module.training = False
                yield
            finally:
                OWN_WORK.reset(token)
                for module in training:
                    module.training = True

    def forward(
        self,
        ids: Tensor,
        visit: Visit,
        before: Before | None = None,
        stop_after: int | None = None,
        inner: Iterable[Site] = (),
        last: int | None = None,
        **arguments: Any,
    ) -> Tensor | None:
        """One pass of the model's own forward, inside `running`.

        `before` may change each block's arguments, and `visit` the residual stream and the `inner` sites. Returns the
        last token's logits, or those of the `last` tokens, or None if the pass stops after a block.
        """
        fired, kept = [], slice(-(last or 1), None)
        if self._keeps_logits:  # given a number, Gemma 4 drops the other tokens before the blocks that share keys
            arguments["logits_to_keep"] = kept if self._shares_keys else last or 1

        def reach(site: Site, hidden: Tensor) -> Tensor:
            hidden = visit(site, hidden)
            if stop_after is not None and site == Site(stop_after):
                raise PassDone
            return hidden

        def enter(layer: int, module: nn.Module, args: Any, kwargs: Any) -> Any:
            fired.append(layer)
            return before(layer, args, kwargs) if before else None

        logits = None
        with ExitStack() as hooks:
            for layer, block in enumerate(self.blocks):
                hooks.enter_context(
                    block.register_forward_pre_hook(partial(enter, layer), with_kwargs=True, prepend=True)
                )
            hooks.enter_context(visiting(self.blocks, [*all_sites(len(self.blocks)), *inner], reach))
            with suppress(PassDone):
                logits = self.hf(input_ids=sent(ids, self.device), **arguments).logits[:, kept if last else -1]
        if fired != list(range(len(self.blocks) if stop_after is None else stop_after + 1)):
            raise NumleverError(
                f"{type(self.hf).__name__} does not run each of its blocks once and in order, so an edit "
                "could miss its layer. Use another model."
            )
        return logits


def device_of(hf: Any) -> torch.device:
    """Where inputs go. accelerate moves them on from there, and holds offloaded weights as meta."""
    device = hf.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def weight_of(module: nn.Module, name: str = "weight") -> Tensor:
    """Fetched, if accelerate has offloaded it."""
    with align_module_device(getattr(module, "base_layer", module)):  # an adapter shows the weight of its base
        return getattr(module, name).detach()


def unwrapped(hf: Any) -> Any:
    """The model that `torch.compile` was given."""
    return getattr(hf, "_modules", {}).get("_orig_mod", hf)


def check_adapter(config: Any) -> None:
    if getattr(config, "is_prompt_learning", False):
        raise NumleverError(
            "This adapter puts virtual tokens before the prompt (prefix tuning, prompt tuning or p-tuning), which "
            "would shift every position. Use an adapter that changes weights, such as LoRA."
        )


def find_blocks(hf: Any) -> list[nn.Module]:
    """The shallowest list under the decoder with one module for each layer."""
    check_adapter(getattr(hf, "active_peft_config", None))
    count = getattr(hf.config.get_text_config(decoder=True), "num_hidden_layers", None)
    for root in (hf.get_decoder(), hf):
        lists = [
            (name.count("."), module)
            for name, module in root.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == count
        ]
        if lists:
            return list(min(lists, key=lambda found: found[0])[1])
    raise NumleverError(f"{type(hf).__name__} has no list with one block for each layer. Use another model.")
