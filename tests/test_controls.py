"""The controls of real runs, checked on the edits that reach the engine and the answers that come back."""

from collections import defaultdict
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import reference
import torch
from scipy.stats import binomtest

import numlever
from numlever import Add, Lever
from numlever.engine.edits import Boost
from numlever.engine.identity import describe
from numlever.experiments.map import diagnosis
from numlever.experiments.map.variable_steering import VariableSteering
from numlever.experiments.map.variables.writing import Writer
from numlever.experiments.repair.gating import other_text
from numlever.experiments.repair.gating.gate import Gating
from numlever.methods import directions
from numlever.methods.dataset import Dataset
from numlever.methods.probes.baselines import from_features, problem_features
from numlever.methods.probes.fitting import score
from numlever.methods.probes.targets import named_target
from numlever.methods.rng import stream
from numlever.methods.work import Work
from numlever.tasks import ARITHMETIC, Wording

pytestmark = pytest.mark.usefixtures("all_undrawn")
LAYERS, STRENGTHS = (1, 3), (0.1, 0.3)
SIZES = {"n": 400, "layers": LAYERS, "search_rows": 12}


def spied(run, *targets):
    """The result of a run, and the arguments and value of each call that it makes to these functions."""
    calls = defaultdict(list)

    def spy(name, real):
        def call(*args, **keys):
            calls[name].append((*args, value := real(*args, **keys)))
            return value

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in targets:
            patch.setattr(owner, name, spy(name, getattr(owner, name)))
        result = run()
    return SimpleNamespace(summary=result.summary, tables=result.tables, calls=calls)


@pytest.fixture(scope="module")
def mapped(on_adder, tmp_path_factory):
    return spied(
        lambda: on_adder("map", controls=19, out=tmp_path_factory.mktemp("map") / "run", **SIZES),
        *((Work, name) for name in ("generate", "resume")),
        (directions, "controls"),
        (Writer, "vector"),
        (VariableSteering, "_verdict"),
        (diagnosis, "run_pushes"),
    )


@pytest.fixture(scope="module")
def steered(on_adder, tmp_path_factory):
    options = {"direction": "meandiff,magnitude,oracle", "window": 1, "controls": 3, "seed": 1}
    return spied(
        lambda: on_adder("steer", out=tmp_path_factory.mktemp("steer") / "run", **options | SIZES),
        (Work, "generate"),
        (directions, "controls"),
    )


def cosines(vectors):
    """Of each pair."""
    units = np.array([vector / np.linalg.norm(vector) for vector in vectors])
    return (units @ units.T)[np.triu_indices(len(units), 1)]


def control_vectors(run):
    return [each.vectors for each in run.calls["controls"][0][-1]]


def controls_at_the_engine(run, adder, words):
    """For each control, split, layer and strength: the true, plain and edited answers. Strengths are measured here."""
    answers = run.tables["answers"]
    by_prompt = {tuple(words(row.prompt).input_ids): row for row in answers.itertuples()}
    train = torch.tensor([ids for ids, row in by_prompt.items() if row.split == "train"])
    states = torch.stack([reference.forward(adder, ids.tolist())[1][:, -1] for ids in train[::8]])
    norms, found = states.norm(dim=-1).mean(0).numpy(), {}
    for _, _, prompts, arms, *_, written in run.calls["generate"]:
        rows = [by_prompt[prompt.ids] for prompt in prompts]
        for arm, edited in zip(arms, written, strict=True):
            if len(arm) != 1 or not isinstance(arm[0], Add) or not arm[0].values.any():
                continue
            layer, vector = arm[0].site.layer, arm[0].values.numpy()
            size = np.linalg.norm(vector) / norms[layer]
            for (number, control), strength in product(enumerate(control_vectors(run), 1), STRENGTHS):
                if cosines([vector, control[layer]])[0] > 0.999 and abs(size / strength - 1) < 0.1:
                    assert arm[0].at == "answer"
                    triples = list(zip((row.answer for row in rows), written[0].values, edited.values, strict=True))
                    key = number, rows[0].split, layer, strength
                    found[key] = max(found.get(key, []), triples, key=len)
    return found


def fixed(triples):
    return np.mean([edited == true for true, plain, edited in triples if plain != true] or [0])


def moved(triples):
    pairs = [(plain, edited) for _, plain, edited in triples if plain is not None]
    return np.mean(
        [np.sign(new - old) if new is not None and len(str(new)) == len(str(old)) else 0 for old, new in pairs]
    )


def test_each_of_19_controls_is_searched_at_full_strength_and_tested_at_its_own_best(mapped, adder, words):
    found, table = controls_at_the_engine(mapped, adder, words), mapped.tables["controls"]
    for name, effect in (("correct", fixed), ("magnitude", moved)):
        rows = table[(table["direction"] == name) & (table["control"] > 0)]
        assert rows["control"].tolist() == list(range(1, 20))
        for row in rows.itertuples():
            searched = {each: effect(found[row.control, "val", *each]) for each in product(LAYERS, STRENGTHS)}
            assert searched[row.layer, row.strength] == max(searched.values())
            assert row.value == pytest.approx(effect(found[row.control, "test", row.layer, row.strength]))
        assert rows["value"].nunique() > 2


