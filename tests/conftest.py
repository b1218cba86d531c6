import pytest
import tiny
from hypothesis import settings

import numlever
from numlever.experiments.work import Unit

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
def adder(words):
    return tiny.train_adder(words)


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
        return getattr(numlever, command)(adder, *problems, tokenizer=words, **known | options)

    return run


@pytest.fixture(scope="session")
def study(on_adder, tmp_path_factory):
    return on_adder("study", out=tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="session")
def repaired(on_adder, tmp_path_factory):
    return on_adder("repair", n=1500, rank=16, fit_steps=80, out=tmp_path_factory.mktemp("repaired"))


@pytest.fixture(scope="session")
def full_study(on_adder, tmp_path_factory):
    sizes = {"size": "full", "n": 300, "test_rows": 20, "window": "2,1", "method": "vector", "fit_steps": 2}
    return on_adder("study", out=tmp_path_factory.mktemp("full"), **sizes)
