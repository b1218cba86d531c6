import json
import pkgutil
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

import numlever
from numlever.cli.app import app
from numlever.reporting.words import rough
from numlever.terminal import aligned

SMALL = ["--template", "bare", "--digits", "2", "--n", "100", "--max-tokens", "6", "--dtype", "float32"]


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.mark.parametrize("command", ["eval", "probe", "patch", "steer", "map"])
def test_a_command_prints_its_tables_or_its_findings_and_names_the_report(adder_folder, command):
    done = run(command, adder_folder, *SMALL, *["--subspace-steps", 2] * (command == "map"), "--out", "run")
    assert done.exit_code == 0
    lines, result = done.stdout.splitlines(), numlever.Result.load("run")
    assert lines[-1] == f"Report: {Path('run/report.html')}"
    assert all(done.stdout.count(step) == 1 for step in result.steps)
    assert sorted(filter(None, lines)) == sorted(filter(None, repr(result).splitlines()))
    assert not set(result.findings) & set(lines) and "So far" not in done.stdout
    assert "done in" in done.stderr
    assert "done in" not in done.stdout
    if command == "eval":
        said = run(command, adder_folder, *SMALL, "--out", "other", "--verbose").stdout
        assert set(result.findings) <= set(said.splitlines()) and "figure (95%)" not in said


def test_report_prints_a_runs_tables_and_several_runs_side_by_side(study, repaired):
    assert study.steps[0] in run("report", study.folder, "--out", "one.html").stdout
    printed = run("report", study.folder, repaired.folder, "--out", "two.html").stdout
    (row,) = (line for line in printed.splitlines() if re.search("right with vector(?!,)", line))
    assert re.findall(r"\S+%", row) == [
        rough(each.summary["repair.vector.accuracy"]["value"]) for each in (study, repaired)
    ]
    assert "The runs differ in command" in printed


def test_a_table_lines_up_whatever_its_text_and_drops_an_empty_column():
    assert aligned([["", "empty", "n"], ["数\x1b\n", "", "1"], ["a", "", "22"]]) == [
        "          n",
        "数\\x1b\\n  1",
        "a         22",
    ]


def test_json_is_all_that_standard_output_gets(adder_folder):
    done = run("eval", adder_folder, *SMALL, "--out", "run", "--json")
    assert json.loads(done.stdout) == json.loads(Path("run/summary.json").read_text())


@pytest.mark.parametrize("command", ["study", "eval", "probe", "patch", "steer", "map", "repair"])
def test_a_dry_run_needs_no_weights_and_writes_nothing(adder, words, tmp_path, command):
    adder.config.save_pretrained("outline")
    words.save_pretrained("outline")
    small, large = (json.loads(run(command, "outline", "--n", n, "--dry-run", "--json").stdout) for n in (100, 1000))
    assert large["work"][0]["rows"] == 10 * small["work"][0]["rows"] == (900 if command == "repair" else 1000)
    assert large["work"][0]["disk_bytes"] == pytest.approx(10 * small["work"][0]["disk_bytes"])
    assert min(small["seconds"], small["memory_bytes"]) > 0
    assert [path.name for path in tmp_path.iterdir()] == ["outline"]


def test_a_dry_run_of_the_full_study_lists_the_papers_sizes(adder_folder):
    work = json.loads(run("study", adder_folder, "--size", "full", "--dry-run", "--json").stdout)["work"]
    rows = {step["step"]: step["rows"] for step in work}
    assert (rows["linear probes"], rows["sub.linear probes"], rows["steer size: test"]) == (9000, 9000, 1000)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["eval", "./no/such/folder"], "Cannot load the model './no/such/folder'"),
        (["eval", "."], "Cannot load the model '.'"),
        (["probe", "MODEL", "--layers", "4"], "Layer 4 is out of range: this model has layers 0 to 3"),
        (["probe", "MODEL", "--layers", "-1"], "out of range"),
        (["steer", "MODEL", "--window", "9"], "does not fit"),
        (["eval", "MODEL", "--template", "{a} + {c} = "], "the field {c}"),
        (["eval", "MODEL", "--device", "abacus"], "not available"),
        (["eval", "MODEL", "--revision", "step1"], "has no revisions"),
        (["ask", "Of 5 figs 2 go. How many stay?"], "name no operation"),
        (["eval", "MODEL", "--chat"], "no chat template"),
        (["steer", "MODEL", "--direction", "orakle"], "Did you mean 'oracle'"),
        (["data", "missing\x1b[2J.jsonl"], "Cannot read missing\\x1b[2J.jsonl"),
        (["report", "."], "not a run"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_2(adder_folder, arguments, cause):
    done = run(*(adder_folder if argument == "MODEL" else argument for argument in arguments))
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
    assert done.stderr.count("Error:") == 1
    assert not Path("runs").exists()


def test_data_prints_what_it_can_read_back():
    printed = run("data", "--op", "sub", "--digits", "3", "--n", "20").stdout
    assert list(json.loads(printed.splitlines()[0])) == ["a", "op", "b", "answer", "split", "question"]
    Path("mine.jsonl").write_text(printed)
    assert run("data", "mine.jsonl").stdout == run("data", "--data", "mine.jsonl").stdout == printed


def test_inspect_shows_tokens_positions_and_checks(adder_folder):
    printed = run("inspect", adder_folder, "--digits", "2", "--dtype", "float32").stdout
    assert "a.last, a.digit[1]" in printed
    assert "'\\n'" in printed
    assert "engine: sharing" in printed


def test_help_data_and_report_import_no_torch(study):
    script = f"""
import sys
from numlever.cli.app import app
drawing = ["report", {str(study.folder)!r}, "--out", "again.html"]
for arguments in (["--help"], ["study", "--help"], ["data", "--n", "1"], drawing):
    assert not app(arguments, standalone_mode=False)
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert Path("again.html").read_text() == study.report.read_text()


def test_ctrl_c_stops_cleanly(adder_folder):
    command = [
        sys.executable,
        "-m",
        "numlever",
        "steer",
        str(adder_folder),
        "--template",
        "bare",
        "--digits",
        "2",
        "--n",
        "8000",
    ]
    with subprocess.Popen(
        [*command, "--out", "run"],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        while process.poll() is None and not list(Path().glob("run/units/*.safetensors")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert "run the same command" in errors
    assert "Traceback" not in errors


def test_a_study_ends_with_plain_lines_and_a_command_that_works(adder_folder):
    lines = run("study", adder_folder, *SMALL, "--n", 600, "--subspace-steps", 2, "--out", "my run").stdout.splitlines()
    summary = numlever.Result.load("my run").summary
    assert f"The model gets {rough(summary['eval.accuracy']['value'])} of 600 problems right." in lines
    asked = run(*shlex.split(lines[-2].removeprefix("Try next: numlever"))).stdout.splitlines()
    assert asked[-2].endswith(("(wrong)", "(unparsed)"))
    assert asked[-1].endswith("(right)")


def test_every_public_name_resolves_and_no_submodule_hides_one():
    assert all(getattr(numlever, name) is not None for name in numlever.__all__)
    assert not set(numlever.__all__) & {module.name for module in pkgutil.iter_modules(numlever.__path__)}
