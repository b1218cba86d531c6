"""Answer rules, which say when generation stops and how the answer is read from the text."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import signature
from types import SimpleNamespace
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.answers.claims import Inputs
from numlever.tasks.answers.final import ANOTHER_QUESTION, final_number
from numlever.tasks.answers.integer import final_integer, first_integer
from numlever.tasks.mechanisms import Mechanism
from numlever.tasks.prompts.thinking import without_thinking

Answer = int | float | str
Ending = re.Pattern[str] | Callable[[str], Any]  # Generation stops once this matches the text, or is true of it.
Stop = str | Sequence[str] | Ending | None  # These are the forms in which a user may give an ending.
Reader = Callable[[str, bool, Inputs], Answer | None]

_LINE_BREAK_AFTER_DIGIT = re.compile(r"[0-9].*[\r\n]", re.DOTALL)
_LINE_BREAK_AFTER_TEXT = re.compile(r"\S.*[\r\n]", re.DOTALL)
_PHRASE_END = re.compile(r"[.,;:!?](?:\s|$)|[\r\n]")
_PHRASE_ENDED = re.compile(r"\S.*(?:[.,;:!?]\s|[\r\n])", re.DOTALL)
_WORD_ENDED = re.compile(r"\S\s")
_DECLARATION = re.compile(r"\banswer(?: is:?|:)|\\boxed", re.IGNORECASE)
_DECIMAL = re.compile(r"[-−]?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?")


@dataclass(frozen=True)
class AnswerRule:
    """When generation stops, and how the answer is read.

    Attributes:
        ending: What stops generation. With None, it runs to the end of the turn.
        read: Takes the text, whether it is complete, and the problem's inputs. It returns the answer or None.
        reads_a_phrase: Whether all the words up to the first punctuation are the answer.
    """

    ending: Ending | None
    read: Reader
    reads_a_phrase: bool = False

    def parse(self, text: str, ended: bool, inputs: Inputs = ()) -> Answer | None:
        """Returns the answer in a text, or None.

        `ended` is false if the token limit cut the text off. No rule is ever told the true answer.
        """
        return self.read(text, ended, inputs)

    @classmethod
    def of(
        cls,
        answers: Sequence[Any],
        parse: Callable[..., Any] | None,
        stop: Stop,
        final: bool = False,
        chat: bool = False,
        problem: Callable[..., Any] = SimpleNamespace,
        first_word: bool = False,
    ) -> "AnswerRule":
        """Returns the rule for a task's answers, and checks that it can read each of them back.

        Args:
            answers: The correct answers, whose type selects the default rule.
            parse: The user's parser, which replaces the default one.
            stop: The user's ending, which replaces the default one.
            final: Whether to read the final answer of a whole reply.
            chat: Whether the model is a chat model, which ends a whole reply by itself.
            problem: Makes a problem from its inputs, for a parser that takes one.
            first_word: Whether to stop after one word, and to read only that.
        """
        answer_types = set(map(type, answers))
        if not (answer_types <= {int, float} or answer_types == {str}):
            example = next((answer for answer in answers if type(answer) not in (int, float, str)), answers[0])
            raise NumleverError(f"The task's answer is {example!r:.60}. Give a number always, or always a string.")
        answer_type: type = float
        if answer_types <= {int}:
            answer_type = int
        elif answer_types == {str}:
            answer_type = str
        rule = {int: INTEGERS, str: WORDS, float: DECIMALS}[answer_type]
        if final:
            phrase = partial(_final_phrase, set(answers))
            readers: dict[type, Reader] = {int: final_integer, str: phrase, float: _final_decimal}
            rule = cls(None if chat else ANOTHER_QUESTION, readers[answer_type])
        if parse is not None:
            rule = cls(rule.ending if final else _LINE_BREAK_AFTER_TEXT, _user_reader(parse, answer_type, problem))
        if first_word:
            rule = cls(_WORD_ENDED, partial(_first_word, rule.read))
        for answer in dict.fromkeys(answers if parse is None else ()):
            if (parsed := rule.parse(f"{answer}\n", True)) != answer:
                fix = "Leave out --answer word" if first_word else "Give the task a parse= function"
                raise NumleverError(f"The answer {answer!r} would be read as {parsed!r}. {fix}.")
        ending = ending_of(stop)
        stop_texts = ending if isinstance(ending, re.Pattern) and ending is not stop else None

        def read_reply(text: str, ended: bool, inputs: Inputs) -> Answer | None:
            return rule.read(without_thinking(stop_texts.split(text)[0] if stop_texts else text), ended, inputs)

        return cls(ending or rule.ending, read_reply, rule.reads_a_phrase)


def ending_of(stop: Stop) -> Ending | None:
    """Returns the ending for a user's `stop`. Texts become one pattern that matches any of them."""
    if stop is None or callable(stop) or isinstance(stop, re.Pattern):
        return stop
    texts = [stop] if isinstance(stop, str) else stop
    if not (isinstance(texts, Sequence) and texts and all(isinstance(text, str) and text for text in texts)):
        raise NumleverError(f"stop is {stop!r}. Give a string, a list of them, or a function of the text so far.")
    return re.compile("|".join(map(re.escape, texts)))


