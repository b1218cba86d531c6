"""Time and peak memory at one size and at ten times the rows, each in a fresh process."""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import numlever
from bench.subjects import subject
from bench.timing import timed

CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "probe": (600, {"target": "a,b", "digits": 5}),
    "patch": (20, {"layers": "4,12,20"}),
}


def compare_sizes(model: str, device: str) -> list[dict[str, Any]]:
    results = []
    for command, (rows, settings) in CASES.items():
        small, large = (_in_a_process(model, device, command, settings | {"n": n}) for n in (rows, 10 * rows))
        results.append({"workload": f"scaling, {command}", "rows": rows, "small": small, "large": large})
        print(
            f"scaling, {command} on {model}: {rows} rows {small[0]:.1f} s, {small[1]:.2f} GB; {10 * rows} rows "
            f"{large[0]:.1f} s, {large[1]:.2f} GB\n  {large[0] / small[0]:.1f}x the time (at most 11x), "
            f"{large[1] / small[1] - 1:+.0%} memory (under 20%)",
            flush=True,
        )
    return results


def _in_a_process(*args: Any) -> tuple[float, float]:
    # Through a fork server, since a direct child would inherit this process's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure, *args).result()


def _measure(model: str, device: str, command: str, settings: dict[str, Any]) -> tuple[float, float]:
    """From a loaded model to the written report."""
    loaded, function = subject(model, torch.float32, device), getattr(numlever, command)
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(lambda: function(loaded, out=Path(folder), progress=False, **settings))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9
