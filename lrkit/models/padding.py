"""Masks, and moving between padded batches and their real frames."""

import torch
from torch import Tensor


def length_mask(lengths: Tensor, time: int) -> Tensor:
    """(batch, time), true on real frames."""
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def unpack(frames: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `padded[mask]`, with zeros as padding."""
    padded = frames.new_zeros(*mask.shape, *frames.shape[1:])
    padded[mask] = frames
    return padded
