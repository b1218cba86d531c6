"""An attached edit acts on the right tokens or raises, whichever way the model is called."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import reference
import tiny
import torch

from numlever import Model, NumleverError, Problem
from numlever.engine import Add, Gate, attached
from numlever.engine.gradients import answer_loss, frozen
from numlever.tasks import Wording

WORDS = tiny.tokenizer()
TEXTS = ["12+34=", "507+88=", "7+1=", "81+34=", "a word"]
ROWS = WORDS(TEXTS).input_ids
V = 1.5 * torch.randn(5, 32, generator=torch.Generator().manual_seed(1))
EDITS = (Add(1, V[0], at="token[1]"), Add(1, V[1], at="last"), Add(2, V[2], at="answer.step[1]"))
GREEDY = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0, "eos_token_id": None}


def change(ids):
    where = {(1, 1): V[0], (1, len(ids) - 1): V[1], (2, len(ids)): V[2]}
    return lambda layer, at, state: state + where.get((layer, at), 0)


def alone(hf, ids, more=()):
    return reference.forward(hf, [*ids, *more], change(ids))[0][-1]


def written(hf, ids, edited=True):
    new = []
    for _ in range(4):
        new.append(int(reference.forward(hf, ids + new, change(ids) if edited else None)[0][-1].argmax()))
    return new


def padded(side="left"):
    gaps = [[0] * (max(map(len, ROWS)) - len(row)) for row in ROWS]
    ids = torch.tensor([gap + row if side == "left" else row + gap for gap, row in zip(gaps, ROWS, strict=True)])
    return ids, (ids != 0).long()


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def hf():
    return tiny.random_model().requires_grad_(False)


@pytest.fixture(scope="module")
def gated(hf):
    """A gate that lets some rows through, and which."""
    scores = torch.stack([reference.forward(hf, row)[1][0, -1] for row in ROWS]) @ V[3]
    gate = Gate(0, V[3], -float(scores.sort().values[1:3].mean()))
    return gate, (scores + gate.bias > 0).tolist()


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}])
def test_under_generate(hf, gated, options):
    (ids, mask), (gate, on) = padded(), gated
    with attached(hf, EDITS, gate):
        found = hf.generate(ids, attention_mask=mask, **GREEDY | options)[:, -4:].tolist()
    assert found == [written(hf, row, edited) for row, edited in zip(ROWS, on, strict=True)]
    assert found != [written(hf, row, False) for row in ROWS]


def test_under_generate_from_embeddings_with_guessed_tokens_and_through_an_adapter(hf):
    row = WORDS("1+1=2 1+1=2 1+").input_ids
    ids, wanted = torch.tensor([row]), written(hf, row)
    adapted = peft.get_peft_model(copy.deepcopy(hf), peft.LoraConfig(r=2, target_modules=["v_proj"]))
    with attached(hf, EDITS), attached(adapted, EDITS):
        assert hf.generate(inputs_embeds=hf.get_input_embeddings()(ids), **GREEDY)[0].tolist() == wanted
        for model in (hf, adapted, adapted.get_base_model()):
            assert model.generate(input_ids=ids, prompt_lookup_num_tokens=3, **GREEDY)[0, -4:].tolist() == wanted
    assert not any("generate" in vars(module) for module in adapted.modules())


CALLS = {
    "by name": lambda hf, ids, mask: hf(input_ids=ids, attention_mask=mask).logits,
    "by place": lambda hf, ids, mask: hf(ids, mask).logits,
    "forward": lambda hf, ids, mask: hf.forward(ids, mask).logits,
    "decoder": lambda hf, ids, mask: hf.lm_head(hf.model(ids, mask).last_hidden_state),
    "embeddings": lambda hf, ids, mask: hf(inputs_embeds=hf.model.embed_tokens(ids), attention_mask=mask).logits,
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_forward_gives_each_rows_own_logits(hf, side, call):
    with attached(hf, EDITS):
        logits = CALLS[call](hf, *padded(side))
    for found, row in zip(logits, ROWS, strict=True):
        assert_close(found[-1 if side == "left" else len(row) - 1], alone(hf, row))


def test_loops_that_take_turns_each_with_a_cache(hf):
    with attached(hf, EDITS):
        caches = [hf(torch.tensor([row]), use_cache=True).to_tuple()[1] for row in ROWS[:2]]
        name = Model(hf, WORDS).network.cache_argument
        found = [hf(torch.tensor([[5]]), **{name: copy.deepcopy(cache)}).logits[0, -1] for cache in caches]
        with pytest.raises(NumleverError, match="one token at a time"):
            hf(torch.tensor([[5, 6]]), **{name: caches[0]})
        with pytest.raises(NumleverError, match="one token at a time"):
            hf.generate(torch.tensor([[*ROWS[1], 5]]), **{name: caches[1]}, **GREEDY)
    for logits, row in zip(found, ROWS, strict=False):
        assert_close(logits, alone(hf, row, [5]))


def test_a_cache_from_outside_serves_only_if_no_edit_reaches_into_it(hf):
    ids, name = torch.tensor(ROWS[:1]), Model(hf, WORDS).network.cache_argument

    def cache():
        return {name: hf(ids[:, :3], use_cache=True).to_tuple()[1]}

    given = [cache() for _ in range(3)]
    with attached(hf, EDITS[1:]):
        assert torch.equal(hf.generate(ids, **given[0], **GREEDY), hf.generate(ids, **GREEDY))
        with pytest.raises(NumleverError, match="cannot tell where prompts end"):
            hf(ids[:, 3:], **given[1])
    with attached(hf, EDITS), pytest.raises(NumleverError, match="should have changed"):
        hf.generate(ids, **given[2], **GREEDY)


def test_a_loop_without_a_cache_is_refused_until_it_says_where_the_prompt_ends(hf):
    row, longer = torch.tensor(ROWS[:1]), torch.tensor([[*ROWS[0], 5]])
    with attached(hf, EDITS):
        assert torch.equal(hf(row).logits, hf(row).logits)
        with pytest.raises(NumleverError, match="prompt_length="):
            hf(longer)
    with attached(hf, EDITS, prompt_length=len(ROWS[0])):
        found = [hf(ids).logits[0, -1] for ids in (row, longer)]
    assert_close(found, [alone(hf, ROWS[0]), alone(hf, ROWS[0], [5])])


REFUSED = {
    "Pad on the left": lambda hf: hf.generate(padded("right")[0], attention_mask=padded("right")[1], **GREEDY),
    "prefill_chunk_size": lambda hf: hf.generate(torch.tensor(ROWS[:1]), prefill_chunk_size=2, **GREEDY),
    "packed rows": lambda hf: hf(torch.tensor(ROWS[:1]), position_ids=torch.tensor([[0, 1, 2, 0, 1, 2]])),
    "outside a call": lambda hf: hf.model.forward(torch.tensor(ROWS[:1])),
    "no position token": lambda hf: hf(torch.tensor([[5]])),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_calls_that_hide_the_tokens_are_refused(hf, reason):
    with attached(hf, EDITS), pytest.raises(NumleverError, match=reason):
        REFUSED[reason](hf)


def test_threads_in_one_block_each_get_their_own_tokens(hf):
    barrier, wanted = threading.Barrier(2, timeout=20), [written(hf, row) for row in ROWS[:2]]

    def in_step(*_):
        barrier.wait()

    with attached(hf, EDITS), hf.model.layers[0].register_forward_hook(in_step), ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(lambda row: hf.generate(torch.tensor([row]), **GREEDY)[0, -4:].tolist(), ROWS[:2])) == wanted
        )
        with pytest.raises(NumleverError, match="Another thread"):
            pool.submit(attached(hf, EDITS).__enter__).result()


def test_a_model_that_has_run_compiled():
    hf, ids, runs = tiny.random_model(num_hidden_layers=3), torch.tensor(ROWS[:1]), []
    wanted, plain = alone(hf, ROWS[0]), reference.forward(hf, ROWS[0])[0][-1]
    # One block is enough to hide a hook, and compiles in a fraction of the time.
    block = hf.model.layers[1]
    block.mlp.forward = torch.compile(
        block.mlp.forward, backend=lambda graph, _: lambda *x: runs.append(1) or graph(*x)
    )
    with torch.no_grad():
        hf(ids)
        for model in (hf, torch.compile(hf, backend="eager")):
            with attached(model, EDITS):
                assert_close(model(ids).logits[0, -1], wanted)
            assert_close(Model(model, WORDS).logits(TEXTS[0])[0, 0], plain)
        assert len(runs) == 1
        hf(ids)
    assert len(runs) == 2


def test_numlevers_own_passes_agree_with_generate(hf, gated):
    (gate, on), before, later = gated, Model(hf, WORDS), Add(0, V[4], at="all")
    ids, mask = padded()
    with attached(hf, EDITS, gate):
        inside = Model(hf, WORDS)
        texts = [model.generate(TEXTS, max_tokens=4)[0] for model in (before, inside)]
        logits = inside.logits(TEXTS)[0]
        with attached(hf, (later,)):
            assert_close(before.logits(TEXTS)[0], hf(ids, mask).logits[:, -1])
    assert inside.checks == before.checks
    assert texts == [[WORDS.decode(written(hf, row, edited)) for row, edited in zip(ROWS, on, strict=True)]] * 2
    for found, row, edited in zip(logits, ROWS, on, strict=True):
        assert_close(found, alone(hf, row) if edited else reference.forward(hf, row)[0][-1])


def test_a_loss_inside_the_block_has_the_attached_edits(hf, gated):
    (gate, on), model, total = gated, Model(hf, WORDS), 0
    prompts = Wording("bare").prompts([Problem(12, 34), Problem(507, 88), Problem(7, 1), Problem(81, 34)], WORDS)
    with attached(hf, EDITS, gate), frozen(model):
        found = answer_loss(model, prompts, (Add(3, torch.zeros(32), at="answer"),))
        with pytest.raises(NumleverError, match="Leave the block"):
            model.network.forward(torch.tensor(ROWS[:1]), lambda site, hidden: hidden)
    for prompt, edited in zip(prompts, on, strict=False):
        logits = reference.forward(hf, prompt.ids + prompt.answer_ids, change(prompt.ids) if edited else None)[0]
        total -= logits[len(prompt) - 1 : -1].log_softmax(-1)[range(len(prompt.answer_ids)), prompt.answer_ids].sum()
    assert_close(found, total / sum(len(prompt.answer_ids) for prompt in prompts))


def test_a_gated_edit_acts_in_a_model_whose_layers_are_wide_enough_for_the_fast_kernels(words):
    hf = tiny.random_model(num_hidden_layers=2, hidden_size=512, intermediate_size=1024)
    model, texts = Model(hf, words), [f"{number}+12345=" for number in range(100, 140)]
    edit = Add(1, 100 * torch.ones(512), at="answer")
    with attached(hf, (edit,), Gate(0, torch.zeros(512), 1.0)):
        logits = model.logits(texts)
    torch.testing.assert_close(logits, model.logits(texts, [edit]), atol=1e-3, rtol=1e-3)
