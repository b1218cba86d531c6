"""Runs on models that talk: the rule for chat, the token limit, the prefill, and a user's own rule."""

import copy
import re
from pathlib import Path

import pytest
import tiny
import torch
from test_cli import run
from test_prompts import OPENS, OPTIONAL
from transformers import AutoModelForCausalLM

import numlever
from numlever import NumleverError, Problem
from numlever.engine import StopRule
from numlever.framework.replies import why_more_tokens_fail
from numlever.settings import PromptSettings
from numlever.tasks import AnswerRule

pytestmark = pytest.mark.usefixtures("all_undrawn")
PROBLEMS = [Problem(56, 27), Problem(12, 34, split="test")]
SMALL = {"template": "bare", "progress": False}


def talker(reply, template=None):
    """A model that writes `reply` and ends its turn, if the prompt ends in a character that is not in the reply.

    Each piece of the reply is a token, and the model looks up the next from the last.
    """
    words = tiny.tokenizer()
    words.add_tokens(reply)
    words.add_special_tokens({"additional_special_tokens": ["<|end|>"]})
    words.chat_template = (template or OPTIONAL).replace("<eos>", "<|end|>")
    config = tiny.random_model(vocabulary=len(words), hidden_size=128, num_hidden_layers=1).config
    hf, ids = AutoModelForCausalLM.from_config(config).eval(), words.convert_tokens_to_ids([*reply, "<|end|>"])
    follows = torch.full((len(words),), ids[0]).index_put((torch.tensor(ids[:-1]),), torch.tensor(ids[1:]))
    with torch.no_grad():
        hf.model.layers[0].self_attn.o_proj.weight.zero_()
        hf.model.layers[0].mlp.down_proj.weight.zero_()
        hf.model.embed_tokens.weight.copy_(torch.eye(len(words), 128))
        hf.lm_head.weight.normal_(std=0.01)[follows, torch.arange(len(words))] = 1
    return numlever.Model(hf, words)


STEPS = ["Ones: 6 + 7 = 13.\n", "Tens: 5 + 2 + 1 = 8.\n", "So the sum is ", "83", ".\n\n"]


@pytest.fixture(scope="module")
def stepper():
    return talker(STEPS)


def answers(model, **settings):
    result = numlever.eval(model, PROBLEMS[:1], **SMALL | settings)
    return result.tables["answers"].astype(object).where(lambda own: own.notna(), None).iloc[0], result


def test_chat_runs_to_the_end_of_the_turn_and_takes_the_final_answer(stepper):
    row, result = answers(stepper, chat=True)
    assert (row["text"], row["predicted"], result.summary["eval.cut_off"]["value"]) == ("".join(STEPS), 83, 0)
    assert [result.record["settings"][name] for name in ("answer", "max_tokens")] == ["final", 1024]
    assert "notes" not in result.tables or not result.tables["notes"]["text"].str.contains("limit|prefill").any()
    row, result = answers(stepper, chat=True, answer="first")
    assert (row["text"], row["predicted"], result.record["settings"]["max_tokens"]) == (STEPS[0], None, 30)


def test_a_run_says_how_many_answers_the_limit_cut_off(stepper):
    row, result = answers(stepper, chat=True, max_tokens=5)
    assert (row["predicted"], row["cut_off"], result.summary["eval.cut_off"]["value"]) == (None, True, 1)
    assert "limit of 5 tokens cut off 1 of 1 answers, which left 1 unparsed. Raise --max-tokens." in str(result)


MONTHS = numlever.Task("months", "{start}, February, March:", {"start": ["January"]}, answer=lambda: " April")


