"""Fuzzes `numlever.find_steps`, and times it on hostile texts: `python -m bench.steps_fuzz [TEXTS]`."""

import random
import sys
import time

from numlever.tasks.text.steps import find_steps

_NUMBERS = [
    "0",
    "1",
    "2",
    "7",
    "12",
    "100",
    "3.5",
    ".25",
    "1,000",
    "-4",
    "1/2",
    "2 1/2",
    "½",
    "²",
    "9" * 30,
    "1e99",
    "six",
]
_OPERATORS = [*"+-*/^x×÷−%===", " = ", " + ", " of ", " is ", "≈", "**", r"\times ", " times "]
_OTHERS = [
    *"()[]{}$,.:;\n\\!_&<>|'~π",
    *[" ", " ", " and ", " hours", " m", " dozen", " cents", " a ", " remainder ", "about ", "Day ", "\n- ", "\nx = "],
    *[r"\frac{", "}{", r"\frac{1}{2}", r"\frac{3}{0}", r"\text{", r"\boxed{", "<<", ">>", "\ud800", "\0", "٣", "①"],
]
# Each of these makes a text whose length is proportional to its argument.
HOSTILE = {
    "a long sum": lambda n: "1 + " * n + "1 = 2",
    "a long chain": lambda n: "1 + 1 = " * n + "3",
    "nested brackets": lambda n: "(" * n + "1 + 1" + ")" * n + " = 3",
    "open brackets": lambda n: "(1 + " * n + "1 = 2",
    "nested fractions": lambda n: r"\frac{1}{" * n + "2" + "}" * n + " = 3",
    "a tower of powers": lambda n: "9^" * n + "9 = 1",
    "a growing product": lambda n: "99999 * " * n + "9 = 1",
    "large powers": lambda n: "9^999 / 7^999 = 1. " * (n // 10),
    "one long number": lambda n: "9" * 10 * n + " + 1 = 2",
    "separators": lambda n: "1,000" * n + " + " + "1 000 " * n + "= 2",
    "signs": lambda n: "1 " + "- " * n + "1 = 5",
    "words": lambda n: "1 " + "red " * n + "+ 2 " + "one hundred and " * n + "= 4",
    "repeated names": lambda n: "x = 1 + 1\n" * n,
    "spaces and marks": lambda n: " " * 5 * n + "<" * n + "\n" * n + "*" * n + "1 + 1 = 3",
}


def check(text: str) -> int:
    """Asserts what holds of the steps of any text, and returns their number."""
    steps = find_steps(text)
    assert [step.span[0] for step in steps] == sorted(step.span[0] for step in steps), text
    for step in steps:
        ends = [end for span in (*step.operand_spans, step.result_span) for end in span]
        assert [step.span[0], *ends] == sorted([step.span[0], *ends]) and ends[-1] == step.span[1] <= len(text), text
        assert text.startswith(step.expression, step.span[0]), text
        assert len(step.operands) == len(step.operand_spans) > 1, text
        assert step.correct is None or step.evaluate() is not None, text
    return len(steps)


def fuzz(count: int, seed: int) -> int:
    """Checks random texts of numbers, operators and markup, and returns how many steps they had."""
    rng = random.Random(seed)

    def piece(index: int) -> str:
        return rng.choice(_OTHERS if rng.random() < 0.2 else _OPERATORS if index % 2 else _NUMBERS)

    return sum(check("".join(map(piece, range(rng.randrange(1, 24))))) for _ in range(count))


def _seconds(text: str) -> float:
    began = time.process_time()
    find_steps(text)
    return time.process_time() - began


if __name__ == "__main__":
    n_texts = int(sys.argv[1]) if sys.argv[1:] else 100_000
    print(f"{n_texts:,} random texts had {fuzz(n_texts, seed=1):,} steps, and none broke a rule.")
    print("Time for a text eight times as long, as a multiple:")
    for name, make in HOSTILE.items():
        short, long = _seconds(make(1000)), _seconds(make(8000))
        print(f"  {name:<20}{long / short:>6.1f}   {1e6 * long / len(make(8000)):>5.1f} µs a character")
