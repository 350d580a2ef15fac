"""The face tracker: every face on every frame of a video, as the frames come.

Three steps have very different costs. Aligning a small patch of a face with an earlier one is
cheap and free of jitter, so it runs on every frame. Landmarks are fitted every few frames, and
whenever the patch no longer matches. The detector runs only where a face may have appeared.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, product
from typing import NamedTuple

import cv2
import numpy as np

from lrkit.media.display import Frame
from lrkit.media.faces import NOSE_AND_EYES, Box, FaceFinder, Fit, eye_line
from lrkit.media.shots import ShotFrame, in_shots, is_blank
from lrkit.media.video import FRAME_RATE

MAX_GAP = FRAME_RATE
"""The most frames in a row that are bridged without a face."""
FIT_EVERY, FIT_EVERY_AMONG_OTHERS = 5, 2
"""Telling who speaks takes more landmarks than placing a crop."""
GOOD_MATCH, FAIR_MATCH = 0.9, 0.75
"""Correlations with a template: to do without a fit, and to believe the motion at all."""
SAME_PERSON = 0.8
"""The correlation of two aligned faces, in colour. Of two people, 1 pair in 400 has as much."""
SAME_SCENE = 0.45
"""The same, of one place on two frames in a row. A moving head in real footage keeps 0.55."""
LEAST_EYE_DISTANCE = 5
MOUTH_VIDEO_SIDE = 128
"""In a video no larger than this, a doubtful face must show its forehead."""
SPEECH = 0.15
"""The lip movement of two seconds that is surely more than a listener's."""


class Observation(NamedTuple):
    """One face on one frame."""

    track: int
    """Counts the faces of the video, from 1. A face that looks the same after a cut keeps it."""
    number: int
    """Counts the faces of the shot, from 1: from the left, and then as they appear."""
    seen: bool
    motion: tuple[complex, complex]
    """Its points z have moved to `turn * z + shift` since the frame before."""
    fit: Fit | None
    lip_movement: float
    """Since the last fit, in eye distances."""


class TrackedFrame(NamedTuple):
    opens_shot: bool
    faces: list[Observation]
    """Those in view, and those that were within the last `MAX_GAP` frames."""


def track_faces(
    frames: Iterable[Frame], finder: FaceFinder, fit_every: int = FIT_EVERY
) -> Iterator[tuple[Frame, TrackedFrame]]:
    """Every frame with its faces. With `fit_every` 1, a face has landmarks wherever it is seen."""
    cv2.setNumThreads(1)  # on patches this small its other threads only spin
    tracks, in_view = count(1), list[_Face]()
    for shown in in_shots(frames):
        if shown.opens_shot:
            search, numbers = _Search(finder), count(1)
            away, in_view = [(face, 0) for face in in_view], []
        period = min(fit_every, FIT_EVERY_AMONG_OTHERS) if len(in_view) > 1 else fit_every
        for face in in_view:
            face.follow(shown.frame, period)
            face.faded |= face.missed > 0 and is_blank(shown.thumbnail)
        away += [(face, face.number) for face in in_view if face.missed > MAX_GAP]
        in_view = _without_twins([face for face in in_view if face.missed <= MAX_GAP])
        for fit in search.new_faces(shown, in_view):
            if lost := next(
                (face for face in in_view if face.may_be(fit) and not face.faded), None
            ):
                lost.resume(shown.frame, fit)
                continue
            new = _Face(finder, shown.frame, fit)
            known = max(away, key=lambda pair: pair[0].likeness(new), default=None)
            if known and known[0].likeness(new) >= SAME_PERSON:
                away.remove(known)
                new.track, new.number = known[0].track, known[1] or next(numbers)
            else:
                new.track, new.number = next(tracks), next(numbers)
            in_view.append(new)
        del away[:-20]  # a crowd that passes by must not slow a long shot down
        yield shown.frame, TrackedFrame(shown.opens_shot, [face.observation() for face in in_view])


def _without_twins(faces: list[_Face]) -> list[_Face]:
    """Where two have come to follow one head, the older goes on."""
    kept = list[_Face]()
    for face in faces:
        if face.missed or not any(not other.missed and other.is_at(face.box) for other in kept):
            kept.append(face)
    return kept


class _Pose(NamedTuple):
    centre: complex
    """The middle of the eyes and nose."""
    eyes: complex

    @classmethod
    def of(cls, fit: Fit) -> _Pose:
        centre, eyes = fit.landmarks[NOSE_AND_EYES].mean(), eye_line(fit.landmarks, fit.depth)
        return cls(complex(centre), complex(eyes))

    def motion_to(self, other: _Pose) -> tuple[complex, complex]:
        turn = other.eyes / self.eyes
        return turn, other.centre - turn * self.centre


