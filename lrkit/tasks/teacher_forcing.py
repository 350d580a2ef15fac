"""Inputs and targets for whatever predicts the next token."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lrkit.text.tokens import END

NO_TARGET = -100
"""What torch's cross-entropy ignores."""


def shifted_pairs(sentences: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """(batch, longest + 1) inputs that start with `END`, and targets that finish with it."""
    inputs = [torch.tensor([END, *tokens]) for tokens in sentences]
    targets = [torch.tensor([*tokens, END]) for tokens in sentences]
    return pad_sequence(inputs, True, END), pad_sequence(targets, True, NO_TARGET)
