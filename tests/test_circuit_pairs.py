"""Which donors a circuit's pairs get, and why a problem gets none."""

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
    problems = task.draw({"train": 16, "test": 2})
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
