"""Named templates, and filling one in while noting where the operands land."""

import re
from functools import lru_cache

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.problem import Problem

TEMPLATES = {
    "question": "Question: What is {phrase}?\nAnswer: ",
    "numprobe": "Question: What is {phrase} ?\nAnswer: ",
    "bare": "{a}{op}{b}=",
    "spaced": "{a} {op} {b} = ",
}
FIELDS = ("{a}", "{b}", "{a:,}", "{b:,}", "{op}", "{word}", "{phrase}")  # {word} is the operation's, such as "plus"

_TERM = re.compile(r"(\{[ab](?::,)?\})")
# What looks like a field. Doubled braces and the arguments of a LaTeX command do not.
_NAMED = re.compile(r"\\[a-zA-Z]+(?:\{[^{}]*\})+|\{\{[^{}]*\}\}|\{( *[^\W\d][\w.]* *(?:[:!][^{}\s]*)?)\}")

# What a repair for many wordings is fitted on.
_WORDINGS = (
    "{a}{op}{b}=",
    "{a} {op} {b} = ",
    "{a} {word} {b} equals ",
    "{a} {word} {b} is ",
    "What is {a} {word} {b}? ",
    "What is {a} {op} {b}?\n",
    "Q: What is {a} {op} {b}?\nA: ",
    "Q: How much is {a} {word} {b}?\nA: ",
    "Question: Calculate {a} {op} {b}.\nAnswer: ",
    "Question: How much is {a} {word} {b}?\nThe answer is ",
    "Compute {phrase}: ",
    "Find {phrase}.\nResult: ",
    "Problem: Work out {phrase}.\nSolution: ",
    "I needed {phrase}, which is ",
    "Tell me {phrase}.\nIt is ",
    "Exercise. Give {phrase}.\nAnswer: ",
    ">>> {a} {op} {b}\n",
    "User: Can you do {a} {word} {b} for me?\nAssistant: ",
)


def other_template(template: str) -> str:
    """Another template, on which to see whether a probe or a repair transfers."""
    return "spaced" if template in ("question", "numprobe") else "question"


def other_wordings(op: str, template: str) -> list[str]:
    """Many ways to put an operation, none of which is `template` or its `other_template`."""
    example = Problem(1, 2, op)
    tested = [fill(each, example)[0] for each in (template, other_template(template))]
    found = (wording.replace("{word}", OPERATIONS[op].word) for wording in _WORDINGS)
    return [wording for wording in found if fill(wording, example)[0] not in tested]


def resolve(template: str) -> str:
    """The text of a template, given by name or as text."""
    text = _with_room(TEMPLATES.get(template, template), "template")
    if not _TERM.search(text.replace("{phrase}", "{a}")):
        raise NumleverError(
            f"The template {text!r} has no {{a}} and no {{b}}. Write them as in '{{a}} + {{b}} = ', "
            f"or use a name: {', '.join(TEMPLATES)}."
        )
    return text


@lru_cache(maxsize=256)
def _with_room(text: str, role: str) -> str:
    """A user's text, if it has known fields alone and leaves room for the answer."""
    limits.require_unicode(_short(text), role)
    for name in filter(None, _NAMED.findall(text)):
        if f"{{{name}}}" not in FIELDS:
            raise NumleverError(
                f"The {role} {text!r} has the field {{{name}}}. Use {', '.join(FIELDS)}; write {{{{{name}}}}} to "
                "show it as it stands; or make a numlever.Task with that input."
            )
    if text.endswith(("{a}", "{b}", ":,}", "{phrase}")) or text[-1:].isdigit():
        raise NumleverError(
            f"The {role} {text!r} ends in a number, which the answer would run into. End it with something like ' = '."
        )
    return text


def _short(text: str) -> str:
    if len(text) > limits.PROMPT_CHARACTERS:
        raise NumleverError(f"The template has more than {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
    return text


def hidden(template: str) -> list[str]:
    """The operands that a template does not show."""
    return [name for name in "ab" if not re.search(rf"\{{(?:{name}(?::,)?|phrase)\}}", resolve(template))]


def fill(template: str, problem: Problem) -> tuple[str, dict[str, list[int]]]:
    """The problem's prompt, and the characters that hold the digits of each operand at its first mention.

    Its own wording goes before the template. A wording that leaves no place for the answer gets one.
    """
    own = problem.question
    if not own:
        return _filled(_unescaped(resolve(template)), problem)
    return _filled(_own(own) + _ending(own), problem)


def prefilled(prefill: str, problem: Problem) -> str:
    return _filled(_unescaped(_with_room(prefill, "prefill")), problem)[0]


def _unescaped(text: str) -> str:
    return re.sub(r"\{(\{[^\W\d][^{}]*\})\}", lambda own: own[0] if own[1] in FIELDS else own[1], text)


def _own(question: str) -> str:
    """A problem's own wording is data, so other braces in it are plain text."""
    if not _TERM.search(question.replace("{phrase}", "{a}")):
        raise NumleverError(f"The question {question!r} has no {{a}} and no {{b}}. Write them for its operands.")
    return _short(question)


def _ending(question: str) -> str:
    if question.endswith((":", " =", " is", " equals")):
        return " "
    return "" if question.endswith("=") or question[-1].isspace() else "\nAnswer: "


def question_of(problem: Problem) -> str | None:
    """Its own wording, as it was written."""
    return _filled(_own(problem.question), problem)[0] if problem.question else None


def _filled(pattern: str, problem: Problem) -> tuple[str, dict[str, list[int]]]:
    operation = OPERATIONS[problem.op]
    pattern = pattern.replace("{phrase}", operation.phrase).replace("{op}", operation.symbol)
    text, digits = "", dict[str, list[int]]()
    for index, piece in enumerate(_TERM.split(pattern.replace("{word}", operation.word))):
        if index % 2:
            written = format(getattr(problem, piece[1]), piece[3:-1])
            digits.setdefault(piece[1], [len(text) + place for place, char in enumerate(written) if char.isdigit()])
            piece = written
        text += piece
    return text, digits
