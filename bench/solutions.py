"""Patches the numbers of worked solutions, and scores each patch by the log-probability of the final answer."""

from typing import Any

import torch

from bench.peers.contract import Peer, Solutions
from bench.texts import WordProblem, near_length
from bench.workloads import Workload, evenly_spaced
from numlever import Replace, Trace
from numlever.model import Model

TOKENS = 150
NUMBERS = 4
LAYERS = 8


def patching_solutions(model: Model, problems: list[WordProblem], rows: int) -> Workload:
    """Returns the workload. Each row's donor is the row before it, at that row's number of the same rank."""
    nearest = near_length([problem.text for problem in problems], model.tokenizer, TOKENS, len(problems))
    traces: list[Trace] = []
    answers = []
    for problem in (problems[index] for index in nearest):
        trace = model.tokenize(problem.prompt, reply=problem.solution)
        if len(_reply_numbers(trace)) >= NUMBERS:
            traces.append(trace)
            answers.append(model.tokenizer(problem.answer, add_special_tokens=False)["input_ids"])
        if len(traces) == rows:
            break
    places = [
        [numbers[rank] for rank in evenly_spaced(len(numbers), NUMBERS)] for numbers in map(_reply_numbers, traces)
    ]
    layers = sorted(set(evenly_spaced(model.n_layers, LAYERS)))
    grid = [(layer, rank) for layer in layers for rank in range(NUMBERS)]

    def run_numlever() -> Any:
        states = model.activations(traces, layers, at=places)
        donors = {layer: states[layer].view(len(traces), NUMBERS, -1).roll(1, 0) for layer in layers}
        arms = [Replace(layer, donors[layer][:, rank], at=[[row[rank]] for row in places]) for layer, rank in grid]
        return model.logprobs(traces, answers, arms)

    def run_peer(peer: Peer, cells: list[int]) -> list[torch.Tensor]:
        solutions = Solutions.of([trace.ids for trace in traces], answers, places, model.network.device)
        return peer.solutions(solutions, [grid[cell] for cell in cells])

    lengths = list(map(len, traces))
    about = f"{len(traces)} texts of {min(lengths)} to {max(lengths)} tokens, {NUMBERS} numbers x {len(layers)} layers"
    sample = [depth * NUMBERS + rank for rank, depth in enumerate(evenly_spaced(len(layers), NUMBERS))]
    return Workload("solutions", len(grid), run_numlever, run_peer, sample, model.logprobs(traces, answers)[0], about)


def _reply_numbers(trace: Trace) -> list[int]:
    """Returns the last token of each number in the reply."""
    return sorted({number.tokens[-1] for number in trace.numbers if number.in_reply})
