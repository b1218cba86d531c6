"""The figures of probes, and of the law of carry errors."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics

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


@dataclass(frozen=True)
class ProbeMetrics(Metrics):
    """A target's probes. Which figures it has depends on its kind."""

    topic = "probe"
    pearson: Estimate | None = None
    r2: Estimate | None = None
    r2_within_length: Estimate | None = None
    r2_length_only: Estimate | None = None
    r2_control: Estimate | None = None
    r2_problem_only: Estimate | None = None
    mse: Estimate | None = None
    mse_mlp: Estimate | None = None
    aacc: Estimate | None = None
    seen_in_training: Estimate | None = None  # among all test rows, scored or not
    exact: Estimate | None = None
    exact_control: Estimate | None = None
    exact_problem_only: Estimate | None = None  # only for an operand that the prompt hides
    exact_circular: Estimate | None = None
    exact_circular_control: Estimate | None = None
    exact_circular_problem_only: Estimate | None = None
    accuracy: Estimate | None = None
    accuracy_control: Estimate | None = None
    accuracy_length_only: Estimate | None = None
    accuracy_problem_only: Estimate | None = None
    auc: Estimate | None = None
    auc_control: Estimate | None = None
    auc_length_only: Estimate | None = None
    auc_operands_only: Estimate | None = None
    auc_in_sample: Estimate | None = None
    auc_confidence: Estimate | None = None  # of errors: the model's own probability of its digit
    auc_over_confidence: Estimate | None = None
    auc_output: Estimate | None = None  # the same probe of the right digit, on the model's output probabilities
    auc_over_output: Estimate | None = None
    auc_columns: Estimate | None = None  # the same probe, on the problem's columns
    auc_over_columns: Estimate | None = None
    auc_direct: Estimate | None = None  # a probe that is fitted to the errors themselves
    auc_answer: Estimate | None = None  # for whole answers
    auc_answer_confidence: Estimate | None = None
    auc_answer_output: Estimate | None = None
    auc_answer_columns: Estimate | None = None
    auc_answer_control: Estimate | None = None
    auc_answer_operands_only: Estimate | None = None
    r2_carry_only: Estimate | None = None  # of the potential: from the true carry and the column
    pearson_within_carry: Estimate | None = None
    pearson_within_carry_control: Estimate | None = None
    pearson_within_carry_problem_only: Estimate | None = None
