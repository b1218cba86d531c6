"""Finds the components that carry each variable, by attribution patching and activation patching."""

from numlever.experiments.circuit.edge_metrics import EdgeMetrics, SenderMetrics
from numlever.experiments.circuit.metrics import CircuitMetrics
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="circuit",
    question="Which heads, MLPs and neurons carry each variable?",
    settings=CircuitSettings,
    plan=".plan:plan_circuit",
    source=".source:pairs_source",
    view=".view:VIEW",
    metrics=[CircuitMetrics, EdgeMetrics, SenderMetrics],
    details="It also shows what the heads attend to, and tests by ablation whether the model needs them.",
    example="--variable carry",
)
