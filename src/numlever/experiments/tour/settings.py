"""The settings of `numlever tour`."""

from dataclasses import dataclass

from numlever.settings import (
    ClusterSettings,
    LoadingSettings,
    ProblemSettings,
    PromptSettings,
    Settings,
    group,
    setting,
)
from numlever.settings.kinds import whole


@dataclass(frozen=True, eq=False)
class TourSettings(Settings):
    """The tour chooses its sizes itself. Only the number of steps that fit its repair can be set."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    fit_steps: int = setting(whole(1), "Steps of fitting the pointer.", 64)
