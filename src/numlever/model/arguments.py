"""Checks the arguments that several of `Model`'s methods take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, signature
from typing import Any, ParamSpec, TypedDict, TypeVar, get_type_hints

import numpy as np
from torch import Tensor

from numlever.engine.edits import Edit
from numlever.errors import NumleverError, unknown
from numlever.settings import PromptSettings
from numlever.tasks import Example, Problem, Prompt

TokenIds = Sequence[int] | Tensor | np.ndarray
OnePrompt = str | Problem | Example | Prompt | TokenIds
Prompts = Iterable[OnePrompt] | OnePrompt
OneArm = Iterable[Edit] | Edit
Arms = Iterable[OneArm] | Edit
Sites = Sequence[str | int] | str | int
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class WordingOptions(TypedDict, total=False):
    """The keyword arguments that say how texts and problems are put to the model."""

    template: str | None
    shots: int
    chat: bool
    chat_options: Mapping[str, Any] | None
    prefill: str | None
    bos: bool


def with_known_keywords(method: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Spells out `**wording` in a method's signature, and refuses a misspelt keyword with a suggestion."""
    declared = signature(method)
    parameters = [parameter for parameter in declared.parameters.values() if parameter.name != "wording"]
    if "wording" in declared.parameters:
        for name, annotation in get_type_hints(WordingOptions).items():
            default = getattr(PromptSettings(), name)
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    known = [parameter.name for parameter in parameters[1:]]

    @wraps(method)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        for name in keywords.keys() - known:
            raise unknown("argument", name, known)
        return method(*arguments, **keywords)

    vars(checked)["__signature__"] = declared.replace(parameters=parameters)
    return checked


def as_list(given: Any) -> list[Any]:
    """Returns the items of a collection as a list, or a list that holds one single value."""
    if isinstance(given, Tensor | np.ndarray):
        given = given.tolist()
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def nonempty_list(given: Any) -> list[Any]:
    """Returns a user's argument as a list, and refuses one that is empty, unordered or a whole table."""
    if isinstance(given, Mapping | set | frozenset) or (isinstance(given, Iterable) and hasattr(given, "columns")):
        raise NumleverError(
            f"Prompts, positions, tokens and arms must come in a list, not in a {type(given).__name__}. Give the "
            "texts or problems themselves, their token ids without padding, or one column of a table."
        )
    if not (listed := as_list(given)):
        raise NumleverError("A list of prompts, positions, tokens or arms is empty. For the clean run, give arms=[[]].")
    return listed


def texts_or_ids(given: Any) -> list[Any]:
    """Returns a user's prompts or continuations as a list. A flat list of token ids is one of them."""
    listed = nonempty_list(given)
    return [listed] if all(map(is_whole_number, listed)) else listed


def is_whole_number(value: Any) -> bool:
    """Returns whether a value is an integer, and not a truth value."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def require_count(name: str, value: Any) -> None:
    """Refuses an argument that is not a whole number from 1 up."""
    if not is_whole_number(value) or value < 1:
        raise NumleverError(f"{name} is {value!r}. Give a whole number, 1 or more.")
