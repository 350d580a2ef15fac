"""Encoders: from a vector a frame to a vector a frame that knows its context."""

from typing import Literal

import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from lrkit.core.settings import Settings
from lrkit.models.recurrent import BidirectionalLstm


class TemporalConvSettings(Settings):
    kind: Literal["temporal_conv"] = "temporal_conv"
    layers: PositiveInt = 5
    reach: NonNegativeInt = 2
    """How many frames each layer sees on either side."""
    expansion: PositiveInt = 2
    recurrent: bool = False
    """Finish with a bidirectional LSTM, which sees the whole utterance."""
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, width: int) -> nn.Module:
        return TemporalConv(self, width)


EncoderSettings = TemporalConvSettings


class TemporalBlock(nn.Module):
    """A depthwise convolution over time, then a feed-forward layer, as a residual."""

    def __init__(self, settings: TemporalConvSettings, width: int):
        super().__init__()
        # As a 2-D convolution it reads (batch, time, width) memory as channels-last, uncopied.
        kernel, padding = (1, 2 * settings.reach + 1), (0, settings.reach)
        self.mix = nn.Conv2d(width, width, kernel, padding=padding, groups=width)
        self.norm = nn.LayerNorm(width)
        self.widen = nn.Linear(width, settings.expansion * width)
        self.narrow = nn.Linear(settings.expansion * width, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        mixed = self.mix((hidden * mask[..., None]).mT[:, :, None])[:, :, 0].mT
        return hidden + self.dropout(self.narrow(F.silu(self.widen(self.norm(mixed)))))


class TemporalConv(nn.Module):
    def __init__(self, settings: TemporalConvSettings, width: int):
        super().__init__()
        self.blocks = nn.ModuleList(TemporalBlock(settings, width) for _ in range(settings.layers))
        self.recurrence = BidirectionalLstm(width, width) if settings.recurrent else None
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """(batch, time, width) to the same. `mask` is (batch, time), true on real frames."""
        for block in self.blocks:
            hidden = block(hidden, mask)
        if self.recurrence:
            hidden = hidden + self.recurrence(hidden, mask)
        return self.norm(hidden)
