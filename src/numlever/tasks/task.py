"""A task is a small causal model: inputs, variables that follow from them, and an answer."""

import json
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import count as count_from
from itertools import product
from math import prod
from string import Formatter
from typing import Any, NamedTuple

from numlever.errors import NumleverError, unknown
from numlever.tasks.answers.rule import Answer, AnswerRule, Stop, bare
from numlever.tasks.limits import require_unicode
from numlever.tasks.mechanisms import Mechanism, Values, in_order, options_of
from numlever.tasks.problem import SPLITS, digit_count, hashed_split
from numlever.tasks.rounding import without_float_error
from numlever.tasks.sampling import fill_quotas, too_few

COLUMNS = "column"
MOST_LISTED = 200_000  # up to so many combinations of inputs are all listed; more are drawn at random
MOST_MISSES = 100_000  # draws in a row that give no new problem
SAMPLED_ANSWERS = 100  # draws that show how a task's answers begin
# These name positions, built-in targets and the columns of tables.
RESERVED = (
    *("answer", "last", "token", "all", "output", "correct", "magnitude", "cause", "logits", "tokenizer", "problem"),
    *("row", "split", "digits", "prompt", "text", "predicted", "outcome", "layer", "position", "plain", "donor"),
    *("effect", "read", "task", "inputs", "values", "question", "written", "given", "cut_off"),
)
Spans = dict[str, list[int]]  # the characters of each value in a text: of an integer, its digits


@dataclass(frozen=True)
class Variable:
    """A function of inputs and other variables, and the position at which the model is asked about it.

    With `at="column"` it is a family: the function gives a tuple with one value for each digit of the answer, from
    the units up, and each belongs to the step that writes its digit. Variables of one `group` are mapped as one.
    `kind` sorts a family's cases for the table by column, given a problem and a column.
    """

    function: Callable[..., Any]
    at: str = "last"
    group: str | None = None
    kind: Callable[[Any, int], str] | None = None


