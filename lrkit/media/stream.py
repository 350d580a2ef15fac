"""Mouth crops of a video of any length, as it is decoded and in bounded memory.

Smoothing and the choice of speaker look both ways, so the tracker runs ahead of the cropping.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.log import log
from lrkit.media.crop import CropSettings, Window, blank, bridged, contrasts, cut_crops, windows
from lrkit.media.cuts import REACH
from lrkit.media.display import Frame
from lrkit.media.faces import FaceFinder
from lrkit.media.speaker import TURN_COST
from lrkit.media.tracker import Tracker
from lrkit.media.tracking import Course, no_face
from lrkit.media.video import FRAME_RATE, Video

HISTORY = 4 * FRAME_RATE
FILE_PACE, LIVE_PACE = (50, 85), (5, 10)
"""How many frames are cropped at a time, and how many later ones must have been tracked. In a
file, that covers the reach of all smoothing."""
LIVE_DELAY = sum(LIVE_PACE) + REACH + 1
"""The most frames of a live source that have come in, and have no crop yet."""
HELD_BYTES = 300_000_000
"""A file whose waiting pictures would take more is decoded twice instead."""
DECODING_THREADS = 2
EASING, MAX_EASED = 0.9, 0.1
"""The share of a correction that is left after each frame, and the largest, in crop widths."""


class MouthFrame(NamedTuple):
    crop: np.ndarray | None
    """(height, width, channels) uint8, or None where no mouth is seen for over a second."""
    centre: complex
    step: complex
    """One pixel across the crop, in pixels of the picture."""
    cut: bool = False
    """Whether another shot or face begins here."""
    bridged: bool = False
    """Whether the mouth was not seen here, and the crop or its place comes from other frames."""
    face: int = 1
    """The number of the face that is followed, from the left; 0 for none."""
    faces: int = 1
    """How many are in view."""


def stream_mouths(
    video: Video, crop: CropSettings, finder: Callable[[], FaceFinder], face: int | None = None
) -> Iterator[MouthFrame]:
    """One for each frame, of number `face` from the left, or else of whoever is speaking.

    Raises `MediaError` at the end if no mouth was seen, or if the file is cut off.
    """
    cv2.setNumThreads(1)  # on patches this small its other threads only spin
    pace = LIVE_PACE if video.live else FILE_PACE
    pictures = _Pictures(video, crop.colour, sum(pace))
    if crop.needs_track(video) or (face and crop.mode == "fixed"):
        blocks = _tracked(pictures, crop, Tracker(finder()), face, pace)
    else:
        blocks = _untracked(pictures, crop, pace[0])
    tally = _Tally(video, face)
    for mouth, stand_in in bridged((m, m.crop) for m in _without_blanks(blocks)):
        if mouth.crop is None and stand_in is not None:
            mouth = mouth._replace(crop=stand_in, bridged=True)
        yield tally.add(mouth)
    if pictures.failure:
        raise pictures.failure
    tally.close()


class _Pictures:
    """A video's frames twice over: in grey to be tracked, and later to be cropped."""

    def __init__(self, video: Video, colour: bool, held: int):
        self.video, self._colour, self._held = video, colour, held
        self.failure: MediaError | None = None
        """What ended a long video early. The frames before it are still read."""
        self._threads = 1 if video.live else DECODING_THREADS  # threads hold frames back
        frames = self._until_failure()
        self.frames = chain([next(frames)], frames)
        self._waiting = deque[np.ndarray]()
        self._again: Iterator[Frame] | None = None
        if not video.live and np.prod(video.size) * (3 if colour else 1) * held > HELD_BYTES:
            self._again = video.frames(self._threads)

    def _until_failure(self) -> Iterator[Frame]:
        count = 0
        try:
            for frame in self.video.frames(self._threads):
                count += 1
                yield frame
        except MediaError as error:
            if count < self._held:
                raise
            self.failure = error

    def ahead(self) -> Iterator[np.ndarray]:
        for frame in self.frames:
            grey = frame.pixels()
            if self._again is None:
                self._waiting.append(frame.pixels(True) if self._colour else grey)
            yield grey

    def behind(self) -> Iterator[np.ndarray]:
        while True:
            yield next(self._again).pixels(self._colour) if self._again else self._waiting.popleft()


def _untracked(pictures: _Pictures, crop: CropSettings, size: int) -> Iterator[list[MouthFrame]]:
    window = next(iter(windows(pictures.video.size, crop, None)))
    pixels = (frame.pixels(crop.colour) for frame in pictures.frames)
    while block := [MouthFrame(c, *window) for c in cut_crops(pixels, [window] * size, crop)]:
        yield block


