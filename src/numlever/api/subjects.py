"""What one job runs: each model and revision, with each template and seed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.settings.kinds import items
from numlever.tasks.prompts.templates import TEMPLATES


@dataclass(frozen=True, eq=False)
class Subject:
    """A label is safe as a folder's name, and is empty where the job has nothing to tell apart."""

    source: Any
    revision: str | None
    template: str
    seed: int | None  # None unless the job repeats over seeds
    model_label: str
    template_label: str

    @property
    def group(self) -> str:
        """The label that its seeds share."""
        return "_".join(filter(None, (self.model_label, self.template_label)))

    @property
    def label(self) -> str:
        return "_".join(filter(None, (self.group, "" if self.seed is None else f"seed-{self.seed}")))


def subjects_of(models: list[tuple[Any, str | None]], templates: list[str], seeds: tuple[int, ...]) -> list[Subject]:
    """Those of one model and revision follow each other."""
    names = [text if text in TEMPLATES else f"template-{place}" for place, text in enumerate(templates, start=1)]
    each_model = zip(models, _model_labels(models) if len(models) > 1 else [""], strict=True)
    each_template = zip(templates, names if len(templates) > 1 else [""], strict=True)
    return [
        Subject(source, revision, template, seed, model_label, template_label)
        for ((source, revision), model_label), (template, template_label) in product(each_model, each_template)
        for seed in seeds or (None,)
    ]


def templates_of(value: Any) -> list[Any]:
    """A text is one template, whatever commas it has."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(dict.fromkeys(map(str, items("--template", value))))


def _model_labels(models: list[tuple[str, str | None]]) -> list[str]:
    """As much of each model's name as tells them apart, and its revision."""
    for shorten in (lambda name: Path(name).name, str):
        labels = [shorten(name) + (f"@{revision}" if revision else "") for name, revision in models]
        labels = [re.sub(r"[^\w.@-]", "_", label).lstrip(".") or "model" for label in labels]
        if len(set(labels)) == len(labels):
            return labels
    raise NumleverError("The study file lists a model or a revision twice. Remove one.")
