"""What front ends have in common."""

import torch
from torch import Tensor, nn

from lrkit.models.frontends.settings import Pixels, PixelStatistics
from lrkit.models.padding import pack, split_clips


class Frontend(nn.Module):
    outputs: int
    steps: int = 1
    """How many of the encoder's steps lie side by side in a frame's outputs."""


UNMEASURED = PixelStatistics(mean=(0.5,), deviation=(0.25,))


def real_frames(video: Tensor, mask: Tensor, pixels: Pixels) -> Tensor:
    """(batch, time, channels, height, width) to standard (frames, height, width, channels)."""
    frames = pack(video, mask)
    if pixels == "clip":
        own = split_clips(frames, mask.sum(1))
        clips = [clip - _by_frame(clip).mean((0, 2, 3), keepdim=True) for clip in own]
        scaled = [clip / (_by_frame(clip.square()).mean().sqrt() + 1e-3) for clip in clips]
        return torch.cat(scaled).permute(0, 2, 3, 1)
    known = pixels if isinstance(pixels, PixelStatistics) else UNMEASURED
    mean, deviation = (255 * frames.new_tensor(values) for values in (known.mean, known.deviation))
    return (frames.permute(0, 2, 3, 1) - mean) / deviation


def _by_frame(clip: Tensor) -> Tensor:
    """With the same mean. onnxruntime adds up in one long run, which rounds a long clip badly."""
    return clip.mean((2, 3), keepdim=True) if torch.compiler.is_exporting() else clip


def standardise_rows(padded: Tensor, mask: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Give the real steps of (batch, time, channels) mean 0 and deviation 1 over `dims`."""
    real = mask[..., None].expand_as(padded)
    count = real.sum(dims, keepdim=True)
    centred = (padded - (padded * real).sum(dims, keepdim=True) / count) * real
    return centred * (centred.square().sum(dims, keepdim=True) / count + 1e-10).rsqrt()
