"""Where a run's model is loaded: in this process, or on Ray's workers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch

from numlever.errors import NumleverError
from numlever.model import Model, load_model
from numlever.runs.cluster import Cluster, workers
from numlever.settings import RunSettings


@dataclass(frozen=True)
class Host:
    """A loaded model, and the Ray workers that compute in its place if there are any."""

    model: Model
    cluster: Cluster | None = None

    @property
    def device(self) -> str:
        """The kind of device that computes the units, such as "cuda"."""
        return self.cluster.device if self.cluster else self.model.network.device.type


@contextmanager
def hosted(source: Any, tokenizer: Any, settings: RunSettings) -> Iterator[Host]:
    """Loads a model for as long as the `with` block lasts. `source` is a name, a folder or a loaded model."""
    if not settings.cluster.ray:
        yield Host(load_model(source, tokenizer, settings.loading))
        return
    if tokenizer is not None or not isinstance(source, str | PathLike):
        raise NumleverError("Ray workers load the model themselves. Pass its name or folder, and no tokenizer.")
    release_memory()  # A worker may get a GPU that an earlier run in this process used.
    with workers(source, settings) as cluster:
        yield Host(cluster.model, cluster)


def release_memory() -> None:
    """Frees the memory of the models that are no longer used."""
    gc.collect()
    torch.cuda.empty_cache()
