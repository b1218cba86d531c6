"""Fits probes for targets at their positions through all the layers, each beside its shuffled-label control."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from numlever.methods.probes.codes import Magnitude
from numlever.methods.probes.fitting import VERSION, ProbeFit, fit_targets
from numlever.methods.probes.ridge import PENALTIES, ZHU_PENALTY
from numlever.methods.probes.targets import Target
from numlever.methods.work import Activations, Work
from numlever.runs import digest

# With at least this many training rows for each dimension, a magnitude probe takes the fixed penalty of Zhu et al.
# That penalty overfits near one row for each dimension. A full run uses it down to the ratio that they do.
AMPLE_ROWS = {"quick": 4, "full": 1.4}


@dataclass(frozen=True)
class Ridge:
    """Which penalties validation may choose among."""

    penalty: float | None = None  # A penalty that the user gave is the only choice.
    size: str = "quick"

    def penalties(self, target: Target, width: int) -> Sequence[float]:
        """Returns the penalties to try for a target, on activations of this width."""
        if self.penalty:
            return [self.penalty]
        is_ample = target.mask("train").sum() >= AMPLE_ROWS[self.size] * width
        return [ZHU_PENALTY] if is_ample and isinstance(target.code, Magnitude) else PENALTIES


@dataclass(frozen=True, eq=False)
class Reading:
    """One target at one position, with a fit for each layer."""

    fits: list[ProbeFit]
    controls: list[ProbeFit]

    @property
    def best(self) -> ProbeFit:
        """The probe of the layer that does best on validation."""
        return max(self.fits, key=lambda fit: fit.merit)

    @property
    def best_control(self) -> ProbeFit:
        """The control of the layer that does best on validation, so that it has had the same search as the probe."""
        return max(self.controls, key=lambda fit: fit.merit)


def scan(
    work: Work,
    activations: Activations,
    wanted: Sequence[tuple[Target, str]],
    layers: Sequence[int],
    ridge: Ridge,
    control_seed: int | None = None,
) -> list[Reading]:
    """Returns a reading for each pair of a target and a position. Without `control_seed`, no controls are fitted."""
    controls = [] if control_seed is None else [(target.control(control_seed), at) for target, at in wanted]
    by_position = defaultdict(list)
    fits = defaultdict(list)
    for target, position in (*wanted, *controls):
        by_position[position].append(target)
    with work.track("Fitting probes", len(by_position) * len(layers)) as advance:
        for position, targets in by_position.items():
            for layer in layers:
                for fit in _fit_layer(work, activations, layer, position, targets, ridge):
                    fits[fit.target, position].append(fit)
                advance(1)
    return [Reading(fits[pair], fits[controls[index]] if controls else []) for index, pair in enumerate(wanted)]


def _fit_layer(
    work: Work, activations: Activations, layer: int, position: str, targets: Sequence[Target], ridge: Ridge
) -> list[ProbeFit]:
    """Fits all the targets at one layer and position as one stored unit, or loads that unit if it exists."""
    penalties = [ridge.penalties(target, activations.widths.get(layer, work.model.d_model)) for target in targets]
    key = digest(
        "ridge", VERSION, activations.shards, layer, position, [target.digest for target in targets], penalties
    )
    chunks = partial(activations.chunks, layer, position)
    arrays = work.store.get(key, partial(fit_targets, chunks, targets, penalties, work.model.network.device))
    fits = []
    for index, target in enumerate(targets):
        penalty, merit = arrays[f"{index}.choice"].tolist()
        weight, bias, outputs = (arrays[f"{index}.{name}"] for name in ("weight", "bias", "test"))
        fits.append(ProbeFit(target, layer, position, penalty, merit, weight, bias, outputs))
    return fits
