"""The figures of the probes, and the names of their controls."""

from dataclasses import dataclass

from numlever.metrics import (
    AT_MOST_ONE,
    MINUS_ONE_TO_ONE,
    NOT_NEGATIVE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)

# The names by which a figure's `control` says which control decided its verdict.
CHANCE = "chance"
MEAN = "mean"
SHUFFLED = "shuffled"
UNTRAINED = "untrained"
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
    pearson: Estimate | None = declare(MINUS_ONE_TO_ONE)
    r2: Estimate | None = declare(AT_MOST_ONE, headline=True)
    r2_within_length: Estimate | None = declare(AT_MOST_ONE)
    r2_length_only: Estimate | None = declare(AT_MOST_ONE)
    r2_control: Estimate | None = declare(AT_MOST_ONE)
    r2_problem_only: Estimate | None = declare(AT_MOST_ONE)
    mse: Estimate | None = declare(NOT_NEGATIVE)
    mse_mlp: Estimate | None = declare(NOT_NEGATIVE)
    aacc: Estimate | None = declare(ZERO_TO_ONE)
    seen_in_training: Estimate | None = declare(ZERO_TO_ONE)  # This counts all test rows, scored or not.
    exact: Estimate | None = declare(ZERO_TO_ONE)
    exact_control: Estimate | None = declare(ZERO_TO_ONE)
    exact_problem_only: Estimate | None = declare(ZERO_TO_ONE)  # Only a hidden operand has this.
    exact_circular: Estimate | None = declare(ZERO_TO_ONE)
    exact_circular_control: Estimate | None = declare(ZERO_TO_ONE)
    exact_circular_problem_only: Estimate | None = declare(ZERO_TO_ONE)
    accuracy: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    accuracy_control: Estimate | None = declare(ZERO_TO_ONE)
    accuracy_length_only: Estimate | None = declare(ZERO_TO_ONE)
    accuracy_problem_only: Estimate | None = declare(ZERO_TO_ONE)
    auc: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    auc_control: Estimate | None = declare(ZERO_TO_ONE)
    auc_length_only: Estimate | None = declare(ZERO_TO_ONE)
    auc_operands_only: Estimate | None = declare(ZERO_TO_ONE)
    auc_in_sample: Estimate | None = declare(ZERO_TO_ONE)

    # The error probe has these. Its first control is the probability that the model gives to the digit it writes.
    auc_confidence: Estimate | None = declare(ZERO_TO_ONE)
    auc_over_confidence: Estimate | None = declare(MINUS_ONE_TO_ONE)
    # This control probes the right digit from the model's output probabilities.
    auc_output: Estimate | None = declare(ZERO_TO_ONE)
    auc_over_output: Estimate | None = declare(MINUS_ONE_TO_ONE)
    auc_columns: Estimate | None = declare(ZERO_TO_ONE)  # This control probes it from the problem's columns.
    auc_over_columns: Estimate | None = declare(MINUS_ONE_TO_ONE)
    auc_direct: Estimate | None = declare(ZERO_TO_ONE)  # This probe is fitted to the errors themselves.
    auc_answer: Estimate | None = declare(ZERO_TO_ONE)  # This and the next five score whole answers.
    auc_answer_confidence: Estimate | None = declare(ZERO_TO_ONE)
    auc_answer_output: Estimate | None = declare(ZERO_TO_ONE)
    auc_answer_columns: Estimate | None = declare(ZERO_TO_ONE)
    auc_answer_control: Estimate | None = declare(ZERO_TO_ONE)
    auc_answer_operands_only: Estimate | None = declare(ZERO_TO_ONE)

    # The probe of the carry potential has these. Its first control knows only the true carry and the column.
    r2_carry_only: Estimate | None = declare(AT_MOST_ONE)
    pearson_within_carry: Estimate | None = declare(MINUS_ONE_TO_ONE)
    pearson_within_carry_control: Estimate | None = declare(MINUS_ONE_TO_ONE)
    pearson_within_carry_problem_only: Estimate | None = declare(MINUS_ONE_TO_ONE)


@dataclass(frozen=True)
class TextProbeMetrics(Metrics):
    """The probes of every number in some texts. A subject is a form of number, or a pair of files."""

    topic = "probe.number"
    exact: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    exact_control: Estimate | None = declare(ZERO_TO_ONE)
    exact_untrained: Estimate | None = declare(ZERO_TO_ONE)
    r2: Estimate | None = declare(AT_MOST_ONE, headline=True)
    r2_within_length: Estimate | None = declare(AT_MOST_ONE)
    aacc: Estimate | None = declare(ZERO_TO_ONE)
    r2_control: Estimate | None = declare(AT_MOST_ONE)
    r2_length_only: Estimate | None = declare(AT_MOST_ONE)
    r2_untrained: Estimate | None = declare(AT_MOST_ONE)
    r2_within_length_untrained: Estimate | None = declare(AT_MOST_ONE)

    @classmethod
    def has_headlines(cls, subject: str, variant: str) -> bool:
        return not subject
