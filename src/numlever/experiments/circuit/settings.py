"""The settings of `numlever circuit`."""

from dataclasses import dataclass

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
from numlever.settings.kinds import PATH, SWITCH, TEXT, several, whole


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
    pairs: str | None = setting(
        PATH,
        "A file of your own pairs, with the columns clean, corrupted, answer and wrong_answer. With --task, its metric "
        "scores them.",
    )
    at: str | None = setting(
        TEXT,
        "Where components are patched: a named position, or all, which needs a fixed layout. Default: at the variable.",
    )
    exact: bool = setting(SWITCH, "Patch every head, and not only those that attribution ranks first.", False)
    gradients: int = setting(
        whole(1, 256), "Steps of integrated gradients, from the clean embeddings to the donor's, in an attribution.", 1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at and self.at.startswith("answer"):
            raise NumleverError(f"--at {self.at} lies in the answer. Give all, last, or a position in the prompt.")
