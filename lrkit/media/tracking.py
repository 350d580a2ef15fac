"""Following the speaking face through a clip.

Detection is the slow part, so it runs rarely. The face is checked on every fifth frame, by fitting
landmarks from where it last was; while the head is still, every other fit is saved. The predictor
fits anything, so a face that no longer looks as it did when the detector last saw it must be
detected again, or it counts as lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.media.faces import (
    LOWER_INNER_LIP,
    NOSE_AND_EYES,
    UPPER_INNER_LIP,
    Box,
    FaceFinder,
    eye_line,
    warp,
)
from lrkit.media.video import FRAME_RATE, Video

CHECK_EVERY = 5
SCAN_EVERY = 4 * FRAME_RATE
"""How often to look for new faces while one is being followed."""
SCAN_PIXELS = 640 * 480
MIN_LIKENESS, STILL_LIKENESS = 0.85, 0.93
MAX_GAP = FRAME_RATE
"""The most frames in a row that are bridged without a face."""


@dataclass(frozen=True)
class Track:
    fitted: np.ndarray
    """The numbers of the frames that have landmarks."""
    landmarks: np.ndarray
    """(len(fitted), 68) complex."""
    frames: int
    bridged_frames: int
    """How many frames lie in stretches where the face was looked for in vain."""
    other_faces: int


@dataclass
class _Face:
    box: Box
    seen: list[int] = field(default_factory=list)
    fitted: list[int] = field(default_factory=list)
    landmarks: list[np.ndarray] = field(default_factory=list)
    detected_look: np.ndarray = field(init=False)
    fitted_look: np.ndarray = field(init=False)

    def stayed(self, picture: np.ndarray, number: int) -> bool:
        """Whether the head is just where it was fitted a moment ago, so that a fit can be saved."""
        if number - self.fitted[-1] != CHECK_EVERY:
            return False
        return _likeness(self.fitted_look, _look(picture, self.landmarks[-1])) > STILL_LIKENESS

    def follow(self, finder: FaceFinder, picture: np.ndarray, number: int) -> None:
        landmarks = finder.fit(picture, self.box)
        look = _look(picture, landmarks)
        if _likeness(self.detected_look, look) >= MIN_LIKENESS:
            self._add(number, landmarks, look)
        elif box := finder.detect_near(picture, _box_of(landmarks)):
            self.restart(finder, picture, number, box)

    def restart(self, finder: FaceFinder, picture: np.ndarray, number: int, box: Box) -> None:
        # The detector's boxes come in coarse steps; a second fit removes their imprint.
        landmarks = finder.fit(picture, _box_of(finder.fit(picture, box)))
        self.detected_look = _look(picture, landmarks)
        self._add(number, landmarks, self.detected_look)

    def _add(self, number: int, landmarks: np.ndarray, look: np.ndarray) -> None:
        self.box, self.fitted_look = _box_of(landmarks), look
        self.seen.append(number)
        self.fitted.append(number)
        self.landmarks.append(landmarks)

    def lip_movement(self) -> float:
        points = np.array(self.landmarks)
        opening = points[:, LOWER_INNER_LIP].mean(1) - points[:, UPPER_INNER_LIP].mean(1)
        return float(np.abs(np.diff(np.abs(opening / eye_line(points)))).sum())


def track_face(video: Video, finder: FaceFinder) -> Track:
    """The track of the face whose lips move most."""
    faces: list[_Face] = []
    last_scan = last_fine_scan = -SCAN_EVERY
    number = -1
    for number, picture in _pictures_to_check(video):
        recent = [face for face in faces if number - face.seen[-1] <= MAX_GAP + CHECK_EVERY]
        for face in recent:
            # Of several faces each is always fitted, so that their lips are watched alike.
            if len(faces) == 1 and face.stayed(picture, number):
                face.seen.append(number)
            else:
                face.follow(finder, picture, number)
        followed = [face for face in recent if face.seen[-1] == number]
        if followed and len(followed) == len(recent) and number - last_scan < SCAN_EVERY:
            continue
        last_scan = number
        zoom = min(1.0, (SCAN_PIXELS / picture.size) ** 0.5)
        boxes = finder.detect(picture, zoom)
        if not boxes and not followed and number - last_fine_scan >= MAX_GAP and picture.std() > 1:
            last_fine_scan = number
            boxes = finder.detect(picture, 2 * zoom) or finder.detect(picture, 4 * zoom)
        for box in boxes:
            if (owner := _owner(box, faces, number)) is None:
                faces.append(owner := _Face(box))
            if number not in owner.seen[-1:]:
                owner.restart(finder, picture, number, box)
    if not faces:
        raise MediaError(f"{video.path}: no face found")
    return _speaking_track(video, faces, frames=number + 1)


def _pictures_to_check(video: Video) -> Iterator[tuple[int, np.ndarray]]:
    """Every `CHECK_EVERY`th frame and the last, in grey."""
    number, frame = 0, None
    for number, frame in enumerate(video):
        if number % CHECK_EVERY == 0:
            yield number, frame.pixels()
    if frame and number % CHECK_EVERY:
        yield number, frame.pixels()


def _owner(box: Box, faces: list[_Face], number: int) -> _Face | None:
    """The known face that a detection belongs to."""
    nearest = min(faces, key=lambda face: abs(face.box.centre - box.centre), default=None)
    if nearest is None:
        return None
    # A face that was lost may have moved further than one that was just seen.
    reach = 0.5 if nearest.seen[-1] == number else 1.5
    return nearest if abs(nearest.box.centre - box.centre) < reach * box.side else None


def gap_lengths(present: np.ndarray, frames: int) -> np.ndarray:
    """How many frames lie before, between and after the numbered ones."""
    return np.diff(present, prepend=-1, append=frames) - 1


def _speaking_track(video: Video, faces: list[_Face], frames: int) -> Track:
    face = max(faces, key=lambda face: (face.lip_movement(), len(face.seen)))
    gaps = gap_lengths(np.array(face.seen), frames)
    inner = gaps[1:-1]
    bridged = int(gaps[0] + inner[inner >= CHECK_EVERY].sum() + gaps[-1])
    # A gap between checks is longer than the time for which the face was really away.
    if gaps.max() >= MAX_GAP + CHECK_EVERY or bridged > frames / 2:
        lost, length = bridged / FRAME_RATE, frames / FRAME_RATE
        raise MediaError(f"{video.path}: the face is lost for {lost:.1f} of {length:.1f} seconds")
    landmarks = np.array(face.landmarks, np.complex64)
    return Track(np.array(face.fitted), landmarks, frames, bridged, len(faces) - 1)


def _box_of(landmarks: np.ndarray) -> Box:
    """Where the detector would put its box, judged from points that speech does not move."""
    upper_face = landmarks[17:48]
    side = 4.3 * float(np.abs(upper_face - upper_face.mean()).mean())
    return Box(complex(landmarks[NOSE_AND_EYES].mean() + 0.36j * eye_line(landmarks)), side)


def _look(picture: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A thumbnail of the eyes and nose."""
    centre, eyes = landmarks[NOSE_AND_EYES].mean(), eye_line(landmarks)
    return warp(picture, complex(centre), complex(eyes) / 12, (20, 16))


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    return float(cv2.matchTemplate(second, first, cv2.TM_CCOEFF_NORMED)[0, 0])
