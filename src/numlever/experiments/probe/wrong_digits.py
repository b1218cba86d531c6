"""Finds a wrong digit by reading the right one from the activation, and setting it against the one that is written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np
import torch

from numlever.errors import Unavailable
from numlever.framework.replies import begins_with_answer
from numlever.methods.dataset import Dataset
from numlever.methods.probes.baselines import problem_features
from numlever.methods.probes.codes import Binary, Classes
from numlever.methods.probes.features import Features, Shown, column_features
from numlever.methods.probes.steps import STEPS, Steps
from numlever.methods.probes.targets import MOST_CLASSES, Target
from numlever.methods.work import Work
from numlever.tasks import COLUMNS, Slot

END = -1  # This stands for any token that is no part of an answer.
LOWEST_LOG_PROBABILITY = -100  # A floor is needed, as a model may give a token no chance at all.
MOST_OTHER_TOKENS = 1024  # The output's control sees the log-probabilities of at most this many other tokens.
RANKING_CASES = 256  # Those tokens are chosen on this many training cases.


@dataclass(frozen=True, eq=False)
class Written:
    """The steps of the right answers in training and validation, and of the model's own answers in the test.

    A case is one step of one answer.

    Attributes:
        steps: The activations of every case.
        tokens: The tokens of each problem's answer, as they were fed.
        fed: The token that follows each step. In the test, it is the one that the model wrote.
        wrong: Whether the model writes a wrong token at each step.
        scored: Whether each test case counts. The digits up to an answer's first wrong one do.
        doubt: For each test case, minus the log-probability of the token that is written.
        log_probabilities: For each case, the model's log-probabilities of the classes of `fed`, then of other tokens.
        failed: Whether each problem's answer is wrong.
    """

    steps: Steps
    tokens: Sequence[Sequence[int]]
    fed: Target
    wrong: Target
    scored: np.ndarray
    doubt: np.ndarray
    log_probabilities: np.ndarray
    failed: np.ndarray

    @property
    def cases(self) -> np.ndarray:
        """The problem and the step of each test case (2, cases)."""
        return np.array(np.divmod(np.flatnonzero(self.fed.mask("test")), len(self.steps.at)))

    def risk(self, outputs: np.ndarray) -> np.ndarray:
        """Returns, for each test case, by how much a probe of the right token prefers another to the written one."""
        written = self.fed.truth[self.fed.mask("test")]
        return np.where(written, -np.inf, outputs).max(axis=1) - (outputs * written).sum(axis=1)

    def output_features(self) -> list[Features]:
        """Returns three views of the model's output, for validation to choose from.

        They are the probabilities of the classes, those with their logarithms, and those with the logarithms for other
        tokens too. The last is about as wide as an activation, so that the probe cannot lead by its size alone.
        """
        classes = self.fed.truth.shape[1]

        def features(logarithms: int, cases: np.ndarray) -> np.ndarray:
            log_probabilities = self.log_probabilities[cases]
            return np.hstack([np.exp(log_probabilities[:, :classes]), log_probabilities[:, :logarithms]])

        return [partial(features, logarithms) for logarithms in (0, classes, self.log_probabilities.shape[1])]

    def problem_features(self, data: Dataset) -> list[Features]:
        """Returns the problem's columns, or where it has none, all that the model has been shown at each step."""
        columns = column_features(data, self.steps)
        if columns is None:
            return Shown.at_steps(data, self.steps, self.tokens).candidates(self.fed)
        return [columns]


