"""The edit that makes a model write given tokens."""

from collections.abc import Sequence

import numpy as np
import torch

from numlever.engine.edits import Boost
from numlever.engine.runner import Runner


def writing_tokens(model: Runner, tokens: Sequence[Sequence[int]], strength: float) -> Boost:
    """Returns an edit after the last block that adds, at each step, the unembedding of that row's next token."""
    vocabulary = sorted({token for row in tokens for token in row})
    indices = [torch.from_numpy(np.searchsorted(vocabulary, row)) for row in tokens]
    choices = torch.nn.utils.rnn.pad_sequence(indices, batch_first=True, padding_value=-1)
    return Boost(model.n_layers - 1, model.unembedding_rows(vocabulary), choices, strength, at="answer")
