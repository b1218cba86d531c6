"""The manual's snippets run, on the tiny model."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import reference
import torch
from test_cli import run

import numlever
from numlever.api.command_settings import SETTINGS, settings_of
from numlever.settings import DEFAULT_MODEL, flag_of

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
BENCH_PYTHON = ROOT / ".venv-bench/bin/python"


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_python_page_runs_from_top_to_bottom(adder_folder, capsys):
    code = "\n".join(snippets("python.md", "python")).replace(DEFAULT_MODEL, adder_folder.as_posix())
    code = code.replace("digits=3", "digits=2").replace('experiments="', 'template="bare", experiments="')
    exec(code, {})
    printed = capsys.readouterr().out
    assert "a.last (64,)\n" in printed
    assert "the lever meandiff" in printed


def test_the_page_on_circuits_runs(adder_folder, capsys):
    seek, save = (shlex.split(line)[1:] for line in snippets("circuits.md", "sh")[0].splitlines())
    small = ["--template", "bare", "--digits", 2, "--search-rows", 16, "--test-rows", 16, "--max-tokens", 4]
    assert "heads for 90% of the carry" in run(*seek, adder_folder, *small).stdout
    assert run(*save).exit_code == 0 and Path("figures/01-the-circuit.pdf").is_file()
    for code, printed in zip(snippets("circuits.md", "python"), (".head[", ""), strict=True):
        exec(code.replace(DEFAULT_MODEL, adder_folder.as_posix()), {})
        assert printed in capsys.readouterr().out
    Path("pairs.csv").write_text(snippets("circuits.md", "csv")[0])
    assert "Over all 2 scored rows" in run("circuit", adder_folder, "--pairs", "pairs.csv").stdout


def test_the_page_on_transfer_runs(adder_folder, capsys, undrawn):
    find = shlex.split(snippets("transfer.md", "sh")[0].splitlines()[0])[1:]
    assert "ablate on: sum_in_words" in run(*find, adder_folder, "--dry-run").stdout
    code = snippets("transfer.md", "python")[0].replace(DEFAULT_MODEL, adder_folder.as_posix())
    exec(code.replace("digits=2", "digits=2, search_rows=12, test_rows=20, max_tokens=4"), {})
    assert "'verdict'" in capsys.readouterr().out


def test_the_page_on_reasoning_runs(adder_folder, capsys, undrawn):
    default = shlex.split(snippets("reasoning.md", "sh")[0].splitlines()[0])[1:]
    assert "reasoning: ablate" in run(*default, adder_folder, "--shots", 0, "--dry-run").stdout
    exec(snippets("reasoning.md", "python")[0].replace(DEFAULT_MODEL, adder_folder.as_posix()), {})
    assert re.search(r"16 - 7 = 9 +right\n.*9 \* 2 = \$19 +wrong", capsys.readouterr().out)


def test_the_tutorial_runs_from_top_to_bottom(adder_folder, capsys):
    task, script = snippets("tutorial.md", "python")
    Path("mine.py").write_text(task)
    lines = [shlex.split(line)[1:] for line in "".join(snippets("tutorial.md", "sh")).splitlines()]
    assert run(*lines[0], adder_folder).exit_code == 0
    Path("mine.py").write_text(re.sub(r'template=".*"', 'template="{a}+{b}="', task))  # The adder knows no other.
    small = [adder_folder, "--shots", 0, "--max-tokens", 4]
    few_rows = ["--search-rows", 12, "--test-rows", 12]
    added = {"report": [], "circuit": [*small, *few_rows], "transfer": [*small, *few_rows, "--template", "bare"]}
    for command, *rest in lines:
        done = run(command, *rest, *added.get(command, small))
        assert done.exit_code == 0, (command, done.stderr)
    named = set(re.findall(r"`(heads_\w+)`", (DOCS / "tutorial.md").read_text()))
    assert named and {f"circuit.carry.{name}" for name in named} <= set(numlever.Result.load("runs/prices").summary)
    files = re.findall(r"\{(figures/.+)\}", snippets("tutorial.md", "latex")[0])
    assert [Path(file).is_file() for file in files] == [True] * 3
    exec(script.replace(DEFAULT_MODEL, adder_folder.as_posix()), {})
    assert ".head[" in capsys.readouterr().out


def test_the_commands_that_ask_run(study, adder_folder):
    lines = snippets("commands.md", "sh")[-1].replace("23456 + 31211", "23 + 31")
    for line in lines.replace("runs/first", study.folder.as_posix()).splitlines():
        done = run(*shlex.split(line)[1:], "--model", adder_folder)
        assert done.exit_code == 0, (line, done.stderr)


def test_the_page_on_sites_runs(adder_folder, capsys):
    (code,) = snippets("sites.md", "python")
    exec(code.replace(DEFAULT_MODEL, adder_folder.as_posix()), {})
    assert "[[" in capsys.readouterr().out


def test_the_readmes_script_runs(adder_folder, capsys):
    (script,) = snippets("../README.md", "python")
    exec(script.replace(DEFAULT_MODEL, adder_folder.as_posix()).replace("24.head", "2.head"), {})
    assert re.fullmatch(r"\[\[.+\], \[.+\]\]\n", capsys.readouterr().out)


def test_the_repair_pages_commands_run(repaired, adder_folder):
    shutil.copytree(repaired.folder / "repairs", "runs/fix/repairs")
    for line in snippets("repair.md", "sh")[1].splitlines():
        _, command, *rest = shlex.split(line)
        done = run(command, *rest, *(["--model", adder_folder] if command == "ask" else []))
        assert done.exit_code == 0, (line, done.stderr)
    assert Path("constant.gguf").is_file()
    assert json.loads(run("export", "runs/fix/repairs/constant.safetensors", "--dry-run", "--json").stdout)["work"]
    assert run("export", "runs/fix/repairs/vector.safetensors", "--dry-run").exit_code == 2


def test_the_notebook_runs_and_its_results_draw_themselves(adder_folder):
    names, shown = {}, []
    for cell in json.loads((ROOT / "examples/tour.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            *first, last = "".join(cell["source"]).replace(DEFAULT_MODEL, adder_folder.as_posix()).splitlines()
            exec("\n".join(first), names)
            shown.append(eval(last, names))
    pages = [each._repr_html_() for each in shown if isinstance(each, numlever.Result)]
    assert [page.partition(" ")[0].partition(">")[0] for page in pages] == ["<iframe", "<iframe", "<pre"]


@pytest.mark.parametrize(
    ("language", "expected"),
    [("csv", ["1204 + 87", "500 - 123"]), ("text", ["12 + 30", "7 * 8"]), ("json", ["12 + 30", "9 - 4"])],
)
def test_the_example_files_read_as_they_look(language, expected):
    Path("example").write_text(snippets("input-files.md", language)[0])
    assert list(map(str, numlever.data("example"))) == expected


def test_the_recipes_and_the_page_on_tasks_run(adder_folder, capsys):
    own = [each for each in snippets("recipes.md", "python") if not re.search("nnsight|transformer_lens", each)]
    code = "\n".join(own + snippets("tasks.md", "python")).replace(DEFAULT_MODEL, adder_folder.as_posix())
    code = code.replace("shots=4", "max_tokens=4").replace("digits=3, n=300", "digits=2, n=100")
    names = {}
    exec(code.replace("layers=[1, 2]", 'layers=[1, 2], template="bare", max_tokens=4'), names)
    assert names["mapped"].summary["map.a_wins.readable"]["n"] == 200
    assert names["steps"].shape == (100, 4, 64)
    printed = capsys.readouterr().out
    assert "'2.head': (100, 4, 16), '2.neuron': (100, 128)" in printed
    assert printed.count("{'value': ") == 4


def test_the_recipes_for_interventions_equal_plain_hooks(adder, words):
    model = numlever.Model(adder, words)
    names = {"numlever": numlever, "model": model}
    exec("\n".join(code for code in snippets("recipes.md", "python") if re.search("Apply|last_number", code)), names)
    mlp, sae, unit = adder.model.layers[2].mlp, names["sae"], names["direction"]
    ids = [words(text).input_ids for text in names["texts"]]
    outputs = []
    with mlp.register_forward_hook(lambda module, inputs, output: outputs.append(output[0, 1:])):
        for row in ids:
            reference.forward(adder, row)
    hooks = {
        "clean": lambda h: h,
        "zero ablation": torch.zeros_like,
        "mean ablation": lambda h: torch.cat(outputs).mean(dim=0).expand_as(h),
        "halved": lambda h: h / 2,
        "projected out": lambda h: h @ (torch.eye(len(unit)) - torch.outer(unit, unit)),
        "round_trip": lambda h: sae.decode(sae.encode(h)),
        "one_feature": lambda h: h - sae.encode(h)[..., 7:8] * sae.decode.weight[:, 7],
    }
    logprobs = names["logprobs"] | {name: model.logprobs(ids[1], " 48", [names[name]])[0] for name in list(hooks)[-2:]}
    answer = words(" 48").input_ids
    for name, hook in hooks.items():
        with mlp.register_forward_hook(lambda module, inputs, output, hook=hook: hook(output)):
            logits = reference.forward(adder, ids[1] + answer)[0][-4:-1]
        torch.testing.assert_close(
            logprobs[name][-1], logits.log_softmax(-1)[range(3), answer].sum(), atol=1e-3, rtol=0
        )
    with_donors_text = model.logprobs(names["donor"], " 5 * 2 = 10")[0]
    torch.testing.assert_close(names["follows_donor"][1], with_donors_text, atol=1e-3, rtol=0)
    assert not torch.allclose(names["follows_donor"][0], with_donors_text, atol=1e-3, rtol=0)


def test_the_recipes_commands_run(adder_folder, undrawn):
    folder = shutil.copytree(adder_folder, Path("chat"))
    (folder / "chat_template.jinja").write_text("{% for turn in messages %}{{ turn.content }}{% endfor %}")
    for line in "".join(snippets("recipes.md", "sh")).replace("cuda", "cpu").replace("16-31", "2-3").splitlines():
        _, command, _, *rest = shlex.split(line)
        rest += ["--subspace-sites", 0] * (command == "map")
        done = run(command, folder, *rest, "--template", "bare", "--digits", 2, "--n", 30, "--max-tokens", 4)
        assert done.exit_code == 0, (line, done.stderr)
    assert numlever.Result.load("runs/mistral").record["dtype"] == "bfloat16"


@pytest.mark.skipif(not BENCH_PYTHON.exists(), reason="needs the environment of `make bench`")
def test_the_other_libraries_give_the_same_logits_and_activations(adder_folder):
    first, *_, ours, traced, bridged = snippets("recipes.md", "python")
    script = "\n".join([first, ours, traced, bridged]).replace(DEFAULT_MODEL, adder_folder.as_posix())
    script += """
