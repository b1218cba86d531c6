"""The functions of a task's causal model: their parents, their order, and the error when one fails."""

import graphlib
import inspect
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.limits import require_unicode

Values = dict[str, Any]  # These are the values of inputs and variables, by name.


@dataclass(frozen=True)
class Mechanism:
    """A user's function in a causal model. Its `parents` are the values that its parameters name."""

    name: str
    function: Callable[..., Any]
    parents: tuple[str, ...]

    @classmethod
    def of(cls, name: str, function: Any, known: Sequence[str]) -> "Mechanism":
        """Returns the mechanism of a function whose parameters are among the `known` names.

        A parameter with a default may have any name, as in `lambda a, k=k: ...`.
        """
        parameters = parameters_of(name, function)
        for parameter in parameters:
            if parameter.name not in known and parameter.default is parameter.empty:
                raise unknown(f"name in the parameters of {name}:", parameter.name, known)
        return cls(name, function, tuple(parameter.name for parameter in parameters if parameter.name in known))

    def __call__(self, values: Values, *arguments: Any) -> Any:
        """Calls the function with `arguments` and its parents' `values`. Any failure becomes a `NumleverError`."""
        try:
            return plain(self.function(*arguments, **{name: values[name] for name in self.parents}))
        except Exception as error:
            shown_names = (name for name in self.parents or values if name not in ("logits", "tokenizer"))
            shown_values = ", ".join(f"{name}={values[name]!r}" for name in shown_names)
            raise NumleverError(
                f"The task's {self.name} raises {type(error).__name__} ({error}) for {shown_values}. "
                "Correct it, or leave such inputs out with where=."
            ) from error


def parameters_of(name: str, function: Any) -> list[inspect.Parameter]:
    """Returns the parameters of a user's function. `name` names the function in the error message."""
    try:
        return _parameters(function)
    except (TypeError, ValueError):
        raise NumleverError(
            f"The task's {name} is {function!r}. Give a function whose parameters name what it depends on."
        ) from None


@lru_cache(maxsize=256)
def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def plain(value: Any) -> Any:
    """Returns the value with NumPy's and torch's numbers as Python's, and with lists and arrays as tuples."""
    if isinstance(value, list):
        return tuple(map(plain, value))
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def in_order(mechanisms: dict[str, Mechanism]) -> dict[str, Mechanism]:
    """Returns the mechanisms in topological order, so that each comes after its parents."""
    parents = {name: mechanism.parents for name, mechanism in mechanisms.items()}
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise NumleverError(f"The task's variables form a cycle: {' → '.join(error.args[1])}. Break it.") from None
    return {name: mechanisms[name] for name in order if name in mechanisms}


def options_of(name: str, given: Any) -> Sequence[Any]:
    """Returns the distinct values that the input `name` may take, in a fixed order."""
    if isinstance(given, range) and given:
        return given
    if isinstance(given, Iterable) and not isinstance(given, str):
        ordered = sorted(given, key=repr) if isinstance(given, Set) else given
        values = [plain(value) for value in ordered]
        # NaN is the one value that differs from itself.
        if values and all(isinstance(value, int | float | str) and value == value for value in values):
            for value in values:
                if isinstance(value, str):
                    require_unicode(value, f"input {name} with the value")
            return tuple(dict.fromkeys(values))
    raise NumleverError(f"The input {name} is {given!r:.60}. Give a range, or a list of numbers or strings.")


def code_of(function: Any) -> Any:
    """Returns a description of a function's bytecode, which changes when it is edited but not when it is moved."""
    code = getattr(function, "__code__", function)
    if not inspect.iscode(code):
        return getattr(function, "__qualname__", None) if callable(function) else _constant(function)
    return [code.co_code.hex(), code.co_names, [code_of(constant) for constant in code.co_consts]]


def _constant(value: Any) -> str:
    return repr(sorted(value, key=repr) if isinstance(value, Set) else value)
