"""Lists the runs that one command asks for: each model and revision, with each template and seed."""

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
    """What sets one run of a series apart. Each label is safe as a folder's name, and is empty if all runs agree."""

    source: Any  # The model: a name, a folder or a loaded one.
    revision: str | None
    template: str
    seed: int | None  # It is None unless `--seeds` is given.
    model_label: str
    template_label: str

    @property
    def group(self) -> str:
        """The label that its seeds share."""
        return "_".join(filter(None, (self.model_label, self.template_label)))

    @property
    def label(self) -> str:
        """The name of the run's folder."""
        seed_label = "" if self.seed is None else f"seed-{self.seed}"
        return "_".join(filter(None, (self.group, seed_label)))


def subjects_of(models: list[tuple[Any, str | None]], templates: list[str], seeds: tuple[int, ...]) -> list[Subject]:
    """Returns every combination of a model and revision, a template and a seed. A model's subjects stand together."""
    labelled_models = zip(models, _model_labels(models), strict=True)
    labelled_templates = zip(templates, _template_labels(templates), strict=True)
    return [
        Subject(source, revision, template, seed, model_label, template_label)
        for ((source, revision), model_label), (template, template_label) in product(
            labelled_models, labelled_templates
        )
        for seed in seeds or (None,)
    ]


def templates_of(value: Any) -> list[Any]:
    """Returns the distinct templates that a setting lists. A text is one template, whatever commas it has."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(dict.fromkeys(map(str, items("--template", value))))


def _template_labels(templates: list[str]) -> list[str]:
    """Returns the name of each built-in template, and a number for each other."""
    if len(templates) == 1:
        return [""]
    return [text if text in TEMPLATES else f"template-{number}" for number, text in enumerate(templates, start=1)]


def _model_labels(models: list[tuple[str, str | None]]) -> list[str]:
    """Returns as much of each model's name as tells them apart, with its revision."""
    if len(models) == 1:
        return [""]
    for shorten in (lambda name: Path(name).name, str):
        labels = [shorten(name) + (f"@{revision}" if revision else "") for name, revision in models]
        labels = [re.sub(r"[^\w.@-]", "_", label).lstrip(".") or "model" for label in labels]
        if len(set(labels)) == len(labels):
            return labels
    raise NumleverError("The study file lists a model or a revision twice. Remove one.")
