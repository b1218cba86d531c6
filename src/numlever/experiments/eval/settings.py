"""The settings of `numlever eval`."""

from dataclasses import dataclass

from numlever.settings import ClusterSettings, LoadingSettings, ProblemSettings, PromptSettings, Settings, group


@dataclass(frozen=True, eq=False)
class EvalSettings(Settings):
    """An evaluation has only the settings that every experiment has."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
