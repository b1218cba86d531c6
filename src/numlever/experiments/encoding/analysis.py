"""Fits the codes to an operand's activations, and measures what each of them explains and restores."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from numlever.engine import Arm, Replace
from numlever.errors import Unavailable
from numlever.experiments.encoding.codes import CODES, Code, site_of, weights_for
from numlever.experiments.encoding.comparing import (
    FIRST_RELABELLINGS,
    FULL,
    RELABELLED,
    CodeComparison,
    FitScores,
    compare_with_controls,
    relabellings,
)
from numlever.experiments.encoding.metrics import RIVALS, EncodingMetrics, PeriodMetrics
from numlever.experiments.encoding.operand import Operand
from numlever.experiments.encoding.reading import CodeFit
from numlever.experiments.encoding.restoring import donor_logit_gains, donor_values, share_of_gain
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.clean_run import origin
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.stats.intervals import bootstrap, clustered_rate, paired_difference, rate
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import Estimate

# The fits that have a row in the tables, by their name there.
REPORTED_FITS = {code: CodeFit(code) for code in CODES} | {"pca": CodeFit("helix", "pca"), "full": FULL}
# Patching at every layer is most of a run's time, so the helix's two closest variants are patched at one layer alone.
FITS_AT_EVERY_LAYER = {code: fit for code, fit in REPORTED_FITS.items() if code not in ("circles", "digit_polynomial")}
FITS_WITH_CONTROLS = [CodeFit(code, control) for code in CODES for control in ("", "shuffled", "pca")]
FIRST_RELABELLED_FITS = list(
    dict.fromkeys(fit for code in RELABELLED for fit in relabellings(code, FIRST_RELABELLINGS))
)
JUDGED_CODES = ("log", "linear", "digits", "helix")  # The other codes serve only as their controls.

FiguresByCode = dict[str, dict[str, Estimate]]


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
        self.last_token = operand.at[-1]
        self.stored = work.read("Reading numbers", operand.examples.prompts, operand.at, list(map(site_of, layers)))

    def activations(self, layer: int, at: str) -> np.ndarray:
        """Returns the activations (values, d_model) at one of the operand's tokens."""
        return self.stored.gather(site_of(layer), at).astype(float)

    def explained(self, layer: int, *, is_headline: bool) -> ExperimentResult:
        """Measures R²: the share of the squared error of guessing the other folds' mean that a fit removes."""
        real = self.activations(layer, self.last_token)
        baseline = self.numbers.baseline_errors(real)

        def errors_removed(fits: Sequence[CodeFit]) -> dict[CodeFit, np.ndarray]:
            fitted = self.numbers.fitted(real, [fit for fit in fits if fit != FULL]) | {FULL: real}
            return {fit: baseline - ((real - fitted[fit]) ** 2).sum(axis=1) for fit in fits}

        scores = FitScores(errors_removed, _ratio_of_sums)
        scores.require(FITS_WITH_CONTROLS)
        figures = _with_controls("r2", scores)
        if is_headline:
            judged_codes = JUDGED_CODES if self.operand.is_one_token else ()
            _add_comparisons(figures, "r2", scores, judged_codes, zero="the mean")
        return self._as_result(layer, "test", figures, is_headline=is_headline)

    def periods(self, layer: int, *, is_headline: bool) -> ExperimentResult:
        """Takes the Fourier spectrum over the values, and probes for each period's remainder."""
        result = ExperimentResult()
        real = self.activations(layer, self.last_token)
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
        """Returns the table of each value's place on the fitted helix, from which the report draws its pictures."""
        result = ExperimentResult()
        placed = self.numbers.on_helix(self.activations(layer, self.last_token)).tolist()
        for number, (line, *waves) in zip(self.numbers.values, placed, strict=True):
            for period, cos, sin in zip(self.numbers.span.periods, waves[::2], waves[1::2], strict=True):
                row = {"layer": layer, "number": number, "line": line, "period": period, "cos": cos, "sin": sin}
                result.add("encoding_helix", [row])
        return result

    def codes(self, layer: int) -> ExperimentResult:
        """Fits each code on every value, for users to write values with."""
        result = ExperimentResult()
        operand = self.operand
        fitted_on = origin(self.work, operand.examples)
        real = np.stack([self.activations(layer, at) for at in operand.at])
        for name, features in self.numbers.features.items():
            weights = weights_for(features, real)
            result.saved[f"codes/{name}"] = Code(
                name, operand.name, layer, self.numbers.span, operand.at, weights, **fitted_on
            )
        return result

    def best_layer(self, pairs: CounterfactualPairs) -> tuple[int, ExperimentResult]:
        """Returns the layer at which the real activation gains most, and every layer's gains as shares of that."""
        result = ExperimentResult()
        arms = self._arms(pairs, self.layers, [self.last_token], list(FITS_AT_EVERY_LAYER.values()))
        gains = dict(zip(arms, donor_logit_gains(self.work, pairs, list(arms.values())), strict=True))
        best = max(self.layers, key=lambda layer: gains[layer, FULL].mean())
        best_gains = gains[best, FULL]
        if best_gains.mean() > 0:
            for layer in self.layers:
                figures = {
                    code: {"restored": share_of_gain(pairs, gains[layer, fit], best_gains)}
                    for code, fit in FITS_AT_EVERY_LAYER.items()
                }
                result |= self._as_result(layer, "val", figures, is_headline=False)
        return best, result

    def restored(self, layer: int, pairs: CounterfactualPairs) -> ExperimentResult:
        """Measures how much of the real activation's effect each code has, in place of the number's last token."""
        scores = FitScores(partial(self._gains, layer, pairs), partial(share_of_gain, pairs))
        scores.require([*FITS_WITH_CONTROLS, *FIRST_RELABELLED_FITS])
        real_gain = share_of_gain(pairs, scores.rows[FULL])
        if (real_gain.low or 0) <= 0:
            raise Unavailable("the donor's real activation does not clearly raise the logit of its answer")
        figures = _with_controls("restored", scores)
        figures["full"]["gain"] = real_gain
        judged_codes = JUDGED_CODES if self.operand.is_one_token else ("digits",)
        for code, comparison in _add_comparisons(figures, "restored", scores, judged_codes).items():
            controls = {name.replace(" ", "_"): fit for name, fit in comparison.controls.items()}
            controls.pop("polynomial", None)  # The lead over it is stored as that over the helix's rival.
            controls["pca"] = CodeFit(code, "pca")
            if code in RIVALS and self.numbers.sizes[RIVALS[code]] == self.numbers.sizes[code]:
                controls["rival"] = CodeFit(RIVALS[code])
            figures[code] |= {f"over_{name}": scores.lead(CodeFit(code), fit) for name, fit in controls.items()}
        figures["helix"]["over_circles"] = scores.lead(CodeFit("helix"), CodeFit("circles"))
        return self._as_result(layer, "test", figures, is_headline=True)

    def written(self, layer: int, pairs: CounterfactualPairs) -> ExperimentResult:
        """Replaces every token of the operand, each by its own fit, and lets the model answer freely."""
        arms = self._arms(pairs, [layer], self.operand.at, list(REPORTED_FITS.values()))
        generated = self.work.generate("Writing values", pairs.prompts, list(arms.values()))
        values = donor_values(pairs)
        donor_answers = [pair.donor.answer for pair in pairs.items]
        result = ExperimentResult()
        for code, answers in zip(REPORTED_FITS, generated, strict=True):
            written = clustered_rate(answers.right(donor_answers), values)
            result |= self._as_result(layer, "test", {code: {"written": written}}, is_headline=True)
            for index, pair in enumerate(pairs.items):
                row = {
                    "code": code,
                    "problem": str(pair.problem),
                    "number": values[index],
                    "plain": pair.problem.answer,
                    "donor": donor_answers[index],
                    "text": answers.texts[index],
                    "predicted": answers.values[index],
                }
                result.add("encoding_answers", [row])
        return result

    def _gains(self, layer: int, pairs: CounterfactualPairs, fits: Sequence[CodeFit]) -> dict[CodeFit, np.ndarray]:
        """Returns how much each fit, at the operand's last token, raises the logit of each donor's answer."""
        arms = self._arms(pairs, [layer], [self.last_token], fits)
        return dict(zip(fits, donor_logit_gains(self.work, pairs, list(arms.values())), strict=True))

    def _arms(
        self, pairs: CounterfactualPairs, layers: Sequence[int], at: Sequence[str], fits: Sequence[CodeFit]
    ) -> dict[tuple[int, CodeFit], Arm]:
        """Returns an arm for each layer and fit, which writes the donors' values by a fit that never saw them."""
        donors = self.work.read("Reading donors", pairs.donor_prompts, at, list(map(site_of, layers)))
        rows = [self.numbers.values.index(value) for value in donor_values(pairs)]
        arms: dict[tuple[int, CodeFit], Arm] = {(layer, fit): () for layer in layers for fit in fits}
        for layer in layers:
            for position in at:
                fitted = self.numbers.fitted(self.activations(layer, position), [fit for fit in fits if fit != FULL])
                for fit in fits:
                    values = donors.gather(site_of(layer), position) if fit == FULL else fitted[fit][rows]
                    arms[layer, fit] += (Replace(site_of(layer), values.astype(np.float32), at=position),)
        return arms

    def _as_result(
        self, layer: int, split: str, figures: Mapping[str, Mapping[str, Estimate]], *, is_headline: bool
    ) -> ExperimentResult:
        """Returns the figures as rows of the table, and also as entries of the summary if they are its headlines."""
        result = ExperimentResult()
        sizes = self.numbers.sizes | {"pca": self.numbers.sizes["helix"], "full": self.work.model.d_model}
        for code, by_metric in figures.items():
            result.add("encoding", estimate_rows(by_metric, code=code, size=sizes[code], layer=layer, split=split))
            if is_headline:
                tokens = len(self.operand.at)
                setting = {"layer": layer, "size": sizes[code], "operand": self.operand.name, "tokens": tokens}
                placed = {metric: figure.at(**setting, **figure.setting) for metric, figure in by_metric.items()}
                result.put(EncodingMetrics(**placed), code)
        return result


def _ratio_of_sums(parts: np.ndarray, wholes: np.ndarray) -> Estimate:
    return bootstrap(lambda weights: weights @ parts / (weights @ wholes), len(parts))


def _with_controls(metric: str, scores: FitScores) -> FiguresByCode:
    """Returns each code's figure, beside those of its shuffled values and of as many principal components."""
    figures = {code: {metric: scores.figure(fit)} for code, fit in REPORTED_FITS.items()}
    for fit in FITS_WITH_CONTROLS:
        if fit.control:
            figures[fit.code][f"{metric}_{fit.control}"] = scores.figure(fit)
    return figures


def _add_comparisons(
    figures: FiguresByCode, metric: str, scores: FitScores, judged_codes: Collection[str], zero: str = ""
) -> dict[str, CodeComparison]:
    """Puts the verdicts on the figures, and each shape's strongest relabelling beside it."""
    comparisons = {code: compare_with_controls(scores, code, judged_codes, zero) for code in CODES}
    for code, comparison in comparisons.items():
        figures[code][metric] = comparison.figure
        if comparison.relabellings:
            strongest = scores.figure(comparison.controls["relabelled"])
            figures[code][f"{metric}_relabelled"] = strongest.at(draws=comparison.relabellings)
    return comparisons
