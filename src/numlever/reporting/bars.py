"""Logits as bars, for a terminal."""

import math
from collections.abc import Iterator

import pandas as pd

WIDTH = 20


def step_lines(steps: pd.DataFrame, logits: pd.DataFrame) -> Iterator[str]:
    """Plain beside edited, on one scale for each step."""
    for step in steps.itertuples():
        own, title = logits[logits["step"] == step.step], f"Step {step.step}: {step.right!r} is right."
        if step.wrong:
            flips = (
                "No strength of the oracle flips it"
                if math.isnan(step.exact)
                else f"Strength {step.exact:.3g} flips it"
            )
            formula = "" if math.isnan(step.formula) else f" ({step.formula:.3g} by the post's formula)"
            title += f" WRONG: it writes {step.wrote!r}. {flips}{formula}."
        yield title
        names = [token if token.isdigit() else repr(token) for token in own["token"]]
        pad, values = max(map(len, names)), own[["plain", "edited"]].to_numpy()
        low, span = values.min(), max(values.max() - values.min(), 1e-9)
        yield f"  {'':<{pad}}  {'plain':<{WIDTH + 12}}edited"
        for name, token, pair in zip(names, own["token"], values, strict=True):
            cells = []
            for value, chosen in zip(pair, (step.wrote, step.edited), strict=True):
                mark = "" if token != chosen else "✓" if token == step.right else "✗"
                cells.append(f"{'█' * round(1 + (WIDTH - 1) * (value - low) / span):<{WIDTH}} {value:>6.1f} {mark:<4}")
            yield f"  {name:>{pad}}  {''.join(cells)}".rstrip()
        yield ""
