import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numlever
from numlever import NumleverError, Problem
from numlever.tasks import parse_answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("1,234", 1234),
        ("−17", -17),
        (" -17.\n", -17),
        ("29.00", 29),
        ("72, so", 72),
        ("12 + 5 = 17", 17),
        ("12-5=7", 7),
        ("The sum of 3 and 4 is 7.", 7),
        ("The sum of 3 and 4 is -7.", -7),
        ("17\nQ: 3+4", 17),
        ("\n\n17\n", 17),
        ("17. The sum of 3 and 4 is 7.", 17),
        ("17 is the sum of 12 and 5", 17),
        ("$1,000,000.", 1_000_000),
        ("0", 0),
        ("80235, which is 5 digits long", 80235),
        ("17 (the carry is 1)", 17),
        ("12 + 5 = 17, and 17 - 5 = 12", 17),
        ("12 + 5 = 10 + 7 = 17", 17),
        ("Adding 12 to 5 yields 17", 17),
        ("3 and 4 is 7", 7),
        ("Sure! It's **17**.", 17),
        ("–17", -17),
        ("-$17", -17),
        ("To subtract 20 from 50, first look", None),
        ("Step 1: add the units", None),
        ("1. Add the units", None),
        ("12 +\n", None),
        ("9" * 40, 10**40 - 1),
        ("", None),
        ("no idea\n", None),
        ("29.5", None),
        (".5", None),
        ("1/2", None),
        ("1.2e5", None),
        ("1e5", None),
        ("12,34", None),
        ("1,2345", None),
        ("1,234,56", None),
        ("123 456", None),
        ("12 + 5", None),
        ("12 + 5 =\n", None),
        ("12 + 5 = 10 + 7", None),
        ("The sum of 3 and 4 is\n", None),
    ],
)
def test_answers_are_read_whole_or_not_at_all(text, answer):
    assert parse_answer(text, rule="first") == answer


@pytest.mark.parametrize(("text", "answer"), [("802", None), ("12 + 5 = 1", None), ("29.", None), ("17. And so", 17)])
def test_an_answer_that_the_token_limit_cut_off_is_unparsed(text, answer):
    assert parse_answer(text, ended=False, rule="first") == answer


@given(st.integers(), st.sampled_from(["{}", " {}\n", "{:,}.", "1 + 2 = {}\nQ: 5", "The answer is {}."]))
def test_any_integer_is_read_back(value, form):
    assert parse_answer(form.format(value)) == value


@given(st.text("0123456789,.-−+= \nise", max_size=20))
def test_an_answer_is_always_made_of_digits_from_the_text(text):
    value = parse_answer(text)
    assert value is None or str(abs(value)) in text.replace(",", "")


@given(st.integers(0, 10**12), st.integers(0, 10**12), st.sampled_from(["add", "sub"]))
def test_carries_give_the_answer_column_by_column(x, y, op):
    problem, sign = Problem(max(x, y), min(x, y), op), 1 if op == "add" else -1
    digits = [
        (problem.a // 10**c % 10 + sign * (problem.b // 10**c % 10 + carry)) % 10
        for c, carry in enumerate(problem.carries)
    ]
    assert int("".join(map(str, reversed(digits)))) == problem.answer


def test_numpy_operands_do_not_overflow():
    assert Problem(np.int64(10**18), np.int64(10**18), "mul").answer == 10**36


def test_the_papers_problems():
    problems = numlever.data(size="full")
    assert Counter((p.digits, p.split) for p in problems) == {
        (digits, split): count
        for digits in range(2, 11)
        for split, count in (("train", 800), ("val", 100), ("test", 100))
    }
    assert len({(p.a, p.b) for p in problems}) == 9000
    assert all(len(str(p.a)) == len(str(p.b)) for p in problems)
    assert problems == numlever.data(size="full") != numlever.data(size="full", seed=1)
    assert all(p.a > p.b for p in numlever.data(op="sub", digits="2-4", n=900))


def test_a_default_run_tests_on_200_rows():
    assert sum(p.split == "test" for p in numlever.data()) == 200


@pytest.mark.parametrize("n", [1, 7, 55, 81])
def test_n_is_the_number_of_problems_in_all(n):
    assert len(numlever.data(digits=1, n=n)) == len(numlever.data(digits="2-6", n=n)) == n


def test_no_seed_size_or_order_of_operands_moves_a_problem_to_another_split():
    splits = {}
    for seed, n in ((0, 3000), (1, 500), (2, 8100)):
        for p in numlever.data(digits=2, n=n, seed=seed):
            assert splits.setdefault(frozenset((p.a, p.b)), p.split) == p.split
    shares = Counter(splits.values())
    assert 0.08 < shares["test"] / len(splits) < 0.12
    assert 0.08 < shares["val"] / len(splits) < 0.12


def test_the_split_by_value_keeps_test_values_out_of_training():
    def overlap(**settings):
        problems = numlever.data(digits=2, n=1000, **settings)
        return {p.a for p in problems if p.split == "test"} & {p.a for p in problems if p.split == "train"}

    assert overlap()
    assert not overlap(split_by="a")


def write(tmp_path, *rows):
    path = tmp_path / "problems.jsonl"
    path.write_text("\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows))
    return path


def test_files_in_the_papers_layout(tmp_path):
    path = write(
        tmp_path,
        {"id": 0, "num_digits": 2, "a": 61, "b": 25, "golden": 86, "split": "val"},
        "",
        {"id": 1, "num_digits": 2, "a": 61, "b": 25, "golden": 36, "split": "test"},
        {"a": 10**30 + 1, "b": 2},
    )
    assert numlever.data(path, op="add") == [
        Problem(61, 25, "add", "val"),
        Problem(61, 25, "sub", "test"),
        Problem(10**30 + 1, 2),
    ]


def test_a_file_is_sampled_within_each_length_and_split(tmp_path):
    rows = [{"a": p.a, "b": p.b, "split": p.split} for p in numlever.data(digits="2-3", n=1000)]
    sample = numlever.data(write(tmp_path, *rows), op="add", n=100)
    assert sorted(Counter((p.digits, p.split) for p in sample).values()) == [5, 5, 5, 5, 40, 40]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"digits": 1, "n": 100}, "Only 81"),
        ({"digits": "5-2"}, "rising"),
        ({"n": 0}, "1 or more"),
        ({"digit": 3}, "Did you mean 'digits'"),
        ({"op": "plus"}, "add, sub, mul"),
    ],
)
def test_bad_settings_name_the_fix(settings, cause):
    with pytest.raises(NumleverError, match=cause):
        numlever.data(**settings)
