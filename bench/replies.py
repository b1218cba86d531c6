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

# Each model and style gets so many main replies, and then so many that are scored as a held-back set.
ROWS = 50
HELD_BACK = 25
QUESTIONS = ("What is {phrase}?", "What is {a} {op} {b}?", "Calculate {phrase}.")
# For each model and style, this gives the text around the question, and the token limit.
STYLES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"direct": ("%s", 256), "steps": ("%s Think step by step.", 384)},
    "microsoft/phi-1_5": {
        "direct": ("Question: %s\nAnswer:", 48),
        "steps": ("Question: %s\nAnswer: Let's think step by step.", 192),
    },
}


def replies(name: str) -> Iterator[dict[str, Any]]:
    """Yields the named model's replies to random problems in each style, as lines for `replies.jsonl`."""
    model = Model.load(name, dtype="bfloat16")
    for style, (frame, limit) in STYLES[name].items():
        rng = random.Random(name + style)
        problems = []
        prompts = []
        for _ in range(ROWS + HELD_BACK):
            a, b = (rng.randrange(2, 10 ** rng.randint(1, 4)) for _ in range(2))
            problem = Problem(a, b, rng.choice([*OPERATIONS]))
            wording = Wording(frame % rng.choice(QUESTIONS), chat="Instruct" in name)
            problems.append(problem)
            prompts.append(wording.other(ARITHMETIC.fill(wording.template, problem)[0], model.tokenizer))
        stop = model.stop_rule(limit, ANOTHER_QUESTION)
        for row, (problem, tokens) in enumerate(zip(problems, _greedy(model, prompts, stop), strict=True)):
            yield {
                "model": name,
                "style": style,
                "held_back": row >= ROWS,
                **problem.inputs,
                "prompt": model.tokenizer.decode(prompts[row].ids),
                "text": stop.text(tokens),
                "ended": stop.done(tokens),
            }


@torch.inference_mode()
def _greedy(model: Model, prompts: list[Prompt], stop: StopRule) -> list[list[int]]:
    """Returns the greedy continuation of each prompt, generated in one padded batch.

    numlever's engine would take one batch for each length of prompt, and here few prompts have the same length.
    """
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt.ids) for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    written: list[list[int]] = [[] for _ in prompts]
    live_rows = list(range(len(prompts)))
    cache = DynamicCache(config=model.config)
    longest_text = width + stop.max_tokens
    make_roomy(cache, longest_text, longest_text)
    while live_rows and len(written[live_rows[0]]) < stop.max_tokens:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        ids = model.hf(ids, mask, positions, cache, logits_to_keep=1).logits.argmax(-1)
        for row, token in zip(live_rows, ids[:, 0].tolist(), strict=True):
            written[row].append(token)
        unfinished = [index for index, row in enumerate(live_rows) if not stop.done(written[row])]
        if len(unfinished) < len(live_rows):
            cache.reorder_cache(torch.tensor(unfinished, dtype=torch.long))
        live_rows = [live_rows[index] for index in unfinished]
        ids = ids[unfinished]
        mask = torch.nn.functional.pad(mask[unfinished], (0, 1), value=1)
    return written


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a", buffering=1, encoding="utf-8") as file:
        for name in sys.argv[2:] or STYLES:
            file.writelines(json.dumps(reply, ensure_ascii=False) + "\n" for reply in replies(name))
