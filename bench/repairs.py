"""Times each repair, and fits a PEFT LoRA of the same size for the same time. Run nothing else meanwhile.

Usage: python -m bench.repairs [--method lowrank] [--fit-steps N]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import peft
import torch

import numlever
from bench.timing import timed
from numlever import Repair
from numlever.experiments import repairing
from numlever.experiments.lab import Lab
from numlever.experiments.repairing.descent import BATCH, WARM_UP
from numlever.experiments.repairing.material import training_batch
from numlever.experiments.schedule import schedule
from numlever.experiments.steering.directions import closing_token
from numlever.experiments.work import Work
from numlever.model import Model, load_model
from numlever.model.gradients import answer_loss
from numlever.model.identity import describe
from numlever.reporting.words import percent
from numlever.runs import Results, UnitStore
from numlever.settings import DEFAULT_MODEL, METHODS, Settings

LORA_RATE = 1e-3
LORA_TARGETS = ["q_proj", "v_proj"]  # PEFT's own choice for Llama


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.repairs", description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--method", nargs="+", default=METHODS, choices=METHODS)
    for name in ("fit-steps", "n", "digits", "rank"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--template")
    options = vars(parser.parse_args(arguments))
    name, methods, settings = options.pop("model"), options.pop("method"), Settings(**options)
    model = load_model(name, None, settings)
    for method in methods:
        with tempfile.TemporaryDirectory() as folder:
            lab = _lab(model, settings, Path(folder))
            seconds, repair = timed(_fit_and_save, lab, method)
            print(f"{method}: {repair.size:,} numbers, fitted and saved in {seconds / 60:.1f} min", flush=True)
            if method != "calculator":
                print(f"  attached, generation takes {_overhead(lab, repair):+.1%} more time")
                with repair.attach(model.network.hf):
                    print(f"  accuracy under plain generate {_accuracy(lab, model.network.hf):.1%}", flush=True)
            if method == "lowrank":
                _compare_lora(lab, load_model(name, None, settings), repair.size, seconds)


def _lab(model: Model, settings: Settings, folder: Path) -> Lab:
    results = Results(folder, {"model": describe(model.network.hf) | {"layers": model.n_layers}})
    work = Work(model, model.stop_rule(), UnitStore(folder), "bench", quiet=True)
    return Lab(work, results, settings, schedule("repair", settings, None)[0].problems, print, generated=True)


def _fit_and_save(lab: Lab, method: str) -> Repair:
    """From a loaded model with nothing stored to the saved file, the gate included."""
    repair = repairing.fit(repairing.fitting_lab(lab), method)
    repair.save(lab.results.folder / "repair.safetensors")
    return repair


def _generate(lab: Lab, hf: Any, rows: list[int], **options: Any) -> list[list[int]]:
    ids = torch.tensor([lab.prompts[row].ids for row in rows], device=hf.device)
    options = {"do_sample": False, "pad_token_id": lab.model.tokenizer.eos_token_id, **options}
    return hf.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[:, ids.shape[1] :].tolist()


def _overhead(lab: Lab, repair: Repair) -> float:
    """The median over alternating pairs, for one prompt on which the gate is on."""
    hf, ratios = lab.model.network.hf, []
    for _ in range(15):
        pair = []
        for edits in (nullcontext(), repair.attach(hf)):
            with edits:
                pair.append(
                    timed(lambda: _generate(lab, hf, lab.rows("test", 1), min_new_tokens=8, max_new_tokens=8))[0]
                )
        ratios.append(pair[1] / pair[0])
    return statistics.median(ratios) - 1


def _accuracy(lab: Lab, hf: Any) -> float:
    stop, right = lab.work.stop, 0
    rows = sorted(lab.rows("test"), key=lambda row: len(lab.prompts[row]))
    for _, group in itertools.groupby(rows, key=lambda row: len(lab.prompts[row])):
        own = list(group)
        for block in (own[first : first + 100] for first in range(0, len(own), 100)):
            room = max(len(lab.prompts[row].answer_ids) for row in block) + 2
            for row, tokens in zip(block, _generate(lab, hf, block, max_new_tokens=room), strict=True):
                end = next((k for k in range(1, room) if stop.done(tokens[:k])), room)
                right += stop.answer(tokens[:end]) == lab.problems[row].answer
    return right / len(rows)


def _compare_lora(lab: Lab, fresh: Model, size: int, seconds: float) -> None:
    """The same problems, loss, batch and shape of schedule. It is always on: it has no gate."""
    hf, closing = fresh.network.hf, closing_token(repairing.fitting_lab(lab))
    each_rank = sum(sum(m.weight.shape) for name, m in hf.named_modules() if name.rpartition(".")[2] in LORA_TARGETS)
    rank = max(round(size / each_rank), 1)
    torch.manual_seed(0)
    adapted = peft.get_peft_model(hf, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=LORA_TARGETS))
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer, began = torch.optim.Adam(weights), time.perf_counter()
    for step in itertools.count():
        if (spent := (time.perf_counter() - began) / seconds) >= 1:
            break
        prompts = lab.wording.prompts(training_batch(lab, BATCH, f"lowrank {step}"), fresh.tokenizer)
        optimizer.param_groups[0]["lr"] = LORA_RATE * min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP))
        optimizer.zero_grad()
        answer_loss(fresh, [replace(p, answer_ids=(*p.answer_ids, closing)) for p in prompts], ()).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
    test = [lab.problems[row] for row in lab.rows("test")]
    with tempfile.TemporaryDirectory() as folder:
        options = {"tokenizer": fresh.tokenizer, "template": lab.settings.template, "out": folder, "progress": False}
        accuracy = numlever.eval(adapted, test, **options).summary["eval.accuracy"]
    print(
        f"LoRA of rank {rank}: {sum(w.numel() for w in weights):,} numbers, {step} steps, accuracy {percent(accuracy)}"
    )


if __name__ == "__main__":
    main()
