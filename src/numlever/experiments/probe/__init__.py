"""Fits linear probes on the activations, beside their controls (Zhu et al., arXiv 2401.03735)."""

from numlever.experiments.probe.metrics import ProbeMetrics, TextProbeMetrics
from numlever.experiments.probe.settings import ProbeSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="probe",
    question="What can be read, at which layer and position?",
    settings=ProbeSettings,
    plan=".plan:plan_probe",
    view=".view:VIEW",
    metrics=[ProbeMetrics, TextProbeMetrics],
    source=".texts.source:text_source",
    details='`target` may also be any function of a problem. `kind` and `name` then describe it; a "magnitude" is'
    " read in log2. With `texts`, one probe is fitted for every number in the sentences of those files.",
    example="--target a --n 4000 --split-by a",
)
