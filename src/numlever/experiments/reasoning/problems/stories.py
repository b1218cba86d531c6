"""The built-in word problems: chains of calculations in varied wording, each with a worked solution."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count as count_from
from itertools import islice, pairwise

from numlever.experiments.reasoning.problems.word_problem import WordProblem

FACTORS = range(2, 10)
COMPARED_EVERY = 5  # One story in so many compares people. It is the second, so that few examples show both kinds.
TRIES = 30  # A step is drawn so often in search of numbers that the story does not have yet.

_WEIGHTS = {"+": 2, "-": 2, "*": 1, "/": 1}
_WOMEN = ("Ana", "Mia", "Priya", "Zoe", "Lena", "Keiko", "Nora", "Amara", "Rosa", "Ingrid")
_MEN = ("Ben", "Omar", "Luis", "Tom", "Ravi", "Kofi", "Ivan", "Chen", "Sam", "Yusuf")
_THINGS = ("marbles", "stamps", "stickers", "coins", "beads", "cards", "shells", "pencils", "buttons", "apples")
_OPENINGS = (
    "{name} has {number} {things}.",
    "{name} owns {number} {things}.",
    "{name} has collected {number} {things}.",
    "There are {number} {things} in {name}'s box.",
)
_LINKS = ("Then", "Later", "Next", "After that,", "The next day")

_EVENTS = {
    "+": (
        "{they} buys {number} more",
        "{they} gets {number} more from a friend",
        "{they} finds {number} more",
        "{they} wins {number} more",
    ),
    "-": ("{they} gives away {number}", "{they} loses {number}", "{they} sells {number} of them"),
    "*": ("{they} multiplies the number by {number}", "{they} multiplies the collection by {number}"),
    "/": ("{they} divides them into {number} equal piles and keeps one", "{they} divides the number by {number}"),
}
_AFTER_EVENT = ("so {they} has {calculation}", "which makes {calculation}", "so there are {calculation} {things}")
_ASKING_AFTER_EVENTS = (
    "How many {things} does {they} have now?",
    "How many {things} does {name} have in the end?",
    "How many does {they} end up with?",
)
_COMPARISONS = {
    "+": ("{name} has {number} more {things} than {other}.", "{name} has {number} more than {other} has."),
    "-": ("{name} has {number} fewer {things} than {other}.", "{name} has {number} fewer than {other} has."),
    "*": ("{name} has {number} times as many {things} as {other}.", "{name} has {number} times as many as {other}."),
    "/": ("{name} has as many as {other}'s {things} divided by {number}.",),
}


@dataclass(frozen=True)
class _Calculation:
    """One step of a chain, whose left operand is the result of the step before it."""

    left: int
    sign: str
    right: int
    result: int

    def __str__(self) -> str:
        return f"{self.left} {self.sign} {self.right} = {self.result}"


def draw_stories(
    count: int, steps: Sequence[int], digits: Sequence[int], seed: int, purpose: str = "problems"
) -> list[WordProblem]:
    """Returns distinct problems, each with its answer and a worked solution.

    Args:
        count: How many problems to draw. A smaller count gives the first problems of a larger one.
        steps: The numbers of steps, which the problems take in turn.
        digits: The lengths of the first number and of those that are added or subtracted, also taken in turn.
            Factors and divisors have one digit.
        seed: The random seed.
        purpose: A name for the random stream, so that few-shot examples are drawn apart from the problems.
    """
    return list(islice(_distinct_stories(random.Random(f"{purpose} {seed}"), steps, digits), count))


def _distinct_stories(rng: random.Random, steps: Sequence[int], digits: Sequence[int]) -> Iterator[WordProblem]:
    questions = set()
    for turn in count_from():
        round_number, place = divmod(turn, len(steps))
        chain = _draw_chain(rng, steps[place], digits[round_number % len(digits)])
        has_enough_names = len(chain) < len(_WOMEN + _MEN)
        tell = _told_as_comparisons if has_enough_names and turn % COMPARED_EVERY == 1 else _told_as_events
        question, working = tell(rng, chain)
        if question not in questions:
            questions.add(question)
            answer = chain[-1].result
            yield WordProblem(question, answer, (f"{working} The answer is {answer}.",))


def _draw_chain(rng: random.Random, steps: int, digits: int) -> list[_Calculation]:
    """Returns calculations whose results differ from all their other numbers, as far as there are enough numbers.

    An operand that equals a result can then only have come from it.
    """
    amounts = range(max(10 ** (digits - 1), 2), 10**digits)
    value = rng.randrange(amounts.start, amounts.stop)
    given = {value}
    results: set[int] = set()
    chain = []
    for _ in range(steps):
        for _ in range(TRIES):
            step = _draw_calculation(rng, value, amounts)
            if step.result not in given | results | {step.right} and step.right not in given | results:
                break
        chain.append(step)
        given.add(step.right)
        results.add(step.result)
        value = step.result
    return chain


def _draw_calculation(rng: random.Random, value: int, amounts: range) -> _Calculation:
    """Returns a calculation on `value`. Its result is whole, and only a sum's may leave the lengths near `amounts`."""
    addend = rng.randrange(amounts.start, amounts.stop)
    options = [_Calculation(value, "+", addend, value + addend)]
    if value >= 2 * amounts.start:
        subtrahend = rng.randrange(amounts.start, min(value - amounts.start + 1, amounts.stop))
        options.append(_Calculation(value, "-", subtrahend, value - subtrahend))
    if value < amounts.stop:
        factor = rng.choice(FACTORS)
        options.append(_Calculation(value, "*", factor, value * factor))
    if divisors := [factor for factor in FACTORS if value % factor == 0 and value // factor >= amounts.start]:
        divisor = rng.choice(divisors)
        options.append(_Calculation(value, "/", divisor, value // divisor))
    return rng.choices(options, [_WEIGHTS[option.sign] for option in options])[0]


def _told_as_events(rng: random.Random, chain: list[_Calculation]) -> tuple[str, str]:
    """Returns the question and the working of a story in which one person's collection changes."""
    name = rng.choice(_WOMEN + _MEN)
    words = {"name": name, "things": rng.choice(_THINGS), "they": "she" if name in _WOMEN else "he"}
    question = [rng.choice(_OPENINGS).format(number=chain[0].left, **words)]
    working = [f"{name} starts with {chain[0].left}."]
    for step in chain:
        event = rng.choice(_EVENTS[step.sign]).format(number=step.right, **words)
        question.append(f"{rng.choice(_LINKS)} {event}.")
        working.append(f"{event.capitalize()}, {rng.choice(_AFTER_EVENT).format(calculation=step, **words)}.")
    question.append(rng.choice(_ASKING_AFTER_EVENTS).format(**words))
    return " ".join(question), " ".join(working)


def _told_as_comparisons(rng: random.Random, chain: list[_Calculation]) -> tuple[str, str]:
    """Returns the question and the working of a story in which each person is compared with the one before."""
    names = rng.sample(_WOMEN + _MEN, len(chain) + 1)
    things = rng.choice(_THINGS)
    question = [rng.choice(_OPENINGS).format(name=names[0], number=chain[0].left, things=things)]
    working = [f"{names[0]} starts with {chain[0].left}."]
    for (other, name), step in zip(pairwise(names), chain, strict=True):
        comparison = rng.choice(_COMPARISONS[step.sign]).format(
            name=name, other=other, number=step.right, things=things
        )
        question.append(comparison)
        working.append(f"{comparison.removesuffix('.')}, so {name} has {step}.")
    question.append(f"How many {things} does {names[-1]} have?")
    return " ".join(question), " ".join(working)
