"""A user's own pairs, from any format, give the planted circuit and the scores of a plain forward pass."""

import json
import random
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import reference
import tiny
from test_circuit import FIRST, planted_model

import numlever
from numlever import Circuit, NumleverError
from numlever.tasks.files.pairs import read_pair_rows
from numlever.tasks.pair_task import PairTask

BRIEF = {"progress": False, "search_rows": 16, "test_rows": 32, "layers": "1"}
ROWS = [
    {"clean": f"{a}{b}{c}=", "corrupted": f"{(a + 3) % 8}{b}{c}=", "answer": a, "wrong_answer": (a + 3) % 8}
    for a, b, c in product((0, 1, 2, 7), "abcde", "klmnop")
]


def saved(rows, name="pairs.csv"):
    pd.DataFrame(rows).to_csv(name, index=False)
    return name


def last_logits(text):
    model = planted_model()
    return reference.forward(model.hf, model.tokenizer(text).input_ids)[0][-1].detach()


def test_every_row_is_scored_and_only_those_that_cannot_be_patched_are_left_out():
    model_is_wrong = [row | {"answer": (row["answer"] + 1) % 8} for row in ROWS[::2]]
    faulty = [ROWS[1] | {"corrupted": "3aak="}, ROWS[1] | {"wrong_answer": ROWS[1]["answer"]}, ROWS[1]]
    rows = [*faulty[:2], *model_is_wrong, *ROWS[1::2], faulty[2]]
    result = numlever.circuit(planted_model(), pairs=saved(rows), **BRIEF | {"test_rows": 100})
    for side in ("clean", "corrupted"):
        logits = [last_logits(row[side]) for row in rows]
        plain = [float(z[2 + row["answer"]] - z[2 + row["wrong_answer"]]) for z, row in zip(logits, rows, strict=True)]
        del plain[1]  # Its two answers are the same, so it has no score.
        figure = result.summary[f"circuit.answer.{side}_score"]
        assert figure["value"] == pytest.approx(sum(plain) / len(plain), abs=1e-3) and figure["n"] == len(plain)
        assert list(result.tables["pair_scores"][f"{side}_score"].dropna()) == pytest.approx(plain, abs=1e-3)
    table = result.tables["pair_scores"]
    causes = table.dropna(subset="cause").set_index("where")["cause"].to_dict()
    assert causes == {"line 2": "other_tokens", "line 3": "same_answer", "line 124": "repeated"}
    notes = " ".join(result.tables["notes"]["text"])
    assert "1 of 123 rows have prompts of unequal token length, so they are not patched: line 2 (4 and 5" in notes
    assert result.summary["circuit.answer.gap"]["n"] == (table["cause"].isna() & table["split"].eq("test")).sum()
    assert Circuit.load(result.folder / "circuits/answer.safetensors").heads == ("1.head[2]",)
    assert result.summary["circuit.answer.heads_restored"]["verdict"] == "beats control"
    assert "Over all 122 scored rows of the file" in result.report.read_text()


def test_token_ids_and_a_metric_of_any_column_score_as_the_answers_do(undrawn):
    ids = [row | {"correct_idx": 2 + row["answer"], "incorrect_idx": 2 + row["wrong_answer"]} for row in ROWS]
    ids = pd.DataFrame(ids).drop(columns=["answer", "wrong_answer"])
    labelled = pd.DataFrame(ROWS).rename(columns={"answer": "Label", "wrong_answer": "other label"})
    task = replace(FIRST, metric=lambda logits, label, other_label: logits[2 + label] - logits[2 + other_label])
    by_text, by_id, by_metric = (
        numlever.circuit(planted_model(), pairs=saved(rows), **options | BRIEF).summary
        for rows, options in ((ROWS, {}), (ids, {}), (labelled, {"task": task, "at": "last"}))
    )
    for name in ("clean_score", "corrupted_score", "gap", "heads_restored"):
        values = [summary[f"circuit.answer.{name}"]["value"] for summary in (by_text, by_id, by_metric)]
        assert values == pytest.approx(values[:1] * 3, abs=1e-4)
    assert by_text["circuit.answer.clean_score"]["value"] > 1 > -1 > by_text["circuit.answer.gap"]["value"]


def test_answers_of_several_tokens_are_scored_where_they_first_differ(adder, words, undrawn):
    rows = [{"clean": "12+34=", "corrupted": "12+35=", "answer": "46", "wrong_answer": "47"}]
    result = numlever.circuit(adder, tokenizer=words, pairs=saved(rows), progress=False)
    logits = reference.forward(adder, words("12+34=4").input_ids)[0][-1].tolist()
    assert result.summary["circuit.answer.clean_score"]["value"] == pytest.approx(logits[8] - logits[9], abs=1e-3)
    assert "8 training pairs are needed" in " ".join(result.tables["notes"]["text"])


def test_with_answers_that_are_unrelated_to_the_prompts_nothing_is_found(undrawn):
    rng = random.Random(0)
    rows = [row | dict(zip(("answer", "wrong_answer"), rng.sample(range(8), 2), strict=True)) for row in ROWS]
    result = numlever.circuit(planted_model(), pairs=saved(rows), **BRIEF)
    assert result.summary["circuit.answer.heads_for_90"]["value"] is None and not (result.folder / "circuits").exists()


