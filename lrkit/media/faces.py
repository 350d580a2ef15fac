"""dlib's face detector and 68-point landmark predictor, on grey pictures.

Points are complex numbers, x + iy, which makes a similarity transform one multiplication.
"""

import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import dlib
import numpy as np

from lrkit.core.errors import LrkitError

RIGHT_EYE, LEFT_EYE = slice(36, 42), slice(42, 48)
NOSE_AND_EYES, MOUTH = slice(27, 48), slice(48, 68)

SMALLEST_FACE = 80
"""The width in pixels of the detector's window."""
MAX_ROLL = 0.25
"""In radians. dlib's models are for upright faces, so one that leans further is levelled first."""


class Box(NamedTuple):
    centre: complex
    side: float
    tilt: complex = 1
    """The direction from eye to eye."""

    @property
    def upright(self) -> bool:
        return abs(self.tilt - 1) < MAX_ROLL


def eye_line(landmarks: np.ndarray) -> np.ndarray:
    """From eye to eye, for (..., 68) landmarks: its length is the scale and its angle the roll."""
    return landmarks[..., LEFT_EYE].mean(-1) - landmarks[..., RIGHT_EYE].mean(-1)


def warp(
    picture: np.ndarray,
    centre: complex,
    step: complex,
    size: tuple[int, int],
    most_samples: int = sys.maxsize,
) -> np.ndarray:
    """A (width, height) patch round `centre`, in which one pixel across is `step` of `picture`."""
    width, height = size
    # Sampling sparsely would alias, and make the patch depend on the video's resolution.
    fine = min(max(1, round(abs(step))), most_samples)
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

    def detect(self, picture: np.ndarray, zoom: float, tilt: complex = 1) -> list[Box]:
        """The faces that are at least `SMALLEST_FACE / zoom` pixels wide, and lean by `tilt`."""
        if tilt != 1:
            height, width = picture.shape
            across, down = abs(tilt.real) * zoom, abs(tilt.imag) * zoom
            size = round(width * across + height * down), round(width * down + height * across)
            return self._detect_in(picture, complex(width - 1, height - 1) / 2, tilt / zoom, size)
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
        tilt = 1 if box.upright else box.tilt
        return next(iter(self._detect_in(picture, box.centre, step * tilt, (size, size))), None)

    def _detect_in(
        self, picture: np.ndarray, centre: complex, step: complex, size: tuple[int, int]
    ) -> list[Box]:
        middle, scale = complex(size[0] - 1, size[1] - 1) / 2, abs(step)
        return [
            Box(centre + (found.centre - middle) * step, found.side * scale, step / (scale or 1))
            for found in self.detect(warp(picture, centre, step, size), 1)
        ]

    def fit(self, picture: np.ndarray, box: Box) -> np.ndarray:
        """The 68 landmarks of the face in `box`."""
        if box.upright and box.side >= SMALLEST_FACE:
            return self._predict(picture, box)
        # The predictor answers in whole pixels, so a small face is enlarged.
        side = 2 * SMALLEST_FACE
        step, middle = box.tilt * box.side / side, complex(side - 0.5, side - 0.5)
        patch = warp(picture, box.centre, step, (2 * side, 2 * side))
        return box.centre + (self._predict(patch, Box(middle, side)) - middle) * step

    def _predict(self, picture: np.ndarray, box: Box) -> np.ndarray:
        half = complex(box.side, box.side) / 2
        corners = (box.centre - half, box.centre + half)
        rectangle = dlib.rectangle(*(round(x) for c in corners for x in (c.real, c.imag)))
        shape = self._predictor(picture, rectangle)
        return np.array([complex(p.x, p.y) for p in map(shape.part, range(shape.num_parts))])


@cache
def load_face_finder(landmark_file: Path) -> FaceFinder:
    return FaceFinder(landmark_file)
