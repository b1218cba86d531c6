"""The metrics of a transfer between tasks."""

from dataclasses import dataclass

from numlever.metrics import NOT_NEGATIVE, ZERO_TO_ONE, Estimate, Metrics, declare

RANDOM = "random"  # The name of the control.


@dataclass(frozen=True)
class TransferMetrics(Metrics):
    """The figures of one task, of a pair of tasks under the subject "source.target", or of all under no subject."""

    topic = "transfer"

    # A task's share of right test answers. It is "not tested", with the reason, if the task can get no verdict.
    accuracy: Estimate | None = declare(ZERO_TO_ONE)
    # The number of heads in a task's circuit.
    heads: Estimate | None = declare(NOT_NEGATIVE, headline=True)

    # The share of the target's right answers that stay right with the source's heads mean-ablated.
    kept: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    # The same for as many other heads of the same layers, averaged over several draws.
    kept_random: Estimate | None = declare(ZERO_TO_ONE)
    # The heads that both circuits have, as a share of those that either has, which `n` counts.
    overlap: Estimate | None = declare(ZERO_TO_ONE)
    # Its mean over random heads of the same layers, and the chance that those overlap at least as much.
    overlap_random: Estimate | None = declare(ZERO_TO_ONE)
    overlap_p: Estimate | None = declare(ZERO_TO_ONE)

    # The number of heads that are in the circuit of every task that the model can do. `n` counts those tasks.
    shared_heads: Estimate | None = declare(NOT_NEGATIVE, headline=True)
