"""A fitted probe, as a value that can be saved and used on new states."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from numlever.errors import NumleverError
from numlever.methods.probes.codes import CODES, TargetCode
from numlever.runs import open_fitted, save_fitted
from numlever.tasks import ARITHMETIC, TEMPLATES, Task


def describe_task(task: Task) -> dict[str, str]:
    """Returns what tells a task's prompts from another's: its name and its own template."""
    return {"name": task.name, "template": task.template}


@dataclass(frozen=True, eq=False)
class Probe:
    """Reads `target` from the raw output of block `layer`, or from a `site` inside it, at the position `at`."""

    target: str
    layer: int
    at: str
    code: TargetCode
    weight: np.ndarray = field(repr=False)  # (width, columns)
    bias: np.ndarray = field(repr=False)  # (columns,)
    model: dict[str, Any] = field(repr=False)  # the name and signature of the model that it was fitted on
    prompt: dict[str, Any] = field(repr=False)  # the template, shots, chat and seed of its training rows
    site: str | None = None
    task: dict[str, str] | None = field(default=None, repr=False)  # of its training rows, if its file names one

    def __call__(self, states: Any) -> list[Any]:
        """The value read from each of `states`, an array or tensor (n, width)."""
        return self.code.decode(self.outputs(states))

    def outputs(self, states: Any) -> np.ndarray:
        """The linear map alone (n, columns): for a magnitude probe, log2 of the number."""
        if hasattr(states, "detach"):
            states = states.detach().cpu().double()
        states = np.asarray(states)
        if states.ndim == 3 and ".head" in (self.site or ""):  # several heads count as one vector
            states = states.reshape(len(states), -1)
        if states.ndim != 2 or states.shape[1] != len(self.weight):
            raise NumleverError(f"The states have shape {states.shape}. Give (rows, {len(self.weight)}).")
        return states @ self.weight + self.bias

    @property
    def direction(self) -> np.ndarray:
        """The unit vector along which the value that is read grows, or the second of two classes gains."""
        if self.code.kind == "class" and self.weight.shape[1] == 2:
            return (difference := self.weight[:, 1] - self.weight[:, 0]) / np.linalg.norm(difference)
        if self.weight.shape[1] != 1:
            raise NumleverError(f"A {self.code.kind} probe has no single direction. Use its `weight`.")
        return self.weight[:, 0] / np.linalg.norm(self.weight)

    def prompt_for(self, task: Task) -> dict[str, Any]:
        """Returns how to ask a task's problems: as in training, but for another task in that task's own words."""
        template = self.prompt.get("template")
        if self.task is not None:
            is_same_task = self.task == describe_task(task)
        elif template in (None, task.template):
            is_same_task = True
        elif template in TEMPLATES:
            is_same_task = describe_task(task) == describe_task(ARITHMETIC)
        else:
            raise NumleverError(
                f"The probe does not record its task, so its template may not be meant for {task.name}. Pass "
                f"template={template!r} for the probe's, or template={task.template!r} for the task's."
            )
        if is_same_task:
            return self.prompt
        # An empty prefill still closes the chat frame where the probe's did.
        return self.prompt | {"template": task.template, "prefill": self.prompt.get("prefill") and ""}

    def save(self, path: str | Path) -> None:
        about = {name: getattr(self, name) for name in ("target", "layer", "at", "model", "prompt")}
        about |= {"kind": self.code.kind, "code": asdict(self.code)}
        about |= {name: getattr(self, name) for name in ("site", "task") if getattr(self, name)}
        save_fitted(Path(path), "probe", about, {"weight": self.weight, "bias": self.bias})

    @classmethod
    def load(cls, path: str | Path) -> "Probe":
        with open_fitted(Path(path), "probe") as (about, arrays):
            code = CODES[about.pop("kind")](**about.pop("code"))
            return cls(code=code, weight=arrays["weight"], bias=arrays["bias"], **about)
