"""Fits linear probes on the activations, beside their controls (Zhu et al., arXiv 2401.03735)."""

from numlever.experiments.probe.metrics import ProbeMetrics
from numlever.experiments.probe.settings import ProbeSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="probe",
    question="What can be read, at which layer and position?",
    settings=ProbeSettings,
    plan=".plan:plan_probe",
    view=".view:VIEW",
    metrics=[ProbeMetrics],
    details='`target` may also be any function of a problem. `kind` and `name` then describe it; a "magnitude" is'
    " read in log2.",
    example="--target a --n 4000 --split-by a",
)
