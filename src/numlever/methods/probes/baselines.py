"""Reads a probe's target in other ways, which show how much the probe's own figure means."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.probes.codes import Digits
from numlever.methods.probes.features import Features, Shown
from numlever.methods.probes.fitting import ProbeFit, fit_targets, predict
from numlever.methods.probes.mlp import fit_and_predict
from numlever.methods.probes.ridge import PENALTIES, ZHU_PENALTY, fit_ridge
from numlever.methods.probes.targets import MOST_CLASSES, Target, classes_of
from numlever.methods.stats import auc
from numlever.methods.work import Activations
from numlever.metrics import Estimate
from numlever.runs import Arrays
from numlever.tasks import COLUMNS, Slot

SIZE_STEPS = 10
ROWS_AT_ONCE = 4096


def in_sample(activations: Activations, fit: ProbeFit) -> Estimate:
    """Returns the AUC, on its own training rows, of a probe with the penalty of Zhu et al."""
    train = fit.target.mask("train")
    truth = fit.target.truth
    chunks = partial(activations.chunks, fit.layer, fit.position)
    weights, biases = fit_ridge(((features, truth[rows]) for rows, features in chunks(train)), [ZHU_PENALTY])
    outputs = predict(chunks, train, weights[0], biases[0])
    return auc(outputs[:, 0], truth[train, 0]).at(**fit.place, penalty=ZHU_PENALTY)


def read_from_problem(data: Dataset, targets: Mapping[Slot, Target]) -> dict[Slot, np.ndarray]:
    """Returns, for each variable, what a probe reads on its test rows from all that the model has been shown."""
    in_prompts = Shown.in_prompts(data)
    outputs = {}
    for slot, target in targets.items():
        shown = in_prompts if slot.column is None else in_prompts.at_column(data, slot.column)
        outputs[slot] = from_best_features(shown.candidates(target), target)
    return outputs


def from_features(features: np.ndarray, target: Target) -> np.ndarray:
    """Returns the test outputs of a probe that is fitted on these features in place of activations."""
    return from_best_features([features.__getitem__], target)


def from_best_features(candidates: Sequence[Features], target: Target) -> np.ndarray:
    """Returns the test outputs of a probe of the candidate features that do best on validation, as for a layer."""
    fits = [fit_targets(partial(_chunks, features), [target], [PENALTIES]) for features in candidates]
    merits = [fit["0.choice"][1] for fit in fits]
    return fits[int(np.argmax(merits))]["0.test"]


def _chunks(features: Features, mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rows = np.flatnonzero(mask)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        chunk = rows[first : first + ROWS_AT_ONCE]
        yield chunk, features(chunk)


def problem_features(data: Dataset) -> np.ndarray:
    """Returns features (problems, features) that describe each problem and its true answer, with no model.

    They are one-hot codes of the length, of every digit of an integer input, and of the value of any other input or
    variable. A numeric answer adds its logarithm and its decile, and any other answer adds its one-hot code.
    A variable with a value for each column is taken only if it has fewer values than a digit, as the carry has:
    the others spell out numbers.
    """
    task = data.task
    places = int(data.lengths.max())
    features = [np.eye(places + 1)[data.lengths]]
    if data.is_numeric:
        sizes = np.array([math.log(1 + abs(answer)) for answer in data.answers if not isinstance(answer, str)])
        edges = np.quantile(sizes[data.splits == "train"], np.linspace(0, 1, SIZE_STEPS + 1)[1:-1])
        features += [sizes[:, None], sizes[:, None] > edges]
    else:
        answer_code = classes_of(data, data.answers)
        if len(answer_code.classes) <= MOST_CLASSES:
            features.append(answer_code.encode(data.answers))
    for name in task.names:
        values = [problem_values[name] for problem_values in data.values]
        if name in task.variables and task.variables[name].at == COLUMNS:
            taken = {value for by_column in values for value in by_column or ()}
            if taken <= set(range(9)):
                padding = [0] * (places + 1)
                padded = np.array([[*(by_column or ()), *padding][: places + 1] for by_column in values])
                features += [padded > level for level in range(int(max([1, *taken])))]
        elif name in task.inputs and all(type(value) is int for value in values):
            features.append(Digits(places).encode([abs(value) for value in values]))
            features.append(np.less(values, 0)[:, None])
        else:
            code = classes_of(data, values)
            if len(code.classes) <= MOST_CLASSES:
                features.append(code.encode(values))
    return np.hstack(features).astype(float)


def mlp_outputs(activations: Activations, fit: ProbeFit, seed: int) -> Arrays:
    """Trains an MLP probe where the linear `fit` reads, and returns its outputs on validation and on test."""
    train, val, test = map(fit.target.mask, ("train", "val", "test"))
    gather = partial(activations.gather, fit.layer, fit.position)
    outputs = fit_and_predict(gather(train), fit.target.truth[train], np.vstack([gather(val), gather(test)]), seed)
    return {"val": outputs[: val.sum()], "test": outputs[val.sum() :]}
