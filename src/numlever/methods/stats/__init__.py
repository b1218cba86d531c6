"""Computes estimates with their counts and 95% intervals."""

from numlever.methods.stats.intervals import (
    UNMEASURED,
    Estimate,
    clustered_bootstrap,
    mean,
    mean_difference,
    mean_rate,
    median,
    paired_difference,
    rate,
)
from numlever.methods.stats.metrics import area_under_curve, auc, magnitude_metrics, regression_metrics
from numlever.methods.stats.paired import auc_difference, r2_difference, weighted_r2

__all__ = [
    "UNMEASURED",
    "Estimate",
    "area_under_curve",
    "auc",
    "auc_difference",
    "clustered_bootstrap",
    "magnitude_metrics",
    "mean",
    "mean_difference",
    "mean_rate",
    "median",
    "paired_difference",
    "r2_difference",
    "rate",
    "regression_metrics",
    "weighted_r2",
]
