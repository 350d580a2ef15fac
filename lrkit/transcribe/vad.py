"""Voice activity detection (VAD), from the lips or the audio. A score above 1 may be speech."""

from collections import deque

import cv2
import numpy as np

from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME
from lrkit.media.crop import CropSettings
from lrkit.media.display import warp
from lrkit.media.video import FRAME_RATE

LAG = 2
"""A VAD's score is for the frame this many before the one that it is given."""
PATCH_WIDTH, PATCH_HEIGHT, PATCH_SPAN = 24, 20, 1.2
"""The lips are sampled in so many pixels, across so many eye distances, whatever the crop."""
LIP_MOVEMENT = 0.22
"""Pixels of that patch in three frames."""
RIDGE, FAINT_EDGE = 1e-3 * np.eye(6), 0.5
"""These keep the change in a featureless patch from being divided by nothing."""
VOICE_BAND = (200, 3400)
ABOVE_BACKGROUND, BELOW_PEAK = 3.0, 25.0
"""A voice is within these decibels of the last seconds' background and peak."""
REMEMBERED = 8 * FRAME_RATE


class LipVad:
    """Change in the crop that no movement of the head or camera, light or noise explains."""

    def __init__(self, crop: CropSettings):
        across = crop.width * min(PATCH_SPAN / crop.span, 1)
        self._step = min(across / PATCH_WIDTH, crop.height / PATCH_HEIGHT)
        self._centre = complex(crop.width - 1, crop.height - 1) / 2
        self._patches = deque[np.ndarray](maxlen=2 * LAG + 1)
        rows, columns = np.indices((PATCH_HEIGHT - 2, PATCH_WIDTH - 2), np.float32)
        self._y, self._x = rows - rows.mean(), columns - columns.mean()

    def __call__(self, crop: np.ndarray) -> float:
        grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) if crop.shape[-1] == 3 else crop[..., 0]
        patch = warp(grey.astype(np.float32), self._centre, self._step, (PATCH_WIDTH, PATCH_HEIGHT))
        patch = cv2.GaussianBlur(patch, (0, 0), 1)
        self._patches.extend([patch] * (1 if self._patches else 2 * LAG + 1))
        first, second, middle, fourth, fifth = self._patches
        mean = (first + second + middle + fourth + fifth) / 5
        dx, dy = (mean[1:-1, 2:] - mean[1:-1, :-2]) / 2, (mean[2:, 1:-1] - mean[:-2, 1:-1]) / 2
        turn, zoom = self._x * dy - self._y * dx, self._x * dx + self._y * dy
        rigid = np.array([dx, dy, turn, zoom, mean[1:-1, 1:-1], np.ones_like(dx)], float)
        rigid = rigid.reshape(len(rigid), -1)
        # These two changes share no frame, so a sensor's noise drops out of their product.
        changes = np.array([fourth - first, fifth - second])[:, 1:-1, 1:-1].reshape(2, -1)
        products = rigid @ rigid.T
        earlier, later = changes - np.linalg.solve(products + RIDGE, rigid @ changes.T).T @ rigid
        edges = products[0, 0] + products[1, 1] + FAINT_EDGE * len(later)
        return float(max(earlier @ later, 0) / edges) ** 0.5 / LIP_MOVEMENT


class AudioVad:
    """Loudness in the band of speech, beside that of the last seconds."""

    def __init__(self) -> None:
        self._band = slice(*(hertz * SAMPLES_PER_FRAME // SAMPLE_RATE for hertz in VOICE_BAND))
        self._window = np.hanning(SAMPLES_PER_FRAME)
        self._recent = deque[float](maxlen=REMEMBERED)
        self._waiting = deque([0.0] * LAG)

    def __call__(self, samples: np.ndarray) -> float:
        loudness = float(np.linalg.norm(np.fft.rfft(samples * self._window)[self._band]))
        self._waiting.append(loudness)
        if loudness > SAMPLES_PER_FRAME:  # digital silence says nothing of the background
            self._recent.append(loudness)
        ranked = sorted(self._recent) or [np.inf]
        background, peak = ranked[len(ranked) // 10], ranked[-1]
        least = max(background * 10 ** (ABOVE_BACKGROUND / 20), peak / 10 ** (BELOW_PEAK / 20))
        return self._waiting.popleft() / least
