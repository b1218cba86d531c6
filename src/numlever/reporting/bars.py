"""Draws one problem's logits and attention weights as bars of text, for `numlever ask`."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from numlever.tasks import Prompt

BAR_WIDTH = 20  # The bar of a step's highest logit has this many characters.
HEIGHTS = "·▁▂▃▄▅▆▇█"  # These show attention weights from 0 to 1.
_RUNS = ["plain", "edited"]  # The tables store the clean run under "plain".


def step_lines(steps: pd.DataFrame, logits: pd.DataFrame) -> Iterator[str]:
    """Yields lines that show each step's logits in the clean run beside those in the edited run, on one scale."""
    for step in steps.itertuples():
        yield _step_title(step)
        yield from _logit_bars(step, logits[logits["step"] == step.step])
        yield ""


def _step_title(step: Any) -> str:
    """Returns the step's right token and, if the model writes another, the oracle's strength that corrects it."""
    title = f"Step {step.step}: {step.right!r} is right."
    if not step.wrong:
        return title
    flips = "No strength of the oracle flips it" if math.isnan(step.exact) else f"Strength {step.exact:.3g} flips it"
    formula = "" if math.isnan(step.formula) else f" ({step.formula:.3g} by the formula in Zhang's post)"
    return f"{title} WRONG: it writes {step.wrote!r}. {flips}{formula}."


def _logit_bars(step: Any, step_logits: pd.DataFrame) -> Iterator[str]:
    """Yields a heading, and then a line for each token with its two bars."""
    labels = [token if token.isdigit() else repr(token) for token in step_logits["token"]]
    label_width = max(map(len, labels))
    values = step_logits[_RUNS].to_numpy()
    lowest = values.min()
    logit_range = max(values.max() - lowest, 1e-9)

    def bar(token: str, logit: float, written_token: str) -> str:
        blocks = "█" * round(1 + (BAR_WIDTH - 1) * (logit - lowest) / logit_range)
        mark = ""
        if token == written_token:
            mark = "✓" if token == step.right else "✗"
        return f"{blocks:<{BAR_WIDTH}} {logit:>6.1f} {mark:<4}"

    yield f"  {'':<{label_width}}  {'clean':<{BAR_WIDTH + 12}}edited"
    for label, token, (clean_logit, edited_logit) in zip(labels, step_logits["token"], values, strict=True):
        bars = bar(token, clean_logit, step.wrote) + bar(token, edited_logit, step.edited)
        yield f"  {label:>{label_width}}  {bars}".rstrip()


def look_lines(looks: pd.DataFrame, prompt: Prompt, token_texts: Sequence[str]) -> Iterator[str]:
    """Yields lines that show, for each step, the largest attention weight of any head on each digit of the operands.

    `token_texts` holds the text of each token of the prompt, and then of its answer.
    """
    largest_weights = looks.groupby(["method", "step", "index"])["weight"].max().clip(0, 1)
    operands_width = sum(len(tokens) + 1 for _, tokens in prompt.spans)
    column_width = max(operands_width, len("clean")) + 3

    def line(label: str, cell: Callable[[str, int], str]) -> str:
        text = f"  {label:<10}"
        for run in _RUNS:
            operands = ("".join(cell(run, token) for token in tokens) for _, tokens in prompt.spans)
            text += " ".join(operands).ljust(column_width)
        return text.rstrip()

    def height(step: int, run: str, token: int) -> str:
        weight = largest_weights.get((run, step, token), 0)
        return HEIGHTS[round(weight * (len(HEIGHTS) - 1))]

    yield f"Where {', '.join(looks['site'].unique())} look, by the most weight on each digit ({HEIGHTS[-1]} is 1):"
    yield f"  {'':<10}{'clean':<{column_width}}edited"
    yield line("", lambda _, token: token_texts[token].strip())
    for step, text in enumerate(token_texts[len(prompt) :]):
        yield line(f"writing {text}", partial(height, step))
    yield ""
