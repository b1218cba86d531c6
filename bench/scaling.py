"""Measures time and peak memory on rows that fill a batch and on ten times as many, each in a fresh process."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import psutil
import torch

import numlever
from bench.subjects import subject
from bench.timing import timed
from numlever.experiments.patch.step import ROWS_AT_ONCE
from numlever.framework.plans import SEARCH_ROWS
from numlever.methods.work import UNIT_ROWS

CASES: dict[str, dict[str, Any]] = {
    "probe": {"target": "a,b"},
    "patch": {},
    "steer": {"direction": "magnitude,oracle"},
}
MOST_GROWTH = 0.2


def full_rows(command: str, batch: int) -> int:
    """Returns how many problems fill a unit of activations, a block of patches, or a search on a tenth of them."""
    unit_rows = max(UNIT_ROWS, batch // 4)
    if command == "probe":
        return unit_rows
    if command == "patch":
        return ROWS_AT_ONCE
    return max(unit_rows * 10 // 9, 10 * (SEARCH_ROWS["quick"] or 0))


def compare_sizes(model: str, device: str, only: Iterable[str] = CASES, **settings: Any) -> list[dict[str, Any]]:
    """Prints and returns each command's measurements at both sizes."""
    results = []
    for command in only:
        small, large = (
            _in_a_process(_measure, model, device, command, times, CASES[command] | settings) for times in (1, 10)
        )
        growth = large["peak_gb"] / small["peak_gb"] - 1
        results.append({"workload": f"scaling, {command}", "small": small, "large": large, "growth": growth})
        sizes = "; ".join(
            "{rows} rows {seconds:.1f} s, {peak_gb:.2f} GB".format(**measured) for measured in (small, large)
        )
        print(
            f"scaling, {command} on {model}: {sizes}\n  {large['seconds'] / small['seconds']:.1f}x the time (at most "
            f"11x), {growth:+.0%} memory (under {MOST_GROWTH:.0%})",
            flush=True,
        )
    return results


def compare_reading(model: str, device: str, texts: list[str]) -> dict[str, Any]:
    """Prints and returns the peak memory of reading the numbers of 100 and of 1,000 texts, less that of the result."""
    small, large = (_in_a_process(_measure_reading, model, device, texts[:count]) for count in (100, 1000))
    growth = (large["peak_gb"] - large["result_gb"]) / (small["peak_gb"] - small["result_gb"]) - 1
    sizes = "; ".join(
        "{rows} texts {seconds:.1f} s, from {loaded_gb:.2f} to {peak_gb:.2f} GB, result {result_gb:.2f}".format(
            **measured
        )
        for measured in (small, large)
    )
    print(
        f"reading on {model}: {sizes}\n  {growth:+.0%} memory beside the result (under {MOST_GROWTH:.0%})", flush=True
    )
    return {"workload": "reading", "small": small, "large": large, "growth": growth}


def _in_a_process(measure: Callable[..., dict[str, float]], *args: Any) -> dict[str, float]:
    """Measures in a fork server's child, since a direct child would inherit this process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure, *args).result()


def _measure(name: str, device: str, command: str, times: int, settings: dict[str, Any]) -> dict[str, float]:
    """Returns the time and the peak memory of one command, from a loaded model to the written report."""
    model = numlever.Model(*subject(name, torch.float32, device))
    function = getattr(numlever, command)
    rows = times * full_rows(command, model.batch)
    if command != "probe":
        middles_of_thirds = [model.n_layers * sixth // 6 for sixth in (1, 3, 5)]
        settings = settings | {"layers": middles_of_thirds}
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(lambda: function(model, n=rows, out=Path(folder), progress=False, **settings))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"rows": rows, "seconds": seconds, "peak_gb": peak / 1e9}


def _measure_reading(name: str, device: str, texts: list[str]) -> dict[str, float]:
    """Returns the time and the peak memory of reading every number of these texts, in the first four blocks.

    The memory is polled, because the peak that the system records is that of loading, which would hide any growth.
    """
    model = numlever.Model(*subject(name, torch.float32, device))
    process = psutil.Process()
    loaded = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(timed, lambda: model.activations(texts, range(min(model.n_layers, 4)), at="numbers"))
        while wait([reading], timeout=0.002).not_done:
            peak = max(peak, process.memory_info().rss)
    seconds, states = reading.result()
    sizes = {"loaded_gb": loaded, "peak_gb": peak, "result_gb": sum(values.nbytes for values in states.values())}
    return {"rows": len(texts), "seconds": seconds} | {key: size / 1e9 for key, size in sizes.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", default=list(CASES), choices=CASES)
    for flag in ("--template", "--digits", "--max-tokens"):
        parser.add_argument(flag)
    comparisons = compare_sizes(**vars(parser.parse_args()))
    sys.exit(any(comparison["growth"] >= MOST_GROWTH for comparison in comparisons))
