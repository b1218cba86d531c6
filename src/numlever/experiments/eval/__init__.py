"""Measures the model's accuracy, and finds the digits at which its answers go wrong."""

from numlever.experiments.eval.metrics import CarryLawMetrics, EditMetrics, EvalMetrics
from numlever.experiments.eval.settings import EvalSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="eval",
    question="How well does the model calculate, and where do its digits go wrong?",
    settings=EvalSettings,
    plan=".plan:plan_eval",
    view=".view:VIEW",
    metrics=[EvalMetrics, EditMetrics, CarryLawMetrics],
    example="--digits 2-6 --n 500",
    after_every_run=".step:disagreement_between_passes",
)
