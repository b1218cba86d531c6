from pathlib import Path

import pytest
import tiny
from test_cli import run

import numlever
from numlever.api.arguments import settle
from numlever.api.running import Command
from numlever.api.study_file import read_study_file

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL = {"n": 60, "test_rows": 4, "max_tokens": 7, "progress": False}


def test_the_posts_file_runs_on_its_architecture(words):
    result = numlever.study(
        tiny.random_model("qwen2", num_hidden_layers=6), tokenizer=words, config=EXAMPLES / "post.toml", **SMALL
    )
    assert result.tables["answers"]["prompt"].str.fullmatch(r"\d{5}\+\d{5}=").all()
    settings = {name: result.summary[f"steer.{name}.fixed"].get("setting") for name in ("random", "oracle", "pca")}
    assert (settings["random"]["layer"], settings["oracle"]["layer"]) == (4, 5)
    assert result.summary["steer.oracle.alpha_min_exact"]["value"] > 0


def test_the_papers_file_runs_on_its_architecture(words):
    small = SMALL | {"digits": 2, "analysis": "none", "window": 2}
    result = numlever.study(tiny.random_model("mistral"), tokenizer=words, config=EXAMPLES / "paper.toml", **small)
    assert result.tables["sub.answers"]["prompt"].str.endswith(" ?\nAnswer: ").all()
    assert {"probe.a.r2", "sub.probe.b.r2", "patch.skipped", "sub.steer.null.larger"} <= result.summary.keys()
    assert not any(name.startswith(("map.", "repair.")) for name in result.summary)


def test_a_file_may_name_a_built_in_task(words):
    Path("s.toml").write_text('task = "larger"\nn = 20\nmax-tokens = 3')
    result = numlever.eval(tiny.random_model(), tokenizer=words, config="s.toml", progress=False)
    answers = result.tables["answers"]
    assert len(answers) == 20
    assert answers["prompt"].str.contains("Which is larger").all()
    assert answers["answer"].tolist() == answers[["a", "b"]].max(axis=1).tolist()


@pytest.mark.parametrize(
    ("command", "key", "written", "expected"),
    [
        ("circuit", "pairs", '"a.csv"', "study/a.csv"),
        ("reasoning", "circuit", '"a.safetensors"', "study/a.safetensors"),
        ("probe", "texts", '"a.txt,b.txt"', ["study/a.txt", "study/b.txt"]),
        ("probe", "texts", '["a.txt", "/b.txt"]', ["study/a.txt", "/b.txt"]),
    ],
)
def test_an_input_is_sought_beside_the_study_file(command, key, written, expected):
    Path("study").mkdir()
    Path("study/s.toml").write_text(f"{key} = {written}")
    assert read_study_file("study/s.toml", command) == {key: expected}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_every_example_has_a_dry_run(adder_folder, path):
    assert "Estimate" in run("study", adder_folder, "--config", path, "--dry-run", "--layers", "0-3", "--n", 100).stdout


def test_several_models_run_as_one_job_and_flags_go_before_the_file(adder_folder, words, tmp_path):
    tiny.random_model().save_pretrained("random")
    words.save_pretrained("random")
    (tmp_path / "study").mkdir()
    (tmp_path / "study/mine.csv").write_text("a,op,b\n" + "".join(f"{a},+,17\n" for a in range(10, 50)))
    settings = 'data = "mine.csv"\ntemplate = "bare"\nmax-tokens = 5\nseed = 3\nn = 20\nout = "both"'
    (tmp_path / "study/s.toml").write_text(f'models = ["{adder_folder.as_posix()}", "random"]\n{settings}')
    done = run("eval", "--config", "study/s.toml", "--seed", 0, "--dtype", "float32")
    assert done.stdout.splitlines()[-1] == f"Report: {Path('both/comparison.html')}"
    assert "random: How often is the model right?" in done.stdout and "gets 0% of 20 problems" in done.stdout
    assert [adder_folder.name, "random"] in [line.split() for line in done.stdout.splitlines()]
    assert numlever.Result.load(f"both/{adder_folder.name}").record["settings"]["seed"] == 0
    result = numlever.eval(config="study/s.toml", seed=0, dtype="float32", progress=False)
    assert result.tables["answers"]["run"].value_counts().to_dict() == {adder_folder.name: 20, "random": 20}
    assert result.summary[adder_folder.name]["eval.accuracy"]["value"] > 0


def test_a_key_of_a_file_may_need_a_flag():
    Path("study.toml").write_text("workers = 2")
    assert read_study_file("study.toml", "study") == {"workers": 2}


@pytest.mark.parametrize(("template", "subtracts"), [("bare", True), ("{a}+{b}=", False), ("Add {a}, {b}: ", False)])
def test_a_full_study_subtracts_only_in_a_prompt_that_asks_for_it(template, subtracts):
    request = settle("study", None, {"size": "full", "n": 90, "op": "add", "template": template, "experiments": "eval"})
    parts = Command(request, None).parts
    assert any(part.prefix == "sub." for part in parts) is subtracts
    assert bool(parts[0].notes) is not subtracts
