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
    """Each effect is that of the layer and position where it is largest.

    A mean or median effect carries wider bounds than are declared here if any row's effect lies outside 0 to 1.
    """

    topic = "patch"
    skipped: Estimate | None = declare(ZERO_TO_ONE)
    mean_effect: Estimate | None = declare(ZERO_TO_ONE)
    median_effect: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    # the share of the gap between the two runs that the patch closes
    logit_difference: Estimate | None = declare(ANY_NUMBER)
    metric: Estimate | None = declare(ANY_NUMBER)  # the same for the task's own metric
