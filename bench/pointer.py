"""Scores a saved repair under plain `generate`, in padded batches, on fresh test problems and on other text.

Usage: python -m bench.pointer runs/fix/repairs/pointer.safetensors [--shapes 5 10 20 13,9] [--chains 10] [--n 300]
"""

import argparse
import random
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from numlever import Model, Problem, Repair
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.fresh_problems import carry_chains
from numlever.experiments.repair.gating.other_text import FITTED, UNSEEN, other_prompts
from numlever.methods.stats import rate
from numlever.reporting.words import percent
from numlever.tasks import OPERATIONS
from numlever.tasks.prompts.templates import fill

BATCH = 50
OTHER_TOKENS = 4


def fresh(op: str, shape: str, count: int, seed: int) -> list[Problem]:
    """Returns test problems, which no fit may see, with operands of one length (`10`) or of two (`13,9`)."""
    rng = random.Random(f"{seed} {shape}")
    lengths = [int(length) for length in shape.split(",")]
    if len(lengths) == 1:
        lengths *= 2
    problems: dict[Problem, None] = {}
    for _ in range(100 * count):
        a, b = (rng.randrange(10 ** (length - 1), 10**length) for length in lengths[:2])
        problem = Problem(a, b, op)
        if problem.split == "test" and (problem.a > problem.b or not OPERATIONS[op].larger_first):
            problems[problem] = None
    return list(problems)[:count]


def continued(model: Model, repair: Repair | None, texts: Sequence[str], max_tokens: int) -> list[str]:
    """Returns the greedy continuation of each text, under the repair if one is given."""
    tokenizer = model.tokenizer
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"do_sample": False, "max_new_tokens": max_tokens, "pad_token_id": tokenizer.pad_token_id}
    continuations = []
    for first in range(0, len(texts), BATCH):
        batch = tokenizer(list(texts[first : first + BATCH]), return_tensors="pt", padding=True, padding_side="left")
        ids = batch["input_ids"].to(model.hf.device)
        mask = batch["attention_mask"].to(model.hf.device)
        with repair.attach(model) if repair else nullcontext():
            tokens = model.hf.generate(input_ids=ids, attention_mask=mask, **options)
        continuations += tokenizer.batch_decode(tokens[:, ids.shape[1] :])
    return continuations


def score(model: Model, repair: Repair | None, problems: Sequence[Problem], template: str) -> list[bool]:
    """Returns whether each continuation begins with the right answer, with no digit or decimal after it."""
    max_tokens = max(len(str(problem.answer)) for problem in problems) + 2
    texts = continued(model, repair, [fill(template, problem)[0] for problem in problems], max_tokens)
    return [
        bool(re.match(rf"{problem.answer}(?![.,]?[0-9])", text)) for problem, text in zip(problems, texts, strict=True)
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pointer", description=__doc__)
    parser.add_argument("repair", type=Path)
    parser.add_argument("--model", help="default: the repair's own")
    parser.add_argument("--shapes", nargs="*", default=["5", "10", "20", "13,9"])
    parser.add_argument("--chains", nargs="*", type=int, default=[], help="lengths of sums that carry all the way")
    parser.add_argument("--templates", nargs="*", help="default: the repair's own")
    parser.add_argument("--plain", action="store_true", help="score the plain model too, and what is kept of it")
    parser.add_argument("--other", type=int, default=0, help="prompts of each kind of other text")
    parser.add_argument("--op", default="add", choices=list(OPERATIONS))
    parser.add_argument("--n", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    repair = Repair.load(options.repair)
    model = Model.load(options.model or repair.model["name"])
    sets = {f"{shape} digits": fresh(options.op, shape, options.n, options.seed) for shape in options.shapes}
    sets |= {f"chains of {length}": carry_chains(length, options.n, options.seed) for length in options.chains}
    if outside_help := REPAIRS[repair.method].outside_help:
        print(f"{repair.method}: {outside_help}.")
    templates = [template.replace("\\n", "\n") for template in options.templates or ()]
    for template in templates or [repair.prompt["template"] or "question"]:
        for name, problems in sets.items():
            right = score(model, repair, problems, template)
            line = f"{template!r}, {name}: {percent(rate(right))}"
            if options.plain:
                before = score(model, None, problems, template)
                kept = [now for now, was in zip(right, before, strict=True) if was]
                line += f"; plain {percent(rate(before))}, of which it keeps {sum(kept)} of {len(kept)}"
            print(line, flush=True)
    if texts := sorted(other_prompts(FITTED | UNSEEN, options.other, f"bench {options.seed}"), key=len):
        clean_texts = continued(model, None, texts, OTHER_TOKENS)
        repaired_texts = continued(model, repair, texts, OTHER_TOKENS)
        is_unchanged = [clean == repaired for clean, repaired in zip(clean_texts, repaired_texts, strict=True)]
        print(f"Other text continues unchanged: {percent(rate(is_unchanged))}")


if __name__ == "__main__":
    main()
