"""A task is a small causal model: inputs, variables that follow from them, and an answer."""

import json
import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import count as count_from
from string import Formatter
from typing import Any, ClassVar

from numlever.errors import NumleverError, unknown
from numlever.tasks.answers.rule import Answer, AnswerRule, Stop, bare
from numlever.tasks.drawing import draw_task_problems, random_inputs
from numlever.tasks.example import Example
from numlever.tasks.limits import require_unicode
from numlever.tasks.mechanisms import Mechanism, Values, in_order, options_of, parameters_of
from numlever.tasks.problem import hashed_split
from numlever.tasks.rounding import without_float_error
from numlever.tasks.variables import COLUMNS, Slot, Variable

SAMPLED_ANSWERS = 100  # This many draws show how a task's answers begin.
# These name positions, built-in targets and the columns of tables.
RESERVED = (
    *("answer", "last", "token", "all", "output", "correct", "magnitude", "cause", "logits", "tokenizer", "problem"),
    *("row", "split", "digits", "prompt", "text", "predicted", "outcome", "layer", "position", "plain", "donor"),
    *("effect", "read", "task", "inputs", "values", "question", "written", "given", "cut_off"),
)
Spans = dict[str, list[int]]  # These index each value's characters in a text. For an integer, only digits count.


@dataclass(frozen=True, eq=False)
class Task:
    """A task as a causal model: inputs, intermediate variables that follow from them, and an answer.

    Each function's parameters name the inputs and variables that it depends on. That tells numlever which
    counterfactual answer should follow an intervention on a variable. docs/tasks.md has the details.

    Args:
        name: The task's name in tables and messages.
        template: The prompt, with fields such as `{a}` for inputs and variables. It ends where the answer begins.
        inputs: The values that each input may take, as a range or a list of numbers or strings.
        answer: Computes the correct answer, which is always a number or always a string.
        variables: The intermediate variables by name, each a function or a `Variable`.
        where: Keeps only the inputs for which it returns True.
        split_key: Returns what is hashed to assign a problem to a split. By default that is all inputs, or the
            prompt if the template leaves one out.
        donor: Returns the inputs that change in a problem's donor (its counterfactual), as a dict.
        metric: Returns one number from the `logits` at the last prompt token, for `patch` and `circuit`. It may
            also name the `tokenizer`, and any column of a file of pairs.
        parse: Returns the answer in a generated text, or None.
        stop: Ends generation. It is a string, a list of strings, or a function of the text so far.
        kind: Returns a label for a problem. `eval` reports the accuracy for each label.

    Raises:
        NumleverError: If a name is unknown or reserved, the variables form a cycle, or the template hides an input.

    Example:
        larger = numlever.Task(
            name="larger",
            template="Which is larger, {a} or {b}? Answer: ",
            inputs={"a": range(10, 100), "b": range(10, 100)},
            variables={"a_wins": lambda a, b: a > b},
            answer=lambda a, b, a_wins: a if a_wins else b,
        )
        print(larger.problem(a=12, b=30).answer)  # 30
    """

    name: str
    template: str
    inputs: Mapping[str, Any] = field(repr=False)
    answer: Callable[..., Any] = field(repr=False, kw_only=True)
    variables: Mapping[str, Any] = field(default_factory=dict, repr=False, kw_only=True)
    where: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    split_key: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    donor: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    metric: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    parse: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    stop: Stop = field(default=None, repr=False, kw_only=True)
    kind: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)

    # Whether its problems are drawn by operation and length, so that --op and --digits apply, or read with --data.
    draws_by_length: ClassVar[bool] = False
    has_repairs: ClassVar[bool] = False  # Whether `repair` can fit and gate an intervention for it.

    def __post_init__(self) -> None:
        if not (isinstance(self.inputs, Mapping) and self.inputs and isinstance(self.variables, Mapping)):
            raise NumleverError(f"The task {self.name} needs inputs and variables by name, as in {{'a': range(10)}}.")
        require_unicode(str(self.name), "task's name")
        variables = {
            name: variable if isinstance(variable, Variable) else Variable(variable)
            for name, variable in self.variables.items()
        }
        object.__setattr__(self, "variables", variables)
        object.__setattr__(self, "inputs", {name: options_of(name, options) for name, options in self.inputs.items()})
        for name in self.names:
            if not str(name).isidentifier() or name in RESERVED or self.names.count(name) > 1:
                raise NumleverError(
                    f"The task {self.name} cannot have an input or variable named {name!r}: a name must be one word, "
                    f"be used once, and be none of {', '.join(RESERVED)}."
                )
        # These three raise an error now for a cycle, an unknown name, or a bad parser, stop rule or template.
        self.mechanisms  # noqa: B018
        AnswerRule.of([], self.parse, self.stop)
        self.resolve(self.template)

    @property
    def names(self) -> list[str]:
        """The names of the inputs and the variables."""
        return [*self.inputs, *self.variables]

    @cached_property
    def mechanisms(self) -> dict[str, Mechanism]:
        """The mechanisms of the variables and the answer, each after all that it depends on."""
        for role in ("where", "split_key", "donor", "kind"):
            self.mechanism(role)  # This checks the function's parameters.
        if self.metric is not None:  # It may name the columns of a file of pairs, so its names are checked on use.
            parameters_of("metric", self.metric)
        functions = {name: variable.function for name, variable in self.variables.items()}
        functions["answer"] = self.answer
        return in_order({name: Mechanism.of(name, function, self.names) for name, function in functions.items()})

    def mechanism(self, role: str) -> Mechanism | None:
        """Returns one of the optional functions, such as "where" or "metric", or None if the task lacks it."""
        extra_names = {"where": [], "metric": ["answer", "logits", "tokenizer"]}.get(role, ["answer"])
        function = getattr(self, role)
        return None if function is None else Mechanism.of(role, function, self.names + extra_names)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The names of the variables in each group. A variable without a group forms one under its name."""
        groups: dict[str, list[str]] = {}
        for name, variable in self.variables.items():
            groups.setdefault(variable.group or name, []).append(name)
        return groups

    def evaluate(self, inputs: Values) -> Values:
        """Runs the causal model.

        Args:
            inputs: The value of each input, by name.

        Returns:
            The inputs, every variable and the "answer", by name.

        Example:
            larger.evaluate({"a": 12, "b": 30})  # {"a": 12, "b": 30, "a_wins": False, "answer": 30}
        """
        values = dict(inputs)
        for name, mechanism in self.mechanisms.items():
            values[name] = _computed(mechanism, values)
        for name, variable in self.variables.items():
            _check_value(name, values[name], variable.at == COLUMNS)
        return values

    def answer_if(self, values: Values, slot: Slot, new: Any) -> Answer:
        """Returns the counterfactual answer after an intervention that sets the variable `slot` to `new`.

        `values` is the result of `evaluate`. Everything downstream of the variable is computed again.
        """
        if slot.column is not None:
            new = (*values[slot.name][: slot.column], new, *values[slot.name][slot.column + 1 :])
        values = values | {slot.name: new}
        changed = {slot.name}
        for name, mechanism in self.mechanisms.items():
            if changed.intersection(mechanism.parents):
                values[name] = _computed(mechanism, values)
                changed.add(name)
        return bare(values["answer"])

    def value(self, values: Values, slot: Slot) -> Any:
        """Returns the value of `slot` among a problem's `values`, or None if the problem lacks it."""
        value = values[slot.name]
        if slot.column is None or value is None:
            return value
        answer_length = len(str(bare(values["answer"])))
        return value[slot.column] if slot.column < min(len(value), answer_length) else None

    def position(self, slot: Slot) -> str:
        """Returns the name of the token position at which `slot` is probed and intervened on."""
        return self.variables[slot.name].at if slot.column is None else f"answer.column[{slot.column}]"

    def problem(self, **inputs: Any) -> Any:
        """Makes one problem of this task.

        Args:
            **inputs: The value of every input.

        Returns:
            The problem. Its inputs, its variables, its `answer` and its `split` are attributes.

        Example:
            larger.problem(a=12, b=30).a_wins  # False
        """
        if set(inputs) != set(self.inputs):
            raise NumleverError(f"A problem of {self.name} needs {', '.join(self.inputs)}, not {', '.join(inputs)}.")
        return Example(self, tuple((name, options_of(name, [inputs[name]])[0]) for name in self.inputs))

    def allows(self, inputs: Values) -> bool:
        """Returns whether `where` keeps these inputs. Variables are computed only if it names one."""
        where = self.mechanism("where")
        if where is None:
            return True
        needs_only_inputs = set(where.parents) <= set(inputs)
        values = inputs if needs_only_inputs else self.evaluate(inputs)
        return bool(where(values))

    def split_of(self, problem: Any, by: str = "problem") -> str:
        """Returns a problem's split, from a hash of the input `by`, else of the split key, else of the prompt."""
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
        """Returns a seed that depends on this problem alone, for random choices that no other problem may affect."""
        seed = []
        for name in self.shown:
            value = getattr(problem, name)
            is_natural = isinstance(value, int) and value >= 0
            seed.append(value if is_natural else zlib.crc32(repr(value).encode()))
        return tuple(seed)

    def draw(self, wanted: Mapping[str, int], seed: int = 0, split_by: str = "problem") -> list[Any]:
        """Returns distinct problems, as many for each split as `wanted` says. No prompt occurs in two splits."""
        return draw_task_problems(self, wanted, seed, split_by)

    @cached_property
    def input_sizes(self) -> list[int]:
        """The number of values that each input may take. `len` would fail on a range past 64 bits."""
        return [options.index(options[-1]) + 1 for options in self.inputs.values()]

    @cached_property
    def answers_with_digits(self) -> bool:
        """Whether its answers begin with a digit, as strings such as "07" do. A fixed sample of inputs decides."""
        rng = random.Random(0)
        answers = []
        for _ in range(SAMPLED_ANSWERS):
            inputs = random_inputs(self, rng)
            with suppress(NumleverError):  # The user's list of problems may avoid inputs that fail.
                answers.append(str(self.evaluate(inputs)["answer"]))
        return bool(answers) and all(answer.lstrip("-")[:1].isdigit() for answer in answers)

    def examples_for(self, problem: Any, count: int, seed: int) -> list[Any]:
        """Returns few-shot examples from the training split. None shows the problem's values, in any order."""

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
        """The cache of drawn few-shot examples, by their number and seed."""
        return {}

    @cached_property
    def shown(self) -> list[str]:
        """The inputs and variables that its template writes out."""
        return list(dict.fromkeys(name for _, name, _ in self.resolve(self.template) if name))

    @property
    def changed_by_donors(self) -> list[str]:
        """The inputs in which a donor may differ, with those first that the template writes out."""
        return [name for name in dict.fromkeys([*self.shown, *self.inputs]) if name in self.inputs]

    def hidden_inputs(self, template: str, problems: Sequence[Any]) -> list[str]:
        """Returns the inputs that the problems' prompts leave out. Here `resolve` refuses such a template."""
        return []

    def resolve(self, template: str) -> Any:
        """Returns the template as (literal text, field, format) pieces, and refuses one that hides an input."""
        pieces = self._pieces(template, "template")
        fields = {name for _, name, _ in pieces if name is not None}
        for name, mechanism in reversed(self.mechanisms.items()):
            if name in fields:
                fields.update(mechanism.parents)
        if hidden := [name for name in self.inputs if name not in fields]:
            raise NumleverError(f"The template {template!r} has no {{{hidden[0]}}}, so the model cannot know it.")
        return pieces

    def _pieces(self, text: str, role: str) -> list[Any]:
        """Splits a template or a prefill into (literal text, field, format) pieces, and checks its fields."""
        try:
            pieces = [piece[:3] for piece in Formatter().parse(text)]
        except (ValueError, TypeError):
            raise NumleverError(f"The {role} {text!r} is malformed. Write a literal brace twice.") from None
        require_unicode(text, role)
        for name in {name for _, name, _ in pieces if name is not None} - set(self.names):
            raise unknown(f"field in the {role} of {self.name}:", name, self.names)
        return pieces

    def fill(self, template: str, problem: Any) -> tuple[str, Spans]:
        """Returns the problem's prompt, and the characters that hold each value at its first mention."""
        return self._filled(self.resolve(template), problem)

    def prefilled(self, prefill: str, problem: Any) -> str:
        """Returns the prefill, which begins the reply, filled in with the problem's values."""
        return self._filled(self._pieces(prefill, "prefill"), problem)[0]

    def doubts(self, template: str, prefill: str, problems: Sequence[Any]) -> list[str]:
        """Returns warnings that the prompt may not ask for what is scored. Where that is certain, it refuses."""
        self.prefilled(prefill, problems[0])
        return []

    def _filled(self, pieces: list[Any], problem: Any) -> tuple[str, Spans]:
        text = ""
        spans: Spans = {}
        for literal, name, spec in pieces:
            text += literal
            if name is None:
                continue
            value = problem.values[name] if name in self.variables else problem.inputs[name]
            formatter = Mechanism(f"template's {{{name}:{spec}}}", format, ())
            written = formatter(problem.inputs, value, spec)
            offsets = [offset for offset, char in enumerate(written) if char.isalnum() or not isinstance(value, int)]
            spans.setdefault(name, [len(text) + offset for offset in offsets or range(len(written))])
            text += written
        return text, spans

    def rule(
        self, problems: Sequence[Any], name: str = "first", chat: bool = False, parse: Any = None, stop: Stop = None
    ) -> AnswerRule:
        """Returns the answer rule "first", "final" or "word". A given `parse` or `stop` overrides the task's."""
        answers = [problem.answer for problem in problems]
        return AnswerRule.of(
            answers,
            parse or self.parse,
            stop or self.stop,
            final=name == "final",
            chat=chat,
            problem=self.problem,
            first_word=name == "word",
        )


def _computed(mechanism: Mechanism, values: Values) -> Any:
    """Returns a mechanism's result for these values, without floating-point rounding error."""
    return without_float_error(mechanism(values), [values[name] for name in mechanism.parents])


def _as_json(key: Any) -> Any:
    """Returns a JSON value for a part of a split key. Equal numbers give the same one, whatever their type."""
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
