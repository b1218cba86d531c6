"""The same problems come from a file however it was saved, and nothing is dropped or guessed in silence."""

import bz2
import gzip
import json
import lzma
import warnings
import zipfile
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import numlever
from numlever import NumleverError, Problem
from numlever.api.study_file import read_study_file
from numlever.tasks import Wording, limits, problem_in, read_problems
from numlever.tasks.files.decoding import decode
from numlever.tasks.prompts.templates import question_of

PROBLEMS = [Problem(1204, 30), Problem(-7, 12, "sub"), Problem(25, 4, "mul")]
CSV = "a,b,answer\n1204,30,1234\n-7,12,-19\n25,4,100\n"
ROWS = [{"a": p.a, "b": p.b, "answer": p.answer} for p in PROBLEMS]
LINES = "\n".join(map(json.dumps, ROWS))


def read(content, **options):
    Path("file.dat").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_problems("file.dat", **options)


def read_sums(content):
    return read(content, default_op="add")


def parquet(table):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(table), sink)
    return sink.getvalue().to_pybytes()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(sink := BytesIO())
    return sink.getvalue()


def zipped(*texts):
    with zipfile.ZipFile(sink := BytesIO(), "w") as archive:
        for number, text in enumerate(texts):
            archive.writestr(zipfile.ZipInfo(f"{number}.csv"), text)
    return sink.getvalue()


CELLS = [["a", "b", "answer"], *(list(row.values()) for row in ROWS)]
SAVED = {
    "csv": CSV,
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "utf-16 without a mark": CSV.encode("utf-16-be"),
    "utf-16 without a mark, little-endian": "1204 + 30\r\n-7 - 12\r\n25 × 4".encode("utf-16-le"),
    "gzip": gzip.compress(LINES.encode("utf-16"), mtime=0),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode(), preset=0),
    "zip": zipped(CSV),
    "workbook": workbook(sums=CELLS),
    "workbook with a title and a note": workbook(
        sums=[["Mine"], [], *([None, *row] for row in CELLS[:3]), [None, *CELLS[3], "ok"]]
    ),
    "workbook with no header": workbook(sums=[[None, *row] for row in CELLS[1:]]),
    "workbook of sums": workbook(sums=[["1204 + 30 =", 1234], ["-7 - 12"], ["25 × 4"]]),
    "parquet with an index": parquet(pa.Table.from_pandas(pd.DataFrame(ROWS).set_index("a"))),
    "typed as mathematics": "$1204+30=1234$\n\\(-7 - 12 = -19\\)\n**25 × 4 = 100**\n",
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "aligned": CSV.replace(",", "   "),
    "case and spaces": CSV.replace("a,b,answer", "A,B,ANSWER").replace(",", " , "),
    "title and empty rows": "My sums,,\n,,\n\n" + CSV.replace("\n", "\n,,\n"),
    "index": pd.DataFrame(ROWS).to_csv(),
    "row names from R": '"a","b","answer"\n"1",1204,30,1234\n"2",-7,12,-19\n"3",25,4,100\n',
    "thousands": CSV.replace("1204", '"1,204"').replace("1234", "1 234"),
    "floats": pd.DataFrame(ROWS).astype(float).to_csv(index=False),
    "three decimals": pd.DataFrame(ROWS).astype(float).to_csv(index=False, float_format="%.3f"),
    "decimal commas": "a;b;answer\n1.204;30,0;1.234\n-7;12,0;-19\n25;4,0;100\n",
    "whole exponent": CSV.replace("1204", "1.204E+03"),
    "unicode minus": CSV.replace("-", "−"),
    "no header": CSV.partition("\n")[2],
    "operations": "num1,operator,num2\n1204,plus,30\n-7,−,12\n25,X,4\n",
    "markdown": "| a | b | result |\n|---|---|---|\n| 1204 | 30 | 1234 |\n| -7 | 12 | -19 |\n| 25 | 4 | 100 |\n",
    "json lines": LINES,
    "json lines under a title": f"My sums\n```json\n{LINES}\n```\n",
    "no-break spaces": "1204\u00a0+\u00a030\n-7\u00a0-\u00a012\n25\u00a0*\u00a04\u00a0=",
    "json": json.dumps(ROWS, indent=2),
    "json under a key": json.dumps({"name": "mine", "examples": ROWS}),
    "json by column": pd.DataFrame(ROWS).to_json(),
    "json with strings": json.dumps([{key.upper(): str(value) for key, value in row.items()} for row in ROWS]),
    "json of sums": json.dumps(["1204 + 30", "-7 - 12", "25 * 4"]),
    "parquet": parquet(pd.DataFrame(ROWS)),
    "parquet of floats and text": parquet({"a": [1204.0, -7.0, 25.0], "b": ["30", "12", "4"], "op": list("+-*")}),
    "typed": "1204 + 30 =\n-7 -12 = -19\n\n25×4\n",
    "typed and numbered": "# homework\n1. 1,204 + 30 = ?\n2) (−7) − 12 =\n3. 25 x 4 = ___\n",
    "typed in words": "one thousand two hundred and four plus thirty\n-7 minus 12 equals -19\nTwenty-five times four\n",
    "a lone column, and an empty one": "question;\n1,204 + 30;\n-7 - 12;\n25 * 4;",
    "a column of sums": "input,target\n1204+30=,1234\n-7-12=,-19\n25*4=,100\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_the_same_problems_however_the_file_was_saved(way):
    assert read(SAVED[way]) == (PROBLEMS, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["7 × 8", "7×8=\n", "7*8\n", "“What is 7 × 8?”\n", "# coding: cp1252\n7×8\n"])
