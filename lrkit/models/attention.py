"""Multi-head attention and its companions, for encoders and decoders alike."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.errors import UsageError
from lrkit.models.linear import Linear
from lrkit.models.probe import show


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(..., width) encodings of integer positions."""
    # In ESPnet's order, since rounding shows at the positions of its legacy attention.
    rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * -(math.log(1e4) / width))
    angles = positions[..., None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :width]


def with_positions(hidden: Tensor) -> Tensor:
    """Add to (batch, time, width) the encoding of each step's time."""
    times = torch.arange(hidden.shape[1], device=hidden.device)
    return hidden + sinusoids(times, hidden.shape[2])


def feed_forward(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(Linear(inputs, hidden), nn.ReLU(), Linear(hidden, outputs))


def projection(inputs: int, width: int) -> nn.Module:
    """A linear layer, where the widths differ."""
    return nn.Identity() if inputs == width else Linear(inputs, width)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, shown_as: str | None = None):
        super().__init__()
        if width % heads:
            raise UsageError(f"a width of {width} is not a multiple of {heads} `heads`")
        self.heads, self._shown_as = heads, shown_as
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.merge = Linear(width, width)

    def forward(self, inputs: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
        """`keys_values` is (batch, source, 2 width), from `key_value`. `mask` is true to attend."""
        return self.attend(self.split(self.query(inputs)), keys_values, mask)

    def split(self, hidden: Tensor) -> Tensor:
        """(batch, time, width) to (batch, heads, time, width / heads)."""
        return hidden.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def attend(self, query: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
        key, value = map(self.split, keys_values.chunk(2, -1))
        if self._shown_as:
            show(self._shown_as, lambda: (query @ key.mT / key.shape[-1] ** 0.5).log_softmax(-1))
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        return self.merge(attended.transpose(1, 2).flatten(2))
