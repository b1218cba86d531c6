"""Functions, positions that differ by row, log-probabilities, gradients and `editing` equal plain hooks."""

import pickle
import re

import numpy as np
import pytest
import reference
import tiny
import torch
from interventions import (
    ARM,
    NUMBER_ENDS,
    REPLIES,
    TEXTS,
    VALUES,
    WORDS,
    close,
    equals_the_plain_loop,
    ids_of,
    plain_gradient,
)

from numlever import Add, Apply, Model, NumleverError, Problem, Replace
from numlever.engine import scoring
from numlever.methods.units import Read


@pytest.mark.parametrize("family", tiny.ARCHITECTURES)
def test_every_family_equals_the_plain_loop_on_mixed_lengths(family):
    hf = tiny.random_model(family)
    equals_the_plain_loop(Model(hf, WORDS), hf)


@pytest.fixture(scope="module")
def model():
    return Model(tiny.random_model(), WORDS)


@pytest.mark.parametrize("site", ["embed", "1.mlp", "1.head", "1.head[2]", "1.neuron[3,5]", "1.key[1]", "1.pattern[0]"])
def test_a_gradient_is_the_slope_of_adding_at_that_site(model, site):
    gradient = model.gradients(TEXTS, site, lambda logits, rows: logits[range(len(rows)), rows], "numbers")[site]
    assert gradient.shape == model.activations(TEXTS, site, "numbers")[site].shape
    step = 0.01 * gradient / gradient.norm()
    up, down = model.logits(TEXTS, [Add(site, sign * step, at="numbers") for sign in (1, -1)])
    torch.testing.assert_close((up - down).diagonal().sum() / 2, (gradient * step).sum(), rtol=0.02, atol=1e-5)
    assert all(weight.grad is None and weight.requires_grad for weight in model.hf.parameters())


@pytest.mark.parametrize("site", ["1", "1.head", "1.head[2]", "1.neuron[3]", "1.pattern"])
def test_a_number_a_function_and_a_tensor_ablate_alike(model, site):
    zeros = torch.zeros_like(model.activations(TEXTS, site)[site])
    arms = [[], Replace(site, 0), Apply(site, torch.zeros_like), Replace(site, zeros), Apply(site, lambda h: h)]
    clean, *ablated, unchanged = model.logits(TEXTS, arms)
    close(unchanged, clean)
    for logits in ablated:
        close(logits, ablated[-1])
        assert not torch.allclose(logits, clean, atol=1e-3)


def test_a_function_finds_each_attention_weight_under_its_token_while_generating():
    hf = tiny.random_model("mistral")  # Its window drops the first keys.
    model = Model(hf, WORDS)

    def without_token_4(weights):
        weights[..., 4] = 0
        return weights

    arm = [Apply("1.pattern", without_token_4, at="all")]
    traces = model.rollouts(TEXTS, arm=arm, max_tokens=4)
    assert traces != model.rollouts(TEXTS, max_tokens=4)
    clean, edited = model.activations(traces, "1.pattern", "all", arms=[[], arm])["1.pattern"]
    assert clean[..., 4].any()
    close(edited, without_token_4(clean))
    for trace in traces:
        assert model.logits(trace[:-1], [arm]).argmax() == trace.ids[-1]


def test_a_reply_is_read_and_edited_where_it_was_written(model):
    arm = [Replace(1, VALUES[:4], at="generated[1]"), Add(0, VALUES[:1].repeat(4, 1)[:, None], at="answer")]
    traces = model.rollouts(TEXTS, n=2, arm=arm, max_tokens=4)[1::2]
    close(model.activations(traces, 1, "generated[1]", arms=[arm])[1][0], VALUES[:4])
    by_function = Replace(1, VALUES[:4], at=lambda trace: [trace.prompt_length + 1])
    assert model.rollouts(TEXTS, n=2, arm=[by_function, arm[1]], max_tokens=4)[1::2] == traces
    for trace, state in zip(traces, model.activations(traces, 2, "generated[0]")[2], strict=True):
        close(state, reference.forward(model.hf, trace.ids)[1][2, trace.prompt_length])


