"""Which donors a circuit's pairs get, and why a problem gets none."""

import pickle
from dataclasses import replace

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from numlever import Task
from numlever.methods.circuits.counterfactuals import DonorSearch, Dropped
from numlever.methods.counterfactual_pairs import CounterfactualPair
from numlever.methods.dataset import Dataset
from numlever.tasks import Wording
from numlever.tasks.donors import donors_for

MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September", "October"]
NAMES = ["Amy", "Mary", "Jonathan", "Mary Ann"]
NEXT_MONTH = Task(
    "months",
    "{name} {number} in {month} then ",
    {"name": NAMES, "number": [7, 42, 365], "month": MONTHS[:-1]},
    answer=lambda month: MONTHS[MONTHS.index(month) + 1],
)


def outcomes(task, variable="answer"):
    """Returns the dataset, and each problem's pair or the cause of its lack, with a token for each word."""
    words = ["?", "in", "then", "Ann", "7", "42", "365", *MONTHS, *NAMES]
    inner = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    problems = task.draw({"train": 16, "test": 6})
    data = Dataset(task, problems, Wording(), PreTrainedTokenizerFast(tokenizer_object=inner))
    search = DonorSearch(data, 0)
    return data, [search.pair(row, [variable], row) for row in range(len(problems))]


def test_donors_need_as_many_tokens_and_not_as_many_letters():
    _, pairs = outcomes(NEXT_MONTH)
    assert all(isinstance(pair, CounterfactualPair) for pair in pairs)
    assert sum(len(pair.problem.month) != len(pair.donor.month) for pair in pairs) > 9
    assert len({pair.contrast for pair in pairs}) > 9


def test_an_integers_donor_may_have_other_digits_in_as_many_tokens():
    task = replace(NEXT_MONTH, answer=lambda number: number)
    data, pairs = outcomes(task)
    assert all(isinstance(pair, CounterfactualPair) and pair.donor.number != pair.problem.number for pair in pairs)
    assert all(map(donors_for(task, data.problems, None, 0, data.ask), range(len(data))))


@pytest.mark.parametrize(
    "changes",
    [
        {"template": "{name} {number} in {shown} then ", "variables": {"shown": lambda month: month}},
        {"where": lambda number, month: MONTHS.index(month) == [7, 42, 365].index(number)},
    ],
    ids=["an input that shows through a variable", "inputs that cannot change alone"],
)
def test_every_input_can_be_changed(changes):
    inputs = NEXT_MONTH.inputs | {"name": [f"{first} {second}" for first in MONTHS for second in MONTHS]}
    _, pairs = outcomes(replace(NEXT_MONTH, **changes | {"inputs": inputs}))
    assert all(isinstance(pair, CounterfactualPair) and pair.donor.month != pair.problem.month for pair in pairs)


def test_no_test_problem_is_a_donor_in_training():
    task = replace(NEXT_MONTH, inputs=NEXT_MONTH.inputs | {"number": [7], "name": NAMES[:3]})
    problems = [task.problem(name="Amy", number=7, month=month) for month in MONTHS[:-1]]
    problems = [problem.in_split("train" if row < 2 else "test") for row, problem in enumerate(problems)]
    data = outcomes(NEXT_MONTH)[0]
    search = DonorSearch(replace(data, task=task, problems=problems), 0)
    assert [search.pair(row, ["answer"], row).donor.month for row in range(2)] == ["February", "January"]


def test_a_tasks_donor_is_the_only_one_and_each_drop_has_its_cause():
    renamed = replace(NEXT_MONTH, donor=lambda: {"name": "Mary"})
    scored = replace(renamed, metric=lambda logits: logits[0])
    for task, usable in ((renamed, Dropped.SAME_ANSWER), (scored, "Mary")):
        data, pairs = outcomes(task)
        expected = {"Amy": usable, "Jonathan": usable, "Mary": Dropped.SAME_PROMPT, "Mary Ann": Dropped.OTHER_TOKENS}
        got = [pair.donor.name if isinstance(pair, CounterfactualPair) else pair for pair in pairs]
        assert got == [expected[problem.name] for problem in data.problems]
    with_variable = replace(scored, variables={"place": lambda month: MONTHS.index(month)})
    assert set(outcomes(with_variable, "place")[1]) == {Dropped.SAME_VALUE}


PRICES = Task(
    "prices",
    "{a}+{b}=",
    {"a": range(10, 100), "b": range(10, 100)},
    variables={"carry": lambda a, b: int(a % 10 + b % 10 > 9)},
    answer=lambda a, b, carry: 10 * (a // 10 + b // 10 + carry) + (a + b) % 10,
)


def pairs_of(task, variable, words, wording):
    data = Dataset(task, task.draw({"train": 40, "test": 40}), wording, words)
    search = DonorSearch(data, 0)
    return data, [search.pair(row, [variable], row) for row in range(len(data))]


def test_a_carry_of_a_users_task_gets_donors_that_differ_in_the_units_alone(words):
    data, pairs = pairs_of(PRICES, "carry", words, Wording())
    for problem, pair in zip(data.problems, pairs, strict=True):
        if problem.split == "test" and problem.a % 10 + problem.b % 10 != 9:  # Nineteen is no sum of two digits.
            assert (pair.donor.a // 10, pair.donor.b // 10) == (problem.a // 10, problem.b // 10)
            assert abs(pair.donor.answer - problem.answer) == 10


def test_a_donor_that_is_another_problem_comes_from_the_same_split(words):
    inputs = dict.fromkeys("abc", range(100, 1000))
    tied = Task("tied", "{a}{b}{c}=", inputs, answer=lambda a: a, where=lambda a, b, c: a == b == c)
    problems = [tied.problem(a=a, b=a, c=a).in_split("train" if a % 2 else "test") for a in range(100, 130)]
    search = DonorSearch(Dataset(tied, problems, Wording(), words), 0)
    assert all(search.pair(row, ["answer"], 0).donor.a % 2 == problem.a % 2 for row, problem in enumerate(problems))


def test_a_solved_example_gives_no_pair_as_its_prompt_shows_another(words):
    data, pairs = pairs_of(PRICES, "carry", words, Wording(shots=2))
    assert {pairs[row] for row in data.rows("train", 2)} - {Dropped.NO_DONOR} == {Dropped.IS_EXAMPLE}
    kept = [pair for pair in pairs if isinstance(pair, CounterfactualPair)]
    openings = {side.ids[: side.first_input] for pair in kept for side in (pair.prompt, pair.donor_prompt)}
    assert len(kept) > 50 and len(openings) == 1


def test_a_pair_goes_to_a_worker_without_the_users_task(words):
    pair = next(pair for pair in pairs_of(PRICES, "carry", words, Wording())[1] if isinstance(pair, CounterfactualPair))
    assert pickle.loads(pickle.dumps(pair)) == replace(pair, problem=None, donor=None)
