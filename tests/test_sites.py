"""Sites inside a block, against plain hooks on modules that are named here by hand."""

from contextlib import ExitStack

import pytest
import reference
import tiny
import torch
from transformers.models.gpt_oss.modeling_gpt_oss import eager_attention_forward

from numlever import Add, Model, NumleverError, Replace
from numlever.engine import Stretch
from numlever.engine.engines import SharingEngine
from numlever.engine.gradients import frozen
from numlever.engine.layouts import LAYOUTS
from numlever.engine.replay import Replay
from numlever.tasks import Prompt

LLAMA = ("self_attn", "self_attn.o_proj", "mlp", "mlp.down_proj")
NORMED = ("post_attention_layernorm", "self_attn.o_proj", "post_feedforward_layernorm", "mlp.down_proj")
MODULES = dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "phi3"], LLAMA) | {
    **dict.fromkeys(["gemma2", "gemma3_text", "gemma4_text", "olmo2"], NORMED),
    "phi": ("self_attn", "self_attn.dense", "mlp", "mlp.fc2"),
    "gpt2": ("attn", "attn.c_proj", "mlp", "mlp.c_proj"),
    "gptj": ("attn", "attn.out_proj", "mlp", "mlp.fc_out"),
    "gpt_neox": ("attention", "attention.dense", "mlp", "mlp.dense_4h_to_h"),
    "falcon": ("self_attention", "self_attention.dense", "mlp", "mlp.dense_4h_to_h"),
}
PARTS = ("attention", "head", "mlp", "neuron")
TEXTS = ["12+34=", "12+39=", "507+88="]
V = torch.randn(4, 32, generator=torch.Generator().manual_seed(1))


def build(family, **changes):
    if family != "gemma4_text":
        return tiny.random_model(family, **changes)
    hf = tiny.random_model(family, global_head_dim=8, **changes)
    for block in reference.blocks(hf):
        block.layer_scalar.fill_(0.7)
    return hf


def load(family, **changes):
    return Model(build(family, **changes), tiny.tokenizer())


@pytest.fixture(scope="module", params=MODULES)
def model(request):
    return load(request.param)


@pytest.fixture(scope="module")
def llama():
    return load("llama")


def hooked(model, layer, changes):
    """Each change gets a part's tensor (tokens, width) to edit in place."""
    hooks, block = ExitStack(), reference.blocks(model.hf)[layer]

    def changed(change, tensor):
        change((tensor := tensor.clone())[0])
        return tensor

    for part, change in changes.items():
        module = block.get_submodule(MODULES[model.config.model_type][PARTS.index(part)])
        if part in ("head", "neuron"):
            hook = module.register_forward_pre_hook(lambda _, x, f=change: changed(f, x[0]))
        else:
            hook = module.register_forward_hook(
                lambda _, x, y, f=change: (changed(f, y[0]), *y[1:]) if isinstance(y, tuple) else changed(f, y)
            )
        hooks.enter_context(hook)
    return hooks


def ids_of(model, text):
    return model.tokenizer(text)["input_ids"]


def test_readings_equal_plain_hooks_and_the_models_own_attention(model):
    sites = [f"2.{part}" for part in (*PARTS, "pattern", "head[1]", "head[3,0]", "neuron[5]", "pattern[2]")]
    found = model.activations(TEXTS, sites)
    eager = build(model.config.model_type)
    eager.set_attn_implementation("eager")
    for row, text in enumerate(TEXTS):
        seen = {}
        with hooked(
            model, 2, {part: lambda x, part=part, seen=seen: seen.update({part: x[-1].clone()}) for part in PARTS}
        ):
            reference.forward(model.hf, ids_of(model, text))
        heads = seen["head"].view(4, 8)
        weights = eager(torch.tensor([ids_of(model, text)]), output_attentions=True).attentions[2][0, :, -1].detach()
        weights = torch.nn.functional.pad(weights, (0, 7 - len(text)))
        wanted = [seen["attention"], heads, seen["mlp"], seen["neuron"], weights]
        for site, each in zip(sites, [*wanted, heads[1], heads[[3, 0]], seen["neuron"][5:6], weights[2]], strict=True):
            # Gemma 2 caps its scores in eager attention alone.
            torch.testing.assert_close(found[site][row], each, atol=5e-3 if "pattern" in site else 2e-4, rtol=1e-4)


