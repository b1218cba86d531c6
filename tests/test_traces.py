"""A trace holds the tokens that it was made of, and finds its numbers among them under any tokenizer."""

import pickle
import random
from fractions import Fraction

import numpy as np
import pytest
import reference
import tiny
import torch
from test_prompts import OPTIONAL
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from numlever import Model, NumleverError, Probe, Problem, Trace
from numlever.engine.trace import Tracer
from numlever.experiments.repair.gating import other_text
from numlever.experiments.repair.metrics import RepairMetrics
from numlever.experiments.repair.side_effects import perplexity_figures
from numlever.tasks import Prompt, Wording

QUESTION = "Ann has $1,234.50 and twenty-one cats.\nAnswer:"
REPLY = " 16 - 7 = 9, so -17 or 20%."
NUMBERS = {"1,234.50": Fraction(2469, 2), "twenty-one": 21, "16": 16, "7": 7, "9": 9, "-17": -17, "20": 20}


def byte_level():
    """Like GPT-2's. It has learnt to join a digit to the first byte of the euro sign."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=260, initial_alphabet=alphabet, special_tokens=["<eos>", "<extra_12>"])
    inner.train_from_iterator(["5€", "5←", "5∑", " 1", " 1"], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<eos>")


TOKENIZERS = {
    "digits": tiny.tokenizer,
    "threes": lambda: tiny.tokenizer("threes", bos=True),
    "irregular": lambda: tiny.tokenizer("irregular"),
    "sentencepiece": tiny.sentencepiece,
    "bytes": byte_level,
}


@pytest.fixture(scope="module")
def model():
    tokenizer = tiny.tokenizer("threes")
    tokenizer.chat_template = OPTIONAL
    return Model(tiny.random_model(vocabulary=len(tokenizer), num_hidden_layers=2), tokenizer)


def trace_of(tokenizer, text, reply=()):
    return Tracer(tokenizer).trace(Wording().other(text, tokenizer), reply)


def holds(tokenizer, trace, tokens, text):
    return text in tokenizer.decode([trace.ids[token] for token in tokens])


@pytest.mark.parametrize("style", TOKENIZERS)
def test_each_number_has_its_value_and_exactly_its_tokens(style):
    tokenizer = TOKENIZERS[style]()
    trace = trace_of(tokenizer, QUESTION, REPLY)
    assert (trace.text, trace.reply) == (QUESTION + REPLY, REPLY)
    assert list(trace.ids) == tokenizer(QUESTION + REPLY).input_ids
    assert trace.prompt_length == len(tokenizer(QUESTION).input_ids)
    assert {number.text: number.value for number in trace.numbers} == NUMBERS
    assert [number.in_reply for number in trace.numbers] == [False] * 2 + [True] * 5
    for number in trace.numbers:
        assert trace.text[slice(*number.span)] == number.text
        assert holds(tokenizer, trace, number.tokens, number.text)
        assert not holds(tokenizer, trace, number.tokens[1:], number.text)
        assert not holds(tokenizer, trace, number.tokens[:-1], number.text)


@pytest.mark.parametrize("style", ["sentencepiece", "bytes"])
def test_a_character_in_several_tokens_keeps_them_all_and_takes_no_digit(style):
    tokenizer = TOKENIZERS[style]()
    trace = trace_of(tokenizer, "−3 is 5€ or ７")
    assert trace.text == "−3 is 5€ or ７"
    assert [number.value for number in trace.numbers] == [-3, 5, 7]
    assert [len(number.tokens) for number in trace.numbers] == [4, 1, 3]
    assert all(holds(tokenizer, trace, number.tokens, number.text) for number in trace.numbers)


def test_any_generated_bytes_give_the_tokenizers_own_text():
    tokenizer, generator = byte_level(), random.Random(0)
    pieces = [*tokenizer("12 5€é−").input_ids, *range(250, 260)]
    for _ in range(200):
        reply = generator.choices(pieces, k=8)
        trace = trace_of(tokenizer, "x", reply)
        assert trace.reply.replace("�", "") == tokenizer.decode(reply).replace("�", "")
        assert all(holds(tokenizer, trace, number.tokens, number.text) for number in trace.numbers)


def test_special_tokens_hold_no_number_and_join_none():
    tokenizer = byte_level()
    trace = trace_of(tokenizer, "<extra_12>7", "8<extra_12>9<eos>")
    assert (trace.text, trace.reply) == ("<extra_12>789", "89")
    assert [(number.value, number.tokens, number.in_reply) for number in trace.numbers] == [
        (78, (1, 2), True),
        (9, (4,), True),
    ]


def test_ids_that_the_tokenizer_would_not_choose_are_never_tokenised_again(model):
    ids = model.tokenizer.convert_tokens_to_ids(["1", "23", "4", "+", "5"])
    trace = model.tokenize(ids[:2], reply=ids[2:])
    assert (list(trace.ids), trace.prompt_length) == (ids, 2)
    assert [(number.value, number.tokens) for number in trace.numbers] == [(1234, (0, 1, 2)), (5, (4,))]
    wanted = model.hf(torch.tensor([ids])).logits[0, -1]
    for given in (trace, [trace], ids, [ids], torch.tensor([ids]), [torch.tensor(ids)]):
        torch.testing.assert_close(model.logits(given)[0, 0], wanted, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model.logits(trace.text)[0, 0], wanted, atol=1e-2)


def test_generation_goes_on_from_a_slice(model):
    (trace,) = model.rollouts("12 + 30 = ", max_tokens=6)
    assert [[trace.reply]] == model.generate("12 + 30 = ", max_tokens=6)
    start = trace[: trace.prompt_length + 2]
    assert (len(start), start.prompt_length, trace[:3].prompt_length, trace[:3].reply) == (10, 8, 3, "")
    assert model.rollouts(start, max_tokens=4) == [trace]
    assert pickle.loads(pickle.dumps(trace)) in {trace}
    assert trace[2:5].text == "+ 30"


def test_a_prompts_samples_stand_together_and_depend_on_no_other_prompt(model):
    options = {"temperature": 0.9, "top_p": 0.9, "seed": 3, "max_tokens": 4, "chat": True}
    traces = model.rollouts(["1 + 1", "a longer one"], n=3, **options)
    assert all(isinstance(trace, Trace) for trace in traces)
    assert ["1 + 1" in trace.text for trace in traces] == [True] * 3 + [False] * 3
    assert len({trace.reply for trace in traces}) == 6
    assert model.rollouts("a longer one", n=2, **options) == traces[3:5]
    assert model.generate(["1 + 1"] * 3, **options) == [[trace.reply for trace in traces[:3]]]
    assert model.rollouts("1 + 1", **options | {"seed": 4}) != traces[:1]


def test_a_problems_trace_keeps_its_named_positions(model):
    problem = Problem(1234, 56)
    trace = model.tokenize(problem, reply="1290", template="spaced")
    for at in ("a.last", "answer.step[1]", "generated[1]", "answer"):
        wanted = model.activations(problem, 1, at, template="spaced")[1]
        torch.testing.assert_close(model.activations(trace, 1, at)[1], wanted, atol=1e-4, rtol=1e-4)


def test_a_reply_gets_the_space_that_its_problem_leaves_to_it():
    tokenizer = tiny.tokenizer("irregular")
    (prompt,) = Wording("spaced").prompts([Problem(12, 34)], tokenizer)
    for reply in ("46", " 46"):
        assert Tracer(tokenizer).trace(prompt, reply).ids == prompt.ids + prompt.answer_ids


def test_a_token_after_a_problem_gets_that_space_too():
    tokenizer = tiny.tokenizer("irregular")
    model, problem = Model(tiny.random_model(vocabulary=len(tokenizer)), tokenizer), Problem(12, 34)
    every_logit = model.logits(problem)[0, 0]
    assert model.logits(problem, tokens=["46"]).item() == every_logit[tokenizer.convert_tokens_to_ids(" 46")]
    assert model.logprobs(problem, "46").item() == pytest.approx(
        model.logits(problem, tokens=["46"]).item() - every_logit.logsumexp(0).item(), abs=1e-4
    )
    with pytest.raises(NumleverError, match="only some of these prompts"):
        model.logits([problem, "12+34="], tokens=["46"])


def test_a_text_goes_on_where_the_tokenizer_appends_an_end_token():
    tokenizer = tiny.tokenizer()
    marks = [("<bos>", 1), ("<eos>", 0)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<bos> $A <eos>", special_tokens=marks)
    assert tokenizer("7").input_ids == [1, 9, 0]
    assert [Wording().other(text, tokenizer).ids for text in ("7", "")] == [(1, 9), (1,)]


def test_a_users_turn_is_measured_in_the_prompt_that_generate_continues():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = OPTIONAL
    model = Model(tiny.random_model(), tokenizer)
    for wording in ({"chat": True}, {"chat": True, "prefill": ""}):
        (trace,) = model.rollouts("Hello", max_tokens=1, **wording)
        assert model.logits("Hello", **wording).equal(model.logits(trace[:-1]))


def test_bos_starts_every_kind_of_prompt_once(model):
    plain = model.tokenize("12+34=")
    for given in ("12+34=", plain, plain.ids, model.tokenize("12+34=", bos=True)):
        started = model.tokenize(given, bos=True)
        assert (started.ids, started.text, started.numbers[0].tokens) == ((1, *plain.ids), plain.text, (1,))
    (prompt,) = Wording("bare", bos=True).prompts([Problem(12, 34)], model.tokenizer)
    assert (prompt.ids, prompt.index("b.last")) == ((1, *plain.ids), 3)
    assert Wording(bos=True).other("7", tiny.tokenizer(bos=True)).ids.count(1) == 1
    with pytest.raises(NumleverError, match="no start token"):
        Wording(bos=True).started(Prompt((5,)), byte_level())


@pytest.mark.usefixtures("undrawn")
def test_a_run_with_bos_uses_it_and_its_saved_probe_remembers(on_adder):
    sizes = {"target": "a", "layers": [1], "n": 60}
    plain, started = (
        on_adder("probe", bos=bos, **sizes).folder / "probes/a.magnitude.safetensors" for bos in (False, True)
    )
    assert [Probe.load(file).prompt["bos"] for file in (plain, started)] == [False, True]
    assert not np.allclose(Probe.load(plain).direction, Probe.load(started).direction, atol=1e-3)


@pytest.mark.parametrize("bos", [False, True])
def test_a_repairs_perplexity_scores_the_same_tokens_after_any_start_token(model, monkeypatch, bos):
    texts = ["The cat sat down.", "It rained all day."]
    monkeypatch.setattr(other_text, "ORDINARY_TEXT", texts)
    losses = []
    for text, prompt_length in zip(texts, (3, 5), strict=True):
        ids = model.tokenizer(text).input_ids
        scored = ids[prompt_length:]
        logits, _ = reference.forward(model.hf, [model.tokenizer.bos_token_id] * bos + ids[:-1])
        losses.append(-logits[-len(scored) :].log_softmax(-1)[range(len(scored)), scored])
    perplexity = RepairMetrics.read(perplexity_figures(model, [], bos).summary, "plain").perplexity
    assert perplexity.value == pytest.approx(float(torch.cat(losses).mean().exp()), rel=1e-4)
