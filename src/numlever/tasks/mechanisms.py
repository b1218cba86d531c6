"""The functions of a task: what each depends on, their order, and what is said when one fails."""

import graphlib
import inspect
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.limits import require_unicode

Values = dict[str, Any]  # of inputs and variables, by name


@dataclass(frozen=True)
class Mechanism:
    """A user's function, which is called with the values that its parameters name."""

    name: str
    function: Callable[..., Any]
    parents: tuple[str, ...]

    @classmethod
    def of(cls, name: str, function: Any, known: Sequence[str]) -> "Mechanism":
        """A parameter with a default may name nothing, as in `lambda a, k=k: ...`."""
        parameters = parameters_of(name, function)
        for each in parameters:
            if each.name not in known and each.default is each.empty:
                raise unknown(f"name in the parameters of {name}:", each.name, known)
        return cls(name, function, tuple(each.name for each in parameters if each.name in known))

    def __call__(self, values: Values, *arguments: Any) -> Any:
        try:
            return plain(self.function(*arguments, **{name: values[name] for name in self.parents}))
        except Exception as error:
            shown = (name for name in self.parents or values if name not in ("logits", "tokenizer"))
            given = ", ".join(f"{name}={values[name]!r}" for name in shown)
            raise NumleverError(
                f"The task's {self.name} raises {type(error).__name__} ({error}) for {given}. "
                "Correct it, or leave such inputs out with where=."
            ) from error


def parameters_of(name: str, function: Any) -> list[inspect.Parameter]:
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
    """Python's own number for numpy's or torch's, and a tuple for a list."""
    if isinstance(value, list):
        return tuple(map(plain, value))
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def in_order(mechanisms: dict[str, Mechanism]) -> dict[str, Mechanism]:
    """Each after those that it depends on."""
    try:
        order = list(graphlib.TopologicalSorter({name: own.parents for name, own in mechanisms.items()}).static_order())
    except graphlib.CycleError as error:
        raise NumleverError(f"The task's variables form a cycle: {' → '.join(error.args[1])}. Break it.") from None
    return {name: mechanisms[name] for name in order if name in mechanisms}


def options_of(name: str, given: Any) -> Sequence[Any]:
    """The different values that an input may take, in a fixed order."""
    if isinstance(given, range) and given:
        return given
    if isinstance(given, Iterable) and not isinstance(given, str):
        values = [plain(each) for each in (sorted(given, key=repr) if isinstance(given, Set) else given)]
        if values and all(isinstance(each, int | float | str) and each == each for each in values):
            for value in values:
                if isinstance(value, str):
                    require_unicode(value, f"input {name} with the value")
            return tuple(dict.fromkeys(values))
    raise NumleverError(f"The input {name} is {given!r:.60}. Give a range, or a list of numbers or strings.")


def code_of(function: Any) -> Any:
    """What tells an edited function from the one before, wherever in its file it stands."""
    code = getattr(function, "__code__", function)
    if not inspect.iscode(code):
        return getattr(function, "__qualname__", None) if callable(function) else _constant(function)
    return [code.co_code.hex(), code.co_names, [code_of(each) for each in code.co_consts]]


def _constant(value: Any) -> str:
    return repr(sorted(value, key=repr) if isinstance(value, Set) else value)
