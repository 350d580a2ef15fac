"""The Conformer (Gulati et al., 2020), as Auto-AVSR arranges it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.attention import Attention, feed_forward, sinusoids
from lrkit.models.encoders.blocks import depthwise, over_time, run_blocks
from lrkit.models.encoders.settings import ConformerSettings
from lrkit.models.padding import pack, unpack
from lrkit.models.stream import Stream

NORM_EPSILON = 1e-12


class RelativeAttention(nn.Module):
    """Self-attention that scores content and distance apart (Dai et al., 2019)."""

    def __init__(self, width: int, heads: int):
        super().__init__()
        self.attention = Attention(width, heads)
        self.distance = nn.Linear(width, width, bias=False)
        self.content_bias, self.distance_bias = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
            for _ in range(2)
        )

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        attention, (batch, time, width) = self.attention, hidden.shape
        query = attention.split(attention.query(hidden))
        distances = sinusoids(torch.arange(1 - time, time, device=hidden.device), width)
        keys = attention.split(self.distance(distances)[None])
        scores = (
            (query + self.distance_bias[:, None]) @ keys.transpose(2, 3) / keys.shape[-1] ** 0.5
        )
        times = torch.arange(time, device=hidden.device)
        columns = (times[:, None] - times + time - 1).expand(batch, attention.heads, -1, -1)
        bias = scores.gather(-1, columns).masked_fill(~mask[:, None, None], -torch.inf)
        query = (query + self.content_bias[:, None]).to(bias.dtype)
        return attention.attend(query, attention.key_value(hidden), bias)


class ConvolutionModule(nn.Module):
    def __init__(self, width: int, reach: int):
        super().__init__()
        self.gated = nn.Linear(width, 2 * width)
        self.mix = depthwise(width, reach)
        self.norm = nn.BatchNorm1d(width)
        self.merge = nn.Linear(width, width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        mixed = over_time(self.mix, F.glu(self.gated(hidden)), mask)
        return unpack(self.merge(F.silu(self.norm(pack(mixed, mask)))), mask)


class ConformerBlock(nn.Module):
    def __init__(self, settings: ConformerSettings, width: int):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width, NORM_EPSILON) for _ in range(5))
        self.first_feed_forward = feed_forward(width, settings.feed_forward, width)
        self.attention = RelativeAttention(width, settings.heads)
        self.convolution = ConvolutionModule(width, settings.reach)
        self.second_feed_forward = feed_forward(width, settings.feed_forward, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        hidden = hidden + 0.5 * self.dropout(self.first_feed_forward(self.norms[0](hidden)))
        hidden = hidden + self.dropout(self.attention(self.norms[1](hidden), mask))
        hidden = hidden + self.dropout(self.convolution(self.norms[2](hidden), mask))
        hidden = hidden + 0.5 * self.dropout(self.second_feed_forward(self.norms[3](hidden)))
        return self.norms[4](hidden)


class Conformer(nn.Module):
    def __init__(self, settings: ConformerSettings, inputs: int, width: int):
        super().__init__()
        self.outputs = self.middle_width = width
        self.projection = nn.Linear(inputs, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.blocks = nn.ModuleList(ConformerBlock(settings, width) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width, NORM_EPSILON)

    def forward(self, hidden: Tensor, mask: Tensor) -> Stream:
        scaled = self.projection(hidden) * self.outputs**0.5
        stream = run_blocks(self.blocks, self.dropout(scaled), mask)
        return stream._replace(hidden=self.norm(stream.hidden))