def test_the_controls_of_steer_are_searched_at_full_strength_too(steered, adder, words):
    found, table = controls_at_the_engine(steered, adder, words), steered.tables["controls"]
    assert set(product((1, 2, 3), ["val"], LAYERS, STRENGTHS)) <= found.keys()
    rows = table.query("direction == 'meandiff' and metric == 'fixed' and control > 0")
    values = [fixed(found[row.control, "test", row.layer, row.strength]) for row in rows.itertuples()]
    assert rows["value"].tolist() == pytest.approx(values)
    figures = {name: steered.summary[f"steer.meandiff.{name}"]["value"] for name in ("fixed", "fixed_over_random")}
    assert figures["fixed_over_random"] == pytest.approx(figures["fixed"] - np.mean(values))
    assert steered.summary["steer.meandiff.random_fixed"]["value"] == pytest.approx(values[0])


def test_controls_are_unrelated_across_numbers_layers_and_seeds(mapped, steered):
    vectors = [own[layer] for run in (mapped, steered) for own in control_vectors(run) for layer in LAYERS]
    assert len(vectors) == 2 * (19 + 3)
    assert np.abs(cosines(vectors)).max() < 0.6
    assert abs(cosines(vectors).mean()) < 0.03


@pytest.mark.parametrize(("name", "effect"), [("correct", fixed), ("magnitude", moved)])
def test_the_maps_figures_follow_from_its_stored_answers_and_controls(mapped, name, effect):
    figures = {key.rpartition(".")[2]: own["value"] for key, own in mapped.summary.items() if f"map.{name}." in key}
    for arm in ("steerable", "random"):
        rows = mapped.tables["map_answers"].query("variable == @name and arm == @arm")
        triples = rows[["answer", "plain", "predicted"]].astype("Int64").to_numpy(object, na_value=None)
        assert figures[arm] == pytest.approx(effect(triples))
    own, *others = mapped.tables["controls"].query("direction == @name")["value"]
    assert (figures["steerable"], figures["random"], figures["random_best"]) == (own, others[0], max(others))
    assert figures["over_random"] == pytest.approx(own - np.mean(others))
    assert figures["p"] == (1 + sum(other >= own for other in others)) / 20


def test_a_random_edit_is_new_for_each_case_and_as_long_as_the_real_one(mapped):
    vectors = {(setting, case): vector for _, setting, case, vector in mapped.calls["vector"]}
    sent = {
        row.tobytes() for call in mapped.calls["resume"] for arm in call[3] for e in arm for row in e.values.numpy()
    }
    by_case = {}
    for (setting, case), real in vectors.items():
        if (noise := vectors.get((setting._replace(arm="random"), case))) is not None and setting.arm == "steerable":
            assert np.linalg.norm(noise) == pytest.approx(np.linalg.norm(real), rel=1e-4)
            assert noise.astype(np.float32).tobytes() in sent
            assert abs(cosines([real, noise])[0]) < 0.7
            by_case[case] = noise
    assert len(by_case) > 100
    assert np.abs(cosines(by_case.values())).max() < 0.8


