"""Does pushing along the magnitude probe make answers larger? (Zhu et al., section 4.2 and App. I)"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numlever.errors import NumleverError
from numlever.experiments.lab import Lab, estimate_rows
from numlever.experiments.steering import directions
from numlever.experiments.steering.directions import Unavailable
from numlever.experiments.steering.trials import (
    Outcome,
    Scales,
    Search,
    Trial,
    Trials,
    best_of,
    coarse,
    search,
    strengths,
)
from numlever.stats import Estimate, median, paired_difference, rate

RESIZING = ("magnitude", "null")
COARSE_WINDOWS = 7
PAPER_STRENGTH = 2.0
RELATIVE = {"quick": (0.03, 0.1), "full": (0.01, 0.03, 0.1)}
WIDTHS = {"quick": (6,), "full": (6, 5)}
DOUBLE = (1.0, "probed")  # Eq. 10-12: raise the probed log2 by 1
NEAR = 0.1  # in log2: how close to doubled or halved counts as having set the value


def window_widths(given: Sequence[int] | None, size: str, layers: Sequence[int]) -> list[int]:
    """The usual widths shrink to fit the layers; the user's must fit."""
    longest = max(next(n for n in range(1, len(layers) + 1) if start + n not in layers) for start in layers)
    if given and max(given) > longest:
        raise NumleverError(
            f"A window of {max(given)} layers does not fit: at most {longest} of the layers are in a row. "
            "Lower --window or widen --layers."
        )
    return list(given or dict.fromkeys(min(width, longest) for width in WIDTHS[size]))


def steer_size(lab: Lab, names: Sequence[str]) -> None:
    """The curves over windows come from the validation rows, and each chosen setting is then tested."""
    settings, found = lab.settings, {}
    empty = [split for split in ("train", "val", "test") if not lab.rows(split)]
    for name in (*names, "random"):
        try:
            if empty:
                raise Unavailable(f"the {empty[0]} split is empty; raise --n")
            found[name] = getattr(directions, name)(lab)
        except Unavailable as reason:
            lab.unmeasured("resize", f"Steering by {name} could not be measured: {reason}.", [f"steer.{name}.larger"])
    if not found:
        return
    # All directions search the same windows.
    layers = sorted(set.intersection(*(set(direction.layers) for direction in found.values())))
    found = {name: replace(direction, layers=layers) for name, direction in found.items()}
    width, *other_widths = window_widths(settings.window, settings.size, layers)
    tried = tuple(strengths(lab, [PAPER_STRENGTH], RELATIVE[settings.size]))
    scales = Scales(lab, found.get("magnitude"))
    validation, test = Trials(lab, "val", scales), Trials(lab, "test", scales)

    searches = {name: Search(direction, tried, width) for name, direction in found.items()}
    setting = {n: Search(found[n], (DOUBLE,), width) for n in ("magnitude", "random") if "magnitude" in found}
    best = search(validation, [*searches.values(), *setting.values()], _net, COARSE_WINDOWS)

    # What is tested, by the name of its figures: the best setting, the best at the paper's strength, Eq. 10-12.
    picks: dict[tuple[str, str], Trial] = {}
    for name, each in searches.items():
        picks[name, ""] = best[each]
        if paper := [t for t in each.trials(each.starts) if (t.strength, t.scale) == (PAPER_STRENGTH, "absolute")]:
            picks[name, "paper_"] = best_of(validation, paper, _net)
    picks |= {(name, "set_"): best[each] for name, each in setting.items()}

    # The other curves are drawn at the first direction's best strength and at the paper's.
    lead = next(iter(searches))
    curves: dict[str, list[Trial]] = {"windows": list(validation.outcomes), "growing": []}
    for anchor in (picks[key] for key in ((lead, ""), (lead, "paper_")) if key in picks):
        for direction in found.values():
            alike = replace(anchor, direction=direction)
            for each_width, sign in [(width, -1), *((other, 1) for other in other_widths)]:
                each = Search(direction, [(sign * anchor.strength, anchor.scale)], each_width)
                curves["windows"] += each.trials(coarse(lab, each.starts, COARSE_WINDOWS))
            widths = [n for n in range(1, len(layers) + 1) if anchor.layer in Search(direction, (), n).starts]
            curves["growing"] += [
                replace(alike, width=n) for n in widths if settings.size == "full" or n.bit_count() == 1
            ]
    validation.run("Steering other windows", [trial for curve in curves.values() for trial in curve])

    zero = replace(picks[lead, ""], strength=0.0)
    tested = list(dict.fromkeys([*picks.values(), *(trial.reversed for trial in picks.values()), zero]))
    test.run("Steering test problems", tested)

    rows = []
    for trials, sweep, own in [*((validation, *curve) for curve in curves.items()), (test, "chosen", tested)]:
        for trial in dict.fromkeys(own):
            keys = {"direction": trial.direction.name, "split": trials.split, "sweep": sweep}
            rows += estimate_rows(_metrics(trials.outcomes[trial], trial), **keys, **trial.setting)
    lab.record("resizing", rows)
    shown = [(test, trial) for trial in tested] + [(validation, t) for t in _samples(validation, picks[lead, ""])]
    lab.record(
        "resizing_answers",
        [row for trials, t in shown for row in trials.answer_rows(t, direction=t.direction.name, split=trials.split)],
    )

    for (name, prefix), trial in picks.items():
        for metric, estimate in _metrics(test.outcomes[trial], trial).items():
            lab.headline(f"steer.{name}.{prefix}{metric}", estimate, **trial.setting)
        back = _metrics(test.outcomes[trial.reversed], trial.reversed)
        for metric in ("larger", "smaller"):
            lab.headline(f"steer.{name}.{prefix}reversed_{metric}", back[metric], **trial.reversed.setting)
        if name != "random":
            own, control = (_signs(test.outcomes[t]) for t in (trial, picks["random", prefix]))
            gain = paired_difference(np.nan_to_num(own), np.nan_to_num(control))
            lab.headline(f"steer.{name}.{prefix}net_over_random", gain)
    lab.headline(f"steer.{lead}.zero_unchanged", _metrics(test.outcomes[zero], zero)["unchanged"])
    clean = test.outcomes[zero].clean.values
    if unparsed := sum(value is None for value in clean):
        lab.note(
            "resize",
            f"{unparsed} of {len(clean)} test problems are left out: their clean answer is unparsed.",
        )


