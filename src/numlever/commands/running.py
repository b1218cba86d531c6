"""Takes a command from its settings to a finished run folder."""

import platform
import re
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from numlever.commands.result import Result
from numlever.experiments import probing, steering
from numlever.experiments.cost import Estimator
from numlever.experiments.evaluation import evaluate
from numlever.experiments.lab import Lab
from numlever.experiments.patching import grid_positions, patch
from numlever.experiments.probing.targets import function_values
from numlever.experiments.schedule import schedule
from numlever.experiments.steering.resizing import window_widths
from numlever.experiments.work import Work
from numlever.model import Model, load_model, load_outline
from numlever.model.identity import describe, is_opaque
from numlever.model.loading import differs_from_file
from numlever.model.model import check_layers
from numlever.problems import SPLITS, Problem
from numlever.progress import duration
from numlever.prompts import Wording
from numlever.reporting.findings import findings
from numlever.reporting.page import write_report
from numlever.runs import Run, digest
from numlever.settings import Settings, settings_of
from numlever.version import __version__

LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy")
# These say where the model and problems come from. What they turn out to be is compared instead.
_ROUTES = ("data", "device", "dtype", "revision", "trust_remote_code")


class Job:
    def __init__(
        self,
        command: str,
        settings: Settings,
        given: list[Problem] | None,
        function: tuple[str, Callable[[Problem], Any], str] | None,
    ) -> None:
        self.command, self.settings = command, settings
        self.parts = schedule(command, settings, given)
        self.target: tuple[str, list[Any], str] | None = None
        if function:
            name, call, kind = function
            self.target = name, function_values(self.parts[0].problems, call, kind), kind

    def run(
        self, source: Any, tokenizer: Any, out: str | Path | None, progress: bool, say: Callable[[str], None]
    ) -> Result:
        model = load_model(source, tokenizer, self.settings)
        model.fit_batch(self._check(model.n_layers, model.tokenizer))
        record = self._record(model)
        name = re.sub(r"[^\w.-]", "_", Path(record["model"]["name"]).name)
        folder = Path(out or Path("runs") / f"{self.command}-{name}-{digest(record['identity'])[:6]}")
        said: set[str] = set()
        with Run.open(folder, record) as run:
            model.batch = run.results.record["batch"]
            stop = model.stop_rule(self.settings.max_tokens)
            work = Work(model, stop, run.units, record["model"]["fingerprint"], quiet=not progress)
            for part in self.parts:
                lab = Lab(work, run.results, part.settings, part.problems, say, part.prefix)
                if part is self.parts[0]:
                    _note_doubts(lab)
                elif _sizes(part.problems) != _sizes(self.parts[0].problems):
                    _note_own_problems(lab, part.steps[0])
                # Planned ahead, so that one pass gives the answers and all the states.
                lab.also_read(probing.positions_with_answers(lab) if "probe" in part.steps else [])
                lab.also_read(["last"] if "steer" in part.steps else [])
                for step in part.steps:
                    self._step(lab, step)
                    for finding in findings(run.results):
                        if finding not in said:
                            said.add(finding)
                            say(finding)
            if record["versions"] != run.results.record["versions"]:
                run.amend(resumed_with=record["versions"])
            if work.batches - {model.batch}:
                run.amend(smallest_batch=min(work.batches))
            run.results.save()
            write_report(run.results, folder / "report.html")
        return Result.load(folder)

    def estimate(self, source: Any, tokenizer: Any) -> Result:
        estimator = Estimator(*load_outline(source, tokenizer, self.settings))
        longest = self._check(estimator.n_layers, estimator.tokenizer)
        steps = [step for part in self.parts for step in estimator.steps(part)]
        totals = {
            "seconds": sum(step.seconds for step in steps),
            "memory_bytes": estimator.memory_bytes(longest),
            "disk_bytes": sum(step.disk_bytes for step in steps),
        }
        lines = [f"{'step':<28}{'rows':>8}{'cells':>8}{'time':>10}{'disk':>10}"]
        lines += [
            f"{s.step:<28}{s.rows:>8,}{s.cells:>8,}{duration(s.seconds):>10}{s.disk_bytes / 1e9:>7.2f} GB"
            for s in steps
        ]
        lines.append(
            f"Estimate, with nothing stored: about {duration(totals['seconds'])}, "
            f"at most {totals['memory_bytes'] / 1e9:.1f} GB of memory and {totals['disk_bytes'] / 1e9:.2f} GB of disk. "
            "Nothing was run or written."
        )
        return Result(lines, totals, {"work": pd.DataFrame(map(asdict, steps))})

    def _check(self, n_layers: int, tokenizer: Any) -> int:
        """Finds mistakes in layers, prompts and positions before a folder is made.

        Returns about the most tokens in a prompt and its answer.
        """
        longest = 0
        check_layers(self.settings.layers or (), n_layers)
        window_widths(self.settings.window, self.settings.size, self.settings.layers or range(n_layers))
        for part in self.parts:
            shapes = {(len(str(p.a)), len(str(p.b)), p.op, len(p.question or "")): p for p in part.problems}
            prompts = Wording.of(part.settings).prompts(list(shapes.values()), tokenizer)
            if "patch" in part.steps:
                grid_positions(part.settings.at, prompts)
            if "probe" in part.steps:
                for prompt, name in product(prompts, probing.all_positions(part.settings, prompts)):
                    prompt.index(name)
            longest = max(longest, *(len(prompt) + len(prompt.answer_ids) for prompt in prompts))
        return longest

    def _step(self, lab: Lab, step: str) -> None:
        if self.target:
            probing.probe_function(lab, *self.target)
        else:
            {"eval": evaluate, "probe": probing.probe, "patch": patch, "steer": steering.steer}[step](lab)

    def _record(self, model: Model) -> dict[str, Any]:
        about = describe(model.network.hf) | {"layers": model.n_layers, "d_model": model.d_model}
        about["revision"] = model.revision
        dtype = str(model.dtype).removeprefix("torch.")
        settings = {name: getattr(self.settings, name) for name in settings_of(self.command)}
        if self.target:
            settings |= {"target": [self.target[0]], "kind": self.target[2]}
        problems = self.parts[0].problems
        identity = {"command": self.command, "model": about["name"], "dtype": dtype}
        identity["device"] = model.network.device.type
        identity |= {name: value for name, value in settings.items() if name not in _ROUTES}
        identity |= {
            "hash of problems": digest([asdict(problem) for problem in problems], self.target),
            "hash of weights": about["fingerprint"],
        }
        return {
            "command": self.command,
            "model": about,
            "dtype": dtype,
            "device": str(model.network.device),
            "batch": model.batch,
            "threads": torch.get_num_threads(),
            "checks": model.checks,
            "problems": _sizes(problems),
            "parts": [{"steps": part.steps, "prefix": part.prefix, **_sizes(part.problems)} for part in self.parts],
            "settings": settings,
            "versions": {"numlever": __version__, "python": platform.python_version()}
            | {name: version(name) for name in LIBRARIES},
            "identity": identity,
        }


