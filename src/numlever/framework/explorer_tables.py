"""The tokens and the digits' logits of a few test problems, plain and edited, for the report's explorer."""

from collections.abc import Mapping

import numpy as np
import torch

from numlever.engine import Arm
from numlever.engine.token_text import token_texts
from numlever.framework.result import ExperimentResult
from numlever.methods.clean_run import CleanRun, final_outputs
from numlever.methods.teacher_forcing import Watch, looks, pointed
from numlever.methods.work import Work

EXPLORED = 32


def explore(
    work: Work, plain: CleanRun, test_rows: list[int], shown: Mapping[str, tuple[Arm, np.ndarray | None]]
) -> ExperimentResult:
    """Teacher-forced. Each arm is for all the test rows; where it has a mask, the rows that are off stay plain."""
    found, data, rows = ExperimentResult(), plain.data, test_rows[:EXPLORED]
    for row in rows:
        prompt, keys = data.prompts[row], {"row": row, "problem": str(data.problems[row])}
        parts = dict.fromkeys(range(len(prompt)), "prompt")
        parts |= {token: "ab"[k % 2] for k, (_, tokens) in enumerate(prompt.spans) for token in tokens}
        for index, text in enumerate(token_texts(data.tokenizer, prompt.ids + prompt.answer_ids)):
            found.add("tokens", [keys | {"index": index, "text": text, "part": parts.get(index, "answer")}])
    if data.digit_tokens is None:
        return found
    unedited, digits = final_outputs(work, plain, rows), data.digit_tokens
    steps = [(row, step, token) for row in rows for step, token in enumerate(data.prompts[row].answer_ids)]
    for method, (arm, on) in {"plain": ((), None), **shown}.items():
        arm = tuple(edit.take(range(len(rows))) for edit in arm)
        edited = final_outputs(work, plain, rows, arm)
        if heads := pointed(arm):
            prompts = [data.prompts[row] for row in rows]
            before, after = (work.get(Watch(prompts, heads, [], arm=own)) for own in ((), arm))
            for k, row in enumerate(rows):
                for name, seen in (("plain", before), (method, after if on is None or on[k] else before)):
                    found.add("looks", ({"method": name, "row": row} | own for own in looks(seen, heads, k)))
        outputs = [(own if on is None or on[k] else unedited[k])[:-1] for k, own in enumerate(edited)]
        logits = work.model.unembed(torch.cat(outputs), torch.tensor(digits)).tolist()
        for (row, step, token), own_logits in zip(steps, logits, strict=True):
            keys = {"method": method, "row": row, "step": step}
            each = ({"digit": k, "logit": logit, "right": token == digits[k]} for k, logit in enumerate(own_logits))
            found.add("digit_logits", (keys | one for one in each))
    return found
