"""A real local Ray, whose workers get killed."""

import os
import signal
import socket
import threading
import tomllib
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import ray
import torch
from packaging.requirements import Requirement
from test_runs import assert_same_tables
from transformers import AutoModelForCausalLM

import numlever
from numlever import NumleverError
from numlever.engine import loading
from numlever.runs import UnitStore, cluster, connection

STUDY = {"template": "bare", "digits": 2, "n": 200, "max_tokens": 6, "progress": False, "dtype": "float32"}
STUDY |= {"experiments": "probe,patch,steer,map,repair", "layers": [1, 3], "method": "constant", "fit_steps": 3}
STUDY |= {"subspace_steps": 2}
WORKERS = min(os.cpu_count(), 2)


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as on the workers, so that sums round alike
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_MODE", "disabled")  # as if that were the release's default
        with connection.connected("local"):
            yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def alone(adder_folder, tmp_path_factory):
    return numlever.study(adder_folder, out=tmp_path_factory.mktemp("alone"), **STUDY)


def stopping_after(monkeypatch, count, then):
    """Calls `then` each time that a unit has been stored, from the given count on."""
    put, stored = UnitStore.put, []

    def counting(store, key, arrays):
        put(store, key, arrays)
        stored.append(key)
        if len(stored) >= count:
            then()

    monkeypatch.setattr(UnitStore, "put", counting)
    return stored


def interrupt():
    raise KeyboardInterrupt


def test_local_listens_on_loopback_only():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = {own.laddr.ip for p in processes for own in p.net_connections() if own.status == "LISTEN"}
    assert listening
    assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


def test_every_process_of_a_local_cluster_asks_for_the_token():
    def mode():
        from ray._raylet import AuthenticationMode, get_authentication_mode

        return get_authentication_mode() == AuthenticationMode.TOKEN, os.environ["RAY_AUTH_TOKEN"]

    assert mode() == ray.get(ray.remote(mode).remote()) == (True, os.environ["RAY_AUTH_TOKEN"])


def test_only_checked_releases_of_ray_install_or_start_a_local_cluster(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    allowed = Requirement(project["optional-dependencies"]["ray"][0]).specifier
    for release in (f"2.{minor}.1" for minor in range(50, 70)):
        monkeypatch.setattr(connection, "version", lambda _, release=release: release)
        with nullcontext() if release in allowed else pytest.raises(NumleverError, match=f"this is {release}"):
            connection.check_address("local")


def test_a_run_moves_to_ray_and_back_and_a_killed_worker_costs_only_its_unit(
    alone, adder_folder, computed, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        first = stopping_after(patch, 1, interrupt)
        numlever.study(adder_folder, out="run", **STUDY)
    computed.clear()
    total, killed, submit = len(list((alone.folder / "units").iterdir())), [], cluster.Cluster.map

    def killing(workers, *arguments, **order):
        """The workers are frozen first, so that one dies with a unit in hand."""
        if not killed:
            killed.extend(ray.get([actor.__ray_call__.remote(lambda worker: os.getpid()) for actor in workers.actors]))
            for pid, then in zip(killed, (signal.SIGKILL, signal.SIGCONT), strict=False):
                os.kill(pid, signal.SIGSTOP)
                threading.Timer(1, os.kill, (pid, then)).start()
        return submit(workers, *arguments, **order)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cluster.Cluster, "map", killing)
        second = stopping_after(patch, total - 3, interrupt)
        numlever.study(adder_folder, out="run", ray="local", workers=WORKERS, **STUDY)
    assert killed
    assert not computed  # the driver computed none itself
    third = stopping_after(monkeypatch, total, interrupt)
    assert_same_tables(numlever.study(adder_folder, out="run", **STUDY), alone)
    assert sorted(first + second + third) == sorted(path.stem for path in (alone.folder / "units").iterdir())


def test_a_users_task_gives_the_same_tables_and_the_drivers_own_hardware_decides_nothing(
    adder_folder, computed, monkeypatch
):
    task = numlever.Task(
        name="small_sums",
        template="{a}+{b}=",
        inputs={"a": range(10, 50), "b": range(10, 50)},
        variables={"total": lambda a, b: a + b},
        answer=lambda total: total,
        stop=lambda text: len(text) == 2,
    )
    small, loaded, load = {"task": task, "n": 40, "max_tokens": 6, "progress": False}, [], loading.load_weights
    with monkeypatch.context() as driver:  # it has a GPU, which suits another dtype and two lanes
        driver.setattr(loading, "choose_device", lambda name: torch.device("cuda" if name == "auto" else name))
        driver.setattr(loading, "choose_dtype", lambda name, _: getattr(torch, name.replace("auto", "float16")))
        driver.setattr("numlever.engine.runner.lanes_that_fit", lambda *_: 2)
        driver.setattr(loading, "load_weights", lambda *given: loaded.append(given[2].device) or load(*given))
        numlever.eval(adder_folder, out="spread", seeds="0-1", ray="local", workers=1, **small)
    spread = numlever.Result.load("spread/seed-0")
    assert loaded == ["cpu"]  # once, for both seeds
    assert not computed  # the driver computed none itself
    assert spread.record["dtype"] != "float16"
    alone = numlever.eval(adder_folder, out="alone", dtype=spread.record["dtype"], **small)
    assert spread.record["batch"] == alone.record["batch"] > 2
    assert_same_tables(spread, alone)
    assert set(spread.tables["answers"]["text"].str.len()) == {2}  # the usual rule would go on to the line break
    assert spread.summary["eval.accuracy"]["value"] > 0


def test_a_worker_with_other_weights_is_refused(adder_folder, words, monkeypatch):
    hf, load = AutoModelForCausalLM.from_pretrained(adder_folder), cluster.load_model
    hf.model.norm.weight.data[0] *= 1.01
    hf.save_pretrained("theirs")
    words.save_pretrained("theirs")
    monkeypatch.setattr(cluster, "load_model", lambda _, *rest: load("theirs", *rest))
    with pytest.raises(NumleverError, match="worker on .* has other weights"):
        numlever.eval(adder_folder, ray="local", n=20, dtype="float32", progress=False)
    wanted = cluster.Copy("bfloat16", {"hash of weights": "w", "list of end tokens": [0]}, "engine", "1")
    assert "list of end tokens is [5]" in replace(wanted, model=wanted.model | {"list of end tokens": [5]}).fault(
        wanted
    )
    assert "Choose one with --dtype" in replace(wanted, dtype="float32").fault(wanted)


def test_mistakes_are_found_before_any_work(adder, adder_folder, words, monkeypatch):
    with socket.socket() as deaf, pytest.raises(NumleverError, match="No Ray cluster answers at 127.0.0.1"):
        deaf.bind(("127.0.0.1", 0))
        numlever.eval("never/loaded", ray=f"127.0.0.1:{deaf.getsockname()[1]}")
    with pytest.raises(NumleverError, match="Give local, auto, or an address"):
        numlever.eval("never/loaded", ray="lokal")
    with pytest.raises(NumleverError, match="Add --ray"):
        numlever.eval("never/loaded", workers=2)
    with pytest.raises(NumleverError, match="Lower --workers"):
        numlever.eval(adder_folder, ray="local", workers=1000)
    with pytest.raises(NumleverError, match="Pass its name or folder"):
        numlever.eval(adder, tokenizer=words, ray="local")
    monkeypatch.setattr(connection, "find_spec", lambda name: None)
    with pytest.raises(NumleverError, match="pip install ray"):
        numlever.eval("never/loaded", ray="local")
