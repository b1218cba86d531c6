"""Every size that a flag sets has a limit, which is stated, and which a dry run and the functions check too."""

import re
from pathlib import Path

import pytest
import typer
from test_cli import run

import numlever
from numlever import NumleverError
from numlever.api.command_settings import SETTINGS
from numlever.cli.app import app
from numlever.settings import flag_of
from numlever.settings.kinds import MOST

# Each setting that holds whole numbers, with a command that has it.
COUNTS = {
    name: (command, declaration.kind)
    for command, settings_class in SETTINGS.items()
    for name, declaration in settings_class.flags().items()
    if re.search(r"\bint\b", declaration.kind.accepts) or declaration.kind.typed_as is int
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_whole_number_has_a_limit_that_is_stated_and_checked_before_any_model_is_loaded(name):
    (command, kind), flag = COUNTS[name], flag_of(name)
    assert kind.most, f"Declare {name} with whole() or ranges()."
    assert kind.convert(flag, kind.most) in (kind.most, (kind.most,))
    with pytest.raises(NumleverError, match=f"^{flag} .*{kind.most:,}"):
        getattr(numlever, command)("no/such/model", **{name: kind.most + 1})
    assert f"{kind.most:,}" in run(command, "no/such/model", flag, 10**30, "--dry-run").stderr
    (option,) = (each for each in typer.main.get_command(app).commands[command].params if flag in each.opts)
    assert f"Limit: {kind.most:,}" in option.help
    table = (Path(__file__).parent.parent / "docs/commands.md").read_text().partition("## Limits")[2].split("##")[0]
    row = re.search(rf"`{flag}`.*", table) or re.search("Any other count.*", table)
    assert f"| {kind.most:,}" in row[0], f"Give {flag} a row under Limits, unless its limit is {MOST:,}."


@pytest.mark.parametrize("name", ["layers", "strength", "seeds", "direction", "template"])
def test_an_endless_list_is_refused_without_being_spelled_out(name):
    with pytest.raises(NumleverError, match=f"--{name} has more than"):
        numlever.steer("no/such/model", **{name: range(1, 10**12)})


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("command", "sizes", "cause"),
    [
        ("repair", {"rank": 65}, "--rank is 65, and the limit is the model's width, 64"),
        ("study", {"rank": 65, "seeds": "0-1"}, "the model's width, 64"),
        ("eval", {"shots": 1000}, "but the model holds"),
        ("patch", {"max_tokens": 50_000}, "up to 50,000, but the model holds"),
        ("eval", {"shots": 100, "digits": 1, "n": 10}, "Only 81 different .* --shots"),
    ],
)
def test_limits_of_the_model_and_the_task_are_checked_before_any_work(on_adder, command, sizes, cause, dry_run):
    with pytest.raises(NumleverError, match=cause):
        on_adder(command, dry_run=dry_run, **sizes)
    assert not list(Path().iterdir())


def test_sizes_at_the_models_limits_are_taken(on_adder, adder, words):
    room = adder.config.max_position_embeddings - len(words("12+34=").input_ids) + 1
    assert on_adder("repair", rank=64, max_tokens=room, n=20, dry_run=True).summary["seconds"] > 0
    assert on_adder("probe", target="a", max_tokens=room + 1, n=20, dry_run=True).summary  # it generates nothing
    with pytest.raises(NumleverError, match="the model holds"):
        numlever.ask("12 + 34", adder, tokenizer=words, template="bare", max_tokens=room + 1, dry_run=True)
