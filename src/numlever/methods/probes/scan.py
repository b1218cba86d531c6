"""The one probe scan: targets at their positions, through the layers, each beside its control."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from numlever.methods.probes.codes import Magnitude
from numlever.methods.probes.fitting import VERSION, ProbeFit, fit_targets
from numlever.methods.probes.ridge import PAPER_PENALTY, PENALTIES
from numlever.methods.probes.targets import Target
from numlever.methods.work import Activations, Work
from numlever.runs import digest

# Training rows for each dimension from which the paper's penalty is used. It overfits near 1; a full run keeps
# to it as far down as the paper itself does.
AMPLE_ROWS = {"quick": 4, "full": 1.4}


@dataclass(frozen=True)
class Ridge:
    """Which penalties validation may choose among."""

    penalty: float | None = None  # the user's
    size: str = "quick"

    def penalties(self, target: Target, width: int) -> Sequence[float]:
        if self.penalty:
            return [self.penalty]
        is_ample = target.mask("train").sum() >= AMPLE_ROWS[self.size] * width
        return [PAPER_PENALTY] if is_ample and isinstance(target.code, Magnitude) else PENALTIES


@dataclass(frozen=True, eq=False)
class Reading:
    """One target at one position, with a fit for each layer."""

    fits: list[ProbeFit]
    controls: list[ProbeFit]

    @property
    def best(self) -> ProbeFit:
        return max(self.fits, key=lambda fit: fit.merit)

    @property
    def best_control(self) -> ProbeFit:
        """The control gets the same search."""
        return max(self.controls, key=lambda fit: fit.merit)


def scan(
    work: Work,
    activations: Activations,
    wanted: Sequence[tuple[Target, str]],
    layers: Sequence[int],
    ridge: Ridge,
    control_seed: int | None = None,
) -> list[Reading]:
    """A reading for each pair of target and position. Without a seed there are no controls."""
    controls = [] if control_seed is None else [(target.control(control_seed), at) for target, at in wanted]
    by_position, fits = defaultdict(list), defaultdict(list)
    for target, position in (*wanted, *controls):
        by_position[position].append(target)
    with work.track("Fitting probes", len(by_position) * len(layers)) as advance:
        for position, targets in by_position.items():
            for layer in layers:
                for fit in _fit_layer(work, activations, layer, position, targets, ridge):
                    fits[fit.target, position].append(fit)
                advance(1)
    return [Reading(fits[pair], fits[controls[k]] if controls else []) for k, pair in enumerate(wanted)]


def _fit_layer(
    work: Work, activations: Activations, layer: int, position: str, targets: Sequence[Target], ridge: Ridge
) -> list[ProbeFit]:
    """One stored unit. Targets with the same training rows share one factorisation."""
    penalties = [ridge.penalties(target, activations.widths.get(layer, work.model.d_model)) for target in targets]
    key = digest("ridge", VERSION, activations.shards, layer, position, [each.digest for each in targets], penalties)
    chunks = partial(activations.chunks, layer, position)
    found = work.store.get(key, partial(fit_targets, chunks, targets, penalties, work.model.network.device))
    fits = []
    for k, target in enumerate(targets):
        penalty, merit = found[f"{k}.choice"].tolist()
        weight, bias, outputs = (found[f"{k}.{name}"] for name in ("weight", "bias", "test"))
        fits.append(ProbeFit(target, layer, position, penalty, merit, weight, bias, outputs))
    return fits
