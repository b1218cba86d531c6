"""An edit's values go to the tokens, rows and heads that they are meant for, or are refused."""

import random
from pathlib import Path

import pytest
import tiny
import torch

from numlever import Add, Model, NumleverError, Problem, Repair, Replace
from numlever.engine.attaching import attached

SITES = ["embed", "1", "2.mlp", "0.attention", "1.head", "2.head[3]", "1.neuron[5]", "1.pattern[0,2]"]
FOUR = ["12+34=", "56+11=", "20+70=", "45+45="]


@pytest.fixture(scope="module")
def model(words):
    return Model(tiny.random_model(), words)


def random_texts(generator, count):
    return ["".join(generator.choices("0123456789+= ", k=generator.randint(1, 9))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(len(SITES)))
def test_replacing_activations_by_themselves_changes_nothing_for_any_mix_of_lengths(model, seed):
    generator, site = random.Random(seed), SITES[seed]
    texts = [*random_texts(generator, 5), "the longest one"]
    values = model.activations(texts, site, at="all")[site]
    for rows in (list(range(6)), generator.sample(range(5), 3), [0]):
        arms = [[], [Replace(site, values[rows], at="all")]]
        plain, replaced = model.generate([texts[row] for row in rows], arms, max_tokens=5)
        assert replaced == plain


def test_the_padding_of_a_short_answer_is_not_written(model):
    problems = [Problem(507, 888), Problem(1, 2)]
    values = model.activations(problems, 3, at="answer", template="bare")[3]
    arms = [Replace(3, values[1:], at="answer"), Replace(3, values[1:, :2], at="answer")]
    padded, unpadded = model.generate(problems[1], arms, template="bare", max_tokens=5, stop="never")
    assert padded == unpadded


@pytest.mark.parametrize("seed", range(4))
def test_an_arms_result_does_not_depend_on_the_other_arms(model, seed):
    generator = random.Random(seed)
    torch.manual_seed(seed)
    texts = random_texts(generator, 3)

    def random_edit():
        site = generator.choice(SITES[:-1])
        values = torch.randn_like(model.activations(texts, site)[site])
        at = generator.choice(["last", "all", "answer", "token[0]"])
        return generator.choice([Add, Replace])(site, values, at=at)

    edits = [random_edit() for _ in range(4)]
    arms = [[], *(generator.sample(edits, generator.randint(1, 3)) for _ in range(4))]
    logits, written = model.logits(texts, arms), model.generate(texts, arms, max_tokens=3)
    for number, arm in enumerate(arms):
        torch.testing.assert_close(model.logits(texts, [arm])[0], logits[number], atol=1e-4, rtol=1e-4)
        assert model.generate(texts, [arm], max_tokens=3)[0] == written[number]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Add(1, torch.ones(4, 5, 32), at="all"), "values for 5 tokens, but prompt 0 has 6"),
        (Replace(1, torch.ones(4, 7, 32), at="all"), "values for 7 tokens, but prompt 0 has 6"),
        (Replace(1, torch.ones(4, 6, 32), at="last"), "last is one position"),
        (Add(1, torch.ones(4, 2, 32), at="token[0]"), "is one position"),
        (Replace("1.head", torch.ones(4, 8)), "one for each head or one for each prompt"),
        (Add(1, torch.ones(4, 2, 32), at="answer", padding=torch.ones(4, 3)), "padding of shape"),
        (Add(1, torch.ones(32), at="generated[-1]"), "is not a position"),
        (Add(1, torch.ones(32), at="generated[x]"), "is not a position"),
    ],
)
def test_values_that_fit_another_way_are_refused(model, edit, cause):
    with pytest.raises(NumleverError, match=cause):
        model.generate(FOUR, [edit], max_tokens=3)


def test_a_shorter_prompts_padding_is_not_taken_for_data_unless_it_is_declared(model):
    shorter = model.activations(["23+31=", "5+7="], 1, at="all")[1][1:]
    with pytest.raises(NumleverError, match="4 of the 6 tokens"):
        model.logits("23+31=", [Replace(1, shorter, at="all")])
    meant = Replace(1, shorter, at="all", padding=torch.zeros(1, 6))
    torch.testing.assert_close(model.activations("23+31=", 1, at="all", arms=[meant])[1][0], shorter)


def test_several_heads_take_one_value_for_every_row(model):
    values = torch.randn(1, 4, 8)
    plain, shared, repeated = model.logits(FOUR, [[], Add("1.head", values), Add("1.head", values.repeat(4, 1, 1))])
    torch.testing.assert_close(shared, repeated)
    assert not torch.allclose(shared, plain)


def test_each_site_takes_only_its_own_room(model, monkeypatch):
    allocated, zeros = [], torch.zeros
    monkeypatch.setattr(
        torch, "zeros", lambda *shape, **options: allocated.append(zeros(*shape, **options)) or allocated[-1]
    )
    values = model.activations(FOUR, ["2.neuron", *(f"2.neuron[{unit}]" for unit in range(48))], at="all")
    returned = sum(tensor.nbytes for tensor in values.values())
    assert returned <= sum(tensor.nbytes for tensor in allocated) < 1.5 * returned
    assert sum(tensor.untyped_storage().nbytes() for tensor in values.values()) == returned
    assert torch.equal(values["2.neuron[7]"][..., 0], values["2.neuron"][..., 7])


def test_an_attached_pointer_acts_in_a_model_as_in_transformers(adder, words):
    pointer = Repair.load(Path(__file__).parent / "stored/version2/pointer/repairs/pointer.safetensors")
    model, texts = Model(adder, words), [*FOUR, "123+456=", "no sum"]
    plain = model.generate(texts, max_tokens=3)[0]
    with pointer.attach(model):
        pointed = model.generate(texts, max_tokens=3)[0]
        for text, written in zip(texts, pointed, strict=True):
            ids = adder.generate(torch.tensor([words(text).input_ids]), max_new_tokens=3)[0, len(text) :]
            assert written == words.decode(ids, skip_special_tokens=True)
    assert pointed != plain


def test_two_attached_edits_of_one_pattern_act_in_order(model, words):
    first, second = (Replace("1.pattern[0]", torch.eye(6)[token]) for token in (0, 3))
    with attached(model.hf, (first,)), attached(model.hf, (second,)), torch.no_grad():
        logits = model.hf(torch.tensor([words(FOUR[0]).input_ids])).logits[0, -1]
    torch.testing.assert_close(logits, model.logits(FOUR[0], [second])[0, 0], atol=1e-4, rtol=1e-4)


def test_the_padding_of_a_short_reply_is_not_written_at_a_list_of_names(model):
    at, texts = ["generated[0]", "generated[1]"], ["7+1=", "7+12="]
    traces = [model.rollouts(text, max_tokens=length)[0] for text, length in zip(texts, (1, 2), strict=True)]
    values = model.activations(traces, 1, at)[1]
    assert not values[0, 1].any()
    arms = [[], [Replace(1, values, at=at)], [Replace(1, 0 * values, at=at)]]
    clean, replaced, zeroed = model.generate(texts, arms, max_tokens=4)
    assert replaced == clean != zeroed
    with pytest.raises(NumleverError, match=r"zeros at generated\[1\] of prompt 0.*padding="):
        model.logits(traces[1:], [Replace(1, values[:1], at=at)])


def test_a_name_that_no_row_has_is_not_read_as_zeros(model):
    with pytest.raises(NumleverError, match="pass traces"):
        model.activations(FOUR, 1, ["last", "generated[0]"])
