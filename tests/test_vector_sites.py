"""Queries, keys and values, against plain hooks on a twin in which no two heads share a key or a value."""

from contextlib import contextmanager

import pytest
import reference
import tiny
import torch

from numlever import Add, Model, NumleverError, Replace
from numlever.engine import attached
from numlever.engine.gradients import frozen
from numlever.engine.layouts import FUSED, VECTORS
from numlever.engine.projections import projection_of
from numlever.engine.replay import Replay
from numlever.tasks import Prompt

PLAIN = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
NORMED = ("self_attn.q_norm", "self_attn.k_norm", "self_attn.v_proj")
FALCON = ("self_attention.query_key_value",) * 3
MODULES = dict.fromkeys(["llama", "mistral", "qwen2", "gemma2", "granite", "phi", "opt", "mixtral", "gpt_oss"], PLAIN)
MODULES |= dict.fromkeys(["qwen3", "gemma3_text", "olmo2", "qwen3_5_text"], NORMED) | {
    "lfm2": ("self_attn.q_layernorm", "self_attn.k_layernorm", "self_attn.v_proj"),
    "gemma4_text": ("self_attn.q_norm", "self_attn.k_norm", "self_attn.v_norm"),
    "gptj": ("attn.q_proj", "attn.k_proj", "attn.v_proj"),
    "gpt2": ("attn.c_attn",) * 3,
    "phi3": ("self_attn.qkv_proj",) * 3,
    "gpt_neox": ("attention.query_key_value",) * 3,
    "bloom": FALCON,
    "falcon": FALCON,
}
# Block 1 attends in every family. In this Gemma 4, blocks 2 and 3 then use its keys and values.
CASES = {family: (family, {}) for family in MODULES} | {
    "gemma4_text": ("gemma4_text", {"num_kv_shared_layers": 2}),
    "gpt_oss": ("gpt_oss", {"num_key_value_heads": 2, "head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 2}),
    "gemma3 with one key": ("gemma3_text", {"num_key_value_heads": 1}),
    "falcon in groups": ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 2}),
}
TEXTS = ["1+3=", "12+39=", "507+88="]  # The first has as many tokens as the models have heads.


def twin_of(hf, family, changes):
    """The same function, with each group's weights copied for each of its heads."""
    if family == "falcon":
        twin = tiny.random_model(family, **changes | {"num_kv_heads": 4, "multi_query": False})
    elif hf.config.to_dict().get("num_key_value_heads", 4) < 4:
        twin = tiny.random_model(family, **changes | {"num_key_value_heads": 4})
    else:
        return tiny.random_model(family, **changes)
    weights = hf.state_dict()
    for name, wanted in twin.state_dict().items():
        weight = weights[name]
        if weight.shape == wanted.shape:
            continue
        if family == "phi3":
            order = [0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 7, 7]
        elif family == "falcon":
            order = [0, 2, 3, 1, 2, 3, 4, 6, 7, 5, 6, 7] if changes else [0, 4, 5, 1, 4, 5, 2, 4, 5, 3, 4, 5]
        else:
            order = [0, 0, 1, 1] if 2 * len(weight) == len(wanted) else [0, 0, 0, 0]
        weights[name] = weight.unflatten(0, (max(order) + 1, -1))[order].flatten(0, 1)
    twin.load_state_dict(weights)
    return twin


def load(case):
    family, changes = CASES[case]
    hf = tiny.random_model(family, **changes)
    return Model(hf, tiny.tokenizer()), twin_of(hf, family, changes)


@pytest.fixture(scope="module", params=CASES)
def pair(request):
    return load(request.param)


@pytest.fixture(scope="module")
def llama_pair():
    return load("llama")


@contextmanager
def hooked(twin, part, change):
    """`change` gets block 1's vectors (tokens, heads, d_head) to edit in place."""
    family, index = twin.config.model_type, VECTORS.index(part)

    def hook(module, inputs, output):
        output = output.clone()
        row = output[0]
        if family in ("gpt2", "phi3"):
            change(row.view(-1, 3, 4, 8)[:, index])
        elif family in ("gpt_neox", "bloom", "falcon"):
            change(row.view(-1, 4, 3, 8)[:, :, index])
        elif family == "gemma3_text" and part != "value":
            change(row.transpose(0, 1))
        else:
            change(row.view(len(row), 4, -1))
        return output

    with reference.blocks(twin)[1].get_submodule(MODULES[family][index]).register_forward_hook(hook):
        yield


def ids_of(model, text):
    return model.tokenizer(text)["input_ids"]


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=1e-3)


def test_readings_equal_plain_hooks_and_the_projections_columns(pair):
    model, twin = pair
    read = model.activations(TEXTS, [f"1.{part}{units}" for part in VECTORS for units in ("", "[1]")])
    for part in VECTORS:
        seen = []
        with hooked(twin, part, lambda vectors, seen=seen: seen.append(vectors[-1])):
            for text in TEXTS:
                reference.forward(twin, ids_of(model, text))
        close(read[f"1.{part}"], torch.stack(seen))
        close(read[f"1.{part}[1]"], torch.stack(seen)[:, 1])

        projection = projection_of(model.network.blocks[1], part)
        outputs = []
        with projection.module.register_forward_hook(lambda *call, outputs=outputs: outputs.append(call[2])):
            reference.forward(model.hf, ids_of(model, TEXTS[-1]))
        vectors = outputs[0][0, -1][projection.columns()]
        if not projection.norm_spans_heads:
            close(projection.norm(vectors) if projection.norm else vectors, seen[-1])


