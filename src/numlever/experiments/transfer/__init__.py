"""Finds the attention heads of each of several tasks, and mean-ablates them on every task."""

from numlever.experiments.transfer.metrics import TransferMetrics
from numlever.experiments.transfer.settings import TransferSettings
from numlever.framework.experiment import Experiment

EXPERIMENT = Experiment(
    name="transfer",
    question="Do these tasks share a circuit?",
    settings=TransferSettings,
    plan=".plan:plan_transfer",
    view=".view:VIEW",
    metrics=[TransferMetrics],
    details=(
        "It finds each task's attention heads on its training problems, mean-ablates them on the test problems of "
        "every task, beside random heads of the same layers, and names the heads that the tasks share."
    ),
    example="--tasks add,sub,sum_in_words",
)
