"""The settings of `numlever study`."""

from dataclasses import dataclass
from typing import Any

from numlever.experiments.map.settings import MapSettings
from numlever.experiments.patch.settings import PatchSettings
from numlever.experiments.probe.settings import TARGET_HELP, ProbeSettings
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.steer.settings import SteerSettings
from numlever.settings import (
    ClusterSettings,
    LoadingSettings,
    ProblemSettings,
    PromptSettings,
    Settings,
    borrowed,
    group,
    setting,
    shared,
)
from numlever.settings.kinds import TEXT, choice, several

STUDIED = ("eval", "probe", "patch", "steer", "map", "circuit", "encoding", "repair")


@dataclass(frozen=True, eq=False)
class StudySettings(Settings):
    """The settings of the experiments in a study. Each experiment takes from them the settings that it declares."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    test_rows: int | None = shared("test_rows")
    search_rows: int | None = shared("search_rows")
    controls: int | None = shared("controls")
    penalty: float | None = shared("penalty")
    target: tuple[str, ...] | None = setting(several(TEXT), TARGET_HELP)
    analysis: tuple[str, ...] | None = borrowed(ProbeSettings, "analysis")
    donor: Any = borrowed(PatchSettings, "donor")
    subspace_sites: int | None = borrowed(MapSettings, "subspace_sites")
    subspace_steps: int | None = borrowed(MapSettings, "subspace_steps")
    subspace_rank: int | None = borrowed(MapSettings, "subspace_rank")
    direction: tuple[Any, ...] | None = borrowed(SteerSettings, "direction")
    strength: tuple[float, ...] | None = borrowed(SteerSettings, "strength")
    relative: tuple[float, ...] | None = borrowed(SteerSettings, "relative")
    window: tuple[int, ...] | None = borrowed(SteerSettings, "window")
    method: tuple[str, ...] | None = borrowed(RepairSettings, "method")
    fit_steps: int | None = borrowed(RepairSettings, "fit_steps")
    fit_digits: int = borrowed(RepairSettings, "fit_digits")
    random_heads: bool = borrowed(RepairSettings, "random_heads")
    random_mlps: bool = borrowed(RepairSettings, "random_mlps")
    lengths: tuple[int, ...] | None = borrowed(RepairSettings, "lengths")
    rank: int | None = borrowed(RepairSettings, "rank")
    hardness: float | None = borrowed(RepairSettings, "hardness")
    wordings: str = borrowed(RepairSettings, "wordings")
    start_from: str | None = borrowed(RepairSettings, "start_from")
    experiments: tuple[str, ...] | None = setting(several(choice(*STUDIED)), f"From {','.join(STUDIED)}. Default: all.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.narrowed(SteerSettings)  # This refuses strengths that leave nothing to try.