def _tracked(
    pictures: _Pictures,
    crop: CropSettings,
    tracker: Tracker,
    number: int | None,
    pace: tuple[int, int],
) -> Iterator[list[MouthFrame]]:
    (size, lead), done, start, settled, expected = pace, 0, 0, None, None
    for tracked in chain(tracker.watch(pictures.ahead()), [None]):
        if tracked is not None and tracked < done + size + lead:
            continue
        course = Course(tracker.shots, start, number, TURN_COST, settled)
        end = start + course.track.frames if tracked is None else tracked - lead
        missing = course.missed[end - 1 - start :].all()
        if tracked and missing and end - 1 - start not in course.track.hidden:
            continue  # it is too early to tell whether this gap will be bridged
        places = list(windows(pictures.video.size, crop, course.track))[done - start :]
        if expected:
            cut = min((at for at in course.track.cuts + start if at >= done), default=end + 1)
            places[: cut - done] = _eased(places[: cut - done], expected, crop.width)
        expected = places[end - done] if tracked else None
        yield list(_block(course, done, places[: end - done], pictures, crop))
        turn = next((turn for turn in course.turns if turn.start < end <= turn.end), None)
        settled = turn._replace(end=end) if turn else None
        done, start = end, max(0, end - HISTORY)
        tracker.forget(start)


def _eased(places: list[Window], expected: Window, width: int) -> list[Window]:
    """New landmarks move the windows a little. Taken at once, that would look like speech."""
    if not places or abs(places[0][0] - expected[0]) > MAX_EASED * width * abs(expected[1]):
        return places
    offsets = np.subtract(expected, places[0]) * EASING ** np.arange(len(places))[:, None]
    return [(centre, step) for centre, step in (np.array(places) + offsets).tolist()]


def _block(
    course: Course, first: int, places: list[Window], pictures: _Pictures, crop: CropSettings
) -> Iterator[MouthFrame]:
    track, offset = course.track, course.start
    hidden, cuts = set(track.hidden.tolist()), set(track.cuts.tolist())
    numbers = np.zeros(track.frames, int)
    for turn in course.turns:
        numbers[turn.start - offset : turn.end - offset] = turn.face.number
    crops = cut_crops(pictures.behind(), places, crop)
    for index, (pixels, place) in enumerate(zip(crops, places, strict=True), first - offset):
        seen = index not in hidden
        yield MouthFrame(
            pixels if seen else None,
            *place,
            cut=index in cuts,
            bridged=seen and bool(course.missed[index]),
            face=int(numbers[index]),
            faces=int(course.faces_in_view[index]),
        )


def _without_blanks(blocks: Iterable[list[MouthFrame]]) -> Iterator[MouthFrame]:
    earlier = np.zeros(0)
    for block in blocks:
        cuts = [index for index, mouth in enumerate(block) if mouth.cut]
        for start, end in zip([0, *cuts], [*cuts, len(block)], strict=True):
            run = block[start:end]
            if run and run[0].cut:
                earlier = earlier[:0]
            crops = [mouth.crop for mouth in run if mouth.crop is not None]
            if crops:
                earlier = np.append(earlier[-HISTORY:], contrasts(np.array(crops)))
            blanks = iter(blank(earlier)[-len(crops) :] if crops else ())
            for mouth in run:
                yield (
                    mouth._replace(crop=None) if mouth.crop is not None and next(blanks) else mouth
                )


@dataclass
class _Tally:
    """Says what the user should know about how the video was read."""

    video: Video
    chosen: int | None
    frames: int = 0
    lost: int = 0
    bridged: int = 0
    most_faces: int = 0

    def add(self, mouth: MouthFrame) -> MouthFrame:
        if mouth.faces > 1 >= self.most_faces and not self.chosen:
            log.warning("%s: several faces; reading the one whose lips move most. "
                        "--face 1 chooses the leftmost", self.video.path)  # fmt: skip
        self.most_faces = max(self.most_faces, mouth.faces)
        self.frames += 1
        self.lost += mouth.crop is None
        self.bridged += mouth.bridged
        return mouth

    def close(self) -> None:
        path = self.video.path
        if self.lost == self.frames:
            raise no_face(self.video, self.chosen, self.most_faces)
        if self.lost:
            log.warning("%s: no mouth can be seen for %.1f of %.1f seconds",
                        path, self.lost / FRAME_RATE, self.frames / FRAME_RATE)  # fmt: skip
        if self.bridged:
            log.warning("%s: bridged %d frames where the mouth was not seen", path, self.bridged)
        if self.video.broken_off:
            log.warning("%s: it ends in the middle of a packet, so it may be cut off", path)
        if self.video.damaged_frames:
            log.warning("%s: %d frames are damaged", path, self.video.damaged_frames)
