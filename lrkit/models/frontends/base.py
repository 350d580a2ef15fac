"""What front ends have in common."""

import torch
from torch import Tensor, nn

from lrkit.models.frontends.settings import Pixels, PixelStatistics
from lrkit.models.padding import for_each_frame, lengths_of, pack, unpack, upload


class Frontend(nn.Module):
    outputs: int
    steps: int = 1
    """How many of the encoder's steps lie side by side in a frame's outputs."""


UNMEASURED = PixelStatistics(mean=(0.5,), deviation=(0.25,))


def real_frames(video: Tensor, mask: Tensor, pixels: Pixels) -> Tensor:
    """(batch, time, channels, height, width) to standard (frames, height, width, channels).

    The pixels may be bytes.
    """
    frames = pack(video.permute(0, 1, 3, 4, 2), mask).float()
    if pixels == "clip":
        centred = frames - _clip_means(frames.mean((1, 2), keepdim=True), mask)
        power = _clip_means(centred.square().mean((1, 2, 3), keepdim=True), mask)
        return centred / (power.sqrt() + 1e-3)
    known = pixels if isinstance(pixels, PixelStatistics) else UNMEASURED
    mean, deviation = (
        upload(255 * torch.tensor(values), frames.device)
        for values in (known.mean, known.deviation)
    )
    return (frames - mean) / deviation


def _clip_means(by_frame: Tensor, mask: Tensor) -> Tensor:
    """For each of (frames, 1, 1, channels), the mean over its clip."""
    means = unpack(by_frame, mask).sum(1) / mask.sum(1)[:, None, None, None]
    return for_each_frame(means, lengths_of(mask))


def standardise_rows(padded: Tensor, mask: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Give the real steps of (batch, time, channels) mean 0 and deviation 1 over `dims`."""
    real = mask[..., None].expand_as(padded)
    count = real.sum(dims, keepdim=True)
    centred = (padded - (padded * real).sum(dims, keepdim=True) / count) * real
    return centred * (centred.square().sum(dims, keepdim=True) / count + 1e-10).rsqrt()
