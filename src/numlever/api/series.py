"""Runs an experiment for several models, templates or seeds, each in its own folder. Each model is loaded once."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from numlever.api.arguments import Request
from numlever.api.hosting import hosted, release_memory
from numlever.api.narrator import Narrator
from numlever.api.record import SEEDED
from numlever.api.result import Result
from numlever.api.running import Command, Prepared, usual_folder
from numlever.api.series_summary import compared
from numlever.api.subjects import Subject
from numlever.engine import load_outline
from numlever.errors import NumleverError
from numlever.framework.step import inputs_of
from numlever.progress import duration
from numlever.runs.checksums import CHECKSUMS, Checksums
from numlever.runs.files import read_json
from numlever.runs.run import first_difference

CHANCE_OVERLAP = 0.05  # Seeds that share no more of their samples count as independent.


class _Member(Command):
    """One subject's command, on a model that it shares with others."""

    def __init__(self, request: Request, subject: Subject) -> None:
        seed = request.settings.problems.seed if subject.seed is None else subject.seed
        settings = request.settings.changed(template=subject.template, seed=seed)
        super().__init__(replace(request, settings=settings), subject.revision)
        self.subject = subject


class Series:
    """The runs of one command, one for each subject. Mistakes that show without a model are refused on making it."""

    def __init__(self, request: Request, subjects: list[Subject], tokenizer: Any) -> None:
        self.subjects = subjects
        self.tokenizer = tokenizer
        self.members = [_Member(request, subject) for subject in subjects]

    def estimate(self) -> Result:
        """Returns the dry runs of all the members, and their totals."""
        results = {
            member.subject.label: member.estimate(member.subject.source, self.tokenizer) for member in self.members
        }
        seconds = sum(result.summary["seconds"] for result in results.values())
        disk_bytes = sum(result.summary["disk_bytes"] for result in results.values())
        total = f"All the runs: about {duration(seconds)} and {disk_bytes / 1e9:.2f} GB of disk."
        return replace(Result.joining(results, None), in_short=[total])

    def run(self, out: str | Path | None, progress: bool, narrator: Narrator) -> Result:
        """Runs each member in a folder under `out`, and returns their joined results."""
        by_model = [list(members) for _, members in groupby(self.members, lambda member: member.subject.model_label)]
        folder = self._open_folder(Path(out)) if out else None
        for members in by_model:
            self._check_prompts(members)
        results: dict[Subject, Result] = {}
        for members in by_model:
            with hosted(members[0].subject.source, self.tokenizer, members[0].settings) as host:
                for member in members:
                    subject = member.subject
                    prepared = member.prepare(host)
                    folder = folder or self._open_folder(self._usual_folder(prepared.record))
                    folder.require_same_settings(subject, prepared)
                    labelled = narrator.labelled(subject.label)
                    results[subject] = member.run_in(folder.path / subject.label, prepared, progress, labelled)
            del host, prepared
            release_memory()  # The next model's batch size depends on the memory that is free.
        assert folder is not None
        for name in ("seeds.parquet", "seeds.csv", "templates.parquet", "templates.csv"):
            (folder.path / "tables" / name).unlink(missing_ok=True)  # An earlier series may have left it.
        return compared(results, folder.path, self._shared_problems())

    def _shared_problems(self) -> dict[str, float]:
        """Returns the share of one seed's sample that another seed has too, by the beginning of the figures' names.

        Drawn problems are a new sample for each seed. But all seeds draw their test problems from one split, which in a
        small task they must share.
        """
        seeds = [member for member in self.members if member.subject.group == self.subjects[0].group]
        source = seeds[0].request.source
        if len(seeds) < 2 or source.uses_every_row:
            return {"": float(source.uses_every_row)}
        shares = {}
        if source.given is not None:
            shares[""] = _overlap([set(map(inputs_of, member.parts[0].problems)) for member in seeds])
        for parts in zip(*(member.parts for member in seeds), strict=True):
            for step in parts[0].steps:
                by_seed = [step.samples(part.problems) for part in parts]
                for figures in by_seed[0]:
                    share = _overlap([samples[figures] for samples in by_seed])
                    beginning = parts[0].prefix + figures
                    if share > max(CHANCE_OVERLAP, shares.get(beginning, 0)):
                        shares[beginning] = share
        return shares

    def _check_prompts(self, members: list[_Member]) -> None:
        """Refuses a mistake in any of one model's runs, before the first run of the series begins."""
        settings = members[0].settings
        if settings.cluster.ray:
            settings = settings.changed(device="cpu")  # Only the workers need the device.
        hf, tokenizer, _ = load_outline(members[0].subject.source, self.tokenizer, settings.loading)
        for member in members:
            member.checked_datasets(hf, tokenizer)

    def _usual_folder(self, first_record: dict[str, Any]) -> Path:
        """Names the folder after the first run and the templates, so that further seeds join the earlier ones."""
        templates = list(dict.fromkeys(subject.template for subject in self.subjects))
        return usual_folder(first_record, templates, self.subjects[0].label)

    def _open_folder(self, path: Path) -> "_Folder":
        """Returns the series' folder. Refuses one that holds a single run, a link, or an unrelated series."""
        is_run = any((path / name).exists() for name in ("run.json", "units", CHECKSUMS))
        has_foreign_summary = (path / "summary.json").exists() and not any(path.glob("*/run.json"))
        if path.is_file() or is_run or has_foreign_summary:
            raise NumleverError(f"{path} holds a single run or other files. Give --out a new or empty folder.")
        labels = [subject.label for subject in self.subjects]
        for inner in (path / name for name in ("tables", *labels)):
            if inner.is_symlink():
                raise NumleverError(f"{inner} is a link, and a run writes only inside its folder. Use a copy.")
        earlier = _finished_runs(path)
        groups = {subject.group for subject in self.subjects}
        if (path / "summary.json").exists() and earlier and groups.isdisjoint(map(_group_of, earlier)):
            raise NumleverError(
                f"{path} holds the runs of other models or templates, such as {next(iter(earlier))}, and their summary "
                "would be lost. Choose another --out."
            )
        return _Folder(path, earlier, labels)