def has_ended(ending: Ending, text: str) -> bool:
    """Returns whether generation should stop after this text."""
    if callable(ending):
        return bool(Mechanism("stop", ending, ())({"text": text}, text))
    return bool(ending.search(text))


def bare(answer: Any) -> Any:
    """Returns an answer without the space that may lead it in the text. True and False become words."""
    return str(answer).strip() if isinstance(answer, str | bool) else answer


def _user_reader(parse: Callable[..., Any], kind: type, problem: Callable[..., Any]) -> Reader:
    """Returns a reader that calls a user's parser, which may also take parameters named `problem` and `ended`."""
    if not callable(parse):
        raise NumleverError(f"parse is {parse!r}. Give a function from a text to its answer, or to None.")
    extras = set[str]()
    with suppress(ValueError):  # `int` has no signature.
        extras = {"problem", "ended"} & set(signature(parse).parameters)

    def guarded(text: str, **more: Any) -> Any:
        try:
            return parse(text, **more)
        except ValueError:  # `float` raises this for a text that is not a number.
            return None

    def read(text: str, ended: bool, inputs: Inputs) -> Any:
        if not ended and "ended" not in extras:
            text = re.sub(r"\S+$", "", text)  # The token limit may have cut the last word in half.
        if not text.strip():
            return None
        arguments = {"text": text, "ended": ended, "problem": problem(**dict(inputs)) if inputs else None}
        answer = bare(Mechanism("parse", guarded, ("text", *extras))(arguments))
        if answer is not None and not isinstance(answer, str if kind is str else int | float):
            expected = "a string" if kind is str else "a number"
            raise NumleverError(
                f"parse gives {answer!r:.60} for {text!r}. Like the task's answers, it must be {expected}."
            )
        if kind is int and isinstance(answer, float) and answer.is_integer():
            return int(answer)
        return answer if answer == answer else None  # NaN, which differs from itself, is not an answer.

    return read


def _first_word(read: Reader, text: str, ended: bool, inputs: Inputs) -> Answer | None:
    """Returns the answer that `read` finds in the text's first word, if that word is complete."""
    if not text.strip() or not (ended or _WORD_ENDED.search(text)):
        return None
    return read(text.split()[0], True, inputs)


def _phrase(text: str, ended: bool, inputs: Inputs = ()) -> str | None:
    """Returns the text up to its first punctuation or line break, if that phrase is complete."""
    phrase, *rest = _PHRASE_END.split(text.lstrip(), maxsplit=1)
    if not (ended or rest):
        return None
    return phrase.strip() or None


def _final_phrase(options: set[str], text: str, ended: bool, inputs: Inputs) -> str | None:
    """Returns the phrase that a reply last declares as its answer.

    Failing that, it returns the first phrase, if the reply is no longer than an answer or mentions no other of the
    `options`.
    """
    reply = re.sub(r"\*\*|`|\\text\b", "", text if ended else "")
    *before, last = _DECLARATION.split(reply)
    last = re.sub(r"[{}$]|\\[])]", "", last) if before else last
    phrase = _phrase(last, True)
    if phrase is None or before or len(last.split()) <= max(len(option.split()) for option in options):
        return phrase
    mentioned = {option.casefold() for option in options if re.search(rf"(?i)(?<!\w){re.escape(option)}(?!\w)", last)}
    return phrase if mentioned == {phrase.casefold()} else None


def _final_decimal(text: str, ended: bool, inputs: Inputs) -> float | None:
    number = final_number(text, ended, inputs)
    return None if number is None else float(number)


def _decimal(text: str, ended: bool, inputs: Inputs) -> float | None:
    """Returns the number that opens the text, or else the only one in its first line."""
    line, *rest = text.lstrip().splitlines(keepends=True) or [""]
    numbers = list(_DECIMAL.finditer(line))
    if not numbers or not (ended or rest or line.endswith("\n")):
        return None
    if len(numbers) > 1 and (numbers[0].start() or not re.match(r"[.,;!]\s|\s+\(", line[numbers[0].end() :])):
        return None
    return float(numbers[0][0].replace(",", "").replace("−", "-"))


INTEGERS = AnswerRule(_LINE_BREAK_AFTER_DIGIT, first_integer)
DECIMALS = AnswerRule(_LINE_BREAK_AFTER_DIGIT, _decimal)
WORDS = AnswerRule(_PHRASE_ENDED, _phrase, reads_a_phrase=True)
