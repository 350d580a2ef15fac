"""What an encoder gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lrkit.models.padding import lengths_of


class Stream(NamedTuple):
    hidden: Tensor
    """(batch, steps, width). There may be several steps to a video frame."""
    mask: Tensor
    """(batch, steps), true on real steps."""
    middle: Tensor
    """Like `hidden`, from half way up the encoder."""
    final: Tensor | None = None
    """(batch, layers, 2, width): a recurrent encoder's last hidden and cell states."""

    def row(self, number: int) -> Stream:
        """A batch of that utterance alone, without padding."""
        own = np.s_[number : number + 1, : int(lengths_of(self.mask)[number])]
        final = None if self.final is None else self.final[own[0]]
        return Stream(self.hidden[own], self.mask[own], self.middle[own], final)


def side_by_side(streams: Sequence[Stream]) -> Stream:
    """One stream with the channels of all, averaged down to the slowest one's rate."""
    if len(streams) == 1:
        return streams[0]
    mask = min((stream.mask for stream in streams), key=lambda mask: mask.shape[1])

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([p.reshape(*mask.shape, -1, p.shape[2]).mean(2) for p in parts], -1)

    return Stream(joined([s.hidden for s in streams]), mask, joined([s.middle for s in streams]))


def as_batch(streams: Sequence[Stream]) -> Stream:
    """Streams of one utterance each, padded to one length."""
    hidden, mask, middle = (pad_sequence([s[n][0] for s in streams], True) for n in range(3))  # type: ignore[index]
    finals = [stream.final for stream in streams if stream.final is not None]
    return Stream(hidden, mask, middle, torch.cat(finals) if finals else None)
