"""Smoothing landmarks without lagging behind a head or a camera that moves."""

import cv2
import numpy as np

# Gaussian widths in frames. The crop follows the head closely, its scale and roll slowly, and the
# mouth's place in the face so slowly that the jaw moves inside the crop.
HEAD_SMOOTHING, SCALE_SMOOTHING, MOUTH_SMOOTHING = 3, 12, 25
USUAL_LAG, MAX_LAG = 0.03, 0.07
"""How far smoothing leaves a seated talker's eyes behind, in eye distances."""
JOLT, MAX_JOLTS = 0.016, 12
"""A camera shakes if the speed changes by so many eye distances, on more than so many frames."""
MARGIN = 37
"""Motion is followed as measured for so many frames before and after it is brisk."""


def smoothed(values: np.ndarray, sigma: int) -> np.ndarray:
    pairs = np.stack([values.real, values.imag], 1)
    return cv2.GaussianBlur(pairs, (1, 6 * sigma + 1), 0, sigmaY=sigma) @ [1, 1j]


def accumulated(motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each frame's turn and shift since the frame before, those since the start."""
    turn = np.cumprod(motion[:, 0], dtype=complex)
    return turn, turn * np.cumsum(motion[:, 1] / turn)


def calmed(motion: np.ndarray, frame: int, head: complex, eyes: complex) -> tuple[np.ndarray, bool]:
    """`motion`, smoothed wherever that keeps up with the face, and whether the face is steady.

    The face is at `head` on `frame`.
    """
    turn, shift = accumulated(motion)
    first, size = (head - shift[frame]) / turn[frame], abs(turn * eyes / turn[frame])
    path = turn * first + shift
    calm_path, calm_turn = smoothed(path, HEAD_SMOOTHING), smoothed(turn, SCALE_SMOOTHING)
    jolts = np.zeros(len(path), bool)
    jolts[1:-1] = abs(np.diff(path, 2)) > JOLT * size[1:-1]
    shaking = _count_near(jolts) > MAX_JOLTS
    turn_lag = abs(calm_turn / turn - 1)
    lag = np.maximum(abs(calm_path - path) / size, turn_lag)
    path = _blend(calm_path, path, shaking | (lag > USUAL_LAG))
    turn = _blend(calm_turn, turn, turn_lag > USUAL_LAG)
    shift, turns = path - turn * first, turn / np.append(1, turn[:-1])
    shifts = shift - turns * np.append(0, shift[:-1])
    return np.column_stack([turns, shifts]), lag.max() <= MAX_LAG and not shaking.any()


def _blend(calm: np.ndarray, measured: np.ndarray, brisk: np.ndarray) -> np.ndarray:
    share = smoothed((_count_near(brisk) > 0).astype(complex), HEAD_SMOOTHING).real
    return calm + share * (measured - calm)


def _count_near(marked: np.ndarray) -> np.ndarray:
    return np.convolve(marked, np.ones(2 * MARGIN + 1))[MARGIN:-MARGIN]
