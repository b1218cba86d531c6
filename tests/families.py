"""A tiny random model of every causal family in transformers: each equals plain hooks, or is refused with its reason.

Gemma 4 and Qwen3.5 also go through every command.
It takes minutes, so `make test` leaves it out. `pytest tests/families.py -s` prints the counts of docs/models.md.
"""

import copy
from collections import defaultdict

import pytest
import reference
import tiny
import torch
from test_prompts import OPTIONAL
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import numlever
from numlever import Model, NumleverError, Problem
from numlever.engine import Add, attached
from numlever.engine.engines import PlainEngine
from numlever.engine.gradients import answer_loss, frozen
from numlever.engine.replay import Replay
from numlever.tasks import Wording

WORDS = tiny.tokenizer()
LAYERS = 4
# Each size, with the names that families give it.
NAMES = {
    64: "hidden_size n_embd d_model emb_dim embed_dim dim embedding_size embedding_dim word_embed_proj_dim "
    "input_embedding_size output_embedding_size lru_width out_hidden_size hidden_size_global "
    "adapter_in_dim adapter_out_dim adapter_input_size backbone_hidden_size",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks depth "
    "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads encoder_attention_heads "
    "num_key_value_heads num_kv_heads kv_n_heads swa_num_attention_heads swa_num_key_value_heads num_query_groups "
    "num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads linear_num_heads "
    "linear_num_key_heads index_n_heads num_decoder_attention_heads num_encoder_attention_heads",
    16: "head_dim v_head_dim swa_head_dim swa_v_head_dim kv_channels d_head dim_head q_lora_rank kv_lora_rank "
    "o_lora_rank index_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_head mamba_head_dim "
    "qk_rope_head_dim mamba_chunk_size chunk_size hidden_size_per_layer_input",
    8: "qk_nope_head_dim rotary_dim state_size ssm_state_size mamba_d_state mamba_n_heads mamba_num_heads laurel_rank",
    48: "intermediate_size ffn_dim d_ff dff dim_ff d_inner n_inner ffn_hidden_size decoder_ffn_dim encoder_ffn_dim "
    "moe_intermediate_size shared_intermediate_size shared_expert_intermediate_size intermediate_size_mlp "
    "moe_shared_expert_intermediate_size dense_intermediate_size expert_ffn_hidden_size feed_forward_size",
    2: "num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts o_groups",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers bos_token_id",
    0: "eos_token_id pad_token_id num_kv_shared_layers",
    5: "sliding_window sliding_window_size attention_window_size",
    len(WORDS): "vocab_size vocab_size_per_layer_input",
}
SIZES = {name: size for size, names in NAMES.items() for name in names.split()}
HYBRID = {"attn_layer_period": 2, "attn_layer_offset": 1}
GEMMA = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2}
OWN = {  # what the rules above get wrong, by the type of each configuration
    "bamba": {"attn_layer_indices": [1, 3]},
    "bailing_hybrid": {"num_local_experts": 4, "layer_group_size": 2},
    "blt": {"encoder_hash_byte_group_vocab": 100},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}}
    },
    "dots1": {"n_shared_experts": 1},
    "dots3_note_text": {"shared_experts_intermediate_size": 48},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": GEMMA,
    "gemma4_text": GEMMA | {"global_head_dim": 32},
    "gemma4_unified_text": GEMMA | {"global_head_dim": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 5},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "jamba": HYBRID,
    "kolibri1_1": {
        "layer_types": ["sliding_attention", "indexed_attention"] * 2,
        "kv_source_layers": [0, 1, 2, 1],
        "index_layers": [1],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 64,
        "indexer_compress_ratio": 4,
    },
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * LAYERS},
    "zamba": {"attention_hidden_size": 128, "attention_head_dim": 32},
    "zamba2": {"attention_hidden_size": 128, "attention_head_dim": 32, "hybrid_layer_ids": [1, 3]},
    "zaya": {"num_experts_per_tok": 1},
    "xmod": {"default_language": "en_XX"},
}
PROMPTS = Wording("spaced").prompts([Problem(12, 34), Problem(12, 39), Problem(507, 88)], WORDS)
OUTCOMES = defaultdict(list)


