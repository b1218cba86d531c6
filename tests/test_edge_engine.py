"""Edge circuits, path patches and attributions must equal those of a plain loop."""

from functools import cache

import numpy as np
import pytest
import tiny
import torch
from edge_reference import plain_edges, plain_patch
from transformers import AutoConfig, AutoModelForCausalLM

from numlever import Model, NumleverError
from numlever.engine.edges.graph import check_edge_count, count_edges
from numlever.engine.edges.patching import edge_graph, edge_scores
from numlever.engine.edges.ranking import edge_attributions
from numlever.engine.network import find_blocks
from numlever.engine.relevance import AttributionMethod, relevance_rules
from numlever.tasks import Prompt

# They have grouped queries, fused projections, parallel blocks, norms after attention, and norms of queries and keys.
WIRINGS = ["llama", "gpt2", "phi3", "gpt_neox", "phi", "gemma3_text", "olmo2", "granite"]
CLEAN = [Prompt(ids) for ids in [(5, 6, 7, 8, 9, 10, 11), (5, 6, 12, 13, 14), (5, 6, 7, 15, 16, 17, 18)]]
CORRUPTED = [Prompt(ids) for ids in [(5, 6, 7, 20, 9, 21, 11), (5, 6, 22, 13, 23), (5, 6, 7, 15, 16, 24, 18)]]


@cache
def model_of(family):
    sizes = {"n_layer" if "n_layer" in tiny.ARCHITECTURES.get(family, {}) else "num_hidden_layers": 2}
    changes = {} if "layer_types" in tiny.ARCHITECTURES.get(family, {}) else sizes
    return Model(tiny.random_model(family, **changes), tiny.tokenizer())


def whole_logits(_, logits):
    return logits


def difference(_, logits):
    return logits[..., 5] - logits[..., 9]


def plain_logits(model, prompts):
    with torch.no_grad():
        return torch.stack([model.hf(input_ids=torch.tensor([prompt.ids])).logits[0, -1] for prompt in prompts])


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("family", [*WIRINGS, "mistral", "opt", "mixtral", "qwen3_5_text", "bloom", "falcon"])
def test_all_edges_give_the_clean_logits_and_none_the_corrupted(family):
    model = model_of(family)
    for layers in (None, [1]):
        graph = edge_graph(model, layers)
        circuits = [np.ones(len(graph), bool), np.zeros(len(graph), bool)]
        logits = edge_scores(model, graph, CLEAN, CORRUPTED, whole_logits, circuits)
        assert_close(logits, torch.stack([plain_logits(model, prompts) for prompts in (CLEAN, CORRUPTED) * 2]))


@pytest.mark.parametrize("family", WIRINGS)
@torch.no_grad()
def test_a_circuit_equals_the_plain_loop(family):
    model = model_of(family)
    graph = edge_graph(model)
    names = list(map(graph.name, range(len(graph))))
    assert names == [(sender, receiver) for receiver, senders in plain_edges(model).items() for sender in senders]
    circuits = [np.random.default_rng(3).random(len(graph)) < share for share in (0.25, 0.7)]
    _, corrupted, *logits = edge_scores(model, graph, CLEAN, CORRUPTED, whole_logits, circuits)
    for row, circuit in enumerate(circuits):
        cut = {names[edge]: 1 for edge in np.flatnonzero(~circuit)}
        assert_close(logits[row][row], plain_patch(model, CLEAN[row].ids, CORRUPTED[row].ids, cut))
        assert (logits[row][row] - corrupted[row]).norm() > 0.01


@pytest.mark.parametrize("family", WIRINGS)
@torch.no_grad()
def test_each_edges_effect_equals_plain_path_patching(family):
    model = model_of(family)
    graph = edge_graph(model)
    patches = [np.array([edge]) for edge in range(0, len(graph), 1 if family == "gpt2" else 23)]
    patches.append(np.arange(len(graph))[graph.sublayers[2].edges][::13])
    clean, _, *patched = edge_scores(model, graph, CLEAN, CORRUPTED, whole_logits, patches=patches)
    for edges, logits in zip(patches, patched, strict=True):
        cut = dict.fromkeys(map(graph.name, edges), 1)
        assert_close(logits[1], plain_patch(model, CLEAN[1].ids, CORRUPTED[1].ids, cut))
        assert (logits[1] - clean[1]).norm() > 1e-3


def plain_attributions(model, graph, row, corrupted_share=0.0):
    weights = torch.zeros(len(graph), requires_grad=True)
    by_name = {graph.name(edge): weight for edge, weight in enumerate(weights)}
    logits = plain_patch(model, CLEAN[row].ids, CORRUPTED[row].ids, by_name, corrupted_share)
    return torch.autograd.grad(difference(None, logits), weights)[0]


