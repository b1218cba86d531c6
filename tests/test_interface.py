"""What users' scripts rely on. These lists may grow, and a name leaves them only with a step in CHANGELOG.md."""

import inspect
from dataclasses import fields
from pathlib import Path

import pytest
import typer
from test_cli import run

import numlever
from numlever.api.command_settings import settings_of
from numlever.cli.app import app

PROBLEMS = "task data encoding op digits operands n split-by seed size"
PROMPT_AND_MODEL = (
    "template shots chat chat-options prefill answer stop parse max-tokens device dtype revision trust-remote-code"
)
RUN = f"{PROBLEMS} {PROMPT_AND_MODEL} config out seeds ray workers"
SWEEP = f"{RUN} layers test-rows"
PROBING, STEERING = "target analysis", "direction strength relative window"
SUBSPACES = "subspace-sites subspace-steps subspace-rank"
REPAIRING = "method fit-steps fit-digits random-heads random-mlps lengths rank wordings start-from hardness"
FLAGS = {
    "study": f"{SWEEP} search-rows penalty {PROBING} {STEERING} {REPAIRING} experiments donor controls {SUBSPACES}",
    "tour": f"{RUN} fit-steps",
    "eval": RUN,
    "probe": f"{RUN} layers at site penalty {PROBING}",
    "patch": f"{SWEEP} at site donor",
    "steer": f"{SWEEP} search-rows penalty {STEERING} controls",
    "map": f"{SWEEP} search-rows penalty controls variable {SUBSPACES}",
    "circuit": f"{SWEEP} search-rows variable exact gradients",
    "encoding": f"{SWEEP} search-rows",
    "repair": f"{SWEEP} search-rows {REPAIRING}",
    "inspect": f"{PROBLEMS} {PROMPT_AND_MODEL}",
    "data": PROBLEMS,
    "ask": f"{PROMPT_AND_MODEL} model repair lever code column value scale strength",
    "export": "to out scale",
    "report": "out figures",
}
TELLING = set(FLAGS) - {"inspect", "data", "ask", "export"}
MEMBERS = {
    "Problem": "a b op split question answer digits carries",
    "Result": "findings in_short summary tables folder report record load",
    "Probe": "target layer site at weight bias direction outputs save load",
    "Lever": "name layers at vectors writing scaled attach save load",
    "Code": "name operand layer span at weights writing save load",
    "Task": "name template inputs variables answer where split_key donor metric parse stop kind problem",
    "Variable": "function at group kind",
    "Add": "site values at",
    "Replace": "site values at",
    "Repair": "method layers size attach save load",
}


def test_the_public_names():
    assert set(numlever.__all__) == {*FLAGS, *MEMBERS, "Model", "read", "parse_answer", "NumleverError", "__version__"}
    assert {"load", "activations", "generate", "logits"} <= set(dir(numlever.Model))
    for name, members in MEMBERS.items():
        kind = getattr(numlever, name)
        assert set(members.split()) <= {*dir(kind), *(each.name for each in fields(kind))}


def test_the_first_formats_figures_tables_and_columns_are_still_made(study, repaired):
    first = numlever.Result.load(Path(__file__).parent / "stored/version1/run")
    assert first.summary.keys() <= study.summary.keys() | repaired.summary.keys()
    for name, table in first.tables.items():
        assert set(table) <= set((repaired.tables | study.tables)[name]), name


def test_one_thing_has_one_name_in_every_table(full_study):
    columns = {column for table in full_study.tables.values() for column in table}
    synonyms = {"plain": "clean", "column": "place", "position": "at", "told_answer": "told_truth", "layer": "block"}
    assert synonyms.keys() <= columns
    assert not columns & set(synonyms.values())


@pytest.mark.parametrize("command", FLAGS)
def test_a_commands_flags_are_its_functions_arguments(command):
    options = [name for each in typer.main.get_command(app).commands[command].params for name in each.opts]
    flags = {name.removeprefix("--") for name in options if name.startswith("--")}
    assert flags == {*FLAGS[command].split(), "dry-run", "json", *(["verbose"] if command in TELLING else [])}
    accepted = {*inspect.signature(getattr(numlever, command)).parameters, "config", "out", "seeds"}
    accepted |= set() if command in ("export", "report") else set(settings_of(command))
    assert {flag.replace("-", "_") for flag in FLAGS[command].split()} <= accepted
    assert f"Example: numlever {command}" in run(command, "--help").stdout
