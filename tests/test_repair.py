"""Repairs of the model that adds imperfectly, checked under plain `generate`."""

import copy
import re
from contextlib import nullcontext
from dataclasses import replace

import gguf
import numpy as np
import pytest
import reference
import tiny
import torch
from scipy import stats

import numlever
from numlever import NumleverError, Problem, Repair
from numlever.experiments.repair import descent
from numlever.experiments.repair.fresh_problems import carry_chains
from numlever.experiments.repair.gating import gate
from numlever.experiments.repair.gating.frames import framed_pair
from numlever.experiments.repair.gating.other_text import ALSO_FITTED, ALSO_UNSEEN, FITTED, UNSEEN, other_prompts
from numlever.experiments.repair.methods import lowrank
from numlever.methods.stats import rate
from numlever.methods.stats.intervals import across_draws
from numlever.methods.work import Work
from numlever.tasks import draw_problems, split_of
from numlever.tasks.prompts.templates import fill, other_template, other_wordings


def load(repaired, method):
    return Repair.load(repaired.folder / "repairs" / f"{method}.safetensors")


def continued(model, words, texts, repair=None, **options):
    rows = words(list(texts)).input_ids
    ids = torch.tensor([[0] * (max(map(len, rows)) - len(row)) + row for row in rows])
    torch.manual_seed(0)
    with repair.attach(model) if repair else nullcontext():
        found = model.generate(
            input_ids=ids, attention_mask=(ids != 0).long(), max_new_tokens=4, pad_token_id=0, **options
        )
    return words.batch_decode(found[:, ids.shape[1] :])


def test_the_ladder(repaired):
    value = {name.removeprefix("repair."): figure["value"] for name, figure in repaired.summary.items()}
    assert repaired.summary["repair.lowrank.gain"]["low"] > 0.05
    assert value["lowrank.accuracy"] > value["vector.accuracy"]
    assert min(value["calculator.accuracy"], value["oracle.accuracy"]) > 0.98
    assert value["plain.accuracy"] <= value["format_given.accuracy"] < value["lowrank.accuracy"]
    for method in ("vector", "lowrank"):
        assert value[f"{method}.perplexity"] == value["plain.perplexity"] != value[f"{method}.perplexity_ungated"]
    assert value["gate.missed"] < 0.02
    assert all("outside the model" in finding for finding in repaired.findings if "calculator" in finding)
    assert set(repaired.tables["repairs"]["condition"]) == {"test", "3 digits", "template question", "operation sub"}


def test_the_restated_rung_is_the_plain_model_after_a_prefill_even_in_a_quick_study(study, adder, words):
    table = study.tables["repair_answers"]
    rows, vector = (table[table["method"] == method] for method in ("restated", "vector"))
    asked = study.tables["answers"].loc[rows["row"]].head(30)
    prompts = (words(f"{own.a}+{own.b}={own.a} + {own.b} = ").input_ids for own in asked.itertuples())
    written = [reference.generate(adder, words, ids, max_tokens=8) for ids in prompts]
    assert rows["text"].head(30).tolist() == words.batch_decode(written, skip_special_tokens=True)
    assert len(set(map(tuple, written))) > 1
    restated, repaired = (own["outcome"].eq("right").mean() for own in (rows, vector))
    assert study.summary["repair.restated.accuracy"]["value"] == restated
    assert study.summary["repair.vector.over_restated"]["value"] == pytest.approx(repaired - restated)


