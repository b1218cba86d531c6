"""The built-in stories, the readers of word problems, and a solution as a causal model. No model runs here."""

import json
import re
from fractions import Fraction
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numlever import NumleverError
from numlever.experiments.reasoning.problems.answers import final_answer
from numlever.experiments.reasoning.problems.files import word_problem_source
from numlever.experiments.reasoning.problems.stories import draw_stories
from numlever.experiments.reasoning.problems.word_problem import WordProblem
from numlever.experiments.reasoning.settings import ReasoningSettings
from numlever.experiments.reasoning.working import Use, Working

QUESTION = "A hen lays 16 eggs. Mia eats 7 and sells the rest for $2 each. What does she earn?"
SOLUTION = "She sells 16 - 7 = 9 eggs.\nShe earns 9 * 2 = $18."
MARKED = "She sells 16 - 7 = <<16-7=9>>9 eggs.\nShe earns 9 * 2 = $<<9*2=18>>18.\n#### 18"


@settings(max_examples=40)
@given(st.integers(1, 25), st.integers(1, 12), st.integers(0, 1000))
def test_a_story_asks_for_what_its_solution_calculates(steps, digits, seed):
    (story,) = draw_stories(1, [steps], [digits], seed)
    value, *later_numbers = map(int, re.findall(r"\d+", story.question))
    calculations = re.findall(r"(\d+) ([-+*/]) (\d+) = (\d+)", story.solutions[0])
    assert len(str(value)) == digits and len(calculations) == steps
    for (left, sign, right, result), asked in zip(calculations, later_numbers, strict=True):
        assert (int(left), int(right)) == (value, asked)
        value = {"+": value + asked, "-": value - asked, "*": value * asked, "/": Fraction(value, asked)}[sign]
        assert value == int(result) > 0
    assert story.answer == value == final_answer(story.solutions[0], story.question)


def test_stories_vary_and_each_step_uses_the_one_before():
    stories = draw_stories(60, [2, 4], [2], seed=0)
    assert stories[:10] == draw_stories(10, [2, 4], [2], seed=0) != draw_stories(10, [2, 4], [2], seed=1)
    assert len({re.sub(r"\d+|[A-Z]\w+", "", story.question) for story in stories}) == 60
    workings = [Working(story.question, story.solutions[0], story.answer) for story in stories]
    assert {step.operator for working in workings for step in working.steps} == {"add", "sub", "mul", "div"}
    for working in workings:
        assert working.uses == [Use(index, index + 1, 0) for index in range(len(working.steps) - 1)]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (SOLUTION, 18),
        (f"{SOLUTION}\nThe answer is 17.", 17),
        (f"{SOLUTION}\n#### 1,800", 1800),
        (r"So she earns \(\boxed{18.5}\) dollars from 16 eggs.", 18.5),
        (f"{SOLUTION}\nTherefore, Mia earns $18 from her 16 eggs, in 3 days.", 18),
        ("She earns 19 dollars from the 16 eggs.", 19),
        ("The answer is 9. No: 9 * 2 = 18", 18),
        ("That is 20 - 8 = 12 steps.", 12),
        ("It is 3 - 8 = -5 degrees, or so.", -5),
        (f"{SOLUTION}\nQuestion: What is 3 + 4 = 7?", 18),
        ("She has 16 - 7 = 9 eggs, so she earns $18.", 18),
        ("She needs 100 / 30 = 3.33, or 4 boxes.", None),
        ("She earns 9 * 2 = $18 for her 9 eggs of 16.", 18),
        (f"{SOLUTION} The answer is \\boxed{{18}}.\nCheck: 18 / 2 = 9.", 18),
        (f"The answer is 18.\n{SOLUTION}", 18),
        (f"The answer is 20.\n{SOLUTION}", None),
        ("Answer: 16 eggs less 7 are 9, and 9 * 2 = 18.", 18),
        ("**Answer:** 7 eggs cost $14.", None),
        ("Therefore, each of the 7 friends gets 3/4 of an egg.", None),
        ("The answer is 400 000.", None),
        ("She earns 9 * 2 = $18 altogether in 1 day.", None),
        (f"The answer is 20. Let me check: {SOLUTION}", None),
        ("The answer is 18. Check: 18 / 2 = 9, as it should be.", 18),
        ("Adding 16 + 2 gives 18.", 18),
        ("She earns 18 or 19 dollars.", None),
        ("She earns 9 * 2 =", None),
        ("I do not know.", None),
    ],
)
def test_a_solutions_answer_is_read_or_left_open(text, answer):
    assert final_answer(text, QUESTION) == answer


def test_a_changed_result_runs_through_the_steps_that_use_it():
    text = "16 - 7 = 9 eggs. So 9 are left. 9 * 2 = 18 and 30 / 5 = 6, so 18 + 6 + 9 = 33."
    working = Working(QUESTION, text, 33)
    assert working.uses == [Use(0, 1, 0), Use(1, 3, 0), Use(2, 3, 1), Use(0, 3, 2)]
    assert list(working.changeable_steps()) == [0, 1, 2]
    assert working.results_if(0, Fraction(4)) == {0: 4, 1: 8, 3: 18}
    assert [number.text for number in working.unused_operands(0)] == ["7", "16"]


