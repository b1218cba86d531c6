"""Sets what probes read beside what interventions change, for each variable and layer."""

from numlever.experiments.map.metrics import CauseMetrics, MapMetrics
from numlever.experiments.map.settings import MapSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="map",
    question="Which readable features are levers, and at which layer?",
    settings=MapSettings,
    plan=".plan:plan_map",
    view=".view:VIEW",
    metrics=[MapMetrics, CauseMetrics],
    details="A lever is an intervention that changes the answer as the variable would. The map also says why "
    "answers go wrong.",
    example="--n 4000",
)
