"""Which of two numbers is larger."""

from numlever.tasks.task import Task

TASK = Task(
    name="larger",
    template="Question: Which is larger, {a} or {b}?\nAnswer: ",
    inputs={"a": range(10, 100), "b": range(10, 100)},
    variables={"a_wins": lambda a, b: a > b},
    answer=lambda a, b, a_wins: a if a_wins else b,
    where=lambda a, b: a != b,
    split_key=lambda a, b: {a, b},
)
