"""A 3-D convolution for clips that lie end to end, computed by the faster 2-D kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.frontends.winograd import select_or_zeros, transforms

TILE = 6
MIN_WINOGRAD_CHANNELS = 16
"""With fewer input channels, the transforms cost more than they save."""


class ClipConv3d(nn.Conv3d):
    """`nn.Conv3d` with half-kernel padding and a stride of 1 in time, on each clip alone."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, int, int], stride: int, bias: bool
    ):
        padding = kernel[0] // 2, kernel[1] // 2, kernel[2] // 2
        super().__init__(inputs, outputs, kernel, (1, stride, stride), padding, bias=bias)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        """(frames, height, width, inputs) to (frames, outputs, height, width), channels last."""
        if torch.compiler.is_exporting():  # of one clip; see models/padding.py
            return super().forward(frames.permute(3, 0, 1, 2)[None])[0].transpose(0, 1)
        taps = self.kernel_size[0]
        if taps == 3 and self.in_channels >= MIN_WINOGRAD_CHANNELS and frames.is_cpu:
            return self._winograd(frames, lengths)
        if taps > 1:
            stacked = select_or_zeros(frames, _windows(lengths, taps, 1))
            frames = stacked.permute(0, 2, 3, 1, 4).flatten(3)
        return self._convolve(frames, self.weight.transpose(1, 2).flatten(1, 2), self.bias)

    def _convolve(self, frames: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = weight.contiguous(memory_format=torch.channels_last)
        return F.conv2d(frames.permute(0, 3, 1, 2), weight, bias, self.stride[1:], self.padding[1:])

    def _winograd(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """Along time only."""
        spread, spread_taps, gather = transforms(TILE, 1, frames.dtype)
        windows = _windows(lengths, 3, TILE).T
        tiles = select_or_zeros(frames, windows)
        inputs = (spread @ tiles.flatten(1)).view_as(tiles)
        taps = torch.einsum("pt,oithw->poihw", spread_taps, self.weight)
        # Every output takes the product at the point 1 exactly once, so that one carries the bias.
        products = torch.stack([
            self._convolve(part, weight, self.bias if number == 1 else None).permute(0, 2, 3, 1)
            for number, (part, weight) in enumerate(zip(inputs, taps, strict=True))
        ])  # fmt: skip
        outputs = gather @ products.flatten(1)
        # The windows' middles name the frames of these outputs, and padding sorts last.
        order = windows[1:-1].flatten().argsort()[: len(frames)]
        return outputs.view(-1, *products.shape[2:]).index_select(0, order).permute(0, 3, 1, 2)


def _windows(lengths: Tensor, taps: int, tile: int) -> Tensor:
    """(tiles, tile + taps - 1): the frames that each tile reads, and `sum(lengths)` for padding."""
    tiles = (lengths + tile - 1) // tile
    clip = torch.repeat_interleave(tiles)
    first = (torch.arange(len(clip), device=clip.device) - (tiles.cumsum(0) - tiles)[clip]) * tile
    times = first[:, None] + torch.arange(tile + taps - 1, device=clip.device) - taps // 2
    inside = (times >= 0) & (times < lengths[clip, None])
    return torch.where(inside, times + (lengths.cumsum(0) - lengths)[clip, None], lengths.sum())
