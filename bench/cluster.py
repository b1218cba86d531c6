"""Times one patching sweep on one Ray worker and on two, each of which has one thread."""

import json
import os
import pickle
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numlever
from bench.timing import timed
from bench.workloads import patch_grid, patching_setup
from numlever.experiments.eval.settings import EvalSettings
from numlever.methods.dataset import Dataset
from numlever.methods.units import Job
from numlever.methods.work import Work
from numlever.runs import Arrays, UnitStore, cluster
from numlever.runs.connection import connected
from numlever.tasks import ARITHMETIC, Wording
from numlever.tasks.answers.rule import INTEGERS
from numlever.tasks.prompts.wording import FIRST_TOKENS

TARGET_SPEEDUP = 1.7
ROWS = 24
BATCH = 256  # It is small, so that a short sweep still has several units for each worker.


def compare_workers(name: str) -> list[dict[str, Any]]:
    """Prints and returns the measurements of the named model on one worker and on two."""
    one, two = (_sweep(name, count) for count in (1, 2))
    if one.pop("answers") != two.pop("answers"):
        raise SystemExit("Void: one and two workers gave different answers.")
    print(
        f"ray, patching {one['cells']} cells x {ROWS} rows of {name} in {one['units']} units: one worker "
        f"{one['seconds']:.1f} s, two {two['seconds']:.1f} s, {one['seconds'] / two['seconds']:.2f}x "
        f"(target {TARGET_SPEEDUP}x)\n"
        f"  starting takes {one['start']:.0f} s and {two['start']:.0f} s more; {one['sent'] / 1e6:.1f} MB "
        f"sent, {one['returned'] / 1e6:.1f} MB returned; the driver computes for {two['driver']:.1f} s",
        flush=True,
    )
    return [{"workload": "ray", "one": one, "two": two}]


def _sweep(name: str, count: int) -> dict[str, Any]:
    """Runs the sweep on `count` workers, and returns its times, its traffic and its answers."""
    settings = EvalSettings().changed(ray="local", workers=count, dtype="float32", device="cpu")
    problems = numlever.data(digits=4, n=ROWS)
    traffic = {"units": 0, "sent": 0, "returned": 0}
    began = time.perf_counter()
    with (
        patch.dict(os.environ, RAY_OVERRIDE_RESOURCES=json.dumps({"CPU": count})),
        connected("local"),
        cluster.workers(name, settings) as workers,
        tempfile.TemporaryDirectory() as folder,
    ):
        model = workers.model
        model.batch = BATCH
        stop = (FIRST_TOKENS, INTEGERS.ending)
        layers = list(range(0, model.n_layers, 3))
        data = Dataset(ARITHMETIC, problems, Wording(), model.tokenizer)
        donors, positions = patching_setup(data)

        def count_sent(job: tuple[str, Job]) -> tuple[str, Job]:
            traffic["sent"] += len(pickle.dumps(job))
            return job

        def map_on_workers(jobs: Iterable[tuple[str, Job]]) -> Iterator[tuple[str, Arrays]]:
            for key, arrays in workers.map(map(count_sent, jobs), BATCH, stop):
                traffic["units"] += 1
                traffic["returned"] += sum(array.nbytes for array in arrays.values())
                yield key, arrays

        start_seconds = time.perf_counter() - began
        driver_began = time.process_time()
        work = Work(
            model, INTEGERS, FIRST_TOKENS, UnitStore(Path(folder)), "bench", quiet=True, elsewhere=map_on_workers
        )
        seconds, grid = timed(patch_grid, work, data.prompts, donors, layers, positions)
        driver_seconds = time.process_time() - driver_began
    times = {"seconds": seconds, "start": start_seconds, "driver": driver_seconds}
    return traffic | times | {"cells": len(grid), "answers": grid}