class _Template:
    """The eyes and nose, which speech does not move, for Lucas-Kanade alignment."""

    EYE_DISTANCE, SIZE, STEPS, SETTLED = 16, (28, 20), 6, 0.15
    REACH = 12
    """How far, in its own pixels, it is looked for after a jolt."""
    ROWS, COLUMNS = np.indices(SIZE[::-1]).reshape(2, -1)
    X, Y = COLUMNS - COLUMNS.mean(), ROWS - ROWS.mean()

    def __init__(self, frame: Frame, pose: _Pose):
        self._pixels = self._patch(frame, pose)
        patch = self._pixels.astype(np.float32)
        down, across = (gradient.ravel() for gradient in np.gradient(patch))
        zoom, roll = across * self.X + down * self.Y, down * self.X - across * self.Y
        basis = np.array([across, down, zoom, roll, patch.ravel()], float)
        basis -= basis.mean(1, keepdims=True)
        # Least squares for the shift, zoom and roll, whatever the brightness and contrast.
        solver = np.linalg.solve(basis @ basis.T + 1e-3 * np.eye(5), basis)
        self._weights = np.vstack([solver, basis[4] / (basis[4].std() + 1e-3) / patch.size])

    def _patch(self, frame: Frame, pose: _Pose, margin: int = 0) -> np.ndarray:
        size = self.SIZE[0] + 2 * margin, self.SIZE[1] + 2 * margin
        return frame.patch(pose.centre, pose.eyes / self.EYE_DISTANCE, size, most_samples=2)

    def align(self, frame: Frame, pose: _Pose) -> tuple[_Pose, float]:
        """Where it is, near `pose`, and its correlation with the picture there."""
        if (found := self._refine(frame, pose))[1] >= GOOD_MATCH:
            return found
        around = self._patch(frame, pose, self.REACH)
        scores = cv2.matchTemplate(around, self._pixels, cv2.TM_CCOEFF_NORMED)
        jolt = (complex(*cv2.minMaxLoc(scores)[3]) - self.REACH * (1 + 1j)) / self.EYE_DISTANCE
        moved = self._refine(frame, pose._replace(centre=pose.centre + jolt * pose.eyes))
        return moved if moved[1] > found[1] else found

    def _refine(self, frame: Frame, pose: _Pose) -> tuple[_Pose, float]:
        for _ in range(self.STEPS):
            patch = self._patch(frame, pose)
            x, y, zoom, roll, gain, covariance = (self._weights @ patch.ravel()).tolist()
            if gain < 0.1 or abs(turn := complex(zoom, roll) / gain) > 0.3:
                break
            shift = complex(x, y) / gain
            pose = _Pose(
                pose.centre - shift * pose.eyes / self.EYE_DISTANCE, pose.eyes * (1 - turn)
            )
            if abs(shift) + abs(turn) * self.SIZE[0] / 4 < self.SETTLED:
                return pose, covariance / (cv2.meanStdDev(patch)[1].item() + 1e-3)
        return pose, 0.0


