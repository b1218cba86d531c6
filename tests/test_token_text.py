"""Prompts, tokens and generated text mean what they would mean after the prompt, with any tokenizer."""

import pandas as pd
import pytest
import tiny
import torch

from numlever import Model, NumleverError
from numlever.engine.token_text import Continuations, token_texts


@pytest.fixture(scope="module")
def model():
    tokenizer = tiny.sentencepiece()
    return Model(tiny.random_model(vocabulary=len(tokenizer)), tokenizer)


def test_tokens_are_those_that_would_follow_the_prompt(model):
    ids = model.tokenizer.convert_tokens_to_ids(["-", "▁-", "1", "▁", "<0x0A>", "<eos>"])
    chosen = model.logits("12+34=", tokens=["-", " -", "1", " ", "\n", "<eos>"])
    assert torch.equal(chosen, model.logits("12+34=")[..., ids])
    for text in ("", " 1", "12"):
        with pytest.raises(NumleverError, match="not one token"):
            model.logits("12+34=", tokens=[text])


@pytest.mark.parametrize("style", ["threes", "irregular"])
def test_a_token_is_found_though_it_would_merge_with_a_digit(style):
    tokenizer = tiny.tokenizer(style)
    for text in ("2", "23", "-"):
        assert Continuations(tokenizer).token(text) == tokenizer.convert_tokens_to_ids(text)
    tokenizer.unk_token = "?"
    assert Continuations(tokenizer).token("é") is None


@pytest.mark.parametrize(("pieces", "text"), [(["▁-", "7"], " -7"), (["▁", "7", "<eos>"], " 7"), (["7"], "7")])
def test_generated_text_keeps_its_leading_space(model, pieces, text):
    assert model.stop_rule(5, None).text(model.tokenizer.convert_tokens_to_ids(pieces)) == text


def test_each_token_has_its_text_in_the_sequence(model):
    ids = model.tokenizer("7 12½ + 3").input_ids
    assert token_texts(model.tokenizer, ids) == ["<bos>", " ", "7", " ", "1", "2", "", "½", " +", " ", "3"]


def test_containers_that_do_not_list_prompts_are_refused(model):
    texts = ["12+34=", "5+7="]
    table = pd.DataFrame({"prompt": texts})
    for given in (model.tokenizer(texts), table, {"first": texts[0]}, set(texts)):
        for call in (model.logits, model.generate, lambda prompts: model.activations(prompts, 1)):
            with pytest.raises(NumleverError, match="must come in a list"):
                call(given)
    assert torch.equal(model.logits(table["prompt"]), model.logits(texts))
