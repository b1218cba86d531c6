"""Writes pairs of sums that differ in which column is due next, for `numlever circuit --pairs FILE --into SITES`.

Ordinary pairs change a digit's value, which leaves the heads' attention as it is. These keep every operand's digit at
its token, and change which of them the model must fetch. No column carries, so each digit depends on one column.

    python examples/where_to_look.py written 3 > written3.csv

written   The corrupted prompt has one digit fewer of the answer, and an empty line before it to keep the length.
shorter   The corrupted prompt has as many digits of the answer, and a space in place of each operand's first digit.
"""

import csv
import random
import sys

QUESTION = "Question: What is the sum of {} and {}?\n"
SPLITS = {"train": 32, "val": 16, "test": 32}


def pair(contrast: str, digits: int, rng: random.Random) -> list[str]:
    """Returns a clean prompt, a corrupted one, and the right digit after each, which differ."""
    while True:
        columns = [(rng.randint(1, 4), rng.randint(1, 5)) for _ in range(digits)]
        a, b = ("".join(map(str, operand)) for operand in zip(*columns, strict=True))
        total = str(int(a) + int(b))
        step = rng.randrange(digits - 1)
        if total[step] == total[step + 1]:
            continue
        question = QUESTION.format(a, b)
        if contrast == "written":
            prompts = f"{question}Answer: {total[: step + 1]}", f"{question}\nAnswer: {total[:step]}"
            return [*prompts, total[step + 1], total[step]]
        shorter = QUESTION.format(f" {a[1:]}", f" {b[1:]}")
        prompts = f"{question}Answer: {total[:step]}", f"{shorter}Answer: {total[1 : step + 1]}"
        return [*prompts, total[step], total[step + 1]]


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("written", "shorter") or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    generator = random.Random(1)
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(["clean", "corrupted", "answer", "wrong_answer", "split"])
    for split, count in SPLITS.items():
        writer.writerows([*pair(sys.argv[1], int(sys.argv[2]), generator), split] for _ in range(count))
