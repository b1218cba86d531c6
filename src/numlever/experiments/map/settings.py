"""The settings of `numlever map`."""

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
from numlever.settings.kinds import TEXT, several, whole


@dataclass(frozen=True, eq=False)
class MapSettings(Settings):
    """Which variables are mapped, and how their interchange subspaces are learnt."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    test_rows: int | None = shared("test_rows")
    search_rows: int | None = shared("search_rows")
    controls: int | None = shared("controls")
    penalty: float | None = shared("penalty")
    subspace_sites: int | None = setting(
        whole(0, 1000),
        "Sites at which a subspace is learnt; 0 for no interchange. Default: 2; quick study: 1; full: 4.",
    )
    subspace_steps: int | None = setting(
        whole(1, 100_000), "Steps of learning a subspace, of 32 pairs each. Default: 120; quick study: 20; full: 500."
    )
    subspace_rank: int | None = setting(
        whole(1, 65_536, "width"),
        "A learnt subspace's rank. Default: 16, or what the class means span if that is more.",
    )
    variable: tuple[str, ...] | None = setting(
        several(TEXT), "Variables of the task, magnitude or correct. Default: all, with the causes of error."
    )