@pytest.mark.parametrize(
    ("question", "text", "answer"),
    [
        ("Of 16 eggs, 7 go. Each earns $9.", "16 - 7 = 9. Then 9 * 9 = 81.", 81),
        ("Of 16 eggs, 14 go. It is twice 5.", "16 - 14 = 2. Then 5 * 2 = 10.", 10),
        (QUESTION, "16 - 7 = 9 and 4 + 5 = 9. Then 9 * 2 = 18.", 18),
        (QUESTION, "A box holds 9. 16 - 7 = 9. Then 9 * 2 = 18.", 18),
        (QUESTION, "16 - 7 = 9. Then 9 * 2 = 19.", 19),
        (QUESTION, "16 - 7 = 9. Then 9 / 7 = 1.29.", 1.29),
        (QUESTION, "16 - 7 = 9. Then 9 * 2 = 18. And 16 * 2 = 32.", 32),
    ],
    ids=["question", "implied", "two results", "stood before", "wrong step", "rounded", "dead end"],
)
def test_no_result_is_changed_where_its_effect_is_in_doubt(question, text, answer):
    working = Working(question, text, answer)
    assert len(working.steps) > 1 and list(working.changeable_steps()) == []


def test_a_step_that_the_token_limit_cut_is_not_called_wrong():
    assert Working(QUESTION, "16 - 7 = 9. 9 * 2 = 1", None).first_wrong_step == 1
    assert [step.correct for step in Working(QUESTION, "16 - 7 = 9. 9 * 2 = 1", None, ended=False).steps] == [True]


def read(rows, name="problems.jsonl", **options):
    if name.endswith(".jsonl"):
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    elif name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(name, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    else:
        pd.DataFrame(rows).to_parquet(name)
    source, remarks = word_problem_source(ReasoningSettings.of({"data": name, **options}), None)
    return source.given, " ".join(remarks)


@pytest.mark.parametrize("name", ["problems.jsonl", "problems.csv", "problems.parquet"])
def test_a_file_like_gsm8ks_gives_its_solution_without_the_marks(name):
    problems, remarks = read([{"question": QUESTION, "answer": MARKED}] * 2, name, solutions="given")
    assert problems == [WordProblem(QUESTION, 18, (f"{SOLUTION}\n#### 18",))]
    assert "Skipped 1 of 2 rows" in remarks and "repeat an earlier row" in remarks


def test_a_file_like_svamps_has_answers_and_no_solutions():
    rows = [{"Body": "Ben has 7 pies.", "Question": "What is half?", "Equation": "( 7.0 / 2.0 )", "Answer": 3.5}]
    assert read([*rows, rows[0] | {"Body": "Ben has 9.", "Answer": "4 or 5"}])[0] == [
        WordProblem("Ben has 7 pies. What is half?", 3.5)
    ]
    with pytest.raises(NumleverError, match="have no worked solution.*leave out --solutions given"):
        read(rows, solutions="given")


def test_a_chat_logs_reply_is_not_taken_for_right_where_it_is_the_one_studied():
    def chat(reply):
        return {"messages": [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": reply}]}

    other = "She earns 16 * 2 = 32."
    assert read([chat(SOLUTION), chat(other)], solutions="given")[0] == [WordProblem(QUESTION, None, (SOLUTION, other))]
    assert read([chat(other) | {"answer": 18}], solutions="given")[0] == [WordProblem(QUESTION, 18, (other,))]
    assert read([chat(SOLUTION), chat(other)])[0][0].answer is None
    declaring = [f"{other}\n#### 32", f"{SOLUTION}\n#### 18\nThe answer is: 18"]
    for rows in (map(chat, declaring), ({"question": QUESTION, "response": reply} for reply in declaring)):
        assert read(list(rows), solutions="given")[0] == [WordProblem(QUESTION, None, tuple(declaring))]
    assert read([{"question": QUESTION, "answer": declaring[1]}])[0][0].answer == 18
    (problem,), remarks = read([chat(SOLUTION)])
    assert problem.answer == 18 and "that of their solution counts as right" in remarks


@pytest.mark.parametrize(
    ("solution", "answer"),
    [
        ("So, Tim will need 1 1/3 lemons for 4 gallons.", None),
        ("The answer is 2½.", None),
        ("It takes 300 - 80 = 3 minutes and 40 seconds.", None),
        ("They raised 2 * 0.75 = $1.5 million.", None),
        ("He needs 1 1/2 * 4 = 6 cups.", 6),
        ("She runs for 1 hour and 30 minutes.\nThe answer is 90.", 90),
    ],
)
def test_the_first_part_of_a_quantity_is_not_taken_for_the_answer(solution, answer):
    assert final_answer(solution) == answer
