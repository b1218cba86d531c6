"""Names the steering directions in sentences."""

import re
from collections.abc import Iterable

from numlever.experiments.steer.catalogue import CONTRASTS
from numlever.reporting.words import in_order

_OTHER_DIRECTIONS = {
    "meandiff_once": "meandiff, added once,",
    "adaptive": "pca at the best strength for each problem, chosen by the answer,",
    "oracle": "The oracle, which is told the answer,",
    "magnitude": "The magnitude direction",
    "null": "The residual stream's own direction (null)",
    "random": "A random direction",
}


def direction_titles(names: Iterable[str]) -> dict[str, str]:
    """Returns the words with which a sentence about each direction begins, in the order of the report."""
    titles = CONTRASTS | _OTHER_DIRECTIONS
    return {
        name: f"Your direction ({name})" if re.fullmatch(r"own\d*", name) else titles.get(name, name)
        for name in in_order(names, titles)
    }
