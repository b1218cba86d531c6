"""The settings of `numlever circuit`."""

from dataclasses import dataclass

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
from numlever.settings.kinds import SWITCH, TEXT, several, whole


@dataclass(frozen=True, eq=False)
class CircuitSettings(Settings):
    """Which variables get a circuit, and how closely their components are ranked."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    test_rows: int | None = shared("test_rows")
    search_rows: int | None = shared("search_rows")
    variable: tuple[str, ...] | None = setting(several(TEXT), "Variables of the task, or answer. Default: all.")
    exact: bool = setting(SWITCH, "Patch every head, and not only those that attribution ranks first.", False)
    gradients: int = setting(
        whole(1, 256), "Steps of integrated gradients, from the clean embeddings to the donor's, in an attribution.", 1
    )
