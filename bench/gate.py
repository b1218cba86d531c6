"""Counts a saved repair's firings on real text that is cut off just before a number, where a gate is likeliest to err.

Usage: python -m bench.gate runs/fix/repairs/lowrank.safetensors FILE... [--n 1000]
"""

import argparse
import random
import re
from collections.abc import Iterable
from pathlib import Path

from numlever import Repair
from numlever.engine import Gate
from numlever.engine.identity import require_same_model
from numlever.methods.stats import rate
from numlever.model import Model
from numlever.reporting.words import percent
from numlever.settings import DEFAULT_MODEL
from numlever.tasks import Prompt, Wording

SHORTEST = 20  # A prompt has at least so many characters.
LONGEST = 120


def cut_prompts(texts: Iterable[str], count: int, seed: int = 0) -> list[str]:
    """Returns different prompts that end before a number. The texts take turns, so a long table cannot give all."""
    rng = random.Random(seed)
    pools = []
    for text in texts:
        ends = [number.start() for number in re.finditer("[0-9]+", text) if number.start() >= SHORTEST]
        drawn_ends = rng.sample(ends, len(ends))[:count]
        pools.append([text[max(end - rng.randint(SHORTEST, LONGEST), 0) : end] for end in drawn_ends])
    rng.shuffle(pools)
    in_turn = (pool[turn] for turn in range(count) for pool in pools if turn < len(pool))
    return list(dict.fromkeys(in_turn))[:count]


def fires(model: Model, gate: Gate, prompt: Prompt) -> bool:
    return bool(gate.fires(model.read([prompt], ["last"], [gate.layer]).flatten()))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gate", description=__doc__)
    parser.add_argument("repair", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--n", type=int, default=1000)
    parser.add_argument("--dtype")
    options = parser.parse_args(arguments)
    repair = Repair.load(options.repair)
    if not (gate := repair.gate):
        parser.error(f"a {repair.method} repair has no gate")
    prompts = cut_prompts((file.read_text("utf-8", "replace") for file in options.files), options.n)
    if not prompts:
        parser.error(f"the files hold no number after their first {SHORTEST} characters")
    model = Model.load(options.model, dtype=options.dtype)
    require_same_model(model.hf, repair.model, "repair")
    wording = Wording(**repair.prompt)
    fired = [fires(model, gate, wording.other(prompt, model.tokenizer)) for prompt in prompts]
    print(*(repr(prompt) for prompt, did_fire in zip(prompts, fired, strict=True) if did_fire), sep="\n")
    print(f"The gate fires on {sum(fired)} of {len(fired)} prompts: {percent(rate(fired))}")


if __name__ == "__main__":
    main()
