"""Takes a command from its settings to a finished run folder."""

import re
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from numlever.api.arguments import Request
from numlever.api.dry_run import estimate_of_run
from numlever.api.hosting import Host, hosted
from numlever.api.model_limits import check_context, check_sizes
from numlever.api.narrator import Narrator
from numlever.api.record import hash_of_code, make_record
from numlever.api.reports import why_undrawn, write_report
from numlever.api.result import Result
from numlever.engine import load_outline
from numlever.engine.attaching import attachments_of
from numlever.engine.identity import is_opaque
from numlever.engine.loading import differs_from_file
from numlever.experiments.eval.metrics import EvalMetrics
from numlever.experiments.registry import experiment_named
from numlever.framework.costs import Machine
from numlever.framework.replies import answered_elsewhere, cut_off
from numlever.framework.result import ExperimentResult
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.runs import Run, RunResults, UnitStore, digest
from numlever.runs.identity import model_identity


@dataclass(frozen=True)
class Prepared:
    """A command that has been checked against its model, and only needs a folder to run in."""

    host: Host
    datasets: list[Dataset]  # one for each part
    max_tokens: int
    about_model: dict[str, Any]  # see `model_identity`
    record: dict[str, Any]  # run.json


def usual_folder(record: dict[str, Any], *more: Any) -> Path:
    """Names a folder after the run, and after `more`, so that another run gets another folder."""
    model_name = re.sub(r"[^\w.-]", "_", Path(record["model"]["name"]).name)
    code = digest(record["identity"], record["functions"], more)[:6]
    return Path("runs") / f"{record['command']}-{model_name}-{code}"


