"""The Conformer (Gulati et al., 2020), as Auto-AVSR arranges it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.attention import Attention, feed_forward, sinusoids
from lrkit.models.encoders.blocks import depthwise, over_time, run_blocks
from lrkit.models.encoders.settings import ConformerSettings
from lrkit.models.linear import Linear
from lrkit.models.padding import pack, unpack
from lrkit.models.stream import Stream

NORM_EPSILON = 1e-12
LEGACY_POSITIONS = 5000


class RelativeAttention(nn.Module):
    """Self-attention that scores content and distance apart (Dai et al., 2019)."""

    def __init__(self, width: int, heads: int):
        super().__init__()
        self.attention = Attention(width, heads)
        self.distance = Linear(width, width, bias=False)
        self.content_bias, self.distance_bias = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
            for _ in range(2)
        )

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        attention = self.attention
        query = attention.split(attention.query(hidden))
        bias = self._pair_scores(query, mask).masked_fill(~mask[:, None, None], -torch.inf)
        query = (query + self.content_bias[:, None]).to(bias.dtype)
        return attention.attend(query, attention.key_value(hidden), bias)

    def _pair_scores(self, query: Tensor, mask: Tensor) -> Tensor:
        """(batch, heads, time, time): what each frame gives to its distance from each other."""
        batch, heads, time, _ = query.shape
        scores = self._scores(query, torch.arange(1 - time, time, device=query.device))
        times = torch.arange(time, device=query.device)
        return scores.gather(-1, (times[:, None] - times + time - 1).expand(batch, heads, -1, -1))

    def _scores(self, query: Tensor, distances: Tensor) -> Tensor:
        encoded = sinusoids(distances, self.distance.in_features)
        keys = self.attention.split(self.distance(encoded)[None])
        return (query + self.distance_bias[:, None]) @ keys.mT / keys.shape[-1] ** 0.5


class LegacyRelativeAttention(RelativeAttention):
    """ESPnet's until 2021: the shift of Transformer-XL, which is right only for earlier frames.

    The next frame gets no score, and later ones get those of the next frame's query. Distances
    count down from the end of a table, so that they depend on the clip's length.
    """

    def _pair_scores(self, query: Tensor, mask: Tensor) -> Tensor:
        batch, heads, time, _ = query.shape
        times = torch.arange(time, device=query.device)
        scores = self._scores(query, LEGACY_POSITIONS - 1 - times).flatten(2)
        ahead, row = times - times[:, None], times[:, None] * time
        earlier = row + (mask.sum(1)[:, None, None] - 1 + ahead).clamp(min=0)
        places = torch.where(ahead <= 0, earlier, row + time + ahead - 2)
        chosen = scores.gather(2, places.flatten(1)[:, None].expand(-1, heads, -1))
        return chosen.reshape(batch, heads, time, time) * (ahead != 1)


class ConvolutionModule(nn.Module):
    def __init__(self, width: int, reach: int):
        super().__init__()
        self.gated = Linear(width, 2 * width)
        self.mix = depthwise(width, reach)
        self.norm = nn.BatchNorm1d(width)
        self.merge = Linear(width, width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        mixed = over_time(self.mix, F.glu(self.gated(hidden)), mask)
        return unpack(self.merge(F.silu(self.norm(pack(mixed, mask)))), mask)


class ConformerBlock(nn.Module):
    def __init__(self, settings: ConformerSettings, width: int):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width, NORM_EPSILON) for _ in range(5))
        self.first_feed_forward = feed_forward(width, settings.feed_forward, width)
        attention = LegacyRelativeAttention if settings.legacy_attention else RelativeAttention
        self.attention = attention(width, settings.heads)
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
        self.projection = Linear(inputs, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.blocks = nn.ModuleList(ConformerBlock(settings, width) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width, NORM_EPSILON)

    def forward(self, hidden: Tensor, mask: Tensor) -> Stream:
        scaled = self.projection(hidden) * self.outputs**0.5
        stream = run_blocks(self.blocks, self.dropout(scaled), mask)
        return stream._replace(hidden=self.norm(stream.hidden))