def test_a_short_file_of_symbols_is_read_in_its_own_encoding(text, encoding):
    assert decode(text.encode(encoding)) == (text, encoding == "cp1252" and not text.isascii())


def test_an_encoding_that_is_not_unicode_is_named_and_can_be_given():
    problems, (remark,) = read(("Übungen – März\n" + CSV.replace("-", "–")).encode("cp1252"))
    assert (problems, "Windows-1252" in remark, "--encoding" in remark) == (PROBLEMS, True, True)
    for encoding in ("Windows-1251", "koi8-r", "utf-16-le", "utf-8-sig"):
        Path("mine.csv").write_text("question\nВычисли 8 + 9.", encoding=encoding)
        assert numlever.data("mine.csv", encoding=encoding) == [Problem(8, 9, question="Вычисли {a} + {b}.")]
    for encoding, cause in (("cyrilic", "is unknown"), ("ascii", "not text in ascii")):
        with pytest.raises(NumleverError, match=cause):
            read_problems("mine.csv", encoding=encoding)
    Path("study.toml").write_text('template = "{a} × {b} = "', encoding="cp1252")
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read_study_file("study.toml", "eval")["template"] == "{a} × {b} = "


ASKED, REPLY = {"role": "user", "content": "What's -6 + 9?"}, {"role": "assistant", "content": "It is 3."}
SLOTS = {"Question": "Of number1 hens number0 flee. How many stay?", "Numbers": "3.0 8.0", "Answer": 5.0}
FORMS = [
    ({"messages": [{"role": "system", "content": "Use 1 line."}, ASKED, REPLY]}, (-6, 9, "add"), "What's {a} + {b}?"),
    ({"prompt": [ASKED], "completion": [REPLY]}, (-6, 9, "add"), "What's {a} + {b}?"),
    ({"conversations": [{"from": "human", "value": "6*9"}, {"from": "gpt", "value": "6*9 = 54"}]}, (6, 9, "mul"), None),
    ({"instruction": "Take 6 from 9.", "input": "9 - 6", "output": "9 - 6 = 3"}, (9, 6, "sub"), "Take {b} from {a}."),
    (SLOTS, (8, 3, "sub"), "Of {a} hens {b} flee. How many stay?"),
    (SLOTS | {"Equation": "- number1 number0"}, (8, 3, "sub"), "Of {a} hens {b} flee. How many stay?"),
    (
        {"question": "Two boys own 5 and 7 pens. In all?", "answer": 12},
        (5, 7, "add"),
        "Two boys own {a} and {b} pens. In all?",
    ),
    ({"a": 2, "b": 5, "c": 10}, (2, 5, "mul"), None),
]


