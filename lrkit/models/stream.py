"""What an encoder gives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Stream(NamedTuple):
    hidden: Tensor
    """(batch, steps, width). There may be several steps to a video frame."""
    mask: Tensor
    """(batch, steps), true on real steps."""
    middle: Tensor
    """Like `hidden`, from half way up the encoder."""
    final: Tensor | None = None
    """(batch, layers, 2, width): a recurrent encoder's last hidden and cell states."""


def side_by_side(streams: Sequence[Stream]) -> Stream:
    """One stream with the channels of all, averaged down to the slowest one's rate."""
    if len(streams) == 1:
        return streams[0]
    mask = min((stream.mask for stream in streams), key=lambda mask: mask.shape[1])

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.unflatten(1, (mask.shape[1], -1)).mean(2) for part in parts], -1)

    return Stream(joined([s.hidden for s in streams]), mask, joined([s.middle for s in streams]))
