"""Every face in every shot of a video, found as its frames come.

Detection is the slow part, so it runs rarely: on the first frame of a shot, when a face is
missing, and for newcomers when the picture changes or nobody speaks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import cv2
import numpy as np

from lrkit.media.cuts import BLANK_DEVIATION, Picture, deviation, in_shots
from lrkit.media.faces import SMALLEST_FACE, Box, FaceFinder
from lrkit.media.following import CHECK_EVERY, Face
from lrkit.media.speaker import TURN_COST
from lrkit.media.video import FRAME_RATE

MAX_GAP = FRAME_RATE
"""The most frames in a row that are bridged without a face."""
SCAN_EVERY = 2 * FRAME_RATE
"""How often to look for new faces while all are being followed."""
SCAN_PIXELS = 640 * 480
LARGE_ZOOM = 0.75
"""A picture that a scan must shrink further has room for small faces beside the large."""
MAX_SEARCH_WAIT = 8 * FRAME_RATE
SAME_PICTURE = 12
"""The most that a thumbnail's pixel changes, in a picture that is not worth another scan."""
NEWCOMER_CHANGE, NEWCOMER_SHARE = 25, 0.01
"""Somebody who comes in changes this share of the picture, by so many grey levels."""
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
        self._next_scan, self._next_search, self._search_wait = 0, 0, MAX_GAP
        # Thumbnails: at the last scan, at the last that found no face, and at the last search.
        self._scanned = np.zeros(0)
        self._empty: np.ndarray | None = None
        self._searched: np.ndarray | None = None

    def watch(self, pictures: Iterable[np.ndarray]) -> Iterator[int]:
        """Takes in grey pictures, and yields after each how many are in `shots`."""
        for frame, picture in enumerate(in_shots(pictures)):
            if picture.opens_shot:
                self._open_shot(picture, frame)
            else:
                for face in self._in_view:
                    face.move(picture.grey)
            shot = self.shots[-1]
            shot.end = frame + 1
            if (frame - shot.start) % CHECK_EVERY == 0 or picture.closes_shot:
                self._check(picture, frame)
            yield shot.end

    def _open_shot(self, picture: Picture, frame: int) -> None:
        """Faces end with their shot. After a jump cut, their successors need no detection."""
        if self._in_view:
            self._search_wait = MAX_GAP
        boxes = {face: face.across_cut(picture.grey) for face in self._in_view}
        self._in_view = []
        if all(boxes.values()):
            self._in_view = [
                Face(self._finder, picture.grey, frame, box, face.number)
                for face, box in boxes.items()
                if box
            ]
        self.shots.append(Shot(frame, frame, self._in_view.copy()))
        self._next_scan = frame
        if not self._in_view:
            self._next_search, self._empty, self._searched = frame, None, None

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
            if face.seen[-1] != frame:
                face.check(picture.grey, frame)
            if face.seen[-1] == frame and _owner(face.box, followed, frame):
                self._in_view.remove(face)  # it was lost, and has been taken up as a new face
            elif face.seen[-1] == frame:
                followed.append(face)
        if followed and len(followed) == len(self._in_view):
            if frame < self._next_scan:
                return
            self._next_scan = frame + SCAN_EVERY
            silent = frame > self.shots[-1].start and not any(map(_speaks, followed))
            if not silent and not self._changed_beside(followed, picture):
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

    def _changed_beside(self, faces: list[Face], picture: Picture) -> bool:
        """Whether somebody may have come in since the last scan."""
        change = cv2.absdiff(picture.thumbnail, self._scanned)
        places = (np.arange(change.shape[1]) + 0.5) * picture.grey.shape[1] / change.shape[1]
        for face in faces:
            change[:, abs(places - face.box.centre.real) < face.box.side] = 0
        return (change > NEWCOMER_CHANGE).mean() > NEWCOMER_SHARE

    def _detect(self, picture: Picture, frame: int, following: bool) -> list[Box]:
        """A scan for large faces, and more rarely a costly search for small or tilted ones."""
        zoom, boxes = min(1.0, (SCAN_PIXELS / picture.grey.size) ** 0.5), []
        if deviation(picture.thumbnail) <= BLANK_DEVIATION / 2:
            return []
        self._next_scan, self._scanned = frame + SCAN_EVERY, picture.thumbnail
        if following or not _same(picture, self._empty):
            boxes = self._finder.detect(picture.grey, zoom)
            self._empty = None if boxes else picture.thumbnail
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
    return sum(glimpse.lip_movement for glimpse in face.glimpses[-2 * SCAN_EVERY :]) > TURN_COST


def _owner(box: Box, faces: list[Face], frame: int) -> Face | None:
    """The known face that a detection belongs to."""
    for face in sorted(faces, key=lambda face: abs(face.box.centre - box.centre)):
        # A face that was lost may have moved further than one that was just seen.
        reach = 0.5 if face.seen[-1] == frame else 1.5
        if abs(face.box.centre - box.centre) < reach * box.side:
            return face
    return None
