"""What only the imitated cards can show: waits, transfers, memory that runs out, and a card without float64."""

import gc
from functools import partial
from pathlib import Path
from unittest import TestCase
from unittest.mock import patch

import numpy as np
import tiny
import torch

import numlever
from gpu.commands import ADDER, USUAL
from gpu.engine import VECTORS, WORDS, placed
from gpu.imitated import CARDS
from numlever import Add, Model, Problem, Replace
from numlever.api.hosting import release_memory
from numlever.engine import Boost, LowRank, attached, loading
from numlever.engine.attribution import attributions
from numlever.engine.relevance import AttributionMethod
from numlever.engine.sites import Site
from numlever.experiments.map.variables.subspaces import ActivationCache, Learning, RowToken, Swap
from numlever.experiments.repair.descent import TrainingChunk
from numlever.tasks import Wording

SUMS = Wording("bare").prompts([Problem(10 + 11 * k, 90 - 7 * k) for k in range(8)], WORDS)


def the_imitation_keeps_to_cudas_rules(devices):
    host, first, raises = torch.ones(4), torch.ones(4, device=devices[0]), TestCase().assertRaises
    for mistake in (lambda: first + host, lambda: first + first.to(devices[1]), lambda: host[first.long()]):
        raises(RuntimeError, mistake)
    raises(TypeError, first.numpy)
    with CARDS.having(capacity=CARDS.used + 100):
        raises(torch.OutOfMemoryError, first.repeat, 10)
    with CARDS.counting() as counts:
        first.sum().item(), (first * 2)[host.long()], host.to(devices[0]), (first + 1).cpu(), first.cpu()
    assert counts == {"waits": 4, "floats up": 4, "floats down": 8}, counts


def a_decoding_step_waits_once_and_uploads_no_edit_again(devices):
    model, rows = Model(placed(tiny.random_model(), devices), WORDS), len(SUMS)
    edits = [
        Add(0, VECTORS[0], at="answer"),
        Add(2, VECTORS[1].expand(rows, 9, -1), at="answer"),
        Replace("3.head[0,2]", VECTORS[:2, :8], at="all"),
        LowRank(1, VECTORS.T / 9, VECTORS / 9, VECTORS[2], at="all"),
        Boost(3, VECTORS, torch.arange(rows * 9).view(rows, 9) % 4, 2.0, at="answer"),
    ]
    floats = sum(own.numel() for edit in edits for own in edit._tensors.values() if own.is_floating_point())
    for steps, at in ((2, []), (6, ["last", "answer.last"])):
        with CARDS.counting() as counts:
            done = model.decode(SUMS, [(), *zip(edits)], model.stop_rule(steps, None), at=at, sites=range(4))
        assert (done.tokens[..., -1] >= 0).any()
        assert (counts["waits"], counts["floats up"]) == (steps, floats), (steps, floats, counts)


def logits_stay_on_the_device(devices):
    model, outputs = Model(placed(tiny.random_model(), devices), WORDS), torch.randn(50, 32)
    with CARDS.counting() as counts:
        model.choices(outputs)
        model.logits(["1+2=", "3+4="], tokens=["1", "2", "3"])
    assert counts["floats down"] == 2 * 3, counts


def _with_little_memory(model, run):
    """What `run` gives with all the memory that it wants, and with 60% of that."""
    run()  # the checks that come with a first use
    gc.collect()
    CARDS.peak = CARDS.used
    whole, model.shrunk_to = run(), None
    gc.collect()
    with CARDS.having(capacity=CARDS.used + 0.6 * (CARDS.peak - CARDS.used)):
        halved = run()
    assert model.shrunk_to
    return whole, halved


def batches_are_halved_when_memory_runs_out(devices):
    model = Model(placed(tiny.random_model(), devices), WORDS)
    arms = [(Add(0, vector, at="answer"),) for vector in VECTORS]
    np.testing.assert_equal(
        *_with_little_memory(model, lambda: model.decode(SUMS, arms, model.stop_rule(2, None)).tokens)
    )

    def ranked():
        sites = [Site(1, "head"), Site(2, "neuron")]
        return attributions(
            model, SUMS, SUMS[::-1], "last", sites, lambda _, logits: logits[:, 5] - logits[:, 6], AttributionMethod(2)
        )

    torch.testing.assert_close(*_with_little_memory(model, ranked), atol=1e-4, rtol=1e-4)
    first = {"shift": np.zeros((1, 32), dtype=np.float32)}
    stint = TrainingChunk(
        "vector", (1,), {"shift": np.ones((1, 1), dtype=np.float32)}, first, [SUMS, SUMS[::-1]], [0.1, 0.1]
    )
    whole, halved = _with_little_memory(model, partial(stint.compute, model, None))
    assert np.abs(whole["shift"]).max() > 0.01
    torch.testing.assert_close(whole, halved, atol=1e-5, rtol=1e-4)
    tape = ActivationCache(dict(enumerate(SUMS)), (Site(1),), dict.fromkeys(range(len(SUMS)), 5))
    swaps = [Swap(0, RowToken(row, 5), RowToken(7 - row, 5), (3, 4)[: 1 + row % 2]) for row in range(len(SUMS))]
    learning = Learning(tape, Site(1), VECTORS.T.numpy()[None], [swaps, swaps[::-1]])
    torch.testing.assert_close(*_with_little_memory(model, partial(learning.compute, model, None)), atol=1e-3, rtol=0)


def each_model_has_the_whole_card(devices):
    """The second is loaded into as much free memory as the first."""
    release_memory()
    for name in "xy":
        Path(name).symlink_to(ADDER)
    held, load = [], loading.load_weights
    options = USUAL | {"device": devices[0], "dtype": "float32", "n": 10, "max_tokens": 2}
    with (
        patch.object(loading, "load_weights", lambda *given: held.append(CARDS.used) or load(*given)),
        patch("numlever.api.launching.read_study_file", lambda *_: {"models": ["x", "y"]}),
    ):
        numlever.eval(config="two.toml", **options)
    assert held[0] == held[1], held


def float64_values_reach_a_card_that_has_none(devices):
    model, edit = Model(placed(tiny.random_model(), devices), WORDS), Add(1, VECTORS[0].double().numpy())
    ids = torch.tensor([WORDS("12+34=")["input_ids"]], device=devices[0])
    with CARDS.having(has_float64=False):
        swept = model.logits("12+34=", [[], edit])[:, 0]
        with attached(model.hf, (edit,)), torch.no_grad():
            torch.testing.assert_close(model.hf(ids).logits[0, -1].cpu(), swept[1], atol=1e-4, rtol=1e-4)
    assert (swept[0] - swept[1]).abs().max() > 0.1


ON_ONE = (
    a_decoding_step_waits_once_and_uploads_no_edit_again,
    logits_stay_on_the_device,
    batches_are_halved_when_memory_runs_out,
    each_model_has_the_whole_card,
    float64_values_reach_a_card_that_has_none,
)
ON_TWO = the_imitation_keeps_to_cudas_rules, a_decoding_step_waits_once_and_uploads_no_edit_again
