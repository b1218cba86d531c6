"""Studies worked solutions: where they go wrong, whether the model uses what it wrote, and what does the steps."""

from numlever.experiments.reasoning.metrics import AblationMetrics, ReasoningMetrics, StepMetrics
from numlever.experiments.reasoning.settings import ReasoningSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="reasoning",
    question="What happens in a worked solution?",
    settings=ReasoningSettings,
    plan=".plan:plan_reasoning",
    view=".view:VIEW",
    metrics=[ReasoningMetrics, StepMetrics, AblationMetrics],
    details="It checks each stated step, changes a result to see whether the answer follows, and ablates a circuit to "
    "see whether the steps need it. A problem is a question, or a mapping with its question, answer and solution.",
    example="--steps 2-4",
    source=".problems.files:word_problem_source",
)