@pytest.mark.parametrize("shape", ["reversed", "chain", "one corrupted prompt", "given splits"])
def test_no_split_has_a_clean_prompt_of_another(shape):
    def corrupted(number):
        return {"reversed": number ^ 1, "one corrupted prompt": -1}.get(shape, (number + 1) % 200)

    rows = [ROWS[0] | {"clean": f"p{number}", "corrupted": f"p{corrupted(number)}"} for number in range(200)]
    if shape == "given splits":
        rows = [row | {"split": "train" if number < 100 else "test"} for number, row in enumerate(rows)]
    task, _ = PairTask.read(saved(rows), None, None)
    used = [problem for problem in task.draw({}) if not problem.is_leak]
    assert len(used) >= 194 and sum(problem.split == "test" for problem in used) >= 76
    for problem, other in product(used, used):
        assert problem.split == other.split or problem.row.clean not in (other.row.clean, other.row.corrupted)
    shuffled, _ = PairTask.read(saved(rows[::-1]), None, None)
    splits = [{str(problem): problem.split for problem in draw} for draw in (task.draw({}), shuffled.draw({}))]
    assert splits[0] == splits[1]


TEXTS = [
    {"clean": "# Ann, Bo and ", "corrupted": "1,2,3,4\n5,6,7,8\n9,", "answer": " None", "wrong_answer": "07"},
    {"clean": " é =", "corrupted": 'a "b"', "answer": "NA", "wrong_answer": " x"},
]
WRITERS = {
    "csv": lambda frame, name: frame.to_csv(name, index=False),
    "tsv.gz": lambda frame, name: frame.rename(columns=str.upper).to_csv(name, sep="\t"),
    "jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "json": lambda frame, name: Path(name).write_text(json.dumps(frame.to_dict("list"))),
    "parquet": lambda frame, name: frame.to_parquet(name),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_every_format_keeps_the_texts_as_they_are_written(ending):
    WRITERS[ending](pd.DataFrame(TEXTS).assign(label=[5, 6]), f"pairs.{ending}")
    rows, remarks = read_pair_rows(f"pairs.{ending}", None)
    assert [[row.clean, row.corrupted, *row.answers] for row in rows] == [list(row.values()) for row in TEXTS]
    assert not remarks
    task, _ = PairTask.read(f"pairs.{ending}", None, replace(FIRST, metric=lambda logits, label: logits[label]))
    assert [repr(row.cells["label"]) for row in task.rows] == ["5", "6"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["07", "1,200", "52.0"], [7, 1200, 52]),
        (["1.234", "0.5", "2"], [1.234, 0.5, 2.0]),
        (["May", "7", "June"], ["May", "7", "June"]),
        (["7", "#DIV/0!", "8"], "line 3 of the pairs, the label '#DIV/0!' is not a number"),
        (["7", "1.200", "8"], "line 3 of the pairs, the label 1.200 could be 1200"),
    ],
)
def test_a_metric_gets_a_column_of_numbers_as_numbers(cells, expected):
    file = saved([ROWS[0] | {"label": cell} for cell in cells])
    task = replace(FIRST, metric=lambda logits, label: 0)
    if isinstance(expected, str):
        with pytest.raises(NumleverError, match=expected):
            PairTask.read(file, None, task)
    else:
        assert repr([row.cells["label"] for row in PairTask.read(file, None, task)[0].rows]) == repr(expected)


def test_padding_after_commas_is_no_part_of_a_text_and_a_missing_space_is_pointed_out():
    Path("typed.csv").write_text("clean, corrupted, answer, wrong answer\nA to, B to, Ann, Bo\nC to, D to\n")
    (row,), (skipped, joined) = read_pair_rows("typed.csv", None)
    assert (row.corrupted, row.answers) == ("B to", ("Ann", "Bo"))
    assert "lack an answer: line 3" in skipped and "'A toAnn' (line 2)" in joined


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([{"a": 1, "b": 2}], {}, "needs prompts in the columns clean and corrupted"),
        ([{"clean": "a", "corrupted": "b"}], {}, "needs the columns answer and wrong_answer"),
        ([ROWS[0] | {"correct_idx": 99999, "incorrect_idx": 1}], {}, "line 2: this model has no token 99999"),
        (ROWS, {"task": FIRST}, "first has none"),
        (ROWS, {"task": replace(FIRST, metric=lambda logits, year: 0)}, "names 'year', and pairs.csv has no such"),
        (ROWS, {"shots": 2}, "Leave out --shots"),
        ([ROWS[0], ROWS[0] | {"clean": "1aak=", "corrupted": "2aak="}], {"at": "all"}, "from 4 to 5 tokens"),
    ],
)
def test_a_mistake_is_refused_before_any_work(rows, options, said):
    with pytest.raises(NumleverError, match=said):
        numlever.circuit(tiny.random_model(), tokenizer=tiny.tokenizer(), pairs=saved(rows), dry_run=True, **options)


def test_seeds_on_one_file_of_pairs_do_not_narrow_the_interval_of_its_rows(undrawn):
    rows = [row | {"wrong_answer": index % 3 + 3} for index, row in enumerate(ROWS)]
    joined = numlever.circuit(planted_model(), pairs=saved(rows), seeds="0-1", out="seeds", **BRIEF).summary
    name = "circuit.answer.clean_score"
    alone = numlever.Result.load("seeds/seed-0").summary[name]
    assert joined[name]["high"] - joined[name]["low"] == pytest.approx(alone["high"] - alone["low"], rel=0.15)
