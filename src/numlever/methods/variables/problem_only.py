"""The baseline for reading a variable: the same probe on what the model is shown, in place of its activations."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.probes.codes import Digits
from numlever.methods.probes.fitting import fit_targets
from numlever.methods.probes.ridge import PENALTIES
from numlever.methods.probes.targets import MOST_CLASSES, Target, classes_of
from numlever.tasks import Slot, digit_count


def read_from_problem(data: Dataset, targets: Mapping[Slot, Target]) -> dict[Slot, np.ndarray]:
    """Returns, for each slot, the outputs on its test rows of a ridge probe that sees no activation.

    The probe sees the digits of the task's inputs, and none of its variables. The model may also have a token for a
    whole input, and at a column it has been fed the answer so far. Either could lift an untrained model above the
    digits alone, so validation chooses whether to add one of them, as it chooses the layer for the model's probe.
    """
    digits, whole_numbers = _input_features(data)
    candidates = [(digits, list(targets))]
    if whole_numbers.size and not data.digit_tokens:
        candidates.append((np.hstack([digits, whole_numbers]), list(targets)))
    for column in sorted({slot.column for slot in targets if slot.column is not None}):
        features = np.hstack([digits, _answer_so_far(data, column)])
        candidates.append((features, [slot for slot in targets if slot.column == column]))

    merits = dict.fromkeys(targets, -np.inf)
    outputs = {}
    for features, slots in candidates:
        fits = fit_targets(partial(_one_chunk, features), [targets[slot] for slot in slots], [PENALTIES] * len(slots))
        for number, slot in enumerate(slots):
            _, merit = fits[f"{number}.choice"]
            if merit > merits[slot]:
                merits[slot] = merit
                outputs[slot] = fits[f"{number}.test"]
    return outputs


def _one_chunk(features: np.ndarray, mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield np.flatnonzero(mask), features[mask]


def _input_features(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Returns indicators of the inputs' digits and words, and apart from them, indicators of whole integers."""
    features = [np.equal.outer(data.lengths, np.unique(data.lengths))]
    whole_numbers = [np.empty((len(data), 0))]
    for name in data.task.inputs:
        values = [problem_values[name] for problem_values in data.values]
        classes = classes_of(data, values)
        indicators = [classes.encode(values)] if len(classes.classes) <= MOST_CLASSES else []
        if all(type(value) is int for value in values):
            sizes = [abs(value) for value in values]
            features.append(Digits(digit_count(max(sizes))).encode(sizes))
            features.append(np.array([[value < 0] for value in values]))
            whole_numbers += indicators
        else:
            features += indicators or [_characters(list(map(str, values)))]
    return np.hstack(features).astype(float), np.hstack(whole_numbers)


def _characters(texts: list[str]) -> np.ndarray:
    """Returns indicators of the character at each place, for an input with too many values to list."""
    present = [set(enumerate(text)) for text in texts]
    counts = Counter(pair for pairs in present for pair in sorted(pairs))
    columns = [pair for pair, _ in counts.most_common(MOST_CLASSES)]
    return np.array([[pair in pairs for pair in columns] for pairs in present])


def _answer_so_far(data: Dataset, column: int) -> np.ndarray:
    """Returns indicators of how many answer tokens are fed before a column's step, and of the last of them."""
    fed = [
        prompt.answer_ids[: prompt.columns[column]] if column < len(prompt.columns) else () for prompt in data.prompts
    ]
    counts = [len(tokens) for tokens in fed]
    last_tokens = [tokens[-1] if tokens else -1 for tokens in fed]
    return np.hstack([classes_of(data, values).encode(values) for values in (counts, last_tokens)])