def test_an_edit_reaches_one_head_of_its_group_in_sweeps_and_while_generating_and_attached(pair):
    model, twin = pair
    vector = 3 * torch.randn(model.parts.shape(Add("1.key[1]", 0).site), generator=torch.Generator().manual_seed(0))
    cases = [
        (Add("1.query[2]", vector, at="answer"), lambda n: lambda x: x[n - 1 :, 2].add_(vector)),
        (Replace("1.key[1]", vector, at="last-1"), lambda n: lambda x: x[n - 2, 1].copy_(vector)),
        (Add("1.value[0]", vector, at="all"), lambda n: lambda x: x[:, 0].add_(vector)),
    ]
    arms = [[], *([edit] for edit, _ in cases)]
    clean, *logits = model.logits(TEXTS, arms)
    written = model.generate(TEXTS, arms, max_tokens=3)[1:]
    for arm, (edit, change) in enumerate(cases):
        assert (logits[arm] - clean).abs().max() > 1e-3
        for row, text in enumerate(TEXTS):
            with hooked(twin, edit.site.part, change(len(text))):
                close(logits[arm][row], reference.forward(twin, ids_of(model, text))[0][-1])
        ids = ids_of(model, TEXTS[1])
        with hooked(twin, edit.site.part, change(len(ids))):
            new = reference.generate(twin, model.tokenizer, ids, None, 3, None)
            expected = reference.forward(twin, ids + new[:-1])[0][len(ids) - 1 :]
        assert written[arm][1] == model.tokenizer.decode(new, skip_special_tokens=True)
        with attached(model.hf, (edit,)):
            steps = model.hf.generate(
                torch.tensor([ids]), max_new_tokens=3, output_logits=True, return_dict_in_generate=True
            )
        close(torch.cat(steps.logits), expected)
    close(reference.forward(model.hf, ids)[0][-1], clean[1])  # The model is as it was.


@pytest.mark.parametrize("also_read", [[], ["1.pattern"]])  # A pattern needs the cache of transformers.
def test_reading_keys_changes_no_generated_token(llama_pair, also_read):
    model, _ = llama_pair
    prompts = [Prompt(tuple(ids_of(model, text))) for text in TEXTS]
    stop = model.stop_rule(4, None)
    decoded = model.decode(prompts, [()], stop, at=["last"], sites=["1.key", "2.value[1]", *also_read])
    assert (decoded.tokens == model.decode(prompts, [()], stop).tokens).all()


def test_the_gradient_of_a_key_is_that_of_one_head_after_a_cached_prefix(llama_pair):
    model, twin = llama_pair
    vector = torch.ones(8, requires_grad=True)
    prompt = Prompt(tuple(ids_of(model, TEXTS[1])), (5, 6))
    with frozen(model):
        logits = Replay(model, [prompt], layer=1).logits((Add("1.key[2]", vector, at="answer"),))[0]
    with hooked(twin, "key", lambda x: x[5:, 2].add_(vector)):
        expected = reference.forward(twin, [*prompt.ids, 5], gradients=True)[0][5:]
    close(logits, expected)
    close(*(torch.autograd.grad(result[:, 3].sum(), vector) for result in (logits, expected)))


def test_gradients_and_log_probabilities_tell_the_heads_of_a_group_apart(llama_pair):
    model, twin = llama_pair
    gradients = model.gradients(TEXTS, "1.value", lambda logits: logits[..., 3], at="token[1]")["1.value"]
    logprobs = model.logprobs(TEXTS, ["12"] * 3, [[Replace("1.key[1]", 0, at="all")]])[0]
    for row, text in enumerate(TEXTS):
        shift = torch.zeros(4, 8, requires_grad=True)
        with hooked(twin, "value", lambda x, shift=shift: x[1].add_(shift)):
            logits = reference.forward(twin, ids_of(model, text), gradients=True)[0]
        close(gradients[row], torch.autograd.grad(logits[-1, 3], shift)[0])
        ids = ids_of(model, text + "12")
        with hooked(twin, "key", lambda x: x[:, 1].zero_()):
            steps = reference.forward(twin, ids)[0][-3:-1].log_softmax(dim=-1)
        close(logprobs[row].float(), steps[[0, 1], ids[-2:]].sum())


def test_attachments_of_one_block_may_end_in_any_order(llama_pair):
    model, twin = llama_pair
    ids = ids_of(model, TEXTS[0])
    first = attached(model.hf, (Add("1.key[0]", torch.ones(8), at="all"),))
    first.__enter__()
    with attached(model.hf, (Add("1.value[3]", torch.ones(8), at="all"),)):
        first.__exit__(None, None, None)
        with hooked(twin, "value", lambda x: x[:, 3].add_(1)):
            close(reference.forward(model.hf, ids)[0], reference.forward(twin, ids)[0])
    assert model.network.blocks[1].self_attn.num_key_value_groups == 2
    close(reference.forward(model.hf, ids)[0], reference.forward(twin, ids)[0])


@pytest.mark.parametrize(
    ("family", "module", "packing"), [("gpt2", "c_attn", "by group"), ("gpt_neox", "query_key_value", "by part")]
)
def test_the_survey_refuses_a_wrong_packing(monkeypatch, family, module, packing):
    monkeypatch.setitem(FUSED, module, packing)
    with pytest.raises(NumleverError, match="on that head alone"):
        Model(tiny.random_model(family), tiny.tokenizer()).activations(TEXTS, "1.key[0]")


def test_a_block_that_borrows_its_keys_has_only_queries():
    model, _ = load("gemma4_text")
    assert model.activations(TEXTS, "3.query")["3.query"].shape == (3, 4, 16)
    with pytest.raises(NumleverError, match="of an earlier one"):
        model.activations(TEXTS, "3.key[0]")