def test_few_shot_takes_five_draws_of_examples_and_its_interval_spans_them(on_adder, words, monkeypatch):
    """The model is made to get right all that follows two of the draws, and nothing else."""
    generate, examples = Work.generate, []

    def planted(work, label, prompts, *rest):
        found, lines = generate(work, label, prompts, *rest), [words.decode(p.ids).split("\n") for p in prompts]
        if examples or len(lines[0]) != 5:
            return found
        examples.extend(tuple(own[:-1]) for own in lines)
        good = examples[0], examples[3]
        sums = [sum(operands(p, words)) if own in good else None for p, own in zip(prompts, examples, strict=True)]
        return [replace(found[0], values=sums)]

    monkeypatch.setattr(Work, "generate", planted)
    result = on_adder("study", experiments="repair", method="constant", fit_steps=1, test_rows=50)
    assert len(set(examples)) == 5
    assert examples == examples[:5] * 10
    assert result.tables["fewshot_draws"][["draw", "value", "n"]].to_numpy().tolist() == [
        [draw, share, 10] for draw, share in enumerate([1, 0, 0, 1, 0])
    ]
    figure, (low, high) = (
        result.summary["repair.fewshot.accuracy"],
        stats.ttest_1samp([1, 0, 0, 1, 0], 0).confidence_interval(),
    )
    assert (figure["value"], figure["low"], figure["high"]) == (0.4, max(low, 0), min(high, 1))
    (row,) = result.tables["repairs"].query("method == 'fewshot' and metric == 'accuracy'").itertuples()
    assert (row.low, row.high) == (figure["low"], figure["high"])
    for name in ("fewshot.gain", "constant.over_fewshot"):
        assert result.summary[f"repair.{name}"]["high"] - result.summary[f"repair.{name}"]["low"] > 0.8


@pytest.mark.parametrize("method", ["vector", "constant", "lowrank"])
def test_attached_it_writes_what_the_run_scored(repaired, adder, words, method):
    rows = repaired.tables["repair_answers"].query("method == @method")
    texts = [problem.replace(" ", "") + "=" for problem in rows["problem"]]
    found = continued(adder, words, [*texts, "a longer text, which pads the others"], load(repaired, method))[:-1]
    assert [text.partition("\n")[0] for text in found] == [text.partition("\n")[0][:4] for text in rows["text"]]
    assert found != continued(adder, words, texts)
    assert (
        repaired.summary[f"repair.{method}.accuracy"]["value"]
        == (rows["predicted"] == rows["answer"]).fillna(False).mean()
    )


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 2}])
def test_other_text_continues_exactly_as_before(repaired, adder, words, options):
    texts = list(other_prompts(UNSEEN, 6, "other"))
    plain = continued(adder, words, ["12+34=", *texts], **options)[1:]
    assert continued(adder, words, ["12+34=", *texts], load(repaired, "lowrank"), **options)[1:] == plain
    repair = load(repaired, "lowrank")
    stuck_on = replace(repair, arrays={name: 5 * array for name, array in repair.arrays.items() if name != "gate"})
    assert continued(adder, words, ["12+34=", *texts], stuck_on, **options)[1:] != plain


def test_a_plain_forward_finds_the_last_token_of_rows_padded_on_the_right(repaired, adder, words):
    ids = torch.tensor([[*words("57+68=").input_ids, 0, 0]])
    with load(repaired, "vector").attach(adder), torch.no_grad():
        padded, alone = adder(ids, attention_mask=(ids != 0).long()).logits[0, 5], adder(ids[:, :6]).logits[0, 5]
    torch.testing.assert_close(padded, alone)
    assert not torch.allclose(alone, adder(ids[:, :6]).logits[0, 5])


def test_the_model_is_left_as_it_was_even_after_an_error(repaired, adder):
    def hooks():
        return [(len(module._forward_hooks), len(module._forward_pre_hooks)) for module in adder.modules()]

    before = hooks(), set(vars(adder))
    with pytest.raises(KeyboardInterrupt), load(repaired, "lowrank").attach(adder):
        assert hooks() != before[0]
        raise KeyboardInterrupt
    assert (hooks(), set(vars(adder))) == before


def test_it_fits_the_same_model_in_another_dtype_and_no_other(repaired, adder, words):
    repair, half = load(repaired, "lowrank"), copy.deepcopy(adder).bfloat16()
    texts = [f"{a}+57=" for a in range(10, 100)]
    assert continued(half, words, texts, repair) != continued(half, words, texts)
    other = tiny.random_model()
    other.config.name_or_path = "stranger"
    with pytest.raises(NumleverError, match="fitted on 'LlamaForCausalLM', and 'stranger' has other weights"):
        repair.attach(other)