def test_selected_tokens_keep_their_order_and_may_count_from_the_end(model):
    every = model.activations(TEXTS, 1, "all")[1]
    for at in (lambda trace: np.array([-1, 0]), [[len(text) - 1, 0] for text in TEXTS]):
        selected = model.activations(TEXTS, 1, at)[1]
        close(selected, torch.cat([every[row, [len(text) - 1, 0]] for row, text in enumerate(TEXTS)]))
        close(model.activations(TEXTS, 1, at, arms=[Replace(1, VALUES, at=at)])[1][0], VALUES)
    by_names = Replace(1, VALUES.view(4, 2, 32), at=["last", "token[0]"])
    close(*model.logits(TEXTS, [by_names, Replace(1, VALUES, at=at)]))
    assert model.activations("no number", 1, "numbers")[1].shape == (0, 32)


def test_an_edit_at_listed_tokens_is_plain_data_for_stored_units(model):
    traces = [model.tokenize(text) for text in TEXTS]
    (arm,) = model.prepare([ARM[:1]], traces)
    whole = Read(traces, [arm], np.ones((1, 4), dtype=bool), ["last"], [3])
    unit = pickle.loads(pickle.dumps(whole.take(np.array([3, 1, 0]))))
    assert unit.key("") == whole.take(np.array([3, 1, 0])).key("")
    assert arm[0].digest == Replace(0, VALUES, at=NUMBER_ENDS).digest != Replace(0, VALUES, at=NUMBER_ENDS[::-1]).digest
    wanted = model.activations(TEXTS, 3, arms=[ARM[:1]])[3][0, [3, 1, 0]]
    close(torch.from_numpy(unit.run(model, None)["activations"][0, 0, 0]), wanted)
    assert all(edit.digest != edit.digest for edit in ARM[:2])  # A function may depend on anything.


def test_scores_do_not_depend_on_how_the_rows_are_grouped(model, monkeypatch):
    together = model.logprobs(TEXTS, REPLIES, [[], ARM])
    monkeypatch.setattr(scoring, "MOST_BYTES", 1)
    close(model.logprobs(TEXTS, [ids_of(reply) for reply in REPLIES], [[], ARM]), together)
    close(model.logprobs(TEXTS, "7"), model.logits(TEXTS).log_softmax(-1)[..., ids_of("7")[0]])


def test_a_function_gets_float32_from_a_model_in_16_bits():
    model, weight = Model(tiny.random_model().half(), WORDS), torch.eye(32)
    clean, edited = model.gradients(TEXTS, 0, lambda logits: logits[:, 5], arms=[[], Apply(1, lambda h: h @ weight)])[0]
    close(edited, clean)
    torch.testing.assert_close(
        clean[0], plain_gradient(tiny.random_model(), TEXTS[0], 0, None)[-1], atol=0.02, rtol=0.1
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_taken_where_the_user_has_turned_them_off(model, mode):
    with mode():
        values = model.activations(TEXTS, 1)[1]
        gradient = model.gradients(TEXTS, 2, lambda logits: logits[:, 5], arms=[Replace(1, values)])[2][0, 0]
    close(gradient, plain_gradient(model.hf, TEXTS[0], 2, None)[-1])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tensors", ["pt", None])
def test_padded_ids_are_refused(model, side, tensors):
    tokenizer = tiny.tokenizer()  # The model's own has no padding token, as GPT-2's has none.
    tokenizer.pad_token = tokenizer.eos_token
    padded = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors=tensors).input_ids
    to_a_length = tokenizer(TEXTS, padding="max_length", max_length=64, padding_side=side, return_tensors=tensors)
    for call in (model.logits, model.generate, lambda ids: model.logprobs(TEXTS, ids)):
        for ids in (padded, list(padded), to_a_length.input_ids):
            with pytest.raises(NumleverError, match="are padded"):
                call(ids)


@pytest.mark.parametrize(("at", "index"), [("answer.step[-1]", 6), ("answer.last", 7), ("answer.column[1]", 5)])
def test_the_right_answer_names_the_positions_in_any_continuation(model, at, index):
    vector = torch.randn(model.d_model, generator=torch.Generator().manual_seed(0))
    arms = [[], [Add(1, vector, at=at)], [Add(1, vector, at=[[index]])]]
    clean, named, listed = model.logprobs(Problem(12, 34), "57 or", arms, template="bare")
    close(named, listed)
    assert not torch.allclose(named, clean)


