import json
from dataclasses import replace
from pathlib import Path

import pytest

from bench.__main__ import main
from bench.gate import cut_prompts
from bench.gate import main as gate
from bench.repairs import main as repairs
from bench.sweeps import WORKLOADS, whole_times
from numlever import Model, NumleverError, Repair


def test_the_benchmark_runs_and_plain_hooks_give_numlevers_answers():
    options = "--model tiny --rows 3 --train-rows 12 --rounds 1 --max-tokens 5 --all-cells --peers hooks hand-written"
    assert main([*options.split(), "--only", *WORKLOADS, "ranking", "--json", "out.json"]) == 0
    *results, ranking = json.loads(Path("out.json").read_text())
    assert [result["agreement"]["hooks"] for result in results] == [[n, n] for n in (6, 28, 9, 24, 32, 14)]
    assert results[2]["agreement"]["Model.generate"] == [9, 9]
    assert results[4]["changed"] > 0.9  # so a peer that patched another head would not agree
    assert set(results[1]["scaled_over_true"]) == {"hooks", "hand-written"}
    assert ranking["workload"] == "ranking"


def test_on_ordinary_text_transformers_and_hooks_give_numlevers_answers():
    options = (
        "--model tiny --rows 8 --rounds 1 --new-tokens 3 --step-tokens 2 --peers hooks hand-written --json out.json"
    )
    assert main([*options.split(), "--only", "mixed", "step", "samples", "solutions"]) == 0
    *generating, solutions = json.loads(Path("out.json").read_text())
    assert [result["agreement"]["generate"] for result in generating] == [[n, n] for n in (6, 16, 16)]
    assert generating[0]["passes"] == {"numlever": 3, "generate": 3}
    assert solutions["agreement"] == {"hooks": [8, 8], "hand-written": [8, 8]}
    assert solutions["changed"] > 0.5  # so a peer that patched another token would not agree


def test_the_repair_benchmark_goes_on_only_from_the_same_models_repair(adder_folder, repaired, capsys):
    def go_on(file):
        options = "--method constant --template bare --digits 2 --n 100 --fit-steps 1 --dtype float32"
        repairs(["--model", str(adder_folder), *options.split(), "--start-from", str(file), "--keep", "kept"])

    saved = Repair.load(repaired.folder / "repairs" / "constant.safetensors")
    go_on(repaired.folder / "repairs" / "constant.safetensors")
    assert Repair.load("kept/units/repair.safetensors").settings["steps"] == saved.settings["steps"] + 1
    replace(saved, model=saved.model | {"signature": [0.0]}).save("other.safetensors")
    with pytest.raises(NumleverError, match="other weights"):
        go_on("other.safetensors")


def test_text_is_cut_before_numbers_and_every_file_has_its_turn():
    table, letter = " ".join(f"row {k}" for k in range(500)), "The letter was sent in the spring of 1890."
    prompts = cut_prompts([table, letter, "3 is too early, and no other follows"], 5)
    assert len(set(prompts)) == 5
    assert sorted(prompt[-4:] for prompt in prompts) == [" of ", *["row "] * 4]


def test_the_gate_benchmark_counts_the_states_above_the_threshold(adder_folder, repaired, capsys):
    model = Model.load(adder_folder, dtype="float32")
    saved, hf = Repair.load(repaired.folder / "repairs" / "vector.safetensors"), model.hf
    Path("text.txt").write_text("".join(f"{k}+{k + 7}={2 * k + 7}\n" for k in range(10, 30)))
    rows = [model.tokenizer(text, return_tensors="pt") for text in cut_prompts([Path("text.txt").read_text()], 20)]
    states = [hf(**row, output_hidden_states=True).hidden_states[saved.gate.layer + 1][0, -1] for row in rows]
    scores = sorted((state @ saved.gate.weight).item() for state in states)
    saved.arrays["gate"][-1] = -(scores[12] + scores[13]) / 2
    saved.save("halfway.safetensors")
    gate(["halfway.safetensors", "text.txt", "--model", str(adder_folder), "--n", "20", "--dtype", "float32"])
    assert "fires on 7 of 20" in capsys.readouterr().out


def test_a_peers_set_up_counts_once():
    assert whole_times(taken=7 + 2 + 3, cell_seconds=[2, 3], cells=10) == [27, 37]
