"""Counts how often simulated studies are given a positive verdict: on planted nulls, and on planted effects.

Usage: python -m bench.calibration [--studies 200] [--seed 0]

Only the model is simulated. An edit works on a row with log-odds that add up the worth of its vector, that of its
setting and the ease of the row. The spreads make 19 searched random directions fix from about 0% to about 45% of the
errors, as on SmolLM2-360M. A null is one more draw from the same distribution.

The second table is for the donor check, the saturation check and "beats control", at the number of cases that a quick
and a full run give them. Each null passes everything but the check that is simulated.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from numlever.experiments.map.checks import variable_checks
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.step import FEWEST_CONTROL_CASES, SIZES
from numlever.experiments.map.variables.controls import donor_figures, saturation_figures
from numlever.experiments.steer.controlled_search import mean_effect
from numlever.methods.rng import stream
from numlever.methods.stats import mean_difference, paired_difference, rate
from numlever.methods.verdict import FEWEST_CASES, RankAmongControls, against_controls, gain_check, judged
from numlever.metrics import BEATS_CONTROL, LEVER, NO_LEVER, NOT_TESTED, Estimate

CONTROLS = 19
SETTINGS = 10  # A quick search tries about so many pairs of a layer and a strength.
VALIDATION_ERRORS = 34  # The model gets so many of 40 validation problems wrong.
TEST_ERRORS = 170  # It gets so many of 200 test problems wrong.
COLUMNS = 4  # An edit of a single digit has a case in each column of each problem.
SEARCHED_PROBLEMS = 20
TESTED_PROBLEMS = 100

RANDOM_LOG_ODDS = -4.5  # These are the log-odds that a typical random vector works.
PLANTED_LOG_ODDS = 1.0  # These are a lever's, at its one good setting.
# The log-odds vary by vector, by setting and by row, with these standard deviations.
BY_VECTOR = 1.4
BY_SETTING = 1.0
BY_ROW = 1.2
BY_CASE = np.pi / np.sqrt(3)  # This is the standard deviation of the logistic noise that decides a single case.
DAMAGE = 0.15  # Where an edit does not work, this share of the answers still moves, either way.

WORKS = 0.69  # A planted effect works in this share of cases.
RIVAL = 0.2  # Its rival explanation comes true in this share, which is how often SmolLM2-360M's carry overshoots.
NULL_RATES = (0.2, 0.4)  # A planted "add one" works in a share of cases from this range.
CASES_PER_PROBLEM = 2
CHECKED_CASES = {"quick": FEWEST_CONTROL_CASES, "full": SIZES["full"][-1]}
SURE_GAIN = Estimate(0.5, 0.4, 0.6, 100)  # With this gain over random edits, only the simulated check can stop a lever.


class SimulatedStudy(NamedTuple):
    """The outcome of one simulated study.

    Attributes:
        verdict: The verdict that numlever gives.
        passes_old_rule: Whether the paired gain over a single random control is above the margin.
        effect: The mean effect of the edit that is judged.
        controls: The mean effect of each control.
    """

    verdict: str | None
    passes_old_rule: bool
    effect: float
    controls: np.ndarray


def whole_answers(rng: np.random.Generator, planted: bool, *, signed: bool) -> SimulatedStudy:
    """Simulates a direction that acts on the whole answer, among its random controls.

    The effect is the share of errors fixed or, if `signed`, the share of answers made larger less that made smaller.
    """
    directions = 1 + CONTROLS
    shape = directions, SETTINGS, 1
    log_odds = RANDOM_LOG_ODDS + rng.normal(0, BY_VECTOR, (directions, 1, 1)) + rng.normal(0, BY_SETTING, shape)
    signs = rng.choice([-1.0, 1.0], shape)
    if planted:
        log_odds[0, 0] = PLANTED_LOG_ODDS
        signs[0, 0] = 1
    chances = expit(log_odds + rng.normal(0, BY_ROW, VALIDATION_ERRORS + TEST_ERRORS))
    effects = rng.random(chances.shape) < chances
    if signed:
        damage = rng.choice([-1.0, 0.0, 1.0], chances.shape, p=[DAMAGE / 2, 1 - DAMAGE, DAMAGE / 2])
        effects = np.where(effects, signs, damage)
    tested = np.array([_searched(by_setting, VALIDATION_ERRORS) for by_setting in effects])
    ranking = RankAmongControls(tested[0], tested[1:])
    verdict = judged(mean_effect(tested[0]), ranking.checks).verdict
    one_control = gain_check(paired_difference(tested[0], tested[1]))
    return SimulatedStudy(verdict, bool(one_control.passed), tested[0].mean(), tested[1:].mean(axis=1))


def single_digits(rng: np.random.Generator, planted: bool, *, values: int) -> SimulatedStudy:
    """Simulates edits of a variable that has so many values in each column.

    The variable has a vector for each column, old value and new value. The control has a new vector for each case.
    """
    problems = SEARCHED_PROBLEMS + TESTED_PROBLEMS
    rows, columns = np.divmod(np.arange(problems * COLUMNS), COLUMNS)
    value_changes = values * (values - 1)
    searched_cases = SEARCHED_PROBLEMS * COLUMNS
    ease = rng.normal(0, BY_ROW, problems)[rows]

    def tested_hits(vector_of_case: np.ndarray, is_lever: bool) -> np.ndarray:
        count = vector_of_case.max() + 1
        log_odds = RANDOM_LOG_ODDS + rng.normal(0, BY_VECTOR, count) + rng.normal(0, BY_SETTING, (SETTINGS, count))
        if is_lever:
            log_odds[0] = PLANTED_LOG_ODDS
        hits = rng.random((SETTINGS, len(rows))) < expit(log_odds[:, vector_of_case] + ease)
        return _searched(hits, searched_cases)

    variable_hits = tested_hits(columns * value_changes + rng.integers(value_changes, size=len(rows)), planted)
    control_hits = tested_hits(np.arange(len(rows)), False)
    gain = mean_difference(
        variable_hits, control_hits, columns[searched_cases:].tolist(), rows[searched_cases:].tolist()
    )
    check = gain_check(gain)
    verdict = judged(gain, [check]).verdict
    return SimulatedStudy(verdict, bool(check.passed), variable_hits.mean(), control_hits.mean(keepdims=True))


def _searched(effects: np.ndarray, validation: int) -> np.ndarray:
    """Returns the test rows' effects at the setting that is best on the first `validation` rows of (settings, rows)."""
    return effects[effects[:, :validation].sum(axis=1).argmax(), validation:]


