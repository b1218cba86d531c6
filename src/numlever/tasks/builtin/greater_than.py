"""Which years can follow a given one, for gpt2 (Hanna, Liu and Variengien, arXiv 2305.00586).

Any later year is right, so the metric scores it. The answer is only the latest, and its accuracy means nothing.
"""

import math
from functools import cache
from typing import Any

from numlever.tasks.task import Task

NOUNS = (
    "war voyage reign dispute journey siege trial marriage rebellion alliance campaign famine plague feud expedition "
    "friendship construction occupation migration rivalry pilgrimage blockade truce reform"
)


@cache
def _endings(tokenizer: Any) -> list[int] | None:
    """The tokens of 00 to 99, if each is one."""
    encoded = [tokenizer(f"{year:02}", add_special_tokens=False)["input_ids"] for year in range(100)]
    return [ids[0] for ids in encoded] if all(len(ids) == 1 for ids in encoded) else None


def later_less_earlier(century: int, year: int, logits: Any, tokenizer: Any) -> Any:
    """The probability of the two-digit tokens above the year, less that of the others. NaN leaves out a year that the
    tokenizer does not cut into its century and the rest."""
    endings, ids = _endings(tokenizer), tokenizer(f" {century}{year:02}", add_special_tokens=False)["input_ids"]
    if not endings or ids[1:] != [endings[year]]:
        return math.nan
    chances = logits.softmax(-1)[endings]
    return chances[year + 1 :].sum() - chances[: year + 1].sum()


TASK = Task(
    name="greater-than",
    template="<|endoftext|>The {noun} lasted from the year {century}{year:02} to the year {century}",
    inputs={"noun": NOUNS.split(), "century": range(11, 18), "year": range(1, 99)},
    variables={"start": lambda year: year},
    answer=lambda start: "99",
    where=lambda year: year > 1,
    donor=lambda: {"year": 1},
    metric=later_less_earlier,
    parse=lambda text: text[:2] if text[:2].isdigit() else None,
    stop=lambda text: len(text) >= 2,
)
