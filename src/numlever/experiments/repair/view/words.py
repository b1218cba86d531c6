"""Names the repairs and their baselines in sentences, and puts them in order."""

from collections.abc import Iterable

from numlever.experiments.repair.catalogue import REPAIRS, Rung
from numlever.reporting.words import in_order


def _pointer_control(title: str) -> Rung:
    return Rung(title, "a control with the pointer's guide", label=REPAIRS["pointer"].label)


# These are the rungs that repairs are measured against.
BASELINES = {
    "plain": Rung("The plain model", "no edit"),
    "restated": Rung("A reply that is made to restate the problem first", "begins with the problem"),
    "fewshot": Rung("A prompt with four more worked examples", "sees worked examples"),
    "pointer_unfitted": Rung(
        "Pointing the heads by position, with nothing fitted,", "knows where the digits stand", label="told positions"
    ),
    "pointer_knocked_out": _pointer_control("The pointer with the carry's and the digits' neurons ablated"),
    "pointer_random_knocked_out": _pointer_control("The pointer with as many random neurons ablated"),
    "pointer_random_heads": _pointer_control("The same guide and fit on as many random heads"),
    "pointer_random_mlps": _pointer_control("The same guide and fit on re-initialised MLPs"),
    "oracle": Rung("The oracle, which is told the answer,", "is told the answer", label="told the answer"),
}


def rung(name: str) -> Rung:
    """Returns the description of a repair or a baseline. An unknown name is taken for a repair."""
    return (BASELINES | REPAIRS).get(name, Rung(name, "a repair"))


def labelled(name: str) -> str:
    """Returns a rung's name, with any outside help that it gets."""
    return f"{name} ({rung(name).label})" if rung(name).label else name


def ladder(names: Iterable[str]) -> list[str]:
    """Returns the names in order, from the rung that knows least at run time to the one that knows most."""
    names = list(names)
    repairs = [name for name in dict.fromkeys(["constant", *REPAIRS, *names]) if name not in BASELINES]
    inside = [name for name in repairs if not rung(name).calculates_outside]
    outside = [name for name in repairs if rung(name).calculates_outside]
    pointer_controls = [name for name in BASELINES if name.startswith("pointer_")]
    return in_order(names, ["plain", "restated", *inside, *pointer_controls, "fewshot", *outside, "oracle"])
