"""Takes a command from its settings to a finished run folder."""

import re
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from numlever.api.arguments import Request
from numlever.api.caveats import caveats
from numlever.api.dry_run import estimate_of_run
from numlever.api.hosting import Host, hosted
from numlever.api.model_limits import check_context, check_sizes
from numlever.api.narrator import Narrator
from numlever.api.record import hash_of_code, make_record
from numlever.api.reports import why_undrawn, write_report
from numlever.api.result import Result
from numlever.engine import load_outline
from numlever.experiments.registry import all_experiments, experiment_named
from numlever.framework.costs import Machine
from numlever.framework.part import Part
from numlever.framework.replies import answered_elsewhere, cut_off
from numlever.framework.result import ExperimentResult
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.runs import Run, RunResults, UnitStore, digest
from numlever.runs.identity import model_identity
from numlever.settings import PromptSettings
from numlever.tasks import AnswerRule, Task, Wording
from numlever.tasks.prompts.wording import FIRST_TOKENS


@dataclass(frozen=True)
class Prepared:
    """A command that has been checked against its model, and only needs a folder to run in."""

    host: Host
    datasets: list[Dataset]  # There is one for each part.
    max_tokens: int
    about_model: dict[str, Any]  # As `model_identity` returns it.
    record: dict[str, Any]  # The contents of run.json.


def usual_folder(record: dict[str, Any], *more: Any) -> Path:
    """Names a folder after the run, and after `more`, so that another run gets another folder."""
    model_name = re.sub(r"[^\w.-]", "_", Path(record["model"]["name"]).name)
    code = digest(record["identity"], record["functions"], more)[:6]
    return Path("runs") / f"{record['command']}-{model_name}-{code}"


