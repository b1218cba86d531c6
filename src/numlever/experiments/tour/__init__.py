"""The tour runs five experiments at their smallest, which together show why long sums go wrong and repair them."""

from numlever.experiments.tour.settings import TourSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="tour",
    question="Start here: why long sums go wrong, and a repair.",
    settings=TourSettings,
    plan=".plan:plan_tour",
    view=".view:VIEW",
    details="It shows the model's errors, what probes read, the carry as a lever (an intervention that changes "
    "the answer as the variable would), the heads that bring the carry, and their repair.",
    example="--out runs/tour",
)
