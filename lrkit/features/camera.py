"""Data augmentation: a mouth's crops as another light, lens, sensor and codec might give them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import torch
from torch import Tensor

from lrkit.features.settings import AugmentSettings
from lrkit.media.video import FRAME_RATE

SHADING_CELLS, TEXTURE_CELLS = 3, 10
"""Across the crop."""
MOST_BLUR = 0.03
"""A Gaussian's width, as a share of the crop's."""
MOST_NOISE = 8
"""In grey levels."""
CRF = 26, 42
LOWEST_RATE = 10


def through_camera(clip: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor:
    """(time, height, width, channels) bytes to the same. Stored features pass unchanged."""
    if clip.ndim != 4:
        return clip
    blurred, noisy, compressed, slow = (
        chance > 0 and rng.random() < chance
        for chance in (
            settings.blur,
            settings.pixel_noise,
            settings.compression,
            settings.frame_rate,
        )
    )
    shown = None
    if slow:
        taken, shown = _at_lower_rate(len(clip), rng)
        clip = clip[taken]
    relit = settings.gamma or settings.exposure or settings.shading or settings.texture
    if relit or settings.motion or blurred or noisy:
        frames = _relit(clip, settings, rng) if relit else clip.float()
        if settings.motion:
            frames = frames.mean(0).lerp(frames, _factor(settings.motion, rng))
        if blurred:
            frames = _blurred(frames, rng.uniform(0, MOST_BLUR) * clip.shape[2])
        if noisy:
            noise = torch.from_numpy(rng.random(frames.shape, np.float32)).sub_(0.5)
            frames.add_(noise, alpha=rng.uniform(0, MOST_NOISE) * 12**0.5)
        clip = frames.clamp_(0, 255).round_().byte()
    if compressed:
        clip = torch.from_numpy(_compressed(clip.numpy(), rng.uniform(*CRF)))
    return clip if shown is None else clip[shown]


def _factor(largest_log: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(-largest_log, largest_log)))


def _at_lower_rate(frames: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The frames that a slower camera takes, and which of them stands for each of the clip's."""
    period = FRAME_RATE / rng.uniform(LOWEST_RATE, FRAME_RATE)
    taken = np.unique(np.arange(-rng.random(), frames / period).clip(0) * period // 1).astype(int)
    taken = taken[taken < frames]
    return taken, np.searchsorted(
        (taken[1:] + taken[:-1]) / 2 + rng.uniform(-0.4, 0.4), range(frames)
    )


def _relit(clip: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor:
    """Floats, which may be brighter than white."""
    _, height, width, _ = clip.shape
    light = np.full((height, width), rng.uniform(-settings.exposure, settings.exposure), np.float32)
    for most, cells in (settings.shading, SHADING_CELLS), (settings.texture, TEXTURE_CELLS):
        field = rng.standard_normal((cells, cells), np.float32) * rng.uniform(0, most)
        light += cv2.resize(field, (width, height), interpolation=cv2.INTER_CUBIC)
    tones = 255 * np.linspace(0, 1, 256, dtype=np.float32) ** _factor(settings.gamma, rng)
    frames = cv2.LUT(clip.numpy().reshape(len(clip), -1), tones).reshape(clip.shape)
    return torch.from_numpy(frames * np.exp(light)[..., None])


def _blurred(frames: Tensor, sigma: float) -> Tensor:
    def weights(size: int) -> Tensor:
        gaps = torch.arange(size) - torch.arange(size)[:, None]
        return (-0.5 * (gaps / (sigma + 1e-3)).square()).softmax(1)

    planes = weights(frames.shape[1]) @ frames.movedim(3, 1) @ weights(frames.shape[2]).T
    return planes.movedim(1, 3)


def _compressed(clip: np.ndarray, crf: float) -> np.ndarray:
    """Through H.264 and back. Colours lie side by side, as one grey image."""
    frames, height, width, channels = clip.shape
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width * channels, height, "gray"
    encoder.time_base, encoder.thread_count = Fraction(1, FRAME_RATE), 1
    encoder.options = {"crf": f"{crf:.1f}", "preset": "superfast"}
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    planes = np.ascontiguousarray(clip.transpose(0, 1, 3, 2)).reshape(frames, height, -1)
    images = [av.VideoFrame.from_numpy_buffer(plane, "gray") for plane in planes]
    packets = [packet for image in (*images, None) for packet in encoder.encode(image)]
    decoded = [frame.planes[0] for packet in (*packets, None) for frame in decoder.decode(packet)]
    rows = np.stack([np.frombuffer(p, np.uint8).reshape(height, p.line_size) for p in decoded])
    return rows[..., : width * channels].reshape(frames, height, channels, width).swapaxes(2, 3)