class Command:
    """One command for one model. Mistakes that need no model are found on making it."""

    def __init__(self, request: Request, revision: str | None) -> None:
        self.settings = request.settings.changed(revision=revision)
        self.request = replace(request, settings=self.settings)
        source = replace(request.source, remarks=[])  # the runs of a series each collect their own
        self.parts = experiment_named(request.command).parts(self.settings, source)
        problems = [problem for part in self.parts for problem in part.problems]
        self.rule = self.settings.prompt.rule(source.task, problems)
        doubts = source.task.doubts(self.settings.prompt.template, self.settings.prompt.prefill or "", problems)
        self.remarks = request.skipped + source.remarks + doubts

    def estimate(self, source: Any, tokenizer: Any) -> Result:
        hf, tokenizer, device = load_outline(source, tokenizer, self.settings.loading)
        datasets, limit = self._datasets(hf, tokenizer)
        talk = 0 if self.settings.prompt.answer != "final" else limit // (16 if self.settings.prompt.prefill else 4)
        assumed = [f"A reply is taken to have {talk:,} tokens beside its answer, and may have {limit:,}."] * bool(talk)
        machine = Machine(hf, device, talk)
        costs = [cost for part, data in zip(self.parts, datasets, strict=True) for cost in part.costs(machine, data)]
        return estimate_of_run(costs, machine.memory_bytes, self.remarks + assumed)

    def run(self, source: Any, tokenizer: Any, out: str | Path | None, progress: bool, narrator: Narrator) -> Result:
        with hosted(source, tokenizer, self.settings) as host:
            prepared = self.prepare(host)
            return self.run_in(Path(out or usual_folder(prepared.record)), prepared, progress, narrator)

    def prepare(self, host: Host) -> Prepared:
        """Finds the mistakes that need the model, and works out which run this is. It writes nothing."""
        model = host.model
        for part in self.parts:
            for step in part.steps:
                step.check_weights(model)
        datasets, limit = self._datasets(model.hf, model.tokenizer)
        request = replace(self.request, settings=self.settings.changed(max_tokens=limit))
        about_model = model_identity(model)
        record = make_record(request, self.parts, model, about_model, host.device)
        return Prepared(host, datasets, limit, about_model, record)

    @torch.inference_mode(False)  # some steps need gradients, whatever mode the caller is in
    def run_in(self, folder: Path, prepared: Prepared, progress: bool, narrator: Narrator) -> Result:
        record = prepared.record
        code = hash_of_code(self.request)
        with Run.open(folder, record) as run:
            if run.is_final(code):
                results = RunResults.load(folder)
                narrator.tell(results)
            else:
                results = run.results
                batch = results.record["batch"]
                work = self._work(prepared, batch, run.units, progress)
                self._fill(results, work, prepared.datasets, narrator)
                results.record["functions"] = record["functions"]
                if record["versions"] != results.record["versions"]:
                    results.record["resumed_with"] = record["versions"]
                if work.batches - {batch}:
                    results.record["smallest_batch"] = min(work.batches | {batch})
                run.finish(code)
            write_report(results, folder / "report.html")
        result = Result.load(folder)
        undrawn = why_undrawn(folder)
        return replace(result, report=None, in_short=result.in_short + undrawn) if undrawn else result

    def _work(self, prepared: Prepared, batch: int, units: UnitStore, progress: bool) -> Work:
        host, limit = prepared.host, prepared.max_tokens
        model = copy(host.model)  # other runs share the host's model, and have batch sizes of their own
        model.batch = batch
        elsewhere = partial(host.cluster.map, batch=batch, stop=(limit, self.rule.ending)) if host.cluster else None
        return Work(model, self.rule, limit, units, digest(prepared.about_model), not progress, elsewhere, host.device)

    def _datasets(self, hf: Any, tokenizer: Any) -> tuple[list[Dataset], int]:
        """Each part's, checked before a folder is made; and the token limit."""
        task, wording = self.request.source.task, self.settings.prompt.wording(self.settings.problems.seed)
        check_sizes(hf, self.settings)
        if any(part.teacher_forces(Dataset(task, part.problems[:1], wording, tokenizer)) for part in self.parts):
            wording = wording.for_teacher_forcing()
        datasets = [Dataset(task, part.problems, wording, tokenizer) for part in self.parts]
        prompts = (prompt for data in datasets for prompt in data.prompts)
        limit = self.settings.prompt.token_limit(wording, tokenizer, hf, prompts)
        for part, data in zip(self.parts, datasets, strict=True):
            check_context(hf, data, limit if part.generates else 1)
            part.check(hf, data)
        return datasets, limit

    def _fill(self, results: RunResults, work: Work, datasets: list[Dataset], narrator: Narrator) -> None:
        """Runs the parts, and says each finding as soon as it is known."""

        def keep(found: ExperimentResult, prefix: str = "") -> None:
            results.summary |= {prefix + name: figure for name, figure in found.summary.items()}
            for name, rows in found.tables.items():
                results.add_rows(prefix + name, rows)
            for path, fitted in found.saved.items():
                folder, name = path.split("/")
                results.add_fitted(f"{folder}/{prefix}{name}.safetensors", fitted)
            narrator.tell(results)

        first = self.parts[0]
        keep(self._doubts(work, datasets[0]))
        if first.teacher_forces(datasets[0]) and not first.needs_clean_run:
            keep(answered_elsewhere(work, datasets[0]))
        for part, data in zip(self.parts, datasets, strict=True):
            keep(
                ExperimentResult(tables={"notes": [{"topic": topic, "text": text} for topic, text in part.notes]}),
                part.prefix,
            )
            for found in part.run(work, data, narrator.early, explores=f"{part.prefix}tokens" not in results.tables):
                keep(found, part.prefix)
            if part is first or part.problems != first.problems:
                keep(cut_off(work, data, "" if part is first else f" for {part.steps[0].command}"), part.prefix)
        if work.clean_answers.disagreement.n:
            keep(ExperimentResult(EvalMetrics(disagreement=work.clean_answers.disagreement).entries()))

    def _doubts(self, work: Work, data: Dataset) -> ExperimentResult:
        """What a reader of the figures must be told about the model and the problems."""
        found, model = ExperimentResult(), work.model
        for remark in self.remarks:
            found.note("data", remark)
        if (
            (chat := data.wording.frame(model.tokenizer))
            and chat.lead
            and data.wording != self.settings.prompt.wording(self.settings.problems.seed)
        ):
            found.note("prompt", f"Each reply is begun with {chat.lead!r}, so that its answer can follow at once.")
        if model.checks["engine"].startswith("plain"):
            found.note("model", f"The engine is {model.checks['engine']}.")
        if attachments_of(model.network.blocks):
            found.note("model", "An edit is attached to the model, and acts in every figure, the plain answers too.")
        elif is_opaque(model.hf):
            found.note("model", "The model has hooks of its own or offloaded weights, so no stored work is reused.")
        if cut := sum(len(prompt.answer_ids) >= work.max_tokens for prompt in data.prompts):
            found.note(
                "eval", f"{cut:,} right answers cannot be written and ended within the limit. Raise --max-tokens."
            )
        texts = [data.wording.text(problem, model.tokenizer)[0] + problem.written for problem in data.problems[:100]]
        if differs_from_file(model.tokenizer, texts):
            found.note("model", "The loaded tokenizer, which is used, splits these prompts unlike its tokenizer.json.")
        return found