@pytest.mark.parametrize(("row", "problem", "template"), FORMS)
def test_the_forms_of_public_sets_in_any_format(row, problem, template):
    table = pd.DataFrame([row])
    cells = [list(row), [str(value) for value in row.values()]]
    for content in (json.dumps(row), table.to_csv(), parquet(table), workbook(sums=cells)):
        assert read(content) == ([Problem(*problem, question=template)], [])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"question": "Of 6 cows, 3 give milk daily. In a fortnight?", "answer": "6/2=3\n3*6=18\n#### 18"}, "one step"),
        ({"question": "I pay 3 for 4 days, less a day.", "solution": "So 3 * 3 = 9", "answer": 1}, "one step"),
        ({"question": "Of 10 pies, four burn. The rest cost $2 each. In all?", "answer": 12}, "number in words"),
        ({"question": "Al has 4 and Bo 8. Bo's half joins Al's twice. How many?", "answer": 12}, "number in words"),
        *(
            ({"equation": e}, "more to them")
            for e in ("y-8-2=6", "y -8 -2 = -10", "8+2y=10", "start - 8 - 2", "?-8-2=6")
        ),
        ({"question": "Of number0 hens number1 flee. How many stay?"}, "more to them"),
        (SLOTS | {"Numbers": "3 8 1"}, "other slots"),
        ({"question": "On the 2nd day I ate 3. How many is that?", "answer": 6}, "more to them"),
        *(({"question": q}, "more to them") for q in ("What is twice 3 + 4?", "Add 3 and 4, then subtract two.")),
        ({"a": 2, "b": 3, "question": "What is 2 + 3 + 4?"}, "one step"),
        ({"question": "(3+4) (3+4)"}, "one step"),
        ({"instruction": "Take 9 from 6.", "input": "9 - 6"}, "one step"),
        ({"messages": [ASKED, REPLY, ASKED, REPLY]}, "conversations"),
    ],
)
def test_a_coincidence_is_no_calculation(row, reason):
    problems, (remark,) = read_sums(json.dumps([{"a": 1, "b": 1}, row]))
    assert (problems, reason in remark) == ([Problem(1, 1)], True)


def test_a_column_c_is_the_answer_where_one_operation_explains_most_rows():
    problems, (remark,) = read("a,b,c\n2,2,4\n3,4,12\n5,5,26\n")
    assert (problems, "does not follow" in remark) == ([Problem(2, 2, "mul"), Problem(3, 4, "mul")], True)
    assert [p.op for p in read("a,op,b,c\n3,*,4,12\n3,+,4,7\n")[0]] == ["mul", "add"]


def test_sheets_are_splits_by_their_names_and_keep_long_numbers_as_text():
    content = workbook(
        notes=[["By me"]], Train=[["a", "b"], [str(10**20 + 1), 1]], dev=[["a", "b"], [3, 4], [1.204, 1]]
    )
    problems, remarks = read_sums(content)
    assert problems == [Problem(10**20 + 1, 1, "add", "train"), Problem(3, 4, "add", "val")]
    assert "have a fraction: sheet 'dev', line 3" in remarks[1]


