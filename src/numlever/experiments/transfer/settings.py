"""The settings of `numlever transfer`."""

from dataclasses import dataclass
from typing import Any

from numlever.settings import (
    ClusterSettings,
    LoadingSettings,
    ProblemSettings,
    PromptSettings,
    Settings,
    group,
    setting,
    shared,
)
from numlever.settings.kinds import ANYTHING, TEXT, choice, several, whole
from numlever.tasks import OPERATIONS

MOST_TASKS = 12  # The work grows with the square of their number.


@dataclass(frozen=True, eq=False)
class TransferSettings(Settings):
    """Which tasks are compared, and which heads count as a task's circuit."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    tasks: tuple[Any, ...] = setting(
        several(ANYTHING).accepting("str | Iterable[Task | str]"),
        f"Two to {MOST_TASKS} tasks: any that --task takes, or the operations {', '.join(OPERATIONS)}. "
        "One may have its own number of digits, as in mul:2. Default: add,sub.",
    )
    variable: tuple[str, ...] | None = setting(
        several(TEXT), "Variables whose heads make up a circuit. A task that has none of them takes all its own."
    )
    at: str | None = setting(
        choice("all"), "all, to find and ablate heads at every token. Default: where each variable is."
    )
    heads: int | None = setting(
        whole(1, 100_000),
        "Take so many top heads for each variable. Default: the fewest that restore 90% of its "
        "effect; with --at all, those that each restore 1%.",
    )
    layers: tuple[int, ...] | None = shared("layers")
    search_rows: int | None = setting(whole(1), "Training pairs that rank a task's heads. Default: set by --size.")
    test_rows: int | None = shared("test_rows")
