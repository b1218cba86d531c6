"""What makes a run another run, and what a comparison says about it."""

import copy
import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import tiny
from tokenizers import decoders

import numlever
from numlever import NumleverError, Problem
from numlever.api.user_functions import hash_of_source, hash_with_constants
from numlever.experiments.registry import combined_view
from numlever.reporting.comparison import differences
from numlever.runs import RunResults

pytestmark = pytest.mark.usefixtures("all_undrawn")
SMALL = {"template": "bare", "digits": 2, "n": 10, "max_tokens": 4, "progress": False}
OFFSET = 0


def another_splitting(hf, tokenizer):
    return hf, tiny.tokenizer(bos=True)


def another_decoder(hf, tokenizer):
    tokenizer.backend_tokenizer.decoder = decoders.Sequence([decoders.Replace("1", "7"), decoders.Fuse()])
    return hf, tokenizer


def another_chat_template(hf, tokenizer):
    tokenizer.chat_template = "{{ messages[-1].content }}"
    return hf, tokenizer


def another_end_token(hf, tokenizer):
    hf.generation_config.eos_token_id = [0, tokenizer("1").input_ids[0]]
    return hf, tokenizer


def another_attention(hf, tokenizer):
    hf.set_attn_implementation("eager")
    return hf, tokenizer


def compare(*results):
    return " ".join(differences([RunResults.load(result.folder) for result in results], combined_view()))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (another_splitting, "tokenizer"),
        (another_decoder, "tokenizer"),
        (another_chat_template, "chat template"),
        (another_end_token, "end tokens"),
        (another_attention, "attention implementation"),
    ],
)
def test_the_same_weights_used_otherwise_are_another_run(adder, computed, change, named):
    first = numlever.eval(adder, tokenizer=tiny.tokenizer(), **SMALL)
    hf, tokenizer = change(copy.deepcopy(adder), tiny.tokenizer())
    with pytest.raises(NumleverError, match=f"holds another run: its .*{named}"):
        numlever.eval(hf, tokenizer=tokenizer, out=first.folder, **SMALL)
    second = numlever.eval(hf, tokenizer=tokenizer, **SMALL)
    assert second.folder != first.folder
    assert f"differ in the {named}" in compare(first, second)

    shutil.copytree(first.folder / "units", "copied/units")
    computed.clear()
    assert numlever.eval(hf, tokenizer=tokenizer, out="copied", **SMALL).summary == second.summary
    assert computed


def test_a_tokenizer_that_has_padded_and_truncated_is_the_same_one(adder, computed):
    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = "<eos>"
    first = numlever.eval(adder, tokenizer=tokenizer, **SMALL)
    tokenizer(["1", "123"], padding=True, truncation=True, max_length=2)
    computed.clear()
    assert numlever.eval(adder, tokenizer=tokenizer, **SMALL).folder == first.folder
    assert not computed


def test_a_parser_whose_global_changed_is_scored_again_and_named(on_adder, monkeypatch):
    def parse(text):
        return int(text) + OFFSET

    first = on_adder("eval", n=20, parse=parse)
    monkeypatch.setitem(globals(), "OFFSET", 1000)
    second = on_adder("eval", n=20, parse=parse)
    assert second.folder != first.folder
    assert first.summary["eval.accuracy"]["value"] > second.summary["eval.accuracy"]["value"] == 0
    assert "differ in the parser" in compare(first, second)
    assert on_adder("eval", n=20, parse=parse, out=first.folder).summary == second.summary
    assert compare(first, second) == ""


def test_a_parser_that_no_hash_tells_apart_is_named_from_what_it_read(on_adder):
    state = {"offset": 0}
    results = []
    for state["offset"] in (0, 1):
        results.append(on_adder("eval", n=20, parse=lambda text: int(text) + state["offset"], out=f"{state['offset']}"))
    assert re.fullmatch(r"The parsers of 0 and 1 read (\d+) of 20 identical replies differently\.", compare(*results))


def test_a_comparison_names_other_problems_and_other_answers(on_adder):
    lists = {name: [Problem(12, b, split="test") for b in bs] for name, bs in (("A", (30, 31)), ("B", (30, 32)))}
    said = compare(*(on_adder("eval", problems, out=name) for name, problems in lists.items()))
    assert said == "The runs differ in the problems: A against B. A and B have 1 problems in common, of 2 and 2."

    def task(offset):
        inputs = {"x": range(10, 20), "y": range(10, 20)}
        return numlever.Task("sum", "{x}+{y}=", inputs, answer=lambda x, y: x + y + offset)

    options = {"template": None, "digits": None, "n": 10}
    said = compare(*(on_adder("eval", task=task(offset), out=f"plus-{offset}", **options) for offset in (0, 1)))
    assert "differ in the true answers" in said and "different true answers for 10 of the 10 problems" in said
    assert "differ in the problems" not in said


def test_functions_are_told_apart_by_all_their_constants():
    def scaled(text, scale=1):
        return int(text) * scale

    long = "x" * 300
    pairs = [(partial(scaled, scale=1), partial(scaled, scale=2)), (re.compile(long + "a"), re.compile(long + "b"))]
    assert all(hash_of_source(first) != hash_of_source(second) for first, second in [*pairs, (int, float)])
    first, second = (lambda text, scale=scale: scaled(text, scale) for scale in (1, 2))
    assert hash_of_source(first) == hash_of_source(second)
    assert hash_with_constants(first) != hash_with_constants(second)


def test_a_run_that_did_not_record_its_tokenizer_is_left_as_it_is(on_adder):
    folder = shutil.copytree(Path(__file__).parent / "stored/version2/error", "old")
    with pytest.raises(NumleverError, match="an earlier numlever made it"):
        on_adder("probe", n=20, out=folder)


def test_only_a_run_of_an_earlier_release_loses_a_verdict_from_a_partial_search(on_adder):
    results = RunResults.load(on_adder("eval", n=10).folder)
    results.record["settings"]["layers"] = [1]
    results.summary["steer.pca.fixed_same_form"] = {"value": 0, "low": 0, "high": 0.1, "n": 40, "verdict": "no lever"}
    results.save()
    assert RunResults.load(results.folder).summary == results.summary
    del results.record["functions"]
    results.save()
    assert "verdict" not in RunResults.load(results.folder).summary["steer.pca.fixed_same_form"]


def test_an_earlier_releases_backslash_and_n_is_the_line_break_that_it_stood_for(on_adder):
    now = on_adder("eval", n=10, template="{a}+{b}=\n")
    earlier = shutil.copytree(Path(__file__).parent / "stored/version1/run", Path("earlier"))
    record = json.loads((earlier / "run.json").read_text())
    record["settings"]["template"] = r"{a}+{b}=\n"
    (earlier / "run.json").write_text(json.dumps(record))
    assert "differ in template" not in compare(now, numlever.Result.load(earlier))
    literal = on_adder("eval", n=10, template=r"{a}+{b}=\n")
    assert "differ in template" in compare(now, literal)
