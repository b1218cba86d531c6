"""`probe --texts`, and `read` on any text."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from test_cli import run

import numlever
from numlever.engine.untrained import untrained_like
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.texts.drawing import drawn_texts
from numlever.experiments.probe.texts.forms import digits_of
from numlever.experiments.probe.texts.source import text_source
from numlever.tasks.files.texts import read_texts
from numlever.tasks.text.numbers import find_numbers

NAMES = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
THINGS = ["hats", "cups", "pens", "figs", "maps", "eggs", "keys"]
SHOPPING = [f"{name} has 3 {thing}, not 12." for name, thing in product(NAMES, THINGS)]
RENT = [f"On {thing} {name} spent 40." for name, thing in product(NAMES, THINGS)]
SMALL = {"n": 300, "progress": False}


def written(folder, name, texts):
    path = Path(folder, name)
    path.write_text("\n".join(texts), encoding="utf-8")
    return str(path)


@pytest.fixture(scope="module")
def reader(words):
    """A model whose first block's output holds the digits of the number that ends at each token, one-hot."""
    hf = tiny.random_model(hidden_size=64, num_hidden_layers=2)
    digit_of = torch.full((hf.config.vocab_size,), -1)
    digit_of[words.convert_tokens_to_ids(list("0123456789"))] = torch.arange(10)
    hf.model.embed_tokens.weight.data[:, 0] = digit_of

    class Reads(type(hf.model.layers[0])):
        def forward(self, hidden_states, *args, **kwargs):
            output = super().forward(hidden_states, *args, **kwargs).clone()
            digits = hidden_states[..., 0].round().long()
            in_number = torch.ones_like(digits, dtype=torch.bool)
            for place in range(6):
                earlier = torch.nn.functional.pad(digits, (place, 0), value=-1)[:, : digits.shape[1]]
                in_number &= earlier >= 0
                output[..., 10 * place : 10 * place + 10] = torch.nn.functional.one_hot(earlier * in_number, 10)
            return output

    hf.model.layers[0].__class__ = Reads
    return numlever.Model(hf, words)


