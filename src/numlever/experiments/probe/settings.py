"""The settings of `numlever probe`."""

from collections.abc import Callable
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
    shared,
)
from numlever.settings.kinds import (
    PATH,
    TEXT,
    Kind,
    choice,
    several,
)
from numlever.settings.shared_settings import separate_layer_from_site

ANALYSES = ("exact", "positions", "mlp", "partial", "transfer")
TARGET_HELP = "What to read: an input such as a, a variable, output, correct or error. Default: all but error."


@dataclass(frozen=True)
class TargetFunction:
    """A user's function from a problem to the value that a probe should read."""

    name: str
    function: Callable[[Any], Any]
    kind: str


def _names_or_function(flag: str, value: Any) -> Any:
    if callable(value) or isinstance(value, TargetFunction):
        return value
    return several(TEXT).convert(flag, value)


_NAMES_OR_FUNCTION = Kind(_names_or_function, accepts="str | Iterable[str] | Callable[[Any], Any]")


@dataclass(frozen=True, eq=False)
class ProbeSettings(Settings):
    """What is probed, where, and with which further analyses."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    at: tuple[str, ...] | None = shared("at")
    site: str | None = shared("site")
    penalty: float | None = shared("penalty")
    target: tuple[str, ...] | TargetFunction | None = setting(_NAMES_OR_FUNCTION, TARGET_HELP)
    texts: tuple[str, ...] | None = setting(
        several(PATH), "Files of sentences, in place of problems: one probe is fitted for every number in them."
    )
    analysis: tuple[str, ...] | None = setting(
        several(choice(*ANALYSES, "all", "none")),
        f"More to measure, from {','.join(ANALYSES)}; or all, or none. Default: exact.",
    )
    kind: str | None = setting(
        TEXT,
        'For a target that is a function of the problem: "number" (the default), "magnitude" or "class".',
        is_flag=False,
    )
    name: str | None = setting(TEXT, "For a target that is a function: the name of its figures.", is_flag=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        separate_layer_from_site(self)
        if callable(self.target):
            function_name = getattr(self.target, "__name__", "")
            default_name = function_name if function_name.isidentifier() else "target"
            target = TargetFunction(self.name or default_name, self.target, self.kind or "number")
            object.__setattr__(self, "target", target)
        if (self.kind or self.name) and not self.target_function:
            raise NumleverError("kind and name describe a target that is a function. Pass one, or leave them out.")
        if self.site and self.site.startswith("pattern"):
            raise NumleverError("A pattern is as wide as its prompt, so no one probe fits it. Use --site head.")

    @property
    def target_names(self) -> tuple[str, ...] | None:
        """The targets that the user named, if any."""
        return None if isinstance(self.target, TargetFunction) else self.target

    @property
    def target_function(self) -> TargetFunction | None:
        """The target, if the user gave it as a function."""
        return self.target if isinstance(self.target, TargetFunction) else None