def test_the_calculator_uses_what_it_reads_and_not_the_true_operands(repaired, adder, words):
    repair = load(repaired, "calculator")
    result = numlever.ask("57 + 68", adder, tokenizer=words, repair=repair)
    assert result.summary["edited"]["predicted"] == 125
    assert "outside the model" in repr(result)
    misreading = repair.arrays["a"].copy()
    misreading[-1, 0] += 100  # the units of a now always read 0
    broken = replace(repair, arrays=repair.arrays | {"a": misreading})
    assert numlever.ask("57 + 68", adder, tokenizer=words, repair=broken).summary["edited"]["predicted"] == 118
    with pytest.raises(NumleverError, match="cannot be attached"):
        repair.attach(adder)


@pytest.mark.parametrize(
    ("text", "options"),
    [("157 + 68", {}), ("7 + 68", {}), ("68 - 57", {}), ("57 + 68", {"template": "spaced"}), ("57 + 68", {"shots": 1})],
)
def test_the_calculator_stays_off_where_its_probes_were_not_fitted(repaired, adder, words, text, options):
    result = numlever.ask(text, adder, tokenizer=words, repair=load(repaired, "calculator"), **options)
    assert "stays off" in result.summary["edit"]
    assert result.summary["edited"] == result.summary["plain"]


def operands(prompt, words):
    return tuple(int(words.decode([prompt.ids[k] for k in own])) for own in map(prompt.tokens, "ab"))


@pytest.mark.parametrize("own_file", [False, True])
def test_fitting_sees_only_training_problems_and_never_the_tested_wording(on_adder, words, monkeypatch, own_file):
    fed, loss = [], descent.answer_loss

    def spying(model, prompts, *rest):
        fed.extend(prompts)
        return loss(model, prompts, *rest)

    monkeypatch.setattr(descent, "answer_loss", spying)
    splits = ["train", "val", "test"] * 10
    problems = [[replace(p, split=split) for p, split in zip(numlever.data(digits=2, n=30), splits, strict=True)]]
    on_adder("repair", *problems * own_file, method="constant", wordings="many", fit_steps=25, test_rows=3)
    pairs = {operands(p, words) for p in fed}
    if own_file:
        assert pairs == {(p.a, p.b) for p in problems[0] if p.split == "train"}
    else:
        assert {Problem(*pair).split for pair in pairs} == {"train"}
        assert len(pairs) > 350
    shapes = {"".join(char for char in words.decode(p.ids) if not char.isdigit()) for p in fed}
    assert len(shapes) > 5
    assert "+=" not in shapes
    assert fill("question", Problem(1, 2)) not in [fill(w, Problem(1, 2)) for w in other_wordings("add", "numprobe")]


@pytest.mark.parametrize(
    ("method", "given", "used"),
    [("lowrank", None, lowrank.METHOD.hardness), ("lowrank", 0, 0), ("constant", 1, 1)],
)
def test_hardness_sets_the_problems_after_the_easy_steps(on_adder, words, monkeypatch, method, given, used):
    fed, loss = [], descent.answer_loss
    monkeypatch.setattr(descent, "answer_loss", lambda model, own, *rest: fed.extend(own) or loss(model, own, *rest))
    monkeypatch.setattr(descent, "EASY_STEPS", 10)
    result = on_adder("repair", method=method, hardness=given, n=50, fit_steps=20, rank=2, test_rows=3)
    sums = [sum(operands(p, words)) for p in fed]
    at_the_brink = np.reshape([total % 10 in (0, 9) for total in sums], (2, -1)).mean(axis=1)
    assert at_the_brink == pytest.approx([0.2, 0.2 + 0.75 * used], abs=0.12)
    assert load(result, method).settings["hardness"] == used