@pytest.fixture(scope="module")
def probed(reader, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    files = [written(folder, "shopping.txt", SHOPPING), written(folder, "rent.txt", RENT)]
    return numlever.probe(reader, texts=",".join(files), out=folder / "run", **SMALL)


def test_planted_digits_are_read_at_their_layer_and_neither_control_reads_them(probed):
    exact = probed.summary["probe.number.exact"]
    assert (exact["value"], exact["verdict"], exact["setting"]["layer"]) == (1, "beats control", 0)
    assert exact["low"] < 1
    assert probed.summary["probe.number.exact_control"]["value"] < 0.1
    assert probed.summary["probe.number.exact_untrained"]["value"] < 0.3
    assert probed.summary["probe.number.r2"]["value"] > probed.summary["probe.number.r2_length_only"]["value"]
    assert "Numbers in texts" in probed.report.read_text(encoding="utf-8")


def test_each_form_and_each_pair_of_files_has_its_own_figure(probed):
    """The planted code starts again after a separator, so those numbers are misread."""
    readings = probed.tables["text_readings"]
    for form in ("one_digit", "longer", "decimal", "separated", "as_written"):
        rows = readings[readings["form"] == form]
        figure = probed.summary[f"probe.number.{form}.exact"]
        assert (figure["n"], figure["value"]) == (len(rows), pytest.approx((rows["true"] == rows["read"]).mean()))
    assert probed.summary["probe.number.separated.exact"]["value"] < 0.3
    pairs = probed.tables["text_transfer"][["source", "target"]].itertuples(index=False, name=None)
    assert list(pairs) == list(product(["shopping", "rent", "all"], ["shopping", "rent"]))


def test_an_untrained_model_gets_no_verdict_in_its_favour(words, undrawn):
    hf = untrained_like(tiny.random_model(), 2, 7, torch.device("cpu"))
    result = numlever.probe(hf, tokenizer=words, texts=written(".", "a.txt", SHOPPING), **SMALL)
    assert result.summary["probe.number.exact"]["verdict"] != "beats control"
    assert result.summary["probe.number.r2"]["verdict"] != "beats control"


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_the_untrained_model_depends_on_its_seed_alone(family):
    trained = tiny.random_model(family)
    state = torch.get_rng_state()
    first, again, other = (untrained_like(trained, 1, seed, torch.device("cpu")) for seed in (0, 0, 1))
    assert torch.equal(state, torch.get_rng_state())
    assert first.config.num_hidden_layers == 1 < trained.config.num_hidden_layers
    embeddings = [model.get_input_embeddings().weight for model in (first, again, other, trained)]
    assert [torch.equal(embeddings[0], weight) for weight in embeddings[1:]] == [True, False, False]


def test_no_text_and_no_value_is_in_two_splits():
    texts = [*SHOPPING, "ANN has 99 hats, not 1.5.", "Take 1,2,3 or -4.", "No number."]
    source, remarks = text_source(ProbeSettings.of({"texts": written(".", "a.txt", texts)}), None)
    assert "1 have no number in digits, and 1 repeat" in remarks[0]
    drawn = list(drawn_texts("a", source.originals["a"], {"train": 300, "val": 100, "test": 100}, 0))
    splits_of = {}
    for text in drawn:
        splits_of.setdefault(text.original, set()).add(text.split)
        assert set(text.numbers) <= set(find_numbers(text.text))
        for value in map(digits_of, text.numbers if text.is_drawn else ()):
            if value > 9:
                splits_of.setdefault(value, set()).add(text.split)
    assert max(map(len, splits_of.values())) == 1


def test_few_texts_give_figures_but_no_verdict_and_seeds_draw_other_values(reader, undrawn):
    result = numlever.probe(
        reader, texts=written(".", "a.txt", SHOPPING[:6]), seeds="0-1", layers=0, out="run", **SMALL
    )
    runs = [numlever.Result.load(path.parent) for path in sorted(Path("run").glob("*/run.json"))]
    assert result.summary["probe.number.exact"]["value"] > 0.9
    assert {run.summary["probe.number.exact"]["verdict"] for run in runs} <= {
        "not tested",
        "not clear",
        "too few cases",
    }
    assert list(runs[0].tables["text_readings"]["true"]) != list(runs[1].tables["text_readings"]["true"])


def test_read_gives_each_number_of_any_text(reader, probed):
    path = probed.folder / "probes/number.digits.safetensors"
    texts = ["In 1987 it fell to -45.", "", "none", "7 of 302"]
    table = numlever.read(reader, path, texts)
    assert list(table["row"]) == [0, 0, 3, 3]
    assert list(table["value"]) == list(table["read"]) == [1987, -45, 7, 302]
    assert numlever.read(reader, path, "none").empty
    pd.testing.assert_frame_equal(numlever.read(reader, path, texts=reader.tokenize(texts[0])), table[:2])
    assert list(numlever.read(reader, path, written(".", "t.txt", texts))["read"]) == list(table["read"])
    with pytest.raises(numlever.NumleverError, match="Cannot read missing.txt"):
        numlever.read(reader, path, "missing.txt")


def test_the_commands_run_and_read_equals_a_plain_forward_pass(adder, adder_folder, words, undrawn):
    arguments = ["probe", adder_folder, "--texts", written(".", "a.txt", SHOPPING), "--n", 100, "--dtype", "float32"]
    assert "read an untrained model" in run(*arguments, "--dry-run").stdout
    assert "one probe reads every digit" in run(*arguments, "--layers", 1, "--out", "run").stdout
    path = "run/probes/number.magnitude.safetensors"
    rows = json.loads(run("read", path, "12+345", "--dtype", "float32", "--json").stdout)
    hidden = adder(**words("12+345", return_tensors="pt"), output_hidden_states=True).hidden_states[2][0, [1, 5]]
    np.testing.assert_allclose([row["read"] for row in rows], numlever.Probe.load(path)(hidden), rtol=1e-3)
    assert "345" in run("read", path, "12+345").stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffIt is 3, not 4.\r\n\r\nPay $5.\r\n"),
        ("a.csv", 'id;Sentence\n1;"It is 3, not 4."\n2;Pay $5.\n'),
        ("a.jsonl", '{"question": "It is 3, not 4.", "answer": "3"}\n{"question": "Pay $5.", "answer": "5"}\n'),
        ("a.json", '[{"Body": "It is 3,", "Question": "not 4."}, {"Body": "Pay $5.", "Question": null}]'),
    ],
)
def test_texts_are_lines_or_a_column(name, content):
    Path(name).write_bytes(content.encode())
    assert read_texts(name) == (["It is 3, not 4.", "Pay $5."], [])


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["One 1.", "One 2.", "None."], {}, "1 different texts with a number"),
        (['{"id": 1, "words": "It is 3."}'], {}, "no column of texts"),
        (SHOPPING, {"target": "a"}, "Leave out --target"),
        (SHOPPING, {"n": 3}, "Raise --n"),
    ],
)
def test_a_mistake_names_its_cause(texts, options, cause):
    with pytest.raises(numlever.NumleverError, match=cause):
        numlever.probe("no/model", texts=written(".", "a.txt", texts), **options)
