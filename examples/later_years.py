"""Scores the greater-than pairs of Hanna et al. (github.com/hannamw/EAP-IG), whose column `label` is the start year.

numlever circuit gpt2 --pairs greater_than_data.csv --task examples/later_years.py:TASK --bos --edges
"""

from functools import cache
from typing import Any

from torch import Tensor

import numlever


@cache
def endings(tokenizer: Any) -> list[int]:
    """Returns the tokens of 00 to 99."""
    return [tokenizer.encode(f"{year:02}")[0] for year in range(100)]


def later_less_earlier(label: int, logits: Tensor, tokenizer: Any) -> Tensor:
    """Returns the probability of the years after the start, less that of the others."""
    probabilities = logits.softmax(-1)[endings(tokenizer)]
    return probabilities[label + 1 :].sum() - probabilities[: label + 1].sum()


TASK = numlever.Task(
    name="later-years",
    template="The war lasted from the year 17{label:02} to the year 17",
    inputs={"label": range(2, 99)},
    answer=lambda label: label + 1,
    metric=later_less_earlier,
)