@dataclass(frozen=True)
class _Folder:
    """A series' folder, with the records of the runs that it held before this job, by their labels."""

    path: Path
    earlier: dict[str, dict[str, Any]]
    labels: list[str]  # The labels of this job's runs.

    def require_same_settings(self, subject: Subject, prepared: Prepared) -> None:
        """Refuses a run that differs from an earlier one in more than their labels say."""
        for label, record in self.earlier.items():
            may_differ = set(SEEDED)
            if _group_of(label) != subject.group:
                may_differ |= {"model", "dtype", "template", "max_tokens", *prepared.about_model}
            # A run that this job repeats is scored again, with whatever its functions now compute.
            with_constants = label not in self.labels
            if label in self.labels:  # It checks its own token limit, which by default follows its seed's answers.
                may_differ.add("max_tokens")
            earlier = _settings_of(record, may_differ, with_constants)
            current = _settings_of(prepared.record, may_differ, with_constants)
            if difference := first_difference(earlier, current):
                raise NumleverError(
                    f"{self.path / label} holds another run: {difference}. The runs in {self.path} share one summary, "
                    "so choose another --out, or repeat that run's settings."
                )


def _overlap(samples: Sequence[set[Hashable]]) -> float:
    """Returns the mean share of one seed's sample that one other seed has too."""
    counts = Counter(item for sample in samples for item in sample)
    meetings = sum(count * (count - 1) for count in counts.values())
    return meetings / max(counts.total() * (len(samples) - 1), 1)


def _settings_of(record: dict[str, Any], left_out: set[str], with_constants: bool) -> dict[str, Any]:
    """Returns the entries of a run's identity that the runs of one series must share."""
    settings = {name: value for name, value in record["identity"].items() if name not in left_out}
    if with_constants:
        settings |= {f"hash of the {role} with its constants": code for role, code in record["functions"].items()}
    return settings


def _finished_runs(folder: Path) -> dict[str, dict[str, Any]]:
    """Returns the records of the finished runs in a folder, by label.

    A damaged record is left to the run that it belongs to, which rebuilds or refuses it.
    """
    records: dict[str, dict[str, Any]] = {}
    for run in sorted(summary.parent for summary in folder.glob("*/summary.json")):
        has_checksums = (run / CHECKSUMS).exists()
        if not (has_checksums and Checksums.read_if_sound(run).fault(run, "run.json")):
            with suppress(NumleverError):
                records[run.name] = {"identity": {}, "functions": {}} | read_json(run / "run.json")
    return records


def _group_of(label: str) -> str:
    """Returns a run's label without its seed."""
    return re.sub(r"(^|_)seed-\d+$", "", label)
