"""Every figure that a command stores is declared, with bounds that hold it."""

import json
import math
import zipfile

import pytest
from test_released import ARCHIVE

from numlever.experiments.registry import is_headline, metric_named


def stored_figures():
    with zipfile.ZipFile(ARCHIVE) as archive:
        summaries = [json.loads(archive.read(name)) for name in archive.namelist() if name.endswith("summary.json")]
    return [(name, figure) for summary in summaries for name, figure in summary.items()]


def test_every_stored_figure_is_declared_and_lies_within_its_bounds():
    figures = stored_figures()
    assert [name for name, _ in figures if metric_named(name) is None] == []
    outside = []
    for name, figure in figures:
        least, most = figure.get("bounds", metric_named(name).bounds)
        least = -math.inf if least is None else least
        most = math.inf if most is None else most
        ends = [figure[end] for end in ("value", "low", "high") if figure[end] is not None]
        if not all(least <= round(end, 9) <= most for end in ends):
            outside.append((name, ends))
    assert outside == []


@pytest.mark.parametrize(
    ("headline", "other"),
    [
        ("eval.accuracy", "eval.same_length.accuracy"),
        ("probe.a.r2", "sub.probe.a.r2"),
        ("steer.oracle.fixed", "steer.oracle.random_fixed"),
        ("steer.magnitude.net", "steer.magnitude.paper_net"),
        ("map.carry.readable", "encoding.period.10.readable"),
        ("circuit.carry.heads_for_90", "circuit.carry.heads_restored"),
        ("repair.vector.accuracy", "steer.pca.accuracy"),
    ],
)
def test_a_metric_says_whether_it_is_a_headline(headline, other):
    assert is_headline(headline)
    assert not is_headline(other)