def small(default, lists):
    """The arguments for a tiny configuration. With `lists`, those for each layer keep one layer of each kind."""
    values, found = vars(default), {}
    kinds = values.get("layer_types") or values.get("layers_block_type") or [0]
    picked = ([kinds.index(kind) for kind in dict.fromkeys(kinds)] * LAYERS)[:LAYERS]
    for name, value in values.items():
        if isinstance(value, PreTrainedConfig):
            found[name] = type(value)(**small(value, lists))
        elif name in SIZES and (type(value) in (int, list) or name.endswith(("heads", "experts", "tok", "head_dim"))):
            found[name] = SIZES[name]
        elif lists and isinstance(value, list) and len(value) == getattr(default, "num_hidden_layers", None):
            found[name] = [value[index] for index in picked]
        elif name in ("is_decoder", "causal", "is_encoder_decoder"):
            found[name] = name != "is_encoder_decoder"
    return found | OWN.get(default.model_type, {})


def build(family):
    """With the first of two ways to shrink it that runs, or else one that can at least be made."""
    made, errors = [], []
    for lists in (True, False):
        try:
            config = (kind := CONFIG_MAPPING[family])(**small(kind(), lists))
            with torch.device("meta"):
                assert AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters() < 3e7, "it stays large"
            torch.manual_seed(0)
            made.append(tiny.randomised(AutoModelForCausalLM.from_config(config)))
            made[-1](input_ids=torch.tensor([PROMPTS[0].ids]), use_cache=False)
            return made[-1], None
        except Exception as error:
            errors.append(f"{type(error).__name__}: {' '.join(str(error).split())[:150]}")
    return made[0] if made else None, errors[0]


@pytest.fixture(scope="module", autouse=True)
def _counts():
    yield
    for outcome, families in sorted(OUTCOMES.items()):
        print(f"\n{outcome}: {len(families)}\n    {', '.join(families)}")


def count(family, outcome):
    OUTCOMES[outcome].append(family)
    print(f"\n{family}: {outcome}", flush=True)


