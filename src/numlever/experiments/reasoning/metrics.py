"""The metrics of worked solutions, and the names that their tables share with the report."""

from dataclasses import dataclass

from numlever.metrics import MINUS_ONE_TO_ONE, ZERO_TO_ONE, Estimate, Metrics, declare

OPERATORS = {"add": "sums", "sub": "differences", "mul": "products", "div": "quotients"}
MIXED = "mixed"  # This stands for every other step, such as one with several operators or a power.
OTHER_TOKENS = "other_tokens"

# The outcomes of a solution.
RIGHT = "right"
MISCALCULATION = "miscalculation"
WRONG_PLAN = "wrong plan"
UNCLEAR = "unclear"
UNPARSED = "unparsed"
NOT_KNOWN = "answer not known"

# The outcomes of a reply under an edit, beside `UNPARSED`.
FOLLOWS = "follows"
STAYS = "stays"
OTHER = "other"

# The names of the controls.
RIGHT_ANSWERS = "of right answers"
UNUSED_NUMBER = "unused number"
RANDOM = "random"

# The topics under which notes are stored.
ERRORS_TOPIC = "reasoning"
USES_TOPIC = "reasoning_uses"
ABLATION_TOPIC = "reasoning_ablation"


@dataclass(frozen=True)
class ReasoningMetrics(Metrics):
    """The figures on whole solutions."""

    topic = "reasoning"

    # The shares of solutions that reach the right answer, that have no answer to be read, and that state a step.
    accuracy: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    unparsed: Estimate | None = declare(ZERO_TO_ONE)
    with_steps: Estimate | None = declare(ZERO_TO_ONE)
    # The shares of wrong answers with a wrong step, with right steps that lead to that answer, and with neither.
    miscalculation: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    wrong_plan: Estimate | None = declare(ZERO_TO_ONE)
    unclear: Estimate | None = declare(ZERO_TO_ONE)
    # The share of right answers with a wrong step.
    miscalculation_control: Estimate | None = declare(ZERO_TO_ONE)

    # With a used result changed in the text, the shares of answers that follow it and that stay as they were.
    follows_text: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    stays_text: Estimate | None = declare(ZERO_TO_ONE)
    # The share of answers that change in any way if an unused number is changed.
    follows_control: Estimate | None = declare(ZERO_TO_ONE)
    # The same three with only the activations replaced, at the last layer at which half as many answers still follow.
    follows_activation: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    stays_activation: Estimate | None = declare(ZERO_TO_ONE)
    follows_activation_control: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class StepMetrics(Metrics):
    """The figures on the stated steps with one operator, or without a subject on all of them."""

    topic = "reasoning.steps"

    # The share of right ones among the steps that can be judged, and the share of steps that cannot.
    correct: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    unjudged: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class AblationMetrics(Metrics):
    """The share of one operator's results, or of the tokens without a digit, that the teacher-forced model predicts."""

    topic = "reasoning.ablation"

    clean: Estimate | None = declare(ZERO_TO_ONE)
    ablated: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    control: Estimate | None = declare(ZERO_TO_ONE)  # With layer-matched random components ablated.
    lost: Estimate | None = declare(MINUS_ONE_TO_ONE)  # The paired difference between `clean` and `ablated`.
