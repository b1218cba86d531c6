"""What steering to fix and steering to resize have in common: which directions, and which strengths."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from numlever.experiments.steer.catalogue import CONTRASTS
from numlever.experiments.steer.user_direction import UserDirection
from numlever.methods.dataset import Dataset
from numlever.methods.search import Grid
from numlever.settings.groups import Searching, SteerSettings

FIXING = (*CONTRASTS, "oracle")
RESIZING = ("magnitude", "null")
USUAL = ("meandiff", "oracle", "random")


@dataclass(frozen=True)
class SteerStep:
    """`names` are the directions beside the random control, which always runs."""

    settings: SteerSettings
    names: tuple[str, ...]
    own: dict[str, UserDirection] = field(default_factory=dict)

    def positions(self, data: Dataset) -> list[str]:
        return ["last"]

    def grid(self, absolute: Sequence[float], relative: Sequence[float], starts: int | None, width: int = 1) -> Grid:
        """With the user's strengths of each scale where given, else these."""
        chosen = {"absolute": (self.settings.strength, absolute), "relative": (self.settings.relative, relative)}
        strengths = tuple(
            (float(value), scale)
            for scale, (given, usual) in chosen.items()
            for value in sorted(usual if given is None else given)
        )
        return Grid(strengths, most_starts(self.settings, starts), width)


def most_starts(settings: Searching, quick: int | None) -> int | None:
    """A search tries every layer at full size, or if the user chose the layers."""
    return None if settings.size == "full" or settings.layers else quick