def test_a_variables_gain_is_over_its_searched_random_edits(mapped, adder, words):
    assert len(mapped.calls["_verdict"]) == 3
    for steering, lever, control, cases, *_ in mapped.calls["_verdict"]:
        writer = steering.writer
        figures = {n: mapped.summary[f"map.{lever.variable}.{n}"] for n in ("steerable", "random", "over_random")}
        assert (lever.arm, control.arm) == ("steerable", "random")
        hits = defaultdict(list)
        for case in cases:
            problem, place = writer.data.problems[case.row], 10**case.slot.column
            ids = words(f"{problem.a}+{problem.b}={str(problem.answer)[: case.step]}").input_ids
            change = reference.adding({control.layer: torch.tensor(writer.vector(control, case)).float()}, len(ids) - 1)
            wrote = words.decode(reference.forward(adder, ids, change)[0][-1].argmax())
            hits[case.slot].append(wrote == str(case.answer // place % 10))
        random = np.mean([np.mean(own) for own in hits.values()])
        assert figures["random"]["value"] == pytest.approx(random)
        assert figures["over_random"]["value"] == pytest.approx(figures["steerable"]["value"] - random)
    assert mapped.summary["map.answer_digit.random"]["value"] > 0


def test_the_truth_is_written_beside_noise_of_its_own_length(mapped):
    ((*_, pushes, _),) = mapped.calls["run_pushes"]
    truths, noises = (np.array([push.vector() for push in pushes[first::2]]) for first in (0, 1))
    np.testing.assert_allclose(np.linalg.norm(noises, axis=1), np.linalg.norm(truths, axis=1), rtol=1e-4)
    assert max(abs(cosines(pair)[0]) for pair in zip(truths, noises, strict=True)) < 0.7


def test_the_oracles_control_has_its_norms_and_strengths_and_none_of_its_directions(steered):
    edits = [edit for call in steered.calls["generate"] for arm in call[3] for edit in arm if isinstance(edit, Boost)]
    own = [edit for edit in edits if edit.vectors.equal(edits[0].vectors)]
    control = [edit for edit in edits if not edit.vectors.equal(edits[0].vectors)]
    assert {edit.strength for edit in control} == {edit.strength for edit in own} - {0}
    torch.testing.assert_close(control[0].vectors.norm(dim=1), own[0].vectors.norm(dim=1))
    assert torch.cosine_similarity(control[0].vectors, own[0].vectors).abs().max() < 0.6


def test_a_direction_of_the_users_does_not_move_the_controls_of_another(on_adder, adder, steered):
    own = Lever("own", (1,), "last", np.ones((1, 64), dtype=np.float32), describe(adder), {})
    options = {"direction": ["magnitude", own], "window": 1, "controls": 3, "seed": 1}
    tables = steered.tables["controls"], on_adder("steer", **options | SIZES).tables["controls"]
    alone, beside = (each.query("direction == 'magnitude'")[["layer", "strength", "value"]] for each in tables)
    assert alone.to_numpy().tolist() == beside.to_numpy().tolist()


def test_an_edit_after_the_last_block_is_called_the_oracle(mapped):
    settings = [mapped.summary[f"map.{name}.steerable"]["setting"] for name in ARITHMETIC.groups]
    assert {(own["layer"], own.get("oracle", False)) for own in settings} == {(1, False), (3, True)}


def test_correctness_stands_beside_what_the_problem_alone_tells(mapped, words):
    data = Dataset(ARITHMETIC, numlever.data(digits=2, n=SIZES["n"]), Wording("bare"), words)

    def auc(written):
        target = named_target(data, "correct", written)
        return score(target, from_features(problem_features(data), target))["auc"].value

    written = mapped.tables["answers"]["predicted"].to_numpy(object, na_value=None).tolist()
    assert mapped.summary["map.correct.problem_only"]["value"] == pytest.approx(auc(written))
    assert auc([answer * (85 < answer < 135) for answer in data.answers]) > 0.95
    assert auc([answer * (row % 2) for row, answer in enumerate(data.answers)]) < 0.75


def test_controls_have_streams_of_their_own_and_leave_the_problems_alone(mapped, steered):
    for seed, run in enumerate((mapped, steered)):
        drawn = numlever.data(digits=2, n=SIZES["n"], seed=seed)
        assert run.tables["answers"][["a", "b"]].to_numpy().tolist() == [[p.a, p.b] for p in drawn]
    streams = [stream(*keys) for keys in product(("control 0", "contrast"), (0, 1), (1, 2))]
    streams += [np.random.default_rng(keys) for keys in product((0, 1), (0, 1, 2))]
    assert len({each.random() for each in streams}) == len(streams)
    assert stream("contrast", 0, 1).random() == stream("contrast", 0, 1).random()


@pytest.fixture(scope="module")
def gated(on_adder, tmp_path_factory):
    """Its gate fires on all the prompts of every fifth pattern, and on no other."""
    real = Gating.false_firings

    def false_firings(gating, gate):
        kinds, patterns, _ = real(gating, gate)
        return kinds, patterns, np.isin(patterns, np.unique(patterns)[::5])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gating, "false_firings", false_firings)
        options = {"experiments": "repair", "n": 200, "fit_steps": 1, "out": tmp_path_factory.mktemp("gate") / "run"}
        return spied(lambda: on_adder("study", **options), (Gating, "false_firings"), (Work, "generate"))


def test_the_gates_intervals_count_patterns_and_not_prompts(gated):
    ((*_, (kinds, patterns, fired)),) = gated.calls["false_firings"]
    known = other_text.FITTED | other_text.UNSEEN
    assert all(pattern in known[kind] for kind, pattern in zip(kinds, patterns, strict=True))
    unseen = np.isin(kinds, list(other_text.UNSEEN))
    figure, count = gated.summary["repair.gate.false_unseen"], len(set(patterns[unseen]))
    assert (figure["value"], figure["n"]) == (pytest.approx(fired[unseen].mean()), unseen.sum())
    assert figure["n"] > 4 * count
    wilson = binomtest(round(figure["value"] * count), count).proportion_ci(0.95, "wilson")
    assert figure["high"] - figure["low"] > 0.9 * (wilson.high - wilson.low)


def test_a_repair_stands_beside_the_restated_sum_and_five_draws_of_examples(gated, words):
    asked = {call[1]: [words.decode(prompt.ids) for prompt in call[2]] for call in gated.calls["generate"]}
    test = gated.tables["answers"].query("split == 'test'")
    assert set(asked["Scoring the restated prompt"]) == {f"{p.a}+{p.b}={p.a} + {p.b} = " for p in test.itertuples()}
    assert len({text[:-6] for text in asked["Scoring the few-shot prompt"]}) == 5


def test_the_problem_alone_tells_the_carries_of_three_operands(words):
    problems = numlever.data(operands=3, n=1500)
    data = Dataset(problems[0].task, problems, Wording(), words)
    target = named_target(data, "correct", [problem.answer * (2 not in problem.carry) for problem in problems])
    assert score(target, from_features(problem_features(data), target))["auc"].value > 0.99
