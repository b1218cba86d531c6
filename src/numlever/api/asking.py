"""Computes what `ask` shows: one problem's logits at each answer step, in the clean run and under an intervention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from numlever.api.command_settings import InspectSettings
from numlever.api.result import Result
from numlever.engine import Arm, StopRule, writing_tokens
from numlever.engine.identity import require_same_model
from numlever.engine.token_text import Continuations
from numlever.experiments.encoding.codes import Code
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.repair import Repair
from numlever.experiments.steer.flipping import flip_strengths
from numlever.framework.replies import begins_with_answer, why_more_tokens_fail
from numlever.methods.clean_run import step_positions
from numlever.methods.dataset import Dataset
from numlever.methods.lever import Lever
from numlever.methods.teacher_forcing import TeacherForcedReading, looks, pointed
from numlever.model import Model
from numlever.reporting.bars import look_lines, step_lines
from numlever.tasks import ARITHMETIC, AnswerRule, Problem, Prompt

CANDIDATES = 10  # So many of the likeliest tokens are shown at each step, if the digits have no tokens to themselves.
MARGIN = 1.25  # The oracle's default strength, as a multiple of the least that flips every wrong step.

FittedEdit = Lever | Repair | Code
TokenText = Callable[[int], str]


@dataclass(frozen=True)
class _AnswerSteps:
    """The clean run, teacher-forced through the right answer and the token that ends it. Each step has a row."""

    logits: torch.Tensor
    right_tokens: list[int]
    clean_tokens: list[int]  # The tokens with the highest logits.
    formula_strengths: np.ndarray  # The oracle's strength that should flip a wrong step. It is NaN at a right one.
    exact_strengths: np.ndarray  # The least strength that does flip it.


def ask_model(
    model: Model,
    settings: InspectSettings,
    problem: Problem,
    edit: FittedEdit | None,
    strength: float | None,
    number: int | None,
) -> Result:
    """Returns the result of `ask`. The steps are teacher-forced, and the two answers are generated freely.

    Without `edit`, the intervention is the oracle at `strength`. `number` is what a code writes into its operand.
    """
    wording = settings.prompt.wording(settings.problems.seed).for_teacher_forcing()
    rule = settings.prompt.rule(ARITHMETIC, [problem])
    data = Dataset(ARITHMETIC, [problem], wording, model.tokenizer)
    stop = model.stop_rule(settings.prompt.token_limit(wording, model.tokenizer, model.hf, data.prompts), rule.ending)
    (prompt,) = data.prompts
    remarks = list(ARITHMETIC.doubts(wording.template or "question", wording.prefill or "", [problem]))
    continuations = Continuations(model.tokenizer)

    def text_of(token: int) -> str:
        return continuations.text([token])

    steps = _clean_steps(model, prompt, problem, stop, rule)
    arm, label = _oracle_arm(model, steps, strength) if edit is None else _fitted_arm(model, edit, data, number)
    edited_logits = model.unembed(_final_outputs(model, prompt, arm))
    tables = {
        "steps": _steps_table(steps, edited_logits, text_of),
        "logits": _logits_table(steps, edited_logits, data.digit_tokens, text_of),
    }
    lines = [
        f"{problem} = {problem.answer}",
        f"Prompt: {model.tokenizer.decode(list(prompt.ids))!r}",
        f"Edit: {label}",
        "",
        *step_lines(tables["steps"], tables["logits"]),
    ]
    if pointed(arm):
        tables["looks"] = _attention_table(model, prompt, arm, stop)
        lines += look_lines(tables["looks"], prompt, [text_of(token) for token in prompt.ids + prompt.answer_ids])

    summary: dict[str, Any] = {"problem": str(problem), "answer": problem.answer, "edit": label}
    replies = model.decode([prompt], [(), arm], stop).tokens[:, 0]
    for (key, name), padded_tokens in zip((("plain", "clean"), ("edited", "edited")), replies, strict=True):
        tokens = padded_tokens[padded_tokens >= 0].tolist()
        text = stop.text(tokens)
        predicted = rule.parse(prompt.thought + text, stop.done(tokens), prompt.inputs)
        summary[key] = {"text": text, "predicted": predicted, "correct": predicted == problem.answer}
        lines.append(f"{name.capitalize() + ' answer:':<15}{text!r} ({_grade(predicted, problem)})")
        if predicted is None and not stop.done(tokens):
            reason = why_more_tokens_fail(stop, rule, tokens, str(problem.answer))
            advice = f"More would not help, as it is among replies that {reason}." if reason else "Raise --max-tokens."
            remarks.append(f"The limit of {stop.max_tokens:,} tokens cut off the {name} answer. {advice}")
        if name == "clean" and not begins_with_answer(stop, prompt, tokens, predicted):
            remarks.append("The reply does not begin with its answer, where the steps above put it. Try --prefill.")
    steps_without_nan = tables["steps"].astype(object).where(tables["steps"].notna(), None)
    summary["steps"] = steps_without_nan.to_dict("records")
    return Result(lines + remarks, summary, tables)


def _final_outputs(model: Model, prompt: Prompt, arm: Arm) -> torch.Tensor:
    """Returns the residual stream after the last block, at each teacher-forced answer step."""
    return model.read([prompt], step_positions([prompt]), [model.n_layers - 1], [arm])[0, 0, :, 0]


def _clean_steps(model: Model, prompt: Prompt, problem: Problem, stop: StopRule, rule: AnswerRule) -> _AnswerSteps:
    """Runs the unedited model. The last step's right token is the model's, if that ends the answer properly."""
    outputs = _final_outputs(model, prompt, ())
    logits = model.unembed(outputs)
    clean_tokens = logits.argmax(dim=1).tolist()
    right_tokens = [*prompt.answer_ids, clean_tokens[-1]]
    if not stop.done(right_tokens) or rule.parse(stop.text(right_tokens), True, prompt.inputs) != problem.answer:
        right_tokens[-1] = _ending_token(model, prompt, stop)

    wrong_steps = [step for step, token in enumerate(right_tokens) if clean_tokens[step] != token]
    formula, exact = np.full((2, len(right_tokens)), np.nan)
    if wrong_steps:
        targets = [right_tokens[step] for step in wrong_steps]
        formula[wrong_steps], exact[wrong_steps] = flip_strengths(model, outputs[wrong_steps], targets)
    return _AnswerSteps(logits, right_tokens, clean_tokens, formula, exact)


def _ending_token(model: Model, prompt: Prompt, stop: StopRule) -> int:
    """Returns a line break, unless only one of the model's end tokens would end the right answer."""
    line_break = model.tokenizer("\n", add_special_tokens=False)["input_ids"][-1]
    for token in (line_break, *stop.closing):
        if stop.done([*prompt.answer_ids, token]):
            return token
    return line_break