@pytest.mark.parametrize(
    ("row", "problem", "template"),
    [
        (
            {"context": "Q: What is 98 plus 45?\nA:", "completion": " 143"},
            (98, 45, "add"),
            "Q: What is {a} plus {b}?\nA:",
        ),
        ({"question": "Subtract 5 from 1,200."}, (1200, 5, "sub"), "Subtract {b} from {a:,}."),
        ({"input": "What is the product of 6 and 7?"}, (6, 7, "mul"), "What is the product of {a} and {b}?"),
        (
            {"problem": "Ann ate 3 of 10 figs. How many are left?", "answer": "10-3=7\n#### 7"},
            (10, 3, "sub"),
            "Ann ate {b} of {a} figs. How many are left?",
        ),
        ({"prompt": "The difference between 4 and 9?"}, (9, 4, "sub"), "The difference between {b} and {a}?"),
        (
            {
                "Body": "Of 9 cats, 4 have 2 toys",
                "Question": "How many toys?",
                "Equation": "( 4.0 * 2.0 )",
                "Answer": 8.0,
            },
            (4, 2, "mul"),
            "Of 9 cats, {a} have {b} toys How many toys?",
        ),
        (
            {"sQuestion": "I had 5 and got 5.", "lEquations": ["X=5+5"], "lSolutions": ["10"]},
            (5, 5, "add"),
            "I had {a} and got {b}.",
        ),
        ({"a": 3, "b": 4, "question": "Add {a} to {b}: "}, (3, 4, "add"), "Add {a} to {b}: "),
    ],
)
def test_a_question_keeps_its_wording_and_its_operands_are_found_in_it(row, problem, template):
    (found,), remarks = read(json.dumps(row))
    assert (found, remarks) == (Problem(*problem, question=template), [])
    words = tiny.tokenizer()
    (prompt,) = Wording().prompts([found], words)
    assert words.decode(prompt.ids).startswith(question_of(found))
    assert [int(words.decode([prompt.ids[k] for k in own])) for own in map(prompt.tokens, "ab")] == list(problem[:2])
    printed = {"a": found.a, "b": found.b, "op": found.op, "question": question_of(found)}
    assert question_of(read(json.dumps(printed))[0][0]).strip() == question_of(found).strip()


def test_a_missing_operation_follows_the_answer_then_the_file_then_the_flag():
    assert [p.op for p in read("a,b,answer\n9,4,5\n5,0,5\n2,2,\n", default_op="mul")[0]] == ["sub", "sub", "mul"]


def test_splits_under_any_of_their_names():
    assert [p.split for p in read_sums("a,b,Split\n1,2,TEST\n1,3,dev\n1,4, train\n")[0]] == ["test", "val", "train"]
    assert [p.split for p in read(json.dumps({"validation": ROWS[:1], "test": ROWS[1:]}))[0]] == ["val", "test", "test"]


@pytest.mark.parametrize(
    "save",
    [
        "a,b\n{},1".format,
        '{{"a": {}, "b": 1}}'.format,
        "{} + 1".format,
        lambda a: parquet({"a": [Decimal(a)], "b": [1]}),
    ],
)
def test_long_integers_stay_exact(save):
    assert read_sums(save(10**37 + 1))[0] == [Problem(10**37 + 1, 1)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("12 / 4", "are divisions"),
        ("1 + 2 + 3", "more than one step"),
        ("(1 + 2) * 3 = 9", "more than one step"),
        ("What is 2 + 3, doubled 4 times?", "more than one step"),
        ("1.5 + 2", "a fraction"),
        *((text, "more to them") for text in ("10² + 1", "(1 + 2)^x", "x + 5 = 12?", "-(3 + 4)", "sqrt(16) + 9")),
        *((f"What is {text}?", "more to them") for text in ("17 mod 5", "2 million plus 3", "negative 5 plus 3")),
        ("What is 2 + 3 + four?", "more to them"),
        ("12 \\div 4", "are divisions"),
        ("2 + 3 = 7", "does not follow"),
        ("Week 3 of 2024", "name no operation"),
        *((text, "more to them") for text in ("3C+41", "41+3C", "B7 - 12", "101₂ + 11₂", "12 + 30ff")),
        *((f"Al has 12 figs and eats half. How many stay?{end}6", "fewer than two") for end in (" #### ", " ", " A: ")),
        ("What is the gap between 4 and 9?", "need --op"),
        ("Hello", "fewer than two numbers"),
        ("I have 1, 2 and 3 figs. How many?", "more than two numbers"),
    ],
)
def test_what_is_no_problem_is_counted_and_shown(line, reason):
    problems, (remark,) = read(f"1 + 1\n{line}\n{line}\n{line}\n")
    assert problems == [Problem(1, 1)]
    assert remark.startswith("Skipped 3 of 4 rows")
    assert reason in remark
    assert f"line 2 ({line!r})" in remark