@pytest.mark.parametrize(
    ("family", "gradients", "relp"),
    [*((family, 1, False) for family in WIRINGS), ("llama", 2, False), ("gpt2", 1, True), ("olmo2", 1, True)],
)
def test_attributions_are_the_gradients_of_plain_path_patching(family, gradients, relp):
    """The first row is scored as NaN, and only makes the second a padded one."""
    model = model_of(family)
    graph = edge_graph(model)

    def score(rows, logits):
        return difference(rows, logits) * torch.tensor([torch.nan, 1])[rows]

    method = AttributionMethod(gradients, relp)
    found = edge_attributions(model, graph, CLEAN[:2], CORRUPTED[:2], score, method)
    with method.rules(model.network):
        wanted = [plain_attributions(model, graph, 1, step / gradients) for step in range(gradients)]
    assert found.pairs == 1
    assert_close(found.totals.sum(dim=0), torch.stack(wanted).mean(dim=0))


def test_attributions_lie_at_their_tokens_whatever_the_batch(monkeypatch):
    model = model_of("llama")
    graph = edge_graph(model)
    pairs = CLEAN[::2], CORRUPTED[::2]
    earlier, last = edge_attributions(model, graph, *pairs, difference).totals
    monkeypatch.setattr(model, "batch", 1)
    by_token = edge_attributions(model, graph, *pairs, difference, by_token_from=3).totals
    assert_close(by_token[:-1].sum(dim=0), earlier)
    assert_close(by_token[-1], last)
    from_embedding = by_token[:, graph.senders == 0].abs().sum(dim=1)
    assert (from_embedding > 0).tolist() == [True, False, True, False]  # The pairs differ at tokens 3 and 5.
    assert not by_token[:-1, graph.logit_edges].any()


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2"])
def test_under_relp_an_mlp_passes_on_all_its_relevance(family):
    """Without biases, the input times its gradient is then the output itself, which plain gradients do not give."""
    model = Model(tiny.random_model(family, seed=1), tiny.tokenizer())
    for name, parameter in model.hf.named_parameters():
        parameter.data *= not name.endswith("bias")
    mlp = edge_graph(model).sublayers[1]
    stream, readout = torch.randn(2, 1, 3, 32, generator=torch.Generator().manual_seed(0))

    def output_and_relevance():
        output = (mlp.entry(mlp.norm(stream.requires_grad_())) * readout).sum()
        return output.item(), (torch.autograd.grad(output, stream)[0] * stream).sum().item()

    output, plain = output_and_relevance()
    with relevance_rules(model.network):
        assert output_and_relevance() == pytest.approx((output, output), rel=1e-4)
    assert abs(plain) < abs(output) / 10


def test_with_recurrent_blocks_and_gates_the_embeddings_edges_add_up_to_its_own_attribution():
    model = model_of("qwen3_5_text")
    graph = edge_graph(model)
    attribution = edge_attributions(model, graph, CLEAN[:1], CORRUPTED[:1], difference).totals.sum(dim=0)
    clean, corrupted = model.hf.get_input_embeddings()(torch.tensor([CLEAN[0].ids, CORRUPTED[0].ids]))
    (gradient,) = torch.autograd.grad(difference(None, model.hf(inputs_embeds=clean[None]).logits[0, -1]), clean)
    assert_close(attribution[graph.senders == 0].sum(), ((corrupted - clean) * gradient).sum())


def test_an_adapted_projection_is_read_off_its_outputs():
    peft = pytest.importorskip("peft")
    adapter = peft.LoraConfig(target_modules=["q_proj", "v_proj", "o_proj"], init_lora_weights=False, r=2)
    model = Model(peft.get_peft_model(tiny.random_model("qwen2", num_hidden_layers=2), adapter), tiny.tokenizer())
    graph = edge_graph(model)
    logits = edge_scores(model, graph, CLEAN, CORRUPTED, whole_logits, [np.ones(len(graph), bool)])
    assert_close(logits[2], plain_logits(model, CLEAN))


def test_a_model_that_is_no_sum_of_its_components_is_refused():
    normed_stream = Model(tiny.random_model("opt", do_layer_norm_before=False), tiny.tokenizer())
    with pytest.raises(NumleverError, match="edges cannot describe it"):
        edge_graph(normed_stream)


def test_a_model_whose_first_tokens_are_alike_is_not_refused():
    """SmolLM2's are reserved and untrained, so that rounding is as large as the difference between them."""
    hf = tiny.random_model("llama", num_hidden_layers=2)
    embeddings = hf.get_input_embeddings().weight.data
    embeddings[7:17] = embeddings[7] + 1e-7 * embeddings[7:17]
    assert len(edge_graph(Model(hf, tiny.tokenizer()))) == 110


def test_too_many_edges_are_refused_from_the_configuration_alone():
    def blocks(family, **sizes):
        with torch.device("meta"):
            return find_blocks(AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)))

    assert count_edges(blocks("gpt2"), range(12)) == 32_491
    large = blocks("llama", num_hidden_layers=40, num_attention_heads=64)
    with pytest.raises(NumleverError, match=r"at most 2,000,000.* --layers 22-39"):
        check_edge_count(large, range(40))
    check_edge_count(large, range(22, 40))
    with pytest.raises(NumleverError, match="without a gap"):
        edge_graph(model_of("qwen3_5_text"), [0, 2])
