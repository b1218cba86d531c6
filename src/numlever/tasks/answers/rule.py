"""When an answer is over, and what it says."""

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
Ending = re.Pattern[str] | Callable[[str], Any]  # found in the text so far, or true of it
Stop = str | Sequence[str] | Ending | None  # as a user may give it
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
    ending: Ending | None  # None runs to the end of the turn
    read: Reader
    reads_a_phrase: bool = False  # whether all the words up to the first punctuation are the answer

    def parse(self, text: str, ended: bool, inputs: Inputs = ()) -> Answer | None:
        """`ended` is false if the token limit cut the text off. No rule is ever told the true answer."""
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
        """The usual rule for answers like these, with the user's own parser and ending where there are any.

        A `final` rule reads a whole reply, which only a `chat` model ends itself. `problem` makes one from its inputs.
        With `first_word`, generation ends after one word, and nothing else is read.
        """
        kinds = set(map(type, answers))
        if not (kinds <= {int, float} or kinds == {str}):
            example = next((each for each in answers if type(each) not in (int, float, str)), answers[0])
            raise NumleverError(f"The task's answer is {example!r:.60}. Give a number always, or always a string.")
        kind = int if kinds <= {int} else str if kinds == {str} else float
        usual = {int: INTEGERS, str: WORDS, float: DECIMALS}[kind]
        if final:
            phrase = partial(_final_phrase, set(answers))
            readers: dict[type, Reader] = {int: final_integer, str: phrase, float: _final_decimal}
            usual = cls(None if chat else ANOTHER_QUESTION, readers[kind])
        if parse is not None:
            usual = cls(usual.ending if final else _LINE_BREAK_AFTER_TEXT, _users(parse, kind, problem))
        if first_word:
            usual = cls(_WORD_ENDED, partial(_first_word, usual.read))
        for answer in dict.fromkeys(answers if parse is None else ()):
            if (found := usual.parse(f"{answer}\n", True)) != answer:
                fix = "Leave out --answer word" if first_word else "Give the task a parse= function"
                raise NumleverError(f"The answer {answer!r} would be read as {found!r}. {fix}.")
        ending = ending_of(stop)
        cut = ending if isinstance(ending, re.Pattern) and ending is not stop else None

        def read_reply(text: str, ended: bool, inputs: Inputs) -> Answer | None:
            return usual.read(without_thinking(cut.split(text)[0] if cut else text), ended, inputs)

        return cls(ending or usual.ending, read_reply, usual.reads_a_phrase)


def ending_of(stop: Stop) -> Ending | None:
    if stop is None or callable(stop) or isinstance(stop, re.Pattern):
        return stop
    texts = [stop] if isinstance(stop, str) else stop
    if not (isinstance(texts, Sequence) and texts and all(isinstance(text, str) and text for text in texts)):
        raise NumleverError(f"stop is {stop!r}. Give a string, a list of them, or a function of the text so far.")
    return re.compile("|".join(map(re.escape, texts)))


def has_ended(ending: Ending, text: str) -> bool:
    return bool(Mechanism("stop", ending, ())({"text": text}, text) if callable(ending) else ending.search(text))


def bare(answer: Any) -> Any:
    """Without the space that may lead it in the text. True and False are words."""
    return str(answer).strip() if isinstance(answer, str | bool) else answer


def _users(parse: Callable[..., Any], kind: type, problem: Callable[..., Any]) -> Reader:
    """A user's parser. After the text, it may have parameters named `problem` and `ended`."""
    if not callable(parse):
        raise NumleverError(f"parse is {parse!r}. Give a function from a text to its answer, or to None.")
    named = set[str]()
    with suppress(ValueError):  # `int` has no signature
        named = {"problem", "ended"} & set(signature(parse).parameters)

    def guarded(text: str, **more: Any) -> Any:
        try:
            return parse(text, **more)
        except ValueError:  # as `float` says of a text that is no number
            return None

    def read(text: str, ended: bool, inputs: Inputs) -> Any:
        text = text if ended or "ended" in named else re.sub(r"\S+$", "", text)  # it may be half a word
        if not text.strip():
            return None
        given = {"text": text, "ended": ended, "problem": problem(**dict(inputs)) if inputs else None}
        found = bare(Mechanism("parse", guarded, ("text", *named))(given))
        if found is not None and not isinstance(found, str if kind is str else int | float):
            like = "a string" if kind is str else "a number"
            raise NumleverError(f"parse gives {found!r:.60} for {text!r}. Like the task's answers, it must be {like}.")
        if kind is int and isinstance(found, float) and found.is_integer():
            return int(found)
        return found if found == found else None  # NaN is no answer

    return read


def _first_word(read: Reader, text: str, ended: bool, inputs: Inputs) -> Answer | None:
    """What `read` makes of the text's first word, if that is complete."""
    if not text.strip() or not (ended or _WORD_ENDED.search(text)):
        return None
    return read(text.split()[0], True, inputs)


def _phrase(text: str, ended: bool, inputs: Inputs = ()) -> str | None:
    first, *rest = _PHRASE_END.split(text.lstrip(), maxsplit=1)
    return first.strip() or None if ended or rest else None


def _final_phrase(options: set[str], text: str, ended: bool, inputs: Inputs) -> str | None:
    """What the reply last declares its answer; else its first phrase, if that is all of it or the only option in it."""
    reply = re.sub(r"\*\*|`|\\text\b", "", text if ended else "")
    *before, last = _DECLARATION.split(reply)
    last = re.sub(r"[{}$]|\\[])]", "", last) if before else last
    phrase = _phrase(last, True)
    if phrase is None or before or len(last.split()) <= max(len(option.split()) for option in options):
        return phrase
    said = {option.casefold() for option in options if re.search(rf"(?i)(?<!\w){re.escape(option)}(?!\w)", last)}
    return phrase if said == {phrase.casefold()} else None


def _final_decimal(text: str, ended: bool, inputs: Inputs) -> float | None:
    found = final_number(text, ended, inputs)
    return None if found is None else float(found)


def _decimal(text: str, ended: bool, inputs: Inputs) -> float | None:
    """The number that opens the text, or else the only one in its first line."""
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
