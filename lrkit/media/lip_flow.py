"""The optical flow round a mouth. It follows speech in profile too, where landmarks do not."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from lrkit.media.display import Frame

GRID = 12
FLOW_SIZE = 2 * GRID * GRID
SIDE, SPAN, DROP = 36, 1.46, 0.08
"""The patch's pixels; its width, and how far it lies below the mouth's centre, in eye distances."""
CONTRAST = 60
"""Farnebäck's method damps the flow where the contrast is low, so every mouth is given this."""

type Place = tuple[complex, complex]
"""The mouth's centre, and the line from eye to eye."""


def lip_flow(earlier: Frame, was: Place, frame: Frame, place: Place) -> np.ndarray:
    """(`FLOW_SIZE`,): x and y of the motion in each cell of a grid, in eye distances."""
    before, after = _patch(earlier, was), _patch(frame, place)
    middle = slice(SIDE // 4, -SIDE // 4)
    gain = CONTRAST / (cv2.meanStdDev(before[middle, middle])[1].item() + 2)
    flow = cv2.calcOpticalFlowFarneback(
        gain * before, gain * after, np.empty((SIDE, SIDE, 2), np.float32),
        pyr_scale=0.5, levels=0, winsize=5, iterations=2, poly_n=5, poly_sigma=1.1, flags=0,
    )  # fmt: skip
    cells = cv2.resize(flow, (GRID, GRID), interpolation=cv2.INTER_AREA)
    return (cells.ravel() * (SPAN / SIDE)).astype(np.float16)


def lip_flows(frames: Iterable[Frame], places: Iterable[Place]) -> np.ndarray:
    """(frames, `FLOW_SIZE`): the flow into each frame from the one before."""
    steps = pairwise(zip(frames, places, strict=False))
    return np.array([np.zeros(FLOW_SIZE), *(lip_flow(*a, *b) for a, b in steps)], np.float32)


def _patch(frame: Frame, place: Place) -> np.ndarray:
    mouth, eyes = place
    centre, step = mouth + 1j * DROP * eyes, eyes * SPAN / SIDE
    return frame.patch(centre, step, (SIDE, SIDE), most_samples=3).astype(np.float32)
