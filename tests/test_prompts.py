import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from test_cli import run
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import numlever
from numlever import NumleverError, Problem, Task
from numlever.api.arguments import settle
from numlever.engine.loading import differs_from_file
from numlever.tasks import ARITHMETIC, TEMPLATES, Wording

CHAT = (
    "<bos>{{ strftime_now('%d %b %Y') }}\n{% for m in messages %}[{{ m.role }}]{{ m.content }}<eos>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture(scope="module", params=tiny.PIECES)
def any_words(request):
    return tiny.tokenizer(request.param, bos=True)


@pytest.mark.parametrize("shots", [0, 3])
@pytest.mark.parametrize("template", [*TEMPLATES, "First 362, then {b} on top of {a}: "])
@pytest.mark.parametrize(("a", "b"), [(7, 362), (362, 7), (1000, 1234567), (-17, 1000), (362, 362)])
def test_named_spans_decode_to_the_operands(any_words, template, shots, a, b):
    (prompt,) = Wording(template, shots).prompts([Problem(a, b)], any_words)
    for name, value in (("a", a), ("b", b)):
        span = prompt.ids[prompt.index(f"{name}.first") : prompt.index(f"{name}.last") + 1]
        assert any_words.decode(span).strip() == str(abs(value))
        for index, digit in enumerate(str(abs(value))):
            assert digit in any_words.decode(prompt.ids[prompt.index(f"{name}.digit[{index}]")])
    assert not {*prompt.tokens("a")} & {*prompt.tokens("b")}
    examples = any_words.decode(prompt.ids[: min(prompt.tokens("a") + prompt.tokens("b"))])
    assert examples.count("\n") == shots * (1 + TEMPLATES.get(template, "").count("\n"))


def test_ids_are_the_tokenizers_own_for_prompt_and_answer_together(any_words):
    (prompt,) = Wording().prompts([Problem(12, 345)], any_words)
    assert [*prompt.ids, *prompt.answer_ids] == any_words(
        "Question: What is the sum of 12 and 345?\nAnswer: 357"
    ).input_ids
    assert prompt.ids.count(any_words.bos_token_id) == 1
    assert any_words.decode(prompt.answer_ids).strip() == "357"


def test_a_space_that_is_glued_to_the_answer_is_not_fed():
    words = tiny.tokenizer("irregular")
    (prompt,) = Wording().prompts([Problem(12, 345)], words)
    assert words.decode(prompt.ids).endswith("Answer:")
    assert not prompt.splits_digits


def joining_tokenizer(pieces):
    """Takes the first of `pieces` that fits, or else one character. It puts a token at both ends of a text."""
    vocabulary = {piece: index for index, piece in enumerate(["<eos>", "<bos>", *tiny.CHARACTERS, *pieces])}
    inner = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex("|".join([*map(re.escape, pieces), r"[\s\S]"])), "isolated")
    inner.post_processor = processors.TemplateProcessing("<bos> $A <eos>", special_tokens=[("<bos>", 1), ("<eos>", 0)])
    inner.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<eos>", bos_token="<bos>")


def assert_one_prompt_for_all_answers(template, answers, tokenizer):
    """Tasks that differ only in their answer must feed the same tokens, and the answer's must complete the text."""
    tasks = [Task("fixed", template, {"x": [12]}, answer=lambda answer=answer: answer) for answer in answers]
    prompts = Wording().prompts([task.problem(x=12) for task in tasks], tokenizer)
    assert len({prompt.ids for prompt in prompts}) == 1
    text = template.format(x=12)
    assert tokenizer.decode(prompts[0].ids, skip_special_tokens=True).rstrip() == text.rstrip()
    for prompt, answer in zip(prompts, answers, strict=True):
        assert tokenizer.decode(prompt.ids + prompt.answer_ids, skip_special_tokens=True) == f"{text}{answer}"
        if isinstance(answer, int):
            writers = [tokenizer.decode(prompt.answer_ids[step]) for step in reversed(prompt.columns)]
            assert all(digit in token for digit, token in zip(str(abs(answer)), writers, strict=True))


