"""What a repair is measured against: changes of the prompt that need no fit, and a task that needs no adding."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from numlever.engine import Arm
from numlever.methods.clean_run import CleanRun, final_outputs
from numlever.methods.dataset import Dataset
from numlever.methods.work import Answers, Work

FEWSHOT_EXAMPLES = 4
FEWSHOT_DRAWS = 5  # The problems take so many draws of the examples in turn.
ROWS_AT_ONCE = 64


def restated(work: Work, data: Dataset) -> Answers:
    """Returns the unedited model's answers when its reply is made to begin with the problem."""
    prompts = data.wording.prompts(data.problems, data.tokenizer, lambda problem: f"{problem} = ")
    return work.generate("Scoring the restated prompt", prompts, [()])[0]


def fewshot(work: Work, data: Dataset) -> Answers:
    """Returns the unedited model's answers after more worked examples."""
    shots = data.wording.shots + FEWSHOT_EXAMPLES
    seeds = [FEWSHOT_DRAWS * data.wording.seed + draw for draw in range(FEWSHOT_DRAWS)]
    prompts = [
        replace(data.wording, shots=shots, seed=seeds[row % FEWSHOT_DRAWS]).prompts([problem], data.tokenizer)[0]
        for row, problem in enumerate(data.problems)
    ]
    return work.generate("Scoring the few-shot prompt", prompts, [()])[0]


def copied_rightly(work: Work, data: Dataset, arms: Sequence[Arm]) -> list[np.ndarray]:
    """Returns, for each arm, whether the model can copy each problem's answer from its prompt.

    It writes the same digits as for the problem itself, so an ablation that spares this has not merely broken writing.
    """
    texts = [f"Number: 4071\nCopy: 4071\nNumber: {answer}\nCopy: " for answer in data.answers]
    prompts = [data.wording.other(text, data.tokenizer) for text in texts]
    return [answers.right(data.answers) for answers in work.generate("Scoring copies", prompts, arms)]


def right_given_format(work: Work, clean_run: CleanRun, rows: list[int]) -> np.ndarray:
    """Returns whether the unedited model would be right if it could write only digits, and stopped at the true length.

    That is all that a repair could gain from format and length alone.
    """
    tokenizer = clean_run.data.tokenizer
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    digit_tokens = {token for token, piece in enumerate(pieces) if re.fullmatch("[0-9]+", piece)}
    opening_tokens = sorted(token for token, piece in enumerate(pieces) if re.fullmatch(" [0-9]+", piece))
    outputs = final_outputs(work, clean_run, rows)
    is_right = []
    for first in range(0, len(rows), ROWS_AT_ONCE):
        digit_steps = [steps[:-1] for steps in outputs[first : first + ROWS_AT_ONCE]]
        logits_by_row = work.model.unembed(torch.cat(digit_steps)).split([len(steps) for steps in digit_steps])
        for row, logits in zip(rows[first : first + ROWS_AT_ONCE], logits_by_row, strict=True):
            truth = clean_run.data.prompts[row].answer_ids
            allowed = torch.tensor(sorted({*digit_tokens, *truth}))
            written = allowed[logits[:, allowed].argmax(dim=1)].tolist()
            if truth[0] in opening_tokens:  # The tokenizer joins the space to the number.
                written[0] = opening_tokens[logits[0, opening_tokens].argmax()]
            is_right.append(tuple(written) == truth)
    return np.array(is_right)
