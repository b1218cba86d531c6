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
from numlever.engine.stopping import Stopping
from numlever.errors import NumleverError
from numlever.model import Model, load_model
from numlever.progress import tell
from numlever.runs import Arrays
from numlever.runs.identity import WEIGHTS, model_identity
from numlever.settings import LoadingSettings, RunSettings
from numlever.version import __version__

Job = Any  # One unit's work: an object with the method `compute(model, stop)`.
PATIENCE_SECONDS = 60  # After this long, the user is told that workers are still loading.
RESTARTS = 10  # Each worker may be restarted so many times, before the run stops.
# A unit is retried without limit, since a lost node uses up retries in the half minute before Ray takes it for dead.
RETRIES = -1
AHEAD = 2  # So many units are in flight for each worker, which bounds the driver's memory.


@dataclass(frozen=True)
class Copy:
    """What all copies of the model must have in common to compute the same."""

    dtype: str
    model: dict[str, Any]  # As `model_identity` returns it.
    engine: str
    version: str

    @classmethod
    def of(cls, model: Model, engine: str) -> "Copy":
        """Describes a loaded model that computes with the engine of this name."""
        return cls(str(model.dtype).removeprefix("torch."), model_identity(model), engine, __version__)

    def fault(self, wanted: "Copy") -> str | None:
        """Returns how this copy differs from the one that the run needs, and what to do, or None if they agree."""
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
    """A Ray actor that holds one copy of the model.

    Ray builds it again after a crash, perhaps on another node, so each unit comes with all that it needs.
    """

    def __init__(self, source: str, loading: LoadingSettings, threads: int) -> None:
        torch.set_num_threads(threads)
        self.fault: str | None = None  # An error in loading is kept for the first call to raise.
        try:
            self.model = load_model(source, None, loading)
            self.copy = Copy.of(self.model, self.model.engine.__name__)
        except NumleverError as error:
            self.fault = str(error)

    def describe(self) -> tuple[Copy, int, dict[str, str]]:
        """Returns this worker's copy, the batch size that fits its device, and the outcome of its self-checks."""
        self.check(None)
        return self.copy, self.model.batch, self.model.checks

    def check(self, wanted: Copy | None) -> None:
        """Raises an error if the model could not be loaded, or differs from the copy that the run needs."""
        if fault := self.fault or (wanted and self.copy.fault(wanted)):
            raise NumleverError(f"The Ray worker on {socket.gethostname()} cannot work. {fault}")

    def compute(self, key: str, job: Job, wanted: Copy, batch: int, stop: Stopping) -> tuple[str, Arrays]:
        """Computes one unit, and returns it with its key."""
        self.check(wanted)
        self.model.batch = batch
        return key, job.compute(self.model, self.model.stop_rule(*stop))


@dataclass(frozen=True)
class Cluster:
    """The running workers of one model."""

    actors: list[Any]
    device: str  # The kind of device that the workers use.
    copy: Copy
    model: Model  # The driver's copy, on its processor, with the workers' dtype, batch size and self-checks.

    def map(self, jobs: Iterable[tuple[str, Job]], stop: Stopping, batch: int) -> Iterator[tuple[str, Arrays]]:
        """Yields each job's key and result, as they finish. Jobs are taken from `jobs` only as they are needed."""
        from ray.util import ActorPool

        pool = ActorPool(self.actors)
        waiting = iter(jobs)

        def compute_on(actor: Any, keyed_job: tuple[str, Job]) -> Any:
            return actor.compute.remote(*keyed_job, self.copy, batch, stop)

        def submit(count: int) -> None:
            for keyed_job in islice(waiting, count):
                pool.submit(compute_on, keyed_job)

        with _explained():
            submit(AHEAD * len(self.actors))
            while pool.has_next():
                yield pool.get_next_unordered()
                submit(1)


@contextmanager
def workers(source: str | PathLike, settings: RunSettings) -> Iterator[Cluster]:
    """Starts the workers for a model, and stops them on leaving.

    The workers load first, and their hardware decides the dtype and the batch size. The driver uses no GPU.
    """
    import ray

    device = settings.loading.device.partition(":")[0]
    if settings.loading.device == "auto":
        device = "cuda" if ray.cluster_resources().get("GPU") else "cpu"
    on_cpu = settings.loading.changed(device="cpu")
    outline, _, _ = load_outline(source, None, on_cpu)  # This refuses a wrong name before any worker starts.
    folder = Path(source).expanduser()
    absolute_source = str(folder.resolve() if folder.is_dir() else source)  # A worker has another working folder.
    actors = _start_actors(absolute_source, device, settings, weight_bytes(outline))
    try:
        with _explained():
            descriptions = [actor.describe.remote() for actor in actors]
            _, late = ray.wait(descriptions, num_returns=len(actors), timeout=PATIENCE_SECONDS)
            if late:
                tell(f"{len(late)} of {len(actors)} workers are still loading, or waiting for room. See `ray status`.")
            copies, batches, checks = zip(*ray.get(descriptions), strict=True)
            model = load_model(source, None, on_cpu.changed(dtype=copies[0].dtype))
            model.batch = min(batches)
            model.checks = checks[0]
            wanted = Copy.of(model, copies[0].engine)
            ray.get([actor.check.remote(wanted) for actor in actors])
        yield Cluster(actors, device, wanted, model)
    finally:
        for actor in actors:
            ray.kill(actor)


def _start_actors(source: str, device: str, settings: RunSettings, model_bytes: int) -> list[Any]:
    """Starts as many actors as `--workers` says. By default there is one for each GPU, or else for each node."""
    import ray

    uses_gpus = device == "cuda"
    resource = "GPU" if uses_gpus else "CPU"
    units_by_node = [int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"]]
    total_units = sum(units_by_node)
    usable_nodes = sum(units > 0 for units in units_by_node)
    n_workers = settings.cluster.workers or (total_units if uses_gpus else usable_nodes)
    if not 0 < n_workers <= total_units:
        raise NumleverError(
            f"The cluster has {total_units} {resource}s, and each of {n_workers or 1} workers needs one. "
            "Lower --workers, or add nodes."
        )
    if not uses_gpus and len(units_by_node) == 1 and settings.cluster.ray == "local":
        _check_memory(model_bytes, n_workers + 1)  # The driver has a copy too.
    cpus = 0 if uses_gpus else _most_cpus_per_worker(units_by_node, n_workers)
    free_cpus = int(ray.available_resources().get("CPU", 0))
    cpus = min(cpus, max(free_cpus // n_workers, 1))
    make_remote = ray.remote(num_gpus=int(uses_gpus), num_cpus=cpus, max_restarts=RESTARTS, max_task_retries=RETRIES)
    actor_class: Any = make_remote(Worker)
    loading = settings.loading.changed(device=device)
    return [actor_class.remote(source, loading, max(cpus, 1)) for _ in range(n_workers)]


def _most_cpus_per_worker(cpus_by_node: list[int], n_workers: int) -> int:
    """Returns the most CPUs that each worker can have, given that a worker cannot span nodes."""
    shares = range(1, max(cpus_by_node) + 1)
    return max(share for share in shares if sum(cpus // share for cpus in cpus_by_node) >= n_workers)


def _check_memory(model_bytes: int, count: int) -> None:
    """Refuses to load more copies of the model than this machine's memory holds."""
    needed = count * model_bytes
    free = free_bytes(torch.device("cpu"))
    if needed > free:
        raise NumleverError(
            f"{count} copies of the model take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. Lower --workers."
        )


@contextmanager
def _explained() -> Iterator[None]:
    """Raises a worker's error as it is, and turns Ray's errors into advice."""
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
