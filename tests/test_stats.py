"""Each figure against scipy or scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from numlever.methods.stats import (
    auc,
    auc_difference,
    magnitude_metrics,
    mean,
    mean_difference,
    median,
    paired_difference,
    r2_difference,
    rate,
    regression_metrics,
)
from numlever.methods.stats.intervals import across_draws, clustered_rate


@pytest.mark.parametrize(("count", "n"), [(0, 5), (3, 10), (28, 200), (200, 200)])
def test_rates_have_wilsons_interval(count, n):
    found, expected = rate(np.arange(n) < count), stats.binomtest(count, n).proportion_ci(method="wilson")
    assert (found.value, found.low, found.high, found.n) == pytest.approx((count / n, *expected, n))


def test_nothing_measured_is_null_and_not_zero():
    assert [each([]).value for each in (rate, mean, median)] == [None] * 3
    assert auc(np.arange(4.0), np.ones(4)).value is None
    constant = regression_metrics(np.arange(5.0), np.full(5, 0.1), np.ones(5))
    assert constant["r2"].value is constant["pearson"].value is constant["r2_within_length"].value is None


def test_regression_metrics():
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 6, 300)
    truth = 3.3 * lengths + rng.random(300)
    predicted = truth + rng.normal(0.1, 0.2, 300)
    found = regression_metrics(predicted, truth, lengths)
    means = np.array([truth[lengths == length].mean() for length in lengths])
    assert {name: each.value for name, each in found.items()} == pytest.approx(
        {
            "pearson": stats.pearsonr(predicted, truth)[0],
            "r2": metrics.r2_score(truth, predicted),
            "r2_within_length": metrics.r2_score(truth - means, predicted - means),
            "mse": metrics.mean_squared_error(truth, predicted),
        }
    )
    theirs = stats.bootstrap(
        (truth, predicted),
        metrics.r2_score,
        paired=True,
        method="percentile",
        n_resamples=999,
        random_state=0,
    )
    assert (found["r2"].low, found["r2"].high) == pytest.approx(tuple(theirs.confidence_interval), abs=2e-4)


def test_knowing_only_the_length_scores_high_pooled_and_zero_within_length():
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 11, 5000)
    truth = np.log2(rng.uniform(10.0 ** (lengths - 1), 10.0**lengths))
    found = regression_metrics(
        np.array([truth[lengths == n].mean() for n in range(2, 11)])[lengths - 2], truth, lengths
    )
    assert found["r2"].value == pytest.approx(0.990, abs=0.001)
    assert found["r2_within_length"].value == pytest.approx(0, abs=1e-9)


def test_pearson_is_centred():
    truth = np.linspace(10, 20, 50)
    assert regression_metrics(30 - truth, truth, np.ones(50))["pearson"].value == pytest.approx(-1)


def test_aacc_is_an_absolute_error_under_one_percent():
    read = np.log2([1000, 1009.9, 990.1, 1010.1, 989.9, 1, 10**9])
    assert magnitude_metrics(read, np.full(7, np.log2(1000)), np.ones(7))["aacc"].value == pytest.approx(3 / 7)


def test_auc_with_ties():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.3
    scores = np.round(labels + rng.normal(size=200))
    found = auc(scores, labels)
    assert found.value == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert 0.5 < found.low < found.value < found.high < 1
    assert auc(-scores, labels).value == pytest.approx(1 - found.value)


def test_the_medians_interval():
    values = np.random.default_rng(0).exponential(size=41)
    expected = stats.quantile_test(values).confidence_interval()
    assert (median(values).low, median(values).high) == (expected.low, expected.high)


def test_paired_intervals_cover_the_truth_and_use_the_pairing():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        luck = rng.random(100)
        found = paired_difference(luck < 0.5, luck < 0.4)
        covered += found.low <= 0.1 <= found.high
    assert 920 <= covered <= 990
    assert found.high - found.low < 0.2  # unpaired, it would be 0.27
    same = paired_difference([True] * 30, [True] * 30)
    assert same.low < same.value == 0 < same.high


def test_two_lucky_cases_are_no_sure_gain():
    few = mean_difference([1, 1], [0, 0], ["units"] * 2, [0, 1])
    assert (few.value, few.low < 0) == (1, True)
    many = mean_difference([1] * 40 + [0] * 20, [0] * 60, ["units"] * 40 + ["tens"] * 20, range(60))
    assert many.low <= many.value == 0.5  # each group counts alike
    assert many.low > 0.4


@pytest.mark.parametrize("fired", [0, 3])
def test_copies_of_a_pattern_count_as_one_case(fired):
    patterns = np.repeat(range(30), 20)
    found, wilson = (
        clustered_rate(patterns < fired, patterns.tolist()),
        stats.binomtest(fired, 30).proportion_ci(method="wilson"),
    )
    assert (found.value, found.high, found.n) == pytest.approx((fired / 30, wilson.high, 600))
    assert found.low <= wilson.low


def test_draws_that_differ_widen_an_interval_to_students_and_draws_that_agree_do_not_narrow_it():
    shares = np.array([0.3, 0.6, 0.4, 0.5, 0.7])
    differing, agreeing = ((np.arange(100)[:, None] < 100 * own).flatten() for own in (shares, np.full(5, 0.5)))
    found = across_draws(rate(differing), differing, 5)
    assert (found.low, found.high) == pytest.approx(tuple(stats.ttest_1samp(shares, 0).confidence_interval()))
    assert across_draws(rate(agreeing), agreeing, 5) == rate(agreeing)


def test_a_difference_of_aucs_is_paired_and_resamples_whole_clusters():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.5
    control = labels + rng.normal(size=200)
    scores = control + 0.15 * labels
    lead = auc_difference(scores, control, labels)
    assert lead.value == pytest.approx(metrics.roc_auc_score(labels, scores) - metrics.roc_auc_score(labels, control))
    assert lead.low > 0
    assert auc(scores, labels).low < auc(control, labels).value  # an unpaired comparison would miss this lead
    copies = [np.repeat(values, 5) for values in (scores, control, labels)]
    clustered = auc_difference(*copies, np.repeat(range(200), 5).tolist())
    assert (clustered.low, clustered.high, clustered.n) == pytest.approx((lead.low, lead.high, 1000))


def test_a_difference_of_r2_matches_scikit_learn():
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 5, 200)
    truth = rng.normal(size=(200, 3)) + lengths[:, None]
    predicted = truth + rng.normal(0, 0.5, truth.shape)
    control = truth + rng.normal(0, 0.7, truth.shape)

    def expected(rows, means=0):
        first, second = (
            metrics.r2_score((truth - means)[rows], (values - means)[rows], multioutput="variance_weighted")
            for values in (predicted, control)
        )
        return first - second

    rows = np.arange(200)
    lead = r2_difference(predicted, control, truth)
    reference = stats.bootstrap((rows,), expected, method="percentile", n_resamples=399, random_state=0)
    assert lead.value == pytest.approx(expected(rows))
    assert (lead.low, lead.high) == pytest.approx(tuple(reference.confidence_interval), abs=0.01)
    means = np.array([truth[lengths == length].mean(axis=0) for length in lengths])
    assert r2_difference(predicted, control, truth, within=lengths).value == pytest.approx(expected(rows, means))


def test_a_figure_that_is_no_share_states_its_range():
    truth = np.arange(8.0)
    assert rate([True, False]).bounds is mean(truth / 8).bounds is None
    assert paired_difference([1, 1], [0, 1]).bounds == mean_difference([1, 1], [0, 1], "xx", [0, 1]).bounds == (-1, 1)
    assert mean(truth).bounds == median(truth).bounds == paired_difference(truth, -truth).bounds == (None, None)
    assert regression_metrics(truth / 2, truth, np.ones(8))["r2"].bounds == (None, 1)
