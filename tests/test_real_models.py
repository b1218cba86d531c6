"""Real models, fetched by name. `pytest -m "not download"` leaves these out."""

import pytest
import torch

import numlever
from numlever import Model, Problem
from numlever.engine.loading import differs_from_file
from numlever.tasks import Wording

pytestmark = pytest.mark.download


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "gpt2"])
def test_text_equals_plain_greedy_generation_on_mixed_lengths(name):
    model = Model.load(name, dtype="float32", device="cpu")
    assert len(model.revision) == 40
    hf, words = model.hf, model.tokenizer
    problems = [*numlever.data(digits="1-6", n=12), Problem(7, 362), Problem(1234567, 1000, "sub")]
    answers = numlever.eval(hf, problems, tokenizer=words, max_tokens=12, progress=False).tables["answers"]

    words.pad_token, words.padding_side = words.eos_token, "left"
    inputs = words(answers["prompt"].tolist(), return_tensors="pt", padding=True)
    assert inputs.attention_mask.sum(1).unique().numel() > 3
    with torch.no_grad():
        plain = hf.generate(**inputs, do_sample=False, max_new_tokens=12)[:, inputs.input_ids.shape[1] :]
    for ours, theirs in zip(answers["text"], words.batch_decode(plain, skip_special_tokens=True), strict=True):
        assert ours == theirs or (ours.endswith("\n") and theirs.startswith(ours))
    if name == "gpt2":
        assert words.decode(Wording().prompts(problems, words)[0].ids).endswith("Answer:")
    else:
        assert answers["correct"].sum() >= 1
        assert differs_from_file(words, answers["prompt"].tolist()) is False
