"""The sync network on lip flow: its inputs, their augmentation, and its layers.

Nothing here imports torch, which takes longer than syncing a short clip.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.lip_flow import GRID

LAYERS, KERNEL = 3, 3
REACH = LAYERS * (KERNEL // 2)
"""How many frames the layers see to either side."""
WINDOW, HOP, FFT = 400, 160, 512
BAND_EDGES = np.round(22.4 * np.geomspace(1.1, 11.7, 21) - 22.4).astype(int)
"""Frequency bins, evenly spaced on the mel scale from 70 to 7,500 Hz."""
BANDS, STEPS = len(BAND_EDGES) - 1, SAMPLES_PER_FRAME // HOP
AUDIO_SIZE = BANDS * STEPS
COMPRESSION = 0.3
"""The power that is taken of the band energies. Their logarithm would make much of the noise."""
ROWS, COLUMNS = 10, 6
"""The cells of the flow's grid that are used. The rest give augmentation room to move them."""
VIDEO_SIZE = ROWS * COLUMNS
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
    loudness = (powers / (powers.mean(0) + 1e-3) + 1e-3) ** COMPRESSION
    return _normalized(loudness, SYLLABLES * STEPS + 1).reshape(-1, AUDIO_SIZE)


def lip_motion(flow: np.ndarray) -> np.ndarray:
    """From `lip_flow` to (frames, `VIDEO_SIZE`): less the head's, and with left and right added."""
    top, left = (GRID - ROWS) // 2, (GRID - COLUMNS) // 2
    cells = flow.reshape(-1, GRID, GRID, 2)[:, top:-top, left:-left].astype(np.float32)
    cells -= cells.mean((1, 2), keepdims=True)
    mirrored = cells[:, :, ::-1] * np.array([-1, 1], np.float32)
    return (cells + mirrored)[:, :, : COLUMNS // 2].reshape(-1, VIDEO_SIZE)


def lip_features(motion: np.ndarray) -> np.ndarray:
    """From `lip_motion` to how far each cell has moved, whatever the face. Jolts are softened."""
    return _normalized(np.arcsinh(motion / (2 * motion.std() + 1e-9)).cumsum(0), SYLLABLES)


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
    flow: np.ndarray, powers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lip flow and band powers as another talker, camera and room might have given them."""
    count = int(len(flow) / np.exp(rng.uniform(-0.1, 0.45)))
    knots = rng.normal(0, 0.25, count // 3 + 2)  # the pace changes from syllable to syllable
    paces = np.exp(_resampled(knots[:, None], np.linspace(0, len(knots) - 1, count * STEPS)))
    steps = paces.cumsum() * len(powers) / paces.sum() - 1
    frames = (steps.reshape(-1, STEPS).mean(1) - (STEPS - 1) / 2) / STEPS + rng.uniform(-0.3, 0.3)
    return _other_face(_resampled(flow, frames), rng), _other_voice(_resampled(powers, steps), rng)


def _other_face(flow: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Its mouth is placed and shaped otherwise, and often narrower, as when the head is turned."""
    zoom = np.exp(rng.normal([0, rng.uniform(-0.1, 0.45)], 0.1))
    cells, middle = np.indices((GRID, GRID)).reshape(2, -1).T, (GRID - 1) / 2
    sources = (cells - middle) @ (np.diag(zoom) + rng.normal(0, 0.06, (2, 2)))
    sources = (sources + rng.normal(middle, [0.4, 0.65])).clip(0, GRID - 1)
    flow = _interpolation(sources, GRID) @ flow.reshape(len(flow), -1, 2)
    # The flow's errors are alike in neighbouring cells.
    noise = _interpolation(cells * 3 / (GRID - 1), 4) @ rng.normal(0, 2, (len(flow), 16, 2))
    noise += rng.standard_normal(flow.shape, np.float32)
    return flow * np.exp(rng.normal(0, 0.3, 2)) + noise * flow.std() * rng.uniform(0, 0.3)


def _interpolation(places: np.ndarray, size: int) -> np.ndarray:
    """The bilinear weights of a square grid's cells, for each (row, column)."""
    down, across = (1 - abs(places.T[..., None] - np.arange(size))).clip(0)
    return (down[:, :, None] * across[:, None]).reshape(len(places), -1)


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