@pytest.mark.parametrize("content", ["a,b\n9,4\n", "a,b,answer\n9,0,9\n", "question\nAl has 9 figs, Bo 4. The gap?"])
def test_a_row_whose_operation_nothing_fixes_needs_op(content):
    with pytest.raises(NumleverError, match="holds no problems.*need --op"):
        read(content)
    assert [(problem.a, problem.op) for problem in numlever.data("file.dat", op="sub")] == [(9, "sub")]


def test_an_answer_that_fits_two_of_a_files_operations_fixes_neither():
    problems, (remark,) = read("a,b,answer\n1,2,3\n4,5,9\n3,4,12\n2,2,4\n")
    assert (len(problems), "fits several" in remark) == (3, True)


@pytest.mark.parametrize("form", ["{}\n{}\n", "{}\nAnswer: {}\n\n", "{} #### {}\n", "{}\n#### {}\n"])
def test_an_answer_may_follow_its_question(form):
    rows = [("How far is 4 from 11?", 7), ("Join 6 and 8.", 14), ("3 - 9 =", -6), ("2 + 2 =", 5)]
    problems, (remark,) = read("".join(form.format(*row) for row in rows))
    assert problems == [
        Problem(11, 4, "sub", question="How far is {b} from {a}?"),
        Problem(6, 8, question="Join {a} and {b}."),
        Problem(3, 9, "sub"),
    ]
    assert "does not follow" in remark


def test_numbers_that_count_the_questions_are_no_answers():
    assert read("1.\n5 + 6\n2.\n7 + 8\n")[0] == [Problem(5, 6), Problem(7, 8)]


@pytest.mark.parametrize("column", ["original_text", "story"])
def test_a_question_is_kept_whatever_its_column_is_called(column):
    row = {column: "Bo has 8 pens and loses 3. How many stay?", "equation": "x=8-3", "ans": 5, "by": "one of us"}
    wanted = Problem(8, 3, "sub", question="Bo has {a} pens and loses {b}. How many stay?")
    for content in (json.dumps([row]), pd.DataFrame([row]).to_csv(), parquet(pd.DataFrame([row]))):
        assert read(content) == ([wanted], [])


def test_a_text_that_is_left_out_is_reported():
    problems, (remark,) = read(json.dumps([{"equation": "8-3", "thoughts": "We take 3 from 8 and get 5."}]))
    assert (problems, "column of an unknown name" in remark) == ([Problem(8, 3, "sub")], True)


def test_unknown_columns_are_listed():
    with pytest.raises(NumleverError, match="no column that gives a problem.*columns: clean, clean_result"):
        read(json.dumps([{"clean": "5 + 6 = ", "clean_result": 11}]))


def test_a_row_with_a_lone_surrogate_is_skipped():
    problems, (remark,) = read(json.dumps(["1 + 1", "What is 2 + 3? \ud83d"]))
    assert (problems, b"lone surrogate" in remark.encode()) == ([Problem(1, 1)], True)


@pytest.mark.parametrize(
    ("content", "found"),
    [
        ("a,b,answer,text\n12,30,42,12 + 30 = 42", [Problem(12, 30)]),
        ("a,b,text\n12,30,What is 12 plus 30? Answer: 42", [Problem(12, 30, question="What is {a} plus {b}? Answer:")]),
        ("a,b,equation\n5,2,5-2", [Problem(5, 2, "sub")]),
        ("question,a,b\nWhat is {a} minus {b}?,5,2", [Problem(5, 2, "sub", question="What is {a} minus {b}?")]),
        (
            "context,question,answer\nOf 5 figs 2 go.,How many stay?,3",
            [Problem(5, 2, "sub", question="Of {a} figs {b} go. How many stay?")],
        ),
        ('a,b\n"1,000",5\n"3,5",2', [Problem(1000, 5)]),
        ("id,a,b\n#1,1,2", [Problem(1, 2)]),
        (
            '{"train": [{"a": 1, "b": 2}], "test": {"a": [3], "b": [4]}}',
            [Problem(1, 2, "add", "train"), Problem(3, 4, "add", "test")],
        ),
    ],
)
def test_every_part_of_a_row_counts_and_no_answer_enters_a_prompt(content, found):
    assert read_sums(content)[0] == found


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        ("a,b,question\n1,1,\n2,5,What is 5 minus 2?", "another order"),
        ("a,b,op,question\n1,1\n12,4,add,What is 12 divided by 4?", "divisions"),
        ("question,equation\n,1+1\nWhat is 5 minus 2?,5+2", "two different operations"),
        ("12 + 30 =\nProblem\n1 + 1 =", "above the header"),
        ('1 + 1 =\n{"a": 3, "b": 4}', "JSON among plain text"),
    ],
)
def test_contradictions_and_guesses_are_reported(content, remark):
    (problem,), (said,) = read_sums(content)
    assert (problem.a, problem.b, remark in said) == (1, 1, True)


