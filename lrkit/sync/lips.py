"""The sync network on lip landmarks: its inputs, their augmentation, and its layers.

Nothing here imports torch, which takes longer than syncing a short clip.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from lrkit.media.audio import SAMPLES_PER_FRAME

LAYERS, KERNEL = 3, 3
REACH = LAYERS * (KERNEL // 2)
"""How many frames the layers see to either side."""
WINDOW, HOP, FFT = 400, 160, 512
BAND_EDGES = np.round(22.4 * np.geomspace(1.1, 11.7, 21) - 22.4).astype(int)
"""Frequency bins, evenly spaced on the mel scale from 70 to 7,500 Hz."""
BANDS, STEPS = len(BAND_EDGES) - 1, SAMPLES_PER_FRAME // HOP
AUDIO_SIZE = BANDS * STEPS
SYLLABLES = 11
"""Frames. Slower changes than this tell more of the face or the voice than of what is said."""


def band_powers(audio: np.ndarray) -> np.ndarray:
    """(frames, samples) to (frames * `STEPS`, `BANDS`)."""
    samples = np.pad(audio.ravel().astype(np.float32), (WINDOW - HOP) // 2)
    windows = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW).astype(np.float32), FFT)) ** 2
    return np.add.reduceat(power, BAND_EDGES, 1)[:, :-1]


def audio_features(powers: np.ndarray) -> np.ndarray:
    """From `band_powers` to (frames, `AUDIO_SIZE`), whatever the level and the microphone."""
    logs = np.log(powers + 1e-3 * powers.mean(0) + 1e-3)
    return _normalized(logs, SYLLABLES * STEPS + 1).reshape(-1, AUDIO_SIZE)


def lip_features(shapes: np.ndarray) -> np.ndarray:
    """From (frames, coordinates) lip shapes to their movement, whatever the face."""
    return _normalized(shapes, SYLLABLES)


def running_mean(values: np.ndarray, size: int) -> np.ndarray:
    """Of (time, columns), over an odd number of rows."""
    return cv2.blur(np.asarray(values, np.float32), (1, size), borderType=cv2.BORDER_REFLECT)


def _normalized(values: np.ndarray, size: int) -> np.ndarray:
    changes = values.astype(np.float32) - running_mean(values, size)
    power = running_mean(np.square(changes).mean(1, keepdims=True), size)
    return changes / np.sqrt(power + 0.2 * power.mean() + 1e-12)


def embed(frames: Any, layers: Sequence[tuple[Any, Any]], dropout: Callable = lambda x: x) -> Any:
    """(..., time + 2 `REACH`, inputs) to (..., time, outputs) of length 1, for arrays or tensors.

    A layer is the (outputs, inputs, `KERNEL`) weights and the bias of a convolution.
    """
    for number, (weights, bias) in enumerate(layers):
        frames = dropout(frames.clip(0)) if number else frames
        length = frames.shape[-2] - KERNEL + 1
        taps = (frames[..., tap : tap + length, :] @ weights[..., tap].T for tap in range(KERNEL))
        frames = sum(taps, bias)
    return frames / ((frames * frames).sum(-1)[..., None] + 1e-12) ** 0.5


def augmented(
    shapes: np.ndarray, powers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lip shapes and band powers as another talker, camera and room might have given them."""
    speed = np.exp(rng.uniform(-0.1, 0.45))
    count = int(len(shapes) / speed)
    shapes = _resampled(shapes, np.arange(count) * speed + rng.uniform(-0.3, 0.3))
    middle = (STEPS - 1) / 2
    powers = _resampled(powers, (np.arange(count * STEPS) - middle) * speed + middle)
    return _other_face(shapes, rng), _other_voice(powers, rng)


def _other_face(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    (frames, size), shapes = shapes.shape, shapes - shapes.mean(0)
    spread = shapes.std()
    shapes = shapes * np.exp(rng.normal(0, 0.3, size) + np.tile(rng.normal(0, 0.3, 2), size // 2))
    shapes += shapes @ rng.normal(0, rng.uniform(0, 0.12), (size, size))
    # An error in the head's pose moves all points together.
    drift = running_mean(rng.normal(size=(frames, 4)), 2 * int(rng.integers(4)) + 1)
    drift *= rng.uniform(0, 0.5) / drift.std()
    noise = np.tile(drift[:, :2], size // 2) + drift[:, 2:] @ rng.normal(0, 0.5, (2, size))
    shapes += spread * (noise + rng.normal(0, rng.uniform(0, 0.3), shapes.shape))
    if rng.random() < 0.1:  # landmarks on every second frame
        first = rng.integers(2)
        shapes = _resampled(shapes[first::2], (np.arange(frames) - first) / 2)
    return shapes


def _other_voice(powers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    powers = _resampled(powers.T, np.arange(BANDS) * np.exp(rng.uniform(-0.3, 0.15))).T
    if rng.random() < 0.5:
        echo = np.r_[1, rng.uniform(0, 0.1) * np.exp(-np.arange(1, 30) / rng.uniform(2, 10))]
        powers = np.array([np.convolve(band, echo)[: len(band)] for band in powers.T]).T
    level = powers.mean(0) * 10 ** rng.uniform(-3.5, -1) * np.exp(rng.normal(size=BANDS))
    return (powers + level) * np.exp(rng.normal(0, rng.uniform(0, 0.6), powers.shape))


def _resampled(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    places = places.clip(0, len(rows) - 1)
    before = np.minimum(places.astype(int), len(rows) - 2)
    return rows[before] + (places - before)[:, None] * (rows[before + 1] - rows[before])
