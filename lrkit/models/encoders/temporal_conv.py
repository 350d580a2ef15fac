"""An encoder of convolutions over time."""

import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.attention import projection
from lrkit.models.encoders.blocks import depthwise, over_time, run_blocks
from lrkit.models.encoders.settings import TemporalConvSettings
from lrkit.models.recurrent import Bidirectional
from lrkit.models.stream import Stream


class TemporalBlock(nn.Module):
    """A depthwise convolution over time, then a feed-forward layer, as a residual."""

    def __init__(self, settings: TemporalConvSettings, width: int):
        super().__init__()
        self.mix = depthwise(width, settings.reach)
        self.norm = nn.LayerNorm(width)
        self.widen = nn.Linear(width, settings.expansion * width)
        self.narrow = nn.Linear(settings.expansion * width, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        mixed = over_time(self.mix, hidden, mask)
        return hidden + self.dropout(self.narrow(F.silu(self.widen(self.norm(mixed)))))


class TemporalConv(nn.Module):
    def __init__(self, settings: TemporalConvSettings, inputs: int, width: int):
        super().__init__()
        self.outputs = self.middle_width = width
        self.projection = projection(inputs, width)
        self.blocks = nn.ModuleList(TemporalBlock(settings, width) for _ in range(settings.layers))
        self.recurrence = Bidirectional(nn.LSTM, width, width) if settings.recurrent else None
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Stream:
        stream = run_blocks(self.blocks, self.projection(hidden), mask)
        hidden = stream.hidden
        if self.recurrence:
            hidden = hidden + self.recurrence(hidden, mask)
        return stream._replace(hidden=self.norm(hidden))
