"""The names and phrases that the encoding's sentences and charts share."""

from numlever.experiments.encoding.metrics import EncodingMetrics
from numlever.metrics import Estimate
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import layers

CODE_NAMES = {
    "log": "log line",
    "linear": "line",
    "helix": "helix",
    "circles": "helix without its line",
    "polynomial": "polynomial",
    "digit_polynomial": "digit polynomial",
    "digits": "digit code",
}
FIT_NAMES = CODE_NAMES | {"pca": "principal components", "full": "real activation"}


def headline_of(run: ReportedRun) -> Estimate | None:
    """Returns a figure whose setting names the operand, its number of tokens and the chosen layer."""
    return EncodingMetrics.read(run.summary, "full").r2


def is_one_token(figure: Estimate) -> bool:
    """Returns whether the operand that a figure was measured on is a single token."""
    return figure.setting["tokens"] == 1


def place_of(figure: Estimate) -> str:
    """Returns words for the layer at which a figure was measured, and for the token if the operand has several."""
    if is_one_token(figure):
        return layers(figure)
    return f"{layers(figure)}, at the last of {figure.setting['operand']}'s tokens"


def why_no_shape(figure: Estimate) -> str:
    """Returns the sentences that say why an operand of several tokens gets no claim about a helix or a line."""
    return (
        f"The last token of {figure.setting['operand']} is its last digit or digits, and so a remainder by a power of "
        "ten. A model that was never trained shows the same periods there, and that token lacks the other digits. "
        "So this run makes no claim about a helix or a line, and draws neither."
    )