def _samples(validation: Trials, best: Trial) -> list[Trial]:
    """The best setting's strength at the earliest, the best and the latest window (Table 3)."""
    alike = [t for t in validation.outcomes if replace(t, layer=best.layer) == best]
    return list(dict.fromkeys([min(alike, key=lambda t: t.layer), best, max(alike, key=lambda t: t.layer)]))


def _pairs(outcome: Outcome) -> list[tuple[int, int | None]]:
    """Rows whose clean answer is unparsed have nothing to be compared with."""
    pairs = zip(outcome.clean.values, outcome.edited.values, strict=True)
    return [(before, after) for before, after in pairs if before is not None]


def _signs(outcome: Outcome) -> np.ndarray:
    """1 for larger, -1 for smaller, 0 for unchanged and NaN for unparsed."""
    return np.array(
        [np.nan if after is None else (after > before) - (after < before) for before, after in _pairs(outcome)]
    )


def _net(outcome: Outcome) -> float:
    """Larger minus smaller, since mere damage makes about half of the answers larger."""
    return float(np.nansum(_signs(outcome)))


def _metrics(outcome: Outcome, trial: Trial) -> dict[str, Estimate]:
    signs = _signs(outcome)
    metrics = {
        "larger": rate(signs == 1),
        "smaller": rate(signs == -1),
        "unchanged": rate(signs == 0),
        "unparsed": rate(np.isnan(signs)),
        "net": paired_difference(signs == 1, signs == -1),
    }
    if trial.scale == "probed":
        shifts = np.array(
            [
                math.log2(after) - math.log2(before) if (after or 0) > 0 < before else np.nan
                for before, after in _pairs(outcome)
            ]  # type: ignore[arg-type]
        )
        metrics["on_target"] = rate(np.abs(shifts - trial.strength) < NEAR)
        metrics["log2_change"] = median(shifts[~np.isnan(shifts)])
    return metrics
