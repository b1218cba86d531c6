"""Times numlever against other ways of doing the same sweeps. Run nothing else at the same time."""

import argparse
import json
import platform
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from bench import generation, sweeps
from bench.cluster import compare_workers
from bench.ranking import compare_ranking
from bench.ridge import compare_ridge
from bench.scaling import compare_reading, compare_sizes
from bench.solutions import patching_solutions
from bench.subjects import SHAPES, subject
from bench.texts import WordProblem, made_up_problems, near_length, read_problems
from bench.workloads import Workloads
from numlever.model import Model
from numlever.settings import DEFAULT_MODEL

PARTS = ("mixed", "step", "samples", "solutions", *sweeps.WORKLOADS, "ranking", "ridge", "scaling", "reading", "ray")
SAMPLED_PROMPT_TOKENS = 100


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help=f"a name, or random weights: {', '.join(SHAPES)}")
    parser.add_argument("--scaling-model", default="HuggingFaceTB/SmolLM2-135M", help="small, so that rows weigh more")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--peers", nargs="+", default=list(sweeps.PEERS), choices=sweeps.PEERS)
    parser.add_argument("--rows", type=int, default=64, help="for steering; the other workloads take in proportion")
    parser.add_argument("--train-rows", type=int, default=256, help="for the magnitude direction")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layer-step", type=int, default=2, help="patch every so many layers")
    parser.add_argument("--max-tokens", type=int, default=30)
    parser.add_argument("--new-tokens", type=int, default=32, help="for mixed and samples")
    parser.add_argument("--step-tokens", type=int, nargs="+", default=[64, 768])
    parser.add_argument("--questions", type=Path, help="SVAMP.json, for mixed. By default problems are made up")
    parser.add_argument("--solutions", type=Path, help="GSM8K's JSON lines, for samples, solutions and reading")
    parser.add_argument("--sample", type=int, help="the most cells that a peer runs")
    parser.add_argument("--all-cells", action="store_true", help="peers run every cell in every round: hours on a CPU")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    return parser


def main(arguments: list[str] | None = None) -> int:
    """Runs the chosen benchmarks. Returns 1 if a comparison is void, as when a peer gives other answers."""
    options = _parser().parse_args(arguments)
    dtype = getattr(torch, options.dtype)
    print(f"{options.model}, {options.dtype} on {options.device}, {torch.get_num_threads()} threads")
    print(platform.machine(), torch.backends.cpu.get_cpu_capability(), _versions(), flush=True)
    model = Model(*subject(options.model, dtype, options.device))
    solved = read_problems(options.solutions) if options.solutions else made_up_problems(1000, 8)
    results = _compare_generation(options, model, solved)
    if names := [name for name in ("solutions", *sweeps.WORKLOADS) if name in options.only]:
        peers = sweeps.make_peers(options.peers, model, options.max_tokens)
    if set(options.only) & {*sweeps.WORKLOADS, "ranking"}:
        workloads = Workloads(model, options.rows, options.train_rows, options.layer_step, options.max_tokens)
    for name in names:
        if name == "solutions":
            workload = patching_solutions(model, solved, max(options.rows // 4, 2))
        else:
            workload = getattr(workloads, name)()
        results.append(
            sweeps.compare(workload.thinned(options.sample), model, peers, options.rounds, options.all_cells)
        )
        print(sweeps.describe(results[-1]), flush=True)
    if "ranking" in options.only:
        results.append(compare_ranking(workloads, max(options.rounds, 3)))
    if "ridge" in options.only:
        results += compare_ridge(model.n_layers, model.d_model, options.rounds)
    if "scaling" in options.only:
        results += compare_sizes(options.scaling_model, options.device)
    if "reading" in options.only:
        results.append(compare_reading(options.scaling_model, options.device, [problem.text for problem in solved]))
    if "ray" in options.only:
        results += compare_workers(options.scaling_model)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))
    faults = [fault for result in results if "agreement" in result for fault in sweeps.faults(result, dtype)]
    for fault in faults:
        print(f"Void: {fault}", file=sys.stderr)
    return 1 if faults else 0


def _compare_generation(options: argparse.Namespace, model: Model, solved: list[WordProblem]) -> list[dict[str, Any]]:
    """Runs the chosen comparisons with transformers' `generate`."""
    results = []
    if "mixed" in options.only:
        problems = read_problems(options.questions) if options.questions else made_up_problems(options.rows, 4)
        prompts = [problem.prompt for problem in problems[: max(3 * options.rows // 4, 1)]]
        results.append(generation.compare_mixed(model, prompts, options.new_tokens, options.rounds))
    if "step" in options.only:
        results += [generation.compare_steps(model, tokens, options.rounds) for tokens in options.step_tokens]
    if "samples" in options.only:
        prompts = [problem.prompt for problem in solved]
        chosen = near_length(prompts, model.tokenizer, SAMPLED_PROMPT_TOKENS, max(options.rows // 4, 1))
        results.append(
            generation.compare_samples(model, [prompts[index] for index in chosen], options.new_tokens, options.rounds)
        )
    return results


def _versions() -> str:
    """Returns the versions of those compared libraries that are installed."""
    installed = []
    for name in ("torch", "transformers", "transformer-lens", "nnsight", "scikit-learn"):
        try:
            installed.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            continue
    return ", ".join(installed)


if __name__ == "__main__":
    sys.exit(main())
