"""The built-in tasks of sequences and of sums in words."""

import calendar
import math
import re

import pytest
import torch

import numlever
from numlever.tasks import Wording, find_task
from numlever.tasks.donors import donors_for
from numlever.tasks.text.number_words import in_words, with_digits

WORDS = "one two three four five six seven eight nine ten eleven twelve"
SEQUENCES = {"next_numeral": list("123456789"), "next_word": WORDS.split(), "next_month": calendar.month_name[1:]}


def members_shown(task, problem):
    return re.findall(r"done in (\w+)\.", task.fill(task.template, problem)[0])


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_sequence_is_continued_by_its_next_member_and_its_donor_is_no_sequence(name):
    task = find_task(name)
    problems = numlever.data(task=name, n=100)
    donor_of = donors_for(task, problems, None, seed=0)
    sequence = SEQUENCES[name]
    for row, problem in enumerate(problems):
        first = sequence.index(members_shown(task, problem)[0])
        assert [*members_shown(task, problem), problem.written] == sequence[first : first + 5]
        places = [sequence.index(member) for member in members_shown(task, donor_of(row))]
        assert len(places) == 4 and all(places[index] + 1 != places[index + 1] for index in range(3))
    rule = task.rule(problems)
    assert rule.parse(f" {problems[0].written}.", True) == problems[0].answer
    assert rule.parse(" ...", True) is None


def test_the_score_of_a_sequence_is_the_next_member_against_the_last_shown(words):
    logits = torch.arange(len(words)) ** 2.0
    last, following = words.convert_tokens_to_ids(["4", "5"])
    score = find_task("next_numeral").metric(member4=4, answer=5, logits=logits, tokenizer=words)
    assert score == logits[following] - logits[last]
    assert math.isnan(find_task("next_word").metric(member4="four", answer="five", logits=logits, tokenizer=words))


def test_sums_in_words_are_right_and_no_sum_is_in_two_splits():
    task = find_task("sum_in_words")
    problems = numlever.data(task=task)
    split_by_operands = {}
    for problem in problems:
        a, b = map(int, re.findall(r"\d+", with_digits(task.fill(task.template, problem)[0]))[3:])
        assert with_digits(problem.answer) == str(a + b)
        assert split_by_operands.setdefault(frozenset((a, b)), problem.split) == problem.split
    assert sum(problem.split == "test" for problem in problems) >= 100
    assert task.rule(problems).parse(" sixty-eight. And", True) == "sixty-eight"
    assert all(with_digits(in_words(number)) == str(number) for number in range(1000))


@pytest.mark.download
@pytest.mark.parametrize("model", ["gpt2", "HuggingFaceTB/SmolLM2-360M"])
def test_all_prompts_of_a_task_have_one_layout_on_real_tokenizers(model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    for name in [*SEQUENCES, "sum_in_words"]:
        prompts = Wording().prompts(numlever.data(task=name, n=200), tokenizer)
        layouts = {(len(prompt), *(tokens[-1] for _, tokens in prompt.spans)) for prompt in prompts}
        assert len(layouts) == 1
