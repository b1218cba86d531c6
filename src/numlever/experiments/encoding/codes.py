"""Rival codes for a number. Each is a few functions of the value, of which the activation would be a weighted sum."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from numlever.engine import Replace
from numlever.engine.identity import require_same_model
from numlever.errors import NumleverError
from numlever.runs import open_fitted, save_fitted
from numlever.tasks import Prompt, digit_count

EMBEDDING = -1  # as a layer


def site_of(layer: int) -> Any:
    return "embed" if layer == EMBEDDING else layer


class Span(NamedTuple):
    """The least and the greatest value, which have one length."""

    low: int
    high: int

    @property
    def length(self) -> int:
        return digit_count(self.high)

    @property
    def periods(self) -> list[int]:
        """Kantamneni and Tegmark's 2, 5, 10 and 100, and further powers of ten until one covers the span."""
        return [2, 5, *(10 ** (power + 1) for power in range(digit_count(self.high - self.low)))]

    @property
    def helix_size(self) -> int:
        """The helix's dimensions: the line, and two for each period but period 2, which has one."""
        return 2 * len(self.periods)

    def place(self, number: int) -> float:
        """From -1 to 1."""
        return 2 * (number - self.low) / (self.high - self.low) - 1


def _circles(number: int, span: Span) -> list[float]:
    """Returns a cosine and a sine for each period. The sine of period 2 is 0 at every integer."""
    angles = [math.tau * (number % period / period) for period in span.periods]
    return [round(wave(angle), 12) for angle in angles for wave in (math.cos, math.sin)]


def _powers(place: float, degree: int) -> list[float]:
    """Returns a well-conditioned basis for the polynomials of a place between -1 and 1, without the constant."""
    return np.polynomial.legendre.legvander(place, degree)[0, 1:].tolist()


def _digit_polynomials(number: int, span: Span) -> list[float]:
    """Returns a smooth curve through each column's digits. The columns share out the helix's dimensions.

    Only the columns that vary over the span get any, and the units get the odd ones first.
    """
    varying = [power for power in range(span.length) if span.low // 10**power != span.high // 10**power]
    degree, spare = divmod(span.helix_size, len(varying))
    features = []
    for power in varying:
        digit = number // 10**power % 10
        features += _powers(digit / 4.5 - 1, degree + (power < spare))
    return features


CODES: dict[str, Callable[[int, Span], list[float]]] = {
    "log": lambda number, span: [math.log2(number / span.low)],
    "linear": lambda number, span: [span.place(number)],
    "digits": lambda number, span: [float(written == digit) for written in str(number) for digit in "0123456789"],
    "helix": lambda number, span: [span.place(number), *_circles(number, span)],
    "circles": _circles,
    "polynomial": lambda number, span: _powers(span.place(number), span.helix_size),
    "digit_polynomial": _digit_polynomials,
}


def features_of(code: str, numbers: Sequence[int], span: Span) -> np.ndarray:
    """(numbers, features), with a constant first."""
    return np.array([[1, *CODES[code](number, span)] for number in numbers])


def weights_for(features: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Least squares. Features may be redundant, as each column's digits sum to the constant."""
    return np.linalg.pinv(features, rtol=1e-10) @ activations


@dataclass(frozen=True, eq=False)
class WriteValue(Replace):
    """Overwrites one token of an operand with a code's activation, on the model and the length it was fitted on."""

    fitted_on: dict[str, Any] = field(kw_only=True, repr=False)
    operand: str = field(kw_only=True)
    digits: int = field(kw_only=True)
    positions: tuple[str, ...] = field(kw_only=True)  # of all the edits that write the value together

    def prepared(self, hf: Any, prompts: Sequence[Prompt]) -> Self:
        if self.at == self.positions[-1]:  # comparing the weights takes time, and once is enough for an arm
            require_same_model(hf, self.fitted_on, "code")
        for prompt in prompts:
            _require_operand(dict(prompt.inputs), self.operand, self.digits)
            if set(prompt.tokens(self.operand)) != {prompt.find(at) for at in self.positions}:
                raise NumleverError(
                    f"The code writes {self.operand} at {', '.join(self.positions)}, and those are not all of its "
                    "tokens in this prompt. Use the template that the code was fitted with."
                )
        return super().prepared(hf, prompts)


def _require_operand(inputs: Mapping[str, Any], operand: str, digits: int) -> None:
    """Refuses a problem whose operand a code cannot replace as a whole."""
    value = inputs.get(operand)
    if not (type(value) is int and value > 0 and digit_count(value) == digits):
        given = f"one where it is {value!r}" if operand in inputs else f"a text or a problem without {operand}"
        raise NumleverError(
            f"The code replaces a positive {operand} that has {digits} digits. Give a problem with one, not {given}."
        )


@dataclass(frozen=True, eq=False)
class Code:
    """A code as fitted at one layer, for each token of an operand. Layer -1 is the embedding."""

    name: str
    operand: str
    layer: int
    span: Span
    at: Sequence[str]
    weights: np.ndarray = field(repr=False)  # (positions, features, d_model)
    model: dict[str, Any] = field(repr=False)
    prompt: dict[str, Any] = field(repr=False)

    def writing(self, value: Any, problem: Any = None) -> tuple[Replace, ...]:
        """Returns the arm that puts `value` in place of an operand of the same length.

        The arm is refused when it is run on another model, or on a problem whose operand has another length. If a
        `problem` is given, it is checked at once.
        """
        if problem:
            _require_operand(problem.inputs, self.operand, self.span.length)
        if not isinstance(value, int | np.integer) or not self.span.low <= value <= self.span.high:
            raise NumleverError(
                f"The code {self.name} cannot write {value!r}. Give a whole number from {self.span.low} to "
                f"{self.span.high} as the value."
            )
        vectors = features_of(self.name, [int(value)], self.span)[0] @ self.weights
        return tuple(
            WriteValue(
                site_of(self.layer),
                vector,
                at=at,
                fitted_on=self.model,
                operand=self.operand,
                digits=self.span.length,
                positions=tuple(self.at),
            )
            for at, vector in zip(self.at, vectors, strict=True)
        )

    def save(self, path: str | Path) -> None:
        about = {name: value for name, value in vars(self).items() if name != "weights"}
        save_fitted(Path(path), "code", about, {"weights": self.weights.astype(np.float32)})

    @classmethod
    def load(cls, path: str | Path) -> "Code":
        with open_fitted(Path(path), "code") as (about, arrays):
            span = Span(*about.pop("span"))
            code = cls(weights=arrays["weights"], span=span, **about)
            if code.weights.shape[:2] != (len(code.at), features_of(code.name, [code.span.low], code.span).size):
                raise ValueError
            return code
