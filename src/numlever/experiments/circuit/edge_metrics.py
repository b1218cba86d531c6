"""The metrics of a circuit's edges, and of the senders into chosen receivers."""

from dataclasses import dataclass

from numlever.metrics import ANY_NUMBER, NOT_NEGATIVE, Estimate, Metrics, declare

# The names of the curves in the table `edge_faithfulness`, beside that of the random control.
GREEDY_CIRCUIT = "circuit"
ON_OTHER_HEADS = "other heads"


@dataclass(frozen=True)
class EdgeMetrics(Metrics):
    """The figures of one variable's circuit of edges."""

    topic = "circuit"

    # The fewest edges whose faithfulness is 90% on validation pairs. It repeats the verdict of `edges_faithfulness`.
    edges_for_90: Estimate | None = declare(NOT_NEGATIVE, headline=True)
    # Their faithfulness on test pairs.
    edges_faithfulness: Estimate | None = declare(ANY_NUMBER)
    # The same for as many random edges between the same sublayers, averaged over several draws.
    edges_random: Estimate | None = declare(ANY_NUMBER)
    # The same for the circuit with its heads exchanged for random ones of their layers.
    edges_other_heads: Estimate | None = declare(ANY_NUMBER)
    # The mean distance of faithfulness from 1, over all shares of the edges.
    edges_cmd: Estimate | None = declare(NOT_NEGATIVE)


@dataclass(frozen=True)
class SenderMetrics(Metrics):
    """The figures of the senders into one site that `--into` names. The subject is the variable and then that site."""

    topic = "circuit"

    # The share of the gap that is restored on test pairs when all the edges into the site are patched.
    senders_all: Estimate | None = declare(ANY_NUMBER)
    # The fewest top senders that restore 90% of that on validation pairs. It repeats the verdict of `senders_restored`.
    senders_for_90: Estimate | None = declare(NOT_NEGATIVE, headline=True)
    # The share of the gap that their edges restore on test pairs.
    senders_restored: Estimate | None = declare(ANY_NUMBER)
    # The same for as many random heads of the same layers and random MLPs, averaged over several draws.
    senders_random: Estimate | None = declare(ANY_NUMBER)
