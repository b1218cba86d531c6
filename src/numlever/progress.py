"""Progress on standard error: a bar in a terminal or notebook, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 10


@contextmanager
def track(label: str, total: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Yields a function that reports so many more of `total` steps as done."""
    console = Console(stderr=True)
    if quiet or total == 0:
        yield lambda steps: None
    elif console.is_terminal or console.is_jupyter:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
        )
        with Progress(
            *columns, console=console, transient=True, redirect_stdout=False, speed_estimate_period=3600
        ) as bar:
            task = bar.add_task(label, total=total)
            bar.advance(task, 0)  # a first sample, so that one finished step gives an estimate
            yield lambda steps: bar.advance(task, steps)
    else:
        yield _lines(label, total, console)


def _lines(label: str, total: int, console: Console) -> Callable[[int], None]:
    began = shown = time.monotonic()
    done = 0

    def advance(steps: int) -> None:
        nonlocal done, shown
        done += steps
        now = time.monotonic()
        if done >= total:
            console.out(f"{label}: done in {duration(now - began)}", highlight=False)
        elif now - shown >= SECONDS_BETWEEN_LINES:
            shown = now
            left = duration((now - began) * (total - done) / done)
            console.out(f"{label}: {done / total:.0%}, {left} left", highlight=False)

    return advance


def tell(text: str) -> None:
    Console(stderr=True).out(text, highlight=False)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
