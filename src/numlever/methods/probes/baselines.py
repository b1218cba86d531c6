"""Other ways to read a probe's target, which say what its figure is worth."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.probes.codes import Digits
from numlever.methods.probes.features import Features, Shown
from numlever.methods.probes.fitting import ProbeFit, fit_targets, predict
from numlever.methods.probes.mlp import fit_and_predict
from numlever.methods.probes.ridge import PAPER_PENALTY, PENALTIES, fit_ridge
from numlever.methods.probes.targets import MOST_CLASSES, Target, classes_of
from numlever.methods.stats import auc
from numlever.methods.work import Activations
from numlever.metrics import Estimate
from numlever.runs import Arrays
from numlever.tasks import COLUMNS, Slot

SIZE_STEPS = 10
ROWS_AT_ONCE = 4096


def in_sample(held: Activations, fit: ProbeFit) -> Estimate:
    """The AUC of a probe with the paper's penalty on its own training rows."""
    train, truth, chunks = fit.target.mask("train"), fit.target.truth, partial(held.chunks, fit.layer, fit.position)
    weights, biases = fit_ridge(((x, truth[rows]) for rows, x in chunks(train)), [PAPER_PENALTY])
    found = auc(predict(chunks, train, weights[0], biases[0])[:, 0], truth[train, 0])
    return found.at(**fit.place, penalty=PAPER_PENALTY)


def read_from_problem(data: Dataset, targets: Mapping[Slot, Target]) -> dict[Slot, np.ndarray]:
    """Returns, for each variable, what a probe reads on its test rows from all that the model has been shown."""
    in_prompts = Shown.in_prompts(data)
    outputs = {}
    for slot, target in targets.items():
        shown = in_prompts if slot.column is None else in_prompts.at_column(data, slot.column)
        outputs[slot] = from_best_features(shown.candidates(target), target)
    return outputs


def from_features(features: np.ndarray, target: Target) -> np.ndarray:
    """What a probe of these features, in place of activations, reads on the test rows."""
    return from_best_features([features.__getitem__], target)


def from_best_features(candidates: Sequence[Features], target: Target) -> np.ndarray:
    """Does the same for the candidate that validation chooses, as it chooses the layer for a probe of activations."""
    fits = [fit_targets(partial(_chunks, features), [target], [PENALTIES]) for features in candidates]
    merits = [fit["0.choice"][1] for fit in fits]
    return fits[int(np.argmax(merits))]["0.test"]


def _chunks(features: Features, mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rows = np.flatnonzero(mask)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        chunk = rows[first : first + ROWS_AT_ONCE]
        yield chunk, features(chunk)


def problem_features(data: Dataset) -> np.ndarray:
    """Indicators of the length, of every digit of an integer input, and of the value of any other input or variable;
    and the size of the true answer, as a logarithm and in steps, or the answer itself if it is a word.

    Of the families, only those of two values are taken, such as the carries: the others spell out numbers.
    """
    task, places = data.task, int(data.lengths.max())
    features = [np.eye(places + 1)[data.lengths]]
    if data.is_numeric:
        sizes = np.array([math.log(1 + abs(answer)) for answer in data.answers if not isinstance(answer, str)])
        edges = np.quantile(sizes[data.splits == "train"], np.linspace(0, 1, SIZE_STEPS + 1)[1:-1])
        features += [sizes[:, None], sizes[:, None] > edges]
    elif len((answers := classes_of(data, data.answers)).classes) <= MOST_CLASSES:
        features.append(answers.encode(data.answers))
    for name in task.names:
        values = [own[name] for own in data.values]
        if name in task.variables and task.variables[name].at == COLUMNS:
            if {value for own in values for value in own or ()} <= {0, 1}:
                features.append(np.array([[*(own or ()), *[0] * (places + 1)][: places + 1] for own in values]))
        elif name in task.inputs and all(type(value) is int for value in values):
            features += [Digits(places).encode([abs(value) for value in values]), np.less(values, 0)[:, None]]
        elif len((code := classes_of(data, values)).classes) <= MOST_CLASSES:
            features.append(code.encode(values))
    return np.hstack(features).astype(float)


def mlp_outputs(held: Activations, fit: ProbeFit, seed: int) -> Arrays:
    train, val, test = map(fit.target.mask, ("train", "val", "test"))
    seen, *unseen = (held.gather(fit.layer, fit.position, mask) for mask in (train, val, test))
    outputs = fit_and_predict(seen, fit.target.truth[train], np.vstack(unseen), seed)
    return {"val": outputs[: val.sum()], "test": outputs[val.sum() :]}
