"""What shape numbers have, and which the model uses (Kantamneni and Tegmark, arXiv 2502.00873)."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from numlever.engine import Arm, Replace
from numlever.errors import Unavailable
from numlever.experiments.encoding.codes import CODES, EMBEDDING, Code, site_of, weights_for
from numlever.experiments.encoding.comparing import (
    FIRST_RELABELLINGS,
    FULL,
    RELABELLED,
    Comparison,
    Scores,
    compare,
    relabellings,
)
from numlever.experiments.encoding.metrics import RIVALS, EncodingMetrics, PeriodMetrics
from numlever.experiments.encoding.operand import Operand
from numlever.experiments.encoding.reading import CodeFit
from numlever.experiments.encoding.restoring import TRIES, OperandPairs
from numlever.experiments.encoding.settings import EncodingSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.methods.stats.intervals import bootstrap, clustered_rate, paired_difference, rate
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate
from numlever.tasks import evenly_spread

DIGITS = 2
PROBLEMS = {"train": 1000, "val": 200, "test": 600}  # training problems only supply values
PAIRS = {"quick": (20, 100), "full": (50, 300)}  # to choose the layer, and to test
FEWEST_PAIRS = 5
REPORTED = {code: CodeFit(code) for code in CODES} | {"pca": CodeFit("helix", "pca"), "full": FULL}
# Patching at every layer is most of a run's time, so the helix's two closest variants are patched at one layer alone.
BY_LAYER = {code: fit for code, fit in REPORTED.items() if code not in ("circles", "digit_polynomial")}
CONTROLLED = [CodeFit(code, control) for code in CODES for control in ("", "shuffled", "pca")]
FIRST_DRAWS = list(dict.fromkeys(fit for code in RELABELLED for fit in relabellings(code, FIRST_RELABELLINGS)))
JUDGED = ("log", "linear", "digits", "helix")  # the other codes are there to be compared with

FiguresByCode = dict[str, dict[str, Estimate]]


@dataclass(frozen=True)
class EncodingStep(Step):
    command = "encoding"
    topic = "encoding"
    title = "The encoding"

    settings: EncodingSettings
    pairs: tuple[int, int]
    most_layers: int | None = None  # evenly spread, unless the user chose them
    most_values: int = 1000

    def layers(self, n_layers: int) -> list[int]:
        return sorted(
            self.settings.layers or [EMBEDDING, *evenly_spread(range(n_layers), self.most_layers or n_layers)]
        )

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        """What it cannot do is a note, and no mistake."""

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        data = context.data
        result = ExperimentResult()
        try:
            operand = Operand.of(data, self.most_values, self.settings.problems.seed)
        except Unavailable as reason:
            _unmeasured(result, f"No code was fitted: {reason}.", ["r2", "restored"])
            return result
        for text in _caveats(operand, data):
            result.note("encoding", text)
        layers = self.layers(work.model.n_layers)
        fitting = OperandAnalysis(work, operand, layers)
        headline_layer = next(layer for layer in layers if layer != EMBEDDING)
        try:
            validation = self._pairs(work, operand, "val", self.pairs[0])
            test = self._pairs(work, operand, "test", self.pairs[1])
            chosen, by_layer = fitting.best_layer(validation)
            result |= by_layer | fitting.restored(chosen, test) | fitting.written(chosen, test)
            headline_layer = chosen
        except Unavailable as reason:
            _unmeasured(result, f"What the codes restore was not measured: {reason}.", ["restored"])
        for layer in layers:
            result |= fitting.explained(layer, is_headline=layer == headline_layer)
            result |= fitting.periods(layer, is_headline=layer == headline_layer)
        return result | fitting.helix(headline_layer) | fitting.codes(headline_layer)

    def _pairs(self, work: Work, operand: Operand, split: str, most: int) -> OperandPairs:
        values = operand.numbers.values
        drawn = OperandPairs.drawn(
            operand.usable, split, operand.name, values, TRIES * most, self.settings.problems.seed
        )
        pairs = drawn.answered(work, most)
        if len(pairs) < (needed := min(most, FEWEST_PAIRS)):
            tried = len(pairs) + pairs.dropped.total()
            reasons = "".join(f"; in {count} {reason}" for reason, count in pairs.dropped.most_common())
            raise Unavailable(
                f"it takes {needed} pairs, and {tried} problems of the {split} split gave {len(pairs)}{reasons}"
            )
        return pairs

    def costs(self, prices: Prices) -> Iterator[Cost]:
        """Counts the first relabellings. How many more are tried depends on the results."""
        data = prices.data
        try:
            operand = Operand.of(data, self.most_values, self.settings.problems.seed)
        except Unavailable:
            return
        machine = prices.machine
        values = len(operand.examples)
        tokens = len(operand.at)
        layers = len(self.layers(machine.n_layers))
        search, test = self.pairs
        fitting = 40 * layers * values**2 * (machine.width + 3 * values) / machine.cpu_rate
        disk = (values + search + test) * tokens * layers * 4 * machine.width
        yield Cost("fit codes", values, layers * len(CODES), values * tokens * machine.token + fitting, disk)

        arm = prices.prompt + prices.answer * (machine.token + machine.head)  # from the first layer up
        restoring_arms = 1 + 2 * len(CODES) + len(set(operand.numbers.sizes.values())) + len(FIRST_DRAWS)
        for name, rows, arms, depth in (
            ("choose the codes' layer", search, layers * len(BY_LAYER), 0.5),
            ("test codes", test, restoring_arms + len(REPORTED), 0.9),
        ):
            disk = rows * arms * prices.answer * 4 * machine.width
            yield Cost(name, rows, arms, rows * (5 * prices.clean_answer + arms * depth * arm), disk)


class OperandAnalysis:
    """An operand's activations at some layers, and the experiments on them.

    A number of several tokens is read and restored at its last, which is its last digits. That token explains the
    activation there in any model, holds every period that divides its power of ten, and lacks the rest of the line.
    So such a number gets one verdict alone: whether the digit code restores the model's behaviour.
    """

    def __init__(self, work: Work, operand: Operand, layers: Sequence[int]) -> None:
        self.work = work
        self.operand = operand
        self.numbers = operand.numbers
        self.layers = layers
        self.last = operand.at[-1]
        self.stored = work.read("Reading numbers", operand.examples.prompts, operand.at, list(map(site_of, layers)))

    def activations(self, layer: int, at: str) -> np.ndarray:
        return self.stored.gather(site_of(layer), at).astype(float)

    def explained(self, layer: int, *, is_headline: bool) -> ExperimentResult:
        """Measures R²: the share of the squared error of guessing the other folds' mean that a fit removes."""
        real = self.activations(layer, self.last)
        baseline = self.numbers.baseline_errors(real)

        def errors_removed(fits: Sequence[CodeFit]) -> dict[CodeFit, np.ndarray]:
            fitted = self.numbers.fitted(real, [fit for fit in fits if fit != FULL]) | {FULL: real}
            return {fit: baseline - ((real - fitted[fit]) ** 2).sum(axis=1) for fit in fits}

        scores = Scores(errors_removed, _ratio_of_sums)
        scores.require(CONTROLLED)
        figures = _with_controls("r2", scores)
        if is_headline:
            judged_codes = JUDGED if self.operand.is_one_token else ()
            _add_comparisons(figures, "r2", scores, judged_codes, zero="the mean")
        return self._kept(layer, "test", figures, is_headline=is_headline)

    def periods(self, layer: int, *, is_headline: bool) -> ExperimentResult:
        """Takes the Fourier spectrum, and probes for each period's remainder."""
        result = ExperimentResult()
        real = self.activations(layer, self.last)
        for period, power in self.numbers.spectrum(real).items():
            result.add("encoding_spectrum", [{"layer": layer, "period": period, "value": power}])
        for probe in self.numbers.probes(real):
            readable = rate(probe.hits)
            if self.operand.is_one_token:
                controls = {"shuffled": probe.shuffled_hits, "chance": probe.guessed_hits}
                leads = {name: paired_difference(probe.hits, hits) for name, hits in controls.items()}
                readable = against_controls(readable, leads)
            figures = PeriodMetrics(readable, rate(probe.shuffled_hits), rate(probe.guessed_hits))
            result.add("encoding_periods", estimate_rows(figures, layer=layer, period=probe.period))
            if is_headline:
                result.put(figures.at(layer=layer), str(probe.period))
        return result

    def helix(self, layer: int) -> ExperimentResult:
        """Places each value on the helix, for the pictures."""
        result = ExperimentResult()
        placed = self.numbers.on_helix(self.activations(layer, self.last)).tolist()
        for number, (line, *waves) in zip(self.numbers.values, placed, strict=True):
            for period, cos, sin in zip(self.numbers.span.periods, waves[::2], waves[1::2], strict=True):
                row = {"layer": layer, "number": number, "line": line, "period": period, "cos": cos, "sin": sin}
                result.add("encoding_helix", [row])
        return result

    def codes(self, layer: int) -> ExperimentResult:
        """Fits each code on every value, for users to write values with."""
        result = ExperimentResult()
        operand = self.operand
        about = origin(self.work, operand.examples)
        real = np.stack([self.activations(layer, at) for at in operand.at])
        for name, features in self.numbers.features.items():
            weights = weights_for(features, real)
            result.saved[f"codes/{name}"] = Code(
                name, operand.name, layer, self.numbers.span, operand.at, weights, **about
            )
        return result

    def best_layer(self, pairs: OperandPairs) -> tuple[int, ExperimentResult]:
        """Finds where the real activation gains most. Every layer's gains are kept, as shares of that one."""
        result = ExperimentResult()
        arms = self._arms(pairs, self.layers, [self.last], list(BY_LAYER.values()))
        gains = dict(zip(arms, pairs.gains(self.work, list(arms.values())), strict=True))
        best = max(self.layers, key=lambda layer: gains[layer, FULL].mean())
        for layer in self.layers if gains[best, FULL].mean() > 0 else ():
            figures = {
                code: {"restored": pairs.share(gains[layer, fit], gains[best, FULL])} for code, fit in BY_LAYER.items()
            }
            result |= self._kept(layer, "val", figures, is_headline=False)
        return best, result

    def restored(self, layer: int, pairs: OperandPairs) -> ExperimentResult:
        """Measures how much of the real activation's effect each code has, in place of the number's last token."""
        scores = Scores(partial(self._gains, layer, pairs), pairs.share)
        scores.require([*CONTROLLED, *FIRST_DRAWS])
        real_gain = pairs.share(scores.rows[FULL])
        if (real_gain.low or 0) <= 0:
            raise Unavailable("the donor's real activation does not clearly raise the logit of its answer")
        figures = _with_controls("restored", scores)
        figures["full"]["gain"] = real_gain
        judged_codes = JUDGED if self.operand.is_one_token else ("digits",)
        for code, comparison in _add_comparisons(figures, "restored", scores, judged_codes).items():
            controls = {name.replace(" ", "_"): fit for name, fit in comparison.controls.items()}
            controls.pop("polynomial", None)  # it is stored as the helix's rival
            controls["pca"] = CodeFit(code, "pca")
            if code in RIVALS and self.numbers.sizes[RIVALS[code]] == self.numbers.sizes[code]:
                controls["rival"] = CodeFit(RIVALS[code])
            figures[code] |= {f"over_{name}": scores.lead(CodeFit(code), fit) for name, fit in controls.items()}
        figures["helix"]["over_circles"] = scores.lead(CodeFit("helix"), CodeFit("circles"))
        return self._kept(layer, "test", figures, is_headline=True)

    def written(self, layer: int, pairs: OperandPairs) -> ExperimentResult:
        """Replaces every token of the operand, each by its own fit, and lets the model answer freely."""
        arms = self._arms(pairs, [layer], self.operand.at, list(REPORTED.values()))
        generated = self.work.generate("Writing values", pairs.bases.prompts, list(arms.values()))
        result = ExperimentResult()
        for code, answers in zip(REPORTED, generated, strict=True):
            written = clustered_rate(answers.right(pairs.donors.answers), pairs.numbers)
            result |= self._kept(layer, "test", {code: {"written": written}}, is_headline=True)
            columns = pairs.bases.problems, pairs.numbers, pairs.donors.answers, answers.texts, answers.values
            for problem, number, donor, text, predicted in zip(*columns, strict=True):
                row = {"code": code, "problem": str(problem), "number": number, "plain": problem.answer}
                result.add("encoding_answers", [row | {"donor": donor, "text": text, "predicted": predicted}])
        return result

    def _gains(self, layer: int, pairs: OperandPairs, fits: Sequence[CodeFit]) -> dict[CodeFit, np.ndarray]:
        arms = self._arms(pairs, [layer], [self.last], fits)
        return dict(zip(fits, pairs.gains(self.work, list(arms.values())), strict=True))

    def _arms(
        self, pairs: OperandPairs, layers: Sequence[int], at: Sequence[str], fits: Sequence[CodeFit]
    ) -> dict[tuple[int, CodeFit], Arm]:
        """Returns an arm for each layer and fit, which writes the donors' values by a fit that never saw them."""
        donors = self.work.read("Reading donors", pairs.donors.prompts, at, list(map(site_of, layers)))
        rows = list(map(self.numbers.values.index, pairs.numbers))
        arms: dict[tuple[int, CodeFit], Arm] = {(layer, fit): () for layer in layers for fit in fits}
        for layer in layers:
            for position in at:
                fitted = self.numbers.fitted(self.activations(layer, position), [fit for fit in fits if fit != FULL])
                for fit in fits:
                    values = donors.gather(site_of(layer), position) if fit == FULL else fitted[fit][rows]
                    arms[layer, fit] += (Replace(site_of(layer), values.astype(np.float32), at=position),)
        return arms

    def _kept(
        self, layer: int, split: str, figures: Mapping[str, Mapping[str, Estimate]], *, is_headline: bool
    ) -> ExperimentResult:
        """Returns the figures as rows of the table, and also as entries of the summary if they are its headlines."""
        result = ExperimentResult()
        sizes = self.numbers.sizes | {"pca": self.numbers.sizes["helix"], "full": self.work.model.d_model}
        for code, by_metric in figures.items():
            result.add("encoding", estimate_rows(by_metric, code=code, size=sizes[code], layer=layer, split=split))
            if is_headline:
                setting = {"layer": layer, "size": sizes[code], "operand": self.operand.name}
                setting["tokens"] = len(self.operand.at)
                placed = {metric: figure.at(**setting, **figure.setting) for metric, figure in by_metric.items()}
                result.put(EncodingMetrics(**placed), code)
        return result


