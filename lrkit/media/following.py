"""One face, followed through one shot.

Its motion is measured on every frame. Landmarks cost far more, so when the tracker checks on it
they are fitted only if they are due or its look has changed. The predictor fits anything, so a face
that no longer looks as it did when the detector last saw it must be detected again.
"""

from bisect import bisect_left
from typing import NamedTuple

import cv2
import numpy as np

from lrkit.media.faces import NOSE_AND_EYES, Box, FaceFinder, eye_line, warp
from lrkit.media.motion import GOOD_LIKENESS, Pose, Template, lip_movement

CHECK_EVERY = 5
CLOSE_FRAMES, FIT_EVERY = 100, 15
"""A short clip has few fits to average, so a video's first frames are fitted at every check, or
every other while the head is still. Later, motion carries the landmarks between rarer fits."""
MIN_LIKENESS, STILL_LIKENESS = 0.85, 0.93
MAX_DRIFT = 0.2
"""In eye distances. The predictor copes with a box that is off by this much."""


class Glimpse(NamedTuple):
    """A face on one frame. Its points z have moved to `turn * z + shift` since the last."""

    turn: complex = 1
    shift: complex = 0
    lip_movement: float = 0.0
    patch: np.ndarray | None = None
    """None if the face could not be made out."""


class Face:
    def __init__(self, finder: FaceFinder, picture: np.ndarray, frame: int, box: Box, number: int):
        self.number = number
        """Its place from the left among the faces that it appeared with, from 1."""
        self.first, self.glimpses = frame, [Glimpse()]
        """There is a glimpse for each frame from the `first`."""
        self.seen, self.fitted = list[int](), list[int]()
        """The frames on which a check found it, and those of them that have `landmarks`."""
        self.landmarks = list[np.ndarray]()
        self._finder = finder
        self._template: Template
        self._pose: Pose
        self._patch: np.ndarray
        self._lost_at: Pose | None = None
        self.restart(picture, frame, box)

    @property
    def box(self) -> Box:
        """Where to fit it next."""
        return self._box_at(self._pose)

    def _box_at(self, pose: Pose) -> Box:
        (centre, eyes), fitted = pose, self._fit_pose
        if abs(centre - fitted.centre) + abs(eyes - fitted.eyes) < MAX_DRIFT * abs(eyes):
            return self._fit_box
        return _box_of(centre + (self._fit - fitted.centre) * eyes / fitted.eyes)

    def move(self, picture: np.ndarray) -> None:
        """Go on to the next frame."""
        if not (found := self._template.find(picture, self._pose)):
            self._likeness, self._lost_at = 0.0, self._pose
            self.glimpses.append(Glimpse())
            return
        lips = lip_movement(self._patch, found.patch, self._template.contrast)
        self.glimpses.append(Glimpse(*_motion(self._pose, found.pose), lips, found.patch))
        self._lost_at = None
        self._pose, self._patch, self._likeness = found

    def across_cut(self, picture: np.ndarray) -> Box | None:
        """Where it is in the first picture of the next shot, if that shows it much as before."""
        found = self._template.find(picture, self._pose)
        return self._box_at(found.pose) if found and found.likeness >= GOOD_LIKENESS else None

    def _needs_no_fit(self, picture: np.ndarray, frame: int) -> bool:
        since = frame - self.fitted[-1] if self.fitted else FIT_EVERY
        if frame >= CLOSE_FRAMES:
            return since < FIT_EVERY and self._likeness > GOOD_LIKENESS
        if since != CHECK_EVERY:
            return False
        return _likeness(self._fit_look, _look(picture, self._fit)) > STILL_LIKENESS

    def check(self, picture: np.ndarray, frame: int) -> None:
        if self._needs_no_fit(picture, frame):
            self.seen.append(frame)
            return
        landmarks = self._finder.fit(picture, self.box)
        look = _look(picture, landmarks)
        if _likeness(self._detected_look, look) >= MIN_LIKENESS:
            self._add(picture, frame, landmarks, look)
        elif box := self._finder.detect_near(picture, _box_of(landmarks)):
            self.restart(picture, frame, box)
        elif self._likeness >= GOOD_LIKENESS:  # as when a hand upsets the fit
            self.seen.append(frame)

    def restart(self, picture: np.ndarray, frame: int, box: Box) -> None:
        """Take up the face that the detector has found in `box`."""
        # The detector's boxes come in coarse steps; a second fit removes their imprint.
        landmarks = self._finder.fit(picture, _box_of(self._finder.fit(picture, box)))
        self._detected_look = _look(picture, landmarks)
        self._add(picture, frame, landmarks, self._detected_look)

    def _add(self, picture: np.ndarray, frame: int, points: np.ndarray, look: np.ndarray) -> None:
        self._fit, self._fit_box, self._fit_look = points, _box_of(points), look
        self._pose = self._fit_pose = _pose_of(points)
        if self._lost_at:
            self.glimpses[-1], self._lost_at = Glimpse(*_motion(self._lost_at, self._pose)), None
        self._template = Template(picture, self._pose)
        self._patch, self._likeness = self._template.patch, 1.0
        self.glimpses[-1] = self.glimpses[-1]._replace(patch=self._patch)
        self.seen.append(frame)
        self.fitted.append(frame)
        self.landmarks.append(points)

    def forget(self, before: int) -> None:
        """Drop what is known of earlier frames."""
        if before > self.first:
            fits = bisect_left(self.fitted, before)
            del self.fitted[:fits], self.landmarks[:fits], self.glimpses[: before - self.first]
            del self.seen[: bisect_left(self.seen, before)]
            self.first = before


def _motion(before: Pose, after: Pose) -> tuple[complex, complex]:
    turn = after.eyes / before.eyes
    return turn, after.centre - turn * before.centre


def _pose_of(landmarks: np.ndarray) -> Pose:
    return Pose(complex(landmarks[NOSE_AND_EYES].mean()), complex(eye_line(landmarks)) or 1)


def _box_of(landmarks: np.ndarray) -> Box:
    """Where the detector would put its box, judged from points that speech does not move."""
    upper_face, (centre, eyes) = landmarks[17:48], _pose_of(landmarks)
    side = 4.3 * float(np.abs(upper_face - upper_face.mean()).mean())
    return Box(centre + 0.36j * eyes, side, eyes / abs(eyes))


def _look(picture: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A thumbnail of the eyes and nose."""
    centre, eyes = _pose_of(landmarks)
    return warp(picture, centre, eyes / 12, (20, 16))


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    return float(cv2.matchTemplate(second, first, cv2.TM_CCOEFF_NORMED)[0, 0])
