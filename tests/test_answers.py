"""What the two rules read from a text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_docs import snippets

from bench.answers import counts
from numlever import NumleverError, Problem, parse_answer
from numlever.tasks import AnswerRule
from numlever.tasks.answers.rule import has_ended

SUM, PRODUCT, BELOW_ZERO = Problem(56, 27), Problem(56, 27, "mul"), Problem(27, 56, "sub")
ON_ONE_LINE = [
    (PRODUCT, "56 multiplied by 27 equals 1512.", 1512),
    (PRODUCT, r"\(56 \cdot 27 = 1{,}512\)", 1512),
    (PRODUCT, r"$56 \times 27 = 1\,512$", 1512),
    (PRODUCT, "56 x 27 = 1\u202f512", 1512),
    (PRODUCT, "56乘以27等于1512。", 1512),
    (PRODUCT, r"$\boxed{\textbf{1,\!512}}$", 1512),
    (PRODUCT, "56 × 27 = 56 × 20 + 56 × 7 = 1120 + 392 = 1512", 1512),
    (PRODUCT, "56 × 20 = 1120, 56 × 7 = 392, and 1120 + 392 = 1512.", 1512),
    (PRODUCT, "56 groups of 27 make 1512.", 1512),
    (SUM, "__56__ + __27__ = __83__", 83),
    (SUM, "*56* + *27* = *83*", 83),
    (SUM, "€56 + €27 = €83", 83),
    (SUM, "５６＋２７＝８３", 83),
    (SUM, "56 increased by 27 is `83`.", 83),
    (SUM, "56 apples plus 27 apples is 83 apples.", 83),
    (SUM, "Answer: 56 apples and 27 apples make 83.", 83),
    (SUM, "56 más 27 es 83.", 83),
    (SUM, "Begin with 56. Add 27 to get 83.", 83),
    (SUM, "50 + 20 = 70, 6 + 7 = 13, and 70 + 13 = 83.", 83),
    (SUM, "56 + 27 = 56", 56),
    (SUM, "56", 56),
    (SUM, r"Therefore, 56+27=83, or \boxed{83}.", 83),
    (PRODUCT, r"56 × 27 = 1512 (or 1,512).", 1512),
    (SUM, r"Therefore, 56+27=83, or \boxed{84}.", None),
    (SUM, r"\boxed{8}\boxed{3}", 83),
    (SUM, "<think>6 + 7 = 13</think>83", 83),
    (SUM, "[THINK]It is 73.[/THINK]It is 83.", 83),
    (SUM, "<think>56 + 27 = 83", None),
    (SUM, "6 + 7 = 13", None),
    (SUM, "Let me add 56 and 27.", None),
    (SUM, "Start with 56.", None),
    (SUM, "a = 56", None),
    (SUM, "1) 6 + 7 = 13", None),
    (SUM, "The answer is 2 digits long.", None),
    (SUM, "56と27の和は83です。", 83),
    (SUM, "The answer is 83 or 84.", None),
    (SUM, "The answer is 83.5.", None),
    (SUM, r"The answer is \frac{166}{2}.", None),
    (SUM, r"8.3 \times 10^1", None),
    (BELOW_ZERO, "56 subtracted from 27 is negative 29.", -29),
    (BELOW_ZERO, "It is minus 29.", -29),
    (BELOW_ZERO, "27 − 56 = −**29**", -29),
    (BELOW_ZERO, r"$-\boxed{29}$", -29),
    (BELOW_ZERO, r"27 - 56 = -\$29", -29),
    (BELOW_ZERO, "27 - 56 = (-29)", -29),
    (BELOW_ZERO, "结果是负29。", -29),
]
WHOLE_REPLIES = [
    (SUM, "Ones: 6 + 7 = 13, write 3 and carry 1.\nTens: 5 + 2 + 1 = 8.\n\nSo, 56 + 27 = **83**.", 83),
    (SUM, "**83**\n\nAdd the ones: 6 + 7 = 13. Add the tens: 5 + 2 + 1 = 8.", 83),
    (SUM, "56 + 27 = 83\n\nHere is why:\n- 50 + 20 = 70\n- 6 + 7 = 13\n- 70 + 13 = 83", 83),
    (SUM, "1. **Ones:** 6 + 7 = 13\n2. **Tens:** 5 + 2 + 1 = 8\n\n**Final Answer:**\n\\[\n\\boxed{83}\n\\]", 83),
    (SUM, "### Step 1\n6 + 7 = 13\n### Step 2\n5 + 2 + 1 = 8\n### Result\nThe sum is 83.", 83),
    (SUM, "```\n  56\n+ 27\n----\n  83\n```", 83),
    (SUM, "\\[\n\\begin{array}{r}\n56 \\\\\n+27 \\\\\n\\hline\n83\n\\end{array}\n\\]", 83),
    (SUM, "\\begin{array}{r}\n\\boxed{1}\\phantom{0} \\\\\n56 \\\\\n+27 \\\\\n\\hline\n83\n\\end{array}", 83),
    (SUM, r"\begin{array}{r} \boxed{1} \\ 56 \\ +\, 27 \\ \hline 83 \end{array}", 83),
    (SUM, r"\begin{array}{r} \overset{\boxed{1}}{5}6 \\ +27 \\ \hline 83 \end{array}", 83),
    (SUM, " \\boxed{1}\n  56\n+ 27\n----\n  83", 83),
    (SUM, "6 + 7 = 13, so write 3 and carry $\\boxed{1}$.", None),
    (Problem(3, 4), "\\boxed{7}\n\n---\n\n- 3 and 4 are small.", 7),
    (SUM, "56 + 27\n= 50 + 20 + 13\n= 83", 83),
    (SUM, "The answer is 83. Check: 83 - 27 = 56.", 83),
    (SUM, "56 + 27 = 83. To verify, 83 - 27 = 56, so it is right.", 83),
    (SUM, "56 + 27 = 83. Would you like to try 12 + 30?", 83),
    (SUM, "56 + 27 = 73. Wait, I forgot the carry. 56 + 27 = 83.", 83),
    (SUM, "It looks like 83, but the answer is 73.", 73),
    (SUM, "The answer is 83, not 73.", 83),
    (SUM, "The answer is eighty-three.", 83),
    (SUM, "6 + 7 = 13 and 50 + 20 = 70\n#### 83", 83),
    (SUM, '{"a": 56, "b": 27, "answer": 83}', 83),
    (SUM, "Answer: 83\nConfidence: 9", 83),
    (SUM, "<answer>83</answer>", 83),
    (SUM, "The answer is 70 + 13 = 83.", 83),
    (SUM, "Maybe 73.\n</think>\n\n83", 83),
    (SUM, "83\n\nQuestion: What is 1 + 2?\nAnswer: 3", 83),
    (SUM, "We add 56 and 27.\nProblem: 56 + 27\nAnswer: 83", 83),
    (SUM, "We add 56 and 27.\nQuestion: What is 1 + 2?\nAnswer: 3", None),
    (SUM, "83\n\nWhat is 12 + 30?\nAnswer: 42", None),
    (SUM, "56 + 27 = 83. For example, with 1 and 2 the answer is 3.", None),
    (SUM, "6 + 7 = 13\n5 + 2 + 1 = 8", None),
    (SUM, "6 + 7 = 13, so the last digit of the answer is 3.", None),
    (SUM, "Add the tens: 5 + 2 + 1. The result is 8.", None),
    (SUM, "50 + 20 = 70. The answer is 70 so far.", None),
    (SUM, "56 + 27 = 73. No, that is wrong.", None),
    (SUM, "56 + 27 = 73.\n56 + 27 = 83.", None),
    (SUM, "56 + 27 = 83. Then 83 - 83 leaves nothing, so the difference is 0.", None),
    (SUM, r"56 + 27 = 73. The answer is \boxed{\frac{166}{2}}.", None),
    (SUM, "56 + 27 = 73. So the sum is roughly 80.", None),
    (SUM, "The answer is not 83.", None),
    (SUM, "Is it 83?", None),
    (SUM, "It is between 80 and 90.", None),
    (PRODUCT, "The product is 1 512.", 1512),
    (PRODUCT, "56 × 7 = 392\n56 × 20 = 1120\n\nAdding these gives 1512.", 1512),
    (PRODUCT, "56 × 7 = 392\n56 × 20 = 1120", None),
    (PRODUCT, "56 × 7 = 392. Next take 56 × 20, which is 1120.", None),
    (PRODUCT, "56 × 27 ≈ 1500", None),
    (BELOW_ZERO, "56 - 27 = 29. As 27 is smaller, the result is -29.", -29),
    (BELOW_ZERO, "56 - 27 = 29, and the result is negative.", None),
    (None, "12 + 5 = 17", 17),
    (None, "12 + 5 = 17, and 17 - 5 = 12", None),
    (None, "2 + 5 = 7. So the sum of 12 and 5 is 17.", 17),
    (None, "6 + 7 = 13\n5 + 2 + 1 = 8", None),
]


@pytest.mark.parametrize("rule", ["first", "final"])
def test_both_rules_read_one_line_alike(rule):
    assert [(text, parse_answer(text, own, rule=rule)) for own, text, _ in ON_ONE_LINE] == [x[1:] for x in ON_ONE_LINE]


@pytest.mark.parametrize(("problem", "text", "answer"), WHOLE_REPLIES)
def test_the_final_answer_is_read_or_none_is(problem, text, answer):
    assert parse_answer(text, problem) == answer


def test_a_reply_that_was_cut_off_has_no_final_answer():
    assert parse_answer("The answer is 83. Let me", SUM, ended=False) is None
    assert parse_answer("83\n", SUM, ended=False) is None


@given(st.integers(-(10**9), 10**9), st.sampled_from(["{}", "56 + 27 = {:,}.", "6 + 7 = 13.\nThe answer is **{}**."]))
def test_a_wrong_answer_is_read_as_well_as_the_right_one(value, form):
    assert parse_answer(form.format(value), SUM) == value


def test_real_replies_give_no_wrong_number_and_few_unparsed():
    for own in (own for (_, _, source), own in counts().items() if source == "all"):
        assert own["wrong number"] == 0
        assert own["unparsed"] <= 0.03 * own["with an integer"] > 0


@pytest.mark.parametrize("piece", ["9, ", "56 + 27 = 83\n", "1 + ", " ", "\n", "is a ", "\nQ: 56 27"])
def test_a_model_that_loops_is_read_like_a_shorter_loop(piece):
    assert parse_answer("= " + piece * 400, SUM) == parse_answer("= " + piece * 9, SUM)


@pytest.mark.parametrize("given", [(83, SUM), ("83", (56, 27))])
def test_other_arguments_are_refused(given):
    with pytest.raises(NumleverError, match="takes a text and its problem"):
        parse_answer(*given)


@pytest.mark.parametrize(
    ("answers", "text", "read"),
    [
        (["yes", "no"], "<think>no</think>yes", "yes"),
        (["yes", "no"], "It may be no. The answer is **yes**.", "yes"),
        (["yes", "no"], "yes, as 9 is more than 5.", "yes"),
        (["yes", "no"], "yes, or rather no.", None),
        (["yes", "no"], "Well, let me see.", None),
        ([9.11], "9.11 < 9.9.\nThe answer is 9.9.", 9.9),
    ],
)
def test_final_words_and_decimals(answers, text, read):
    rule = AnswerRule.of(answers, None, None, final=True, chat=True)
    assert (rule.parse(text, True), rule.parse(text, False)) == (read, None)


def test_a_base_models_final_answer_ends_at_its_next_question():
    ending = AnswerRule.of([1], None, None, final=True).ending
    texts = ("\nQuestion:", "6 + 7 = 13\n\nSo", "83\n\nExercise 2:")
    assert [has_ended(ending, text) for text in texts] == [False, False, True]


def test_the_manuals_examples_hold():
    exec("".join(snippets("answers.md", "python")), {})