import torch
def same(one, other):
    return torch.allclose(one.flatten(), other.flatten(), atol=1e-3)
assert same(logits, by_nnsight) and same(logits, by_lens) and not same(logits, model.logits(prompt))
_, cache = bridge.run_with_cache(ids)
"""
    sites = re.findall(r"^\| `(.+)` \| `(.+)` \| `(.+)` \|$", (DOCS / "recipes.md").read_text(), re.M)
    assert len(sites) == 6
    for site, module, hook in sites:
        script += f"""
with traced.trace(prompt):
    theirs = traced.model.{module}[:, -1].save()
own = model.activations(prompt, {site!r})[{site!r}]
assert same(own, theirs) and same(own, cache[{hook!r}][:, -1]), {site!r}
"""
    Path("peers.py").write_text(script)  # nnsight reads a trace's source from its file
    subprocess.run([BENCH_PYTHON, "peers.py"], check=True)


@pytest.fixture
def with_additions():
    """Puts a copy of the package, with all that contributing.md adds, into the working folder."""
    package = shutil.copytree(Path(numlever.__file__).parent, Path("numlever"))  # found first by `python -c`
    page = (DOCS / "contributing.md").read_text()
    for file, code in re.findall(r"is the file `(.+?)`.*?```python\n(.*?)```", page, re.S):
        (package / file).parent.mkdir(exist_ok=True)
        (package / file).write_text(code)
    for entry, name, file in re.findall(r"`([^`]+)` in `(\w+)` in `(.+?)`", page):
        source = (package / file).read_text()
        (package / file).write_text(re.sub(rf"\n{name} = [({{]", lambda found, own=entry: f"{found[0]}{own},", source))


def test_an_experiment_takes_one_folder_and_one_line(adder_folder, with_additions):
    script = f"""
