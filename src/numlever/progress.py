"""Progress on standard error: a bar in a terminal or notebook, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 10


@contextmanager
def track(label: str, total: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Shows the progress of `total` steps. Yields a function to call with the number of steps just finished."""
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
            bar.advance(task, 0)  # With this first sample, one finished step gives an estimate.
            yield lambda steps: bar.advance(task, steps)
    else:
        yield _log_progress(label, total, console)


def _log_progress(label: str, total: int, console: Console) -> Callable[[int], None]:
    """Returns a function that counts finished steps and prints an occasional line about them."""
    start_time = time.monotonic()
    last_line_time = start_time
    done = 0

    def advance(steps: int) -> None:
        nonlocal done, last_line_time
        done += steps
        now = time.monotonic()
        if done >= total:
            console.out(f"{label}: done in {duration(now - start_time)}", highlight=False)
        elif now - last_line_time >= SECONDS_BETWEEN_LINES:
            last_line_time = now
            time_left = duration((now - start_time) * (total - done) / done)
            console.out(f"{label}: {done / total:.0%}, {time_left} left", highlight=False)

    return advance


def tell(text: str) -> None:
    """Prints a message on standard error."""
    Console(stderr=True).out(text, highlight=False)


def duration(seconds: float) -> str:
    """Returns a length of time as text, in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
