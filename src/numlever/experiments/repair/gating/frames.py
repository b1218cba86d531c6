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


def framed_pair(problem: Problem, other_ops: list[str], seed: str) -> tuple[str, str]:
    """Returns a text that asks for the problem, and a like one that asks for another operation or no calculation."""
    rng = random.Random(seed)

    def calculation(op: str) -> str:
        operation = OPERATIONS[op]
        pattern = rng.choice(_CALCULATIONS)
        return pattern.format(a="{a}", b="{b}", phrase=operation.phrase, op=operation.symbol, word=operation.word)

    frame = _frame(rng)
    if other_ops and rng.random() < 0.3:
        other_request = calculation(rng.choice(other_ops))
    else:
        other_request = rng.choice(_OTHER_THINGS)
    asking = calculation(problem.op).format(a=problem.a, b=problem.b)
    not_asking = other_request.format(a=problem.a, b=problem.b)
    return frame.replace("%", asking), frame.replace("%", not_asking)


def with_ending(text: str, seed: str) -> str:
    """Returns the text with an ending such as a request has, like "Answer: "."""
    rng = random.Random(seed)
    ending = _answerer(rng) if rng.random() < 0.7 else rng.choice(_CLOSINGS + _RUN_ON)
    return text.rstrip() + ending


def _answerer(rng: random.Random) -> str:
    return rng.choice(("\n", "\n", "\n\n", " ")) + f"{rng.choice(_ANSWERERS.split())}: "


def _frame(rng: random.Random) -> str:
    """Returns a random wording, in which % stands for the thing that is asked for."""
    if rng.random() < 0.2:
        return f"{rng.choice(_LEAD_INS)}%{rng.choice(_RUN_ON)}"
    asker = f"{rng.choice(_ASKERS.split())}: " if rng.random() < 0.6 else ""
    request = rng.choice(_REQUESTS)
    is_labelled = rng.random() < 0.65 or request == "%"
    return asker + request + (_answerer(rng) if is_labelled else rng.choice(_CLOSINGS))
