"""Smoothing landmarks without lagging behind a head or a camera that moves."""

import cv2
import numpy as np

# Gaussian widths in frames. The crop follows the head closely, its scale and roll slowly, and the
# mouth's place in the face so slowly that the jaw moves inside the crop.
HEAD_SMOOTHING, SCALE_SMOOTHING, MOUTH_SMOOTHING = 3, 12, 25
MAX_LAG = 0.07
"""How far smoothing leaves a seated talker's eyes behind, at most, in eye distances."""
JOLT, MAX_JOLTS = 0.016, 12
"""A camera shakes if the speed changes by so many eye distances, on more than so many frames."""
MARGIN = 37
"""Motion is followed for so many frames before and after it is brisk."""


def smoothed(values: np.ndarray, sigma: int) -> np.ndarray:
    pairs = np.stack([values.real, values.imag], 1)
    return cv2.GaussianBlur(pairs, (1, 6 * sigma + 1), 0, sigmaY=sigma) @ [1, 1j]


def accumulated(motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each frame's turn and shift since the frame before, those since the start."""
    turn = np.cumprod(motion[:, 0], dtype=complex)
    return turn, turn * np.cumsum(motion[:, 1] / turn)


def brisk_part(motion: np.ndarray, frame: int, head: complex, eyes: complex) -> np.ndarray:
    """`motion` where smoothing alone would lose the face, which is at `head` on `frame`."""
    turn, shift = accumulated(motion)
    path, size = turn * (head - shift[frame]) / turn[frame] + shift, abs(turn * eyes / turn[frame])
    brisk = abs(path - smoothed(path, HEAD_SMOOTHING)) > MAX_LAG * size
    brisk |= abs(smoothed(turn, SCALE_SMOOTHING) / turn - 1) > MAX_LAG
    jolts = np.zeros(len(path), bool)
    jolts[1:-1] = abs(np.diff(path, 2)) > JOLT * size[1:-1]
    brisk |= _count_near(jolts) > MAX_JOLTS
    return np.where(_count_near(brisk)[:, None] > 0, motion, [1, 0])


def _count_near(marked: np.ndarray) -> np.ndarray:
    return np.convolve(marked, np.ones(2 * MARGIN + 1))[MARGIN:-MARGIN]
