"""Rival codes for a number. Each is a few functions of the value, of which the activation would be a weighted sum."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from numlever.engine import Owner, Replace
from numlever.errors import NumleverError
from numlever.runs import open_fitted, save_fitted
from numlever.tasks import Prompt, digit_count

EMBEDDING = -1  # the number under which the embedding stands among the layers


def site_of(layer: int) -> str | int:
    """Returns the site of the residual stream after a layer, or after the embedding."""
    return "embed" if layer == EMBEDDING else layer


class ValueSpan(NamedTuple):
    """The least and the greatest value of an operand. They have the same number of digits."""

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
        """Returns a number's place in the span, from -1 for the least value to 1 for the greatest."""
        return 2 * (number - self.low) / (self.high - self.low) - 1


def _circles(number: int, span: ValueSpan) -> list[float]:
    """Returns a cosine and a sine for each period. The sine of period 2 is 0 at every integer."""
    angles = [math.tau * (number % period / period) for period in span.periods]
    return [round(wave(angle), 12) for angle in angles for wave in (math.cos, math.sin)]


def _powers(place: float, degree: int) -> list[float]:
    """Returns a well-conditioned basis for the polynomials of a place between -1 and 1, without the constant."""
    return np.polynomial.legendre.legvander(place, degree)[0, 1:].tolist()


def _digit_polynomials(number: int, span: ValueSpan) -> list[float]:
    """Returns a smooth curve through each column's digits. The columns share out the helix's dimensions.

    Only the columns that vary over the span get any. Those that are left over go to the lowest columns.
    """
    varying = [power for power in range(span.length) if span.low // 10**power != span.high // 10**power]
    degree, spare = divmod(span.helix_size, len(varying))
    features = []
    for power in varying:
        digit = number // 10**power % 10
        column_degree = degree + 1 if power < spare else degree
        features += _powers(digit / 4.5 - 1, column_degree)
    return features


CODES: dict[str, Callable[[int, ValueSpan], list[float]]] = {
    "log": lambda number, span: [math.log2(number / span.low)],
    "linear": lambda number, span: [span.place(number)],
    "digits": lambda number, span: [float(written == digit) for written in str(number) for digit in "0123456789"],
    "helix": lambda number, span: [span.place(number), *_circles(number, span)],
    "circles": _circles,
    "polynomial": lambda number, span: _powers(span.place(number), span.helix_size),
    "digit_polynomial": _digit_polynomials,
}


def features_of(code: str, numbers: Sequence[int], span: ValueSpan) -> np.ndarray:
    """Returns a code's features (numbers, features), of which the first is the constant 1."""
    return np.array([[1, *CODES[code](number, span)] for number in numbers])


def weights_for(features: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Returns the least-squares weights. Features may be redundant, as each column's digits sum to the constant."""
    return np.linalg.pinv(features, rtol=1e-10) @ activations


@dataclass(frozen=True, eq=False)
class WriteValue(Replace):
    """Overwrites one token of an operand with a code's activation, at the length that it was fitted on."""

    operand: str = field(kw_only=True)
    digits: int = field(kw_only=True)
    arm_positions: tuple[str, ...] = field(kw_only=True)  # the positions of all the edits that write the value together

    def prepared(self, prompts: Sequence[Prompt]) -> Self:
        for prompt in prompts:
            _require_operand(dict(prompt.inputs), self.operand, self.digits)
            if set(prompt.tokens(self.operand)) != {prompt.find(at) for at in self.arm_positions}:
                raise NumleverError(
                    f"The code writes {self.operand} at {', '.join(self.arm_positions)}, and those are not all of "
                    "its tokens in this prompt. Use the template that the code was fitted with."
                )
        return super().prepared(prompts)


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
    """A fitted map from a number to the residual stream at its tokens, with which that number can be written.

    A code is a few functions of the number, such as indicators of its digits, or the line and circles of the helix of
    Kantamneni and Tegmark (arXiv 2502.00873). `numlever.encoding` fits their weights at one layer, and saves each code
    in the run's folder `codes/`.

    Attributes:
        name: The code's name, such as "digits" or "helix".
        operand: The input of the problem that the code writes, such as "a".
        layer: The layer whose output it was fitted to. Layer -1 is the embedding.
        span: The least and the greatest value that it can write, as `span.low` and `span.high`.
        at: The positions of the operand's tokens, from the left.
        weights: The weights (positions, features, d_model). Feature 0 is the constant.
        model: What identifies the model that it was fitted on.
        prompt: The settings of the prompt that it was fitted with, such as `prompt["template"]`.

    Example:
        >>> code = numlever.Code.load("runs/shape/codes/digits.safetensors")
        >>> arms = [[], code.writing(85)]  # the clean run, and a run in which a is 85
        >>> model.generate([numlever.Problem(23, 31)], arms, template=code.prompt["template"])
    """

    name: str
    operand: str
    layer: int
    span: ValueSpan
    at: Sequence[str]
    weights: np.ndarray = field(repr=False)  # (positions, features, d_model)
    model: dict[str, Any] = field(repr=False)
    prompt: dict[str, Any] = field(repr=False)

    def writing(self, value: int | np.integer, problem: Any = None) -> tuple[Replace, ...]:
        """Returns the intervention that puts a value in place of an operand of the same length.

        Args:
            value: A whole number from `span.low` to `span.high`.
            problem: A problem whose operand is checked at once, and not only when the intervention is run.

        Returns:
            An arm, with one `Replace` for each token of the operand. It raises `NumleverError` when it is run on
            another model, or on a problem whose operand has another length.

        Example:
            >>> model.generate([numlever.Problem(23, 31)], [code.writing(85)], template=code.prompt["template"])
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
                operand=self.operand,
                digits=self.span.length,
                arm_positions=tuple(self.at),
            ).owned_by(Owner(self.model, "code"))
            for at, vector in zip(self.at, vectors, strict=True)
        )

    def save(self, path: str | Path) -> None:
        """Saves the code as a safetensors file, which `Code.load` reads.

        Args:
            path: The file to write.

        Example:
            >>> code.save("digits.safetensors")
        """
        about = {name: value for name, value in vars(self).items() if name != "weights"}
        save_fitted(Path(path), "code", about, {"weights": self.weights.astype(np.float32)})

    @classmethod
    def load(cls, path: str | Path) -> "Code":
        """Reads a code that `numlever.encoding` or `Code.save` wrote.

        Args:
            path: The safetensors file.

        Returns:
            The code. No model is loaded.

        Example:
            >>> numlever.Code.load("runs/shape/codes/helix.safetensors").span.high
            99
        """
        with open_fitted(Path(path), "code") as (about, arrays):
            span = ValueSpan(*about.pop("span"))
            code = cls(weights=arrays["weights"], span=span, **about)
            feature_count = features_of(code.name, [span.low], span).size
            if code.weights.shape[:2] != (len(code.at), feature_count):
                raise ValueError  # `open_fitted` turns this into the message for a damaged file.
            return code
