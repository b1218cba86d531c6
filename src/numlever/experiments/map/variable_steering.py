"""Steers each of the task's variables with a difference of class means, and judges whether that is a lever."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from numlever.experiments.map.checks import variable_checks
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.tables import column_rows, curve_rows
from numlever.experiments.map.variables.cases import Case
from numlever.experiments.map.variables.controls import controls_of, decides_the_answer, run_controls
from numlever.experiments.map.variables.writing import LayerSearch, MeanShift, Writer
from numlever.framework.result import ExperimentResult
from numlever.methods.stats import mean_difference
from numlever.methods.verdict import Check, gain_check, judged, on_enough_problems, on_every_layer
from numlever.metrics import LEVER, Estimate

CURVE_MULTIPLE = 2  # The layers that are not chosen are tested on so many times the search's cases.


class SteeringCases(NamedTuple):
    """The cases on which one group of variables is steered."""

    search: list[Case]
    test: list[Case]
    rare: list[Case]  # These count only in the table by column, which they give enough cases of their kind.


@dataclass(frozen=True)
class VariableSteering:
    """Searches on `search_cases` cases of each variable, and runs its specificity controls on `control_cases`."""

    writer: Writer
    search_cases: int
    control_cases: int

    def run(
        self, cases: Mapping[str, SteeringCases], skill: Mapping[str, Check]
    ) -> tuple[dict[str, MeanShift], ExperimentResult]:
        """Returns each group's best intervention, and the figures and verdicts of all of them on the test cases.

        `skill` says for each group whether the cases that the model has right are more than luck.
        """
        writer = self.writer
        searches = writer.search({group: cases[group].search for group in cases}, self.search_cases)
        levers = {group: searches[group, "steerable"].best for group in cases}
        result = self._curves(searches, levers, cases)

        controls = {
            group: controls_of(writer, lever, cases[group].test[: self.control_cases])
            for group, lever in levers.items()
        }
        for group, figures in run_controls(writer, controls).items():
            control = searches[group, "random"].best
            result |= self._verdict(levers[group], control, cases[group].test, figures, skill[group])
        return levers, result

    def _curves(
        self,
        searches: dict[tuple[str, str], LayerSearch],
        levers: dict[str, MeanShift],
        cases: Mapping[str, SteeringCases],
    ) -> ExperimentResult:
        """Tests every layer's best strength in one pass, and returns the tables by layer and by column."""
        result = ExperimentResult()
        n_curve_cases = CURVE_MULTIPLE * self.search_cases
        cases_by_shift = {
            shift: cases[shift.variable].test[:n_curve_cases]
            for searched in searches.values()
            for shift in searched.by_layer
        }
        chosen = [searched.best for searched in searches.values()]
        for shift in chosen + [lever.randomised for lever in levers.values()]:
            cases_by_shift[shift] = cases[shift.variable].test + cases[shift.variable].rare
        hits = self.writer.hits("Steering test cases", cases_by_shift)

        for (group, arm), (best, by_layer) in searches.items():
            test_cases = cases[group].test
            curve = {
                shift.layer: self.writer.rate(shift, test_cases if shift == best else test_cases[:n_curve_cases])
                for shift in by_layer
            }
            strengths = {shift.layer: shift.strength for shift in by_layer}
            result.add("map", curve_rows(group, arm, curve, best.layer, strengths))
            places = [(case.slot, case.row) for case in cases_by_shift[best]]
            result.add("map_columns", column_rows(self.writer.data, group, arm, best.layer, places, hits[best]))
        return result

    def _verdict(
        self, lever: MeanShift, control: MeanShift, cases: list[Case], figures: MapMetrics, skill: Check
    ) -> ExperimentResult:
        """Judges a variable's lever, given the figures of its controls, and saves it if it gains over random edits."""
        result = ExperimentResult()
        writer = self.writer
        n_layers = writer.work.model.n_layers
        rows = [case.row for case in cases]
        hits = writer.hits("", {lever: cases, control: cases})
        gain = mean_difference(hits[lever], hits[control], [case.slot for case in cases], rows)
        checks = variable_checks(gain, figures, is_the_answer=decides_the_answer(figures))
        checks = on_every_layer([*checks, skill], len(writer.readings.clean_run.layers), n_layers)

        steerable = self._rate_with_setting(lever, cases)
        if lever.layer == n_layers - 1:  # No block is left, so the edit can only add to the logits.
            steerable = steerable.at(**steerable.setting, oracle=True)
        steerable = judged(steerable, on_enough_problems(checks, rows))
        figures = replace(
            figures,
            steerable=steerable,
            random=self._rate_with_setting(control, cases),
            random_matched=writer.rate(lever.randomised, cases),
            over_random=gain.at(lever=steerable.verdict == LEVER),
        )
        if cases[0].by_digit:
            consistent = [case for case in cases if case.agrees_with_what_is_fed(writer.data)]
            figures = replace(figures, steerable_consistent=writer.rate(lever, consistent))
        result.put(figures, lever.variable)
        if gain_check(gain).passed:
            result.saved |= {f"directions/{saved.name}": saved for saved in writer.levers(lever)}
        return result

    def _rate_with_setting(self, shift: MeanShift, cases: list[Case]) -> Estimate:
        return self.writer.rate(shift, cases).at(layer=shift.layer, strength=shift.strength, scale="means")
