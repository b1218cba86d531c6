"""The settings of `numlever patch`."""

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
from numlever.settings.kinds import ANYTHING
from numlever.settings.shared_settings import separate_layer_from_site


@dataclass(frozen=True, eq=False)
class PatchSettings(Settings):
    """Which activations are patched, and from which donors (counterfactual prompts)."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    at: tuple[str, ...] | None = shared("at")
    site: str | None = shared("site")
    test_rows: int | None = shared("test_rows")
    donor: Any = setting(ANYTHING, "A variable or an input in which donors differ. Default: the task's own donor.")

    def __post_init__(self) -> None:
        super().__post_init__()
        separate_layer_from_site(self)
