"""The marks between which reasoning models think."""

import re

MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final",
}
_OPENING = re.compile("|".join(map(re.escape, MARKS)))
_CLOSING = re.compile("|".join(map(re.escape, MARKS.values())))


def is_mark(token: str) -> bool:
    """Returns whether a token is a thinking mark, or the beginning of one."""
    return any(mark.startswith(token) for pair in MARKS.items() for mark in pair)


def has_mark(text: str) -> bool:
    """Returns whether the text has a mark that opens or closes a thought."""
    return bool(_OPENING.search(text) or _CLOSING.search(text))


def left_open(text: str) -> str:
    """Returns the opening mark of a thought that the text does not close, or "" if there is none."""
    opening = _OPENING.search(_CLOSING.split(text)[-1])
    return opening[0] if opening else ""


def without_thinking(text: str) -> str:
    """Returns the text after the last thought, which the prompt may have opened, or "" if it never ends."""
    return "" if left_open(text) else _CLOSING.split(text)[-1]
