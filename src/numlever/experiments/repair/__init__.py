"""Fits interventions that fix answers without being told them."""

from numlever.experiments.repair.metrics import GateMetrics, LengthMetrics, RepairMetrics
from numlever.experiments.repair.settings import RepairSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="repair",
    question="Fit and score edits that fix answers.",
    settings=RepairSettings,
    plan=".plan:plan_repair",
    view=".view:VIEW",
    metrics=[RepairMetrics, LengthMetrics, GateMetrics],
    details="Each `method` is saved, and is scored beside a few-shot prompt and the oracle, which is told the answer.",
    example="--method vector,calculator",
    rewords_problems=True,
)
