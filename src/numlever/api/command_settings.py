"""The class of settings that each command takes."""

from dataclasses import dataclass

from numlever.experiments.registry import all_experiments
from numlever.settings import LoadingSettings, ProblemSettings, PromptSettings, Settings, group


@dataclass(frozen=True, eq=False)
class AskSettings(Settings):
    """The settings of `ask` and `read`, which bring their own problems."""

    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)


@dataclass(frozen=True, eq=False)
class InspectSettings(Settings):
    """The settings of `inspect`."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)


@dataclass(frozen=True, eq=False)
class DataSettings(Settings):
    """The settings of `data`."""

    problems: ProblemSettings = group(ProblemSettings)


SETTINGS: dict[str, type[Settings]] = {
    "data": DataSettings,
    "inspect": InspectSettings,
    "read": AskSettings,
    "ask": AskSettings,
    **{experiment.name: experiment.settings for experiment in all_experiments()},
}


def settings_of(command: str) -> list[str]:
    """Returns the names of the settings that a command has flags for."""
    return list(SETTINGS[command].flags())
