"""The track of every face in every shot of a video of any length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from lrkit.media.crop import CropSettings, cut_crops, windows
from lrkit.media.faces import FaceFinder
from lrkit.media.following import CHECK_EVERY, Face
from lrkit.media.tracker import Shot, Tracker
from lrkit.media.tracking import Course, Track
from lrkit.media.video import FRAME_RATE, Video

PIECE, CONTEXT = 30 * FRAME_RATE, 4 * FRAME_RATE
"""A long shot is settled so many frames at a time, with enough on either side for smoothing."""
STILL = np.array([1, 0], np.complex64)


@dataclass(frozen=True)
class Sighting:
    """One face for as long as it stays in one shot."""

    start: int
    fitted: np.ndarray
    """The frames of the video that have `landmarks`."""
    landmarks: np.ndarray
    hidden: np.ndarray
    missed: np.ndarray
    motion: np.ndarray
    """These three have a row for each frame, with the meaning that they have in a `Course`."""

    @property
    def end(self) -> int:
        return self.start + len(self.hidden)

    def excerpt(self, start: int, end: int) -> Sighting:
        fits = slice(*np.searchsorted(self.fitted, [start, end]))
        rows = (a[start - self.start : end - self.start] for a in self.arrays()[2:])
        return Sighting(start, self.fitted[fits], self.landmarks[fits], *rows)

    def arrays(self) -> list[np.ndarray]:
        return [self.fitted, self.landmarks, self.hidden, self.missed, self.motion]

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        columns = zip(*(piece.arrays() for piece in pieces), strict=True)
        return cls(pieces[0].start, *map(np.concatenate, columns))

    def track(self) -> Track:
        return Track(
            self.fitted - self.start,
            self.landmarks,
            len(self.hidden),
            int(self.missed.sum()),
            other_faces=0,
            hidden=np.flatnonzero(self.hidden),
            motion=self.motion,
        )


def find_sightings(video: Video, finder: FaceFinder) -> tuple[list[int], list[Sighting]]:
    """The frame after each shot's last, and the sightings in the order of their starts."""
    tracker, done, ends = Tracker(finder), 0, list[int]()
    pieces, sightings = dict[Face, list[Sighting]](), list[Sighting]()

    def settle(shot: Shot, until: int) -> None:
        for face in shot.faces:
            if piece := _piece(face, shot, done, until):
                pieces.setdefault(face, []).append(piece)

    for tracked in chain(tracker.watch(frame.pixels() for frame in video.frames()), [None]):
        shot = tracker.shots[0]
        if tracked is None or len(tracker.shots) > 1:
            settle(shot, shot.end)
            sightings += map(Sighting.joined, pieces.values())
            pieces.clear()
            ends.append(done := shot.end)
            del tracker.shots[0]
        elif tracked >= done + PIECE + CONTEXT:
            settle(shot, done + PIECE)
            done += PIECE
            tracker.forget(done - CONTEXT)
    return ends, sorted((s for s in sightings if len(s.fitted)), key=lambda s: s.start)


def _piece(face: Face, shot: Shot, done: int, until: int) -> Sighting | None:
    """A face may have been there since the check before it was found, and until the next."""
    start = max(shot.start, done - CONTEXT, face.first - CHECK_EVERY)
    end = min(shot.end, face.seen[-1] + CHECK_EVERY)
    if max(start, done) >= min(end, until):
        return None
    course = Course([Shot(start, end, [face])], start)
    track, hidden = course.track, np.zeros(end - start, bool)
    hidden[track.hidden] = True
    motion = track.motion if len(track.motion) else np.tile(STILL, (end - start, 1))
    whole = Sighting(start, track.fitted + start, track.landmarks, hidden, course.missed, motion)
    return whole.excerpt(max(start, done), min(end, until))


def crop_sightings(
    video: Video, sightings: Sequence[Sighting], crop: CropSettings
) -> Iterator[tuple[int, int, np.ndarray]]:
    """The number of the sighting, the frame and the crop, for every face on every frame."""
    coming, in_view = list(enumerate(sightings))[::-1], {}
    for frame, picture in enumerate(video.frames()):
        while coming and coming[-1][1].start == frame:
            number, sighting = coming.pop()
            in_view[number] = iter(windows(video.size, crop, sighting.track()))
        in_view = {n: places for n, places in in_view.items() if frame < sightings[n].end}
        if in_view:
            pixels = picture.pixels(crop.colour)
            for number, places in in_view.items():
                yield number, frame, cut_crops([pixels], [next(places)], crop)[0]
        elif not coming:
            return
