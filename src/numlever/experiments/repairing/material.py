"""What repairs are fitted on: fresh training problems, in one wording or many, and which layers they use."""

import random
from dataclasses import replace

from numlever.experiments.lab import Lab
from numlever.experiments.steering.directions import Unavailable
from numlever.problems import OPERATIONS, Problem, split_of
from numlever.prompts.templates import other_wordings

GATE_DEPTH = 8 / 32
TRIES = 1000
BRINK = (-1, 0, 0, 1, 1)  # from the digit that just passes a carry on: column sums of 8, 9 and 10


def layer_at(lab: Lab, depth: float) -> int:
    """The allowed layer nearest to a share of the model's depth."""
    return min(lab.layers, key=lambda layer: abs(layer - depth * lab.model.n_layers))


def training_batch(lab: Lab, size: int, seed: str, hardness: float = 0) -> list[Problem]:
    """Fresh problems like the run's own, in one wording. A user's problems are drawn from instead.

    With any `hardness`, longer ones come more often, and that share of the columns is put on the brink of a carry.
    """
    rng, train = random.Random(f"{lab.settings.seed} {seed}"), lab.once(training_batch, lambda: lab.rows("train"))
    weights = [lab.problems[row].digits if hardness else 1 for row in train]
    batch = [lab.problems[row] for row in rng.choices(train, weights, k=size)]
    if lab.generated:
        batch = [_another(problem, lab.settings.split_by, hardness, rng) for problem in batch]
    if lab.settings.wordings == "same":
        return batch
    draw = rng.random()
    options = {op: other_wordings(op, lab.settings.template) for op in OPERATIONS}
    return [replace(p, question=options[p.op][int(draw * len(options[p.op]))]) for p in batch]


def _another(like: Problem, split_by: str, hardness: float, rng: random.Random) -> Problem:
    passes_on = OPERATIONS[like.op].passes_on
    for _ in range(TRIES):
        a, b = (rng.randrange(10 ** (like.digits - 1), 10**like.digits) for _ in "ab")
        for place in (10**column for column in range(like.digits)):
            if passes_on and rng.random() < hardness:
                digit = passes_on(a // place % 10) + rng.choice(BRINK)
                if digit in range(1 if b < 10 * place else 0, 10):
                    b += (digit - b // place % 10) * place
        is_training = {split_of(like.op, a, b, by) for by in ("problem", split_by)} == {"train"}
        if is_training and (a > b or not OPERATIONS[like.op].larger_first):
            return Problem(a, b, like.op)
    raise Unavailable(f"there are no {like.digits}-digit training problems")