def test_a_reply_that_goes_on_can_be_scored_on_its_first_word_and_the_run_says_so():
    model = talker([" April", " May", " June", " July", " August"])
    problems = [MONTHS.problem(start="January")]
    for limit in (3, 30):  # cut off, and ended
        result = numlever.eval(model, problems, max_tokens=limit, progress=False)
        assert result.summary["eval.accuracy"]["value"] == 0
        assert "1 of 1 replies begin with the right answer and go on" in str(result)
        assert "--answer word" in str(result)
        assert "Raise --max-tokens" not in str(result)
    result = numlever.eval(model, problems, answer="word", progress=False)
    assert result.tables["answers"][["text", "correct"]].to_numpy().tolist() == [[" April May", True]]
    assert "--answer word" not in str(result)


@pytest.mark.parametrize(
    ("answers", "text", "ended", "read"),
    [
        ([8], " 8 10", False, 8),
        ([8], " 8, 10", False, 8),
        ([8], " 8", False, None),
        (["May"], "\nJune. ", False, "June"),
    ],
)
def test_the_first_word_is_read_once_it_is_complete(answers, text, ended, read):
    assert AnswerRule.of(answers, None, None, first_word=True).parse(text, ended) == read


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("The sum of 56 and", None),
        ("111", None),
        ("12345678", "longer than any answer"),
        ("8 10 12 14 1", "lists of numbers"),
        ("So" + " it is" * 9, "repeat themselves"),
    ],
)
def test_a_higher_limit_is_advised_only_where_it_may_help(words, text, reason):
    stop = StopRule(words, frozenset([0]), 30, None)
    given = why_more_tokens_fail(stop, AnswerRule.of([111], None, None), words(text).input_ids, "111")
    assert given is None if reason is None else reason in given


def test_replies_that_end_with_no_answer_are_counted():
    told = str(answers(talker(["No idea."]))[1])
    assert "1 of 1 replies ended within the limit and is unparsed: 1 has no answer" in told
    assert "Raise --max-tokens" not in told


def test_the_engine_takes_the_same_wording(stepper):
    asked = {"chat": True, "chat_options": {"enable_thinking": False}}
    assert stepper.generate(PROBLEMS[:1], **asked) == [["".join(STEPS)]]
    begun = {"template": "bare", "prefill": "{a}: " + STEPS[2], **asked}
    assert (
        stepper.generate(PROBLEMS[:1], **begun) == stepper.generate("Hello", prefill=STEPS[2], **asked) == [["83.\n\n"]]
    )
    whole = "[U]56+27=[A]<think>\n\n</think>\n\n56: " + STEPS[2]
    assert stepper.activations(PROBLEMS[:1], 0, "token[-9]", **begun)[0].equal(
        stepper.activations(whole, 0, "token[-9]")[0]
    )


def test_a_thought_that_the_prompt_opens_is_left_out():
    assert answers(talker(["It is 73.", "</think>", "83"], OPENS), chat=True)[0]["predicted"] == 83
    assert answers(talker(["It is 73."], OPENS), chat=True)[0]["predicted"] is None


def test_marks_of_thinking_survive_as_special_tokens(words):
    own = copy.deepcopy(words)
    own.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    text = StopRule(own, frozenset([0]), 30, None).text(own("<bos>[THINK]7[/THINK]8<eos>").input_ids)
    assert text == "[THINK]7[/THINK]8"


def test_teacher_forcing_warns_with_a_prefill_that_ends_the_warning():
    model = talker(["The sum is", " ", "83", ".\n"])
    settings = SMALL | {"chat": True, "target": "output", "at": "answer.step[0]"}
    told = str(numlever.probe(model, PROBLEMS, **settings))
    assert "2 of 2 replies do not begin with their answer" in told
    prefill = re.search("--prefill, such as '(.*?)'", told)[1]
    result = numlever.probe(model, PROBLEMS, prefill=prefill, **settings)
    assert (prefill, "do not begin" in str(result)) == ("The sum is ", False)
    assert result.tables["answers"]["prompt"][0].endswith("</think>\n\nThe sum is ")
    patched = numlever.patch(model, PROBLEMS, at="a.last", **SMALL | {"chat": True})
    assert "do not begin with their answer" in str(patched)
    assert "Try --prefill" in str(numlever.ask("56 + 27", model, chat=True))
    assert "Try --prefill" not in str(numlever.ask("56 + 27", model, chat=True, prefill=prefill))


