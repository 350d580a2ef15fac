"""A self-attention encoder with sinusoidal positions."""

from torch import Tensor, nn

from lrkit.models.attention import Attention, feed_forward, projection, with_positions
from lrkit.models.encoders.blocks import run_blocks
from lrkit.models.encoders.settings import TransformerSettings
from lrkit.models.stream import Stream


class TransformerBlock(nn.Module):
    def __init__(self, settings: TransformerSettings, width: int, epsilon: float = 1e-5):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width, epsilon) for _ in range(2))
        self.attention = Attention(width, settings.heads)
        self.feed_forward = feed_forward(width, settings.feed_forward, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return self.attend(hidden, mask[:, None, None])

    def attend(self, hidden: Tensor, visible: Tensor) -> Tensor:
        """`visible` broadcasts to (batch, heads, time, time)."""
        normed = self.norms[0](hidden)
        attended = self.attention(normed, self.attention.key_value(normed), visible)
        return self.after_attention(hidden, attended)

    def after_attention(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(self.norms[1](hidden)))


class TransformerEncoder(nn.Module):
    def __init__(self, settings: TransformerSettings, inputs: int, width: int):
        super().__init__()
        self.outputs = self.middle_width = width
        self.projection = projection(inputs, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.blocks = nn.ModuleList(
            TransformerBlock(settings, width) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Stream:
        stream = run_blocks(
            self.blocks, self.dropout(with_positions(self.projection(hidden))), mask
        )
        return stream._replace(hidden=self.norm(stream.hidden))