def test_skipped_rows_reach_the_caller_and_the_report(on_adder):
    read("a,b,answer\n12,30,42\n1,204,30,1234\n12,,42\nx,1,2\n")
    with pytest.warns(UserWarning, match="Skipped 1 of 4") as caught:
        assert numlever.data("file.dat") == [Problem(12, 30)]
    assert len(caught) == 3
    assert "more cells than the header" in on_adder("eval", "file.dat").report.read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n9.00720E+16,1\n", r"line 3: 9.00720E\+16 has been through a spreadsheet"),
        ('{"a": 9007199254740992.0, "b": 1}', "row 1: .* rounds away digits"),
        (parquet({"a": [2.0**53], "b": [1]}), "row 1: .* rounds away digits"),
        (parquet({"a": pa.array([2.0**24], pa.float32()), "b": [1]}), "rounds from 16,777,216"),
        ("a;b\n1.204;30\n", "line 2: 1.204 could be 1204"),
        ("a,b\n1.2345678901234568e+16,1", "rounds away digits"),
        ("a,b\n1,2\nb,a\n3,4", "lines 1 and 3 are different headers"),
        ("a,A,b\n1,2,3\n", "two columns are named"),
        ("a,b,split\n1,2,tset\n", "line 2: .*Did you mean 'test'"),
        ('a,b\n1,2\n"3,4\n5,6\n7,8\n', "line 3 has a quote that is never closed"),
        (LINES[:-5], "line 3 is not valid JSON"),
        (json.dumps({"easy": ROWS, "hard": ROWS}), "several lists"),
        (parquet(pd.DataFrame(ROWS))[:-9], "damaged Parquet"),
        (parquet({"left_side": [1]}), "its columns are left_side"),
        (SAVED["gzip"][:-9], "damaged compressed file"),
        (workbook(sums=[*CELLS, *[[]] * 5000, {"XFD": "stray"}]), "cells, the limit"),
        (zipped(CSV, CSV), "Multiple files"),
        (SAVED["workbook"][:-9], "damaged workbook"),
        (workbook(sums=[["a", "b"], [10**15 + 1, 1]]), "line 2: .* rounds away digits"),
        ('a,b,note\n1,2,"x\n3,4,y\n5,6,"z\n', "line 2 has a quote that is never closed"),
        *(
            (table, "could be the answer or a third operand")
            for table in ("a,b,c\n2,3,6\n2,3,5", "x,y,z\n1,2,3\n4,5,6", "1,2,3\n4,5,6", "a,b,c,sum\n1,2,0,3\n1,2,3,6")
        ),
        ("a,b,answer\n4,2,2\n9,3,3\n8,2,4\n6,3,2\n6,2,3", "holds no problems.*by chance"),
        (b"\x81\x8d\x00\x01\x02", "not text"),
        ("7 − 3 …".encode("utf-16-be"), "--encoding, such as .*utf-16-le"),
        ("", "holds no problems"),
        ("p,q\n1,2\n", "holds no problems.*columns named a and b"),
        (f"a,b\n{'9' * 1001},1\n", "more than 1,000 digits"),
        ('{"a": 1e999999999, "b": 1}', "rounds away digits"),
        ("[" * 10**6, "nested more than 50"),
        ("question\n" + "1 + 1 " * 2000, "more than 10,000 characters"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_unsafe_or_ambiguous_is_refused_with_its_cause(content, cause):
    with pytest.raises(NumleverError, match=cause):
        read(content)


@pytest.mark.parametrize("way", ["csv", "json lines", "json", "parquet", "typed", "workbook", "gzip"])
@pytest.mark.parametrize(("limit", "value"), [("ROWS", 2), ("FILE_BYTES", 20)])
def test_limits_on_size(monkeypatch, way, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(NumleverError, match="limit"):
        read(SAVED[way])


def test_a_compressed_file_is_unpacked_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    with pytest.raises(NumleverError, match="unpacks past the limit"):
        read(gzip.compress(b"\n" * 10_000))


def test_a_small_parquet_file_that_unpacks_to_gigabytes_is_refused():
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000), pa.array(["1 + 1 " * 100_000]))
    with pytest.raises(NumleverError, match="unpacks past the limit"):
        read(parquet({"question": column}))