def test_edits_share_their_work_and_equal_plain_hooks(model):
    cases = [
        ([], lambda n: {}),
        ([Add("1.attention", V[0], at="token[1]")], lambda n: {"attention": lambda x: x[1].add_(V[0])}),
        ([Replace("1.mlp", V[1], at="answer")], lambda n: {"mlp": lambda x: x[n - 1 :].copy_(V[1])}),
        ([Replace("1.head[2]", 3 * V[2, :8])], lambda n: {"head": lambda x: x[n - 1, 16:24].copy_(3 * V[2, :8])}),
        (
            [Add("1.head", V[3].view(4, 8), at="all"), Add("1.neuron[7,9]", 4 * V[0, :2], at="answer")],
            lambda n: {"head": lambda x: x.add_(V[3]), "neuron": lambda x: x[n - 1 :, 7:10:2].add_(4 * V[0, :2])},
        ),
    ]
    arms = [arm for arm, _ in cases]
    logits, texts = model.logits(TEXTS, arms), model.generate(TEXTS[:1], arms, max_tokens=3)
    assert model.engine is SharingEngine
    assert (logits[1:, 0] - logits[0, 0]).abs().amax(dim=-1).min() > 1e-3
    for arm, (_, changes) in enumerate(cases):
        for row, text in enumerate(TEXTS):
            with hooked(model, 1, changes(len(text))):
                wanted = reference.forward(model.hf, ids_of(model, text))[0][-1]
            torch.testing.assert_close(logits[arm, row], wanted, atol=2e-4, rtol=1e-4)
        with hooked(model, 1, changes(len(TEXTS[0]))):
            new = reference.generate(model.hf, model.tokenizer, ids_of(model, TEXTS[0]), None, 3, None)
        assert texts[arm][0] == model.tokenizer.decode(new, skip_special_tokens=True)


def test_a_head_that_is_pointed_at_the_first_token_gives_what_it_gave_there(model):
    """At the first token a head has nothing else to look at, so its output there is that token's value."""
    value = model.activations(["12+3"], "2.head[1]", at="token[0]")["2.head[1]"]
    arms = [[], [Replace("2.pattern[1]", torch.ones(1))], [Replace("2.head[1]", value)]]
    plain, pointed, replaced = model.logits(["12+3"], arms)
    torch.testing.assert_close(pointed, replaced, atol=2e-4, rtol=1e-4)
    assert (pointed - plain).abs().max() > 1e-3


def test_a_pattern_with_a_sink_is_the_models_own_and_is_edited_as_in_its_attention_function(monkeypatch):
    model = load("gpt_oss", num_key_value_heads=2, head_dim=8, num_local_experts=2, num_experts_per_tok=2)
    read = model.activations(TEXTS, "1.pattern")["1.pattern"]
    arms = [[], [Replace("1.pattern[2]", torch.tensor([0.5, 0, 0.25]), at="answer")]]
    clean, edited = model.logits(TEXTS, arms)
    written = model.generate(TEXTS[:1], arms, max_tokens=3)[1][0]
    assert read.sum(dim=-1).max() < 0.99  # The sink has the rest.
    assert (edited - clean).abs().max() > 1e-3
    for row, text in enumerate(TEXTS):
        weights = model.hf(torch.tensor([ids_of(model, text)]), output_attentions=True).attentions[1][0, :, -1]
        torch.testing.assert_close(read[row, :, : len(text)], weights, atol=1e-5, rtol=1e-4)

    def attend(module, query, key, value, *args, **kwargs):
        output, weights = eager_attention_forward(module, query, key, value, *args, **kwargs)
        if module.layer_idx == 1:
            output[0, len(text) - 1 :, 2] = 0.5 * value[0, 1, 0] + 0.25 * value[0, 1, 2]
        return output, weights

    monkeypatch.setattr("transformers.models.gpt_oss.modeling_gpt_oss.eager_attention_forward", attend)
    for row, text in reversed(list(enumerate(TEXTS))):
        wanted = reference.forward(model.hf, ids_of(model, text))[0][-1]
        torch.testing.assert_close(edited[row], wanted, atol=2e-4, rtol=1e-4)
    new = reference.generate(model.hf, model.tokenizer, ids_of(model, text), None, 3, None)
    assert written == model.tokenizer.decode(new, skip_special_tokens=True)


def test_blooms_attention_and_mlp_are_without_the_residual_stream():
    read = load("bloom").activations(TEXTS, ["0", "1.attention", "1.mlp", "1"])
    torch.testing.assert_close(read["0"] + read["1.attention"] + read["1.mlp"], read["1"])