def test_lowrank_is_fitted_on_siblings_of_which_later_only_the_first_runs_to_its_end(on_adder, words, monkeypatch):
    fed, loss = [], descent.answer_loss
    monkeypatch.setattr(descent, "answer_loss", lambda model, own, *rest: fed.extend(own) or loss(model, own, *rest))
    monkeypatch.setattr(descent, "EASY_STEPS", 2)
    on_adder("repair", method="lowrank", n=50, fit_steps=4, rank=2, test_rows=3)
    pairs = np.array([operands(p, words) for p in fed])
    assert {Problem(*pair).split for pair in pairs.tolist()} == {"train"}
    assert (pairs[:, 0] == pairs[::4, 0].repeat(4)).all()
    assert len(set(pairs[:, 0])) > 10
    assert len(np.unique(pairs, axis=0)) > 55
    cut = 0
    for row, (prompt, total) in enumerate(zip(fed, pairs.sum(axis=1), strict=True)):
        if row >= 32 and row % 4 and total >= 100:
            assert words.decode(prompt.answer_ids) == str(total // 10)
            cut += 1
        else:
            assert words.decode(prompt.answer_ids[:-1]) == str(total)
    assert cut > 5


def test_a_fit_that_is_too_short_for_hard_problems_says_so(on_adder):
    sizes = {"method": "constant", "n": 50, "fit_steps": 1, "test_rows": 3}
    asked, plain = on_adder("repair", hardness=0.8, **sizes), on_adder("repair", **sizes)
    assert load(asked, "constant").settings["hardness"] == 0
    assert [any("--hardness changed no column" in line for line in run.findings) for run in (asked, plain)] == [
        True,
        False,
    ]
    assert ["hardness" in run.record["identity"] for run in (asked, plain)] == [True, False]


@pytest.mark.parametrize("given", [-0.1, 45, "nan", "hard"])
def test_hardness_is_a_share(on_adder, given):
    with pytest.raises(NumleverError, match=r"--hardness is .* Give a number from 0 to 1"):
        on_adder("repair", hardness=given)


def test_a_fit_that_is_stopped_goes_on_to_the_same_repair(on_adder, monkeypatch):
    monkeypatch.setattr(descent, "STEPS_IN_A_UNIT", 2)
    sizes, loss, calls = {"n": 50, "method": "lowrank", "fit_steps": 6, "rank": 4}, descent.answer_loss, []
    unbroken = load(on_adder("repair", out="unbroken", **sizes), "lowrank")

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(descent, "answer_loss", stopping)
    with pytest.raises(KeyboardInterrupt):
        on_adder("repair", **sizes)
    resumed = load(on_adder("repair", **sizes), "lowrank")
    assert len(calls) == 4 + 4  # the first two steps were kept
    assert np.abs(unbroken.arrays["up"]).max() > 0
    for name, array in unbroken.arrays.items():
        np.testing.assert_array_equal(resumed.arrays[name], array)


def test_the_default_rank_keeps_within_its_share_of_the_model():
    rank = lowrank.rank_for(361_821_120, 960, 8)
    assert 8 * (2 * 960 * rank + 960) + 961 <= 0.002 * 361_821_120 < 8 * (2 * 960 * (rank + 1) + 960) + 961


def test_carry_chains_carry_through_every_column():
    chains = carry_chains(5, 40, 0)
    assert len(set(chains)) == 40
    assert {(p.carries[:5], p.split) for p in chains} == {((0, 1, 1, 1, 1), "test")}
    assert {split_of("add", p.a, p.b, "a") for p in carry_chains(5, 40, 0, "a")} == {"test"}


def test_a_tested_wording_is_known_however_it_is_spelt():
    assert "What is {a} {op} {b}?\n" not in other_wordings("add", "What is {a} + {b}?")
    assert other_template("Question: What is the sum of {a} and {b}?\nAnswer: ") == "spaced"


def test_an_interval_over_some_rows_covers_their_draws():
    is_right, every_other = np.arange(100) % 5 == 0, np.arange(100) % 2 == 0
    pooled = rate(is_right[every_other])
    assert across_draws(pooled, is_right, 5, rows=every_other).high > pooled.high + 0.2


def test_other_problems_leave_out_a_files_training_rows_in_a_template_that_names_its_operation(on_adder, undrawn):
    drawn = draw_problems("add", [3], {"test": 10})
    problems = [*numlever.data(digits=2, n=100), *(problem.in_split("train") for problem in drawn[:6])]
    result = on_adder("repair", problems, method="calculator", template="{a}+{b}=")
    counts = (
        result.tables["repairs"].query("method == 'calculator' and metric == 'accuracy'").set_index("condition")["n"]
    )
    assert (counts["3 digits"], counts["operation sub"]) == (4, 10)


def test_a_control_vector_holds_each_layers_own_direction(repaired):
    repair = load(repaired, "constant")
    reader = gguf.GGUFReader(numlever.export(repaired.folder / "repairs/constant.safetensors"))
    fields = {name: field.contents() for name, field in reader.fields.items()}
    assert (fields["general.architecture"], fields["controlvector.model_hint"]) == ("controlvector", "llama")
    (tensor,) = reader.tensors
    assert (tensor.name, tensor.tensor_type.name) == (f"direction.{repair.layers[0]}", "F32")
    np.testing.assert_array_equal(tensor.data, repair.arrays["shift"][0])
    with pytest.raises(NumleverError, match="no control vector for layer 0"):
        numlever.export(replace(repair, layers=(0,)), out="zero.gguf")


@pytest.mark.parametrize(("method", "cause"), [("vector", "gate"), ("lowrank", "the state"), ("calculator", "outside")])
def test_what_gguf_cannot_express_is_refused(repaired, method, cause, tmp_path):
    with pytest.raises(NumleverError, match=f"cannot express the {method} repair: .*{cause}"):
        numlever.export(repaired.folder / f"repairs/{method}.safetensors")
    assert not list(tmp_path.iterdir())


def test_a_quick_study_says_that_its_fit_is_short_and_needs_no_top_layer(on_adder):
    result = on_adder("study", experiments="repair", method="constant", layers="0-2", n=60)
    assert result.summary["repair.constant.accuracy"]["setting"]["steps"] == 12
    assert "A quick study fits constant for 12 steps; the repair command takes 100." in result.findings


def test_a_framed_pair_differs_only_in_what_it_asks_for():
    sums = ("the sum of 12 and 34", "12 + 34", "12+34", "12 plus 34")
    pairs = [framed_pair(Problem(12, 34), ["sub"], str(seed)) for seed in range(300)]
    for asking, other in pairs:
        before, _, after = next(asking.partition(each) for each in sums if each in asking)
        assert other.startswith(before) and other.endswith(after)
        assert not any(each in other for each in sums)
    assert len({asking for asking, _ in pairs}) > 250
    assert any("12 minus 34" in other for _, other in pairs)


def test_the_gate_for_many_wordings_is_not_fitted_on_the_tested_one(on_adder, words, monkeypatch):
    fed, read = [], gate.Gating._read

    def spying(gating, prompts, layer):
        fed.extend(words.decode(prompt.ids) for prompt in prompts)
        return read(gating, prompts, layer)

    monkeypatch.setattr(gate.Gating, "_read", spying)
    result = on_adder("repair", method="vector", wordings="many", n=50, fit_steps=1, test_rows=3)
    seen = result.tables["repair_gate"].groupby("kind")["seen"].all()
    assert set(seen.index[seen]) == {*FITTED, *ALSO_FITTED}
    assert set(seen.index[~seen]) == {*UNSEEN, *ALSO_UNSEEN}
    shapes = {re.sub(r"\d+", "n", text) for text in fed}
    assert {"n+n = ", "n + n="} & shapes
    assert not {"n+n=", "Question: What is the sum of n and n?\nAnswer: "} & shapes


def test_the_arms_of_a_repair_and_a_lever_refuse_another_model(repaired, adder, words):
    repair = numlever.Repair.load(repaired.folder / "repairs/constant.safetensors")
    lever = numlever.Lever("any", (1,), "last", torch.ones(1, 64), repair.model, repair.prompt)
    own, other = numlever.Model(adder, words), numlever.Model(tiny.random_model(hidden_size=64), words)
    for arm in (repair.edits, lever.edits):
        assert not own.logits("12+34=", [arm]).equal(own.logits("12+34="))
        with pytest.raises(NumleverError, match="other weights"):
            other.logits("12+34=", [arm])
    assert other.logits("12+34=", [[numlever.Add(edit.site, edit.values, at=edit.at) for edit in lever.edits]]).any()
