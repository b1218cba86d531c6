"""Gets weights and tokenizers from a name or a folder, and says why where it cannot."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import cached_file, find_adapter_config_file

from numlever.engine.attention_cap import drops_attention_cap
from numlever.engine.batching import free_bytes, is_out_of_memory, weight_bytes
from numlever.engine.network import check_adapter, device_of, unwrapped
from numlever.engine.runner import Runner
from numlever.errors import NumleverError

DEFAULT_INT8_THRESHOLD = 6.0  # This is the default of BitsAndBytesConfig.


class LoadOptions(Protocol):
    """How a model is to be loaded. A device or dtype of "auto" leaves the choice to this module."""

    @property
    def device(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def revision(self) -> str | None: ...

    @property
    def trust_remote_code(self) -> bool: ...


@torch.inference_mode(False)  # No gradient could ever pass through weights that were made in that mode.
def load_weights(name: str, tokenizer: Any, settings: LoadOptions) -> tuple[Any, str | None, list[str]]:
    """Returns the loaded model, the hub commit that its name stands for, and the weights that its files lack."""
    outline, _, device = load_outline(name, tokenizer, settings)
    _check_room(name, outline, device)
    with _explained(name):
        base = _base(name, settings)
        # On a GPU, transformers would fetch other code for some layers from the hub, chosen for inference.
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            **base, dtype=outline.dtype, device_map=device, output_loading_info=True, use_kernels=False
        )
        hf, loading_info = loaded
        if base != _origin(name, settings):
            hf = _adapted(hf, name, len(tokenizer), settings)
    if drops_attention_cap(hf):
        hf.set_attn_implementation("eager")
    hf.config.name_or_path = name
    return hf, _commit(name, settings), sorted(loading_info["missing_keys"])


def _adapted(hf: Any, name: str, tokens: int, settings: LoadOptions) -> Any:
    """Returns the base model under the PEFT adapter `name`, with larger embeddings if the adapter added tokens."""
    from peft import PeftModel

    if tokens > hf.get_input_embeddings().num_embeddings and _has_tokenizer(name, settings):
        hf.resize_token_embeddings(tokens, mean_resizing=False)
    return PeftModel.from_pretrained(hf, name, revision=_revision(settings), torch_device="cpu")


def _has_tokenizer(name: str, settings: LoadOptions) -> bool:
    return _file(name, settings, "tokenizer_config.json", "tokenizer.json") is not None


def load_outline(source: Any, tokenizer: Any, settings: LoadOptions) -> tuple[Any, Any, torch.device]:
    """Returns the model's outline (its shapes without weights), its tokenizer and its device. No
    weights are fetched.
    """
    hf, tokenizer = unpack(source, tokenizer, settings)
    if not isinstance(hf, str):
        return hf, tokenizer, device_of(hf)
    device = choose_device(settings.device)
    with _explained(hf):
        config = _config(hf, settings)
        with torch.device("meta"):
            hf = AutoModelForCausalLM.from_config(
                config,
                dtype=choose_dtype(settings.dtype, device),
                trust_remote_code=settings.trust_remote_code,
            )
    return hf, tokenizer, device


def differs_from_file(tokenizer: Any, texts: list[str]) -> bool | None:
    """Returns whether the tokenizer splits any text unlike its tokenizer.json, or None if that file is not at hand.

    transformers rebuilds some tokenizers from their class, with other rules. numlever follows the loaded
    tokenizer, so that its ids are those that plain transformers code would feed.
    """
    name = tokenizer.name_or_path
    try:
        path = cached_file(name, "tokenizer.json", local_files_only=True) if name else None
    except (OSError, ValueError):
        path = None
    if path is None:
        return None
    from_file = PreTrainedTokenizerFast(tokenizer_file=path)
    return any(from_file.tokenize(text) != tokenizer.tokenize(text) for text in texts)


def choose_device(name: str) -> torch.device:
    """Returns the named device, or refuses one that does not work. "auto" is a GPU if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise NumleverError(f"The device {name!r} is not available here. Use --device cpu.") from None
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Returns the named dtype. "auto" is bfloat16 on a GPU that multiplies it natively, and float32 elsewhere.

    In 16 bits, some answers change with the batch that they run in.
    """
    if name != "auto":
        return getattr(torch, name)
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_native else torch.float32


def check_quantisation(config: Any, modules: Iterable[Any] = ()) -> None:
    """Refuses LLM.int8(), which picks its outlier features over the whole batch."""
    settings = getattr(config, "quantization_config", None) or {}
    if not isinstance(settings, dict):
        settings = settings.to_dict()
    thresholds = [module.state.threshold for module in modules if type(module).__name__ == "Linear8bitLt"]
    if settings.get("load_in_8bit"):
        thresholds.append(settings.get("llm_int8_threshold", DEFAULT_INT8_THRESHOLD))
    if any(thresholds):
        raise NumleverError(
            "With load_in_8bit, outlier features are picked over the whole batch, so one prompt or arm would change "
            "another's logits. Load the model in Python with BitsAndBytesConfig(load_in_8bit=True, "
            "llm_int8_threshold=0), or in 4 bits with load_in_4bit=True."
        )


def _check_room(name: str, outline: Any, device: torch.device) -> None:
    """Refuses weights that would not fit in memory, before the system kills the process without a message."""
    needed = weight_bytes(outline)
    if not getattr(outline.config, "quantization_config", None) and needed > (free := free_bytes(device)):
        halve = "--dtype bfloat16, " if outline.dtype == torch.float32 else ""
        raise NumleverError(
            f"Cannot load the model {name!r}: its weights take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB of "
            f"memory is free on {device}. Use {halve}a smaller model, or from Python one loaded with device_map."
        )


def _config(name: str, settings: LoadOptions) -> Any:
    """Returns the model's configuration. A PEFT adapter has that of the model that it was made for."""
    config = AutoConfig.from_pretrained(**_base(name, settings))
    if config.is_encoder_decoder:
        raise NumleverError(f"Cannot load the model {name!r}: it has an encoder. Choose a causal language model.")
    check_quantisation(config)
    return config


