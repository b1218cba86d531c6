"""`make gpu-check`, on the imitated cards and on a real one if there is any. Each needs a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from gpu.commands import RUNS

from numlever.experiments.registry import EXPERIMENTS


def checked(*arguments):
    out = Path("found.json").resolve()
    command = ["make", "gpu-check", f"PYTHON={sys.executable}", f"ARGS=--out {out} {' '.join(arguments)}"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {name: own["passed"] for name, own in json.loads(out.read_text())["checks"].items()}


def test_every_command_runs_on_one_imitated_card_and_on_two():
    passed = checked("--device imitated")
    assert all(passed[f"{name}, on {count}"] for name in RUNS for count in (1, 2))
    assert {name.split()[0] for name in RUNS} == set(EXPERIMENTS)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    assert all(checked("--only on").values())
