"""Masks, and moving between padded batches and their real frames.

An export traces one clip without padding. Nothing in its graph may then depend on a mask's values,
or on a length in Python's integers, so that it serves every length.
"""

import torch
from torch import Tensor
from torch.compiler import is_exporting


def length_mask(lengths: Tensor, time: int) -> Tensor:
    """(batch, time), true on real frames."""
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def pack(padded: Tensor, mask: Tensor) -> Tensor:
    """The real frames of (batch, time, ...), end to end."""
    return padded[0] if is_exporting() else padded[mask]


def split_clips(frames: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
    return (frames,) if is_exporting() else frames.split(lengths.tolist())


def unpack(frames: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `pack`, with zeros as padding."""
    if is_exporting():
        return frames[None]
    padded = frames.new_zeros(*mask.shape, *frames.shape[1:])
    padded[mask] = frames
    return padded


def reverse(padded: Tensor, mask: Tensor) -> Tensor:
    """Reverse each row of (batch, time, ...) within its own length."""
    if is_exporting():
        return padded.flip(1)
    rows = torch.arange(len(mask), device=mask.device)[:, None]
    times = torch.arange(mask.shape[1], device=mask.device)
    return padded[rows, torch.where(mask, mask.sum(1, keepdim=True) - 1 - times, times)]


def last(padded: Tensor, mask: Tensor) -> Tensor:
    """The last real step of each row of (batch, time, ...)."""
    return padded[torch.arange(len(mask), device=mask.device), mask.sum(1) - 1]
