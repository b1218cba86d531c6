"""A lever is exported only if it was scored as llama.cpp applies it, and is used only with its model."""

from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import reference
import torch

import numlever
from numlever import Lever, NumleverError

DIRECTIONS = Path(__file__).parent / "stored/version2/study/directions"


@pytest.mark.parametrize("name", ["meandiff", "answer_digit"])
def test_a_lever_that_was_scored_at_some_tokens_is_not_exported(name, tmp_path):
    with pytest.raises(NumleverError, match="llama.cpp adds a control vector at every token"):
        numlever.export(DIRECTIONS / f"{name}.safetensors")
    assert not list(tmp_path.iterdir())


def test_a_lever_is_exported_as_it_was_scored_at_every_token(on_adder, adder, words, undrawn):
    given = Lever.load(DIRECTIONS / "meandiff.safetensors").at_every_token()
    result = on_adder("steer", direction=given, layers=[1], n=200, search_rows=4, relative=0.3)
    (tensor,) = gguf.GGUFReader(numlever.export(result.folder / "directions/own.safetensors")).tensors
    assert tensor.name == "direction.1"

    everywhere = reference.adding({1: torch.tensor(np.array(tensor.data))}, 0)
    answers = result.tables["fixing_answers"].query("direction == 'own' and arm == 'direction'")
    assert answers["plain"].ne(answers["predicted"]).any()
    for row in answers.itertuples():
        ids = words(f"{row.problem.replace(' ', '')}={row.text}").input_ids
        logits = reference.forward(adder, ids[:-1], everywhere)[0]
        assert logits[5:].argmax(dim=-1).tolist() == ids[6:]


@pytest.mark.parametrize("model", [None, {}])
def test_a_lever_without_a_model_says_so(model, adder, words):
    lever = replace(Lever.load(DIRECTIONS / "meandiff.safetensors"), model=model)
    uses = [
        lambda: lever.attach(adder),
        lambda: lever.save("lever.safetensors"),
        lambda: numlever.export(lever, out="lever.gguf"),
        lambda: numlever.steer(adder, tokenizer=words, direction=lever),
    ]
    for use in uses:
        with pytest.raises(NumleverError, match="does not say which model it belongs to"):
            use()
