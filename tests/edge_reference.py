"""Edge circuits by a plain loop: one row, no cache, no slice of a weight, and two whole passes for each receiver."""

import torch

from numlever.engine.layouts import head_count, module_of
from numlever.engine.sites import EMBED, Site, visiting

PARALLEL = ("phi", "gptj", "gpt_neox")
PARTS = ("query", "key", "value", "head", "attention", "mlp")


def plain_run(model, ids, fixed, shifts):
    """Returns the last logits and all activations, with the `fixed` sites overwritten and the `shifts` added."""
    activations = {}

    def visit(site, hidden):
        hidden = hidden + shifts.get(site, 0)
        for receiver, value in fixed.items():
            if receiver == site:
                hidden = value
            elif receiver.whole == site:
                hidden[:, :, receiver.units] = value[:, :, receiver.units]
        activations[site] = hidden
        return hidden

    sites = [EMBED, *(Site(layer, part) for layer in range(model.n_layers) for part in (*PARTS, "output"))]
    with visiting(model.network.blocks, sites, visit):
        return model.hf(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1], activations


def written(model, activations):
    """Returns what each sender adds to the residual stream, by its name."""
    outputs = {"embed": activations[EMBED]}
    multiplier = getattr(model.config, "residual_multiplier", 1)
    for layer, block in enumerate(model.network.blocks):
        project = module_of(block, "head")
        heads = activations[Site(layer, "head")]
        by_norm = activations[Site(layer, "attention")] / project(heads.flatten(2))  # It is 1 if no norm follows.
        for head, alone in enumerate(torch.eye(head_count(block))):
            share = project((heads * alone[:, None]).flatten(2)) - project(0 * heads.flatten(2))
            outputs[f"{layer}.head[{head}]"] = multiplier * by_norm * share
        outputs[f"{layer}.mlp"] = multiplier * activations[Site(layer, "mlp")]
    return outputs


def plain_edges(model):
    """Returns each receiver's senders, in the order of a pass."""
    senders = ["embed"]
    edges = {}
    for layer, block in enumerate(model.network.blocks):
        heads = range(head_count(block))
        names = [f"{layer}.head[{head}]" for head in heads]
        edges |= {f"{layer}.{part}[{head}]": senders for part in PARTS[:3] for head in heads}
        edges[f"{layer}.mlp"] = senders if model.config.model_type in PARALLEL else senders + names
        senders = [*senders, *names, f"{layer}.mlp"]
    return edges | {"logits": senders}


def plain_patch(model, ids, donor_ids, weights, corrupted_share=None):
    """Returns the logits when each edge in `weights` moves that far towards the corrupted run's activations.

    With `corrupted_share`, the embeddings move that far too, and an edge is shifted by the two whole runs' difference.
    """
    corrupted = written(model, plain_run(model, donor_ids, {}, {})[1])
    activations = plain_run(model, ids, {}, {})[1]
    current = written(model, activations)
    fixed = {EMBED: current["embed"].lerp(corrupted["embed"], corrupted_share or 0.0)}
    for receiver, senders in plain_edges(model).items():
        patched = [sender for sender in senders if (sender, receiver) in weights]
        if not patched:
            continue
        shift = sum(weights[sender, receiver] * (corrupted[sender] - current[sender]) for sender in patched)
        if receiver == "logits":
            return plain_run(model, ids, fixed, {Site(model.n_layers - 1): shift})[0]
        site = Site.of(receiver)
        if site.part == "mlp" and model.config.model_type not in PARALLEL:
            shifts = {Site(site.layer, "attention"): shift / getattr(model.config, "residual_multiplier", 1)}
        else:
            shifts = {Site(site.layer - 1) if site.layer else EMBED: shift}
        if EMBED in shifts:
            shifted = plain_run(model, ids, fixed | {EMBED: fixed[EMBED] + shift}, {})[1]
        else:
            shifted = plain_run(model, ids, fixed, shifts)[1]
        fixed[site] = shifted[site.whole]
        if corrupted_share is None:
            current = written(model, plain_run(model, ids, fixed, {})[1])
    return plain_run(model, ids, fixed, {})[0]
