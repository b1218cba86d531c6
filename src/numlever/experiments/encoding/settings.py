"""The settings of `numlever encoding`."""

from dataclasses import dataclass

from numlever.settings import ClusterSettings, LoadingSettings, ProblemSettings, PromptSettings, Settings, group, shared


@dataclass(frozen=True, eq=False)
class EncodingSettings(Settings):
    """At which layers the codes are fitted, and on how many pairs they are tested."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    test_rows: int | None = shared("test_rows")
    search_rows: int | None = shared("search_rows")