def _ratio_of_sums(parts: np.ndarray, wholes: np.ndarray) -> Estimate:
    return bootstrap(lambda weights: weights @ parts / (weights @ wholes), len(parts))


def _with_controls(metric: str, scores: Scores) -> FiguresByCode:
    """Returns each code's figure, beside those of its shuffled values and of as many principal components."""
    figures = {code: {metric: scores.figure(fit)} for code, fit in REPORTED.items()}
    for fit in CONTROLLED:
        if fit.control:
            figures[fit.code][f"{metric}_{fit.control}"] = scores.figure(fit)
    return figures


def _add_comparisons(
    figures: FiguresByCode, metric: str, scores: Scores, judged_codes: Collection[str], zero: str = ""
) -> dict[str, Comparison]:
    """Puts the verdicts on the figures, and each shape's strongest relabelling beside it."""
    comparisons = {code: compare(scores, code, judged_codes, zero) for code in CODES}
    for code, comparison in comparisons.items():
        figures[code][metric] = comparison.figure
        if comparison.relabellings:
            strongest = scores.figure(comparison.controls["relabelled"])
            figures[code][f"{metric}_relabelled"] = strongest.at(draws=comparison.relabellings)
    return comparisons


def _unmeasured(result: ExperimentResult, text: str, names: Sequence[str]) -> None:
    result.note("encoding", text)
    for code in REPORTED:
        result.put(EncodingMetrics(**dict.fromkeys(names, UNMEASURED)), code)


def _caveats(operand: Operand, data: Dataset) -> Iterator[str]:
    name = operand.name
    if len(operand.usable) < len(data):
        yield f"The encoding uses only the positive values of {name} with {operand.numbers.span.length} digits."
    if len({prompt.ids[: prompt.tokens(name)[0]] for prompt in operand.examples.prompts}) > 1:
        yield f"The text before {name} varies, and no code can explain what that does to its activations."
    if unseen := operand.numbers.with_unseen_digit:
        yield f"{unseen} values of {name} have a digit that their fit never saw, which counts against the digits."
