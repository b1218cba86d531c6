"""Tells the zeros with which `Model.activations` fills up a short row from values that are meant for tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from numlever.errors import NumleverError
from numlever.tasks import Prompt


def padding_of(values: Tensor, prompts: Sequence[Prompt], at: str, name: str, zeros_are_suspect: bool) -> Tensor:
    """Returns a mask (rows, tokens) of the padding in `values`, and refuses values of another length than their row.

    Args:
        values: One value for each row and token, from the first token that `at` reaches.
        at: "all" takes exactly one value for each prompt token. "answer" takes any number of steps.
        name: What messages call the edit.
        zeros_are_suspect: Whether zeros over a row's last tokens are refused, as the padding of a shorter prompt.
    """
    tokens = values.shape[1]
    has_data = (values != 0).flatten(2).any(dim=-1).cpu()
    filled_lengths = (has_data * torch.arange(1, tokens + 1)).amax(dim=1).tolist()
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
                "zeros, as activations pads a shorter row. Take them from a prompt of the same length. If the zeros "
                "are meant, pass padding=, a mask (rows, tokens) that is true where a token is to be left alone."
            )
        ablates_free_text = at == "answer" and not filled and length == 1
        ends.append(tokens if ablates_free_text else max(length, filled))
    return torch.arange(tokens) >= torch.tensor(ends)[:, None]
