"""The patching grid and the digit table."""

from collections.abc import Iterator

import pandas as pd

from numlever.reporting.charts import Figure, Tables, counted, heat, ranges


def figures(tables: Tables) -> Iterator[Figure]:
    if "patch" not in tables:
        return
    grid = tables["patch"]
    metrics = dict(iter(grid.groupby("metric")))
    titles = {
        "mean_effect": ("Mean effect", "distance moved (donor = 1)"),
        "median_effect": ("Median effect", "distance moved (donor = 1)"),
        "changed": ("Answers that change", "share of problems"),
    }
    yield Figure(
        "The effect of one patched state",
        "One block's output at one token is taken from the same problem with all nines for a. 0 leaves the answer "
        "as it was; 1 moves it as far as the donor's answer is, in either direction; more is drawn as 1. "
        "Patched answers that cannot be "
        f"parsed count as changed and have no effect size. {counted(metrics['changed'])} problems.",
        "patch",
        [heat(metrics[metric], title, "position", unit, domain=[0, 1]) for metric, (title, unit) in titles.items()],
    )
    if "patch_digits" not in tables:
        return
    digits = tables["patch_digits"]
    layer = digits["layer"].iloc[0]
    if "place_value" in metrics:
        expected = metrics["place_value"].query("layer == @layer")
        measured = grid[grid["layer"].eq(layer) & grid["position"].isin(expected["position"])]
        names = {
            "median_effect": "measured, median",
            "mean_effect": "measured, mean",
            "place_value": "place value, mean",
        }
        shown = pd.concat([measured[measured["metric"].str.endswith("_effect")], expected]).replace({"metric": names})
        yield Figure(
            "Against place value",
            "If a patch changed only its own digit and the model calculated exactly, the two means would be equal. "
            f"A few answers of the wrong length can rule a mean. {counted(expected)} problems.",
            "patch",
            [ranges(shown, f"Layer {layer}", "position", "effect", series="metric", share=False)],
        )
    yield Figure(
        f"One problem, digit by digit, at layer {layer}",
        "What the model answers under each patch, beside the problem that has only that digit made 9. The problem is "
        "the first that the model and its donor get right, where there is one.",
        "patch_digits",
        rows=digits[["patch", "predicted", "as_if", "answer"]].set_axis(
            ["patch", "the model's answer", "as if", "which gives"], axis=1
        ),
    )
