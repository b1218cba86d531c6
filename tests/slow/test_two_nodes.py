"""The manual's recipe for a cluster, on two nodes that are joined to each other and to nothing else.

A node is a network namespace with its own name and disk. The tests need root, iproute2 and strace.
"""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from test_runs import assert_same_tables

import numlever

ADDRESSES = {"head": "192.0.2.1", "worker": "192.0.2.2"}
TOKEN = secrets.token_hex()
STUDY = "study model --experiments patch,steer --template bare --digits 2 --n 200 --max-tokens 6 --layers 1,3"
# Each node sees its own disk as its home folder, and the folder that holds both disks is hidden from it.
ON_ITS_DISK = """
hostname "$1" && mount --bind "$2/$1" "$HOME" && mount --bind "$HOME/hosts" /etc/hosts && mount -t tmpfs none "$2" &&
cd && exec sh -c "$3"
"""
TRACED = "strace -f --seccomp-bpf -e trace=connect,sendto,sendmsg,sendmmsg -A -o trace"


def recipe(start):
    """Returns the manual's command that begins with these words, without its comment."""
    manual = (Path(__file__).parents[2] / "docs/scaling.md").read_text()
    return re.search(rf"^{start}[^#\n]*", manual, re.MULTILINE)[0].strip()


def ip(arguments):
    return subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True).stdout


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Node:
    def __init__(self, name, disks, home, model):
        self.name = name
        self.home = home
        self.namespace = f"numlever-{name}-{os.getpid()}"
        self.disk = disks / name
        shutil.copytree(model, self.disk / "model")
        (self.disk / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        )
        # Without this file, Ray's usage module asks cloud metadata addresses where it runs.
        (self.disk / "ray_bootstrap_config.yaml").touch()

    def launch(self, command, **variables):
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": self.home,
            "TMPDIR": self.home,
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": TOKEN,
        }
        environment = {name: value for name, value in (environment | variables).items() if value is not None}
        isolated = ["ip", "netns", "exec", self.namespace, "unshare", "--mount", "--uts", "sh", "-c", ON_ITS_DISK, "sh"]
        return subprocess.Popen([*isolated, self.name, self.disk.parent, command], env=environment)

    def start_ray(self):
        command = recipe("ray start --head" if self.name == "head" else "ray start --address")
        log = self.disk / "ray.log"
        log.write_text("")
        starting = self.launch(f"{TRACED} {command} --num-cpus 1 --block > ray.log 2>&1")
        wait_for(lambda: "Ray runtime started" in log.read_text() or starting.poll() is not None)
        assert starting.poll() is None, log.read_text()

    def processes(self):
        return [int(pid) for pid in ip(f"netns pids {self.namespace}").split()]

    def has_actor(self):
        with suppress(psutil.Error):
            return any("ray::Worker" in " ".join(psutil.Process(pid).cmdline()) for pid in self.processes())

    def kill(self):
        while pids := self.processes():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def nodes(adder_folder, tmp_path_factory):
    disks = tmp_path_factory.mktemp("disks")
    home = tempfile.mkdtemp()  # Ray's sockets need a shorter path than pytest's folders have.
    head, worker = nodes = [Node(name, disks, home, adder_folder) for name in ADDRESSES]
    for node in nodes:
        ip(f"netns add {node.namespace}")
    try:
        ip(f"link add eth0 netns {head.namespace} type veth peer name eth0 netns {worker.namespace}")
        for node in nodes:
            ip(f"-n {node.namespace} address add {ADDRESSES[node.name]}/30 dev eth0")
            ip(f"-n {node.namespace} link set eth0 up")
            ip(f"-n {node.namespace} link set lo up")
            assert [route.split()[0] for route in ip(f"-n {node.namespace} route").splitlines()] == ["192.0.2.0/30"]
        for node in nodes:
            node.start_ray()
        yield nodes
    finally:
        for node in nodes:
            node.kill()
            ip(f"netns delete {node.namespace}")
        Path(home).rmdir()


@pytest.fixture(scope="module")
def alone(nodes):
    head, _ = nodes
    assert head.launch(f"numlever {STUDY} --out alone").wait(600) == 0
    return numlever.Result.load(head.disk / "alone")


def test_two_nodes_give_the_tables_of_one_process(nodes, alone):
    head, worker = nodes
    driver = head.launch(f"numlever {STUDY} --ray head:6379 --out spread")
    wait_for(lambda: worker.has_actor() or driver.poll() is not None)
    assert worker.has_actor()
    assert driver.wait(600) == 0
    assert_same_tables(numlever.Result.load(head.disk / "spread"), alone)
    assert not (worker.disk / "spread").exists()


def test_a_node_that_is_killed_and_comes_back_changes_no_table(nodes, alone):
    head, worker = nodes
    driver = head.launch(f"numlever {STUDY} --ray head:6379 --out interrupted")
    wait_for(lambda: len(list(head.disk.glob("interrupted/units/*"))) >= 2 or driver.poll() is not None)
    assert worker.has_actor()
    worker.kill()
    assert not (head.disk / "interrupted/summary.json").exists()
    worker.start_ray()
    wait_for(lambda: worker.has_actor() or driver.poll() is not None)
    assert worker.has_actor()
    assert driver.wait(600) == 0
    assert_same_tables(numlever.Result.load(head.disk / "interrupted"), alone)


@pytest.mark.parametrize(
    "variables",
    [{"RAY_AUTH_TOKEN": None}, {"RAY_AUTH_TOKEN": "another"}, {"RAY_AUTH_TOKEN": None, "RAY_AUTH_MODE": "disabled"}],
)
def test_a_client_without_the_token_is_refused(nodes, variables):
    _, worker = nodes
    client = worker.launch(f"numlever {STUDY} --ray head:6379 --out refused > refusal 2>&1", **variables)
    assert client.wait(120) != 0
    message = (worker.disk / "refusal").read_text()
    assert "RAY_AUTH_TOKEN" in message
    assert "Traceback" not in message
    assert not list(worker.disk.glob("refused/units/*"))


def test_no_node_asks_for_cloud_metadata(nodes):
    for node in nodes:
        trace = (node.disk / "trace").read_text()
        assert ADDRESSES["head"] in trace
        assert "169.254.169.254" not in trace
