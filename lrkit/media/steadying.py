"""Smoothing landmarks without lagging behind a head or a camera that moves."""

import cv2
import numpy as np

# Gaussian widths in frames. The crop follows the head closely, its scale and roll slowly, and the
# mouth's place in the face so slowly that the jaw moves inside the crop.
HEAD_SMOOTHING, SCALE_SMOOTHING, MOUTH_SMOOTHING = 3, 12, 25
MAX_LAG, MAX_TURN, MAX_JOLT = 0.1, 0.1, 0.06
"""What a seated talker does not exceed, in eye distances: how far smoothing leaves the head's
place behind, and its scale and roll, and how much its speed changes from frame to frame."""
MARGIN = 25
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
    brisk |= abs(smoothed(turn, SCALE_SMOOTHING) / turn - 1) > MAX_TURN
    brisk[1:-1] |= abs(np.diff(path, 2)) > MAX_JOLT * size[1:-1]
    near = np.convolve(brisk, np.ones(2 * MARGIN + 1))[MARGIN:-MARGIN] > 0
    return np.where(near[:, None], motion, [1, 0])
