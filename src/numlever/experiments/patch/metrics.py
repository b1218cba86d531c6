"""The metrics of activation patching."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics


@dataclass(frozen=True)
class PatchMetrics(Metrics):
    """Each effect is that of the layer and position where it is largest."""

    topic = "patch"
    skipped: Estimate | None = None
    mean_effect: Estimate | None = None
    median_effect: Estimate | None = None
    logit_difference: Estimate | None = None  # the share of the gap between the two runs that the patch closes
    metric: Estimate | None = None  # the same for the task's own metric
