"""Computes the results of `inspect` and `read`, which look at a model without starting a run."""

from typing import Any

import pandas as pd

from numlever.api.command_settings import InspectSettings
from numlever.api.result import Result
from numlever.engine import load_outline
from numlever.engine.batching import weight_bytes
from numlever.engine.identity import name_of, require_same_model
from numlever.engine.loading import differs_from_file
from numlever.engine.token_text import token_texts
from numlever.methods.probes import Probe
from numlever.model import load_model
from numlever.runs.tables import frame
from numlever.tasks import Prompt, task_of

ROWS_AT_ONCE = 4096  # `read` holds the activations of so many problems in memory.
_TOKENIZER_CHECK = {None: "not found", False: "agrees", True: "differs; the loaded tokenizer is used"}


def look_at(source: Any, tokenizer: Any, settings: InspectSettings, problem: Any, dry_run: bool) -> Result:
    """Returns the result of `inspect`: a problem's tokens and named positions, and the model's self-checks."""
    wording = settings.prompt.wording(settings.problems.seed).for_teacher_forcing()
    task = task_of(problem)
    doubts = task.doubts(wording.template or task.template, wording.prefill or "", [problem])
    if dry_run:
        hf, tokenizer, device = load_outline(source, tokenizer, settings.loading)
        checks = {"weights": f"not loaded; they would take {weight_bytes(hf) / 1e9:.2f} GB"}
    else:
        model = load_model(source, tokenizer, settings.loading)
        hf = model.hf
        tokenizer = model.tokenizer
        device = model.network.device
        checks = model.checks
    (prompt,) = wording.prompts([problem], tokenizer)
    differs = differs_from_file(tokenizer, [wording.text(problem, tokenizer)[0] + problem.written])
    checks = checks | {
        "digits": "one token each" if prompt.splits_digits else "some share a token",
        "tokenizer.json": _TOKENIZER_CHECK[differs],
    }
    tokens = _token_rows(prompt, tokenizer)
    config = hf.config.get_text_config(decoder=True)
    about = {
        "model": name_of(hf),
        "layers": config.num_hidden_layers,
        "d_model": config.hidden_size,
        "dtype": str(hf.dtype).removeprefix("torch."),
        "device": str(device),
    }
    lines = ["{model}: {layers} layers, d_model {d_model}, {dtype} on {device}".format(**about), ""]
    lines += [f"{problem} = {problem.answer}", f"{'index':>5} {'id':>7}  {'part':<7} {'text':<14} positions"]
    for token in tokens:
        line = "{index:>5} {id:>7}  {part:<7} {text!r:<14} ".format(**token) + ", ".join(token["names"])
        lines.append(line.rstrip())
    lines += ["", *(f"{name}: {outcome}" for name, outcome in checks.items()), *doubts]
    return Result(lines, about | {"tokens": tokens, "checks": checks}, {"tokens": pd.DataFrame(tokens)})


def _token_rows(prompt: Prompt, tokenizer: Any) -> list[dict[str, Any]]:
    """Returns a row for each token of a prompt and its answer, with the names of the positions that mean it."""
    ids = prompt.ids + prompt.answer_ids
    rows = []
    for index, (token, text) in enumerate(zip(ids, token_texts(tokenizer, ids), strict=True)):
        part = "prompt" if index < len(prompt) else "answer"
        rows.append({"index": index, "id": token, "text": text, "names": prompt.names(index), "part": part})
    return rows


def read_with(
    source: Any, tokenizer: Any, settings: InspectSettings, probe: Probe, problems: list[Any]
) -> pd.DataFrame:
    """Returns the result of `read`: each problem's inputs and split, and what the probe reads from it."""
    model = load_model(source, tokenizer, settings.loading)
    require_same_model(model.hf, probe.model, "probe")
    prompts = settings.prompt.wording(settings.problems.seed).prompts(problems, model.tokenizer)
    for prompt in prompts:
        prompt.index(probe.at)  # This refuses a prompt without the position, which would be read as NaN.
    site = probe.site or probe.layer
    readings = []
    for first in range(0, len(prompts), ROWS_AT_ONCE):
        activations = model.read(prompts[first : first + ROWS_AT_ONCE], [probe.at], [site])[0, 0, 0]
        readings += probe(activations)
    rows = [
        problem.inputs | {"split": problem.split, "read": reading}
        for problem, reading in zip(problems, readings, strict=True)
    ]
    return frame(rows)
