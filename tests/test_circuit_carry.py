"""A head that brings the carry must be told from one that fetches the column below, or all digits."""

from types import SimpleNamespace

import numpy as np
import pytest

from numlever.experiments.circuit import carry as circuit_carry
from numlever.experiments.circuit import carry_pairs
from numlever.experiments.circuit.metrics import CircuitMetrics
from numlever.experiments.circuit.view import section
from numlever.methods.circuits import pairs
from numlever.methods.circuits.component_patching import PatchScores
from numlever.methods.circuits.components import Ranked
from numlever.methods.circuits.faithfulness import Faithfulness
from numlever.methods.dataset import Dataset
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR
from numlever.tasks import ARITHMETIC, Wording, draw_problems


def digits(problem, column):
    return problem.a // 10**column % 10, problem.b // 10**column % 10


def carry(problem, column):
    place = 10**column
    low_a = problem.a % place
    low_b = problem.b % place
    return int(low_a + low_b >= place if problem.op == "add" else low_a < low_b)


@pytest.fixture
def drawn(words, monkeypatch):
    """Draws test pairs of four digits, for a model that is always right."""
    for module in (pairs, carry_pairs):
        monkeypatch.setattr(module, "predicts_next_token", lambda _, prompts: np.ones(len(prompts), dtype=bool))

    def draw(op):
        data = Dataset(ARITHMETIC, draw_problems(op, [4], {"test": 40}, 0), Wording("bare"), words)
        return data, pairs.draw_pairs(None, data, ["carry"], "test", 32, 0)

    return draw


@pytest.mark.parametrize("op", ["add", "sub"])
def test_chained_pairs_differ_below_a_column_that_passes_the_carry_on(drawn, op):
    data, ordinary = drawn(op)
    chained = carry_pairs.chained_pairs(None, data, ordinary, 0)
    assert len(chained) == 32 and {pair.slot.column for pair in chained.items} >= {2, 3}
    for pair in chained.items:
        column = pair.slot.column
        first, second = digits(pair.problem, column - 1)
        assert (first + second == 9) if op == "add" else (first == second)
        assert all(digits(pair.problem, upper) == digits(pair.donor, upper) for upper in range(column - 1, 4))
        assert carry(pair.problem, column) != carry(pair.donor, column)


@pytest.mark.parametrize("op", ["add", "sub"])
def test_same_carry_donors_have_other_digits_and_another_next_token(drawn, op):
    data, ordinary = drawn(op)
    matched = carry_pairs.same_carry_pairs(None, data, ordinary, 0)
    assert len(matched) >= 30
    for index, pair in matched.items():
        column = pair.slot.column
        assert pair.prompt == ordinary.items[index].prompt
        assert carry(pair.problem, column) == carry(pair.donor, column)
        for lower in range(column + 1):
            assert all(np.not_equal(digits(pair.problem, lower), digits(pair.donor, lower)))
        assert pair.prompt.ids[9:] == pair.donor_prompt.ids[9:]
        assert pair.prompt.answer_ids != pair.donor_prompt.answer_ids


def brings_carry(problem, donor, column):
    return sum(digits(problem, column)) + carry(donor, column)


def fetches_column_below(problem, donor, column):
    below = sum(digits(donor, column - 1))
    return sum(digits(problem, column)) + (carry(problem, column - 1) if below == 9 else below > 9)


def fetches_all_digits(problem, donor, column):
    return sum(digits(donor, column)) + carry(donor, column)


@pytest.mark.parametrize(
    ("mechanism", "chained", "changed", "verdicts", "said"),
    [
        (brings_carry, 1, (0, 0), (BEATS_CONTROL, BEATS_CONTROL), "so it brings more than the column below"),
        (fetches_column_below, 0, (0, 0.2), (BELOW_CONTROL, BEATS_CONTROL), "not shown that it brings the carry"),
        (fetches_all_digits, 1, (1, 1), (BEATS_CONTROL, NOT_CLEAR), "so it may only fetch digits"),
    ],
)
def test_the_controls_tell_three_mechanisms_apart(drawn, monkeypatch, mechanism, chained, changed, verdicts, said):
    def patch_each(work, patched_pairs, patches):
        """Head 0 has the mechanism, and all the other heads together bring what it does not."""
        cases = [(pair.problem, pair.donor, pair.slot.column) for pair in patched_pairs.items]
        written = np.array([mechanism(*case) % 10 for case in cases])
        stays = written == [problem.answer // 10**column % 10 for problem, _, column in cases]
        turns = written == [donor.answer // 10**column % 10 for _, donor, column in cases]
        by_units = {(0,): turns, (1, 2, 3): ~turns}
        flips = np.array([by_units.get(site.units, np.zeros_like(turns)) for (site,) in patches])
        return PatchScores(np.zeros(len(cases)), np.ones(len(cases)), flips.astype(float), flips, stays[None])

    monkeypatch.setattr(circuit_carry, "patch_each", patch_each)
    data, ordinary = drawn("add")
    heads = Ranked("head", np.zeros(4, dtype=int), np.arange(4), np.zeros(4))
    top = patch_each(None, ordinary, [heads.patch(slice(1))])
    curves = Faithfulness({"head": heads}, 0, {("head", "top", 1): top})
    summary = circuit_carry.carry_controls(None, data, ordinary, curves).summary
    figures = CircuitMetrics.read(summary, "carry", "heads_")
    assert figures.chained.value == chained and changed[0] <= figures.same_carry.value <= changed[1]
    assert (figures.chained.verdict, figures.flipped.verdict) == verdicts
    circuit = SimpleNamespace(kinds={"head": figures}, size=lambda kind: 1)
    assert said in "; ".join(section._carry_tests(circuit))
