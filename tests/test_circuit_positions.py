"""With `at="all"`, a planted component is found at the position where it acts, and that position is named."""

import re
from pathlib import Path

import pytest
import reference
import tiny
import torch
from test_circuit import SMALL, planted_model

import numlever
from numlever import Model, NumleverError, Task


def test_a_head_that_acts_early_is_found_at_its_own_position():
    """Head 1 of layer 0 moves the digit to where the planted head fetches it, at the digit and after it."""
    hf = tiny.random_model("llama", num_key_value_heads=4)
    hf.load_state_dict(planted_model().hf.state_dict())
    first, second = (layer.self_attn for layer in hf.model.layers[:2])
    with torch.no_grad():
        first.v_proj.weight[8:15, :7] += torch.eye(7)
        first.o_proj.weight[24:31, 8:15] += torch.eye(7)
        second.v_proj.weight[16:24, :8] -= torch.eye(8)
        second.v_proj.weight[16:23, 24:31] += torch.eye(7)
    inputs = {"b": list("abcdefghij"), "c": list("klmnopqrst"), "a": range(7)}
    task = Task("late", "{b}{c}{a}+=", inputs, answer=lambda a: a, stop=lambda text: len(text) > 0)
    result = numlever.circuit(Model(hf, tiny.tokenizer()), at="all", **SMALL | {"task": task, "search_rows": 16})
    table = result.tables["component_positions"]
    names = table.drop_duplicates("index").sort_values("index").fillna({"token": "?"})
    assert list(names["position"]) == ["b.last", "c.last", "a.last", "a.after", "last"]
    assert list(names["token"]) == ["?", "?", "?", "+", "="]
    by_place = table.set_index(["site", "position"])
    assert by_place["effect"]["1.head[2]", "last"] > 0.9 and by_place["effect"]["0.head[1]", "a.last"] > 0.2
    assert abs(by_place["attribution"]["1.head[2]", "a.last"]) < 0.02
    assert not table.query("index < 2")["attribution"].any()
    components = result.tables["components"].set_index("site")
    assert components["position"]["0.head[1]"] in ("a.last", "a.after")
    assert components["position"]["1.head[2]"] == "last" and components["effect"]["0.head[1]"] > 0.9
    sums = table.groupby("site")["attribution"].sum()
    assert list(sums[components.index]) == pytest.approx(list(components["attribution"]), abs=1e-5)
    assert result.summary["circuit.answer.heads_kept"]["verdict"] == "beats control"
    assert re.search(r"\(chiefly [^)]*(1\.2 at last|0\.1 at a\.)", " ".join(result.findings))


def test_a_patch_at_one_of_all_positions_equals_a_plain_hook(adder, words, undrawn):
    sums = [(a, b) for a in (21, 32, 43, 54) for b in (11, 12, 13, 14)]
    rows = [f"{a}+{b}=,{a + 10}+{b}=,{(a + b) // 10},{(a + b) // 10 + 1},train" for a, b in sums[:4] + sums[8:12]]
    rows += [f"{a}+{b}=,{a + 10}+{b}=,{(a + b) // 10},{(a + b) // 10 + 1},test" for a, b in sums[4:8] + sums[12:]]
    Path("pairs.csv").write_text("\n".join(["clean,corrupted,answer,wrong_answer,split", *rows]))
    result = numlever.circuit(adder, tokenizer=words, pairs="pairs.csv", at="all", layers=0, progress=False)
    place = result.tables["component_positions"].query("kind == 'mlp' and index == 0").iloc[0]
    mlp = adder.model.layers[0].mlp
    shift = gap = 0
    for clean, corrupted, answer, wrong, _ in (row.split(",") for row in rows[:8]):

        def score(text, answer=answer, wrong=wrong):
            logits = reference.forward(adder, words(text).input_ids)[0][-1]
            return float(logits[2 + int(answer)] - logits[2 + int(wrong)])

        seen = []
        with mlp.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output)):
            gap += score(corrupted) - score(clean)
        with mlp.register_forward_hook(lambda _, __, output, seen=seen: torch.cat([seen[0][:, :1], output[:, 1:]], 1)):
            shift += score(clean)
        shift -= score(clean)
    assert "neurons" not in " ".join(result.in_short)  # None was ranked, so no conclusion may speak of them.
    assert place["position"] == "token[0]" and abs(shift / gap) > 0.05
    assert place["effect"] == pytest.approx(shift / gap, abs=1e-3)


def test_teacher_forced_steps_are_positions_too(on_adder, undrawn):
    result = on_adder("circuit", at="all", variable="carry", search_rows=16, test_rows=10, layers=1, n=200)
    names = result.tables["component_positions"].sort_values("index")["position"].unique().tolist()
    assert names == ["a.first", "a.last", "a.after", "b.first", "b.last", "last", "answer.step[1]"]


def test_a_wording_without_a_fixed_layout_is_refused(on_adder):
    with pytest.raises(NumleverError, match="needs a wording with a fixed layout, and the prompts have from 6 to 8"):
        on_adder("circuit", at="all", digits="2-3", dry_run=True)
    with pytest.raises(NumleverError, match="a does not stand at the same tokens"):
        on_adder("circuit", [numlever.Problem(1, 22), numlever.Problem(33, 4)], at="all", dry_run=True)
