"""Compares codes for a number, such as digits and the helix (Kantamneni and Tegmark, arXiv 2502.00873)."""

from numlever.experiments.encoding.metrics import EncodingMetrics, PeriodMetrics
from numlever.experiments.encoding.settings import EncodingSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="encoding",
    question="What shape do numbers have, and which does the model use?",
    settings=EncodingSettings,
    plan=".plan:plan_encoding",
    view=".view:VIEW",
    metrics=[EncodingMetrics, PeriodMetrics],
    details="Each code is scored by how much it explains of the activations of the prompt's first number, and by "
    "how much of the model's behaviour it restores when it is patched in.",
    example="--layers 0,8,16",
)