KINDS: dict[str, Callable[[np.random.Generator, bool], SimulatedStudy]] = {
    "correctness": partial(whole_answers, signed=False),
    "magnitude": partial(whole_answers, signed=True),
    "digit": partial(single_digits, values=10),
    "carry": partial(single_digits, values=2),
}


def simulate(kind: str, planted: bool, count: int, seed: int = 0) -> list[SimulatedStudy]:
    """Returns `count` independent studies of one kind of edit, which is a planted lever or a null."""
    return [KINDS[kind](stream(f"calibration {kind}", seed, planted, number), planted) for number in range(count)]


def saturation_study(rng: np.random.Generator, planted: bool, cases: int) -> str | None:
    """Judges a variable of two values. The null adds one, so it overshoots as often as it steers, and else stays."""
    rows = np.arange(cases) // CASES_PER_PROBLEM
    null_rate = rng.uniform(*NULL_RATES)
    steered = _draws(rng, rows) < (WORKS if planted else null_rate)
    reversed_push = _draws(rng, rows)
    overshoots = reversed_push < (RIVAL if planted else null_rate)
    stays = reversed_push > 1 - WORKS if planted else ~overshoots
    return _lever_verdict(saturation_figures(steered, stays, overshoots, rows.tolist()))


def donor_study(rng: np.random.Generator, planted: bool, cases: int) -> str | None:
    """Judges a variable of ten values. Under the null, the donor's own answer comes as often as the wanted one."""
    rows = np.arange(cases) // CASES_PER_PROBLEM
    null_rate = rng.uniform(*NULL_RATES)
    draws = _draws(rng, rows)
    works = draws < (WORKS if planted else null_rate)
    copied = draws > 1 - (RIVAL if planted else null_rate)
    return _lever_verdict(donor_figures(works, copied, np.ones(cases, dtype=bool), rows.tolist()))


