"""Interchange on the trained adder, against plain loops. The planted carry is in test_joined_digits.py."""

import numpy as np
import pytest
import reference
import tiny
import torch
from scipy.linalg import subspace_angles
from test_controls import spied

import numlever
from numlever import Lever, Model, NumleverError
from numlever.engine.gradients import frozen
from numlever.engine.sites import Site
from numlever.experiments.map import interchange_accuracy as interchanging
from numlever.experiments.map.variables.subspaces import ActivationCache, Learning, RowToken, Swap, span_of
from numlever.experiments.map.view import levers as mapping
from numlever.reporting.reported_run import ReportedRun
from numlever.runs import RunResults
from numlever.tasks import Prompt

pytestmark = pytest.mark.usefixtures("all_undrawn")


@pytest.fixture(scope="module")
def swapped(on_adder, tmp_path_factory):
    out, sizes = tmp_path_factory.mktemp("swapped"), {"subspace_sites": 2, "subspace_steps": 30, "test_rows": 30}
    run = spied(
        lambda: on_adder("map", variable="answer_digit", layers=[2], n=400, search_rows=5, out=out, **sizes),
        (interchanging, "_tested"),
        (Learning, "compute"),
    )
    run.folder, (_, run.data, run.trials, *_) = out, run.calls["_tested"][0]
    return run


def activation(model, site, ids, token, shift=0):
    """Flattened, and the logits after it is shifted; with plain hooks."""
    block, seen = reference.blocks(model)[site.layer], []

    def change(hidden):
        seen.append(hidden[0, token].clone())
        return hidden + (torch.arange(len(ids)) == token)[:, None] * shift

    if site.part == "head":
        hook = block.self_attn.o_proj.register_forward_pre_hook(lambda _, args: change(args[0]))
    else:
        hook = block.register_forward_hook(lambda _, __, output: change(output))
    with hook:
        logits = reference.forward(model, ids, gradients=torch.is_tensor(shift) and shift.requires_grad)[0]
    return seen[0], logits


def test_each_figure_is_that_of_a_plain_loop_over_test_pairs(swapped, adder, words):
    for (variable, arm), (own, pairs) in swapped.trials.items():
        hits = {slot: [] for slot in own.bases}
        for pair in pairs:
            case, base, other = pair.case, pair.problem, pair.donor
            assert base.split == other.split == "test"
            texts = [f"{p.a}+{p.b}={p.answer // 10 ** (case.slot.column + 1) or ''}" for p in (base, other)]
            ids, basis = [words(text).input_ids for text in texts], torch.tensor(own.bases[case.slot])
            old, new = (activation(adder, own.site, each, len(each) - 1)[0] for each in ids)
            logits = activation(adder, own.site, ids[0], len(ids[0]) - 1, basis @ basis.T @ (new - old))[1]
            column = 1 - case.slot.column if arm == "interchange_control" else case.slot.column
            wanted = other.answer // 10**column % 10
            assert wanted != base.answer // 10**case.slot.column % 10
            assert arm != "interchange_control" or wanted != other.answer // 10**case.slot.column % 10
            hits[case.slot].append(words.decode(logits[-1].argmax()) == str(wanted))
        figure = swapped.summary[f"map.{variable}.{arm}"]
        assert figure["value"] == pytest.approx(np.mean([np.mean(each) for each in hits.values()]), abs=0.02)
        assert figure["n"] == len(pairs) > 20


def test_the_control_has_the_learnt_subspaces_site_rank_and_steps(swapped):
    learnt, control = (swapped.summary[f"map.answer_digit.interchange{arm}"] for arm in ("", "_control"))
    assert learnt["setting"] == control["setting"]
    assert learnt["low"] > 0.5 > control["high"]
    assert (learnt["verdict"], learnt["control"]) == ("beats control", "control")
    jobs = [job for job, *_ in swapped.calls["compute"]]
    assert [(len(job.batches), job.first.shape[2]) for job in jobs] == [(30, 16)] * 3
    assert {job.site for job in jobs} == {Site(2), Site(2, "head")}
    assert {swapped.data.splits[row] for row in jobs[0].activation_cache.prompts} == {"train"}


def test_a_control_that_does_as_well_keeps_the_subspace_from_being_saved_or_praised(on_adder, monkeypatch):
    monkeypatch.setattr(interchanging, "replace", lambda swapping, is_control: swapping)
    sizes = {"n": 400, "search_rows": 5, "subspace_sites": 1, "subspace_steps": 2}
    result = on_adder("map", variable="answer_digit", layers=[2], **sizes)
    assert result.summary["map.answer_digit.interchange_control"]["value"] > 0.5
    assert not list(result.folder.glob("directions/*.subspace.*"))
    assert mapping.answer(ReportedRun.of(RunResults.load(result.folder))).rows[-1].verdict == "not clear"