def _adapter(name: str, settings: LoadOptions) -> Any:
    """Returns the PEFT configuration if the name is an adapter's, and None for a whole model, even with an adapter."""
    if (Path(name) / "config.json").exists() or not find_adapter_config_file(name, revision=_revision(settings)):
        return None
    if find_spec("peft") is None:
        raise NumleverError(f"{name!r} is a PEFT adapter, which needs that package. Run: pip install peft")
    from peft import PeftConfig

    adapter = PeftConfig.from_pretrained(name, revision=_revision(settings))
    check_adapter(adapter)
    if not adapter.base_model_name_or_path:
        raise NumleverError(f"The adapter {name!r} does not name its base model. Pass the PeftModel from Python.")
    return adapter


def _base(name: str, settings: LoadOptions) -> dict[str, Any]:
    """Returns the `from_pretrained` arguments for the base weights. An adapter's revision is not its base's."""
    adapter = _adapter(name, settings)
    if adapter is None:
        return _origin(name, settings)
    return _origin(adapter.base_model_name_or_path, settings) | {"revision": adapter.revision or "main"}


def _origin(name: str, settings: LoadOptions) -> dict[str, Any]:
    """Returns the `from_pretrained` arguments for this name."""
    trust = settings.trust_remote_code
    return {"pretrained_model_name_or_path": name, "revision": _revision(settings), "trust_remote_code": trust}


def _revision(settings: LoadOptions) -> str:
    return settings.revision or "main"


def _file(name: str, settings: LoadOptions, *files: str, **options: Any) -> str | None:
    """Returns the path of the first of these files that the model has, or None."""
    for file in files:
        with suppress(OSError):
            if path := cached_file(name, file, revision=_revision(settings), **options):
                return path
    return None


def _commit(name: str, settings: LoadOptions) -> str | None:
    """Returns the hub commit that a name stands for, which the cache keeps as the name of its folder."""
    folder = Path(_file(name, settings, "config.json", "adapter_config.json", local_files_only=True) or "").parent
    return folder.name if folder.parent.name == "snapshots" else None


