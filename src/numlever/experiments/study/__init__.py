"""The study runs all the other experiments together, and writes one report."""

from numlever.experiments.study.settings import StudySettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="study",
    question="The experiments below, as one report.",
    settings=StudySettings,
    plan=".plan:plan_study",
    view=".view:VIEW",
    details='With `size="full"` it has the sizes of Zhu et al. and of Zhang\'s post.',
    example="--digits 4",
    rewords_problems=True,
)
