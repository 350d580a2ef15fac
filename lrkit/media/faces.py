"""dlib's face detector and 68-point landmark predictor, on grey pictures.

Points are complex numbers, x + iy, which makes a similarity transform one multiplication.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import dlib
import numpy as np

from lrkit.core.errors import LrkitError

RIGHT_EYE, LEFT_EYE = slice(36, 42), slice(42, 48)
NOSE_AND_EYES, MOUTH = slice(27, 48), slice(48, 68)
UPPER_INNER_LIP, LOWER_INNER_LIP = slice(61, 64), slice(65, 68)

SMALLEST_FACE = 80
"""The width in pixels of the detector's window."""


class Box(NamedTuple):
    centre: complex
    side: float


def eye_line(landmarks: np.ndarray) -> np.ndarray:
    """From eye to eye, for (..., 68) landmarks: its length is the scale and its angle the roll."""
    return landmarks[..., LEFT_EYE].mean(-1) - landmarks[..., RIGHT_EYE].mean(-1)


def warp(picture: np.ndarray, centre: complex, step: complex, size: tuple[int, int]) -> np.ndarray:
    """A (width, height) patch round `centre`, in which one pixel across is `step` of `picture`."""
    width, height = size
    # Sampling sparsely would alias, and make the patch depend on the video's resolution.
    fine = max(1, round(abs(step)))
    step /= fine
    corner = centre - step * complex(fine * width - 1, fine * height - 1) / 2
    matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    patch = cv2.warpAffine(
        picture,
        matrix,
        (fine * width, fine * height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return patch if fine == 1 else cv2.resize(patch, size, interpolation=cv2.INTER_AREA)


class FaceFinder:
    def __init__(self, landmark_file: Path):
        self._detector = dlib.get_frontal_face_detector()
        try:
            self._predictor = dlib.shape_predictor(str(landmark_file))
        except RuntimeError:
            raise LrkitError(f"{landmark_file}: not a dlib landmark model") from None
        if len(self.fit(np.zeros((8, 8), np.uint8), Box(4 + 4j, 8))) != 68:
            raise LrkitError(f"{landmark_file}: lrkit needs dlib's model with 68 landmarks")

    def detect(self, picture: np.ndarray, zoom: float) -> list[Box]:
        """The faces that are at least `SMALLEST_FACE / zoom` pixels wide."""
        if zoom != 1:
            method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
            picture = cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=method)
        return [
            Box(complex(found.dcenter().x, found.dcenter().y) / zoom, found.width() / zoom)
            for found in self._detector(picture, 0)
        ]

    def detect_near(self, picture: np.ndarray, box: Box) -> Box | None:
        """Look in and just round `box`, which costs a small part of a whole detection."""
        size, step = round(1.6 * SMALLEST_FACE), box.side / (1.05 * SMALLEST_FACE)
        found = self.detect(warp(picture, box.centre, step, (size, size)), 1)
        if not found:
            return None
        offset = found[0].centre - complex(size - 1, size - 1) / 2
        return Box(box.centre + offset * step, found[0].side * step)

    def fit(self, picture: np.ndarray, box: Box) -> np.ndarray:
        """The 68 landmarks of the face in `box`."""
        half = complex(box.side, box.side) / 2
        corners = (box.centre - half, box.centre + half)
        rectangle = dlib.rectangle(*(round(x) for c in corners for x in (c.real, c.imag)))
        return np.array([complex(p.x, p.y) for p in self._predictor(picture, rectangle).parts()])


@cache
def load_face_finder(landmark_file: Path) -> FaceFinder:
    return FaceFinder(landmark_file)
