"""Words the estimates that `--dry-run` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from numlever.api.command_settings import InspectSettings
from numlever.api.model_limits import check_context
from numlever.api.result import Result
from numlever.engine import load_outline
from numlever.engine.batching import weight_bytes
from numlever.framework.costs import Cost
from numlever.methods.dataset import Dataset
from numlever.progress import duration
from numlever.runs.run import KEPT_BYTES
from numlever.tasks import ARITHMETIC, Problem


def estimate_of_run(steps: Sequence[Cost], memory_bytes: float, remarks: Sequence[str]) -> Result:
    """Returns a table of a run's steps and their costs, with the totals in `summary`."""
    totals = {
        "seconds": sum(step.seconds for step in steps),
        "memory_bytes": memory_bytes,
        "disk_bytes": sum(step.disk_bytes for step in steps),
    }
    lines = [f"{'step':<28}{'rows':>8}{'cells':>8}{'time':>10}{'disk':>10}"]
    for cost in steps:
        gigabytes = cost.disk_bytes / 1e9
        lines.append(f"{cost.step:<28}{cost.rows:>8,}{cost.cells:>8,}{duration(cost.seconds):>10}{gigabytes:>7.2f} GB")
    lines.append(
        f"Estimate, with nothing stored: about {duration(totals['seconds'])}, "
        f"at most {totals['memory_bytes'] / 1e9:.1f} GB of memory and {totals['disk_bytes'] / 1e9:.2f} GB of disk. "
        f"A finished run keeps at most {KEPT_BYTES / 1e9:.1f} GB of stored work. Nothing was run or written."
    )
    return Result([*remarks, *lines], totals, {"work": pd.DataFrame(map(asdict, steps))})


def estimate_of_asking(source: Any, tokenizer: Any, settings: InspectSettings, problem: Problem) -> Result:
    """Returns the cost of `ask`, once it is sure that the problem fits into the model's context."""
    hf, tokenizer, _ = load_outline(source, tokenizer, settings.loading)
    wording = settings.prompt.wording(settings.problems.seed).for_teacher_forcing()
    data = Dataset(ARITHMETIC, [problem], wording, tokenizer)
    check_context(hf, data, settings.prompt.token_limit(data.wording, tokenizer, hf, data.prompts))
    weights = weight_bytes(hf)
    line = f"{problem} would run four times. That takes seconds, {weights / 1e9:.1f} GB of memory and no disk."
    return Result([line], {"memory_bytes": weights}, {})
