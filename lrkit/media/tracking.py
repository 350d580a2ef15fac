"""The track of the speaking face: one course through the tracker's shots and faces."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.media.covering import covered
from lrkit.media.faces import NOSE_AND_EYES, FaceFinder, eye_line
from lrkit.media.following import CHECK_EVERY, CLOSE_FRAMES, Glimpse
from lrkit.media.speaker import Turn, turns
from lrkit.media.steadying import calmed
from lrkit.media.tracker import MAX_GAP, Shot, Tracker
from lrkit.media.video import FRAME_RATE, Video


def _none() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Track:
    fitted: np.ndarray
    """The numbers of the frames that have landmarks."""
    landmarks: np.ndarray
    """(len(fitted), 68) complex."""
    frames: int
    bridged_frames: int
    """How many frames lie in stretches where the mouth was looked for in vain."""
    other_faces: int
    cuts: np.ndarray = field(default_factory=_none)
    """The frames, other than 0, on which a shot or another face begins."""
    hidden: np.ndarray = field(default_factory=_none)
    """The frames whose crop would not show the mouth."""
    motion: np.ndarray = field(default_factory=_none)
    """(frames, 2) complex: the turn and shift since the frame before. Empty for a steady head."""

    def runs(self) -> Iterator[tuple[int, int]]:
        """The start and end of each stretch between cuts."""
        return pairwise([0, *self.cuts.tolist(), self.frames])


class Course:
    """Whom to follow from frame `start` to the end of `shots`. Its arrays count from `start`."""

    def __init__(
        self,
        shots: Sequence[Shot],
        start: int = 0,
        number: int | None = None,
        turn_cost: float = math.inf,
        settled: Turn | None = None,
    ):
        """With a `number`, only the faces that have it are followed."""
        self.start, frames = start, shots[-1].end - start
        self.turns, self.faces_in_view = list[Turn](), np.zeros(frames, int)
        for shot in shots:
            chosen = [face for face in shot.faces if not number or face.number == number]
            self.turns += turns(chosen, max(shot.start, start), shot.end, turn_cost, settled)
            for face in shot.faces:
                self.faces_in_view[max(face.first - start, 0) : face.seen[-1] + 1 - start] += 1
        self.missed = np.ones(frames, bool)
        """Where the mouth was looked for in vain."""
        self._hidden, self._motion = np.ones(frames, bool), np.tile([1 + 0j, 0], (frames, 1))
        self._fitted, self._landmarks = list[int](), list[np.ndarray]()
        for turn in self.turns:
            self._follow(turn)
        cuts = {shot.start for shot in shots} | {turn.start for turn in self.turns}
        self.track = Track(
            np.array(self._fitted, int) - start,
            np.array(self._landmarks, np.complex64).reshape(-1, 68),
            frames,
            int(self.missed.sum()),
            max(int(self.faces_in_view.max()) - 1, 0),
            np.array(sorted(cut - start for cut in cuts if cut > start), int),
            np.flatnonzero(self._hidden),
            self._motion.astype(np.complex64) if self._motion[:, 1].any() else _none(),
        )

    def _follow(self, turn: Turn) -> None:
        face, start, end = turn
        own, last = slice(start - self.start, end - self.start), face.first + len(face.glimpses)
        glimpses = [
            face.glimpses[frame - face.first] if face.first <= frame < last else Glimpse()
            for frame in range(start, end)
        ]
        hidden, missed = covered(glimpses)
        fits = [i for i, f in enumerate(face.fitted) if start <= f < end and not hidden[f - start]]
        if not fits:
            return
        self._fitted += [face.fitted[i] for i in fits]
        self._landmarks += [face.landmarks[i] for i in fits]
        for before, after in pairwise([start - 1, *face.seen, end]):
            gap = slice(max(before + 1 - start, 0), max(after - start, 0))
            # A gap between checks is longer than the time for which the face was really away.
            outside = before < face.first or after > face.seen[-1]
            missed[gap] |= outside or after - before > CHECK_EVERY
            hidden[gap] |= after - before > MAX_GAP + CHECK_EVERY
        self.missed[own], self._hidden[own] = missed, hidden
        points, frame = face.landmarks[fits[0]], face.fitted[fits[0]] - start
        motion = np.array([glimpse[:2] for glimpse in glimpses], complex)
        head, eyes = complex(points[NOSE_AND_EYES].mean()), complex(eye_line(points))
        motion, steady = calmed(motion, frame, head, eyes)
        if end > CLOSE_FRAMES or not steady:  # or the fits are close enough to go by
            self._motion[own] = motion


def no_face(video: Video, number: int | None, faces: int) -> MediaError:
    """The error for a video that showed at most so many `faces` at a time, and none to follow."""
    if number and 0 < faces < number:
        return MediaError(f"{video.path}: no face number {number}, since it shows only {faces}")
    return MediaError(f"{video.path}: no face found")


def track_face(video: Video, finder: FaceFinder, face: int | None = None) -> Track:
    """The track of number `face` from the left, or else of each shot's speaker."""
    tracker = Tracker(finder)
    deque(tracker.watch(frame.pixels() for frame in video), maxlen=0)
    course = Course(tracker.shots, number=face)
    track = course.track
    if not len(track.fitted):
        raise no_face(video, face, int(course.faces_in_view.max()))
    shown = np.setdiff1d(np.arange(track.frames), track.hidden)
    longest = np.diff(shown, prepend=-1, append=track.frames).max() - 1
    if longest > MAX_GAP or track.bridged_frames > track.frames / 2:
        lost, length = track.bridged_frames / FRAME_RATE, track.frames / FRAME_RATE
        raise MediaError(
            f"{video.path}: the face is lost, or its mouth covered, "
            f"for {lost:.1f} of {length:.1f} seconds"
        )
    return track
