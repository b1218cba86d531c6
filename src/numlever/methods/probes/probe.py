"""A fitted linear probe, which can be saved and applied to new activations."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.methods.probes.codes import CODES, TargetCode
from numlever.runs import open_fitted, save_fitted
from numlever.tasks import ARITHMETIC, TEMPLATES, Task


def describe_task(task: Task) -> dict[str, str]:
    """Returns what tells a task's prompts from another's: its name and its own template."""
    return {"name": task.name, "template": task.template}


@dataclass(frozen=True, eq=False)
class Probe:
    """A linear probe that reads one value from a model's activations (Zhu et al., arXiv 2401.03735).

    `numlever.probe` fits probes by ridge regression, and saves the best layer's under `probes/` in the run's folder.

    Attributes:
        target: The name of the value that it reads, such as "a".
        layer: The block whose output it reads: the residual stream, with no norm applied.
        at: The name of the token position that it reads, such as "a.last".
        code: How its outputs stand for a value. `code.kind` is "number", "magnitude", "binary", "class", "digits" or
            "circular".
        weight: The weights, of shape (width, columns).
        bias: The intercepts, of shape (columns,).
        model: The name and signature of the model that it was fitted on.
        prompt: The template, shots, chat setting and seed of its training prompts.
        site: The site (hook point) inside the block that it reads in place of the block's output, if any.
        task: The name and template of the task that it was fitted on, if its file records them.

    Example:
        probe = numlever.Probe.load("runs/first/probes/a.magnitude.safetensors")
        probe.layer, probe.at  # Take the activations from here.
        values = probe(activations)
    """

    target: str
    layer: int
    at: str
    code: TargetCode
    weight: np.ndarray = field(repr=False)
    bias: np.ndarray = field(repr=False)
    model: dict[str, Any] = field(repr=False)
    prompt: dict[str, Any] = field(repr=False)
    site: str | None = None
    task: dict[str, str] | None = field(default=None, repr=False)

    def __call__(self, states: ArrayLike | torch.Tensor) -> list[Any]:
        """Reads the target from activations.

        Args:
            states: Activations of shape (rows, width), from the probe's layer and position.

        Returns:
            One value for each row: a number or a class, or for a binary probe a score that is higher for true.

        Example:
            values = probe(activations)
        """
        return self.code.decode(self.outputs(states))

    def outputs(self, states: ArrayLike | torch.Tensor) -> np.ndarray:
        """Applies the linear map, and does not decode its result.

        Args:
            states: Activations of shape (rows, width). A probe of heads also takes (rows, heads, head width).

        Returns:
            An array of shape (rows, columns). For a magnitude probe, its one column is log2 of the number.

        Example:
            log2_values = probe.outputs(activations)[:, 0]
        """
        if hasattr(states, "detach"):
            states = states.detach().cpu().double()
        activations = np.asarray(states)
        if activations.ndim == 3 and self.site and Site.of(self.site).axes == 2:  # Several heads count as one vector.
            activations = activations.reshape(len(activations), -1)
        if activations.ndim != 2 or activations.shape[1] != len(self.weight):
            raise NumleverError(f"The states have shape {activations.shape}. Give (rows, {len(self.weight)}).")
        return activations @ self.weight + self.bias

    @property
    def direction(self) -> np.ndarray:
        """The unit vector along which the value that is read grows, or the second of two classes gains."""
        if self.code.kind == "class" and self.weight.shape[1] == 2:
            difference = self.weight[:, 1] - self.weight[:, 0]
            return difference / np.linalg.norm(difference)
        if self.weight.shape[1] != 1:
            raise NumleverError(f"A {self.code.kind} probe has no single direction. Use its `weight`.")
        return self.weight[:, 0] / np.linalg.norm(self.weight)

    def prompt_for(self, task: Task) -> dict[str, Any]:
        """Chooses the prompt settings under which the probe reads a task's problems.

        Args:
            task: The task whose problems are to be read.

        Returns:
            The settings of the training prompts. For another task than the probe's, that task's template is used.

        Example:
            probe.prompt_for(task)["template"]
        """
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
        """Writes the probe to a safetensors file, which `Probe.load` opens.

        Args:
            path: The file to write.

        Example:
            probe.save("a.safetensors")
        """
        metadata = {name: getattr(self, name) for name in ("target", "layer", "at", "model", "prompt")}
        metadata |= {"kind": self.code.kind, "code": asdict(self.code)}
        metadata |= {name: getattr(self, name) for name in ("site", "task") if getattr(self, name)}
        save_fitted(Path(path), "probe", metadata, {"weight": self.weight, "bias": self.bias})

    @classmethod
    def load(cls, path: str | Path) -> "Probe":
        """Opens a probe that a run or `Probe.save` wrote.

        Args:
            path: The probe's safetensors file.

        Returns:
            The probe.

        Example:
            probe = numlever.Probe.load("runs/first/probes/a.magnitude.safetensors")
        """
        with open_fitted(Path(path), "probe") as (metadata, arrays):
            code = CODES[metadata.pop("kind")](**metadata.pop("code"))
            return cls(code=code, weight=arrays["weight"], bias=arrays["bias"], **metadata)
