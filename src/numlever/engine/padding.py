"""Tells the zeros with which `Model.activations` fills up a short row from values that are meant for tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from numlever.engine.positions import REPLY_NAMES, Positions
from numlever.errors import NumleverError
from numlever.tasks import Prompt

_IF_MEANT = (
    "If the zeros are meant, pass padding=, a mask (rows, tokens) that is true where a token is to be left alone."
)


def padding_of(values: Tensor, prompts: Sequence[Prompt], at: str, name: str, zeros_are_suspect: bool) -> Tensor:
    """Returns a mask (rows, tokens) of the padding in `values`, and refuses values of another length than their row.

    Args:
        values: One value for each row and token, from the first token that `at` reaches.
        at: "all" takes exactly one value for each prompt token. "answer" takes any number of steps.
        name: What messages call the edit.
        zeros_are_suspect: Whether zeros over a row's last tokens are refused, as the padding of a shorter prompt.
    """
    tokens = values.shape[1]
    filled_lengths = (_has_data(values) * torch.arange(1, tokens + 1)).amax(dim=1).tolist()
    ends = []
    for row, (prompt, filled) in enumerate(zip(prompts, filled_lengths, strict=True)):
        length = len(prompt) if at == "all" else 1 + prompt.reply_length + len(prompt.answer_ids)
        if at == "all" and not filled <= length <= tokens:
            raise NumleverError(
                f"{name} has values for {filled if filled > length else tokens} tokens, but prompt {row} has {length}. "
                "Give one value for each prompt token, or one edit for each position."
            )
        if zeros_are_suspect and 0 < filled < min(length, tokens):
            raise NumleverError(
                f"{name} has values for {filled} of the {length} tokens that it reaches in prompt {row}, and then "
                f"zeros, as activations pads a shorter row. Take them from a prompt of the same length. {_IF_MEANT}"
            )
        ablates_free_text = at == "answer" and not filled and length == 1
        ends.append(tokens if ablates_free_text else max(length, filled))
    return torch.arange(tokens) >= torch.tensor(ends)[:, None]


def padding_at_names(
    values: Tensor, prompts: Sequence[Prompt], at: Sequence[str], name: str, zeros_are_suspect: bool
) -> Tensor:
    """Returns the same mask for a list of names. It marks a row's last zeros, at tokens that its reply lacks so far.

    Values that are zero throughout are a zero ablation, and no padding.
    """
    has_data = _has_data(values)
    is_in_reply = torch.tensor([position.startswith(REPLY_NAMES) for position in at])
    tokens = torch.stack([torch.from_numpy(Positions(position).first_edited(prompts)) for position in at], dim=1)
    last_with_data = tokens.where(has_data, -1).amax(dim=1, keepdim=True)
    may_be_padding = (tokens > last_with_data) & is_in_reply & has_data.any()
    is_missing = torch.from_numpy(Positions(at).places(prompts) < 0)
    if zeros_are_suspect and (suspects := (may_be_padding & ~is_missing).nonzero().tolist()):
        row, column = suspects[0]
        raise NumleverError(
            f"{name} has zeros at {at[column]} of prompt {row}, as activations pads a shorter reply. Take the values "
            f"from a reply that has this token. {_IF_MEANT}"
        )
    return may_be_padding & is_missing


def _has_data(values: Tensor) -> Tensor:
    """Returns a mask (rows, tokens) of the values that are not all zeros."""
    return (values != 0).flatten(2).any(dim=-1).cpu()
