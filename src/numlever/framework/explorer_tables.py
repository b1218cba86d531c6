"""The tables behind the report's explorer: a few test problems' tokens and digit logits, clean and edited."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from numlever.engine import Arm
from numlever.engine.token_text import token_texts
from numlever.framework.result import ExperimentResult, TableRow
from numlever.methods.clean_run import CleanRun, final_outputs
from numlever.methods.dataset import Dataset
from numlever.methods.teacher_forcing import TeacherForcedReading, looks, pointed
from numlever.methods.work import Work

EXPLORED = 32  # The number of test problems that the explorer shows.


def explore(
    work: Work, clean_run: CleanRun, test_rows: list[int], shown: Mapping[str, tuple[Arm, np.ndarray | None]]
) -> ExperimentResult:
    """Returns the tables `tokens`, `digit_logits` and `looks`, from teacher-forced runs.

    `shown` has each method's arm for all the test rows, and a mask of the rows in which it acts, or None for all rows.
    """
    data = clean_run.data
    rows = test_rows[:EXPLORED]
    result = ExperimentResult()
    for row in rows:
        result.add("tokens", _token_rows(data, row))
    if data.digit_tokens is None:
        return result

    clean_outputs = final_outputs(work, clean_run, rows)
    for method, (whole_arm, mask) in {"plain": ((), None), **shown}.items():
        arm = tuple(edit.take(range(len(rows))) for edit in whole_arm)
        is_edited = [mask is None or bool(mask[index]) for index in range(len(rows))]
        edited_outputs = final_outputs(work, clean_run, rows, arm)
        if pointed(arm):
            result.add("looks", _attention_rows(work, data, rows, method, arm, is_edited))
        outputs = [edited_outputs[index] if is_edited[index] else clean_outputs[index] for index in range(len(rows))]
        at_answer_tokens = torch.cat([output[:-1] for output in outputs])  # The last step only ends the answer.
        logits = work.model.unembed(at_answer_tokens, torch.tensor(data.digit_tokens)).tolist()
        result.add("digit_logits", _logit_rows(data, rows, method, data.digit_tokens, logits))
    return result


def _token_rows(data: Dataset, row: int) -> Iterator[TableRow]:
    """Yields each token of a problem, marked as part of the prompt, of operand a or b, or of the answer."""
    prompt = data.prompts[row]
    part_by_token = dict.fromkeys(range(len(prompt)), "prompt")
    for span_index, (_, tokens) in enumerate(prompt.spans):
        part_by_token |= dict.fromkeys(tokens, "ab"[span_index % 2])
    problem = str(data.problems[row])
    for index, text in enumerate(token_texts(data.tokenizer, prompt.ids + prompt.answer_ids)):
        yield {"row": row, "problem": problem, "index": index, "text": text, "part": part_by_token.get(index, "answer")}


def _attention_rows(
    work: Work, data: Dataset, rows: list[int], method: str, arm: Arm, is_edited: list[bool]
) -> Iterator[TableRow]:
    """Yields where the heads that an arm edits attend, in the clean run and under the arm."""
    heads = pointed(arm)
    prompts = [data.prompts[row] for row in rows]
    clean_attention = work.get(TeacherForcedReading(prompts, heads, [], arm=()))
    edited_attention = work.get(TeacherForcedReading(prompts, heads, [], arm=arm))
    for index, row in enumerate(rows):
        method_attention = edited_attention if is_edited[index] else clean_attention
        for name, attention in (("plain", clean_attention), (method, method_attention)):
            for look in looks(attention, heads, index):
                yield {"method": name, "row": row} | look


def _logit_rows(
    data: Dataset, rows: list[int], method: str, digit_tokens: Sequence[int], logits: list[list[float]]
) -> Iterator[TableRow]:
    """Yields each digit's logit at each answer step. `logits` has the steps of all the rows, one after another."""
    steps = [(row, step, token) for row in rows for step, token in enumerate(data.prompts[row].answer_ids)]
    for (row, step, right_token), step_logits in zip(steps, logits, strict=True):
        for digit, logit in enumerate(step_logits):
            is_right = right_token == digit_tokens[digit]
            yield {"method": method, "row": row, "step": step, "digit": digit, "logit": logit, "right": is_right}
