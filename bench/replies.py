"""Generates the replies on which `bench.answers` scores the answer rules: `python -m bench.replies OUT.jsonl`."""

import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache

from numlever import Model, Problem
from numlever.engine import StopRule
from numlever.engine.cache import make_roomy
from numlever.tasks import ARITHMETIC, OPERATIONS, Prompt, Wording
from numlever.tasks.answers.final import ANOTHER_QUESTION

ROWS, HELD_BACK = 50, 25  # for each model and style
ASKED = ("What is {phrase}?", "What is {a} {op} {b}?", "Calculate {phrase}.")
# For each model and style: what surrounds the question, and the token limit.
STYLES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"direct": ("%s", 256), "steps": ("%s Think step by step.", 384)},
    "microsoft/phi-1_5": {
        "direct": ("Question: %s\nAnswer:", 48),
        "steps": ("Question: %s\nAnswer: Let's think step by step.", 192),
    },
}


def replies(name: str) -> Iterator[dict[str, Any]]:
    model = Model.load(name, dtype="bfloat16")
    for style, (frame, limit) in STYLES[name].items():
        rng, problems, prompts = random.Random(name + style), [], []
        for _ in range(ROWS + HELD_BACK):
            problems.append(
                Problem(*(rng.randrange(2, 10 ** rng.randint(1, 4)) for _ in "ab"), rng.choice([*OPERATIONS]))
            )
            wording = Wording(frame % rng.choice(ASKED), chat="Instruct" in name)
            prompts.append(wording.other(ARITHMETIC.fill(wording.template, problems[-1])[0], model.tokenizer))
        stop = model.stop_rule(limit, ANOTHER_QUESTION)
        for row, (problem, tokens) in enumerate(zip(problems, _greedy(model, prompts, stop), strict=True)):
            about = {"model": name, "style": style, "held_back": row >= ROWS, **problem.inputs}
            about["prompt"] = model.tokenizer.decode(prompts[row].ids)
            yield about | {"text": stop.text(tokens), "ended": stop.done(tokens)}


@torch.inference_mode()
def _greedy(model: Model, prompts: list[Prompt], stop: StopRule) -> list[list[int]]:
    """In one padded batch: the engine takes one for each length, and here few prompts have the same."""
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(each)) + list(each.ids) for each in prompts])
    mask = torch.tensor([[0] * (width - len(each)) + [1] * len(each) for each in prompts])
    written, rows, cache = [list[int]() for _ in prompts], list(range(len(prompts))), DynamicCache(config=model.config)
    make_roomy(cache, width + stop.max_tokens)
    while rows and len(written[rows[0]]) < stop.max_tokens:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        ids = model.hf(ids, mask, positions, cache, logits_to_keep=1).logits.argmax(-1)
        for row, token in zip(rows, ids[:, 0].tolist(), strict=True):
            written[row].append(token)
        going = [index for index, row in enumerate(rows) if not stop.done(written[row])]
        if len(going) < len(rows):
            cache.reorder_cache(torch.tensor(going, dtype=torch.long))
        rows, ids, mask = [rows[k] for k in going], ids[going], torch.nn.functional.pad(mask[going], (0, 1), value=1)
    return written


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a", buffering=1, encoding="utf-8") as file:
        for name in sys.argv[2:] or STYLES:
            file.writelines(json.dumps(reply, ensure_ascii=False) + "\n" for reply in replies(name))
