"""Times numlever against the peers, in alternating rounds, and checks that their answers agree."""

import statistics
from collections import defaultdict
from importlib import import_module
from typing import Any

import numpy as np
import torch

from bench.peers.contract import Peer
from bench.timing import counting_flops, matrix_limit, shown, spread, timed
from bench.workloads import LEAST_CHANGED, Workload, agrees, changed_share
from numlever.model import Model
from numlever.tasks.answers.rule import INTEGERS

PEERS = {
    "hooks": ("hooks", "Hooks"),
    "transformer-lens": ("lens", "Lens"),
    "nnsight": ("trace", "Trace"),
    "hand-written": ("handwritten", "Handwritten"),
}
WORKLOADS = ("capture", "patching", "steering", "oracle", "heads", "whole")
PUBLIC = "Model.generate"


def make_peers(names: list[str], model: Model, max_tokens: int) -> dict[str, Peer]:
    peers = {}
    for name in names:
        module, kind = PEERS[name]
        peers[name] = peer = getattr(import_module(f"bench.peers.{module}"), kind)(
            model.hf, model.tokenizer, model.stop_rule(max_tokens, INTEGERS.ending)
        )
        peer.capture(torch.ones(2, 4, dtype=torch.long, device=model.network.device), [3])  # warms it up
    return peers


def compare(workload: Workload, model: Model, peers: dict[str, Peer], rounds: int, all_cells: bool) -> dict[str, Any]:
    """numlever runs the whole workload in every round.

    A peer runs one cell at a time anyway, so by default it runs a sample of them, spread over the rounds. Each
    gives an estimate of its whole time: its set-up, once, plus that cell for every cell. The median of those
    ignores the cells that one endless answer makes long, and so favours the peer. With `all_cells` it runs
    everything, and its true time stands beside that estimate.
    """
    seconds, agreement, rates = defaultdict(list), defaultdict(list), []
    whole, scaled = all_cells or workload.cells == 1 or workload.name == "whole", defaultdict(list)
    for turn in range(rounds):
        with counting_flops(model.hf) as flops:
            taken, ours = timed(workload.ours)
        seconds["numlever"].append(taken)
        rates.append(flops[0] / taken)
        if workload.public:
            with counting_flops(model.hf):  # so that it bears the same hooks
                taken, texts = timed(workload.public)
            seconds[PUBLIC].append(taken)
            for cell, own in zip(ours, texts, strict=True):
                agreement[PUBLIC] += agrees(list(map(model.stop_rule(1, None).text, cell)), own)
        cells = list(range(workload.cells)) if whole else workload.sample[turn::rounds]
        for name, peer in peers.items() if cells else ():
            taken, theirs = timed(workload.theirs, peer, cells)
            estimates = whole_times(taken, peer.cell_seconds, workload.cells) if workload.cells > 1 else [taken]
            seconds[name] += [taken] if whole else estimates
            if whole and workload.cells > 1:
                scaled[name].append(statistics.median(estimates[cell] for cell in workload.sample) / taken)
            for cell, outcome in zip(cells, theirs, strict=True):
                agreement[name] += agrees(ours[cell], outcome)

    times = {name: spread(own) for name, own in seconds.items()}
    ratios = {name: times[name]["median"] / times["numlever"]["median"] for name in times if name != "numlever"}
    libraries = [ratios[name] for name in peers if name != "hand-written"]
    result = {
        "workload": workload.name,
        "about": workload.about,
        "cells": workload.cells,
        "cells_run_by_peers": workload.cells if whole else len(workload.sample),
        "seconds": times,
        "speedup": ratios,
        "speedup_on_fastest_library": min(libraries, default=None),
        "scaled_over_true": {name: statistics.median(own) for name, own in scaled.items()},
        "speedup_by_means": {name: times[name]["mean"] / times["numlever"]["mean"] for name in ratios},
        "agreement": {name: [int(np.sum(own)), len(own)] for name, own in agreement.items()},
        "gflops": statistics.median(rates),
        "gflops_limit": matrix_limit(model.dtype, model.network.device),
    }
    if workload.clean is not None:
        result["changed"] = changed_share(ours, workload.clean)
    if isinstance(workload.clean, list):
        lengths = np.array([[len(row) for row in cell] for cell in ours])
        result["tokens"] = {"mean": lengths.mean(), "longest_in_median_cell": np.median(lengths.max(axis=1))}
    return result


def whole_times(taken: float, cell_seconds: list[float], cells: int) -> list[float]:
    """From each sampled cell, the time for all `cells`. What was not spent in a cell is set-up, and counts once."""
    return [taken - sum(cell_seconds) + cells * each for each in cell_seconds]


def faults(result: dict[str, Any], dtype: torch.dtype) -> list[str]:
    """What would make the comparison void."""
    found = [
        f"{result['workload']}: {name} agrees on only {same} of {count} rows"
        for name, (same, count) in result["agreement"].items()
        if dtype == torch.float32 and same < count
    ]
    if result["workload"] == "steering" and result["changed"] < LEAST_CHANGED:
        found.append(f"steering changes only {result['changed']:.0%} of the answers")
    return found


def describe(result: dict[str, Any]) -> str:
    lines = [
        f"{result['workload']}: {result['cells']} cells, peers ran {result['cells_run_by_peers']}. {result['about']}"
    ]
    for name, figures in result["seconds"].items():
        line = f"  {name:<17}{shown(figures):<28}"
        if name in result["speedup"]:
            line += f"{result['speedup'][name]:>6.2f}x (by means {result['speedup_by_means'][name]:.1f}x)"
            line += "   {} of {} rows agree".format(*result["agreement"][name])
        if name in result["scaled_over_true"]:
            line += f"; scaled up from the sample, {result['scaled_over_true'][name]:.2f} of this time"
        lines.append(line)
    if best := result["speedup_on_fastest_library"]:
        lines.append(f"  {best:.2f}x the fastest library")
    lines.append(f"  {result['gflops']:.0f} GFLOP/s, {result['gflops'] / result['gflops_limit']:.0%} of the limit")
    if "changed" in result:
        lines.append(f"  the edits change {result['changed']:.0%} of the outcomes")
    if "tokens" in result:
        lengths = "; {mean:.1f} tokens on average, and the median cell's longest has {longest_in_median_cell:.0f}"
        lines[-1] += lengths.format(**result["tokens"])
    return "\n".join(lines)
