"""Which heads, MLPs and neurons carry each variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from numlever.errors import Unavailable
from numlever.methods.circuits.components import KINDS, LEADERS, PAIRS, Ranking, patch_each, rank, require_enough
from numlever.methods.circuits.faithfulness import Faithfulness
from numlever.methods.circuits.pairs import Pairs, draw_pairs, position_of, subjects_of
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.work import Work
from numlever.results import UNMEASURED
from numlever.results.circuits import Circuit
from numlever.settings import CircuitSettings
from numlever.studies.circuit_views import logit_lens, views
from numlever.studies.found import Found, Step, estimate_rows
from numlever.studies.prices import Cost, Prices

PROBLEMS = {"quick": 100, "full": 500}  # that are watched, and answered with the circuit knocked out
FEWEST_RIGHT, MOST_DRAWS = 16, 8  # a knock-out wants so many right answers, from at most so many sets of problems
LISTED_NEURONS = 1000


@dataclass(frozen=True)
class Circuits:
    step = Step("circuit", "circuit", "The circuit")

    settings: CircuitSettings
    curves: bool = True  # else each control is measured at one size

    def check(self, data: Dataset) -> None:
        subjects_of(data.task, self.settings.variable)

    def ranking(self, work: Work, data: Dataset, names: Sequence[str]) -> Ranking:
        """On training pairs alone."""
        settings = self.settings
        pairs = draw_pairs(work, data, names, "train", settings.search_rows or PAIRS[settings.size], settings.seed)
        leaders = LEADERS | ({"head": 10**9} if settings.exact else {})
        return rank(work, pairs, leaders, settings.layers, settings.gradients)

    def run(self, work: Work, data: Dataset) -> Found:
        found, settings, rankings, circuits = Found(), self.settings, dict[str, Ranking](), dict[str, Faithfulness]()
        subjects = subjects_of(data.task, settings.variable)
        for kind in (kind for kind in KINDS if not work.model.parts.having(kind)):
            found.note("circuit", f"This model has no {kind} sites, so none is ranked.")
        for variable, names in subjects.items():
            try:
                ranking = self.ranking(work, data, names)
                pairs = draw_pairs(work, data, names, "test", settings.test_rows or PAIRS[settings.size], settings.seed)
                require_enough(pairs)
            except Unavailable as reason:
                found.note("circuit", f"No circuit could be sought for {variable}: {reason}.")
                found.put(Circuit(gap=UNMEASURED), variable)
                for kind in ("head", "neuron"):
                    found.put(Circuit(for_90=UNMEASURED), variable, f"{kind}s_")
                continue
            rankings[variable], tested = ranking, pairs
            circuits[variable] = Faithfulness.of(work, pairs, ranking.kinds, settings.seed, self.curves)
            found |= _components(variable, ranking) | _faithfulness(work, data, variable, pairs, circuits[variable])
        if rankings:
            test = data.take(data.rows("test", settings.test_rows or PROBLEMS[settings.size]))
            places = {variable: position_of(data.task, subjects[variable][0]) for variable in rankings}
            found |= _knock_out(work, data, len(test), rankings, circuits, places)
            found |= views(work, test, rankings, subjects)
            found.add("logit_lens", logit_lens(work, test, tested))
        return found

    def costs(self, prices: Prices, data: Dataset) -> Iterator[Cost]:
        settings, machine = self.settings, prices.machine
        count, pairs = len(subjects_of(data.task, settings.variable)), settings.test_rows or PAIRS[settings.size]
        arms = sum(LEADERS.values()) + 60 + 75 * self.curves + 16 * machine.n_layers * settings.exact
        each = (16 + 2 * settings.gradients) * prices.prompt + arms * (0.6 * machine.token + machine.head)
        yield Cost("circuit: rank and patch", 2 * count * pairs, arms, count * pairs * each, count * 4e6)
        rows = min(len(data.rows("test")), settings.test_rows or PROBLEMS[settings.size])
        yield prices.sweep("circuit: watch and knock out", rows, 2 * count + machine.n_layers // 8, passes=3)


def _components(variable: str, ranking: Ranking) -> Found:
    found = Found()
    for kind, own in ranking.kinds.items():
        for index in range(min(len(own), LISTED_NEURONS) if kind == "neuron" else len(own)):
            effect = own.effects[index] if index < len(own.effects) else UNMEASURED
            row = {"variable": variable, "site": str(own.site(index)), "kind": kind, "rank": index + 1}
            row |= {"layer": int(own.layers[index]), "unit": int(own.units[index])}
            row |= {"attribution": float(own.attribution[index]), "effect": effect.value}
            found.add("components", [row | {"low": effect.low, "high": effect.high, "n": effect.n}])
    return found


def _faithfulness(work: Work, data: Dataset, variable: str, pairs: Pairs, curves: Faithfulness) -> Found:
    found, sizes = Found(), {kind: size for kind in curves.kinds if (size := curves.least(kind))}
    for kind, curve, size in sorted(curves.points):
        keys = {"variable": variable, "kind": kind, "curve": curve, "size": size}
        found.add("faithfulness", estimate_rows({"restored": curves.restored(kind, curve, size)}, **keys))
    for pair in pairs.each:
        names = {"problem": str(data.problems[pair.row]), "donor": str(pair.donor), "differs_in": pair.slot.name}
        found.add("circuit_pairs", [{"variable": variable, "row": pair.row, **names, "column": pair.slot.column}])
    shuffled = patch_each(work, pairs, [curves.patch(kind, "top", size) for kind, size in sizes.items()], shuffled=True)
    found.put(Circuit(gap=shuffled.gap.at(at=pairs.at)), variable)
    for kind, own in curves.kinds.items():
        figures = Circuit(for_90=curves.least_estimate(kind).at(of=len(own)))
        if size := sizes.get(kind):
            figures = replace(
                figures,
                restored=curves.restored(kind, "top", size),
                random=curves.restored(kind, "random", size),
                all_but=curves.restored(kind, "all but top", size),
                shuffled=shuffled.restored(list(sizes).index(kind)),
                flipped=None if pairs.metric else curves.flipped(kind, size),
            )
        found.put(figures, variable, f"{kind}s_")
    return found


def _right(work: Work, data: Dataset, size: int) -> list[int]:
    """The test rows that the model has right among `size`, or among more while those are too few."""
    rows, right = data.rows("test", MOST_DRAWS * size), list[int]()
    while rows and len(right) < min(FEWEST_RIGHT, size):
        own = data.take(rows[:size])
        (answers,) = work.generate("Answering test problems", own.prompts, [()])
        right, rows = [*right, *compress(rows, answers.right(own.answers))], rows[size:]
    return right


def _knock_out(
    work: Work,
    data: Dataset,
    rows: int,
    rankings: dict[str, Ranking],
    circuits: dict[str, Faithfulness],
    places: dict[str, str],
) -> Found:
    """Free generation with each circuit at its mean, and with as many random components at theirs.

    It is scored on the problems that the model has right. With a metric none is right, so all count, and an answer is
    kept if it does not change."""
    found, arms = Found(), {}
    for variable, curves in circuits.items():
        at = "answer" if places[variable] == "last" else places[variable]
        for kind, curve in ((kind, curve) for kind in ("head", "neuron") for curve in ("top", "random")):
            if kind in curves.kinds and (size := curves.least(kind)):
                arms[variable, kind, curve] = rankings[variable].knock_out(curves.patch(kind, curve, size), at)
    if not arms:
        return found
    test = data.take(data.rows("test", rows) if data.task.metric else _right(work, data, rows))
    if not len(test):
        return found
    plain, *edited = work.generate("Knocking the circuit out", test.prompts, [(), *arms.values()])
    for (variable, kind, curve), own in zip(arms, edited, strict=True):
        kept = rate([old == new for old, new in zip(plain.values, own.values, strict=True)])
        found.put(Circuit(kept=kept) if curve == "top" else Circuit(kept_random=kept), variable, f"{kind}s_")
        keys = {"variable": variable, "kind": kind, "components": curve}
        answers = zip(test.problems, plain.values, own.values, own.texts, strict=True)
        table = ({"problem": str(p), "plain": old, "predicted": new, "text": text} for p, old, new, text in answers)
        found.add("knockout_answers", (keys | row for row in table))
    return found