def comparison_study(rng: np.random.Generator, planted: bool, cases: int) -> str | None:
    """Judges a rate against one control, on one case for each problem. The null has two equal rates."""
    null_rate = rng.uniform(0.1, 0.9)
    hits = rng.random(cases) < (WORKS if planted else null_rate)
    control_hits = rng.random(cases) < (RIVAL if planted else null_rate)
    return against_controls(rate(hits), {"control": paired_difference(hits, control_hits)}).verdict


def _draws(rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Returns a uniform number for each case. Those of one problem are correlated, as its cases tend to go alike."""
    shared = rng.normal(0, BY_ROW, rows.max() + 1)[rows]
    return ndtr((shared + rng.normal(0, BY_CASE, len(rows))) / np.hypot(BY_ROW, BY_CASE))


def _lever_verdict(figures: MapMetrics) -> str | None:
    return judged(SURE_GAIN, variable_checks(SURE_GAIN, figures, is_the_answer=False)).verdict


CHECKS = {"saturation": saturation_study, "donor": donor_study, "beats control": comparison_study}


def count_positive(check: str, planted: bool, cases: int, count: int, seed: int = 0) -> int:
    """Returns how many of `count` simulated studies are called a lever, or said to beat their control."""
    rngs = (stream(f"calibration {check}", seed, planted, cases, number) for number in range(count))
    return sum(CHECKS[check](rng, planted, cases) in (LEVER, BEATS_CONTROL) for rng in rngs)


def print_checks(count: int, seed: int) -> None:
    print(f"| Positive, of {count} studies | Cases | Null | Planted effect |")
    print("|---" * 4 + "|")
    for check in CHECKS:
        sizes = dict(CHECKED_CASES)
        if check == "beats control":
            sizes["quick"] = FEWEST_CASES
        for size, cases in sizes.items():
            on_null = count_positive(check, False, cases, count, seed)
            on_planted = count_positive(check, True, cases, count, seed)
            print(f"| {check}, {size} | {cases} | {on_null} | {on_planted} |")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.calibration", description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.studies < 1 or options.seed < 0:
        parser.error("--studies must be at least 1, and --seed at least 0")
    verdicts = LEVER, NO_LEVER, NOT_TESTED
    print(f"| Of {options.studies} studies | {' | '.join(verdicts)} | lever by one control | Effect | Controls |")
    print("|---" * 7 + "|")
    for kind in KINDS:
        for planted in (False, True):
            studies = simulate(kind, planted, options.studies, options.seed)
            counts = Counter(study.verdict for study in studies)
            least, most = np.median([(study.controls.min(), study.controls.max()) for study in studies], axis=0)
            cells = [
                f"{kind}, {'lever' if planted else 'null'}",
                *(counts[verdict] for verdict in verdicts),
                sum(study.passes_old_rule for study in studies),
                f"{np.mean([study.effect for study in studies]):.0%}",
                " to ".join(dict.fromkeys((f"{least:.0%}", f"{most:.0%}"))),
            ]
            print(f"| {' | '.join(map(str, cells))} |")
    print("Effect is the mean over the studies; Controls, the weakest and the strongest of a median study.\n")
    print_checks(options.studies, options.seed)


if __name__ == "__main__":
    main()
