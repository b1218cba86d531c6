"""The settings of `numlever steer`."""

from dataclasses import dataclass
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.steer.catalogue import DIRECTIONS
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
from numlever.settings.kinds import POSITIVE, choice, names_or_vectors, or_none, ranges, several


@dataclass(frozen=True, eq=False)
class SteerSettings(Settings):
    """Which directions are added, and at which strengths."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    test_rows: int | None = shared("test_rows")
    search_rows: int | None = shared("search_rows")
    controls: int | None = shared("controls")
    penalty: float | None = shared("penalty")
    direction: tuple[Any, ...] | None = setting(
        names_or_vectors(choice(*DIRECTIONS)),
        f"From {','.join(DIRECTIONS)}; or a saved probe, lever or .npy vector. "
        "Default: meandiff,oracle,random; full study: all.",
    )
    strength: tuple[float, ...] | None = setting(
        or_none(several(POSITIVE)), "Absolute strengths to try, as 2,10; or none."
    )
    relative: tuple[float, ...] | None = setting(
        or_none(several(POSITIVE)), "Strengths as shares of the layer's mean norm, as 0.1,0.3; or none."
    )
    window: tuple[int, ...] | None = setting(
        ranges(1, 9999), "Layers in a window of magnitude steering. Default: 6; full: 6,5."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.strength == self.relative == ():
            raise NumleverError("--strength and --relative are both none. Give a strength for one of them.")
