"""The metrics of activation patching."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)


@dataclass(frozen=True)
class PatchMetrics(Metrics):
    """Each effect is that of the layer and position where it is largest, short of the last block's output.

    A mean or median effect carries wider bounds than are declared here if any row's effect lies outside 0 to 1.
    """

    topic = "patch"
    # The share of problems whose answer cannot be patched, such as those that have no donor.
    skipped: Estimate | None = declare(ZERO_TO_ONE)
    # How far the patch moves the answer, as a share of the distance to the donor's answer.
    mean_effect: Estimate | None = declare(ZERO_TO_ONE)
    median_effect: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    # The share of the gap between the clean and the donor's run that the patch closes, in each of the two scores.
    logit_difference: Estimate | None = declare(ANY_NUMBER)
    metric: Estimate | None = declare(ANY_NUMBER)
