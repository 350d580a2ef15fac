"""The front end of `lite`."""

import torch
from torch import Tensor, nn

from lrkit.media.crop import CropSettings
from lrkit.models.frontends.base import Frontend, real_frames
from lrkit.models.frontends.settings import MotionConvSettings
from lrkit.models.padding import lengths_of, unpack, upload


class MotionConv(Frontend):
    """2-D convolutions on each frame together with its differences from both neighbours."""

    MOTION_GAIN = 3.0

    def __init__(self, settings: MotionConvSettings, crop: CropSettings, width: int):
        super().__init__()
        self._pixels, self.outputs = settings.pixels, width
        layers: list[nn.Module] = []
        inputs, rows, columns = 3 * crop.channels, crop.height, crop.width
        for channels, kernel, stride in settings.layers:
            padding = (kernel - 1) // 2
            convolution = nn.Conv2d(inputs, channels, kernel, stride, padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
            inputs = channels
            rows, columns = ((n + 2 * padding - kernel) // stride + 1 for n in (rows, columns))
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.dropout = nn.Dropout(settings.dropout)
        self.projection = nn.Linear(inputs * rows * columns, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        frames, lengths = real_frames(video, mask, self._pixels), lengths_of(mask)
        change = (frames - frames.roll(1, 0)).mul_(self.MOTION_GAIN)
        firsts = upload(lengths.cumsum(0) - lengths, frames.device)
        change.index_fill_(0, firsts, 0)  # a clip's first frame has no frame before it
        stacked = torch.cat([frames, change, change.roll(-1, 0)], -1).permute(0, 3, 1, 2)
        maps = self.convolutions(stacked).permute(0, 2, 3, 1).flatten(1)
        return unpack(self.norm(self.projection(self.dropout(maps))), mask)
