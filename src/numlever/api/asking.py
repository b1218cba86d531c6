"""One problem, step by step, plain and edited."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from numlever.api.command_settings import InspectSettings
from numlever.api.result import Result
from numlever.engine import Arm, writing_tokens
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
from numlever.methods.teacher_forcing import Watch, looks, pointed
from numlever.model import Model
from numlever.reporting.bars import look_lines, step_lines
from numlever.tasks import ARITHMETIC, Problem, Prompt

CANDIDATES = 10
MARGIN = 1.25  # the oracle's default strength, as a multiple of the least that flips every wrong step


def ask_model(
    model: Model,
    settings: InspectSettings,
    problem: Problem,
    edit: Lever | Repair | Code | None,
    strength: float | None,
    number: int | None,
) -> Result:
    """The answers are generated freely. The steps are teacher-forced, so that each has a right token."""
    wording, rule = (
        settings.prompt.wording(settings.problems.seed).for_teacher_forcing(),
        settings.prompt.rule(ARITHMETIC, [problem]),
    )
    data = Dataset(ARITHMETIC, [problem], wording, model.tokenizer)
    decode = Continuations(model.tokenizer).text
    stop = model.stop_rule(settings.prompt.token_limit(wording, model.tokenizer, model.hf, data.prompts), rule.ending)
    (prompt,), remarks = (
        data.prompts,
        ARITHMETIC.doubts(wording.template or "question", wording.prefill or "", [problem]),
    )
    outputs = _final_outputs(model, prompt, ())
    plain = model.unembed(outputs)
    right, wrote = [*prompt.answer_ids, int(plain[-1].argmax())], plain.argmax(dim=1).tolist()
    if not stop.done(right) or rule.parse(stop.text(right), True, prompt.inputs) != problem.answer:
        closing = [model.tokenizer("\n", add_special_tokens=False)["input_ids"][-1], *stop.closing]
        right[-1] = next((token for token in closing if stop.done([*right[:-1], token])), closing[0])
    wrong = [step for step, token in enumerate(right) if wrote[step] != token]
    formula, exact = np.full((2, len(right)), np.nan)
    if wrong:
        formula[wrong], exact[wrong] = flip_strengths(model, outputs[wrong], [right[step] for step in wrong])

    if edit is None:
        strength = float(f"{MARGIN * np.nanmax(exact, initial=0):.2g}") if strength is None else strength
        arm: Arm = (writing_tokens(model, [right], strength),)
        label = f"the oracle at strength {strength:g}, which is told the answer"
    else:
        arm, label = _arm_of(model, edit, data, number)
    edited = model.unembed(_final_outputs(model, prompt, arm))
    digits, steps, logits = data.digit_tokens, [], []
    for step, token in enumerate(right):
        own = {"step": step, "right": decode([token]), "wrote": decode([wrote[step]]), "wrong": step in wrong}
        steps.append(
            own | {"edited": decode([int(edited[step].argmax())]), "formula": formula[step], "exact": exact[step]}
        )
        usual = (digits if step < len(right) - 1 else []) if digits else plain[step].topk(CANDIDATES).indices.tolist()
        for shown in dict.fromkeys([*usual, token, wrote[step], int(edited[step].argmax())]):
            values = {"plain": float(plain[step, shown]), "edited": float(edited[step, shown])}
            logits.append({"step": step, "token": decode([shown]), **values})
    tables = {"steps": pd.DataFrame(steps), "logits": pd.DataFrame(logits)}

    summary: dict[str, Any] = {"problem": str(problem), "answer": problem.answer, "edit": label}
    lines = [
        f"{problem} = {problem.answer}",
        f"Prompt: {model.tokenizer.decode(list(prompt.ids))!r}",
        f"Edit: {label}",
        "",
    ]
    lines += step_lines(tables["steps"], tables["logits"])
    if heads := pointed(arm):
        seen = {
            name: Watch([prompt], heads, [], arm=own).compute(model, stop)
            for name, own in (("plain", ()), ("edited", arm))
        }
        tables["looks"] = pd.DataFrame(
            {"method": name} | row for name, own in seen.items() for row in looks(own, heads, 0)
        )
        lines += look_lines(tables["looks"], prompt, [decode([token]) for token in prompt.ids + prompt.answer_ids])
    for name, padded in zip(("plain", "edited"), model.decode([prompt], [(), arm], stop).tokens[:, 0], strict=True):
        tokens = padded[padded >= 0].tolist()
        value = rule.parse(prompt.thought + stop.text(tokens), stop.done(tokens), prompt.inputs)
        summary[name] = {"text": stop.text(tokens), "predicted": value, "correct": value == problem.answer}
        verdict = "unparsed" if value is None else "right" if value == problem.answer else "wrong"
        lines.append(f"{name.capitalize() + ' answer:':<15}{stop.text(tokens)!r} ({verdict})")
        if value is None and not stop.done(tokens):
            reason = why_more_tokens_fail(stop, rule, tokens, str(problem.answer))
            advice = f"More would not help, as it is among replies that {reason}." if reason else "Raise --max-tokens."
            remarks.append(f"The limit of {stop.max_tokens:,} tokens cut off the {name} answer. {advice}")
        if name == "plain" and not begins_with_answer(stop, prompt, tokens, value):
            remarks.append("The reply does not begin with its answer, where the steps above put it. Try --prefill.")
    summary["steps"] = tables["steps"].astype(object).where(tables["steps"].notna(), None).to_dict("records")
    return Result(lines + remarks, summary, tables)


def _final_outputs(model: Model, prompt: Prompt, arm: Arm) -> torch.Tensor:
    return model.read([prompt], step_positions([prompt]), [model.n_layers - 1], [arm])[0, 0, :, 0]


def _arm_of(model: Model, edit: Lever | Repair | Code, data: Dataset, number: int | None) -> tuple[Arm, str]:
    require_same_model(model.hf, edit.model, type(edit).__name__.lower())
    if isinstance(edit, Code):
        return edit.writing(number), f"the {edit.name} code, which writes {number} in place of {edit.operand}"
    if isinstance(edit, Lever):
        layers = f"layer {edit.layers[0]}" if len(edit.layers) == 1 else f"layers {edit.layers[0]}–{edit.layers[-1]}"
        return edit.edits, f"the lever {edit.name}, at {layers} and {edit.at}"
    arm, on = edit.plan(model, data, lambda at, layer: model.read(data.prompts, [at], [layer])[0, 0, 0].numpy())
    if not on[0]:
        return (), f"the {edit.method} repair, which stays off for this prompt"
    outside_help = REPAIRS[edit.method].outside_help
    return arm, f"the {edit.method} repair" + (f": {outside_help}" if outside_help else "")