class Slot(NamedTuple):
    """A variable, or one member of a family."""

    name: str
    column: int | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """A function's parameters name the inputs and variables that it depends on. See docs/tasks.md."""

    name: str
    template: str
    inputs: Mapping[str, Any] = field(repr=False)  # the values that each may take
    answer: Callable[..., Any] = field(repr=False, kw_only=True)
    variables: Mapping[str, Any] = field(default_factory=dict, repr=False, kw_only=True)  # functions, or `Variable`s
    where: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    split_key: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    donor: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    metric: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    parse: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    stop: Stop = field(default=None, repr=False, kw_only=True)
    kind: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.inputs, Mapping) and self.inputs and isinstance(self.variables, Mapping)):
            raise NumleverError(f"The task {self.name} needs inputs and variables by name, as in {{'a': range(10)}}.")
        require_unicode(str(self.name), "task's name")
        variables = {name: own if isinstance(own, Variable) else Variable(own) for name, own in self.variables.items()}
        object.__setattr__(self, "variables", variables)
        object.__setattr__(self, "inputs", {name: options_of(name, own) for name, own in self.inputs.items()})
        for name in self.names:
            if not str(name).isidentifier() or name in RESERVED or self.names.count(name) > 1:
                raise NumleverError(
                    f"The task {self.name} cannot have an input or variable named {name!r}: a name must be one word, "
                    f"be used once, and be none of {', '.join(RESERVED)}."
                )
        self.mechanisms  # noqa: B018 (finds cycles and unknown names)
        AnswerRule.of([], self.parse, self.stop)
        self.resolve(self.template)

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.variables]

    @cached_property
    def mechanisms(self) -> dict[str, Mechanism]:
        """The variables and the answer, each after all that it depends on."""
        for role in ("where", "split_key", "donor", "metric", "kind"):
            self.mechanism(role)
        functions = {name: own.function for name, own in self.variables.items()} | {"answer": self.answer}
        return in_order({name: Mechanism.of(name, own, self.names) for name, own in functions.items()})

    def mechanism(self, role: str) -> Mechanism | None:
        """One of the optional functions."""
        more = {"where": [], "metric": ["answer", "logits", "tokenizer"]}.get(role, ["answer"])
        function = getattr(self, role)
        return None if function is None else Mechanism.of(role, function, self.names + more)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The variables under each name that the map shows."""
        found: dict[str, list[str]] = {}
        for name, variable in self.variables.items():
            found.setdefault(variable.group or name, []).append(name)
        return found

    def evaluate(self, inputs: Values) -> Values:
        """The inputs, every variable and the answer."""
        values = dict(inputs)
        for name, mechanism in self.mechanisms.items():
            values[name] = _computed(mechanism, values)
        for name, variable in self.variables.items():
            _check_value(name, values[name], variable.at == COLUMNS)
        return values

    def answer_if(self, values: Values, slot: Slot, new: Any) -> Answer:
        """The answer that follows when one variable is set, and all that depends on it is worked out again."""
        if slot.column is not None:
            new = (*values[slot.name][: slot.column], new, *values[slot.name][slot.column + 1 :])
        values, changed = values | {slot.name: new}, {slot.name}
        for name, mechanism in self.mechanisms.items():
            if changed.intersection(mechanism.parents):
                values[name] = _computed(mechanism, values)
                changed.add(name)
        return bare(values["answer"])

    def value(self, values: Values, slot: Slot) -> Any:
        """None if the problem lacks it."""
        own = values[slot.name]
        if slot.column is None or own is None:
            return own
        return own[slot.column] if slot.column < min(len(own), len(str(bare(values["answer"])))) else None

    def position(self, slot: Slot) -> str:
        return self.variables[slot.name].at if slot.column is None else f"answer.column[{slot.column}]"

    def problem(self, **inputs: Any) -> Any:
        """The problem with these inputs."""
        if set(inputs) != set(self.inputs):
            raise NumleverError(f"A problem of {self.name} needs {', '.join(self.inputs)}, not {', '.join(inputs)}.")
        return Example(self, tuple((name, options_of(name, [inputs[name]])[0]) for name in self.inputs))

    def allows(self, inputs: Values) -> bool:
        """Whether `where` keeps these inputs. Variables are worked out only if it names one."""
        where = self.mechanism("where")
        return where is None or bool(where(inputs if set(where.parents) <= set(inputs) else self.evaluate(inputs)))

    def split_of(self, problem: Any, by: str = "problem") -> str:
        """Hashes one input, or else the split key, or else what the model sees of the problem."""
        if by != "problem" and by not in self.inputs:
            raise unknown("--split-by", by, ["problem", *self.inputs])
        if by != "problem":
            key = problem.inputs[by]
        elif split_key := self.mechanism("split_key"):
            key = split_key(problem.values)
        elif set(self.inputs) <= set(self.shown):
            key = problem.inputs
        else:
            key = self.fill(self.template, problem)[0]
        try:
            return hashed_split(json.dumps(key, sort_keys=True, default=_as_json))
        except TypeError:
            raise NumleverError(
                f"The task's split_key gives {key!r:.60}. Give a number or a string, or a tuple or a set of them."
            ) from None

    def seed_of(self, problem: Any) -> tuple[int, ...]:
        """For random choices that no other problem may affect."""
        shown = (getattr(problem, name) for name in self.shown)
        return tuple(own if isinstance(own, int) and own >= 0 else zlib.crc32(repr(own).encode()) for own in shown)

    def draw(self, wanted: Mapping[str, int], seed: int = 0, split_by: str = "problem") -> list[Any]:
        """Different problems, so many for each split. No prompt occurs in two splits."""
        problems = (self.problem(**inputs) for inputs in self._candidates(random.Random(f"{seed} {self.name}")))
        problems = (problem.in_split(self.split_of(problem, split_by)) for problem in problems)
        clashes: list[Any] = []
        drawn = fill_quotas(self._one_split_for_each_prompt(problems, clashes), wanted)
        total = sum(wanted.values())
        if len(drawn) == total:
            return drawn
        if clashes:
            raise NumleverError(
                f"Only {len(drawn):,} problems of {self.name} were found, but {total:,} were asked for: "
                f"{len(clashes):,} more have the prompt of a problem in another split. Lower --n, or split by what "
                "the template shows."
            )
        if prod(self._sizes) <= MOST_LISTED:
            raise too_few(len(drawn), f"problems of {self.name}", total, "widen its inputs or `where`")
        raise NumleverError(
            f"The inputs of {self.name} have too many combinations to list, and {MOST_MISSES:,} or more random draws "
            f"found {len(drawn):,} that `where` keeps, of the {total:,} that were asked for. Work out what `where` "
            "demands as a variable instead, narrow the inputs, or give the problems as a list."
        )

    def _one_split_for_each_prompt(self, problems: Iterable[Any], clashes: list[Any]) -> Iterator[Any]:
        """Puts a problem in `clashes`, and does not yield it, if an earlier one of another split has its prompt."""
        split_by_prompt: dict[str, str] = {}
        for problem in problems:
            prompt, _ = self.fill(self.template, problem)
            if split_by_prompt.setdefault(prompt, problem.split) == problem.split:
                yield problem
            else:
                clashes.append(problem)

    @cached_property
    def _sizes(self) -> list[int]:
        """How many values each input may take. `len` would fail on a range past 64 bits."""
        return [options.index(options[-1]) + 1 for options in self.inputs.values()]

    def _random_inputs(self, rng: random.Random) -> Values:
        sized = zip(self.inputs.items(), self._sizes, strict=True)
        return {name: options[rng.randrange(size)] for (name, options), size in sized}

    def _candidates(self, rng: random.Random) -> Iterator[Values]:
        """The different inputs that `where` keeps, in a random order."""
        if prod(self._sizes) <= MOST_LISTED:
            listed = [dict(zip(self.inputs, values, strict=True)) for values in product(*self.inputs.values())]
            rng.shuffle(listed)
            yield from filter(self.allows, listed)
            return
        seen: set[tuple[Any, ...]] = set()
        misses = 0
        while misses < MOST_MISSES and len(seen) < 10 * MOST_LISTED:
            inputs = self._random_inputs(rng)
            misses += 1
            if tuple(inputs.values()) not in seen and self.allows(inputs):
                misses = 0
                yield inputs
            seen.add(tuple(inputs.values()))

    @cached_property
    def answers_with_digits(self) -> bool:
        """Whether its answers begin with a digit, as strings such as "07" do. A fixed sample of inputs decides."""
        rng = random.Random(0)
        answers = []
        for _ in range(SAMPLED_ANSWERS):
            inputs = self._random_inputs(rng)
            with suppress(NumleverError):  # the user's own list of problems may avoid such inputs
                answers.append(str(self.evaluate(inputs)["answer"]))
        return bool(answers) and all(answer.lstrip("-")[:1].isdigit() for answer in answers)

    def examples_for(self, problem: Any, count: int, seed: int) -> list[Any]:
        """Worked examples from the training split, none of which shows the problem's values, in any order."""

        def shown_values(example: Any) -> set[Any]:
            return {example.values[name] for name in self.shown}

        for spare in count_from(2):
            if (count + spare, seed) not in self._example_pools:
                self._example_pools[count + spare, seed] = self.draw({"train": count + spare}, seed)
            pool = self._example_pools[count + spare, seed]
            examples = [example for example in pool if shown_values(example) != shown_values(problem)]
            if len(examples) >= count:
                break
        return examples[:count]

    @cached_property
    def _example_pools(self) -> dict[tuple[int, int], list[Any]]:
        return {}

    @cached_property
    def shown(self) -> list[str]:
        """The inputs and variables that its template writes out."""
        return list(dict.fromkeys(name for _, name, _ in self.resolve(self.template) if name))

    def resolve(self, template: str) -> Any:
        """The template as text, field and format in turn. Refuses one that the task cannot fill."""
        pieces = self._pieces(template, "template")
        fields = {name for _, name, _ in pieces if name is not None}
        for name, mechanism in reversed(self.mechanisms.items()):
            fields |= set(mechanism.parents) if name in fields else set()
        if hidden := [name for name in self.inputs if name not in fields]:
            raise NumleverError(f"The template {template!r} has no {{{hidden[0]}}}, so the model cannot know it.")
        return pieces

    def _pieces(self, text: str, role: str) -> list[Any]:
        try:
            pieces = [piece[:3] for piece in Formatter().parse(text)]
        except (ValueError, TypeError):
            raise NumleverError(f"The {role} {text!r} is malformed. Write a literal brace twice.") from None
        require_unicode(text, role)
        for name in {name for _, name, _ in pieces if name is not None} - set(self.names):
            raise unknown(f"field in the {role} of {self.name}:", name, self.names)
        return pieces

    def fill(self, template: str, problem: Any) -> tuple[str, Spans]:
        """The problem's prompt, and where each value first stands in it."""
        return self._filled(self.resolve(template), problem)

    def prefilled(self, prefill: str, problem: Any) -> str:
        """The text with which its reply is made to begin."""
        return self._filled(self._pieces(prefill, "prefill"), problem)[0]

    def doubts(self, template: str, prefill: str, problems: Sequence[Any]) -> list[str]:
        """Why the model may not be asked what it is scored on. Refuses a wording where that is certain."""
        self.prefilled(prefill, problems[0])
        return []

    def _filled(self, pieces: list[Any], problem: Any) -> tuple[str, Spans]:
        text, spans = "", Spans()
        for literal, name, spec in pieces:
            text += literal
            if name is not None:
                value = problem.values[name] if name in self.variables else problem.inputs[name]
                written = Mechanism(f"template's {{{name}:{spec}}}", format, ())(problem.inputs, value, spec)
                marks = [at for at, char in enumerate(written) if char.isalnum() or not isinstance(value, int)]
                spans.setdefault(name, [len(text) + at for at in marks or range(len(written))])
                text += written
        return text, spans

    def rule(
        self, problems: Sequence[Any], name: str = "first", chat: bool = False, parse: Any = None, stop: Stop = None
    ) -> AnswerRule:
        """The answer rule with this `name`. A `parse` or a `stop` that is given goes before the task's own."""
        answers = [problem.answer for problem in problems]
        return AnswerRule.of(
            answers, parse or self.parse, stop or self.stop, name == "final", chat, self.problem, name == "word"
        )