def _sizes(problems: list[Problem]) -> dict[str, Any]:
    return {
        "ops": sorted({problem.op for problem in problems}),
        "digits": sorted({problem.digits for problem in problems}),
        **{split: sum(problem.split == split for problem in problems) for split in SPLITS},
    }


def _note_own_problems(lab: Lab, step: str) -> None:
    """Says so when a later part of a study does not use the problems in the report's heading."""
    topic = "resize" if step == "steer" and steering.directions_of(lab.settings)[1] else step
    lead = {"eval": "Evaluation", "patch": "Patching", "resize": "Magnitude steering", "steer": "Steering to fix"}
    lengths = ", ".join(map(str, _sizes(lab.problems)["digits"]))
    lab.note(topic, f"{lead[topic]} draws on its own {len(lab.problems):,} problems, of {lengths} digits.")


def _note_doubts(lab: Lab) -> None:
    model = lab.model
    if model.checks["engine"].startswith("plain"):
        lab.note("model", f"The engine is {model.checks['engine']}.")
    if is_opaque(model.network.hf):
        lab.note("model", "The model has hooks of its own or offloaded weights, so no stored work is reused.")
    if cut := sum(len(prompt.answer_ids) >= lab.settings.max_tokens for prompt in lab.prompts):
        lab.note("eval", f"{cut:,} right answers cannot be written and ended within the limit. Raise --max-tokens.")
    texts = [lab.wording.text(problem, model.tokenizer)[0] + str(problem.answer) for problem in lab.problems[:100]]
    if differs_from_file(model.tokenizer, texts):
        lab.note("model", "The loaded tokenizer, which is used, splits these prompts unlike its tokenizer.json.")
