"""Activation patching over layers and positions (Zhu et al., section 4.1)."""

from numlever.experiments.patch.metrics import PatchMetrics
from numlever.experiments.patch.settings import PatchSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="patch",
    question="Which activations does the answer depend on?",
    settings=PatchSettings,
    plan=".plan:plan_patch",
    view=".view:VIEW",
    metrics=[PatchMetrics],
    details="Each activation in turn is taken from a donor, which is a counterfactual prompt. `donor` may also be"
    " a function that returns the changed inputs, or a list with one donor for each problem.",
    example="--layers 0,8,16,24,31",
    takes_donor_for_each_problem=True,
)
