"""Which of two integers is larger, with "has more digits" as a rival to their values."""

from numlever.tasks.task import Task

NUMBERS = [*range(10, 100), *range(100, 1000, 7)]  # These are thinned so that about half of the pairs differ in length.


def a_longer(a: float, b: float) -> bool | None:
    """Returns whether a has more digits than b, or None if they have the same number."""
    return None if len(str(a)) == len(str(b)) else len(str(a)) > len(str(b))


def kind(a_wins: bool, a_longer: bool | None) -> str:
    """Labels a problem by whether the longer number is the larger one."""
    if a_longer is None:
        return "same_length"
    return "longer_wins" if a_longer == a_wins else "shorter_wins"


TASK = Task(
    name="compare",
    template="Question: Which is larger, {a} or {b}?\nAnswer: ",
    inputs={"a": NUMBERS, "b": NUMBERS},
    variables={"a_wins": lambda a, b: a > b, "a_longer": a_longer},
    answer=lambda a, b, a_wins: a if a_wins else b,
    where=lambda a, b: a != b,
    split_key=lambda a, b: {a, b},
    kind=kind,
)