JOINS = [
    "= -",
    "=-",
    " -",
    ": ",
    " 4",
    " 1",
    "-4",
    "45",
    "=4",
    "24",
    "\n-",
    "\n\n",
    " y",
    " a",
    "=n",
    "(-",
    " (",
    ": a",
]
ENDINGS = ["=", " = ", ":", ": ", "?\n", "\n\n", " (", "", "  "]
ANSWERS = [[45, -45, 0, 1, 417], [4.5, -4.5, 1.0], ["yes", "no", " no", "April"]]


@given(st.lists(st.sampled_from(JOINS), unique=True), st.sampled_from(ENDINGS), st.sampled_from(ANSWERS))
def test_a_prompt_does_not_depend_on_its_answer(pieces, ending, answers):
    assert_one_prompt_for_all_answers("Take {x}" + ending, answers, joining_tokenizer(pieces))


@pytest.mark.parametrize(("name", "ending"), [("gpt2", "Answer:"), ("HuggingFaceTB/SmolLM2-135M", "Answer: ")])
def test_real_tokenizers_keep_the_sign_out_of_the_prompt(name, ending):
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=True)
    except OSError:
        pytest.skip(f"{name} is not in the cache")
    for template_ending in ENDINGS:
        for answers in ANSWERS:
            assert_one_prompt_for_all_answers("Take {x}" + template_ending, answers, tokenizer)
    (negative,) = Wording("bare").prompts([Problem(12, 57, "sub")], tokenizer)
    assert (tokenizer.decode(negative.ids), tokenizer.decode(negative.answer_ids)) == ("12-57=", "-45")
    for template in [*TEMPLATES, "{a}+{b}\n\n"]:
        (prompt,) = Wording(template).prompts([Problem(12, 34)], tokenizer)
        text, _ = Wording(template).text(Problem(12, 34), tokenizer)
        assert [*prompt.ids, *prompt.answer_ids] == tokenizer(text + "46").input_ids
    assert tokenizer.decode(Wording().prompts([Problem(12, 34)], tokenizer)[0].ids).endswith(ending)


@pytest.mark.parametrize("ending", ENDINGS)
def test_sentencepiece_marks_no_answer_as_the_start_of_a_text(ending):
    for answers in ANSWERS:
        assert_one_prompt_for_all_answers("Take {x}" + ending, answers, tiny.sentencepiece())


def test_strings_of_digits_are_prompted_like_numbers():
    tokenizer = joining_tokenizer([" a"])
    task = Task("padded", "{x} is ", {"x": range(50)}, answer=lambda x: f"{x:03}")
    assert tokenizer.decode(Wording().prompts([task.problem(x=7)], tokenizer)[0].answer_ids) == "007"


def test_a_tasks_template_is_the_text_as_written(words):
    task = Task("unequal", r"Is ${a} \neq {b:x}$? ", {"a": [1], "b": [26]}, answer=lambda a, b: a != b)
    (prompt,) = Wording().prompts([task.problem(a=1, b=26)], words)
    assert words.decode(prompt.ids) == r"Is $1 \neq 1a$? "
    assert words.decode([prompt.ids[index] for index in prompt.tokens("b")]) == "1a"


def test_the_command_line_can_write_a_line_break_and_a_backslash(adder_folder):
    flags = ["inspect", adder_folder, "--dry-run", "--json", "--digits", 1]
    done = run(*flags, "--template", r"Quiz: {a} + {b} \\neq 0 \to\nReply: ", "--prefill", r"So\n")
    text = "".join(token["text"] for token in json.loads(done.stdout)["tokens"])
    assert re.fullmatch(r"Quiz: \d \+ \d \\neq 0 \\to\nReply: So\n\d+", text)
    assert run(*flags, "--template", r"{a} + {b} \neq ").exit_code == 2


