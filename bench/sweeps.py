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

# Each peer has a module in bench/peers and a class. It is imported only if it is used, as it needs its library.
PEERS = {
    "hooks": ("hooks", "HooksPeer"),
    "transformer-lens": ("lens", "TransformerLensPeer"),
    "nnsight": ("trace", "NnsightPeer"),
    "hand-written": ("handwritten", "HandwrittenPeer"),
}
WORKLOADS = ("capture", "patching", "steering", "oracle", "heads", "whole")
PUBLIC = "Model.generate"


def make_peers(names: list[str], model: Model, max_tokens: int) -> dict[str, Peer]:
    """Returns the named peers, warmed up by one small pass each."""
    stop = model.stop_rule(max_tokens, INTEGERS.ending)
    peers = {}
    for name in names:
        module_name, class_name = PEERS[name]
        peer_class = getattr(import_module(f"bench.peers.{module_name}"), class_name)
        peers[name] = peer_class(model.hf, model.tokenizer, stop)
        peers[name].capture(torch.ones(2, 4, dtype=torch.long, device=model.network.device), [3])
    return peers


def compare(workload: Workload, model: Model, peers: dict[str, Peer], rounds: int, all_cells: bool) -> dict[str, Any]:
    """Returns the times of numlever and of each peer on one workload, and how often their outcomes agree.

    numlever runs the whole workload in every round. A peer runs one cell at a time anyway, so by default it runs a
    sample of them, spread over the rounds. Each sampled cell gives an estimate of the peer's whole time: its set-up,
    once, plus that cell's time for every cell. The median of those ignores the cells that one endless answer makes
    long, and so favours the peer. With `all_cells` a peer runs everything, and its true time stands beside that
    estimate.
    """
    peers_run_all = all_cells or workload.cells == 1 or workload.name == "whole"
    seconds = defaultdict(list)
    agreement = defaultdict(list)
    estimate_over_true = defaultdict(list)
    gflops = []
    for turn in range(rounds):
        with counting_flops(model.hf) as flops:
            taken, outcomes = timed(workload.run_numlever)
        seconds["numlever"].append(taken)
        gflops.append(flops[0] / taken)
        if workload.run_public:
            with counting_flops(model.hf):  # The public method is timed under the same hooks.
                taken, texts = timed(workload.run_public)
            seconds[PUBLIC].append(taken)
            decode = model.stop_rule(1, None).text
            for cell_tokens, cell_texts in zip(outcomes, texts, strict=True):
                agreement[PUBLIC] += agrees([decode(tokens) for tokens in cell_tokens], cell_texts)
        cells = list(range(workload.cells)) if peers_run_all else workload.sample[turn::rounds]
        if not cells:
            continue
        for name, peer in peers.items():
            taken, peer_outcomes = timed(workload.run_peer, peer, cells)
            estimates = whole_times(taken, peer.cell_seconds, workload.cells) if workload.cells > 1 else [taken]
            seconds[name] += [taken] if peers_run_all else estimates
            if peers_run_all and workload.cells > 1:
                estimate_over_true[name].append(statistics.median(estimates[cell] for cell in workload.sample) / taken)
            for cell, peer_outcome in zip(cells, peer_outcomes, strict=True):
                agreement[name] += agrees(outcomes[cell], peer_outcome)

    times = {name: spread(round_seconds) for name, round_seconds in seconds.items()}
    ratios = {name: times[name]["median"] / times["numlever"]["median"] for name in times if name != "numlever"}
    libraries = [ratios[name] for name in peers if name != "hand-written"]
    result = {
        "workload": workload.name,
        "about": workload.about,
        "cells": workload.cells,
        "cells_run_by_peers": workload.cells if peers_run_all else len(workload.sample),
        "seconds": times,
        "speedup": ratios,
        "speedup_on_fastest_library": min(libraries, default=None),
        "scaled_over_true": {name: statistics.median(shares) for name, shares in estimate_over_true.items()},
        "speedup_by_means": {name: times[name]["mean"] / times["numlever"]["mean"] for name in ratios},
        "agreement": {name: [int(np.sum(by_row)), len(by_row)] for name, by_row in agreement.items()},
        "gflops": statistics.median(gflops),
        "gflops_limit": matrix_limit(model.dtype, model.network.device),
    }
    if workload.clean is not None:
        result["changed"] = changed_share(outcomes, workload.clean)
    if isinstance(workload.clean, list):
        lengths = np.array([[len(row) for row in cell] for cell in outcomes])
        result["tokens"] = {"mean": lengths.mean(), "longest_in_median_cell": np.median(lengths.max(axis=1))}
    return result


def whole_times(taken: float, cell_seconds: list[float], cells: int) -> list[float]:
    """Returns an estimate of the time for all `cells` from each sampled cell. The time outside cells counts once."""
    return [taken - sum(cell_seconds) + cells * seconds for seconds in cell_seconds]


def faults(result: dict[str, Any], dtype: torch.dtype) -> list[str]:
    """Returns the reasons, if any, for which the comparison is void."""
    reasons = [
        f"{result['workload']}: {name} agrees on only {same} of {count} rows"
        for name, (same, count) in result["agreement"].items()
        if dtype == torch.float32 and same < count
    ]
    if result["workload"] == "steering" and result["changed"] < LEAST_CHANGED:
        reasons.append(f"steering changes only {result['changed']:.0%} of the answers")
    return reasons


def describe(result: dict[str, Any]) -> str:
    """Returns the result of `compare` as lines for the terminal."""
    lines = [
        f"{result['workload']}: {result['cells']} cells, peers ran {result['cells_run_by_peers']}. {result['about']}"
    ]
    for name, times in result["seconds"].items():
        line = f"  {name:<17}{shown(times):<28}"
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