def _oracle_arm(model: Model, steps: _AnswerSteps, strength: float | None) -> tuple[Arm, str]:
    """Returns the arm that adds the right token's unembedding row at each step, and its description."""
    if strength is None:
        least_strength = np.nanmax(steps.exact_strengths, initial=0)
        strength = float(f"{MARGIN * least_strength:.2g}")
    arm = (writing_tokens(model, [steps.right_tokens], strength),)
    return arm, f"the oracle at strength {strength:g}, which is told the answer"


def _fitted_arm(model: Model, edit: FittedEdit, data: Dataset, number: int | None) -> tuple[Arm, str]:
    """Returns the arm that applies a lever, a repair or a code to the one problem in `data`, and its description."""
    require_same_model(model.hf, edit.model, type(edit).__name__.lower())
    if isinstance(edit, Code):
        assert number is not None
        return edit.writing(number), f"the {edit.name} code, which writes {number} in place of {edit.operand}"
    if isinstance(edit, Lever):
        layers = f"layer {edit.layers[0]}" if len(edit.layers) == 1 else f"layers {edit.layers[0]}–{edit.layers[-1]}"
        return edit.edits, f"the lever {edit.name}, at {layers} and {edit.at}"

    def read_activations(at: str, layer: Any) -> np.ndarray:
        return model.read(data.prompts, [at], [layer])[0, 0, 0].numpy()

    arm, gate_is_open = edit.plan(model, data, read_activations)
    label = f"the {edit.method} repair"
    if not gate_is_open[0]:
        return (), f"{label}, which stays off for this prompt"
    outside_help = REPAIRS[edit.method].outside_help
    return arm, f"{label}: {outside_help}" if outside_help else label


def _steps_table(steps: _AnswerSteps, edited_logits: torch.Tensor, text_of: TokenText) -> pd.DataFrame:
    """Returns a row for each step, with the right token and the likeliest one, clean and edited."""
    rows = [
        {
            "step": step,
            "right": text_of(right_token),
            "wrote": text_of(steps.clean_tokens[step]),
            "wrong": steps.clean_tokens[step] != right_token,
            "edited": text_of(int(edited_logits[step].argmax())),
            "formula": steps.formula_strengths[step],
            "exact": steps.exact_strengths[step],
        }
        for step, right_token in enumerate(steps.right_tokens)
    ]
    return pd.DataFrame(rows)


def _logits_table(
    steps: _AnswerSteps, edited_logits: torch.Tensor, digit_tokens: Sequence[int] | None, text_of: TokenText
) -> pd.DataFrame:
    """Returns the clean and edited logits of the tokens that are worth showing at each step."""
    rows = []
    last_step = len(steps.right_tokens) - 1
    for step, right_token in enumerate(steps.right_tokens):
        if digit_tokens:
            candidates = list(digit_tokens) if step < last_step else []
        else:
            candidates = steps.logits[step].topk(CANDIDATES).indices.tolist()
        candidates += [right_token, steps.clean_tokens[step], int(edited_logits[step].argmax())]
        for token in dict.fromkeys(candidates):
            clean_logit = float(steps.logits[step, token])
            edited_logit = float(edited_logits[step, token])
            rows.append({"step": step, "token": text_of(token), "plain": clean_logit, "edited": edited_logit})
    return pd.DataFrame(rows)


def _attention_table(model: Model, prompt: Prompt, arm: Arm, stop: StopRule) -> pd.DataFrame:
    """Returns where the heads that an arm edits attend, in the clean run and under the arm."""
    heads = pointed(arm)
    rows = []
    for name, edits in (("plain", ()), ("edited", arm)):
        attention = TeacherForcedReading([prompt], heads, [], arm=edits).compute(model, stop)
        rows += [{"method": name} | look for look in looks(attention, heads, 0)]
    return pd.DataFrame(rows)


def _grade(predicted: Any, problem: Problem) -> str:
    if predicted is None:
        return "unparsed"
    return "right" if predicted == problem.answer else "wrong"