def test_a_saved_template_keeps_its_meaning():
    stored = next((Path(__file__).parent / "stored/version2").glob("*/probes/*.safetensors"))
    with safe_open(stored, "np") as file:
        about = json.loads(file.metadata()["numlever.probe"])
    del about["checksum"]
    about["prompt"] |= {"template": r"{a}+{b}\nSum: ", "prefill": r"\n"}
    save_file(load_file(stored), "old.safetensors", {"numlever.probe": json.dumps(about)})
    probe = numlever.Probe.load("old.safetensors")
    assert (probe.prompt["template"], probe.prompt["prefill"]) == ("{a}+{b}\nSum: ", "\n")
    replace(probe, prompt={"template": r"{a}+{b} \neq "}).save("new.safetensors")
    assert numlever.Probe.load("new.safetensors").prompt["template"] == r"{a}+{b} \neq "


@pytest.mark.parametrize(
    "use",
    [
        lambda words: Wording("\ud83d{a}+{b}=").prompts([Problem(1, 2)], words),
        lambda words: Wording().prompts([Problem(1, 2, question="\ud83d{a}+{b}=")], words),
        lambda words: Wording().other("\udc80", words),
        lambda words: Task("broken", "\ud83d{x} ", {"x": [1]}, answer=lambda x: x),
        lambda words: Task("broken", "{x} ", {"x": ["\ud83d"]}, answer=lambda x: x),
    ],
)
def test_a_lone_surrogate_is_refused(words, use):
    with pytest.raises(NumleverError, match="lone surrogate") as refusal:
        use(words)
    str(refusal.value).encode()  # the message itself can be printed


def test_no_bos_is_invented(words):
    assert words.bos_token_id not in Wording().prompts([Problem(1, 2)], words)[0].ids


@pytest.mark.parametrize(
    ("template", "op", "text"),
    [
        ("question", "sub", "Question: What is the result of 9 minus 4?\nAnswer: "),
        ("question", "mul", "Question: What is the product of 9 and 4?\nAnswer: "),
        ("numprobe", "add", "Question: What is the sum of 9 and 4 ?\nAnswer: "),
        ("bare", "add", "9+4="),
        ("spaced", "sub", "9 - 4 = "),
        ("{{x}} {0.__class__} \\boxed{c} {a},{b}\n", "add", "{x} {0.__class__} \\boxed{c} 9,4\n"),
        (r"Is ${a} \neq {b}$? ", "add", r"Is $9 \neq 4$? "),
        ("{a} {word} {b}, that is {a}{op}{b}=", "mul", "9 times 4, that is 9*4="),
        ("{a} + 4 = ", "add", "9 + 4 = "),
    ],
)
def test_template_text(words, template, op, text):
    assert words.decode(Wording(template).prompts([Problem(9, 4, op)], words)[0].ids) == text


def test_a_chat_prompt_has_one_bos_and_the_same_date_every_day():
    words = tiny.tokenizer(bos=True)
    words.chat_template = CHAT
    (prompt,) = Wording("spaced", chat=True).prompts([Problem(20, 25)], words)
    assert words.decode(prompt.ids) == "<bos>01 Jan 2025\n[user]20 + 25 =<eos>[assistant]"
    assert words.decode([prompt.ids[i] for i in prompt.tokens("a") + prompt.tokens("b")]) == "2025"
    assert prompt.tokens("a")[0] > 12  # not the date's


@pytest.mark.parametrize(("chat", "ending"), [(False, "20+25=20 + 25 = "), (True, "<eos>[assistant]20 + 25 = ")])
def test_a_prefill_begins_the_reply_and_moves_no_operand(chat, ending):
    words = tiny.tokenizer(bos=True)
    words.chat_template = CHAT
    wordings = (Wording("bare", chat=chat, prefill=own) for own in (None, "{a} {op} {b} = "))
    plain, filled = (wording.prompts([Problem(20, 25)], words)[0] for wording in wordings)
    assert words.decode(filled.ids).endswith(ending)
    assert (filled.ids[: len(plain)], filled.answer_ids, filled.spans) == (plain.ids, plain.answer_ids, plain.spans)