def _with_long_answers(data: Dataset) -> Dataset:
    """Returns the problems whose answers may not fit the usual token limit, so that no others need be tokenised."""
    return data.of([problem for problem in data.problems if len(problem.written.encode()) > FIRST_TOKENS // 2])


class Command:
    """One run of one experiment on one model. The mistakes that show without a model are refused on making it."""

    def __init__(self, request: Request, revision: str | None) -> None:
        self.settings = request.settings.changed(revision=revision)
        self.request = replace(request, settings=self.settings)
        source = replace(request.source, remarks=[])  # Each run of a series collects its remarks apart.
        self.parts = experiment_named(request.command).parts(self.settings, source)
        self.remarks = request.skipped + source.remarks
        self.rules: dict[Task, AnswerRule] = {}
        for task in dict.fromkeys(map(self._task_of, self.parts)):
            parts = [part for part in self.parts if self._task_of(part) is task]
            problems = [problem for part in parts for problem in part.problems]
            prompt = self._prompt_of(parts[0])
            self.rules[task] = prompt.rule(task, problems)
            self.remarks += task.doubts(prompt.template or task.template, prompt.prefill or "", problems)

    def _task_of(self, part: Part) -> Task:
        return part.task or self.request.source.task

    def _prompt_of(self, part: Part) -> PromptSettings:
        return part.prompt or self.settings.prompt

    def _wording_of(self, part: Part) -> Wording:
        return self._prompt_of(part).wording(self.settings.problems.seed)

    def estimate(self, source: Any, tokenizer: Any) -> Result:
        """Returns the result of a dry run, which loads no weights."""
        hf, tokenizer, device = load_outline(source, tokenizer, self.settings.loading)
        datasets, max_tokens = self.checked_datasets(hf, tokenizer)
        extra_tokens = self._extra_tokens(max_tokens)
        remarks = list(self.remarks)
        if extra_tokens:
            remarks.append(
                f"A reply is taken to have {extra_tokens:,} tokens beside its answer, and may have {max_tokens:,}."
            )
        machine = Machine(hf, device, extra_tokens)
        costs = [cost for part, data in zip(self.parts, datasets, strict=True) for cost in part.costs(machine, data)]
        return estimate_of_run(costs, machine.memory_bytes, remarks)

    def _extra_tokens(self, max_tokens: int) -> int:
        """Guesses how many tokens a reply has beside its answer. Only under `--answer final` may it have working."""
        if self.settings.prompt.answer != "final":
            return 0
        return max_tokens // 16 if self.settings.prompt.prefill else max_tokens // 4

    def run(self, source: Any, tokenizer: Any, out: str | Path | None, progress: bool, narrator: Narrator) -> Result:
        """Loads the model, and runs in the folder `out`, or by default in one that is named after the run."""
        with hosted(source, tokenizer, self.settings) as host:
            prepared = self.prepare(host)
            return self.run_in(Path(out or usual_folder(prepared.record)), prepared, progress, narrator)

    def prepare(self, host: Host) -> Prepared:
        """Finds the mistakes that need the model, and works out which run this is. It writes nothing."""
        model = host.model
        for part in self.parts:
            for step in part.steps:
                step.check_weights(model)
        datasets, max_tokens = self.checked_datasets(model.hf, model.tokenizer)
        request = replace(self.request, settings=self.settings.changed(max_tokens=max_tokens))
        about_model = model_identity(model)
        record = make_record(request, self.parts, model, about_model, host.device)
        return Prepared(host, datasets, max_tokens, about_model, record)

    @torch.inference_mode(False)  # Some steps need gradients, whatever mode the caller is in.
    def run_in(self, folder: Path, prepared: Prepared, progress: bool, narrator: Narrator) -> Result:
        """Runs in a folder, where it uses whatever work an earlier attempt stored, and draws the report."""
        record = prepared.record
        code = hash_of_code(self.request, self.parts)
        with Run.open(folder, record) as run:
            if run.is_final(code):
                results = RunResults.load(folder)
                narrator.tell(results)
            else:
                results = run.results
                batch = results.record["batch"]
                works = self._works(prepared, batch, run.units, progress)
                self._run_parts(results, works, prepared.datasets, narrator)
                results.record["functions"] = record["functions"]
                if record["versions"] != results.record["versions"]:
                    results.record["resumed_with"] = record["versions"]
                batches = {batch}.union(*(work.batches for work in works.values()))
                if len(batches) > 1:
                    results.record["smallest_batch"] = min(batches)
                run.finish(code)
            write_report(results, folder / "report.html")
        result = Result.load(folder)
        if remarks := why_undrawn(folder):
            return replace(result, report=None, in_short=result.in_short + remarks)
        return result

    def _works(self, prepared: Prepared, batch: int, units: UnitStore, progress: bool) -> dict[Task, Work]:
        """Returns, for each task, the object through which the steps run the model, here or on Ray's workers."""
        host = prepared.host
        model = copy(host.model)  # Other runs share the host's model, and may have other batch sizes.
        model.batch = batch
        model_hash = digest(prepared.about_model)
        is_quiet = not progress
        map_on_cluster = partial(host.cluster.map, batch=batch) if host.cluster else None

        def work_under(rule: AnswerRule) -> Work:
            return Work(model, rule, prepared.max_tokens, units, model_hash, is_quiet, map_on_cluster, host.device)

        return {task: work_under(rule) for task, rule in self.rules.items()}

    def checked_datasets(self, hf: Any, tokenizer: Any) -> tuple[list[Dataset], int]:
        """Returns each part's dataset, and the token limit for answers. `hf` may be a model without weights."""
        check_sizes(hf, self.settings)
        datasets = [
            Dataset(self._task_of(part), part.problems, self._wording_of(part), tokenizer) for part in self.parts
        ]
        if any(
            part.teacher_forces(data.of(part.problems[:1])) for part, data in zip(self.parts, datasets, strict=True)
        ):
            datasets = [replace(data, wording=data.wording.for_teacher_forcing()) for data in datasets]
        prompts = (prompt for data in datasets for prompt in _with_long_answers(data).prompts)
        max_tokens = self.settings.prompt.token_limit(datasets[0].wording, tokenizer, hf, prompts)
        for part, data in zip(self.parts, datasets, strict=True):
            check_context(hf, data, max_tokens if part.generates else 1)
            part.check(hf, data)
        return datasets, max_tokens

    def _run_parts(
        self, results: RunResults, works: dict[Task, Work], datasets: list[Dataset], narrator: Narrator
    ) -> None:
        """Runs the parts, adds what they find to `results`, and passes each finding on as soon as it is known."""
        earlier = ExperimentResult()

        def keep(result: ExperimentResult, prefix: str = "") -> None:
            results.summary |= {prefix + name: figure for name, figure in result.summary.items()}
            for name, rows in result.tables.items():
                results.add_rows(prefix + name, rows)
            for path, fitted in result.saved.items():
                folder, name = path.split("/")
                results.add_fitted(f"{folder}/{prefix}{name}.safetensors", fitted)
            earlier.summary |= result.summary
            earlier.saved |= result.saved
            narrator.tell(results)

        first_part = self.parts[0]
        work = works[datasets[0].task]
        keep(caveats(work, datasets[0], self._wording_of(first_part), self.remarks))
        if first_part.teacher_forces(datasets[0]) and not first_part.needs_clean_run:
            keep(answered_elsewhere(work, datasets[0]))

        for part, data in zip(self.parts, datasets, strict=True):
            work = works[data.task]
            notes = ExperimentResult()
            for topic, text in part.notes:
                notes.note(topic, text)
            keep(notes, part.prefix)
            explores = f"{part.prefix}tokens" not in results.tables
            for result in part.run(work, data, narrator.early, explores, earlier):
                keep(result, part.prefix)
            if part.task_name:
                keep(cut_off(work, data, f" for {part.task_name}"), part.prefix)
            elif part is first_part:
                keep(cut_off(work, data), part.prefix)
            elif part.problems != first_part.problems:
                keep(cut_off(work, data, f" for {part.steps[0].command}"), part.prefix)

        for experiment in all_experiments():
            closing_result = experiment.closing_result(works[datasets[0].task])
            if closing_result is not None:
                keep(closing_result)