class _Face:
    """One face, followed through one shot."""

    def __init__(self, finder: FaceFinder, frame: Frame, fit: Fit):
        self.track = self.number = self.missed = 0
        self._finder, self._pose, self._lips = finder, _Pose.of(fit), 0.0
        self._motion, self._movements = (1 + 0j, 0j), deque[float](maxlen=2 * FRAME_RATE)
        self._movements.append(0.0)
        self._template: _Template
        self._since_fit = 0
        self._take(frame, fit)
        self._looks = [_look(frame, self._pose)] * 2
        self._steady_in: Frame | None = None
        self.faded = False
        """Whether it was lost in a fade to black, after which anybody may be in its place."""

    @property
    def box(self) -> Box:
        turn, shift = self._fitted_pose.motion_to(self._pose)
        return Box(turn * self._fit.box.centre + shift, turn * self._fit.box.side)

    @property
    def silent(self) -> bool:
        return len(self._movements) == self._movements.maxlen and sum(self._movements) < SPEECH

    def is_at(self, box: Box) -> bool:
        return abs(box.centre - self.box.centre) < 0.3 * max(abs(box.side), abs(self.box.side))

    def may_be(self, fit: Fit) -> bool:
        """Whether it was lost so near, and so lately, that this must be it."""
        near = abs(fit.box.centre - self.box.centre) < abs(self.box.side)
        return near and self.missed > 0 and 0.5 < abs(fit.box.side / self.box.side) < 2

    def likeness(self, other: _Face) -> float:
        """Of its first or its latest look to the other's."""
        return self._likeness(other._looks[0])

    def _likeness(self, other: np.ndarray) -> float:
        return max(_correlation(look, other) for look in self._looks)

    def observation(self) -> Observation:
        fit = None if self._since_fit else self._fit
        movement = self._movements[-1]
        return Observation(self.track, self.number, not self.missed, self._motion, fit, movement)

    def follow(self, frame: Frame, fit_every: int) -> None:
        """Go on to the next frame."""
        pose, match = self._template.align(frame, self._pose)
        earlier, place = self._steady_in, self._pose
        self._steady_in = frame if match >= GOOD_MATCH else None
        aligned = match >= FAIR_MATCH and self._since_fit < MAX_GAP
        self._motion = self._pose.motion_to(pose) if aligned else (1 + 0j, 0j)
        self._pose = pose if aligned else self._pose
        self._since_fit, self.missed = self._since_fit + 1, 0 if aligned else self.missed + 1
        self._movements.append(0.0)
        if match < GOOD_MATCH or self._since_fit % fit_every == 0:
            fit = _settled_fit(self._finder, frame, self.box) or self._detected_nearby(frame)
            if not fit:
                return
            if self.faded:
                other = self._likeness(_look(frame, _Pose.of(fit))) < SAME_PERSON
            else:
                jumped = earlier if match < GOOD_MATCH else None
                other = jumped is not None and _is_replaced(jumped, place, frame, fit)
            if other:
                self.missed = MAX_GAP + 1
            else:
                self.resume(frame, fit)

    def _detected_nearby(self, frame: Frame) -> Fit | None:
        boxes = self._finder.detect(frame, Box(self.box.centre, 1.6 * self.box.side))
        fits = (_settled_fit(self._finder, frame, box) for box in boxes if self.is_at(box))
        return next(filter(None, fits), None)

    def resume(self, frame: Frame, fit: Fit) -> None:
        pose, lips = self._pose, self._lips
        self._take(frame, fit)
        if self.missed:
            self._motion, self.missed = pose.motion_to(self._pose), 0
        else:
            self._movements[-1] = abs(self._lips - lips)
        self._looks[1], self.faded = _look(frame, self._pose), False

    def _take(self, frame: Frame, fit: Fit) -> None:
        self._pose = self._fitted_pose = _Pose.of(fit)
        self._fit, self._since_fit, self._lips = fit, 0, _opening(fit, self._pose)
        self._template = _Template(frame, self._pose)


def _look(frame: Frame, pose: _Pose) -> np.ndarray:
    centre, eyes = pose
    return frame.patch(centre + 0.1j * eyes, eyes / 12, (28, 40), colour=True, most_samples=2)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return cv2.matchTemplate(one, other, cv2.TM_CCOEFF_NORMED).item()


def _is_replaced(earlier: Frame, place: _Pose, frame: Frame, fit: Fit) -> bool:
    """By somebody else, as in an inset or a video call, where too little changes for a cut."""
    was = _look(earlier, place)
    return (
        _correlation(was, _look(frame, place)) < SAME_SCENE
        and _correlation(was, _look(frame, _Pose.of(fit))) < SAME_PERSON
    )


def _opening(fit: Fit, pose: _Pose) -> float:
    """Of the mouth, in eye distances."""
    opening = (fit.landmarks[65:68] - fit.landmarks[61:64]).mean()
    return float(abs(opening / pose.eyes))


def _settled_fit(finder: FaceFinder, frame: Frame, box: Box) -> Fit | None:
    """Landmarks lean towards the box that they were fitted in, so one that was off is put right."""
    if not (fit := finder.fit(frame, box)):
        return None
    sure = box.sure
    for _ in range(2):
        if abs(fit.box.centre - box.centre) + abs(fit.box.side - box.side) / 2 < abs(box.side) / 12:
            break
        if not (better := finder.fit(frame, fit.box)):
            if not sure:
                return None
            break
        box, fit = fit.box, better
    return fit if abs(eye_line(fit.landmarks, fit.depth)) >= LEAST_EYE_DISTANCE else None


def _is_mouth_crop(fit: Fit, size: tuple[int, int], sure: bool) -> bool:
    """In a video of the mouth alone, the mesh invents eyes near the top edge."""
    eyes, eye_distance = fit.landmarks[36:48].mean(), abs(_Pose.of(fit).eyes)
    if max(size) <= MOUTH_VIDEO_SIDE and not sure:
        return max(size) < 5 * eye_distance and eyes.imag < 1.25 * eye_distance
    return max(size) < 3 * eye_distance and eyes.imag < eye_distance / 2


