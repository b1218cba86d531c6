"""Interprets `at`: which tokens of each row are read or edited."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlever.engine.trace import Trace
from numlever.errors import NumleverError
from numlever.tasks.prompts.prompt import MAY_LACK, Prompt

OPEN_END = 2**31  # This position lies past every token.
REPLY_NAMES = (*MAY_LACK, "generated")  # A short reply lacks some of the positions whose names begin so.
_GENERATED = re.compile(r"generated\[([0-9]+)\]")
_KINDS = (
    "Give a name such as 'last', 'token[0]' or 'numbers', a list of names, a function from a Trace to token indices, "
    "or a list of token indices for each row."
)

At = str | Sequence[str] | Sequence[Sequence[int]] | Callable[[Trace], Iterable[int] | int]


@dataclass(frozen=True)
class Positions:
    """The tokens that an `at` selects in each row. Reading, editing and `attach` all ask this one type.

    | `at`                                        | Selects                                                          |
    |---------------------------------------------|------------------------------------------------------------------|
    | A name, such as "last" or "generated[2]"    | One token of each row                                            |
    | A list of names                             | As many tokens of each row                                       |
    | "all" or "answer"                           | A span that goes on through any tokens that are generated        |
    | A list of token indices for each row        | Those tokens. A row may have none                                |
    | "numbers", or a function of a `Trace`       | The same, once `located` has turned it into such lists           |

    The last two kinds are *ragged*: rows differ in their number of tokens, so activations and values are laid end to
    end, as (selected tokens, width). Lists are stored as tuples, so all but a function are hashable, plain data.
    """

    at: Any

    def __post_init__(self) -> None:
        if not (isinstance(self.at, str) or callable(self.at)):
            object.__setattr__(self, "at", _as_tuples(self.at))

    def __str__(self) -> str:
        if callable(self.at):
            return f"the function {getattr(self.at, '__name__', type(self.at).__name__)}"
        return "the selected tokens" if self.is_listed else ", ".join(self._names)

    @property
    def is_span(self) -> bool:
        """Whether the positions go on through the generated tokens."""
        return self.at in ("all", "answer")

    @property
    def needs_text(self) -> bool:
        """Whether the positions must be `located` in traces before they can be used."""
        return callable(self.at) or self.at == "numbers"

    @property
    def is_listed(self) -> bool:
        """Whether each row has its own list of token indices."""
        return isinstance(self.at, tuple) and len(self.at) > 0 and isinstance(self.at[0], tuple)

    @property
    def is_ragged(self) -> bool:
        """Whether activations and values have one axis for the selected tokens of all rows."""
        return self.needs_text or self.is_listed

    @property
    def is_single(self) -> bool:
        """Whether one name gives one token of each row."""
        return isinstance(self.at, str) and not self.is_span and not self.needs_text

    @property
    def needs_reply(self) -> bool:
        """Whether a name stands for a token of the reply."""
        return not self.is_ragged and any(map(_GENERATED.fullmatch, self._names))

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.at,) if isinstance(self.at, str) else self.at

    def located(self, traces: Iterable[Trace]) -> "Positions":
        """Returns "numbers" or a function as the token indices that it selects in each trace.

        That happens once, before anything is generated. Whether a token ends a number shows only in the token after
        it, which an edit of the first could change, so tokens that are still to be written cannot be judged.
        """
        if not self.needs_text:
            return self
        if self.at == "numbers":  # One token may hold the ends of two numbers.
            return Positions([sorted({number.tokens[-1] for number in trace.numbers}) for trace in traces])
        return Positions([self._selected_in(trace, row) for row, trace in enumerate(traces)])

    def _selected_in(self, trace: Trace, row: int) -> tuple[int, ...]:
        """Calls the user's function, and returns its result as a tuple of token indices."""
        try:
            selected = self.at(trace)
            if isinstance(selected, Iterable) and hasattr(selected, "__next__"):
                selected = list(selected)
        except Exception as error:
            raise NumleverError(f"at: {self} raised {type(error).__name__} on row {row}: {error}") from error
        selected = selected.tolist() if hasattr(selected, "tolist") else selected
        indices = _token_indices([selected] if isinstance(selected, int) else selected)
        if indices is None:
            raise NumleverError(f"at: {self} returned {selected!r:.60} for row {row}. Return a list of token indices.")
        return indices

    def take(self, rows: Sequence[int]) -> "Positions":
        """Returns the positions of some of the rows."""
        return Positions([self.at[row] for row in rows]) if self.is_listed and len(rows) else self

    def slots_of(self, rows: Sequence[int]) -> list[int]:
        """Returns where these rows' listed tokens lie among those of all rows, laid end to end."""
        edges = np.cumsum([0, *map(len, self.at)]).tolist()
        return [slot for row in rows for slot in range(edges[row], edges[row + 1])]

    def places(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """Returns the token indices to read (rows, positions), with -1 where a row has fewer than another.

        A problem's answer is teacher-forced, so it can be read too. In a list of names, a short answer may lack a step.
        """
        lengths = [len(prompt) + len(prompt.answer_ids) for prompt in prompts]
        if self.is_span:
            ends = map(len, prompts) if self.at == "all" else lengths
            rows: list[Sequence[int]] = list(map(range, self._span_starts(prompts), ends))
        elif self.is_ragged:
            rows = list(self._listed(prompts, lengths))
        else:
            rows = [[self._place(name, prompt) for name in self._names] for prompt in prompts]
        fewest = 0 if self.is_span or self.is_ragged else len(self._names)
        places = np.full((len(prompts), max(map(len, rows), default=fewest)), -1, dtype=np.int64)
        for row, indices in enumerate(rows):
            places[row, : len(indices)] = indices
        return places

    def check_readable(self, prompts: Sequence[Prompt]) -> None:
        """Refuses a list with a name that every prompt lacks, which would read nothing but padding."""
        for name in self.at if isinstance(self.at, tuple) and not self.is_listed else ():
            if all(self._place(name, prompt) < 0 for prompt in prompts):
                Positions(name).places(prompts)  # Alone, the name raises the error that describes a prompt.

    def _place(self, name: str, prompt: Prompt) -> int:
        """Returns the token that is read for a name, or -1 where a short answer may lack it."""
        index = _find(name, prompt)
        if index is not None and index < len(prompt) + len(prompt.answer_ids):
            return index
        if not self.is_single and name.startswith(REPLY_NAMES):
            return -1
        if _GENERATED.fullmatch(name):
            raise NumleverError(
                f"A reply of {prompt.reply_length + len(prompt.answer_ids)} tokens has no position {name!r}. To read "
                "what the model writes, pass traces from Model.rollouts that are long enough."
            )
        return prompt.index(name)  # This raises the error that describes the prompt.

    def steps(self, prompts: Sequence[Prompt], width: int) -> np.ndarray:
        """Returns a table (rows, width + 1) that numbers the tokens to edit, and holds -1 for all others.

        A span's tokens count from its start, and names by their place in the list. Ragged positions count on from one
        row to the next. The last column is always -1, so that the index -1 of a padding token finds no step.
        """
        if self.is_span:
            table = np.arange(width + 1) - np.array(self._span_starts(prompts), dtype=np.int64)[:, None]
            table[:, -1] = -1
            return table.clip(min=-1)
        table = np.full((len(prompts), width + 1), -1, dtype=np.int64)
        first_step = 0
        for row, indices in enumerate(self._to_edit(prompts)):
            for step, index in enumerate(indices, start=first_step):
                if index < width:
                    table[row, index] = step
            first_step += len(indices) if self.is_ragged else 0
        return table

    def first_edited(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """Returns each row's earliest token to edit, or `OPEN_END` if it has none."""
        if self.is_span:
            return np.array(self._span_starts(prompts), dtype=np.int64)
        return np.array([min(indices, default=OPEN_END) for indices in self._to_edit(prompts)], dtype=np.int64)

    def check_reach(self, prompts: Sequence[Prompt], extra_tokens: int | np.ndarray, wanted: Any = True) -> None:
        """Refuses positions that an edit would miss, given that up to `extra_tokens` are fed after each prompt.

        Only the rows where the mask `wanted` is true count. A reply may end before a position, as in generation, if
        the longest one reaches it.
        """
        lengths = np.array(list(map(len, prompts)), dtype=np.int64) + int(np.max(extra_tokens, initial=0))
        lengths = np.where(wanted, lengths, OPEN_END + 1)
        if self.is_ragged:
            self._listed(prompts, lengths.tolist())
        if self.is_span:
            return
        for row, (indices, length) in enumerate(zip(self._to_edit(prompts), lengths.tolist(), strict=True)):
            if max(indices, default=0) >= length:
                raise NumleverError(
                    f"An edit at {self} would apply nowhere: a prompt has no such position, or it lies past "
                    "--max-tokens, or no token is predicted from it. `numlever inspect` lists the positions."
                )
            if len(set(indices)) < len(indices) and length <= OPEN_END:
                raise NumleverError(f"An edit at {self} names a token of row {row} twice. Select each token once.")

    def check_present(self, prompts: Sequence[Prompt]) -> None:
        """Refuses names that a prompt lacks, however many tokens follow it."""
        if not self.is_ragged and not self.is_span and any(OPEN_END in indices for indices in self._to_edit(prompts)):
            raise NumleverError(f"A prompt has no position {self}, so the attached edit would apply nowhere.")

    def in_plain_text(self) -> "Positions":
        """Returns the positions as they apply to plain text, which has no right answer and no named inputs."""
        if self.is_span or self.is_ragged:
            return self
        names = list(map(_name_in_plain_text, self._names))
        return Positions(names[0] if self.is_single else names)

    def _span_starts(self, prompts: Sequence[Prompt]) -> list[int]:
        return [0 if self.at == "all" else prompt.prompt_length - 1 for prompt in prompts]

    def _to_edit(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """Returns each row's token indices, which may lie past its end. A name that it lacks gives `OPEN_END`."""
        if self.is_ragged:
            return self._listed(prompts, [OPEN_END] * len(prompts))
        rows = ([_find(name, prompt) for name in self._names] for prompt in prompts)
        return [[OPEN_END if index is None else index for index in indices] for indices in rows]

    def _listed(self, prompts: Sequence[Prompt], lengths: Sequence[int]) -> list[list[int]]:
        """Returns each row's listed tokens, and refuses any outside its length. Negative ones count from its end."""
        if self.needs_text:
            raise NumleverError(f"An edit at {self} needs the prompts' text. Run it through numlever.Model.")
        if len(self.at) != len(prompts):
            raise NumleverError(f"at lists tokens for {len(self.at)} rows, but there are {len(prompts)} prompts.")
        rows = []
        for row, (indices, prompt, length) in enumerate(zip(self.at, prompts, lengths, strict=True)):
            for index in indices:
                if not -len(prompt) <= index < length:
                    more = f", and at most {length - len(prompt)} are fed after them" * (index >= length > len(prompt))
                    raise NumleverError(
                        f"at selects token {index}, which is outside row {row}: it has {len(prompt)} tokens{more}."
                    )
            rows.append([index + len(prompt) if index < 0 else index for index in indices])
        return rows


def _find(name: str, prompt: Prompt) -> int | None:
    """Returns the token index of a name, or None. A generated token has one before it is written."""
    if match := _GENERATED.fullmatch(name):
        return prompt.prompt_length + int(match[1])
    try:
        return prompt.find(name)
    except NumleverError as error:
        raise NumleverError(
            f"{error} Model and edits also take generated[0], and all, answer or numbers outside a list."
        ) from None


def _name_in_plain_text(name: str) -> str:
    if match := re.fullmatch(r"answer\.step\[(\d+)\]", name):  # Step k predicts token k, from the token before it.
        step = int(match[1])
        return f"generated[{step - 1}]" if step else "last"
    if not re.fullmatch(r"last(-\d+)?|token\[-?\d+\]|generated\[\d+\]", name):
        raise NumleverError(
            f"An edit at {name} cannot be attached, as plain text has no named inputs. Use numlever.Model.generate "
            "with problems, or an edit at last, answer, answer.step[k], generated[k], token[i], numbers or all."
        )
    return name


def _as_tuples(at: Any) -> tuple[Any, ...]:
    """Returns a list of names, or a list of token indices for each row, as tuples."""
    if not isinstance(at, Iterable) or isinstance(at, Mapping | set | frozenset):
        raise NumleverError(f"{at!r:.60} is not a position. {_KINDS}")
    items = list(at)
    has_names = any(isinstance(item, str) for item in items)
    converted = []
    for item in items:
        converted.append(item if isinstance(item, str) else _token_indices(item))
        if not isinstance(converted[-1], str if has_names else tuple):
            raise NumleverError(f"{item!r:.60} is not a position. {_KINDS}")
    return tuple(converted)


def _token_indices(given: Any) -> tuple[int, ...] | None:
    """Returns whole numbers as a tuple, or None for anything else, such as a mask or a set, which has no order."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | set | frozenset):
        return None
    items = [item.tolist() if hasattr(item, "tolist") else item for item in given]
    if any(isinstance(item, bool) or not hasattr(item, "__index__") for item in items):
        return None
    return tuple(map(operator.index, items))
