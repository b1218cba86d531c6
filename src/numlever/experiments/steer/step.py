"""What steering to fix and steering to resize have in common: which directions, and which strengths."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.steer.catalogue import CONTRASTS
from numlever.experiments.steer.settings import SteerSettings
from numlever.experiments.steer.user_direction import UserDirection
from numlever.framework.plans import SearchSettings
from numlever.framework.step import Step
from numlever.methods.dataset import Dataset
from numlever.methods.search import Grid
from numlever.runs import digest

FIXING = (*CONTRASTS, "oracle")
RESIZING = ("magnitude", "null")
USUAL = ("meandiff", "oracle", "random")


@dataclass(frozen=True)
class SteerStep(Step):
    """`names` are the directions beside the random control, which always runs."""

    needs_clean_run = True

    settings: SteerSettings
    names: tuple[str, ...]
    user_directions: dict[str, UserDirection] = field(default_factory=dict)

    def clean_positions(self, data: Dataset) -> list[str]:
        return ["last"]

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        for direction in self.user_directions.values():
            direction.by_layer(hf, layers)
        self.check_window(layers)

    def check_window(self, layers: Sequence[int]) -> None:
        """Refuses a `--window` that is wider than the longest stretch of consecutive layers."""
        longest = longest_stretch(layers)
        if self.settings.window and max(self.settings.window) > longest:
            raise NumleverError(
                f"A window of {max(self.settings.window)} layers does not fit: at most {longest} of the layers are in "
                "a row. Lower --window or widen --layers."
            )

    def recorded_hashes(self) -> dict[str, str]:
        if not self.user_directions:
            return {}
        described = [(direction.vectors, direction.layers, direction.at) for direction in self.user_directions.values()]
        return {"hash of the directions": digest(described)}

    def grid(self, absolute: Sequence[float], relative: Sequence[float], starts: int | None, width: int = 1) -> Grid:
        """With the user's strengths of each scale where given, else these."""
        chosen = {"absolute": (self.settings.strength, absolute), "relative": (self.settings.relative, relative)}
        strengths = tuple(
            (float(value), scale)
            for scale, (given, usual) in chosen.items()
            for value in sorted(usual if given is None else given)
        )
        return Grid(strengths, most_starts(self.settings, starts), width)


def longest_stretch(layers: Sequence[int]) -> int:
    """Returns the greatest number of consecutive layers among these."""
    return max(next(width for width in range(1, len(layers) + 1) if start + width not in layers) for start in layers)


def most_starts(settings: SearchSettings, quick: int | None) -> int | None:
    """A search tries every layer at full size, or if the user chose the layers."""
    return None if settings.problems.size == "full" or settings.layers else quick
