"""Word problems and their worked solutions: read from a file, or made up in a similar range of lengths."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

NAMES = ("Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kemal", "Lena")
THINGS = ("apples", "stamps", "marbles", "pencils", "tickets", "coins", "books")
GAINS = ("buys {} more at the market", "finds {} more", "is given {} more by a neighbour")
LOSSES = ("gives {} of them to a friend", "loses {}", "sells {} on the way home")


@dataclass(frozen=True)
class WordProblem:
    """A question. Where it has a worked solution, that ends just before the `answer`."""

    question: str
    solution: str = ""
    answer: str = ""

    @property
    def prompt(self) -> str:
        return f"Question: {self.question}\nAnswer:"

    @property
    def text(self) -> str:
        return self.prompt + self.solution


def read_problems(path: Path) -> list[WordProblem]:
    """Returns the problems in SVAMP's JSON file, or in a file of JSON lines in GSM8K's format."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return [WordProblem(f"{row['Body']} {row['Question']}") for row in json.loads(text)]
    problems = []
    for row in map(json.loads, text.splitlines()):
        steps, _, answer = re.sub(r"<<.*?>>", "", row["answer"]).rpartition("\n#### ")
        problems.append(WordProblem(row["question"], f" {steps}\nThe answer is", f" {answer}"))
    return problems


def made_up_problems(count: int, most_steps: int) -> list[WordProblem]:
    """Returns problems in which someone gains and loses things, in up to so many steps."""
    rng = Random(0)
    problems = []
    for _ in range(count):
        name = rng.choice(NAMES)
        things = rng.choice(THINGS)
        total = rng.randint(200, 900)
        question = f"{name} has {total} {things}."
        solution = ""
        for _ in range(rng.randint(1, most_steps)):
            change = rng.choice([-1, 1]) * rng.randint(2, 20)
            question += f" Then {name} {rng.choice(GAINS if change > 0 else LOSSES).format(abs(change))}."
            solution += f" That makes {total} {'+' if change > 0 else '-'} {abs(change)} = {total + change} {things}."
            total += change
        question += f" How many {things} does {name} have now?"
        problems.append(WordProblem(question, f"{solution}\nThe answer is", f" {total}"))
    return problems


def near_length(texts: list[str], tokenizer: Any, tokens: int, count: int) -> list[int]:
    """Returns the indices of the first `count` texts within 20% of so many tokens, or of the nearest if too few are."""
    gaps = [abs(len(ids) / tokens - 1) for ids in tokenizer(texts)["input_ids"]]
    return sorted(range(len(texts)), key=lambda index: max(gaps[index], 0.2))[:count]
