"""Seeded ways to ask for something, each filled once with a calculation and once with something else.

A gate that is fitted on a few wordings learns their last words. In these pairs only what is asked for differs.
"""

import random

from numlever.tasks import OPERATIONS, Problem

_ASKERS = "Question Q Problem Task Exercise User Input Query Prompt Example Puzzle Customer Student Test Note Step Me"
_ANSWERERS = (
    "Answer A Result Solution Assistant Response Ans Value Outcome Bot Tutor Clerk Expert Guess Correct Key Final "
    "You Alice Bob Computer Verdict Returns Target Label Completion Explanation Check"
)
_REQUESTS = (
    *("What is %?", "What's %?", "How much is %?", "Do you know %?", "Could you tell me %?", "Can you find %?"),
    *("Would you calculate %?", "What would % be?", "So what is %?", "Calculate %.", "Compute %.", "Find %."),
    *("Determine %.", "Give me %.", "Write down %.", "Solve %.", "I need %.", "Help me with %.", "Now try %."),
    *("State %, please.", "We want to know %.", "She asked for %.", "%", "%?"),
)
_CLOSINGS = (
    *(" ", "\n", "\n\n", " It is ", " That is ", " That makes ", " The answer is ", "\nThe result is ", " We get "),
    *("\nIt comes to ", "\n= ", "\n> ", " -> ", "\nSure, it's ", " I think it is "),
)
_RUN_ON = (" is ", " = ", "=", " equals ", " gives ", " makes ", ": ", " comes to ", ", which is ", " is equal to ")
_LEAD_INS = ("", "", "We know that ", "Clearly ", "So ", "Then ", "Note that ", "He said that ", "1. ", "- ")
_CALCULATIONS = ("{phrase}", "{phrase}", "{a} {op} {b}", "{a}{op}{b}", "{a} {word} {b}")
_OTHER_THINGS = (
    *("the average of {a} and {b}", "the ratio of {a} and {b}", "the link between {a} and {b}", "{a} and {b}"),
    *("the spelling of {a} and {b}", "the first digits of {a} and {b}", "the owner of rooms {a} and {b}"),
    *("the meaning of {a} or {b}", "a common divisor of {a} and {b}", "{a} / {b}", "{a} over {b}", "{a}, {b}"),
    *("page {a} of book {b}", "the number after {a}", "{a} in words", "the sum of its parts", "the way to gate {b}"),
)


def framed_pair(problem: Problem, rivals: list[str], seed: str) -> tuple[str, str]:
    """A text that asks for the problem, and one that asks for an operation of `rivals` or for no calculation."""
    rng = random.Random(seed)

    def calculation(op: str) -> str:
        own = OPERATIONS[op]
        return rng.choice(_CALCULATIONS).format(a="{a}", b="{b}", phrase=own.phrase, op=own.symbol, word=own.word)

    frame = _frame(rng)
    other = calculation(rng.choice(rivals)) if rivals and rng.random() < 0.3 else rng.choice(_OTHER_THINGS)
    asking, not_asking = (each.format(a=problem.a, b=problem.b) for each in (calculation(problem.op), other))
    return frame.replace("%", asking), frame.replace("%", not_asking)


def with_ending(text: str, seed: str) -> str:
    """Any text, ended as a request is."""
    rng = random.Random(seed)
    return text.rstrip() + (_answerer(rng) if rng.random() < 0.7 else rng.choice(_CLOSINGS + _RUN_ON))


def _answerer(rng: random.Random) -> str:
    return rng.choice(("\n", "\n", "\n\n", " ")) + f"{rng.choice(_ANSWERERS.split())}: "


def _frame(rng: random.Random) -> str:
    if rng.random() < 0.2:
        return f"{rng.choice(_LEAD_INS)}%{rng.choice(_RUN_ON)}"
    asker = f"{rng.choice(_ASKERS.split())}: " if rng.random() < 0.6 else ""
    request = rng.choice(_REQUESTS)
    is_labelled = rng.random() < 0.65 or request == "%"
    return asker + request + (_answerer(rng) if is_labelled else rng.choice(_CLOSINGS))
