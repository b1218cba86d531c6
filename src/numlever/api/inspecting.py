"""The functions that look at a model without starting a run."""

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
from numlever.tasks import task_of

ROWS_AT_ONCE = 4096


def look_at(source: Any, tokenizer: Any, settings: InspectSettings, problem: Any, dry_run: bool) -> Result:
    wording, task = settings.prompt.wording(settings.problems.seed).for_teacher_forcing(), task_of(problem)
    doubts = task.doubts(wording.template or task.template, wording.prefill or "", [problem])
    if dry_run:
        hf, tokenizer, device = load_outline(source, tokenizer, settings.loading)
        checks = {"weights": f"not loaded; they would take {weight_bytes(hf) / 1e9:.2f} GB"}
    else:
        model = load_model(source, tokenizer, settings.loading)
        hf, tokenizer, device, checks = model.hf, model.tokenizer, model.network.device, model.checks
    (prompt,) = wording.prompts([problem], tokenizer)
    differs = differs_from_file(tokenizer, [wording.text(problem, tokenizer)[0] + problem.written])
    checks = checks | {
        "digits": "one token each" if prompt.splits_digits else "some share a token",
        "tokenizer.json": {None: "not found", False: "agrees", True: "differs; the loaded tokenizer is used"}[differs],
    }
    ids = prompt.ids + prompt.answer_ids
    tokens: list[dict[str, Any]] = [
        {"index": index, "id": token, "text": text, "names": prompt.names(index)}
        | {"part": "prompt" if index < len(prompt) else "answer"}
        for index, (token, text) in enumerate(zip(ids, token_texts(tokenizer, ids), strict=True))
    ]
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
    lines += [
        f"{t['index']:>5} {t['id']:>7}  {t['part']:<7} {t['text']!r:<14} {', '.join(t['names'])}".rstrip()
        for t in tokens
    ]
    lines += ["", *(f"{name}: {outcome}" for name, outcome in checks.items()), *doubts]
    return Result(lines, about | {"tokens": tokens, "checks": checks}, {"tokens": pd.DataFrame(tokens)})


def read_with(
    source: Any, tokenizer: Any, settings: InspectSettings, probe: Probe, problems: list[Any]
) -> pd.DataFrame:
    model = load_model(source, tokenizer, settings.loading)
    require_same_model(model.hf, probe.model, "probe")
    prompts = settings.prompt.wording(settings.problems.seed).prompts(problems, model.tokenizer)
    for prompt in prompts:
        prompt.index(probe.at)  # a missing answer step would be read as NaN
    values, site = [], probe.site or probe.layer
    for first in range(0, len(prompts), ROWS_AT_ONCE):
        values += probe(model.read(prompts[first : first + ROWS_AT_ONCE], [probe.at], [site])[0, 0, 0])
    return frame([p.inputs | {"split": p.split, "read": value} for p, value in zip(problems, values, strict=True)])
