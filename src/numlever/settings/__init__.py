"""A setting is declared once, and is then a flag, a keyword argument, a study file's key and part of run.json."""

from numlever.settings.base import Setting, Settings, borrowed, flag_of, group, setting
from numlever.settings.groups import (
    DEFAULT_MODEL,
    ClusterSettings,
    LoadingSettings,
    ProblemSettings,
    PromptSettings,
    RunSettings,
)
from numlever.settings.shared_settings import shared

__all__ = [
    "DEFAULT_MODEL",
    "ClusterSettings",
    "LoadingSettings",
    "ProblemSettings",
    "PromptSettings",
    "RunSettings",
    "Setting",
    "Settings",
    "borrowed",
    "flag_of",
    "group",
    "setting",
    "shared",
]
