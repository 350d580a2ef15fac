"""Every face in every shot of a video, found as its frames come.

Detection is the slow part, so it runs rarely: on the first frame of a shot, when a face is
missing, and every few seconds for newcomers.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import cv2
import numpy as np

from lrkit.media.cuts import BLANK_DEVIATION, Picture, deviation, in_shots
from lrkit.media.faces import SMALLEST_FACE, Box, FaceFinder
from lrkit.media.following import CHECK_EVERY, Face
from lrkit.media.video import FRAME_RATE

MAX_GAP = FRAME_RATE
"""The most frames in a row that are bridged without a face."""
SCAN_EVERY = 4 * FRAME_RATE
"""How often to look for new faces while all are being followed."""
SCAN_PIXELS = 640 * 480
LARGE_ZOOM = 0.75
"""A picture that a scan must shrink further has room for small faces beside the large."""
MAX_SEARCH_WAIT = 8 * FRAME_RATE
SAME_PICTURE = 12
"""The most that a thumbnail's pixel changes, in a picture that is not worth another scan."""
TILTS = tuple(np.exp(1j * np.radians([40, -40, 90, -90, 180])))


@dataclass
class Shot:
    start: int
    end: int
    """The frame after its last, so far."""
    faces: list[Face] = field(default_factory=list)


class Tracker:
    def __init__(self, finder: FaceFinder):
        self.shots = list[Shot]()
        self._finder, self._in_view = finder, list[Face]()
        self._last_scan = self._next_search = self._search_wait = 0
        self._scanned = self._searched = None

    def watch(self, pictures: Iterable[np.ndarray]) -> Iterator[int]:
        """Takes in grey pictures, and yields after each how many are in `shots`."""
        for frame, picture in enumerate(in_shots(pictures)):
            if picture.opens_shot:
                self.shots.append(Shot(frame, frame))
                self._in_view, self._last_scan = [], frame - SCAN_EVERY
                self._next_search, self._search_wait = frame, MAX_GAP
                self._scanned = self._searched = None
            shot = self.shots[-1]
            shot.end = frame + 1
            for face in self._in_view:
                face.move(picture.grey)
            if (frame - shot.start) % CHECK_EVERY == 0 or picture.closes_shot:
                self._check(picture, frame)
            yield shot.end

    def forget(self, before: int) -> None:
        """Drop what is known of earlier frames, so that memory does not grow."""
        self.shots = [shot for shot in self.shots if shot.end > before]
        shot = self.shots[0]
        shot.faces = [face for face in shot.faces if face.seen[-1] >= before]
        for face in shot.faces:
            face.forget(before)

    def _check(self, picture: Picture, frame: int) -> None:
        self._in_view = [f for f in self._in_view if frame - f.seen[-1] <= MAX_GAP + CHECK_EVERY]
        followed = list[Face]()
        for face in self._in_view[::-1]:
            face.check(picture.grey, frame)
            if face.seen[-1] == frame and _owner(face.box, followed, frame):
                self._in_view.remove(face)  # it was lost, and has been taken up as a new face
            elif face.seen[-1] == frame:
                followed.append(face)
        missing = len(followed) < max(len(self._in_view), 1)
        if not missing and frame - self._last_scan < SCAN_EVERY:
            return
        boxes = self._detect(picture, frame, bool(followed))
        for box in sorted(boxes, key=lambda box: box.centre.real):
            if (owner := _owner(box, self._in_view, frame)) is None:
                taken = {face.number for face in self._in_view if face.seen[-1] == frame}
                number = next(number for number in count(1) if number not in taken)
                self._in_view.append(Face(self._finder, picture.grey, frame, box, number))
                self.shots[-1].faces.append(self._in_view[-1])
            elif owner.seen[-1] != frame:
                owner.restart(picture.grey, frame, box)

    def _detect(self, picture: Picture, frame: int, following: bool) -> list[Box]:
        """A scan for large faces, and more rarely a costly search for small or tilted ones."""
        zoom, boxes = min(1.0, (SCAN_PIXELS / picture.grey.size) ** 0.5), []
        if deviation(picture.thumbnail) <= BLANK_DEVIATION / 2:
            return []
        self._last_scan = frame
        if following or not _same(picture, self._scanned):
            boxes = self._finder.detect(picture.grey, zoom)
            self._scanned = None if boxes else picture.thumbnail
        if frame < self._next_search or _same(picture, self._searched):
            return boxes
        if not boxes and not following:
            boxes = self._search(picture.grey, zoom)
        elif (following or zoom < LARGE_ZOOM) and not any(map(_speaks, self._in_view)):
            # The speaker may be smaller than the faces that are known.
            smaller = self._confirmed(picture.grey, 2 * zoom)
            boxes += [box for box in smaller if box.side * zoom < SMALLEST_FACE]
        else:
            return boxes
        self._next_search, self._searched = frame + self._search_wait, picture.thumbnail
        self._search_wait = min(2 * self._search_wait, MAX_SEARCH_WAIT)
        return boxes

    def _search(self, picture: np.ndarray, zoom: float) -> list[Box]:
        tries = [(2 * zoom, 1), (4 * zoom, 1), *((zoom, tilt) for tilt in TILTS)]
        return next(filter(None, (self._confirmed(picture, *tried) for tried in tries)), [])

    def _confirmed(self, picture: np.ndarray, zoom: float, tilt: complex = 1) -> list[Box]:
        """The more places are tried, the more of them pass for a face once."""
        boxes = self._finder.detect(picture, zoom, tilt)
        return [box for box in boxes if self._finder.detect_near(picture, box)]


def _same(picture: Picture, thumbnail: np.ndarray | None) -> bool:
    return thumbnail is not None and cv2.absdiff(picture.thumbnail, thumbnail).max() < SAME_PICTURE


def _speaks(face: Face) -> bool:
    return sum(glimpse.lip_movement for glimpse in face.glimpses[-SCAN_EVERY:]) > 1


def _owner(box: Box, faces: list[Face], frame: int) -> Face | None:
    """The known face that a detection belongs to."""
    for face in sorted(faces, key=lambda face: abs(face.box.centre - box.centre)):
        # A face that was lost may have moved further than one that was just seen.
        reach = 0.5 if face.seen[-1] == frame else 1.5
        if abs(face.box.centre - box.centre) < reach * box.side:
            return face
    return None
