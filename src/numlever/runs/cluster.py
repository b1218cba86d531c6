"""Computes units on Ray actors. Scheduling, retries and transport are all Ray's."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from numlever.engine import load_outline
from numlever.engine.batching import free_bytes, weight_bytes
from numlever.errors import NumleverError
from numlever.model import Model, load_model
from numlever.progress import tell
from numlever.runs import Arrays
from numlever.runs.identity import WEIGHTS, model_identity
from numlever.settings import LoadingSettings, RunSettings
from numlever.tasks.answers.rule import Ending
from numlever.version import __version__

Job = Any  # has `compute(model, stop)`
Stopping = tuple[int, Ending]  # the arguments of `Model.stop_rule`
PATIENCE_SECONDS = 60
RETRIES = 3  # of a unit whose worker died, before the run stops
RESTARTS = 10  # of each worker
AHEAD = 2  # units in flight for each worker, which bounds the driver's memory


@dataclass(frozen=True)
class Copy:
    """What all copies of the model must have in common to compute the same."""

    dtype: str
    model: dict[str, Any]  # see `model_identity`
    engine: str
    version: str

    @classmethod
    def of(cls, model: Model, engine: str) -> "Copy":
        return cls(str(model.dtype).removeprefix("torch."), model_identity(model), engine, __version__)

    def fault(self, wanted: "Copy") -> str | None:
        if self.version != wanted.version:
            return f"It has numlever {self.version}, and the driver {wanted.version}. Install the same one."
        if self.dtype != wanted.dtype:
            return f"Its hardware suits {self.dtype}, and another worker's {wanted.dtype}. Choose one with --dtype."
        advice = "Give every node the same model and transformers, and pin it with --revision."
        if self.model[WEIGHTS] != wanted.model[WEIGHTS]:
            return f"Its model has other weights or another configuration than the driver's. {advice}"
        for name, value in self.model.items():
            if value != wanted.model[name]:
                return f"Its {name} is {value}, and the driver's is {wanted.model[name]}. {advice}"
        if self.engine != wanted.engine:
            return f"Its self-checks chose the {self.engine}, and another worker's the {wanted.engine}."
        return None


class Worker:
    """Ray builds it again after a crash, perhaps on another node, so each unit comes with all that it needs.

    A fault in loading is kept for the first call to raise.
    """

    def __init__(self, source: str, loading: LoadingSettings, threads: int) -> None:
        torch.set_num_threads(threads)
        self.fault: str | None = None
        try:
            self.model = load_model(source, None, loading)
            self.copy = Copy.of(self.model, self.model.engine.__name__)
        except NumleverError as error:
            self.fault = str(error)

    def describe(self) -> tuple[Copy, int, dict[str, str]]:
        """With the batch size that fits its own device, and its self-checks."""
        self.check(None)
        return self.copy, self.model.batch, self.model.checks

    def check(self, wanted: Copy | None) -> None:
        if fault := self.fault or (wanted and self.copy.fault(wanted)):
            raise NumleverError(f"The Ray worker on {socket.gethostname()} cannot work. {fault}")

    def compute(self, key: str, job: Job, wanted: Copy, batch: int, stop: Stopping) -> tuple[str, Arrays]:
        self.check(wanted)
        self.model.batch = batch
        return key, job.compute(self.model, self.model.stop_rule(*stop))


@dataclass(frozen=True)
class Cluster:
    actors: list[Any]
    device: str  # the workers' kind
    copy: Copy
    model: Model  # the driver's: on its processor, with the workers' dtype, batch size and self-checks

    def map(self, jobs: Iterable[tuple[str, Job]], batch: int, stop: Stopping) -> Iterator[tuple[str, Arrays]]:
        """Each job's key and result, as they finish. Jobs are made only as they are needed."""
        from ray.util import ActorPool

        pool, waiting = ActorPool(self.actors), iter(jobs)

        def submit(count: int) -> None:
            for job in islice(waiting, count):
                pool.submit(lambda actor, own: actor.compute.remote(*own, self.copy, batch, stop), job)

        with _explained():
            submit(AHEAD * len(self.actors))
            while pool.has_next():
                yield pool.get_next_unordered()
                submit(1)


@contextmanager
def workers(source: str | PathLike, settings: RunSettings) -> Iterator[Cluster]:
    """The workers load first, and their hardware decides the dtype and the batch size. The driver uses no GPU."""
    import ray

    usual = "cuda" if ray.cluster_resources().get("GPU") else "cpu"
    device = usual if settings.loading.device == "auto" else settings.loading.device.partition(":")[0]
    outline, _, _ = load_outline(source, None, settings.loading.changed(device="cpu"))  # finds a wrong name at once
    folder = Path(source).expanduser()  # a worker has another working folder
    actors = _start(str(folder.resolve() if folder.is_dir() else source), device, settings, weight_bytes(outline))
    try:
        with _explained():
            asked = [each.describe.remote() for each in actors]
            if late := ray.wait(asked, num_returns=len(asked), timeout=PATIENCE_SECONDS)[1]:
                tell(f"{len(late)} of {len(asked)} workers are still loading, or waiting for room. See `ray status`.")
            copies, batches, checks = zip(*ray.get(asked), strict=True)
            model = load_model(source, None, settings.loading.changed(device="cpu", dtype=copies[0].dtype))
            model.batch, model.checks, copy = min(batches), checks[0], Copy.of(model, copies[0].engine)
            ray.get([each.check.remote(copy) for each in actors])
        yield Cluster(actors, device, copy, model)
    finally:
        for each in actors:
            ray.kill(each)


def _start(source: str, device: str, settings: RunSettings, weights: int) -> list[Any]:
    """One actor for each GPU, or without GPUs one for each node; or `--workers`."""
    import ray

    gpus, nodes = int(device == "cuda"), [node["Resources"] for node in ray.nodes() if node["Alive"]]
    places = [int(node.get("GPU" if gpus else "CPU", 0)) for node in nodes]
    count = settings.cluster.workers or (sum(places) if gpus else sum(map(bool, places)))
    if not 0 < count <= sum(places):
        kind = "GPU" if gpus else "CPU"
        raise NumleverError(
            f"The cluster has {sum(places)} {kind}s, and each of {count or 1} workers needs one. "
            "Lower --workers, or add nodes."
        )
    if not gpus and len(nodes) == 1 and settings.cluster.ray == "local":
        _check_memory(weights, count + 1)
    cpus = 0 if gpus else max(n for n in range(1, max(places) + 1) if sum(each // n for each in places) >= count)
    cpus = min(cpus, max(int(ray.available_resources().get("CPU", 0)) // count, 1))
    actor: Any = ray.remote(num_gpus=gpus, num_cpus=cpus, max_restarts=RESTARTS, max_task_retries=RETRIES)(Worker)
    return [actor.remote(source, settings.loading.changed(device=device), max(cpus, 1)) for _ in range(count)]


def _check_memory(weights: int, count: int) -> None:
    needed, free = count * weights, free_bytes(torch.device("cpu"))
    if needed > free:
        raise NumleverError(
            f"{count} copies of the model take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. Lower --workers."
        )


@contextmanager
def _explained() -> Iterator[None]:
    from ray.exceptions import RayError, RayTaskError

    try:
        yield
    except RayError as error:
        if isinstance(error, RayTaskError):
            raise error.cause from None
        raise NumleverError(
            "A Ray worker was lost for good. Finished work is kept, and the same command goes on. "
            f"Ray's reason is {type(error).__name__}: {error}"
        ) from error
