"""Times each repair. Run nothing else meanwhile.

Usage: python -m bench.repairs [--method lowrank] [--fit-steps N] [--keep DIR]
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from bench.timing import timed
from numlever import Repair
from numlever.api.arguments import settle
from numlever.engine.identity import fingerprint, require_same_model
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.plan import plan_repair
from numlever.experiments.repair.step import RepairStep
from numlever.framework.part import Part
from numlever.methods.clean_run import run_clean
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.model import load_model
from numlever.reporting.words import percent
from numlever.runs import UnitStore
from numlever.settings import DEFAULT_MODEL
from numlever.tasks.answers.rule import INTEGERS
from numlever.tasks.prompts.wording import FIRST_TOKENS

CHECKED_ROWS = 100  # So many test problems are scored under plain `generate`.
TIMED_PAIRS = 31


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.repairs", description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--method", nargs="+", default=list(REPAIRS), choices=list(REPAIRS))
    parser.add_argument("--keep", type=Path, help="copies the fits there, for `numlever repair --out` to score")
    for name in ("fit-steps", "n", "rank"):
        parser.add_argument(f"--{name}", type=int)
    for name in ("digits", "template", "wordings", "start-from", "dtype", "hardness"):
        parser.add_argument(f"--{name}")
    options = vars(parser.parse_args(arguments))
    model_name = options.pop("model")
    methods = options.pop("method")
    keep = options.pop("keep")
    request = settle("repair", None, options)
    settings = request.settings
    (part,) = plan_repair(settings, request.source)
    (step,) = part.steps
    assert isinstance(step, RepairStep)
    if step.start and methods != [step.start.method]:
        parser.error(f"--start-from needs --method {step.start.method}, and no other")
    model = load_model(model_name, None, settings.loading)
    if step.start:
        require_same_model(model.hf, step.start.model, "repair")
    for method in methods:
        with tempfile.TemporaryDirectory() as folder:
            work = Work(model, INTEGERS, FIRST_TOKENS, UnitStore(Path(folder)), fingerprint(model.hf), True)
            data = Dataset(
                request.source.task, part.problems, settings.prompt.wording(settings.problems.seed), model.tokenizer
            )
            single_method = replace(step, settings=settings.changed(method=method))
            seconds, repair = timed(_fit_and_save, work, data, part, single_method)
            print(f"{method}: {repair.size:,} numbers, fitted and saved in {seconds / 60:.1f} min", flush=True)
            if keep:
                shutil.copytree(folder, keep / "units", dirs_exist_ok=True)
            if not REPAIRS[method].calculates_outside:
                print(f"  attached, generation takes {_overhead(model.hf, data, repair):+.1%} more time")
                with repair.attach(model):
                    print(f"  accuracy under plain generate {percent(_accuracy(work, data))}", flush=True)


def _fit_and_save(work: Work, data: Dataset, part: Part, step: RepairStep) -> Repair:
    """Fits one repair with its gate and saves it. It works as `numlever repair` does, which can reuse the units."""
    clean_run = run_clean(work, data, part.clean_positions(data), range(work.model.n_layers), with_test=False)
    validation = Sweep(work, data, "val", part.search_rows)
    result, _ = step.fit(step.training_data(work, clean_run, validation))
    if not result.saved:
        raise SystemExit(" ".join(note["text"] for note in result.tables["notes"]))
    (repair,) = result.saved.values()
    repair.save(work.store.folder / "repair.safetensors")
    return repair


def _generate(hf: Any, data: Dataset, rows: list[int], **options: Any) -> list[list[int]]:
    """Returns the new tokens of greedy generation, for rows whose prompts have one length."""
    ids = torch.tensor([data.prompts[row].ids for row in rows], device=hf.device)
    options = {"do_sample": False, "pad_token_id": data.tokenizer.eos_token_id, **options}
    return hf.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[:, ids.shape[1] :].tolist()


def _overhead(hf: Any, data: Dataset, repair: Repair) -> float:
    """Returns the share of extra time that generating one test answer takes under the repair.

    It is the median over pairs of runs without and with the repair.
    """
    rows = data.rows("test", 1)

    def seconds() -> float:
        return timed(lambda: _generate(hf, data, rows, min_new_tokens=8, max_new_tokens=8))[0]

    ratios = []
    for _ in range(TIMED_PAIRS):
        clean_seconds = seconds()
        with repair.attach(hf):
            ratios.append(seconds() / clean_seconds)
    return statistics.median(ratios) - 1


def _accuracy(work: Work, data: Dataset) -> Estimate:
    """Returns the accuracy of the transformers model's `generate` on some test problems."""

    def prompt_length(row: int) -> int:
        return len(data.prompts[row])

    is_right = []
    for _, group in itertools.groupby(sorted(data.rows("test", CHECKED_ROWS), key=prompt_length), key=prompt_length):
        rows = list(group)
        max_tokens = max(len(data.prompts[row].answer_ids) for row in rows) + 2
        for row, tokens in zip(rows, _generate(work.model.hf, data, rows, max_new_tokens=max_tokens), strict=True):
            end = next((count for count in range(1, max_tokens) if work.stop.done(tokens[:count])), max_tokens)
            is_right.append(work.answer(tokens[:end]) == data.answers[row])
    return rate(is_right)


if __name__ == "__main__":
    main()
