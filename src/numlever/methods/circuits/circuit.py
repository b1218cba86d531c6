"""A circuit as a value: a set of one model's components, which can be saved, compared and ablated."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from numlever.engine import Arm, Owner
from numlever.engine.identity import describe, require_same_model
from numlever.engine.signature import same_weights
from numlever.engine.sites import Site
from numlever.errors import NumleverError, unknown
from numlever.methods.circuits.component_patching import COMPONENT_KINDS, Patch
from numlever.methods.circuits.controls import RANDOM_DRAWS
from numlever.methods.circuits.means import Means, measure_means
from numlever.methods.matching import layer_matched
from numlever.methods.rng import stream
from numlever.model import Model
from numlever.model.arguments import Prompts, WordingOptions
from numlever.runs import open_fitted, save_fitted

KINDS = tuple(f"{kind}s" for kind in COMPONENT_KINDS)  # These name a circuit's fields of components.


@dataclass(frozen=True, eq=False)
class Circuit:
    """The heads, MLPs, neurons and edges of one model that carry a variable.

    `numlever.circuit` saves one for each variable in its run's folder `circuits/`, and `Circuit.of` makes one from
    names. `a | b` is the union of two circuits and `a & b` their intersection; both keep the means of `a`.

    Args:
        name: The name of the variable.
        model: The description of the model that the circuit belongs to.
        sizes: The number of components at each site of that model, as in {"9.head": 12, "9.mlp": 1}.
        heads: Site names such as "9.head[1]", from the most important down.
        mlps: The same for MLPs, such as "9.mlp".
        neurons: The same for neurons, such as "9.neuron[860]".
        edges: The (sender, receiver) pairs that `edges=True` found.
        means: The activations at which an ablation holds components, and the tokens at which it does so. A saved
            circuit has those of its task's training donors, and `with_means` measures others.

    Example:
        circuit = numlever.Circuit.load("runs/carry/circuits/carry.safetensors")
        clean, ablated = model.generate([numlever.Problem(47, 38)], [[], circuit.ablation("heads")])
    """

    name: str
    model: dict[str, Any] = field(repr=False)
    sizes: Mapping[str, int] = field(repr=False)
    heads: tuple[str, ...] = ()
    mlps: tuple[str, ...] = ()
    neurons: tuple[str, ...] = ()
    edges: tuple[tuple[str, str], ...] = ()
    means: Means | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(getattr(self, kind)):,} {kind}" for kind in (*KINDS, "edges"))
        return f"Circuit({self.name!r} in {self.model['name']!r}: {counts})"

    @classmethod
    def of(cls, model: Model, sites: Iterable[str | Site], name: str = "circuit") -> "Circuit":
        """Returns the circuit of some named components, such as those of a paper. It has no means yet.

        Args:
            model: The model that it belongs to.
            sites: Heads, MLPs and neurons, such as "9.head[1]", "9.head[0,2]", "9.mlp" or "9.neuron[860]".
            name: Its name.

        Example:
            published = numlever.Circuit.of(model, ["1.head[1]", "2.mlp"])
        """
        sizes = {
            str(site): 1 if kind == "mlp" else model.parts.shape(site)[0]
            for kind in COMPONENT_KINDS
            for site in model.parts.having(kind)
        }
        members: dict[str, Any] = dict.fromkeys(KINDS, ())
        names_by_kind: dict[str, list[str]] = defaultdict(list)
        for site in map(Site.of, [sites] if isinstance(sites, str) else sites):
            if site.part not in COMPONENT_KINDS:
                raise NumleverError(f"A circuit holds heads, MLPs and neurons, and {site} is none of them.")
            model.parts.shape(site)  # This refuses a site that the model lacks.
            names_by_kind[f"{site.part}s"] += _component_names(site, sizes)
        members |= {kind: tuple(dict.fromkeys(names)) for kind, names in names_by_kind.items()}
        return cls(name, describe(model.hf), sizes, **members)

    def with_means(
        self,
        model: Model,
        prompts: Prompts,
        at: str = "answer",
        *,
        by_token: bool = False,
        **wording: Unpack[WordingOptions],
    ) -> "Circuit":
        """Returns the circuit with means that are measured on other prompts.

        Do this before you ablate a circuit on another task or on real text. The saved means would write the first
        task's typical content into those prompts, which does harm that no removal does.

        Args:
            model: The model that the circuit belongs to.
            prompts: Texts or problems like those to be tested, but not the same ones.
            at: The tokens at which the means are measured and an ablation acts: "answer", which is the last prompt
                token and all after it; "all"; or one named position. With "all", the first token has its own mean.
            by_token: With "all", whether every position gets its own mean. The prompts must then have one length.
            **wording: `template`, `shots` and the other arguments with which `Model.generate` words problems.

        Example:
            carried = circuit.with_means(model, ["12 - 5 = ", "31 - 8 = "])
        """
        self.require_model(model.hf)
        tokenised = model._forced_prompts(prompts, wording)
        source = f"{len(tokenised):,} given prompts"
        return replace(self, means=measure_means(model, tokenised, at, source, by_token=by_token))

    def ablation(self, *kinds: str) -> "Ablation":
        """Returns the arm that mean-ablates the circuit, which tests whether the model needs it.

        Args:
            *kinds: Any of "heads", "mlps" and "neurons". The default is the heads.

        Example:
            numlever.eval(model, edits={"no carry heads": circuit.ablation("heads")})
        """
        return Ablation.of(self, kinds or ("heads",), keeps_circuit=False)

    def alone(self, *kinds: str) -> "Ablation":
        """Returns the arm that mean-ablates all other components of some kinds, which tests whether these suffice.

        Args:
            *kinds: Any of "heads", "mlps" and "neurons". The default is the heads, which leaves every MLP as it is.

        Example:
            numlever.eval(model, edits={"only the carry heads": circuit.alone("heads")})
        """
        return Ablation.of(self, kinds or ("heads",), keeps_circuit=True)

    def random(self, count: int = RANDOM_DRAWS, seed: int = 0, *, disjoint: bool = True) -> list["Circuit"]:
        """Returns random circuits with as many heads and neurons in each layer, the same means, and no edges.

        A layer has one MLP, so they have this circuit's MLPs.

        Args:
            count: How many to draw.
            seed: The seed of the draws.
            disjoint: Whether they avoid this circuit's components, as far as each layer has others. That suits the
                control of an ablation. For the overlap that chance gives, pass False.

        Example:
            chance = [draw.overlap(circuit) for draw in circuit.random(100, disjoint=False)]
        """
        draws: list[dict[str, Any]] = [{} for _ in range(count)]
        for kind in ("heads", "neurons"):
            members = set(getattr(self, kind))
            sites = sorted({Site.of(name).whole for name in members})
            names = np.array([name for site in sites for name in _component_names(site, self.sizes)])
            layers = np.repeat([site.layer for site in sites], [self.sizes[str(site)] for site in sites])
            is_member = np.array([name in members for name in names], dtype=bool)
            for number, draw in enumerate(draws):
                rng = stream(f"random {kind} like a circuit", seed, number)
                draw[kind] = tuple(names[layer_matched(layers, is_member, rng, disjoint)].tolist())
        return [replace(self, name=f"random like {self.name}", edges=(), **draw) for draw in draws]

    def overlap(self, other: "Circuit", kind: str = "heads") -> float:
        """Returns the Jaccard index: the components that both circuits have, as a share of those that either has.

        Args:
            other: A circuit of the same model.
            kind: "heads", "mlps", "neurons" or "edges". If neither circuit has any, the result is NaN.

        Example:
            circuit.overlap(circuit)  # 1.0
        """
        if kind not in (*KINDS, "edges"):
            raise unknown("kind of component", kind, (*KINDS, "edges"))
        in_either = getattr(self | other, kind)
        return len(getattr(self & other, kind)) / len(in_either) if in_either else math.nan

    def __or__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, "|", lambda first, second: dict.fromkeys(first + second))

    def __and__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, "&", lambda first, second: filter(set(second).__contains__, first))

    def _combined(self, other: "Circuit", sign: str, combine: Callable[[Any, Any], Iterable[Any]]) -> "Circuit":
        """Returns the circuit whose members of each kind are those that `combine` gives for the two circuits'."""
        if not isinstance(other, Circuit):
            raise NumleverError(f"A circuit combines only with another Circuit, not with {other!r:.60}.")
        if not same_weights(self.model["signature"], other.model["signature"]):
            raise NumleverError(
                f"The circuits belong to {self.model['name']!r} and to {other.model['name']!r}, which has other "
                "weights. A component's number means nothing in another model."
            )
        members: dict[str, Any] = {
            kind: tuple(combine(getattr(self, kind), getattr(other, kind))) for kind in (*KINDS, "edges")
        }
        return replace(self, name=f"{self.name} {sign} {other.name}", means=self.means or other.means, **members)

    def require_model(self, hf: Any) -> None:
        """Refuses a transformers model that the circuit does not belong to."""
        require_same_model(hf, self.model, "circuit")

    def save(self, path: str | Path) -> None:
        """Writes the circuit to one safetensors file, which `Circuit.load` reads.

        Args:
            path: The file to write.

        Example:
            (circuit | circuit).save("both.safetensors")
        """
        about = dict(vars(self))
        arrays = {}
        if self.means:
            about["means"] = dict(vars(self.means))
            arrays = about["means"].pop("values")
        save_fitted(Path(path), "circuit", about, arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Circuit":
        """Returns the circuit in a file that a run or `save` wrote.

        Args:
            path: The safetensors file.

        Example:
            circuit = numlever.Circuit.load("runs/carry/circuits/carry.safetensors")
        """
        with open_fitted(Path(path), "circuit") as (about, arrays):
            about |= {kind: tuple(about[kind]) for kind in KINDS}
            about["edges"] = tuple((sender, receiver) for sender, receiver in about["edges"])
            about["means"] = about["means"] and Means(arrays, **about["means"])
            return cls(**about)


class Ablation(Arm):
    """An arm that mean-ablates a circuit, or all else. It remembers the circuit, so it can give its own controls."""

    circuit: Circuit
    kinds: tuple[str, ...]
    keeps_circuit: bool
    description: str  # a clause that says what is held at whose means

    @classmethod
    def of(cls, circuit: Circuit, kinds: Sequence[str], keeps_circuit: bool) -> "Ablation":
        """Returns the arm that ablates the circuit's components of these kinds, or else all the others."""
        for kind in kinds:
            if kind not in KINDS:
                raise unknown("kind of component to ablate", kind, KINDS)
        kinds = tuple(dict.fromkeys(kinds))
        if circuit.means is None:
            raise NumleverError(f"The circuit {circuit.name} has no means yet. Measure them with circuit.with_means.")
        if keeps_circuit and {"mlps", "neurons"} <= set(kinds):
            raise NumleverError("Keep either 'mlps' or 'neurons': ablating the rest of one kind would cut the other.")
        if not any(getattr(circuit, kind) for kind in kinds):
            raise NumleverError(
                f"The circuit {circuit.name} has no {' or '.join(kinds)}. A run saves none of a kind that it did not "
                "rank, or of which no set restores 90% of the gap."
            )
        patch = tuple(site for kind in kinds for site in _sites(circuit, kind, keeps_circuit))
        arm = cls(edit.owned_by(Owner(circuit.model, "circuit")) for edit in circuit.means.ablation(patch))
        arm.circuit = circuit
        arm.kinds = kinds
        arm.keeps_circuit = keeps_circuit
        members = " and ".join(f"{len(getattr(circuit, kind)):,} of the {kind}" for kind in kinds)
        subject = f"all but {members}" if keeps_circuit else members
        verb = "is" if subject.startswith("1 of") and len(kinds) == 1 else "are"
        arm.description = f"{subject.replace('mlps', 'MLPs')} {verb} held {circuit.means.description}"
        return arm

    def controls(self, count: int = RANDOM_DRAWS, seed: int = 0) -> list["Ablation"]:
        """Returns the same ablation, with the same means, of layer-matched random circuits.

        There are none if the circuit's layers hold no other component of these kinds, which is always so for MLPs.
        """

        def differs(draw: Circuit) -> bool:
            return any(set(getattr(draw, kind)) != set(getattr(self.circuit, kind)) for kind in self.kinds)

        draws = filter(differs, self.circuit.random(count, seed))
        return [Ablation.of(draw, self.kinds, self.keeps_circuit) for draw in draws]


def _component_names(site: Site, sizes: Mapping[str, int]) -> list[str]:
    """Returns the name of each single component that a site covers."""
    if site.part == "mlp" or isinstance(site.units, int):
        return [str(site)]
    return [str(site._replace(units=unit)) for unit in site.units or range(sizes[str(site.whole)])]


def _sites(circuit: Circuit, kind: str, are_others: bool) -> Patch:
    """Returns the sites, one for each layer, that cover the circuit's components of a kind, or all the others."""
    members = defaultdict(set)
    for site in map(Site.of, getattr(circuit, kind)):
        members[site.whole].add(site.units or 0)
    sites = []
    for name, size in circuit.sizes.items():
        whole = Site.of(name)
        units = [unit for unit in range(size) if (unit in members[whole]) != are_others]
        if f"{whole.part}s" == kind and units:
            sites.append(whole if len(units) == size else whole._replace(units=tuple(units)))
    return tuple(sites)