def close(found, wanted, tolerance=2e-3):
    assert (found - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("family", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_a_family_equals_plain_hooks_or_is_refused(family):
    hf, error = build(family)
    if error:
        count(family, "no tiny model that runs")
        if hf is not None:
            with pytest.raises(NumleverError):
                Model(hf, WORDS)
        pytest.skip(error)
    try:
        model = Model(hf, WORDS)
    except NumleverError as refusal:
        assert refusal.__cause__ is None, "it runs, so the reason is false"
        count(family, "refused: " + " ".join(str(refusal).replace(type(hf).__name__, "it").split()[:6]))
        return

    top, size = model.n_layers - 1, reference.forward(hf, PROMPTS[0].ids)[1][1].square().mean().sqrt()
    vector = (size * torch.randn(model.d_model, generator=torch.Generator().manual_seed(1))).requires_grad_()
    arms = [(), (Add(1, vector.detach(), at="answer"),), (Add(0, vector.detach(), at="token[3]"),)]
    tokens = model.decode(PROMPTS, arms, model.stop_rule(3, None)).tokens
    states, total = model.read(PROMPTS, ["a.last", "last", "answer.last"], [0, top], arms), 0
    for row, prompt in enumerate(PROMPTS):
        fed, last = prompt.ids + prompt.answer_ids, len(prompt) - 1
        for arm, change in enumerate([None, reference.adding({1: vector}, last), reference.adding({0: vector}, 3, 3)]):
            logits, outputs = reference.forward(hf, fed, change, gradients=arm == 1)
            close(states[arm, :, :, row], outputs[[0, top]][:, [prompt.index("a.last"), last, -1]].detach())
            if arm == 1:
                total -= logits[last:-1].log_softmax(-1)[range(len(prompt.answer_ids)), prompt.answer_ids].sum()
            written = [token for token in tokens[arm, row].tolist() if token >= 0]
            if row == 1:
                assert written == reference.generate(hf, WORDS, prompt.ids, change, 3, None)
    assert not torch.allclose(states[0], states[1])

    with frozen(model):
        (found,) = torch.autograd.grad(answer_loss(model, PROMPTS, (Add(1, vector, at="answer"),)), vector)
    close(found, torch.autograd.grad(total / sum(len(prompt.answer_ids) for prompt in PROMPTS), vector)[0], 1e-2)

    with frozen(model):
        replayed = Replay(model, PROMPTS[:2], top).logits()[0].detach()
    fed = PROMPTS[0].ids + PROMPTS[0].answer_ids[:-1]
    close(replayed, reference.forward(hf, fed)[0][len(PROMPTS[0]) - 1 :])

    ids, wanted = PROMPTS[0].ids, reference.adding({1: vector}, len(PROMPTS[0]) - 1)
    with attached(hf, arms[1]), torch.no_grad():
        found = hf(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
    close(found, reference.forward(hf, ids, wanted)[0])

    if model.engine is PlainEngine:
        assert Model(hf.bfloat16(), WORDS).engine is PlainEngine, "rounding hides wrong sharing"
    count(family, f"equal to plain hooks, on the {model.checks['engine'].partition(',')[0]} engine")


def last_digit(model):
    """A random model gets no sum right, so a circuit is sought for a score that tells its 7 from its 2."""
    seven, two = (model.logits([f"{a}+{b}" for a in range(100, 1000, 50)])[0].mean(0) for b in (7, 2))
    return numlever.Task(
        "last-digit",
        "{a}+{b}",
        {"a": range(100, 1000), "b": [2, 7]},
        answer=lambda b: b,
        where=lambda b: b == 7,
        donor=lambda: {"b": 2},
        metric=lambda logits: logits @ (seven - two),
    )


@pytest.mark.parametrize("family", ["gemma4_text", "qwen3_5_text"])
def test_every_command(family):
    words = tiny.tokenizer()
    words.chat_template = OPTIONAL
    for each in (tiny.random_model(family), words):
        each.save_pretrained("model")
    model, asked = Model.load("model", dtype="float32"), {"chat": True, "prefill": "{a}{op}{b}=", "max_tokens": 4}
    small = asked | {"template": "bare", "digits": 2, "n": 40, "progress": False}
    figures = {
        "eval.cut_off": ("eval", {}),
        "probe.a.r2": ("probe", {"target": "a,error"}),
        "patch.skipped": ("patch", {"test_rows": 3, "at": "a.last"}),
        "steer.oracle.fixed": ("steer", {"test_rows": 3, "direction": "magnitude,oracle", "window": 2}),
        "map.carry.readable": ("map", {"test_rows": 3, "layers": [2]}),
        "encoding.log.r2": ("encoding", {"test_rows": 3, "layers": [1], "n": 200}),
        "repair.lowrank.fixed": ("repair", {"test_rows": 3, "fit_steps": 1, "rank": 2, "method": "constant,lowrank"}),
    }
    for name, (command, own) in figures.items():
        result = getattr(numlever, command)(model, **small | own, out=command)
        assert result.summary[name]["value"] is not None, name
        assert result.report.is_file()
    circuit = numlever.circuit(model, task=last_digit(model), n=400, max_tokens=4, progress=False)
    assert {"head", "neuron"} <= set(circuit.tables["components"]["kind"])
    prompt = numlever.ask("12 + 30", model, repair="repair/repairs/lowrank.safetensors", max_tokens=4).findings[1]
    assert prompt.endswith("</think>\\n\\n12+30='")
    assert numlever.export("repair/repairs/constant.safetensors").is_file()
    assert numlever.inspect("model").summary["checks"]["engine"].startswith("sharing")
    assert numlever.study("model", dry_run=True).summary["seconds"] > 0
