"""Arithmetic's templates, which are filled in with a record of where the operands stand."""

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

# A repair that should hold in many wordings is fitted on these.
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
    """Returns the template on which to test whether a probe or a repair for `template` transfers."""
    is_question = any(reads_alike(template, name, op) for name in ("question", "numprobe") for op in OPERATIONS)
    return "spaced" if is_question else "question"


def reads_alike(first: str, second: str, op: str) -> bool:
    """Returns whether two templates give one prompt, but for the white space at its ends, which chat strips."""
    example = Problem(1, 2, op)
    return fill(first, example)[0].strip() == fill(second, example)[0].strip()


def other_wordings(op: str, template: str) -> list[str]:
    """Returns many templates for an operation, none of which reads like `template` or its `other_template`."""
    tested = (template, other_template(template))
    wordings = (wording.replace("{word}", OPERATIONS[op].word) for wording in _WORDINGS)
    return [wording for wording in wordings if not any(reads_alike(wording, other, op) for other in tested)]


def resolve(template: str) -> str:
    """Returns the checked text of a template, which is given by name or as text."""
    text = _with_room(TEMPLATES.get(template, template), "template")
    if not _TERM.search(text.replace("{phrase}", "{a}")):
        raise NumleverError(
            f"The template {text!r} has no {{a}} and no {{b}}. Write them as in '{{a}} + {{b}} = ', "
            f"or use a name: {', '.join(TEMPLATES)}."
        )
    return text


@lru_cache(maxsize=256)
def _with_room(text: str, role: str) -> str:
    """Returns a user's text after checking that its fields are known and that it leaves room for the answer."""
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
    """Returns the text after checking its length."""
    if len(text) > limits.PROMPT_CHARACTERS:
        raise NumleverError(f"The template has more than {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
    return text


def hidden(template: str) -> list[str]:
    """Returns the operands that a template does not show."""
    return [name for name in "ab" if not re.search(rf"\{{(?:{name}(?::,)?|phrase)\}}", resolve(template))]


def fill(template: str, problem: Problem) -> tuple[str, dict[str, list[int]]]:
    """Returns the problem's prompt, and the characters that hold the digits of each operand at its first mention.

    A problem's `question` overrides the template. If it leaves no place for the answer, one is added.
    """
    question = problem.question
    if not question:
        return _filled(_unescaped(resolve(template)), problem)
    return _filled(_checked_question(question) + _ending(question), problem)


def prefilled(prefill: str, problem: Problem) -> str:
    """Returns the prefill, filled in with the problem's values."""
    return _filled(_unescaped(_with_room(prefill, "prefill")), problem)[0]


def _unescaped(text: str) -> str:
    """Returns the text with `{{c}}` as `{c}`, unless that would be a field."""
    return re.sub(r"\{(\{[^\W\d][^{}]*\})\}", lambda match: match[0] if match[1] in FIELDS else match[1], text)


def _checked_question(question: str) -> str:
    """Returns a problem's question after checking it. It is data, so unknown fields in it are plain text."""
    if not _TERM.search(question.replace("{phrase}", "{a}")):
        raise NumleverError(f"The question {question!r} has no {{a}} and no {{b}}. Write them for its operands.")
    return _short(question)


def _ending(question: str) -> str:
    """Returns the text that must follow a question so that the answer can come next."""
    if question.endswith((":", " =", " is", " equals")):
        return " "
    return "" if question.endswith("=") or question[-1].isspace() else "\nAnswer: "


def question_of(problem: Problem) -> str | None:
    """Returns the problem's `question` with its operands filled in, or None if it has none."""
    return _filled(_checked_question(problem.question), problem)[0] if problem.question else None


def _filled(pattern: str, problem: Problem) -> tuple[str, dict[str, list[int]]]:
    operation = OPERATIONS[problem.op]
    pattern = pattern.replace("{phrase}", operation.phrase).replace("{op}", operation.symbol)
    pattern = pattern.replace("{word}", operation.word)
    text = ""
    digits: dict[str, list[int]] = {}
    # The pieces alternate between literal text and an operand's field, such as {a} or {a:,}.
    for index, piece in enumerate(_TERM.split(pattern)):
        if index % 2 == 0:
            text += piece
            continue
        name, _, format_spec = piece[1:-1].partition(":")
        written = format(getattr(problem, name), format_spec)
        digits.setdefault(name, [len(text) + place for place, char in enumerate(written) if char.isdigit()])
        text += written
    return text, digits