class _Search:
    """Looks for the faces of one shot in tiles. Each level has tiles of half the size.

    A tile is searched again only if it has changed, other than where a known face is.
    """

    PERIODS_WITHOUT_FACE, PERIODS = (2, 5, 15, 50), (25, 25, 50, 50)
    """Frames between the searches of each level."""
    LEAST_TILE, LEAST_ROUTINE_TILE, ROUTINE_LEVELS = 100, 300, 3
    """Tiles beyond the routine ones are searched only while nobody is seen to speak."""
    OVERLAP, CHANGE, CHANGED_SHARE = 0.3, 20, 0.02

    def __init__(self, finder: FaceFinder):
        self._finder, self._frame, self._known = finder, -1, 0
        self._last = dict[int, tuple[int, np.ndarray]]()

    def new_faces(self, shown: ShotFrame, faces: list[_Face]) -> list[Fit]:
        """From left to right."""
        self._frame += 1
        seen, found = [face for face in faces if not face.missed], list[Fit]()
        if len(seen) < self._known:
            self._last.clear()
        self._known = len(seen)
        for level, period in enumerate(self.PERIODS if seen else self.PERIODS_WITHOUT_FACE):
            when, earlier = self._last.get(level, (-period, None))
            if self._frame < when + period:
                continue
            side = max(shown.frame.size) / 2**level
            routine = not level or (level < self.ROUTINE_LEVELS and side >= self.LEAST_ROUTINE_TILE)
            needed = side >= self.LEAST_TILE and not found and all(face.silent for face in seen)
            if not (routine or needed) or is_blank(shown.thumbnail):
                continue
            self._last[level] = self._frame, shown.thumbnail
            tiles = self._tiles(shown.frame.size, side)
            if earlier is not None and (level or seen):
                tiles = self._changed(tiles, shown, earlier, seen)
            self._search(shown.frame, tiles, seen, found)
            if level == 1 and tiles and not (seen or found):  # the camera may be on its side
                (whole,) = self._tiles(shown.frame.size, 2 * side)
                turned = [whole._replace(side=whole.side * turn) for turn in (1j, -1, -1j)]
                self._search(shown.frame, turned, seen, found)
        return sorted(found, key=lambda fit: fit.box.centre.real)

    def _search(self, frame: Frame, tiles: list[Box], seen: list[_Face], found: list[Fit]) -> None:
        def is_known(box: Box) -> bool:
            known = [face.box for face in seen] + [fit.box for fit in found]
            return any(abs(box.centre - k.centre) < 0.35 * abs(k.side) for k in known)

        for tile in tiles:
            for box in self._finder.detect(frame, tile):
                # Among many tiles, the detector is sure of a hand in one.
                box = box._replace(sure=box.sure and tile.side == max(frame.size))
                fit = None if is_known(box) else _settled_fit(self._finder, frame, box)
                if fit and not is_known(fit.box) and not _is_mouth_crop(fit, frame.size, box.sure):
                    found.append(fit)

    def _tiles(self, size: tuple[int, int], side: float) -> list[Box]:
        def centres(length: int) -> list[float]:
            steps = math.ceil((length - 1.15 * side) / (side * (1 - self.OVERLAP)))
            ends = (side / 2, length - side / 2) if steps > 0 else (length / 2, length / 2)
            return np.linspace(*ends, max(steps, 0) + 1).tolist()

        return [Box(complex(x, y), side) for x, y in product(*map(centres, size))]

    def _changed(
        self, tiles: list[Box], shown: ShotFrame, earlier: np.ndarray, seen: list[_Face]
    ) -> list[Box]:
        changed = cv2.absdiff(shown.thumbnail, earlier) > self.CHANGE
        lengths = zip(changed.shape[::-1], shown.frame.size, strict=True)
        x, y = ((np.arange(cells) + 0.5) * length / cells for cells, length in lengths)
        for face in seen:  # with the body below it
            changed[:, abs(x - face.box.centre.real) < 0.6 * abs(face.box.side)] = False

        def share(tile: Box) -> float:
            half = abs(tile.side) / 2
            rows, columns = abs(y - tile.centre.imag) <= half, abs(x - tile.centre.real) <= half
            return changed[rows][:, columns].sum() / max(rows.sum() * columns.sum(), 1)

        return [tile for tile in tiles if share(tile) > self.CHANGED_SHARE]
