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


def reverse(padded: Tensor, mask: Tensor) -> Tensor:
    """Reverse each row of (batch, time, ...) within its own length."""
    rows = torch.arange(len(mask), device=mask.device)[:, None]
    times = torch.arange(mask.shape[1], device=mask.device)
    return padded[rows, torch.where(mask, mask.sum(1, keepdim=True) - 1 - times, times)]


def last(padded: Tensor, mask: Tensor) -> Tensor:
    """The last real step of each row of (batch, time, ...)."""
    return padded[torch.arange(len(mask), device=mask.device), mask.sum(1) - 1]
