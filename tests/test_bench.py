import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from bench.__main__ import main
from bench.repairs import main as repairs
from bench.sweeps import whole_times
from numlever import NumleverError, Repair


def test_the_benchmark_runs_and_plain_hooks_give_numlevers_answers():
    options = "--model tiny --rows 3 --train-rows 12 --rounds 1 --max-tokens 5 --all-cells --peers hooks hand-written"
    assert main([*options.split(), "--only", "capture", "patching", "steering", "oracle", "--json", "out.json"]) == 0
    results = json.loads(Path("out.json").read_text())
    assert [result["agreement"]["hooks"] for result in results] == [[6, 6], [28, 28], [9, 9], [24, 24]]


def test_the_repair_benchmark_gives_lora_the_same_size(adder_folder, capsys):
    options = "--method lowrank lora --template bare --digits 2 --n 100 --rank 8 --fit-steps 3"
    repairs(["--model", str(adder_folder), *options.split()])
    ours, theirs = (int(size.replace(",", "")) for size in re.findall(r"([\d,]+) numbers", capsys.readouterr().out))
    assert abs(theirs - ours) <= 4 * 4 * 64 / 2  # half of one rank


def test_the_repair_benchmark_goes_on_only_from_the_same_models_repair(adder_folder, repaired, capsys):
    def go_on(file):
        options = "--method constant --template bare --digits 2 --n 100 --fit-steps 1"
        repairs(["--model", str(adder_folder), *options.split(), "--start-from", str(file), "--keep", "kept"])

    saved = Repair.load(repaired.folder / "repairs" / "constant.safetensors")
    go_on(repaired.folder / "repairs" / "constant.safetensors")
    assert Repair.load("kept/units/repair.safetensors").settings["steps"] == saved.settings["steps"] + 1
    replace(saved, model=saved.model | {"signature": [0.0]}).save("other.safetensors")
    with pytest.raises(NumleverError, match="other weights"):
        go_on("other.safetensors")


def test_a_peers_set_up_counts_once():
    assert whole_times(taken=7 + 2 + 3, cell_seconds=[2, 3], cells=10) == [27, 37]
