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
from numlever.engine.matmul import factored_unembedding
from numlever.engine.sites import Site, Visit, all_sites, visiting
from numlever.engine.switches import eagerly, without_cudnn_attention
from numlever.engine.transfers import sent
from numlever.errors import NumleverError

BlockArgumentsHook = Callable[[int, tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]
IN_NUMLEVER_PASS = ContextVar("in_numlever_pass", default=False)  # It is false while the user's code calls the model.
_model_locks: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()  # A model's key is its first block.


class PassDone(BaseException):
    """Leaves the model's forward once all that is needed has been computed."""


class Network:
    """A transformers causal language model, with its list of blocks and one way to run a pass under hooks."""

    def __init__(self, hf: Any) -> None:
        self.hf = hf
        self.blocks = find_blocks(hf)
        self.config = hf.config.get_text_config(decoder=True)
        base_model = hf.get_base_model() if hasattr(hf, "get_base_model") else hf  # A PEFT model wraps its base.
        accepted = inspect.signature(base_model.forward).parameters
        # The name is read from the signature, because a model silently ignores a keyword that it does not know.
        self.cache_argument = next(
            (name for name in ("cache", "past_key_values", "cache_params") if name in accepted), None
        )
        self._keeps_logits = "logits_to_keep" in accepted
        self._shares_keys = bool(getattr(self.config, "num_kv_shared_layers", 0))

    @property
    def device(self) -> torch.device:
        """Returns the device to which the model's inputs go."""
        return device_of(self.hf)

    def cache_arguments(self, cache: Any) -> dict[str, Any]:
        """Returns the keyword argument that gives the model this cache, or no argument for None."""
        return {} if cache is None else {str(self.cache_argument): cache}

    def not_finite(self) -> NumleverError:
        """Returns the error for activations or logits that are not finite."""
        return NumleverError(
            f"The model gave NaN or infinity in {str(self.hf.dtype).removeprefix('torch.')}. "
            "Use --dtype float32 or bfloat16, or a smaller strength."
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Turns dropout and gradients off. Afterwards the model is as it was."""
        with self.evaluating(), torch.no_grad(), factored_unembedding(self.hf.get_output_embeddings()):
            yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turns dropout and compilation off. Only one thread may be inside, as hooks act in every thread."""
        lock = _model_locks.setdefault(self.blocks[0], RLock())
        with lock, eagerly, without_cudnn_attention, capped_attention(self.hf):
            training_modules = [module for module in self.hf.modules() if module.training]
            reset_token = IN_NUMLEVER_PASS.set(True)
            try:
                for module in training_modules:
                    module.training = False
                yield
            finally:
                IN_NUMLEVER_PASS.reset(reset_token)
                for module in training_modules:
                    module.training = True

    def forward(
        self,
        ids: Tensor,
        visit: Visit,
        before: BlockArgumentsHook | None = None,
        stop_after: int | None = None,
        inner: Iterable[Site] = (),
        last: int | None = None,
        **arguments: Any,
    ) -> Tensor | None:
        """Runs the model's own forward once. Call it inside `running` or `evaluating`.

        Args:
            ids: The tokens (rows, tokens).
            visit: Is shown the residual stream and the `inner` sites, and returns the activations that go on.
            before: Is shown each block's layer and arguments, and returns the arguments that the block gets.
            stop_after: The last block to run. By default the pass goes on to the logits.
            inner: The sites inside blocks that `visit` is shown.
            last: How many of the last tokens get logits.
            arguments: Further keywords for the model's forward.

        Returns:
            The logits (rows, last, vocabulary), or (rows, vocabulary) without `last`, or None with `stop_after`.
        """
        layers_run = []

        def visit_or_stop(site: Site, hidden: Tensor) -> Tensor:
            hidden = visit(site, hidden)
            if stop_after is not None and site == Site(stop_after):
                raise PassDone
            return hidden

        def enter(layer: int, args: Any, kwargs: Any) -> Any:
            layers_run.append(layer)
            return before(layer, args, kwargs) if before else None

        last_tokens = slice(-(last or 1), None)
        if self._keeps_logits:  # Given a number, Gemma 4 drops the other tokens before the blocks that share keys.
            arguments["logits_to_keep"] = last_tokens if self._shares_keys else last or 1
        sites = [*all_sites(len(self.blocks)), *inner]
        logits = self.call(sent(ids, self.device), sites, visit_or_stop, range(len(self.blocks)), enter, **arguments)
        if layers_run != list(range(len(self.blocks) if stop_after is None else stop_after + 1)):
            raise NumleverError(
                f"{type(self.hf).__name__} does not run each of its blocks once and in order, so an edit "
                "could miss its layer. Use another model."
            )
        return None if logits is None else logits[:, last_tokens if last else -1]

    def call(
        self,
        ids: Tensor,
        sites: Iterable[Site],
        visit: Visit,
        layers: Iterable[int],
        before: BlockArgumentsHook,
        **arguments: Any,
    ) -> Tensor | None:
        """Calls the model with `visit` at these sites and `before` at these blocks, and with no other hook.

        Returns the model's logits, or None if a hook has raised `PassDone`.
        """

        def enter(layer: int, module: nn.Module, args: Any, kwargs: Any) -> Any:
            return before(layer, args, kwargs)

        with ExitStack() as hooks, suppress(PassDone):
            for layer in layers:
                hook = partial(enter, layer)
                hooks.enter_context(self.blocks[layer].register_forward_pre_hook(hook, with_kwargs=True, prepend=True))
            hooks.enter_context(visiting(self.blocks, sites, visit))
            return self.hf(input_ids=ids, **arguments).logits
        return None


def device_of(hf: Any) -> torch.device:
    """Returns the device for a model's inputs. accelerate moves them on, and holds offloaded weights as meta."""
    device = hf.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def weight_of(module: nn.Module, name: str = "weight") -> Tensor:
    """Returns a module's weight, which is fetched if accelerate has offloaded it."""
    with align_module_device(getattr(module, "base_layer", module)):  # An adapter shows the weight of its base.
        return getattr(module, name).detach()


def unwrapped(hf: Any) -> Any:
    """Returns the model that `torch.compile` was given, or the model itself if it is not compiled."""
    return getattr(hf, "_modules", {}).get("_orig_mod", hf)


def check_adapter(config: Any) -> None:
    """Refuses a PEFT adapter that puts virtual tokens before the prompt."""
    if getattr(config, "is_prompt_learning", False):
        raise NumleverError(
            "This adapter puts virtual tokens before the prompt (prefix tuning, prompt tuning or p-tuning), which "
            "would shift every position. Use an adapter that changes weights, such as LoRA."
        )


def find_blocks(hf: Any) -> list[nn.Module]:
    """Returns the model's blocks: the shallowest list under the decoder that has one module for each layer."""
    check_adapter(getattr(hf, "active_peft_config", None))
    count = getattr(hf.config.get_text_config(decoder=True), "num_hidden_layers", None)
    for root in (hf.get_decoder(), hf):
        lists = [
            (name.count("."), module)
            for name, module in root.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == count
        ]
        if lists:
            return list(min(lists, key=lambda depth_and_list: depth_and_list[0])[1])
    raise NumleverError(f"{type(hf).__name__} has no list with one block for each layer. Use another model.")
