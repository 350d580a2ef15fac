"""Convolutions that train faster on a CPU than torch's.

3-D ones run as 2-D ones over clips that lie end to end. torch's already run near the processor's
peak, so only fewer products are faster, which Winograd's algorithm (Lavin and Gray, 2016) gives.
A GPU does not use it, as cuDNN has its own; nor does half precision, where it would lose too much.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.padding import upload

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Where the polynomials are evaluated, and at infinity. These keep the rounding errors small."""
TILES = range(3, len(POINTS))
MIN_CHANNELS_2D = 64
"""With fewer, the 2-D transforms cost more than they save."""
CHUNK_PIXELS = 40
"""For each channel. Chunks stay in the cache, yet are large beside the weights."""
TIME_TILE = 6
MIN_CHANNELS_IN_TIME = 16
"""With fewer input channels, the transforms cost more than they save."""


class Transforms(NamedTuple):
    """A tile of outputs is `outputs @ ((taps @ filter) * (inputs @ window))`."""

    inputs: Tensor
    taps: Tensor
    outputs: Tensor


@cache
@torch.inference_mode(False)  # training may later take what decoding has cached
def transforms(tile: int, dimensions: int, dtype: torch.dtype) -> Transforms:
    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: tile + 1], terms, True), np.eye(terms)[-1]])

    lines = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    matrices = (np.kron(line, line) if dimensions == 2 else line for line in lines)
    return Transforms(*(torch.tensor(matrix, dtype=dtype).contiguous() for matrix in matrices))


def _suits_winograd(inputs: Tensor) -> bool:
    return inputs.is_cpu and not torch.is_autocast_enabled("cpu")


def _select_or_zeros(rows: Tensor, numbers: Tensor) -> Tensor:
    """(*numbers.shape, ...). The row after the last is zeros."""
    padded = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
    return padded.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)


class WinogradConv2d(nn.Conv2d):
    """`nn.Conv2d` without bias, and with half-kernel padding.

    With torch 2.16, a ResNet-18 trunk's step on 100 frames takes 2.0 s of CPU, and 2.3 s without.
    """

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: int):
        padding = kernel[0] // 2, kernel[1] // 2
        super().__init__(inputs, outputs, kernel, stride, padding, bias=False)
        self._suited = kernel == (3, 3) and stride == 1 and inputs >= MIN_CHANNELS_2D

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, rows, columns = maps.shape
        worthwhile = min(rows, columns) >= 3 and count * rows * columns >= 2 * channels
        if not (self._suited and worthwhile and _suits_winograd(maps)):
            return super().forward(maps)
        tile = min(TILES, key=lambda tile: _products(tile, rows, columns))
        spread, spread_taps, gather = transforms(tile, 2, maps.dtype)
        taps = spread_taps @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        taps, outputs = taps.view(len(taps), channels, -1), []
        chunks = max(count * rows * columns // (CHUNK_PIXELS * channels), 1)
        for chunk in maps.permute(0, 2, 3, 1).chunk(chunks):
            windows, order = _tiles(len(chunk), rows, columns, tile)
            tiles = _select_or_zeros(chunk.reshape(-1, channels), windows)
            # A small product for each tile is twice as fast as one long, thin product for all.
            products = torch.bmm(spread.expand(len(tiles), -1, -1), tiles).transpose(0, 1) @ taps
            pixels = torch.bmm(gather.expand(len(tiles), -1, -1), products.transpose(0, 1))
            outputs.append(pixels.flatten(0, 1).index_select(0, order))
        return torch.cat(outputs).view(count, rows, columns, -1).permute(0, 3, 1, 2)


def convolve_directly(network: nn.Module) -> None:
    """For a trained network: without a backward pass this is as fast, and it rounds less."""
    for module in network.modules():
        if isinstance(module, WinogradConv2d):
            module._suited = False


def _products(tile: int, rows: int, columns: int) -> int:
    return -(-rows // tile) * -(-columns // tile) * (tile + 2) ** 2


@lru_cache(64)
@torch.inference_mode(False)
def _tiles(count: int, rows: int, columns: int, tile: int) -> tuple[Tensor, Tensor]:
    """(tiles, window): the pixels that each tile reads. And each pixel's place in the outputs."""
    pixels = count * rows * columns
    numbers = torch.arange(pixels).view(count, rows, columns)
    padded = F.pad(numbers, (1, 1 + -columns % tile, 1, 1 + -rows % tile), value=pixels)
    windows = padded.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile).flatten(0, 2)
    return windows.flatten(1), windows[:, 1:-1, 1:-1].flatten().argsort()[:pixels]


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
        if taps == 3 and self.in_channels >= MIN_CHANNELS_IN_TIME and _suits_winograd(frames):
            return self._winograd(frames, lengths)
        return self.convolve_stacked(self.stack(frames, lengths))

    def stack(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """Each frame with its neighbours as more channels, so that it needs no others."""
        if (taps := self.kernel_size[0]) == 1:
            return frames
        stacked = _select_or_zeros(frames, upload(_windows(lengths, taps, 1), frames.device))
        return stacked.permute(0, 2, 3, 1, 4).flatten(3)

    def convolve_stacked(self, stacked: Tensor) -> Tensor:
        return self._convolve(stacked, self.weight.transpose(1, 2).flatten(1, 2), self.bias)

    def _convolve(self, frames: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = weight.contiguous(memory_format=torch.channels_last)
        return F.conv2d(frames.permute(0, 3, 1, 2), weight, bias, self.stride[1:], self.padding[1:])

    def _winograd(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """Along time only."""
        spread, spread_taps, gather = transforms(TIME_TILE, 1, frames.dtype)
        windows = _windows(lengths, 3, TIME_TILE).T
        tiles = _select_or_zeros(frames, windows)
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
    first = (torch.arange(len(clip)) - (tiles.cumsum(0) - tiles)[clip]) * tile
    times = first[:, None] + torch.arange(tile + taps - 1) - taps // 2
    inside = (times >= 0) & (times < lengths[clip, None])
    return torch.where(inside, times + (lengths.cumsum(0) - lengths)[clip, None], lengths.sum())