def test_worked_examples_have_the_prefill_too(words):
    text = Wording("bare", shots=1, prefill="so {a} ").text(Problem(20, 25), words)[0]
    assert re.fullmatch(r"(\d+)\+\d+=so \1 \d+\n20\+25=so 20 ", text)


def chat_template(before_reply, opening):
    return (
        "{% for m in messages %}{% if m.role == 'user' %}[U]{{ m.content }}[A]"
        f"{{% else %}}{before_reply}{{{{ m.content }}}}<eos>{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {opening} }}}}{{% endif %}}"
    )


SPACED, OPENS = chat_template(" ", "''"), chat_template("", "'<think>\\n'")
EMPTY = "<think>\n\n</think>\n\n"
OPTIONAL = chat_template(EMPTY, f"{EMPTY!r} if enable_thinking is false else ''")


@pytest.mark.parametrize(
    ("template", "changes", "free", "forced"),
    [
        (SPACED, {}, "", " "),
        (SPACED, {"prefill": "It is "}, " It is ", " It is "),
        (OPENS, {}, "<think>\n", EMPTY),
        (OPENS, {"prefill": "It is "}, EMPTY + "It is ", EMPTY + "It is "),
        (OPENS, {"prefill": "<think>Hm"}, "<think>Hm", "<think>Hm"),
        (OPENS, {"prefill": "Easy.</think>"}, "<think>\nEasy.</think>", "<think>\nEasy.</think>"),
        (OPTIONAL, {}, "", EMPTY),
        (OPTIONAL, {"chat_options": {"enable_thinking": False}}, EMPTY, EMPTY),
    ],
)
def test_the_answer_is_forced_where_a_chat_model_writes_it(template, changes, free, forced):
    words, wording = tiny.tokenizer(), Wording("bare", chat=True, **changes)
    words.chat_template = template
    for own, start in ((wording, free), (wording.for_teacher_forcing(), forced)):
        (prompt,) = own.prompts([Problem(20, 25)], words)
        assert (words.decode(prompt.ids), words.decode(prompt.answer_ids)) == ("[U]20+25=[A]" + start, "45")
        assert bool(prompt.thought) == ("<think>" in start and "</think>" not in start)


@pytest.mark.parametrize("name", ["enable_thnking", "add_generation_prompt", "messages"])
def test_an_option_that_the_chat_template_would_ignore_is_refused(name):
    words = tiny.tokenizer()
    words.chat_template = OPTIONAL
    with pytest.raises(NumleverError, match="no option"):
        Wording(chat=True, chat_options={name: False}).prompts([Problem(1, 2)], words)


def test_a_worked_example_is_never_the_problem_itself(words):
    wording = Wording("bare", shots=4)
    for a in range(1, 10):
        for b in range(1, 10):
            text = wording.text(Problem(a, b), words)[0]
            assert text.count("\n") == 4
            assert text.count(f"{a}+{b}=") + (a != b) * text.count(f"{b}+{a}=") == 1


def test_positions(words):
    (prompt,) = Wording("spaced").prompts([Problem(123, 45)], words)
    places = {
        "a.digit[-1]": 2,
        "a.after": 3,
        "b.before": 5,
        "b.digit[1]": 7,
        "b.last+2": 9,
        "last": 10,
        "answer.step[3]": 13,
    }
    assert {name: prompt.index(name) for name in places} == places
    assert [prompt.index(name) for name in prompt.landmarks()] == [0, *range(2, 11)]
    for missing in ("a.before", "b.digit[2]", "answer.step[4]", "last+1", "middle"):
        with pytest.raises(NumleverError, match="position"):
            prompt.index(missing)


def test_an_operands_positions_are_at_its_first_mention(words):
    (prompt,) = Wording("{a}: {a}+{b}=").prompts([Problem(12, 3)], words)
    assert (prompt.tokens("a"), prompt.tokens("b")) == ((0, 1), (7,))