import inspect, sys
from typer.testing import CliRunner
import numlever
from numlever.cli.app import app

def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

assert "Which MLPs does the answer need?" in command("--help") and "--layers" in command("ablate", "--help")
assert "torch" not in sys.modules
assert inspect.signature(numlever.ablate).parameters["seed"].default == 0 and "layers: " in numlever.ablate.__doc__

model = {str(adder_folder)!r}
small = dict(template="bare", digits=2, n=200, max_tokens=5, layers="1-2", progress=False)
assert numlever.ablate(model, dry_run=True, **small).tables["work"]["cells"].tolist() == [2]
assert "kept without MLP 1" in command("ablate", model, "--template", "bare", "--digits", 2, "--n", 200, "--out", "one")
assert "kept without MLP 3" in numlever.Result.load("one").report.read_text()

seeds = numlever.ablate(model, seeds="0-1", out="seeds", **small)
assert 0 <= seeds.summary["ablate.2.kept"]["low"] < seeds.summary["ablate.2.kept"]["high"] <= 1
assert any(line.startswith("ablate.2.kept") for line in seeds.in_short)
assert "kept without MLP 2" in seeds.report.read_text()
assert "kept without MLP 2" in command("report", "one", "seeds/seed-1")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_smaller_addition_takes_one_file_and_one_entry(adder_folder, with_additions):
    script = f"""
import numlever
small = dict(model={str(adder_folder)!r}, n=200, max_tokens=5, progress=False)
sums = small | dict(template="bare", digits=2)
added = dict(direction="typical", method="nudge", fit_steps=2)
added |= dict(experiments="probe,patch,steer,map,repair", subspace_sites=0)
print(numlever.study(target="has_carry", donor="has_carry", **added, **sums).findings)
print(numlever.probe(task="smaller", target="a_wins", **small).findings)
print(all(row.a ^ row.b == row.answer for row in numlever.eval(op="xor", **sums).tables["answers"].itertuples()))
print(numlever.ask("12 ⊕ 5", small["model"], max_tokens=3).summary["answer"])
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.count("has_carry reads with accuracy") == 2, printed.stderr  # as a probe, and in the map
    assert re.search("The mean activation of right answers at layer .* its one random direction", printed.stdout)
    assert re.search("One early vector reaches .* the few-shot prompt", printed.stdout)
    assert "a_wins reads with accuracy" in printed.stdout
    assert printed.stdout.endswith("True\n9\n")


def test_every_flag_and_table_is_in_the_manual(full_study):
    flags, tables = (DOCS / "commands.md").read_text(), (DOCS / "run-folder.md").read_text()
    assert [name for command in SETTINGS for name in settings_of(command) if f"`{flag_of(name)}" not in flags] == []
    assert [name for name in full_study.tables if f"`{name.removeprefix('sub.')}`" not in tables] == []


def anchors_of(page):
    """Returns the anchors that GitHub gives a page's headings. One that recurs gets a number."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def test_every_link_in_the_manual_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            assert not anchor or anchor in anchors_of(target), (page.name, file, anchor)