def test_a_listed_token_must_be_fed_in_the_longest_continuation(model):
    edit = Add(1, 3.0, at=lambda trace: [len(trace) + 2])
    clean, edited = model.logprobs(["7", "8"], ["1", "1234"], [[], [edit]])
    assert torch.isclose(clean, edited).tolist() == [True, False]
    with pytest.raises(NumleverError, match="outside row 0"):
        model.logprobs("7", "123", [edit])


def test_an_attached_edit_that_would_apply_nowhere_is_refused(model):
    with model.editing(Add(1, 3.0, at="token[50]")), pytest.raises(NumleverError, match="apply nowhere"):
        model.logits("hi")


def test_a_continuation_may_finish_with_the_end_token(model):
    ended, going_on = model.logprobs(["7", "7"], [[5, WORDS.eos_token_id], [5, 6]])[0]
    logits = model.logits([[*ids_of("7"), 5]])[0, 0]
    close(ended - going_on, logits[WORDS.eos_token_id] - logits[6])


def test_a_function_that_holds_a_value_for_each_row_is_right_or_refused(model, monkeypatch):
    texts = ["z 12", "b 345 6", "a 7"]  # A pass sorts them, by their tokens or by their lengths.
    targets = torch.tensor([5, 6, 7])

    def of_targets(logits):
        return logits[range(len(logits)), targets]

    told_the_rows = model.gradients(texts, 1, lambda logits, rows: logits[range(len(rows)), targets[rows]])[1]
    close(model.gradients(texts, 1, of_targets)[1], told_the_rows)
    close(*model.logits(texts, [Apply(1, lambda h: h + VALUES[:3]), Add(1, VALUES[:3])]))
    close(*model.logits(texts, [Apply(1, lambda h: VALUES[:4], at="numbers"), Replace(1, VALUES[:4], at="numbers")]))
    monkeypatch.setattr(model, "batch", 1)
    with pytest.raises(NumleverError, match="a parameter `rows`"):
        model.gradients(texts, 1, of_targets)
    with pytest.raises(NumleverError, match="treat each token by itself"):
        model.logits(texts, [Apply(1, lambda h: h + VALUES[:3])])


@pytest.mark.parametrize("most_bytes", [scoring.MOST_BYTES, 1])
def test_a_continuation_that_ends_before_an_edit_is_left_alone(model, monkeypatch, most_bytes):
    monkeypatch.setattr(scoring, "MOST_BYTES", most_bytes)
    clean, edited = model.logprobs(["7", "8"], ["1", "1234"], [[], Add(1, VALUES[0], at="generated[2]")])
    close(edited[0], clean[0])
    logits, _ = reference.forward(model.hf, ids_of("8123"), reference.adding({1: VALUES[0]}, 3, 3))
    close(edited[1], logits.log_softmax(-1)[range(4), ids_of("1234")].sum())


def test_each_row_with_its_own_continuation_must_fit_the_context():
    model = Model(tiny.random_model("gpt2", n_layer=1, n_positions=16), WORDS)
    texts = ["x" * 15, "x"]
    replies = ["1", "1" * 15]
    close(model.logprobs(texts, replies), torch.cat(list(map(model.logprobs, texts, replies)), dim=1))


def test_a_forward_pass_reaches_a_reply_only_when_told_where_the_prompt_ends(model):
    edit = Add(1, VALUES[0], at="generated[0]")
    ids = ids_of("7+12=19")
    with model.editing(edit, prompt_length=5):
        logits = model.hf(torch.tensor([ids])).logits[0]
    close(logits, reference.forward(model.hf, ids, reference.adding({1: VALUES[0]}, 5, 5))[0])
    with pytest.raises(NumleverError, match="applied nowhere"):
        edited_forward(model, edit)
    assert is_as_it_was(model.hf)


def edited_forward(model, edit):
    with model.editing(edit):
        model.hf(torch.tensor([ids_of(TEXTS[0])]))


