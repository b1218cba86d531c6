"""The settings of `numlever eval`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from numlever.errors import NumleverError
from numlever.settings import (
    ClusterSettings,
    LoadingSettings,
    ProblemSettings,
    PromptSettings,
    Settings,
    group,
    setting,
)
from numlever.settings.kinds import MOST_ITEMS, Kind

LONGEST_NAME = 100


def _named_arms(flag: str, value: Any) -> dict[str, tuple[Any, ...]]:
    """Returns each arm as a tuple under its name. Its edits are checked later, as that needs torch."""
    if not isinstance(value, Mapping) or len(value) > MOST_ITEMS:
        raise NumleverError(f"edits must be a dict of at most {MOST_ITEMS:,} arms by name, as in {{'my edit': arm}}.")
    arms = {}
    for name, arm in value.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
            raise NumleverError(
                f"An edit is named {name!r:.60}. Give one line of text, of 1 to {LONGEST_NAME} characters."
            )
        if isinstance(arm, tuple):  # A circuit's ablation is a tuple that knows its controls, so it stays as it is.
            arms[name] = arm
        else:
            arms[name] = tuple(arm) if isinstance(arm, Iterable) else (arm,)
    return arms


@dataclass(frozen=True, eq=False)
class EvalSettings(Settings):
    """Beside the settings that every experiment has, an evaluation takes the user's own arms."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    edits: Mapping[str, tuple[Any, ...]] | None = setting(
        Kind(_named_arms, accepts="Mapping[str, Any]"),
        "Your own arms (lists of edits) by name. Each gets eval.NAME.accuracy, fixed and kept, paired with the clean "
        "run. A circuit's ablation is also judged against random circuits.",
        is_flag=False,
    )
