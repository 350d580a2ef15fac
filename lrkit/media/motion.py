"""How a face moves from frame to frame, by aligning a small patch of it with an earlier one.

This costs a thirtieth of a landmark fit, and has none of its jitter.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lrkit.media.faces import warp

EYE_DISTANCE, WIDTH, HEIGHT, ABOVE = 16, 28, 36, 12
"""The patch in its own pixels. `ABOVE` of its rows lie above the middle of the eyes and nose."""
UPPER_FACE, LIPS = np.s_[:20], np.s_[22:32, 6:22]
SEARCH = 20
"""How far a face that has jumped is looked for."""
GOOD_LIKENESS, MIN_LIKENESS = 0.9, 0.75
STEPS, SETTLED = 6, 0.15

_ROWS, _COLUMNS = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
_Y, _X = (_ROWS - ABOVE + 0.5)[UPPER_FACE].ravel(), (_COLUMNS - (WIDTH - 1) / 2)[UPPER_FACE].ravel()


class Pose(NamedTuple):
    centre: complex
    """The middle of the eyes and nose."""
    eyes: complex


class Sighting(NamedTuple):
    pose: Pose
    patch: np.ndarray
    likeness: float


def _patch(picture: np.ndarray, pose: Pose, margin: int = 0) -> np.ndarray:
    step = pose.eyes / EYE_DISTANCE
    middle = pose.centre + 1j * step * (HEIGHT / 2 - ABOVE)
    return warp(picture, middle, step, (WIDTH + 2 * margin, HEIGHT + 2 * margin), most_samples=2)


class Template:
    """The upper part of a face, which speech does not move."""

    def __init__(self, picture: np.ndarray, pose: Pose):
        self.patch = _patch(picture, pose)
        upper = self.patch[UPPER_FACE].astype(np.float32)
        down, across = (gradient.ravel() for gradient in np.gradient(upper))
        effects = [across, down, across * _X + down * _Y, down * _X - across * _Y, upper.ravel()]
        basis = np.array(effects, float)
        basis -= basis.mean(1, keepdims=True)
        # Least squares for the shift, zoom and roll, whatever the brightness and contrast.
        solver = np.linalg.solve(basis @ basis.T + 1e-3 * np.eye(5), basis)
        self.contrast = float(basis[4].std()) + 1e-3
        self._weights = np.vstack([solver, basis[4] / self.contrast / upper.size])

    def find(self, picture: np.ndarray, pose: Pose) -> Sighting | None:
        """The face, which was last at `pose`."""
        found = self._aligned(picture, pose)
        if found.likeness < GOOD_LIKENESS:
            surroundings = _patch(picture, pose, SEARCH)[: UPPER_FACE.stop + 2 * SEARCH]
            scores = cv2.matchTemplate(surroundings, self.patch[UPPER_FACE], cv2.TM_CCOEFF_NORMED)
            jump = (complex(*cv2.minMaxLoc(scores)[3]) - SEARCH * (1 + 1j)) / EYE_DISTANCE
            moved = self._aligned(picture, Pose(pose.centre + jump * pose.eyes, pose.eyes))
            found = max(found, moved, key=lambda sighting: sighting.likeness)
        return found if found.likeness >= MIN_LIKENESS else None

    def _aligned(self, picture: np.ndarray, pose: Pose) -> Sighting:
        for _ in range(STEPS):
            patch = _patch(picture, pose)
            upper = patch[UPPER_FACE]
            x, y, zoom, roll, gain, covariance = (self._weights @ upper.ravel()).tolist()
            likeness = covariance / (cv2.meanStdDev(upper)[1].item() + 1e-3)
            if gain < 0.1 or abs(turn := complex(zoom, roll) / gain) > 0.3:
                return Sighting(pose, patch, 0.0)
            shift = complex(x, y) / gain
            pose = Pose(pose.centre - shift * pose.eyes / EYE_DISTANCE, pose.eyes * (1 - turn))
            if abs(shift) + abs(turn) * WIDTH / 4 < SETTLED:
                break
        return Sighting(pose, patch, likeness)


def lip_movement(before: np.ndarray, after: np.ndarray, contrast: float) -> float:
    """How much more the lips change between two patches than the rest, which shows the noise."""
    change = cv2.absdiff(before, after)
    return max(cv2.mean(change[LIPS])[0] - cv2.mean(change[UPPER_FACE])[0], 0) / contrast
