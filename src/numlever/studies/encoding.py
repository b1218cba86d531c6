"""What shape numbers have, and which the model uses (Kantamneni and Tegmark, arXiv 2502.00873)."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numlever.engine import Arm, Replace
from numlever.errors import Unavailable
from numlever.methods.dataset import Dataset
from numlever.methods.encodings.codes import CODES, EMBEDDING, Code, site_of, weights_for
from numlever.methods.encodings.reading import Fit, Numbers
from numlever.methods.encodings.restoring import TRIES, Pairs
from numlever.methods.plain import origin
from numlever.methods.stats.intervals import clustered_rate
from numlever.methods.work import Work
from numlever.results import UNMEASURED, Estimate
from numlever.results.encoding import RIVALS, Encoded, Periodic
from numlever.settings import EncodingSettings
from numlever.studies.found import Found, Step, estimate_rows
from numlever.studies.prices import Cost, Prices
from numlever.tasks import digit_count, evenly_spread

DIGITS = 2
PROBLEMS = {"train": 1000, "val": 200, "test": 600}  # training problems only supply values
PAIRS = {"quick": (20, 100), "full": (50, 300)}  # to choose the layer, and to test
FEWEST_VALUES, FEWEST_PAIRS = 20, 5
FULL = Fit("full")
REPORTED = {code: Fit(code) for code in CODES} | {"pca": Fit("helix", "pca"), "full": FULL}


class Operand(NamedTuple):
    """The first number of the prompt: nothing that follows it can change its activations."""

    name: str
    numbers: Numbers
    examples: Dataset  # a problem for each value
    usable: Dataset  # the problems in which it has that length
    at: list[str]  # its tokens

    @classmethod
    def of(cls, data: Dataset, most: int, seed: int) -> "Operand":
        (prompt,), inputs = data.take([0]).prompts, data.problems[0].inputs
        shown = sorted((tokens[0], name) for name, tokens in prompt.spans if type(inputs.get(name)) is int)
        if not shown:
            raise Unavailable("the prompt shows no input that is an integer")
        name = shown[0][1]
        values = [problem.inputs[name] for problem in data.problems]
        lengths = [digit_count(value) if type(value) is int and value > 0 else 0 for value in values]
        length = max(Counter(filter(None, lengths)).most_common(1), default=[-1])[0]
        rows = [row for row, own in enumerate(lengths) if own == length]
        first = sorted(list({values[row]: row for row in rows}.items())[:most])
        numbers, examples = Numbers([value for value, _ in first], seed), data.take([row for _, row in first])
        if len(first) < FEWEST_VALUES or len(first) < 2 * max(numbers.sizes.values()):
            raise Unavailable(f"{name} has {len(first)} positive values of one length, too few to fit every code")
        tokens = {tuple(p.tokens(name)[k] for p in examples.prompts): k for k in range(-length, 0)}
        return cls(name, numbers, examples, data.take(rows), [f"{name}.digit[{k}]" for k in tokens.values()])


@dataclass(frozen=True)
class Encoding:
    step = Step("encoding", "encoding", "The encoding")

    settings: EncodingSettings
    pairs: tuple[int, int]
    most_layers: int | None = None  # evenly spread, unless the user chose them
    most_values: int = 1000

    def layers(self, n_layers: int) -> list[int]:
        return sorted(
            self.settings.layers or [EMBEDDING, *evenly_spread(range(n_layers), self.most_layers or n_layers)]
        )

    def check(self, data: Dataset) -> None:
        """What it cannot do is a note, and no mistake."""

    def run(self, work: Work, data: Dataset) -> Found:
        found, layers = Found(), self.layers(work.model.n_layers)
        try:
            operand = Operand.of(data, self.most_values, self.settings.seed)
        except Unavailable as reason:
            _unmeasured(found, f"No code was fitted: {reason}.", ["r2", "restored"])
            return found
        for text in _caveats(operand, data):
            found.note("encoding", text)
        fitting = Fitting(work, operand, layers)
        layer = next(layer for layer in layers if layer != EMBEDDING)
        try:
            validation, test = (
                self._pairs(work, operand, *each) for each in zip(("val", "test"), self.pairs, strict=True)
            )
            chosen, by_layer = fitting.best_layer(validation)
            found |= by_layer | fitting.restored(chosen, test) | fitting.written(chosen, test)
            layer = chosen
        except Unavailable as reason:
            _unmeasured(found, f"What the codes restore was not measured: {reason}.", ["restored"])
        for each in layers:
            found |= fitting.read(each, is_headline=each == layer)
        return found | fitting.helix(layer) | fitting.codes(layer)

    def _pairs(self, work: Work, operand: Operand, split: str, most: int) -> Pairs:
        drawn = Pairs.drawn(
            operand.usable, split, operand.name, operand.numbers.values, TRIES * most, self.settings.seed
        )
        pairs = drawn.answered(work, most)
        if len(pairs) < min(most, FEWEST_PAIRS):
            raise Unavailable(
                f"the model gets both a problem and its donor right in {len(pairs)} of {len(drawn)} pairs of the "
                f"{split} split; try another --template, or --shots"
            )
        return pairs

    def costs(self, prices: Prices, data: Dataset) -> Iterator[Cost]:
        try:
            operand = Operand.of(data, self.most_values, self.settings.seed)
        except Unavailable:
            return
        machine, values, tokens = prices.machine, len(operand.examples), len(operand.at)
        layers, search, test = len(self.layers(machine.n_layers)), *self.pairs
        fitting = 40 * layers * values**2 * (machine.width + 3 * values) / machine.cpu_rate
        disk = (values + search + test) * tokens * layers * 4 * machine.width
        yield Cost("fit codes", values, layers * len(CODES), values * tokens * machine.token + fitting, disk)
        arm = prices.prompt + prices.answer * (machine.token + machine.head)  # from the first layer up
        for name, rows, arms, depth in (
            ("choose the codes' layer", search, layers * len(REPORTED), 0.5),
            ("test codes", test, 2 * len(CODES) + len(set(operand.numbers.sizes.values())) + 1 + len(REPORTED), 0.9),
        ):
            disk = rows * arms * prices.answer * 4 * machine.width
            yield Cost(name, rows, arms, rows * (5 * prices.plain + arms * depth * arm), disk)


class Fitting:
    """An operand's activations at some layers, and the experiments on them."""

    def __init__(self, work: Work, operand: Operand, layers: Sequence[int]) -> None:
        self.work, self.operand, self.numbers, self.layers = work, operand, operand.numbers, layers
        self.last = operand.at[-1]
        self.stored = work.read("Reading numbers", operand.examples.prompts, operand.at, list(map(site_of, layers)))

    def activations(self, layer: int, at: str) -> np.ndarray:
        return self.stored.gather(site_of(layer), at).astype(float)

    def read(self, layer: int, *, is_headline: bool) -> Found:
        found, numbers, real = Found(), self.numbers, self.activations(layer, self.last)
        r2 = {fit: numbers.r2(real, own) for fit, own in (numbers.fitted(real) | {FULL: real}).items()}
        self._keep(found, layer, "test", _with_controls("r2", r2), is_headline)
        spectrum = numbers.spectrum(real).items()
        found.add("encoding_spectrum", ({"layer": layer, "period": own, "value": power} for own, power in spectrum))
        for period, readable, shuffled in numbers.probes(real):
            figures = Periodic(readable, shuffled)
            found.add("encoding_periods", estimate_rows(figures, layer=layer, period=period))
            if is_headline:
                found.put(figures.at(layer=layer), str(period))
        return found

    def helix(self, layer: int) -> Found:
        found, placed = Found(), self.numbers.on_helix(self.activations(layer, self.last)).tolist()
        for number, (line, *waves) in zip(self.numbers.values, placed, strict=True):
            own = {"layer": layer, "number": number, "line": line}
            planes = zip(self.numbers.span.periods, waves[::2], waves[1::2], strict=True)
            found.add(
                "encoding_helix", (own | {"period": period, "cos": cos, "sin": sin} for period, cos, sin in planes)
            )
        return found

    def codes(self, layer: int) -> Found:
        """For users, fitted on every value."""
        found, operand, about = Found(), self.operand, origin(self.work, self.operand.examples)
        real = np.stack([self.activations(layer, at) for at in operand.at])
        for name, features in self.numbers.features.items():
            weights = weights_for(features, real)
            found.saved[f"codes/{name}"] = Code(
                name, operand.name, layer, self.numbers.span, operand.at, weights, **about
            )
        return found

    def best_layer(self, pairs: Pairs) -> tuple[int, Found]:
        """Where the real activation gains most. Every layer's gains are kept, as shares of that one."""
        found, arms = Found(), self._arms(pairs, self.layers, [self.last], list(REPORTED.values()))
        gains = dict(zip(arms, pairs.gains(self.work, list(arms.values())), strict=True))
        best = max(self.layers, key=lambda layer: gains[layer, FULL].mean())
        for layer in self.layers if gains[best, FULL].mean() > 0 else ():
            shares = {code: pairs.share(gains[layer, fit], gains[best, FULL]) for code, fit in REPORTED.items()}
            self._keep(found, layer, "val", {code: {"restored": own} for code, own in shares.items()}, False)
        return best, found

    def restored(self, layer: int, pairs: Pairs) -> Found:
        found, arms = Found(), self._arms(pairs, [layer], [self.last])
        gains = dict(zip((fit for _, fit in arms), pairs.gains(self.work, list(arms.values())), strict=True))
        if ((whole := pairs.share(gains[FULL])).low or 0) <= 0:
            raise Unavailable("the donor's real activation does not clearly raise the logit of its answer")
        figures = _with_controls("restored", {fit: pairs.share(own, gains[FULL]) for fit, own in gains.items()})
        figures["full"]["gain"] = whole
        for code in CODES:
            others = {"over_shuffled": Fit(code, "shuffled"), "over_pca": Fit(code, "pca")}
            if code in RIVALS and self.numbers.sizes[RIVALS[code]] == self.numbers.sizes[code]:
                others["over_rival"] = Fit(RIVALS[code])
            for name, other in others.items():
                figures[code][name] = pairs.share(gains[Fit(code)] - gains[other], gains[FULL])
        self._keep(found, layer, "test", figures, True)
        return found

    def written(self, layer: int, pairs: Pairs) -> Found:
        """Every token of the operand is replaced, each by its own fit, and the model answers freely."""
        found, arms = Found(), self._arms(pairs, [layer], self.operand.at, list(REPORTED.values()))
        answers = self.work.generate("Writing values", pairs.bases.prompts, [arms[layer, f] for f in REPORTED.values()])
        for code, own in zip(REPORTED, answers, strict=True):
            written = clustered_rate(own.right(pairs.donors.answers), pairs.numbers)
            self._keep(found, layer, "test", {code: {"written": written}}, True)
            rows = zip(pairs.bases.problems, pairs.numbers, pairs.donors.answers, own.texts, own.values, strict=True)
            for problem, number, donor, text, predicted in rows:
                row = {"code": code, "problem": str(problem), "number": number, "plain": problem.answer}
                found.add("encoding_answers", [row | {"donor": donor, "text": text, "predicted": predicted}])
        return found

    def _arms(
        self, pairs: Pairs, layers: Sequence[int], at: Sequence[str], fits: Sequence[Fit] = ()
    ) -> dict[tuple[int, Fit], Arm]:
        """Each writes the donors' values, by a fit that never saw them. Without `fits`, all with their controls."""
        donors = self.work.read("Reading donors", pairs.donors.prompts, at, list(map(site_of, layers)))
        rows, arms = list(map(self.numbers.values.index, pairs.numbers)), dict[tuple[int, Fit], Arm]()
        for layer in layers:
            for position in at:
                values = {fit: own[rows] for fit, own in self.numbers.fitted(self.activations(layer, position)).items()}
                values[FULL] = donors.gather(site_of(layer), position)
                for fit in fits or values:
                    edit = Replace(site_of(layer), values[fit].astype(np.float32), at=position)
                    arms[layer, fit] = (*arms.get((layer, fit), ()), edit)
        return arms

    def _keep(
        self, found: Found, layer: int, split: str, figures: Mapping[str, Mapping[str, Estimate]], is_headline: bool
    ) -> None:
        sizes = self.numbers.sizes | {"pca": self.numbers.sizes["helix"], "full": self.work.model.d_model}
        for code, own in figures.items():
            found.add("encoding", estimate_rows(own, code=code, size=sizes[code], layer=layer, split=split))
            if is_headline:
                setting = {"layer": layer, "size": sizes[code], "operand": self.operand.name}
                found.put(Encoded(**own).at(**setting, tokens=len(self.operand.at)), code)


def _with_controls(metric: str, by_fit: Mapping[Fit, Estimate]) -> dict[str, dict[str, Estimate]]:
    found = {code: {metric: by_fit[fit]} for code, fit in REPORTED.items()}
    for (code, control), figure in by_fit.items():
        found[code] |= {f"{metric}_{control}": figure} if control else {}
    return found


def _unmeasured(found: Found, text: str, names: Sequence[str]) -> None:
    found.note("encoding", text)
    for code in REPORTED:
        found.put(Encoded(**dict.fromkeys(names, UNMEASURED)), code)


def _caveats(operand: Operand, data: Dataset) -> Iterator[str]:
    name, prompts = operand.name, operand.examples.prompts
    if len(operand.usable) < len(data):
        yield f"The encoding uses only the positive values of {name} with {operand.numbers.span.length} digits."
    if len({prompt.ids[: prompt.tokens(name)[0]] for prompt in prompts}) > 1:
        yield f"The text before {name} varies, and no code can explain what that does to its activations."
    if unseen := operand.numbers.with_unseen_digit:
        yield f"{unseen} values of {name} have a digit that their fit never saw, which counts against the digits."