def test_a_users_own_stop_and_parser(stepper):
    row, _ = answers(stepper, stop="So", parse=lambda text: int(re.findall(r"\d+", text)[-1]))
    assert (row["text"], row["predicted"]) == ("".join(STEPS[:3]), 8)
    row, _ = answers(stepper, stop=lambda text: "Tens" in text, parse=lambda text, problem: problem.a + len(text))
    assert row["predicted"] == 56 + len("".join(STEPS[:2]))
    assert answers(stepper, answer="final", parse=numlever.parse_answer, out="run")[0]["predicted"] == 83
    with pytest.raises(NumleverError, match="holds another run"):
        answers(stepper, answer="final", parse=lambda text: 1, out="run")


def test_a_parser_comes_from_a_flag_and_never_from_a_study_file(adder_folder):
    Path("mine.py").write_text("def seven(text):\n    return 7\n")
    flags = "--n 3 --template bare --digits 2 --parse mine.py:seven --stop \\n --out run"
    done = run("eval", adder_folder, *flags.split())
    assert set(numlever.Result.load("run").tables["answers"]["predicted"].dropna()) == {7}, done.stderr
    Path("study.toml").write_text('parse = "mine.py:seven"')
    assert "cannot be set in a file" in run("eval", "--config", "study.toml").stderr


@pytest.mark.parametrize(
    "given", ["think=False, effort=low", '{"think": false, "effort": "low"}', ["think=false", "effort=low"]]
)
def test_chat_options_are_read_as_values(given):
    assert PromptSettings(chat=True, chat_options=given).chat_options == {"think": False, "effort": "low"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"chat_options": "enable_thinking=false"}, "Add --chat"),
        ({"chat": True, "chat_options": "enable_thinking"}, "names with values"),
        ({"answer": "last"}, "first"),
        ({"prefill": "{answer} "}, "the field {answer}"),
        ({"prefill": "{a} - {b} = "}, "would be scored"),
        ({"parse": "seven"}, "FILE.py:NAME"),
        ({"stop": ""}, "stop is"),
        ({"problems": [Problem(1, 2), Problem(4, 3, "sub")], "template": "{a}+{b}="}, "4 - 3 would be scored"),
    ],
)
def test_mistakes_are_found_before_a_model_is_loaded(settings, cause):
    with pytest.raises(NumleverError, match=cause):
        numlever.eval("no/such-model", **settings)


def test_ask_refuses_a_template_of_another_operation(stepper):
    with pytest.raises(NumleverError, match="46 - 24 would be scored"):
        numlever.ask("46 - 24", stepper, template="{a}+{b}=")


def test_a_number_in_place_of_an_operand_is_that_operand(on_adder):
    result = on_adder("probe", template="{a}+17=", n=60, layers=[0])
    assert "has no {b}" in str(result)
    assert "probe.a.r2" in result.summary
    assert "probe.b.r2" not in result.summary
    table = on_adder("eval", template="{a}+17=", n=60).tables["answers"]
    assert table["answer"].tolist() == (table["a"] + 17).tolist()
    assert table["prompt"].is_unique
    with pytest.raises(NumleverError, match=r"12 \+ 34 would be scored"):
        on_adder("eval", [Problem(12, 17), Problem(12, 34)], template="{a}+17=")


def test_another_operation_is_asked_with_its_own_sign(on_adder):
    own, named = (
        on_adder("probe", template=each, target="a", analysis="transfer", n=60, layers=[0]).tables["probe_transfer"]
        for each in ("{a}+{b}=", "bare")
    )
    assert own.equals(named)
    assert "operation sub" in set(own["condition"])
