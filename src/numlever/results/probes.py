"""The figures of probes, and of the law of carry errors."""

from dataclasses import dataclass

from numlever.results import Figure, Figures

# The names by which a figure's `control` says which control decided its verdict.
CHANCE = "chance"
MEAN = "mean"
SHUFFLED = "shuffled"
DIGIT_COUNT = "digit count"
CONSTANT = "constant"
PROBLEM_ALONE = "problem alone"
CONFIDENCE = "confidence"
FROM_OUTPUT = "probe of output"
FROM_PROBLEM = "probe of problem"
TRUE_CARRY = "true carry"
FLAT_RATE = "flat rate"
RIGHT_DIGIT = "right digit"


@dataclass(frozen=True)
class CarryLaw(Figures):
    """Off-by-one digits of sums, against the carry potential."""

    topic = "eval.law"
    off_by_one: Figure = None  # the share of first wrong digits
    sigma: Figure = None
    r2: Figure = None
    r2_digit_only: Figure = None  # of one rate for each column and right digit


@dataclass(frozen=True)
class Probed(Figures):
    """A target's probes. Which figures it has depends on its kind."""

    topic = "probe"
    pearson: Figure = None
    r2: Figure = None
    r2_within_length: Figure = None
    r2_length_only: Figure = None
    r2_control: Figure = None
    r2_problem_only: Figure = None
    mse: Figure = None
    mse_mlp: Figure = None
    aacc: Figure = None
    seen_in_training: Figure = None  # among all test rows, scored or not
    exact: Figure = None
    exact_control: Figure = None
    exact_problem_only: Figure = None  # only for an operand that the prompt hides
    exact_circular: Figure = None
    exact_circular_control: Figure = None
    exact_circular_problem_only: Figure = None
    accuracy: Figure = None
    accuracy_control: Figure = None
    accuracy_length_only: Figure = None
    accuracy_problem_only: Figure = None
    auc: Figure = None
    auc_control: Figure = None
    auc_length_only: Figure = None
    auc_operands_only: Figure = None
    auc_in_sample: Figure = None
    auc_confidence: Figure = None  # of errors: the model's own probability of its digit
    auc_over_confidence: Figure = None
    auc_output: Figure = None  # the same probe of the right digit, on the model's output probabilities
    auc_over_output: Figure = None
    auc_columns: Figure = None  # the same probe, on the problem's columns
    auc_over_columns: Figure = None
    auc_direct: Figure = None  # a probe that is fitted to the errors themselves
    auc_answer: Figure = None  # for whole answers
    auc_answer_confidence: Figure = None
    auc_answer_output: Figure = None
    auc_answer_columns: Figure = None
    auc_answer_control: Figure = None
    auc_answer_operands_only: Figure = None
    r2_carry_only: Figure = None  # of the potential: from the true carry and the column
    pearson_within_carry: Figure = None
    pearson_within_carry_control: Figure = None
    pearson_within_carry_problem_only: Figure = None
