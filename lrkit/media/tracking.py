"""Face tracks: of whoever speaks, or of everybody, from what the tracker sees on each frame."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.media.faces import LIP_SHAPE_SIZE, MOUTH, FaceFinder, lip_shapes
from lrkit.media.tracker import FIT_EVERY, MAX_GAP, Observation, TrackedFrame, track_faces
from lrkit.media.video import FRAME_RATE, Video

MAX_LIP_MOVEMENT = 0.15
"""More than this between two fits is a hand or a turn of the head, and not speech."""
PRESENCE = 0.001
"""Of faces that are all silent, the one that is there longest wins."""
TURN_COST = 0.4
"""The lip movement, about half a second of speech, that is worth a change of speaker."""
HANDOVER = 5
"""A face that appears as another goes, to within so many frames, takes its place at no cost."""


def _none() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Track:
    """Where one mouth is on each of `frames` frames."""

    fitted: np.ndarray
    """The numbers of the frames that have landmarks."""
    landmarks: np.ndarray
    """(len(fitted), 68) complex, in the iBUG scheme: the lips are 48 to 67."""
    frames: int
    bridged_frames: int
    """On how many frames the face was not seen."""
    other_faces: int
    cuts: np.ndarray = field(default_factory=_none)
    """The frames, other than 0, on which a shot or another face begins."""
    hidden: np.ndarray = field(default_factory=_none)
    """The frames that are too far from any landmarks for a crop to show the mouth."""
    motion: np.ndarray = field(default_factory=_none)
    """(frames, 2) complex: the turn and shift since the frame before. Empty if not measured."""
    depth: np.ndarray = field(default_factory=_none)
    """(len(fitted), 68) pixels away from the camera. Empty if not measured."""

    def runs(self) -> Iterator[tuple[int, int]]:
        """The start and end of each stretch between cuts."""
        return pairwise([0, *self.cuts.tolist(), self.frames])

    def lip_shapes(self) -> np.ndarray:
        """On every frame, interpolated between those that have landmarks."""
        if not len(self.fitted):
            return np.zeros((self.frames, LIP_SHAPE_SIZE), np.float32)
        frames, columns = np.arange(self.frames), lip_shapes(self.landmarks, self.depth).T
        return np.stack([np.interp(frames, self.fitted, c) for c in columns], 1, dtype=np.float32)

    def arrays(self) -> list[np.ndarray]:
        """In the order of its fields, for storing."""
        return [self.fitted, self.landmarks, self.cuts, self.hidden, self.motion, self.depth]

    @classmethod
    def of(
        cls, faces: Sequence[Observation | None], cuts: Iterable[int] = (), others: int = 0
    ) -> Self:
        """From the face that is followed on each frame."""
        fits = {frame: face.fit for frame, face in enumerate(faces) if face and face.fit}
        seen, starts = np.array([bool(face and face.seen) for face in faces]), sorted(cuts)
        fitted, hidden = np.array(list(fits), int), np.zeros(len(faces), bool)
        for start, end in pairwise([0, *starts, len(faces)]):
            if not ((start <= fitted) & (fitted < end)).any():
                hidden[start:end] = True
            edges = np.r_[start - 1, start + np.flatnonzero(seen[start:end]), end]
            for gap in np.flatnonzero(np.diff(edges) > MAX_GAP + 1):
                hidden[edges[gap] + 1 : edges[gap + 1]] = True
        return cls(
            fitted,
            np.array([fit.landmarks for fit in fits.values()], np.complex64).reshape(-1, 68),
            len(faces),
            int((~seen).sum()),
            others,
            np.array(starts, int),
            np.flatnonzero(hidden),
            np.array([face.motion if face else (1, 0) for face in faces], np.complex64),
            np.array([fit.depth for fit in fits.values()], np.float32).reshape(-1, 68),
        )


type Scorer = Callable[[Sequence[Track], int], np.ndarray]
"""For the tracks of several faces, from a frame of the video on: (frames, faces) factors of up to
1, by which a face's lip movement counts less where the audio is another's."""
type ScorerFactory = Callable[[Iterator[np.ndarray]], Scorer]
"""From the samples of each frame, which are not read unless there are faces to choose among."""


class Speaker(NamedTuple):
    """The face that is followed through some frames."""

    track: Track
    faces: list[Observation | None]
    """On each frame. Just before and after it is in view, it is there but not `seen`."""


def follow_speaker(
    frames: Sequence[TrackedFrame],
    number: int | None = None,
    *,
    turn_cost: float = math.inf,
    settled: tuple[int, int] | None = None,
    near: complex | None = None,
    scorer: Scorer | None = None,
    first_frame: int = 0,
) -> Speaker:
    """The face with `number` in each shot, or the one `near` a place, or else whoever speaks.

    With the default `turn_cost` it keeps to one face for as long as that is in view. `settled` is
    a frame, and the track that has already been chosen for it. `first_frame` tells the
    `scorer` where in the video `frames` begin.
    """
    faces, cuts = list[Observation | None](), set[int]()
    starts = [index for index, frame in enumerate(frames) if frame.opens_shot or not index]
    for start, end in pairwise([*starts, len(frames)]):
        shot = [{face.track: face for face in frame.faces} for frame in frames[start:end]]
        known = {
            t: f for frame in shot for t, f in frame.items() if not number or f.number == number
        }
        chosen = [next(iter(known), 0)] * len(shot)
        if len(known) > 1:
            gains = np.array([[_gain(frame.get(t), near) for t in known] for frame in shot])
            if scorer and near is None:
                tracks = [Track.of([frame.get(t) for frame in shot]) for t in known]
                gains *= scorer(tracks, first_frame + start)
            if settled and start <= settled[0] < end and settled[1] in known:
                gains[settled[0] - start, list(known).index(settled[1])] += 2 * turn_cost
            chosen = [list(known)[column] for column in _best_path(gains, turn_cost)]
        unseen = {t: Observation(t, f.number, False, (1, 0), None, 0) for t, f in known.items()}
        faces += [frame.get(t) or unseen.get(t) for frame, t in zip(shot, chosen, strict=True)]
        cuts |= {start, *(start + 1 + np.flatnonzero(np.diff(chosen))).tolist()}
    others = max(sum(face.seen for face in frame.faces) for frame in frames) - 1
    return Speaker(Track.of(faces, cuts - {0}, max(others, 0)), faces)


def _gain(face: Observation | None, near: complex | None) -> float:
    if not (face and face.seen):
        return 0.0
    if near is not None and face.fit:
        distance = abs(face.fit.landmarks[MOUTH].mean() - near) / abs(face.fit.box.side)
        return PRESENCE + math.exp(-4 * distance)
    return PRESENCE + min(face.lip_movement, MAX_LIP_MOVEMENT)


def _best_path(gains: np.ndarray, turn_cost: float) -> list[int]:
    """Viterbi over (frames, faces). A face gains nothing while it is not seen."""
    seen, faces = gains > 0, np.arange(gains.shape[1])
    firsts, lasts = seen.argmax(0), len(gains) - 1 - seen[::-1].argmax(0)
    scores, origins = np.zeros(len(faces)), np.empty(gains.shape, np.int32)
    for frame, gain in enumerate(gains):
        origin = np.where(scores.max() - turn_cost > scores, scores.argmax(), faces)
        arriving = np.maximum(scores, scores.max() - turn_cost)
        for new in np.flatnonzero(firsts == frame):
            gone = np.where((firsts < frame) & (lasts <= frame + HANDOVER), scores, -np.inf)
            if gone.max() > arriving[new]:
                origin[new], arriving[new] = gone.argmax(), gone.max()
        origins[frame], scores = origin, arriving + gain
    path = [int(scores.argmax())]
    for origin in origins[:0:-1]:
        path.append(int(origin[path[-1]]))
    return path[::-1]


class NoFace(MediaError):
    """A video showed at most so many `faces` in a shot, and none to follow."""

    def __init__(self, video: Video, number: int | None = None, faces: int = 0):
        cause = f"no face number {number}, since it shows only {faces}"
        super().__init__(f"{video.path}: {cause if number and faces else 'no face found'}")
        self.any_face = bool(faces)


def track_face(
    video: Video,
    finder: FaceFinder,
    face: int | None = None,
    *,
    usual_mouth: complex | None = None,
    scorer: Scorer | None = None,
    fit_every: int = FIT_EVERY,
    any_gaps: bool = False,
) -> Track:
    """The track of number `face` from the left, or else of each shot's speaker.

    A face that is lost for long raises `MediaError`, unless `any_gaps` are allowed, or the video
    comes from a corpus that has its speakers at the place `usual_mouth`.
    """
    frames = [tracked for _, tracked in track_faces(video, finder, fit_every)]
    track = follow_speaker(frames, face, near=usual_mouth, scorer=scorer).track
    if usual_mouth is not None:
        return track
    if not len(track.fitted):
        raise NoFace(video, face, max((f.number for t in frames for f in t.faces), default=0))
    shown = np.setdiff1d(np.arange(track.frames), track.hidden)
    longest = np.diff(shown, prepend=-1, append=track.frames).max() - 1
    if not any_gaps and (longest > MAX_GAP or track.bridged_frames > track.frames / 2):
        lost, length = track.bridged_frames / FRAME_RATE, track.frames / FRAME_RATE
        raise MediaError(f"{video.path}: the face is lost for {lost:.1f} of {length:.1f} seconds")
    return track


@dataclass(frozen=True)
class FaceTrack:
    """One face for as long as it stays in view in one shot."""

    start: int
    identity: int
    """As `Observation.track`."""
    seen: np.ndarray
    motion: np.ndarray
    """These two have a row for each frame."""
    fitted: np.ndarray
    """The frames of the video that have `landmarks` and `depth`."""
    landmarks: np.ndarray
    depth: np.ndarray

    @property
    def end(self) -> int:
        return self.start + len(self.seen)

    def arrays(self) -> list[np.ndarray]:
        return [self.seen, self.motion, self.fitted, self.landmarks, self.depth]

    def excerpt(self, start: int, end: int) -> FaceTrack:
        frames = slice(start - self.start, end - self.start)
        fits = slice(*np.searchsorted(self.fitted, [start, end]))
        rows = [a[frames] for a in self.arrays()[:2]] + [a[fits] for a in self.arrays()[2:]]
        return FaceTrack(start, self.identity, *rows)

    def track(self) -> Track:
        counts = len(self.seen), int((~self.seen).sum()), 0
        fitted = self.fitted - self.start
        return Track(fitted, self.landmarks, *counts, motion=self.motion, depth=self.depth)

    @classmethod
    def of(cls, start: int, faces: Sequence[Observation]) -> Self:
        track, seen = Track.of(faces), np.array([face.seen for face in faces])
        fits = track.fitted + start, track.landmarks, track.depth
        return cls(start, faces[0].track, seen, track.motion, *fits)


def track_everybody(
    video: Video, finder: FaceFinder, fit_every: int = FIT_EVERY
) -> tuple[list[int], list[FaceTrack]]:
    """The frame after each shot's last, and all tracks in the order of their starts."""
    starts, tracks = list[int](), list[FaceTrack]()
    growing = dict[int, tuple[list[FaceTrack], list[Observation]]]()

    def pack(identity: int, end: int) -> None:
        """Arrays take a fifth of the memory, which counts in a shot of hours."""
        parts, faces = growing[identity]
        parts += [FaceTrack.of(end - len(faces), faces)] if faces else []
        faces.clear()

    def close(identities: Iterable[int], end: int) -> None:
        for identity in identities:
            pack(identity, end)
            parts, _ = growing.pop(identity)
            columns = zip(*(part.arrays() for part in parts), strict=True)
            whole = FaceTrack(parts[0].start, identity, *map(np.concatenate, columns))
            tracks.append(whole.excerpt(whole.start, whole.end - whole.seen[::-1].argmax().item()))

    for frame, (_, tracked) in enumerate(track_faces(video.frames(), finder, fit_every)):
        starts += [frame] * tracked.opens_shot
        staying = set() if tracked.opens_shot else {face.track for face in tracked.faces}
        close(growing.keys() - staying, frame)
        for face in tracked.faces:
            (faces := growing.setdefault(face.track, ([], []))[1]).append(face)
            if len(faces) == 60 * FRAME_RATE:
                pack(face.track, frame + 1)
    close(list(growing), frame + 1)
    return [*starts[1:], frame + 1], sorted(tracks, key=lambda track: (track.start, track.identity))
