"""ResNet-18 front ends: on frames after a 3-D convolution, and on the raw waveform."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.crop import CropSettings
from lrkit.models.frontends.base import Frontend, real_frames, standardise_rows
from lrkit.models.frontends.conv3d import ClipConv3d, WinogradConv2d
from lrkit.models.frontends.settings import (
    ResNetSettings,
    TrunkSettings,
    WaveResNetSettings,
)
from lrkit.models.padding import finer, lengths_of, pack, unpack

CHUNK_PIXELS = 250_000
"""A trained network takes so many at a time on a CPU, so that its maps stay in the cache."""


def _activation(settings: TrunkSettings) -> nn.Module:
    return nn.ReLU(inplace=True) if settings.activation == "relu" else nn.SiLU()


class Norm(nn.BatchNorm2d):
    def forward(self, maps: Tensor, mask: Tensor | None = None) -> Tensor:
        """With a (batch, time) mask, `maps` is (batch, channels, 1, time) and padding becomes 0."""
        if mask is None:
            return super().forward(maps)
        mask = finer(mask, maps.shape[-1] // mask.shape[1])
        real = super().forward(pack(maps[:, :, 0].transpose(1, 2), mask)[..., None, None])
        return unpack(real[..., 0, 0], mask).transpose(1, 2)[:, :, None]


class Shortcut(nn.Conv2d):
    """A 1x1 convolution. With a stride and few channels, torch 2.16's gradient corrupts memory."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.in_channels >= 8:
            return super().forward(maps)
        return F.conv2d(maps[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


class Block(nn.Module):
    def __init__(self, settings: TrunkSettings, inputs: int, outputs: int, stride: int, rows: int):
        super().__init__()
        self._pre = settings.pre_activation
        self.activation = _activation(settings)
        self.first = WinogradConv2d(inputs, outputs, (rows, 3), stride)
        self.second = WinogradConv2d(outputs, outputs, (rows, 3), 1)
        self.first_norm, self.second_norm = Norm(inputs if self._pre else outputs), Norm(outputs)
        resized = stride > 1 or inputs != outputs
        self.shortcut = Shortcut(inputs, outputs, 1, stride, bias=False) if resized else None
        self.shortcut_norm = Norm(outputs) if resized and not self._pre else None

    def forward(self, maps: Tensor, mask: Tensor | None) -> Tensor:
        if self._pre:
            active = self.activation(self.first_norm(maps, mask))
            change = self.second(self.activation(self.second_norm(self.first(active), mask)))
            return change + (self.shortcut(active) if self.shortcut else maps)
        active = self.activation(self.first_norm(self.first(maps), mask))
        if self.shortcut and self.shortcut_norm:
            maps = self.shortcut_norm(self.shortcut(maps), mask)
        return self.activation(self.second_norm(self.second(active), mask).add_(maps))


class Trunk(nn.Module):
    def __init__(self, settings: TrunkSettings, rows: int):
        """`rows` is the kernels' height: 3 for video and 1 for audio."""
        super().__init__()
        self.blocks, inputs = nn.ModuleList(), settings.channels[0]
        for stage, outputs in enumerate(settings.channels):
            for block in range(settings.blocks):
                stride = 2 if stage and not block else 1
                self.blocks.append(Block(settings, inputs, outputs, stride, rows))
                inputs = outputs
        self.norm = Norm(inputs) if settings.pre_activation else None
        self.activation = _activation(settings)
        self.to(memory_format=torch.channels_last)

    def forward(self, maps: Tensor, mask: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            maps = block(maps, mask)
        return self.activation(self.norm(maps, mask)) if self.norm else maps


class ResNet(Frontend):
    def __init__(self, settings: ResNetSettings, crop: CropSettings):
        super().__init__()
        self._pixels, self.outputs = settings.pixels, settings.channels[-1]
        self.stem = ClipConv3d(crop.channels, settings.channels[0], (5, 7, 7), 2, bias=False)
        self.norm = Norm(settings.channels[0])
        pool, activation = nn.MaxPool2d(3, 2, 1), _activation(settings)
        # A ReLU keeps the order of its inputs, so it can wait for the pool. SiLU does not.
        steps = [pool, activation] if settings.activation == "relu" else [activation, pool]
        self.pool = nn.Sequential(*steps)
        self.trunk, self.linear = Trunk(settings, rows=3), None
        if settings.linear:
            shrink = 2 ** (len(settings.channels) + 1)
            cells = math.ceil(crop.height / shrink) * math.ceil(crop.width / shrink)
            self.linear = nn.Linear(cells * self.outputs, settings.linear)
            self.outputs = settings.linear

    def first_maps(self, video: Tensor, mask: Tensor) -> Tensor:
        maps = self.stem(real_frames(video, mask, self._pixels), lengths_of(mask))
        return self.pool(self.norm(maps))

    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        if self.training or not video.is_cpu or torch.compiler.is_exporting():
            return unpack(self._vectors(self.first_maps(video, mask)), mask)
        stacked = self.stem.stack(real_frames(video, mask, self._pixels), lengths_of(mask))
        chunks = stacked.chunk(math.ceil(stacked[..., 0].numel() / CHUNK_PIXELS))
        maps = (self.pool(self.norm(self.stem.convolve_stacked(chunk))) for chunk in chunks)
        return unpack(torch.cat(list(map(self._vectors, maps))), mask)

    def _vectors(self, maps: Tensor) -> Tensor:
        # Averaged with the channels last, so that the gradient has that layout too.
        maps = self.trunk(maps).permute(0, 2, 3, 1)
        return self.linear(maps.flatten(1)) if self.linear else maps.mean((1, 2))


class WaveResNet(Frontend):
    def __init__(self, settings: WaveResNetSettings):
        super().__init__()
        self.outputs = settings.channels[-1]
        self.stem = nn.Conv2d(1, settings.channels[0], (1, 80), (1, 4), (0, 38), bias=False)
        self.norm, self.activation = Norm(settings.channels[0]), _activation(settings)
        self.trunk = Trunk(settings, rows=1)

    def forward(self, audio: Tensor, mask: Tensor) -> Tensor:
        """`audio` is (batch, time, `SAMPLES_PER_FRAME`)."""
        waveform = standardise_rows(audio, mask, (1, 2)).flatten(1)[:, None, None]
        maps = self.trunk(self.activation(self.norm(self.stem(waveform), mask)), mask)[:, :, 0]
        steps_per_frame = int(maps.shape[-1] * SAMPLES_PER_FRAME // waveform.shape[-1])
        return F.avg_pool1d(maps, steps_per_frame).transpose(1, 2)