BAD_EDITS = {
    "raised ZeroDivisionError on a float32 tensor": Apply(1, lambda h: 1 / 0),
    ", 31). Return the same shape": Apply(1, lambda h: h[:, 1:]),
    "returned NoneType": Apply(1, lambda h: None),
    "<lambda> raised IndexError on row 0": Add(1, 1, at=lambda trace: trace.numbers[5].tokens),
    "returned [0.5] for row 0": Add(1, 1, at=lambda trace: [0.5]),
    "returned [True] for row 0": Add(1, 1, at=lambda trace: [True]),
    "token 40, which is outside row 0": Add(1, 1, at=lambda trace: [40]),
    "token -6, which is outside row 0": Add(1, 1, at=lambda trace: [-6]),
    "names a token of row 0 twice": Add(1, 1, at=lambda trace: [4, -1]),
    "selects no token in any row": Add(1, 1, at=lambda trace: []),
    "tokens for 2 rows, but there are 1": Add(1, 1, at=[[0], [1]]),
    "(2, 32) with one row for each selected token": Add(1, VALUES, at="numbers"),
}
CALLS = {
    "generate": lambda model, edit: model.generate(TEXTS[0], [edit], max_tokens=2),
    "logprobs": lambda model, edit: model.logprobs(TEXTS[0], "19", [edit]),
    "gradients": lambda model, edit: model.gradients(TEXTS[0], 0, lambda logits: logits[:, 5], arms=[edit]),
    "editing": edited_forward,
}
BAD_CALLS = {
    "token 5, which is outside row 0": lambda m: m.activations(TEXTS, 1, lambda trace: [len(trace.ids)]),
    "reply of 0 tokens has no position 'generated[0]'": lambda m: m.activations(TEXTS, 1, "generated[0]"),
    "at generated[2] would apply nowhere": lambda m: m.generate(TEXTS, [Add(1, 1, at="generated[2]")], max_tokens=3),
    "no token is predicted from it": lambda m: m.logprobs(TEXTS, "19", [Add(1, 1, at="generated[1]")]),
    "take 2049 tokens, but the model holds 2048": lambda m: m.logprobs("x" * 2047, "xx"),
    "but the model holds": lambda m: m.gradients(m.tokenize("x" * 2049), 0, lambda logits: logits[:, 5]),
    "the model holds": lambda m: m.rollouts("x" * 2040, max_tokens=20),
    "2 continuations for 4 prompts": lambda m: m.logprobs(TEXTS, ["1", "2"]),
    "Continuation 0 has no tokens": lambda m: m.logprobs(TEXTS, ""),
    "Return one number for each row": lambda m: m.gradients(TEXTS, 0, lambda logits: logits.mean()),
    "The score has no gradient": lambda m: m.gradients(TEXTS, 0, lambda logits: logits.argmax(-1)),
    "The score raised IndexError": lambda m: m.gradients(TEXTS, 0, lambda logits: logits[..., 262]),
    "Apply needs a function": lambda m: Apply(1, VALUES),
    "98 is not one token": lambda m: m.logits([[3, 98]]),
    "as tokens": lambda m: m.logits([[3.5]]),
    "without tokens": lambda m: m.generate(m.tokenize("7")[:0]),
    "never worded again": lambda m: m.generate(m.tokenize("7"), prefill="8"),
    "takes one prompt": lambda m: m.tokenize(TEXTS),
    "n is 0": lambda m: m.rollouts(TEXTS, n=0),
    "temperature is -1": lambda m: m.generate(TEXTS, temperature=-1),
}


def is_as_it_was(hf):
    has_hooks = any(module._forward_hooks or module._forward_pre_hooks for module in hf.modules())
    return not has_hooks and "generate" not in vars(hf) and all(weight.requires_grad for weight in hf.parameters())


@pytest.mark.parametrize("cause", BAD_EDITS)
def test_a_bad_edit_is_refused_everywhere_and_leaves_the_model_as_it_was(model, cause):
    for name, call in CALLS.items():
        with pytest.raises(NumleverError, match=re.escape(cause)):
            call(model, BAD_EDITS[cause])
        assert is_as_it_was(model.hf), name


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_a_bad_call_is_refused_and_leaves_the_model_as_it_was(model, cause):
    with pytest.raises(NumleverError, match=re.escape(cause)):
        BAD_CALLS[cause](model)
    assert is_as_it_was(model.hf)
