"""Adds directions to the residual stream, beside random ones that get the same search."""

from numlever.experiments.steer.metrics import FixMetrics, MagnitudeMetrics, OracleMetrics
from numlever.experiments.steer.settings import SteerSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="steer",
    question="What does adding a direction do?",
    settings=SteerSettings,
    plan=".plan:plan_steer",
    view=".view:VIEW",
    metrics=[FixMetrics, MagnitudeMetrics, OracleMetrics],
    details="A `direction` is a name, a vector, a dict of vectors by layer, a `Probe`, a `Lever`, or the file of one.",
    example="--direction magnitude,null,random --digits 4",
)
