"""The pointer: where it aims, what it may know, and that it acts alike in the engine and under plain `generate`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import numlever
from bench import pointer as bench
from numlever import Add, Model, NumleverError, Problem, Repair
from numlever.engine import attached
from numlever.engine.edits import name_of_arm
from numlever.engine.replay import Replay
from numlever.engine.sites import Site
from numlever.experiments.repair import ladder
from numlever.experiments.repair.methods.pointer import METHOD
from numlever.experiments.repair.pointing import guide
from numlever.experiments.repair.pointing.aims import BLIND_OFFSETS, Aims, digit_places
from numlever.experiments.repair.pointing.blind_design import blind_design
from numlever.experiments.repair.pointing.edits import looking, pointing
from numlever.experiments.repair.pointing.heads import Heads
from numlever.experiments.repair.pointing.method import short_problems
from numlever.experiments.repair.pointing.operands import with_operands
from numlever.experiments.repair.pointing.random_mlps import with_random_mlps
from numlever.experiments.repair.repair import method_named
from numlever.methods.dataset import Dataset
from numlever.methods.teacher_forcing import TeacherForcedReading
from numlever.methods.work import Work
from numlever.runs import UnitStore
from numlever.tasks import ARITHMETIC, Prompt, Wording
from numlever.tasks.answers.rule import INTEGERS


@pytest.fixture(scope="module")
def planted(words):
    """It adds a column only while four heads of its second layer are shown the digits, as they were in training.
    Its other heads write next to nothing."""
    hf = tiny.random_model(num_hidden_layers=2, num_attention_heads=8, head_dim=8, intermediate_size=256)
    first, second = hf.requires_grad_(False).model.layers
    for weight in (first.self_attn.o_proj.weight, first.mlp.down_proj.weight, second.self_attn.o_proj.weight[:, 32:]):
        weight *= 0.02
    model, rng, batches = Model(hf, words), np.random.default_rng(0), []
    for pairs in rng.integers(10**7, 10**8, (48, 40, 2)):
        prompts = dataset(words, [Problem(*pair) for pair in pairs.tolist()]).prompts
        passes = (pairs[..., None] // 10 ** np.arange(9) % 10).sum(axis=1) == 9
        starts = torch.tensor([len(prompt.answer_ids) - 1 for prompt in prompts])
        aims = Aims.guided(digit_places(prompts), starts, torch.tensor(passes))
        answers = words([str(total).ljust(10, "\n") for total in pairs.sum(axis=1)]).input_ids
        fed = [replace(prompt, answer_ids=tuple(own)) for prompt, own in zip(prompts, answers, strict=True)]
        arm = (looking(1, range(4), 16 * torch.eye(4), aims),)
        batches.append((Replay(model, fed, 1), arm, torch.tensor(answers)))
    optimizer = torch.optim.Adam([*second.mlp.requires_grad_().parameters(), hf.lm_head.requires_grad_().weight], 2e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 5 * len(batches))
    for replay, arm, tokens in batches * 5:
        torch.nn.functional.cross_entropy(replay.logits(arm).mT, tokens).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return hf


@pytest.fixture(scope="module")
def pointed(planted, words, tmp_path_factory):
    """Unpointed, those heads do nothing that a circuit could find, so they are given."""
    heads = Heads([Site(1, "pattern", unit) for unit in range(4)], 16 * np.eye(4, dtype=np.float32), [])
    sizes = {"digits": 7, "fit_digits": 4, "fit_steps": 96, "lengths": "9", "n": 200, "max_tokens": 10}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Heads, "of", lambda *_: heads)
        patch.setattr("numlever.experiments.repair.methods.pointer.GUIDE_BATCHES", 240)
        options = {"template": "bare", "progress": False, "out": tmp_path_factory.mktemp("pointed") / "run"}
        options |= {"method": "pointer,pointer_blind", "random_heads": True, "random_mlps": True}
        return numlever.repair(planted, tokenizer=words, **sizes | options)


@pytest.fixture(scope="module")
def repair(pointed):
    return Repair.load(pointed.folder / "repairs" / "pointer.safetensors")


@pytest.fixture(scope="module")
def blind(pointed):
    return Repair.load(pointed.folder / "repairs" / "pointer_blind.safetensors")


@pytest.fixture(params=["repair", "blind"])
def either(request):
    return request.getfixturevalue(request.param)


def dataset(words, problems):
    return Dataset(ARITHMETIC, problems, Wording("bare"), words)


@given(st.integers(1, 10**9), st.integers(1, 10**9), st.sets(st.integers(0, 9)))
def test_each_step_aims_at_its_column_and_the_nearest_below_that_is_not_passed(words, a, b, passed):
    (prompt,), start = dataset(words, [Problem(a, b)]).prompts, len(str(a + b)) - 1
    places = digit_places([prompt])
    passes = torch.tensor([[column in passed for column in range(places.shape[1])]])
    aims = Aims.guided(places, torch.tensor([start]), passes)

    def tokens(column):
        ends = len(str(a)) - 1, len(f"{a}+{b}") - 1
        return [end - column if 0 <= column < len(str(n)) else -1 for n, end in zip((a, b), ends, strict=True)]

    for step, column in enumerate(range(start, -2, -1)):
        below = max((k for k in range(column) if k not in passed), default=-1)
        assert aims.tokens[0, step].tolist() == tokens(column) + tokens(below)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("What is 12 plus 345? ", ["12", "345"]),
        ("1+2=3\n1,234+56=", ["1234", "56"]),
        ("1+2+3=", []),
        ("1.5+2=", []),
        ("-12+5=", []),
        ("12 + -5=", []),
        ("12-5=", ["12", "5"]),
        ("In 1890, ", []),
        (".23+31=", []),
        ("23+.31=", []),
        ("- 23+31=", []),
        ("Sum:\n-23+31=", []),
        ("23 - 31 = ", ["23", "31"]),
        ("007+31=", []),
        ("12%+31=", []),
        ("0x12+31=", []),
        ("12+31^", []),
        ("11\n+22\n+33\n=", []),
        ("11\n22\n33\nTotal: ", []),
        ("11 +\n22 + 33 = ", []),
        ("Q: 1+2\nA: 3\nQ: 22+33\nA: ", ["22", "33"]),
        ("What is the sum of 22 and 33?\nAnswer: ", ["22", "33"]),
    ],
)
def test_the_operands_are_found_in_plain_text_or_the_prompt_is_left_alone(words, text, found):
    prompt = with_operands(Prompt(tuple(words(text).input_ids)), words)
    assert [words.decode([prompt.ids[k] for k in own]) for _, own in prompt.spans] == found


@pytest.mark.parametrize(
    ("text", "operands"),
    [("12½ + 31 = ", []), ("12 + 31² = ", []), ("Exercise 7 12 + 34 = ", []), ("Add 12 + 34 = ", ["12", "34"])],
)
def test_the_operands_are_found_as_they_stand_with_a_tokenizer_that_drops_spaces(text, operands):
    tokenizer = tiny.sentencepiece()
    prompt = with_operands(Prompt(tuple(tokenizer(text).input_ids)), tokenizer)
    assert [tokenizer.decode([prompt.ids[k] for k in tokens]) for _, tokens in prompt.spans] == operands


@given(st.integers(1, 10**9), st.integers(1, 10**9), st.booleans())
def test_blind_aims_follow_from_the_lengths_and_the_first_digit(words, a, b, begins_with_one):
    aims = Aims.blind(digit_places(dataset(words, [Problem(a, b)]).prompts), torch.tensor([begins_with_one]))
    lengths = len(str(a)), len(str(b))
    ends = lengths[0] - 1, sum(lengths)
    top = max(lengths) - 1
    columns = [top] * (begins_with_one and lengths[0] == lengths[1]) + list(range(top, -1, -1))
    for step, column in enumerate(columns):
        expected = [
            end - column - offset if 0 <= column + offset < length else -1
            for offset in BLIND_OFFSETS
            for length, end in zip(lengths, ends, strict=True)
        ]
        assert aims.tokens[0, step].tolist() == expected
    assert set(aims.tokens[0, len(columns)].tolist()) == {-1}
    assert aims.is_over[0].tolist().count(False) == len(columns) + 1


def test_the_blind_pointer_knows_nothing_of_the_digits_values_and_the_guided_one_does(repair, blind, planted, words):
    def edits(pointer, a, b, first_digit):
        plan = method_named(pointer.method).attachable(pointer, planted, words)
        arm, _ = plan([Prompt(tuple(words(f"{a}+{b}=").input_ids))], np.array(words(first_digit).input_ids))
        return name_of_arm(arm)

    assert edits(blind, 1234, 1111, "2") == edits(blind, 4999, 4001, "9") != edits(blind, 4999, 4001, "1")
    assert edits(repair, 1234, 1111, "2") != edits(repair, 4999, 4001, "2")


def test_the_blind_design_centres_what_the_heads_fetch(planted, words, tmp_path):
    work = Work(Model(planted, words), INTEGERS, 4, UnitStore(tmp_path), "", quiet=True)
    pairs = np.random.default_rng(0).integers(10, 10**4, (60, 2)).tolist()
    prompts = dataset(words, [Problem(*pair) for pair in pairs]).prompts
    heads = Heads([Site(1, "pattern", unit) for unit in range(4)], np.eye(4, dtype=np.float32), [])
    design, first = blind_design(work, heads, prompts, words("1").input_ids[0])
    aims = design.aims(prompts, planted)
    tensors = design.tensors({name: torch.tensor(array) for name, array in first.items()})
    tensors["offset1"] *= 0
    outputs = TeacherForcedReading(prompts, [Site(1, "head")], [], arm=pointing(design.heads, tensors, aims))
    outputs = outputs.compute(work.model, work.stop)["1.head"]
    at_digits = outputs[(aims.columns[:, : outputs.shape[1]] >= 0).numpy() & np.isfinite(outputs).all(axis=(2, 3))]
    assert np.abs(at_digits.mean(axis=0)).max() < 0.02 * np.abs(at_digits).max()
    variances = (at_digits.reshape(len(at_digits), -1) @ tensors["down1"].numpy()).var(axis=0)
    assert 0.9 < variances[0] < 1.05


def test_random_mlps_are_as_loud_as_the_residual_stream_and_leave_the_model_alone(adder, words, tmp_path):
    work = Work(Model(adder, words), INTEGERS, 4, UnitStore(tmp_path), "", quiet=True)
    prompts = dataset(words, short_problems("add", 2, 0, "problem")[:40]).prompts
    before = {name: weight.clone() for name, weight in adder.state_dict().items()}
    copy = with_random_mlps(work, 2, prompts, 0)
    assert all(torch.equal(weight, before[name]) for name, weight in adder.state_dict().items())
    changed = {name for name, weight in copy.model.hf.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {name for name in before if ".2.mlp." in name or ".3.mlp." in name}
    assert copy.context != work.context
    seen = copy.get(TeacherForcedReading(prompts, [Site(1), Site(2, "mlp")], []))
    assert np.nanmean(seen["2.mlp"] ** 2) == pytest.approx(np.nanmean(seen["1"] ** 2), rel=1e-3)


@pytest.mark.parametrize(
    ("random_right", "copies_right", "verdict"), [(1, 1, "beats control"), (0, 1, "not clear"), (1, 0, "not clear")]
)
def test_neurons_do_the_adding_only_if_random_ones_and_copying_are_spared(
    random_right, copies_right, verdict, monkeypatch
):
    def rung(share_right, draws=1):
        return ladder._Scored(SimpleNamespace(after=np.arange(60) < 60 * share_right), draws)

    scored = {"pointer": rung(1), "pointer_knocked_out": rung(0), "pointer_random_knocked_out": rung(random_right, 5)}
    monkeypatch.setattr(ladder, "copied_rightly", lambda *_: [rung(share).outcome.after for share in (1, copies_right)])
    test = SimpleNamespace(work=None, data=None)
    figures = ladder._ablation_figures(test, scored, "pointer", "pointer_knocked_out", ())
    assert figures.summary["repair.pointer_knocked_out.lost"]["verdict"] == verdict


def test_the_guide_is_named_wherever_the_pointers_figure_stands(pointed, repair, planted, words):
    named = "outside network works out the carries"
    texts = [
        repr(pointed),
        pointed.report.read_text(),
        repr(numlever.ask("57 + 68", planted, tokenizer=words, repair=repair)),
    ]
    texts += [line for line in pointed.findings if "(pointer)" in line]
    assert len(texts) == 4
    assert all(named in " ".join(text.split()) or "from outside" in text for text in texts)
    assert named in pointed.summary["repair.pointer.accuracy"]["setting"]["outside_help"]
    by_length = pointed.tables["repairs"].query("condition == '9 digits'")
    assert {"plain", "restated", "pointer_unfitted", "pointer_blind", "pointer", "pointer_random_mlps"} <= set(
        by_length["method"]
    )
    assert pointed.summary["repair.length.pointer.9.right"]["verdict"]
    assert pointed.summary["repair.pointer.over_random_mlps"]["control"] == "random MLPs"


def test_it_adds_longer_numbers_than_it_was_fitted_on_and_random_heads_do_not(pointed):
    value = {name.removeprefix("repair."): figure["value"] for name, figure in pointed.summary.items()}
    table = pointed.tables["repair_answers"]
    rows = zip(table["answer"].map(str), table["text"], strict=True)
    table = table.assign(right=[sum(map(str.__eq__, answer, text)) / len(answer) for answer, text in rows])
    digits = table.groupby("method")["right"].mean()
    assert digits["pointer"] > 0.75
    assert max(digits["plain"], digits["pointer_random_heads"], digits["pointer_unfitted"]) < digits["pointer"] - 0.1
    # This model writes a leading 1 only when it is shown an empty column, which the blind pointer cannot know to do.
    no_overflow = table[table["answer"] < 10**7].groupby("method")["right"].mean()
    assert no_overflow["pointer_blind"] > no_overflow["plain"] + 0.2
    assert value["pointer.perplexity"] == value["plain.perplexity"]
    assert "Fitted on at most 4 digits" in repr(pointed)
    assert "Accuracy against length" in pointed.report.read_text()


def test_the_heads_and_neurons_come_from_the_circuit(adder, words, tmp_path):
    work = Work(Model(adder, words), INTEGERS, 4, UnitStore(tmp_path), "", quiet=True)
    data = dataset(words, short_problems("add", 2, 0, "problem"))
    heads = Heads.of(work, data, [0, 1, 2, 3], 0)
    ranked = [ranking.kinds["head"] for ranking in heads.rankings]
    strong = {own.site(k) for own in ranked for k, effect in enumerate(own.effects) if effect.value >= 0.05}
    assert {site._replace(part="head") for site in heads.sites} <= strong
    assert heads.look.sum(axis=1).min() >= 0.25
    two_heads = Heads([Site(1, "pattern", 0), Site(3, "pattern", 2)], heads.look[:2], [])
    draws = two_heads.random_draws(work.model, 0)
    assert len(draws) > 1
    for draw in draws:
        assert not set(draw.sites) & set(two_heads.sites)
        assert [site.layer for site in draw.sites] == [1, 3]
    leading, random_arms = heads.neuron_ablations(0)
    top, *drawn = ({(e.site.layer, unit) for e in arm for unit in e.site.units} for arm in (leading, *random_arms))
    assert {(own.site(0).layer, own.site(0).units) for own in (r.kinds["neuron"] for r in heads.rankings)} <= top
    assert len({frozenset(neurons) for neurons in drawn}) == 5
    for neurons in drawn:
        assert not neurons & top
        assert sorted(layer for layer, _ in neurons) == sorted(layer for layer, _ in top)


def test_the_guide_knows_where_answers_start_after_chains_longer_than_any_that_it_saw(repair, planted, words):
    firsts = np.random.default_rng(0).integers(10**11, 9 * 10**11, 50).tolist()
    prompts = dataset(words, [Problem(a, 10**12 - a - short) for a in firsts for short in (0, 1)]).prompts
    starts, _ = guide.guided(repair.arrays, prompts, planted)
    assert (starts == torch.tensor([12, 11] * 50)).float().mean() > 0.9


def test_its_edits_do_not_depend_on_the_answer(repair, planted, words):
    model, data = Model(planted, words), dataset(words, [Problem(57, 68), Problem(12, 3)])
    arm = METHOD.arm(repair, model, data, None)
    blind, _ = METHOD.attachable(repair, planted, words)([Prompt(prompt.ids) for prompt in data.prompts])
    assert name_of_arm(arm) == name_of_arm(blind)


def test_attached_it_writes_what_the_run_scored_in_padded_batches(pointed, either, planted, words):
    model = Model(planted, tiny.tokenizer())
    rows = pointed.tables["repair_answers"].query("method == @either.method")
    texts = ["a longer text, which pads the others", *(problem.replace(" ", "") + "=" for problem in rows["problem"])]
    plain, repaired = (bench.continued(model, pointer, texts, 9) for pointer in (None, either))
    scored = [text.partition("\n")[0][:9] for text in rows["text"]]
    assert [text.partition("\n")[0] for text in repaired[1:]] == scored
    assert len({len(text) for text in scored}) > 1
    assert repaired[0] == plain[0]
    assert repaired != plain
    with either.attach(model):
        assert [text.partition("\n")[0] for text in model.generate(texts[1:], max_tokens=9)[0]] == scored


class RepeatFirstToken:
    """A plan that makes the model write its first token again at the second step."""

    sites = (Site(3),)
    needs_first_tokens = True

    def __init__(self, model):
        self.model = model

    def __call__(self, prompts, first_tokens=None):
        tokens = np.zeros(len(prompts), dtype=int) if first_tokens is None else first_tokens
        vectors = 1e4 * self.model.unembedding_rows(tokens.tolist())
        values = torch.stack([0 * vectors, vectors], dim=1)
        return (Add(3, values, at="answer"),), np.ones(len(prompts), dtype=bool)


def unlikely_first_token(row, ids):
    return [2 + row] if len(ids) == 6 else list(range(12))


@pytest.mark.parametrize(
    "options", [{}, {"use_cache": False}, {"num_beams": 2}, {"prefix_allowed_tokens_fn": unlikely_first_token}]
)
def test_a_plan_is_told_the_first_token_that_was_written(adder, words, options):
    model, texts = Model(adder, words), ["81+71=", "12+21=", "33+42=", "25+31="]
    ids = torch.tensor(words(texts).input_ids)
    with attached(adder, RepeatFirstToken(model)):
        written = adder.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=2, **options)[:, -2:]
        in_the_engine = model.generate(texts, max_tokens=2)[0]
    assert written[:, 0].tolist() == written[:, 1].tolist()
    assert len(set(written[:, 0].tolist())) > 2
    assert in_the_engine == [2 * text[0] for text in model.generate(texts, max_tokens=2)[0]]


def test_the_benchmark_agrees_with_the_run(pointed, repair, planted):
    rows = pointed.tables["repair_answers"].query("method == 'pointer'")
    problems = [Problem(*map(int, problem.split("+"))) for problem in rows["problem"]]
    assert bench.score(Model(planted, tiny.tokenizer()), repair, problems, "bare") == list(rows["outcome"] == "right")


def test_ask_shows_where_the_heads_look_before_and_after(repair, planted, words):
    result = numlever.ask("57 + 68", planted, tokenizer=words, repair=repair)
    looks = result.tables["looks"].query("step == 2").groupby("method")["index"].agg(set)
    assert looks["edited"] == {1, 4} != looks["plain"]  # the units, at the step that writes them
    assert "writing 5" in repr(result)


@pytest.mark.parametrize(
    ("style", "op", "cause"),
    [("threes", "add", "joins digits"), ("digits", "mul", "column by column"), ("digits", "add", "")],
)
def test_a_model_that_it_cannot_serve_gets_the_reason(style, op, cause):
    words = tiny.tokenizer(style)
    sizes = {"digits": 3, "n": 30, "max_tokens": 4, "progress": False}
    model = tiny.random_model(vocabulary=len(words))
    result = numlever.repair(model, tokenizer=words, method="pointer", op=op, **sizes)
    assert any("The pointer repair could not be fitted" in line and cause in line for line in result.findings)
    assert not list(result.folder.glob("repairs/*"))


@pytest.mark.parametrize("control", ["random_heads", "random_mlps"])
@pytest.mark.parametrize(("command", "method"), [("repair", "vector,pointer_blind"), ("study", None)])
def test_its_controls_are_refused_without_it(command, method, control):
    words = tiny.tokenizer("digits")
    model = tiny.random_model(vocabulary=len(words))
    with pytest.raises(NumleverError, match=f"--{control.replace('_', '-')} is a control for the method pointer"):
        getattr(numlever, command)(model, tokenizer=words, method=method, progress=False, **{control: True})


def test_it_is_no_fixed_edit(repair):
    with pytest.raises(NumleverError, match="Use its attach"):
        _ = repair.edits