@given(
    st.lists(
        st.builds(
            Problem,
            st.integers(-(10**40), 10**40),
            st.integers(-(10**6), 10**6),
            st.sampled_from(["add", "sub", "mul"]),
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([";", "\t", "|"]),
    st.sampled_from(["{}", "{:,}", "{:_}", " {} "]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_problems_come_back_as_they_were_written(tmp_path_factory, problems, delimiter, style, encoding):
    path = tmp_path_factory.getbasetemp() / "written"
    rows = [("a", "op", "b"), *((style.format(p.a), p.op, style.format(p.b)) for p in problems)]
    path.write_bytes("\r\n".join(map(delimiter.join, rows)).encode(encoding))
    assert read_problems(path) == (problems, [])
    assert [problem_in(f"{p} = {p.answer}") for p in problems] == problems


PIECES = st.sampled_from(
    [*'{}[]",;\n\r\t=+-.eE 0019', "{a}", "{b}", "PAR1", "−", "²", "٣", "\0", "null", "question", "one "]
)


@given(st.sampled_from(list(SAVED)), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), PIECES), max_size=4))
def test_a_damaged_file_gives_problems_or_one_clear_error(tmp_path_factory, way, damage):
    content, path = SAVED[way], tmp_path_factory.getbasetemp() / "damaged"
    content = content if isinstance(content, bytes) else content.encode()
    for place, cut, piece in damage:
        content = content[: place % len(content)] + piece.encode() + content[place % len(content) + cut :]
    path.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            problems = numlever.data(path)
    except NumleverError as error:
        assert "damaged" in str(error)  # it names the file
    else:
        assert all(type(p.a) is type(p.b) is int and question_of(p) != "" for p in problems)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("digit = 4", "Unknown key 'digit'. Did you mean 'digits'"),
        ("digits = ", "Write it as TOML"),
        ("n = 0", "1 or more"),
        ("[probe]\nn = 3", "Unknown key 'probe'"),
        ("n = [[1]]", "nested"),
        ("n = " + "[" * 5000, "nested too deeply"),
        ("trust-remote-code = true", "cannot be set in a file"),
        ('ray = "head:6379"', "cannot be set in a file"),
        ('model = "x"\nmodels = ["y"]', "Leave one out"),
        ('revision = "x"\nrevisions = ["y"]', "Leave one out"),
        ('models = "x"', "Give a list"),
        ("models = []", r"models is \[\]. Give a list"),
        ('revisions = ["main", 2]', "revisions is .* Give a list"),
        ("model = 7", "model is 7. Give a text"),
        ('out = ["x"]', "out is .* Give a text"),
        ("template = {a = 1}", "template is nested"),
        ("layers = [{a = 1}]", "layers is nested"),
        ('task = "mine.py:Task"', "runs code, so pass --task yourself"),
        ('n = 0\ndigit = 4\ntask = ["mine.py:Task"]', "runs code, so pass --task yourself"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_a_study_file_is_named(text, cause):
    Path("study.toml").write_text(text)
    with pytest.raises(NumleverError, match=f"study.toml: .*{cause}"):
        read_study_file("study.toml", "study")


def test_a_number_in_several_words_is_one_operand():
    (problem,), _ = read("What is a hundred and five plus two?\n")
    assert (problem.a, problem.b, problem.op) == (105, 2, "add")