def test_a_learnt_subspace_is_saved_as_a_lever_that_writes_a_value(swapped, adder, words):
    lever = Lever.load(swapped.folder / "directions/answer_digit.subspace.safetensors")
    own, pairs = swapped.trials["answer_digit", "interchange"]
    np.testing.assert_allclose(lever.basis[0].T @ lever.basis[0], np.eye(16), atol=1e-5)
    np.testing.assert_allclose(lever.vectors[0] @ lever.basis[0] @ lever.basis[0].T, lever.vectors[0], atol=1e-4)
    np.testing.assert_array_equal(lever.basis[0], own.bases[pairs[0].case.slot])
    hits = {1: [], -1: []}  # the lever, and its reverse
    for case in (pair.case for pair in pairs if pair.slot.column == 0):
        problem = swapped.data.problems[case.row]
        ids = torch.tensor([words(f"{problem.a}+{problem.b}={problem.answer // 10}").input_ids])
        shift = torch.tensor(lever.vectors[0, case.new] - lever.vectors[0, problem.answer % 10])
        for sign, found in hits.items():
            expected = activation(adder, own.site, ids[0].tolist(), ids.shape[1] - 1, sign * shift)[1][-1]
            with lever.writing(case.new, 0, problem).scaled(sign).attach(adder, prompt_length=6):
                logits = adder(ids).logits[0, -1]
            torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
            found.append(words.decode(logits.argmax()) == str(case.new))
    assert np.mean(hits[1]) > np.mean(hits[-1]) + 0.25


def test_a_lever_on_heads_adds_to_their_outputs_and_to_nothing_else(swapped, adder, words):
    saved = Lever.load(swapped.folder / "directions/answer_digit.subspace.safetensors")
    vector, ids = torch.linspace(-2, 2, 64), words("12+34=").input_ids
    Lever("own", (1,), "last", vector[None], saved.model, saved.prompt, heads=4).save("heads.safetensors")
    with Lever.load("heads.safetensors").attach(adder):
        found = adder(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(found, activation(adder, Site(1, "head"), ids, 5, vector)[1], atol=1e-4, rtol=1e-4)
    with pytest.raises(NumleverError, match="attention heads"):
        numlever.export("heads.safetensors")
    with pytest.raises(NumleverError, match="attention heads"):
        numlever.steer(adder, tokenizer=words, direction="heads.safetensors")


def test_the_report_draws_the_three_figures_and_the_map_has_only_what_was_asked_for(swapped, on_adder):
    part = ReportedRun.of(RunResults.load(swapped.folder))
    (figure,) = (each for each in mapping.figures(part) if each.table == "interchange")
    drawn = {row["arm"]: row["value"] for row in figure.panels[0]["data"]["values"]}
    arms = {"learnt": "", "class means": "_means", "control": "_control"}
    figures = {name: swapped.summary[f"map.answer_digit.interchange{arm}"]["value"] for name, arm in arms.items()}
    assert drawn == pytest.approx(figures)
    assert {name.split(".")[1] for name in swapped.summary if name.startswith("map.")} == {"answer_digit"}
    with pytest.raises(NumleverError, match="--variable.*carry"):
        on_adder("map", variable="cary", dry_run=True)
    work = on_adder("map", variable="carry", dry_run=True).tables["work"]
    assert [step for step in work["step"] if step.startswith("map")] == ["map: read", "map: variables"]


@pytest.mark.parametrize("family", ["llama", "mistral"])  # the second's window is too short to keep a cache
@pytest.mark.parametrize("site", [Site(1), Site(0, "head"), Site(2, "head")])
def test_the_loss_of_a_batch_and_its_gradient_are_those_of_a_plain_loop(family, site, words):
    model, rng = Model(tiny.random_model(family), words), np.random.default_rng(0)
    prompts = {row: Prompt(tuple(rng.integers(2, 30, 5).tolist()), (3 + row, 4, 5)) for row in range(3)}
    activation_cache = ActivationCache(prompts, (site,), dict.fromkeys(prompts, 3))
    for token in (3, 5):  # in the prompt, and in the answer
        batch = [
            Swap(0, RowToken(2, token), RowToken(0, token), (7,)),
            Swap(1, RowToken(1, token), RowToken(2, 4), (4, 9)),
        ]
        bases, losses = torch.linalg.qr(torch.randn(2, 32, 3)).Q.requires_grad_(), []
        for own in batch:
            base, donor = (prompts[spot.row].ids + prompts[spot.row].answer_ids for spot in (own.base, own.donor))
            gap = activation(model.hf, site, donor, own.donor.token)[0] - activation(model.hf, site, base, token)[0]
            logits = activation(model.hf, site, base, token, bases[own.subspace] @ bases[own.subspace].T @ gap)[1]
            losses += [-logits[max(token, 4) + k].log_softmax(0)[each] for k, each in enumerate(own.wanted)]
        with frozen(model):
            found, expected = (
                Learning(activation_cache, site, None, []).loss(model, bases, batch),
                torch.stack(losses).mean(),
            )
            gradients = [torch.autograd.grad(loss, bases)[0] for loss in (found, expected)]
        torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-3)


def test_the_span_of_the_means_is_that_of_their_differences():
    means = np.random.default_rng(0).standard_normal((4, 9))
    span = span_of([means, means + 5])  # two columns, which differ by a constant
    assert span.shape == (9, 3)
    assert subspace_angles(span, (means[1:] - means[0]).T).max() < 1e-6