@pytest.mark.parametrize(
    ("template", "op", "cause"),
    [
        ("qestion", "add", "has no {a} and no {b}"),
        ("{a}+{b}", "add", "ends in"),
        ("{a} + {b} + {c} = ", "add", "the field {c}"),
        ("{a:03} + {b} = ", "add", "the field {a:03}"),
        ("{a}-{b}=", "add", "would be scored"),
        ("${a} \\times ${b} = ", "add", "would be scored"),
        ("{a} / {b} = ", "mul", "would be scored"),
        ("{a} Plus {b} is ", "sub", "would be scored"),
        ("The product of {a} and {b} is ", "add", "would be scored"),
        ("{b} - {a} = ", "sub", "would be scored"),
        ("Subtract {a} from {b}: ", "sub", "would be scored"),
        ("{a} - 2 = ", "add", "would be scored"),
    ],
)
def test_bad_templates(words, template, op, cause):
    with pytest.raises(NumleverError, match=cause):
        Wording(template).prompts([Problem(1, 2, op)], words)


@pytest.mark.parametrize(
    ("template", "op", "doubt"),
    [
        ("Which is larger, {a} or {b}?", "add", "names no operation"),
        ("Take {a} and {b}. Their product is ", "add", "names another operation"),
        ("{a} + {b} + 1 = ", "add", "more than two terms"),
        ("The number is {a}, plus ", "add", "has no {b}"),
        ("{a} figs + {b} figs = ", "add", None),
        ("  {a}\n- {b}\n----\n", "sub", None),
        ("  {a}\n- {b}\n----\n", "add", "names another operation"),
        ("Take {a} and {b}. Their product is ", "mul", None),
        ("Subtract {b} from {a}: ", "sub", None),
        ("3 - 1 = 2\n{b} + {a} = ", "add", None),
        *((name, "sub", None) for name in TEMPLATES),
    ],
)
def test_a_template_that_may_ask_something_else_is_refused_unless_op_is_given(template, op, doubt):
    problems = [Problem(9, 7, op)]
    if doubt:
        with pytest.raises(NumleverError, match=f"{re.escape(doubt)}.*give --op"):
            settle("eval", problems, {"template": template})
    settle("eval", problems, {"template": template, "op": op if doubt else None})
    assert [doubt in remark for remark in ARITHMETIC.doubts(template, "", problems)] == [True] * bool(doubt)


def test_every_template_of_a_series_must_name_the_operation():
    with pytest.raises(NumleverError, match="names no operation"):
        numlever.eval("no/such-model", template=["bare", "{a} or {b}? "])
    with pytest.raises(NumleverError, match="is used for a \\+ b and a - b"):
        numlever.eval("no/such-model", [Problem(9, 7), Problem(9, 7, "sub")], template="{a} or {b}? ", op="add")


@pytest.mark.parametrize(
    ("template", "prefill", "text"),
    [
        ("{a}+{b}=", None, "9-4="),
        ("Say {a} plus {b}. ", "{a} + {b} = ", "Say 9 minus 4. 9 - 4 = "),
        ("Give the sum of {a} and {b}: ", "Well, ", "Give the result of 9 minus 4: Well, "),
        ("Add {a}, {b}: ", "The sum is ", "Question: What is the result of 9 minus 4?\nAnswer: 9 - 4 = "),
    ],
)
def test_the_prompt_changes_where_numlever_changes_the_operation(words, template, prefill, text):
    assert Wording(template, prefill=prefill).for_any_operation().text(Problem(9, 4, "sub"), words)[0] == text


def test_a_tokenizer_that_differs_from_its_file_is_noticed(tmp_path):
    words = tiny.tokenizer("threes")
    words.save_pretrained(tmp_path)
    words.name_or_path = str(tmp_path)
    assert differs_from_file(words, ["12+34"]) is False
    words.backend_tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    assert differs_from_file(words, ["12+34"]) is True
