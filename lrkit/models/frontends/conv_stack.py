"""A plain stack of 3-D convolutions: LipNet's, its baselines', LipMVA's, and WLAS's VGG-M."""

import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.errors import UsageError
from lrkit.media.crop import CropSettings
from lrkit.models.frontends.base import Frontend, real_frames
from lrkit.models.frontends.conv3d import ClipConv3d
from lrkit.models.frontends.settings import ConvLayerSettings, ConvStackSettings
from lrkit.models.frontends.visual_attention import VisualAttention
from lrkit.models.padding import for_each_frame, lengths_of, unpack


class ConvLayer(nn.Module):
    def __init__(self, settings: ConvLayerSettings, inputs: int, outputs: int, dropout: float):
        super().__init__()
        self._pool = settings.pool
        self.convolution = ClipConv3d(
            inputs, outputs, settings.kernel, settings.stride, bias=not settings.norm
        )
        self.norm = nn.BatchNorm2d(outputs) if settings.norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """(frames, height, width, channels) to the same."""
        maps = self.norm(self.convolution(frames, lengths))
        # Pooling before the ReLU gives the same, on a quarter of the numbers.
        frames = F.relu(F.max_pool2d(maps, 2) if self._pool else maps).permute(0, 2, 3, 1)
        if not (self.training and self.dropout.p):
            return frames
        kept = self.dropout(frames.new_ones(len(lengths), 1, 1, frames.shape[-1]))
        return frames * for_each_frame(kept, lengths)


class ConvStack(Frontend):
    def __init__(self, settings: ConvStackSettings, crop: CropSettings):
        super().__init__()
        self._pixels, self.layers = settings.pixels, nn.ModuleList()
        inputs, rows, columns = crop.channels, crop.height, crop.width
        for layer, channels in zip(settings.layers, settings.channels, strict=True):
            self.layers.append(ConvLayer(layer, inputs, channels, settings.dropout))
            inputs = channels
            rows, columns = (-(-n // layer.stride) // (1 + layer.pool) for n in (rows, columns))
        if not rows * columns:
            raise UsageError(f"a {crop.width}x{crop.height} crop is too small for model.frontend")
        self.outputs, attention = inputs * rows * columns, settings.attention
        self.attention = VisualAttention(attention, inputs, self.outputs) if attention else None
        self.dense = nn.Sequential()
        for width in settings.dense:
            self.dense.extend([nn.Linear(self.outputs, width), nn.ReLU()])
            self.outputs = width

    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        frames, lengths = real_frames(video, mask, self._pixels), lengths_of(mask)
        for layer in self.layers:
            frames = layer(frames, lengths)
        if self.attention:
            frames = self.attention(frames, lengths)
        return unpack(self.dense(frames.flatten(1)), mask)