def test_putting_back_what_was_read_changes_nothing_and_another_prompts_does(llama):
    for site in ("1.pattern", "1.pattern[0,3]", "1.head", "1.neuron"):
        own = llama.activations(TEXTS, site, at="all")[site]
        arms = [[], [Replace(site, own, at="all")], [Replace(site, own[[1, 0, 2]], at="all")]]
        plain, same, swapped = llama.logits(TEXTS, arms)
        torch.testing.assert_close(same, plain, atol=1e-4, rtol=1e-4)
        assert (swapped - plain)[0].abs().max() > 1e-3


def test_a_pattern_keeps_its_places_once_a_sliding_window_has_dropped_keys():
    model, weights = load("mistral"), torch.eye(9)[4]
    arm = [Replace("1.pattern[0]", weights, at="answer")]
    text = model.generate(["12+34="], [arm], max_tokens=3)[0][0]
    steps = [Replace("1.pattern[0]", weights, at=f"token[{token}]") for token in (5, 6, 7)]
    assert model.tokenizer.decode(model.logits(["12+34=" + text[:2]], [steps]).argmax()) == text[2]
    with pytest.raises(NumleverError, match="cannot see"):
        model.generate(["12+34="], [[Replace("1.pattern[0]", torch.ones(1), at="answer")]], max_tokens=3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: Add("1.head[4]", V[0, :8]), "has 0 to 3"),
        (lambda: Add("1.head[1,1]", V[:2, :8]), "at most once"),
        (lambda: Add("1.head", V[0]), r"Give \(4, 8\)"),
        (lambda: Add("1.mlp[0]", V[0]), "not a site"),
        (lambda: Stretch("1.pattern[0]", 1.0), "Use Add or Replace"),
        (lambda: Replace("1.pattern[0]", torch.eye(6)[5], at="token[2]"), "cannot see"),
    ],
)
def test_an_edit_that_cannot_act_says_why(llama, edit, message):
    with pytest.raises(NumleverError, match=message):
        llama.logits(TEXTS, [[edit()]])


@pytest.mark.parametrize(
    ("family", "lacking", "reason", "having"),
    [
        ("mixtral", "1.neuron", "no module mlp.down_proj", "1.mlp"),
        ("granite", "1.mlp", "do not add up to its output", "1.neuron"),  # it scales what its MLP gives
        ("lfm2", "0.head", "no module self_attn", "1.head"),
    ],
)
def test_a_site_that_a_family_lacks_is_refused_with_the_reason(family, lacking, reason, having):
    model = load(family)
    assert model.activations(TEXTS, having)[having].abs().sum() > 0
    with pytest.raises(NumleverError, match=reason):
        model.activations(TEXTS, lacking)


def test_the_self_check_refuses_a_wrong_layout(monkeypatch):
    name = next(name for name in LAYOUTS if "Llama" in name)
    monkeypatch.setitem(LAYOUTS, name, LAYOUTS[name]._replace(head="self_attn.q_proj"))
    with pytest.raises(NumleverError, match="heads do not add up"):
        load("llama").activations(TEXTS, "1.head")


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "gptj", "lfm2", "bloom"])
def test_a_replay_gives_the_logits_and_gradients_of_whole_passes(family):
    model, v = load(family), V[0].clone().requires_grad_()
    prompts = [
        Prompt(tuple(ids_of(model, text)), answer) for text, answer in zip(TEXTS, [(5, 6, 7), (8,)], strict=False)
    ]
    replay = Replay(model, prompts, layer=2)
    assert (replay.layer, replay.start) == ((0, 0) if family in ("lfm2", "bloom") else (2, 5))
    with frozen(model):
        for _ in range(2):
            found = replay.logits((Add(1, v, at="answer"),))
        for row, prompt in enumerate(prompts):
            fed = prompt.ids + prompt.answer_ids[:-1]
            wanted = reference.forward(model.hf, fed, reference.adding({1: v}, 5), gradients=True)[0][5:]
            own = found[row, : len(wanted)]
            torch.testing.assert_close(own, wanted, atol=2e-4, rtol=1e-4)
            slopes = [torch.autograd.grad(each[:, 3].sum(), v, retain_graph=True) for each in (own, wanted)]
            torch.testing.assert_close(*slopes, atol=2e-4, rtol=1e-3)
        with pytest.raises(ValueError, match="lies in what"):
            replay.logits((Add(0, v),))
