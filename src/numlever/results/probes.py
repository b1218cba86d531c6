"""The figures of probes, and of the law of carry errors."""

from dataclasses import dataclass

from numlever.results import Figure, Figures


@dataclass(frozen=True)
class CarryLaw(Figures):
    """Off-by-one digits of sums, against the carry potential."""

    topic = "eval.law"
    off_by_one: Figure = None  # the share of first wrong digits
    sigma: Figure = None
    r2: Figure = None


@dataclass(frozen=True)
class Probed(Figures):
    """A target's probes. Which figures it has depends on its kind."""

    topic = "probe"
    pearson: Figure = None
    r2: Figure = None
    r2_within_length: Figure = None
    r2_length_only: Figure = None
    r2_control: Figure = None
    mse: Figure = None
    mse_mlp: Figure = None
    aacc: Figure = None
    seen_in_training: Figure = None
    exact: Figure = None
    exact_control: Figure = None
    exact_circular: Figure = None
    exact_circular_control: Figure = None
    accuracy: Figure = None
    accuracy_control: Figure = None
    accuracy_length_only: Figure = None
    auc: Figure = None
    auc_control: Figure = None
    auc_length_only: Figure = None
    auc_operands_only: Figure = None
    auc_in_sample: Figure = None
    auc_confidence: Figure = None  # of errors: the model's own probability of its digit
    auc_over_confidence: Figure = None
    auc_direct: Figure = None  # a probe that is fitted to the errors themselves
    auc_answer: Figure = None  # for whole answers
    auc_answer_confidence: Figure = None
    r2_carry_only: Figure = None  # of the potential: from the true carry and the column
    pearson_within_carry: Figure = None