def unpack(source: Any, tokenizer: Any, settings: LoadOptions) -> tuple[Any, Any]:
    """Returns the name or the transformers model that a user's `source` stands for, and its tokenizer."""
    if isinstance(source, tuple) and len(source) == 2:
        source, tokenizer = source
    elif isinstance(source, Runner):
        if tokenizer is None:
            tokenizer = getattr(source, "tokenizer", None)
        source = source.hf
    if not isinstance(source, str | PathLike):
        return unwrapped(source), tokenizer_for(source, tokenizer, settings)
    name = str(Path(source).expanduser()) if str(source).startswith("~") else str(source)
    if settings.revision and Path(name).is_dir():
        raise NumleverError("A folder has no revisions. Leave the revision out, or give a hub name.")
    with _explained(name):
        _config(name, settings)  # This comes first, as its errors are clearer than a tokenizer's.
        origin = _origin(name, settings) if _has_tokenizer(name, settings) else _base(name, settings)
    return name, _tokenizer(origin, tokenizer)


def tokenizer_for(hf: Any, tokenizer: Any, settings: LoadOptions) -> Any:
    """Returns the given tokenizer, or else the one that goes by the loaded model's name."""
    check_loaded(hf, settings)
    if tokenizer is None and not hf.config.name_or_path:
        raise NumleverError("This model has no name to find its tokenizer by. Pass tokenizer=...")
    return _tokenizer(_origin(hf.config.name_or_path, settings), tokenizer)


def _tokenizer(origin: dict[str, Any], tokenizer: Any) -> Any:
    """Returns the given tokenizer, or else loads one from `origin`. It refuses one without character offsets."""
    if tokenizer is None:
        with _explained(origin["pretrained_model_name_or_path"]):
            tokenizer = AutoTokenizer.from_pretrained(**origin)
    if not getattr(tokenizer, "is_fast", False):
        raise NumleverError(
            "This tokenizer gives no character offsets, which locate the operands. Use one that has a tokenizer.json."
        )
    return tokenizer


def check_loaded(hf: Any, settings: LoadOptions) -> None:
    """Refuses a loaded model that is not a causal language model, or that the settings would have to change."""
    if not (hasattr(hf, "generate") and hasattr(hf, "config")) or hf.config.is_encoder_decoder:
        raise NumleverError(
            f"{type(hf).__name__} is not a causal language model. Pass a model from AutoModelForCausalLM. "
            "Commands and Model.load also take a name or a folder."
        )
    if settings.revision:
        raise NumleverError("A loaded model has no revisions. Leave the revision out, or give a hub name.")
    if settings.dtype != "auto" and getattr(torch, settings.dtype) != hf.dtype:
        raise NumleverError(f"The model is loaded in {hf.dtype} and is never cast. Omit dtype, or cast it first.")
    if settings.device != "auto" and choose_device(settings.device).type != device_of(hf).type:
        raise NumleverError(f"The model is on {device_of(hf)} and is never moved. Omit device, or move it first.")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turns the ways in which loading fails into one message each."""
    try:
        yield
    except NumleverError:
        raise
    except Exception as error:  # Each family, quantiser and file format has errors of its own.
        text = str(error).strip()
        if is_out_of_memory(error):
            fix = "it does not fit in memory. Use --dtype bfloat16, or a smaller model."
        elif isinstance(error, ImportError):
            fix = f"it needs a package that is not installed, or is too old. {' '.join(text.split())}"
        elif "trust_remote_code" in text:
            fix = "it needs its own code to be run. If you trust it, add --trust-remote-code."
        elif "gated" in text:
            fix = "it is gated. Accept its terms on huggingface.co, then run `hf auth login`."
        elif "couldn't connect" in text:
            fix = (
                "it is no folder and is not in the cache, and the Hugging Face hub cannot be reached or refuses it. "
                "Check the name and your connection, or give the folder of a copy."
            )
        elif "Unrecognized configuration class" in text:
            fix = "it is not a causal language model. Choose one that is."
        elif isinstance(error, OSError) and not Path(name).exists():
            fix = (
                "no folder has that name, and the Hugging Face hub did not give it. Check the name and "
                "--revision, your connection, and `hf auth login` if it is private."
            )
        else:
            fix = (
                f"{text.splitlines()[0].rstrip('.') if text else type(error).__name__}. Check that it is a "
                f"whole model, with its tokenizer, that transformers {transformers.__version__} can load."
            )
        raise NumleverError(f"Cannot load the model {name!r}: {fix}") from error
