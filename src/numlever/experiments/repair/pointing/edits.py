"""The edits that point heads, for a batch of answers."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from numlever.engine import Add, Arm, Edit, LowRank, Replace
from numlever.engine.sites import Site
from numlever.experiments.repair.pointing.aims import Aims

HeadsByLayer = Mapping[int, Sequence[int]]


def looking(layer: int, heads: Sequence[int], look: Tensor, aims: Aims) -> Edit:
    """Returns the edit that replaces these heads' attention by the weights `look` (heads, slots) on the slots."""
    site = Site(layer, "pattern", tuple(heads))
    return Replace(site, aims.pattern(look), at="answer", padding=aims.is_over)


def pointing(heads_by_layer: HeadsByLayer, tensors: Mapping[str, Tensor], aims: Aims) -> Arm:
    """Returns a pointer's edits, all of which are linear and end with the answer.

    In each layer the heads look where they are told (`look`). Their outputs get a vector for each of the step's signs
    (`blank`), and then a low-rank map (`down` and `up`; at the first step `first_up`, if there is one), which
    more such vectors may follow (`offset`). The lowest layer's attention gets one more vector for each sign (`shift`).
    """
    signs = aims.signs.to(tensors["shift"])
    edits: list[Edit] = []
    for layer, heads in heads_by_layer.items():
        site = Site(layer, "head", tuple(heads))
        blank = torch.einsum("rsk,khd->rshd", signs, tensors[f"blank{layer}"])
        edits.append(looking(layer, heads, tensors[f"look{layer}"], aims))
        edits.append(Add(site, blank, at="answer", padding=aims.is_over))
        down = tensors[f"down{layer}"]
        up = tensors[f"up{layer}"]
        no_shift = torch.zeros_like(up[0])
        is_first = (torch.arange(signs.shape[1]) == 0).expand_as(aims.is_over)
        edits.append(LowRank(site, down, tensors.get(f"first_up{layer}", up), no_shift, at="answer", padding=~is_first))
        edits.append(LowRank(site, down, up, no_shift, at="answer", padding=aims.is_over | is_first))
        if f"offset{layer}" in tensors:
            offset = torch.einsum("rsk,khd->rshd", signs, tensors[f"offset{layer}"])
            edits.append(Add(site, offset, at="answer", padding=aims.is_over))
    attention = Site(min(heads_by_layer), "attention")
    return (*edits, Add(attention, signs @ tensors["shift"], at="answer", padding=aims.is_over))
