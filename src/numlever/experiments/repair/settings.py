"""The settings of `numlever repair`."""

from dataclasses import dataclass

from numlever.experiments.repair.catalogue import REPAIRS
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
from numlever.settings.groups import MOST_DIGITS
from numlever.settings.kinds import PATH, SHARE, SWITCH, choice, or_none, ranges, several, whole


@dataclass(frozen=True, eq=False)
class RepairSettings(Settings):
    """Which repairs are fitted, on what, and where they are scored."""

    problems: ProblemSettings = group(ProblemSettings)
    prompt: PromptSettings = group(PromptSettings)
    loading: LoadingSettings = group(LoadingSettings)
    cluster: ClusterSettings = group(ClusterSettings)
    layers: tuple[int, ...] | None = shared("layers")
    test_rows: int | None = shared("test_rows")
    search_rows: int | None = shared("search_rows")
    method: tuple[str, ...] | None = setting(
        several(choice(*REPAIRS)), f"From {','.join(REPAIRS)}. Default: all; quick study: vector."
    )
    fit_steps: int | None = setting(whole(1), "Steps of gradient descent. Default: by method.")
    fit_digits: int = setting(whole(1, MOST_DIGITS), "The longest operands that either pointer is fitted on.", 6)
    random_heads: bool = setting(SWITCH, "Fit the guided pointer on as many random heads too, as a control.", False)
    random_mlps: bool = setting(SWITCH, "Refit the guided pointer with the MLPs above it re-initialised.", False)
    lengths: tuple[int, ...] | None = setting(
        or_none(ranges(1, MOST_DIGITS)),
        "Other lengths to score, or none. Default: the two neighbours; with either pointer, 2,10,20,30 too.",
    )
    rank: int | None = setting(
        whole(1, 65_536, "width"), "The rank of lowrank. Default: what 0.2% of the model's size allows."
    )
    hardness: float | None = setting(
        SHARE,
        "The share of a fresh problem's columns put at the brink of a carry: from the start for either pointer, "
        "and otherwise after 300 steps. Default: by method.",
    )
    wordings: str = setting(
        choice("same", "many"), "Fit on the same template that is tested, or on many others and never on it.", "same"
    )
    start_from: str | None = setting(PATH, "A saved vector, constant or lowrank repair, to go on fitting.")