def read_written(work: Work, data: Dataset, layers: Sequence[object]) -> Written:
    """Reads every step of the answers. No test step is fed a right answer's token, so no score can draw on one."""
    data.require_splits()
    test_rows = np.flatnonzero(data.splits == "test").tolist()
    right_tokens = [(*prompt.answer_ids, END) for prompt in data.prompts]
    known = {token for row in data.rows("train") for token in right_tokens[row]}
    if len(known) > MOST_CLASSES:
        raise Unavailable(f"the answers have more than {MOST_CLASSES:,} different tokens")

    def is_digit(token: int) -> bool:
        return token in known or (data.is_numeric and data.tokenizer.decode([token]).strip().isdigit())

    (answers,) = work.generate("Answering test problems", [data.prompts[row] for row in test_rows], [()])
    longest = max(map(len, right_tokens))
    fed = list(right_tokens)
    for row, tokens in zip(test_rows, answers.tokens, strict=True):
        fed[row] = (*takewhile(is_digit, tokens), END)[: min(longest, len(tokens))]
    prompts = [replace(prompt, answer_ids=tokens[:-1]) for prompt, tokens in zip(data.prompts, fed, strict=True)]
    steps = Steps.read(work, prompts, layers)
    target = steps.target(data, "error", Classes(sorted(known)), fed)
    test = target.mask("test")

    last_layer = work.model.n_layers - 1
    final_steps = steps if last_layer in layers else Steps.read(work, prompts, [last_layer])
    answer_tokens = sorted(known - {END})
    other_tokens = _likeliest_other_tokens(work, final_steps, target.mask("train"), answer_tokens)
    chosen, doubt, log_probabilities = _outputs(work, final_steps, target.present, answer_tokens, other_tokens)
    likeliest = [token if is_digit(token) else END for token in chosen.tolist()]
    wrote = np.where(test, steps.spread(fed, END), likeliest).reshape(len(data), -1)
    wrong = wrote != np.reshape(steps.spread(right_tokens, END), wrote.shape)
    wrong &= target.present.reshape(wrong.shape)
    failed = wrong.any(axis=1)
    failed[test_rows] = ~answers.right([data.answers[row] for row in test_rows])
    # An answer can be right although its tokens differ from the expected ones. None of its steps is scored.
    in_other_words = wrong.any(axis=1) & ~failed
    # Nor is a restated operand a wrong digit.
    for row, tokens, answer in zip(test_rows, answers.tokens, answers.values, strict=True):
        in_other_words[row] |= not begins_with_answer(work.stop, data.prompts[row], tokens, answer)
    scored = (wrote != END) & (wrong.cumsum(axis=1) == wrong) & ~in_other_words[:, None]
    wrong_by_step = [is_wrong[: len(fed[row])] for row, is_wrong in enumerate(wrong.tolist())]
    labels = steps.target(data, "error", Binary(), wrong_by_step)
    return Written(steps, fed, target, labels, scored.ravel()[test], doubt[test], log_probabilities, failed)


def _likeliest_other_tokens(work: Work, steps: Steps, train: np.ndarray, answer_tokens: list[int]) -> list[int]:
    """Returns as many tokens as the residual stream is wide, by their probability on some of the training cases."""
    sample = train & (train.cumsum() <= RANKING_CASES)
    outputs = np.vstack([chunk for _, chunk in steps.chunks(work.model.n_layers - 1, STEPS, sample)])
    probabilities = work.model.unembed(torch.tensor(outputs)).softmax(dim=1).mean(dim=0).numpy()
    ranked = np.argsort(-probabilities, kind="stable")
    return ranked[~np.isin(ranked, answer_tokens)][: min(work.model.d_model, MOST_OTHER_TOKENS)].tolist()


def _outputs(
    work: Work, steps: Steps, present: np.ndarray, answer_tokens: list[int], other_tokens: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each case's likeliest token, minus the log-probability of it, and a row of log-probabilities.

    That row has all the tokens that no answer has, taken together, then `answer_tokens`, and then `other_tokens`.
    """

    def summarise(_: object, logits: torch.Tensor) -> torch.Tensor:
        log_probabilities = logits.log_softmax(dim=1)
        highest, likeliest = log_probabilities.max(dim=1)
        of_tokens = log_probabilities[:, answer_tokens + other_tokens]
        log_probabilities[:, answer_tokens] = -torch.inf
        return torch.column_stack([likeliest, -highest, log_probabilities.logsumexp(dim=1), of_tokens])

    summaries = np.zeros((len(present), 3 + len(answer_tokens) + len(other_tokens)), dtype=np.float32)
    for cases, outputs in steps.chunks(work.model.n_layers - 1, STEPS, present):
        summaries[cases] = work.model.unembed(torch.tensor(outputs), summarise).numpy()
    log_probabilities = np.maximum(summaries[:, 2:], LOWEST_LOG_PROBABILITY)
    return summaries[:, 0].astype(int), summaries[:, 1].astype(float), log_probabilities


def step_features(data: Dataset, steps: Steps) -> np.ndarray:
    """Returns features (cases, features) of all that the problem says about each case.

    They are the problem's features, the step, the column and the right token. Each variable with a value for every
    column adds its value in that column and in the one below, from which a carry comes.
    """
    task = data.task
    families = [name for name, variable in task.variables.items() if variable.at == COLUMNS and data.digit_tokens]
    columns = [range(len(prompt.answer_ids) - 1, -1, -1) for prompt in data.prompts]
    right_tokens = [(*prompt.answer_ids, END) for prompt in data.prompts]
    categories: list[Sequence[Sequence[object]]] = [columns, right_tokens]
    for name in families:
        for below in (0, 1):
            by_problem = [
                [task.value(values, Slot(name, column - below)) for column in problem_columns if column >= below]
                for values, problem_columns in zip(data.values, columns, strict=True)
            ]
            categories.append(by_problem)
    step_count = len(steps.at)
    features = [np.repeat(problem_features(data), step_count, axis=0), np.tile(np.eye(step_count), (len(data), 1))]
    for category in categories:
        by_case = steps.spread(category)
        features.append(Classes(list(dict.fromkeys(by_case))[:MOST_CLASSES]).encode(by_case))
    return np.hstack(features)