def _computed(mechanism: Mechanism, values: Values) -> Any:
    return without_float_error(mechanism(values), [values[name] for name in mechanism.parents])


def _as_json(key: Any) -> Any:
    """What JSON holds in place of a part of a split key. Equal numbers give the same, whatever their type."""
    if isinstance(key, Fraction | Decimal):
        return int(key) if key == int(key) else float(key)
    if hasattr(key, "tolist"):
        return key.tolist()
    return str(key) if isinstance(key, date | time | timedelta | complex) else sorted(key, key=repr)


def _check_value(name: str, value: Any, is_family: bool) -> None:
    if is_family and not isinstance(value, tuple | None):
        raise NumleverError(f"The variable {name} is a family, so it must give a tuple by column, not {value!r:.60}.")
    if not isinstance(value, int | float | str | tuple | None) or value != value:
        raise NumleverError(f"The variable {name} is {value!r:.60}. Give a number, a string, or None to leave it out.")


@dataclass(frozen=True)
class Example:
    """One problem of a task. Its inputs and variables are attributes."""

    task: Task
    given: tuple[tuple[str, Any], ...]
    split: str = ""
    question = None  # it has no wording of its own

    def __post_init__(self) -> None:
        if not self.split:
            object.__setattr__(self, "split", self.task.split_of(self))

    def __getattr__(self, name: str) -> Any:
        if "task" not in vars(self) or name not in self.task.names:
            raise AttributeError(f"A problem of this task has no {name!r}.")
        return self.values[name]

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.given)

    def in_split(self, split: str) -> "Example":
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return self if split == self.split else Example(self.task, self.given, split)

    @property
    def inputs(self) -> Values:
        return dict(self.given)

    @cached_property
    def values(self) -> Values:
        return self.task.evaluate(self.inputs)

    @property
    def answer(self) -> Answer:
        return bare(self.values["answer"])

    @property
    def written(self) -> str:
        """The answer as it follows the prompt."""
        return str(self.values["answer"])

    @property
    def digits(self) -> int:
        """The length of its longest integer, or 0."""
        return max((digit_count(value) for _, value in self.given if type(value) is int), default=0)
