import gc
import os
from pathlib import Path
from unittest.mock import patch

import pytest
import tiny
import torch
from filelock import FileLock
from hypothesis import settings
from transformers import AutoModelForCausalLM

import numlever
from numlever.api.reports import write_report
from numlever.methods.units import Unit

DRAWING = "numlever.api.running.write_report"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Each collection of garbage would otherwise go through all of torch and transformers.


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def undrawn(monkeypatch):
    """Runs write no report, which takes a third of a small one's time."""
    monkeypatch.setattr(DRAWING, lambda *_: None)


@pytest.fixture(scope="module")
def all_undrawn():
    """The same for a whole file, and its own fixtures."""
    with patch(DRAWING, lambda *_: None):
        yield


@pytest.fixture
def hooks_only_watch(monkeypatch):
    """A test's hooks do not change the choice of engine, so they can count its usual work."""
    monkeypatch.setattr("numlever.engine.runner.has_users_hooks", lambda hf: False)


@pytest.fixture
def computed(monkeypatch):
    """The units that are computed. Appending a number first makes Ctrl-C come after that many."""
    units, compute = [], Unit.compute

    def counting(unit, *args):
        if units and units[0] == len(units) - 1:
            raise KeyboardInterrupt
        units.append("unit")
        return compute(unit, *args)

    monkeypatch.setattr(Unit, "compute", counting)
    return units


@pytest.fixture(scope="session")
def words():
    return tiny.tokenizer()


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Gives a path that `make` has filled, in this worker or in another."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def made(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                with patch(DRAWING, write_report):  # whichever file asks first
                    make(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return made


@pytest.fixture(scope="session")
def adder():
    """A Llama that gets half of two-digit sums right, as `12+34=46`. Stored, since each processor trains another."""
    model = AutoModelForCausalLM.from_pretrained(Path(__file__).parent / "stored/version1/model", dtype=torch.float32)
    model.name_or_path = model.config.name_or_path = ""
    return model


@pytest.fixture(scope="session")
def adder_folder(adder, words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adder")
    adder.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def on_adder(adder, words):
    """Runs a command on the trained model, with the problems and template that it knows."""

    def run(command, *problems, **options):
        known = {"template": "bare", "max_tokens": 8, "progress": False} | ({} if problems else {"digits": 2})
        known |= {"map": {"subspace_sites": 0}, "study": {"subspace_steps": 2}}.get(command, {})  # for speed
        return getattr(numlever, command)(adder, *problems, tokenizer=words, **known | options)

    return run


@pytest.fixture(scope="session")
def study(on_adder, once):
    return numlever.Result.load(once("study", lambda out: on_adder("study", out=out)))


@pytest.fixture(scope="session")
def repaired(on_adder, once):
    sizes = {"method": "vector,constant,lowrank,calculator", "n": 1500, "rank": 16, "fit_steps": 80}
    return numlever.Result.load(once("repaired", lambda out: on_adder("repair", out=out, **sizes)))


@pytest.fixture(scope="session")
def full_study(on_adder, once):
    sizes = {"size": "full", "n": 300, "test_rows": 20, "window": "2,1", "method": "vector", "fit_steps": 2}
    return numlever.Result.load(once("full", lambda out: on_adder("study", out=out, controls=2, **sizes)))
