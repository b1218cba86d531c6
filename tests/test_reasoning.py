"""`numlever reasoning` on planted mechanisms, and on nulls where it must give no verdict."""

import html
import pickle
import random
import re

import numpy as np
import pytest
import tiny
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, GPT2Config, PreTrainedTokenizerFast

import numlever
from numlever.experiments.reasoning import ablation, adding_heads
from numlever.experiments.reasoning.problems.stories import draw_stories
from numlever.experiments.registry import metric_named
from numlever.methods.stats.intervals import rate, unpaired_difference
from numlever.methods.units import Resume, Unit

PIECES = ["<eos>", *" +=.:?\n", *map(str, range(110))]
HEAD_WIDTH = 12
WORKING_HEADS = ["1.head[0]", "1.head[1]", "2.head[0]", "2.head[1]"]
PLANTED = {"template": "{question}:", "shots": 0, "max_tokens": 20, "progress": False}


def solution_of(a, b, c, written=None):
    written = written or a + b
    return f"{a}+{b}={written}. {written}+{c}={written + c}."


def train(folder):
    """A GPT-2 that adds twice, from the result that it wrote. Block 0 has no attention, and two heads work above it."""
    inner = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(PIECES)}, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(r"\d+|[\s\S]"), "isolated")
    inner.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<eos>")
    torch.manual_seed(0)
    sizes = {"vocab_size": len(PIECES), "n_positions": 96, "n_embd": 4 * HEAD_WIDTH, "n_layer": 3, "n_head": 4}
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    config = GPT2Config(
        **sizes, **dropouts, bos_token_id=0, eos_token_id=0, initializer_range=0.1, activation_function="relu"
    )
    hf = AutoModelForCausalLM.from_config(config)
    rng = random.Random(0)

    def example():
        """Its first result, and often that step's second operand, are changed. The true ones are still the labels."""
        a, b, c, written = rng.randrange(10, 40), rng.randint(1, 2), rng.randint(1, 2), rng.randrange(10, 100)
        shown = rng.choice([b, rng.randint(3, 9)])
        text = f"{a} {b} {c}: {solution_of(a, shown, c, written)}"
        ids = [PIECES.index(piece) for piece in re.findall(r"\d+|.", text)] + [0]
        labels = [-100] * 6 + ids[6:]
        labels[9] = PIECES.index(str(b))
        labels[11] = PIECES.index(str(a + b))
        return ids, labels

    steps = 280
    optimizer = torch.optim.Adam(hf.parameters(), betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        ids, labels = map(torch.tensor, zip(*(example() for _ in range(32)), strict=True))
        hf(ids, labels=labels, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        for layer, block in enumerate(hf.transformer.h):
            block.attn.c_proj.weight.data[2 * HEAD_WIDTH if layer else 0 :] = 0
    hf.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="module")
def chainer(once):
    return numlever.Model.load(once("chainer", train), dtype="float32", device="cpu")


@pytest.fixture(scope="module")
def chains():
    triples = random.Random(1).sample([(a, b, 3 - b) for a in range(10, 40) for b in (1, 2)], 60)
    return [{"question": f"{a} {b} {c}", "answer": a + b + c, "solution": solution_of(a, b, c)} for a, b, c in triples]


@pytest.fixture(scope="module")
def planted(chainer, chains, tmp_path_factory):
    circuit = numlever.Circuit.of(chainer, WORKING_HEADS)
    out = tmp_path_factory.mktemp("planted")
    return numlever.reasoning(chainer, chains, circuit=circuit, layers="0,2", out=out, **PLANTED)


def figure(result, name):
    return result.summary[f"reasoning.{name}"]


def verdicts(result):
    return {entry["verdict"] for entry in result.summary.values() if "verdict" in entry}


def test_a_model_that_reads_its_own_result_follows_it_up_to_the_planted_layer(planted):
    assert figure(planted, "accuracy")["value"] > 0.7
    assert figure(planted, "follows_text")["value"] > 0.5 > 0.2 > figure(planted, "follows_control")["value"]
    assert (
        figure(planted, "follows_text")["verdict"]
        == figure(planted, "follows_activation")["verdict"]
        == "beats control"
    )
    assert figure(planted, "follows_activation")["setting"]["layer"] == 0
    assert figure(planted, "follows_activation")["n"] < figure(planted, "follows_text")["n"]  # The others chose it.

    replies = planted.tables["edited_replies"].query("changed == 'result'").pivot(index="solution", columns="layer")
    assert replies["text"][0].equals(replies["text"][-1])  # Block 0 moves nothing between tokens.
    assert set(replies["outcome"][2]) == {"stays"}  # Nothing reads the last block's output.
    assert all(metric_named(name) for name in planted.summary)


def test_layers_at_which_nothing_follows_get_no_verdict_from_the_text(chainer, chains):
    result = numlever.reasoning(chainer, chains, layers="2", questions="text,activations", **PLANTED)
    assert figure(result, "follows_text")["verdict"] == "beats control"
    assert figure(result, "follows_activation")["value"] is None


def test_a_solution_that_was_cut_off_is_unparsed_whatever_the_parser(chainer, chains):
    options = PLANTED | {"max_tokens": 9, "parse": lambda text: int(text[:2])}
    result = numlever.reasoning(chainer, chains[:5], questions="errors", **options)
    assert figure(result, "unparsed")["value"] == 1


def test_the_control_changes_an_operand_and_leaves_the_result(planted, chainer):
    replies = planted.tables["edited_replies"].query("layer == -1").merge(planted.tables["solutions"], on="solution")
    for reply in replies.groupby("changed").head(4).itertuples():
        _, b, c = map(int, reply.question.split())
        is_control = reply.changed == "control"
        assert reply.text_y[reply.start - 1 : reply.end + 1] == (f"+{b}=" if is_control else f"={reply.old}.")
        assert reply.expected == (reply.answer if is_control else int(reply.new) + c)
        given = reply.text_y[: reply.start] + reply.new + reply.text_y[reply.end : reply.kept]
        ids = chainer.tokenizer(f"{reply.question}:{given}", return_tensors="pt")
        written = chainer.hf.generate(**ids, max_new_tokens=20, pad_token_id=0)[0, ids["input_ids"].shape[1] :]
        assert chainer.tokenizer.decode(written, skip_special_tokens=True) == reply.text_x


def test_the_planted_heads_do_the_sums_and_spare_the_other_tokens(planted):
    clean, ablated, control = (figure(planted, f"ablation.add.{arm}") for arm in ablation.ARMS)
    assert clean["value"] == control["value"] == 1 and ablated["value"] < 0.3  # The layers' other heads are dead.
    assert ablated["verdict"] == "beats control"
    assert figure(planted, "ablation.other_tokens.ablated")["value"] > 0.95
    assert figure(planted, "ablation.mul.clean")["value"] is None


@pytest.mark.parametrize("shots", [0, 1])
def test_the_ablation_equals_plain_hooks_at_the_held_out_solutions_mean(words, undrawn, shots):
    hf = tiny.random_model("llama", max_position_embeddings=2048)
    model = numlever.Model(hf, words)
    options = {"solutions": "given", "questions": "ablation", "n": 8, "steps": 2, "shots": shots, "progress": False}
    result = numlever.reasoning(model, circuit=numlever.Circuit.of(model, ["1.head[0,2]"]), **options)
    (example,) = draw_stories(1, [2], [2], 0, purpose="examples")
    before = f"Question: {example.question}\nAnswer: {example.solutions[0]}\n" * shots + "Question: "
    first = len(before) if shots else 0
    solutions = result.tables["solutions"]
    texts = [f"{before}{row.question}\nAnswer:{row.text}" for row in solutions.itertuples()]
    projection = hf.model.layers[1].self_attn.o_proj

    def predicted(text, hook):
        with projection.register_forward_pre_hook(hook), torch.no_grad():
            return hf(**words(text, return_tensors="pt")).logits[0].argmax(-1)

    seen = []
    for row in solutions.query("split == 'train'").itertuples():
        predicted(texts[row.Index], lambda _, inputs: seen.append(inputs[0][0].unflatten(-1, (4, -1))))
    mean = torch.cat([heads[first or 1 :] for heads in seen]).mean(dim=0)

    def ablate(_, inputs):
        heads = inputs[0].unflatten(-1, (4, -1)).clone()
        heads[0, first or 1 :, [0, 2]] = mean[[0, 2]]  # The very first token is the same in all, and so at its mean.
        return (heads.flatten(-2),)

    steps = result.tables["ablated_steps"].merge(result.tables["solution_steps"], on=["solution", "step"])
    assert set(steps["solution"]) == set(solutions.query("split == 'test'")["solution"])
    assert list(steps.query("arm == 'clean'")["text_x"]) != list(steps.query("arm == 'ablated'")["text_x"])
    for step in steps.query("arm != 'control'").itertuples():
        text = texts[step.solution]
        tokens = predicted(text, ablate if step.arm == "ablated" else lambda *_: None)
        start = len(text) - len(solutions["text"][step.solution]) - 1
        likeliest = tokens[start + step.result_start : start + step.result_end]
        assert step.text_x == words.decode(likeliest, skip_special_tokens=True)


def test_heads_that_do_no_more_than_the_others_get_no_verdict(chainer, chains, undrawn):
    dead = numlever.Circuit.of(chainer, ["0.head[1]"])
    dead.save("dead.safetensors")
    options = PLANTED | {"solutions": "given", "questions": "ablation"}
    result = numlever.reasoning(chainer, chains, circuit="dead.safetensors", **options)
    assert figure(result, "ablation.add.ablated")["verdict"] == "not clear"
    assert "No operator is shown to need head 0.1" in " ".join(result.in_short)


def test_an_ablation_that_breaks_every_token_gets_no_verdict(chainer, chains, undrawn, monkeypatch):
    def breaking(work, solutions, arms, *_):
        tokens = [np.tile(solution.trace.ids[solution.trace.prompt_length :], (len(arms), 1)) for solution in solutions]
        for by_arm in tokens:
            by_arm[1] = 0
        return tokens

    monkeypatch.setattr(ablation, "predicted_tokens", breaking)
    options = PLANTED | {"solutions": "given", "questions": "ablation"}
    result = numlever.reasoning(chainer, chains, circuit=numlever.Circuit.of(chainer, WORKING_HEADS), **options)
    ablated = figure(result, "ablation.add.ablated")
    assert (ablated["value"], ablated["verdict"]) == (0, "not tested") and "other tokens" in ablated["reason"]


@pytest.fixture(scope="module")
def untrained(words):
    return numlever.Model(tiny.random_model("llama", max_position_embeddings=2048, num_hidden_layers=2), words)


@pytest.mark.parametrize(
    ("after_a_change", "stays", "control", "verdict"),
    [("its answer", 1, 0, "not clear"), ("nonsense", 0, 1, "below control")],
)
def test_a_model_that_ignores_its_text_or_breaks_under_any_edit_does_not_use_it(
    untrained, words, undrawn, monkeypatch, after_a_change, stays, control, verdict
):
    stories = {story.question: story for story in draw_stories(45, [2, 3], [2], seed=0)}

    def scripted(unit, model, stop):
        tokens = np.full((*unit.wanted.shape, 40), -1)
        for row, prompt in enumerate(unit.prompts):
            question, begun = words.decode(prompt.ids).removeprefix("Question: ").split("\nAnswer: ")
            is_sound = after_a_change == "its answer" or stories[question].solutions[0].startswith(begun)
            reply = [*words.encode(f" The answer is {stories[question].answer if is_sound else 0}."), 0]
            tokens[:, row, : len(reply)] = reply
        return {"tokens": tokens}

    monkeypatch.setattr(Resume, "run", scripted)
    result = numlever.reasoning(untrained, n=45, solutions="given", questions="text", progress=False)
    assert [figure(result, name)["value"] for name in ("follows_text", "stays_text", "follows_control")] == [
        0,
        stays,
        control,
    ]
    assert figure(result, "follows_text")["verdict"] == verdict


def checked(model, solutions):
    rows = [{"question": f"Problem {row}?", "answer": 12, "solution": text} for row, text in enumerate(solutions)]
    return numlever.reasoning(model, rows, solutions="given", questions="errors", progress=False)


SOUND, LUCKY = "3 + 1 = 4 and 4 * 3 = 12", "3 + 1 = 5 and 4 * 3 = 12"
SLIP, BAD_PLAN, GUESS = "3 + 1 = 4 and 4 * 3 = 13", "3 + 1 = 4 and 4 * 4 = 16", "3 + 1 = 4. The answer is 7."


def test_each_wrong_answer_is_classed_and_wrong_steps_count_only_if_right_answers_lack_them(untrained, undrawn):
    result = checked(untrained, [SLIP] * 24 + [BAD_PLAN] * 12 + [GUESS] * 4 + [SOUND] * 19 + ["I can not say it."])
    names = (
        "accuracy",
        "unparsed",
        "miscalculation",
        "wrong_plan",
        "unclear",
        "steps.add.correct",
        "steps.mul.correct",
    )
    assert [figure(result, name)["value"] for name in names] == [19 / 60, 1 / 60, 0.6, 0.3, 0.1, 1, 31 / 55]
    assert figure(result, "miscalculation")["verdict"] == "beats control"
    assert set(result.tables["solutions"].query("outcome == 'miscalculation'")["first_wrong_step"]) == {1}

    equal_rates = checked(untrained, [SLIP, BAD_PLAN, LUCKY, SOUND] * 20)
    assert figure(equal_rates, "miscalculation")["verdict"] == "not clear"


def test_many_solutions_of_few_problems_give_no_verdict_and_no_narrow_interval(untrained, undrawn):
    rows = [
        {"question": f"Problem {row}?", "answer": 12, "solution": f"Try {sample}: {text}"}
        for row, text in enumerate([SLIP, SOUND] * 2)
        for sample in range(20)
    ]
    result = numlever.reasoning(untrained, rows, solutions="given", questions="errors", progress=False)
    assert figure(result, "accuracy")["n"] == 80 and figure(result, "accuracy")["low"] < 0.2
    assert verdicts(result) == {"too few cases"}


def test_the_difference_of_two_rates_has_newcombes_interval():
    difference = unpaired_difference(rate([1] * 56 + [0] * 14), rate([1] * 48 + [0] * 32))
    assert (difference.value, difference.low, difference.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_an_untrained_model_is_told_that_it_gave_too_few_steps(untrained):
    result = numlever.reasoning(untrained, n=10, max_tokens=6, shots=1, progress=False)
    assert verdicts(result) == set()
    notes = " ".join(result.tables["notes"]["text"])
    for said in ("cut off", "Too few steps were found", "0 reach the right answer", "Nothing was ablated"):
        assert said in notes


def test_the_heads_are_found_on_bare_sums_and_saved(adder, words, undrawn, monkeypatch):
    monkeypatch.setattr(adding_heads, "DIGITS", 2)
    monkeypatch.setattr(adding_heads, "PAIRS", 10)
    monkeypatch.setattr(adding_heads, "TEMPLATE", "bare")
    rows = [{"question": f"{row}?", "solution": f"{row}+34={row + 34}"} for row in range(10, 15)]
    result = numlever.reasoning(adder, rows, tokenizer=words, solutions="given", questions="ablation", **PLANTED)
    saved = numlever.Circuit.load(result.folder / "circuits/sums.safetensors")
    assert saved.name == "carry | operand_digit" and list(saved.heads) == list(
        result.tables["ablated_components"]["site"]
    )
    assert figure(result, "accuracy")["value"] is None  # No row says what is right.


def test_sampled_solutions_follow_the_seed_and_an_interrupted_run_resumes(
    chainer, chains, undrawn, computed, monkeypatch
):
    monkeypatch.setattr(Unit, "key", lambda unit, context, key=Unit.key: key(pickle.loads(pickle.dumps(unit)), context))
    circuit = numlever.Circuit.of(chainer, WORKING_HEADS)
    options = PLANTED | {"temperature": 1.5, "samples": 3, "n": 10, "circuit": circuit}
    whole = numlever.reasoning(chainer, chains, out="whole", **options)
    units = len(computed)
    texts = whole.tables["solutions"].groupby("row")["text"]
    assert set(texts.size()) == {3} and texts.nunique().max() > 1
    assert "the model goes on from that result to the same answer" in " ".join(whole.findings)

    computed[:] = [3]
    with pytest.raises(KeyboardInterrupt):
        numlever.reasoning(chainer, chains, out="resumed", **options)
    computed.clear()
    assert numlever.reasoning(chainer, chains, out="resumed", **options).summary == whole.summary
    assert len(computed) == units - 3
    seeds = numlever.reasoning(chainer, chains, seeds="0-1", **PLANTED | {"n": 10, "questions": "errors"})
    assert "reasoning.accuracy" in seeds.summary


def test_a_model_that_thinks_is_checked_inside_its_thought_and_answers_after_it(untrained, undrawn, monkeypatch):
    words = tiny.tokenizer()
    words.chat_template = "{% for m in messages %}[{{ m.content }}]{% endfor %}{{ '<think>' if add_generation_prompt }}"
    replies = {"First?": "4 * 3 = 13. The answer is 13.\nNo.</think>It is 12.", "Second?": "4 * 3 = 12, so"}

    def scripted(unit, model, stop):
        tokens = np.full((*unit.wanted.shape, 60), -1)
        for row, prompt in enumerate(unit.prompts):
            reply = [*words.encode(replies[re.fullmatch(r"\[(.*)\]<think>", words.decode(prompt.ids))[1]]), 0]
            tokens[:, row, : len(reply)] = reply
        return {"tokens": tokens}

    monkeypatch.setattr(Unit, "run", scripted)
    rows = [{"question": question, "answer": 12} for question in replies]
    result = numlever.reasoning(untrained.hf, rows, tokenizer=words, chat=True, questions="errors", progress=False)
    assert list(result.tables["solutions"]["outcome"]) == ["right", "unparsed"]
    assert list(result.tables["solution_steps"]["outcome"]) == ["wrong", "right"]


def test_the_report_marks_steps_uses_and_edits_and_keeps_text_as_text(planted, untrained):
    page = planted.report.read_text()
    assert page.count('data-source="step 0"') == len(planted.tables["step_uses"]) > 40
    assert page.count('<span class="verdict">follows</span>') == sum(
        planted.tables["edited_replies"]["outcome"] == "follows"
    )

    markup = '</p><script>alert("x")</script>'
    page = checked(untrained, [f"{markup} {SLIP}"]).report.read_text()
    assert markup not in page and markup in html.unescape(page)
    assert re.search(r'class="wrong"[^>]*data-source="step 0">4</span><span class="wrong"[^>]*> \* 3 = 13<', page)


def test_a_dry_run_prices_the_questions_that_are_asked(untrained, computed):
    def priced(**options):
        return numlever.reasoning(untrained, dry_run=True, n=10, **options).tables["work"].set_index("step")["seconds"]

    assert (priced() > 0).all() and len(priced()) == 4 and not computed
    assert list(priced(solutions="given", questions="text").index) == ["reasoning: change results"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 2}, "Add --temperature"),
        ({"temperature": 1, "solutions": "given"}, "samples the model's own"),
        ({"questions": "text", "layers": 1}, "for the question activations"),
        ({"layers": 9}, "9"),
        ({"components": "neurons"}, "give a saved --circuit"),
        ({"template": "Solve it."}, "has no {question}"),
        ({"op": "add"}, "'op'"),
        ({"problems": ["What is 3 + 4?"], "steps": 2}, "describe the built-in problems"),
        ({"problems": ["What is 3 + 4?"], "n": 2}, "only 1 problems"),
        ({"problems": [numlever.Problem(3, 4)]}, "Give its text"),
        ({"problems": [{"question": "3?", "solution": "1 + 2 = 3. " * 200}], "solutions": "given"}, "the model holds"),
    ],
)
def test_a_mistake_is_refused_before_any_work(untrained, computed, options, message):
    with pytest.raises(numlever.NumleverError, match=message):
        numlever.reasoning(untrained, **options)
    assert not computed


def test_another_models_circuit_is_refused(untrained, chainer):
    with pytest.raises(numlever.NumleverError, match="other weights"):
        numlever.reasoning(untrained, circuit=numlever.Circuit.of(chainer, WORKING_HEADS))
