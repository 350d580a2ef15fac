"""Mouth crops of a video of any length, as it is decoded and in bounded memory.

Smoothing and the choice of speaker look both ways, so the tracker runs ahead of the cropping.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.jobs import available_cores
from lrkit.core.log import log
from lrkit.media.audio import stream_audio_alone
from lrkit.media.crop import (
    CropSettings,
    Window,
    blank,
    bridged,
    contrasts,
    cut_crops,
    for_mouth_video,
    mouth_poses,
    windows,
)
from lrkit.media.display import Frame
from lrkit.media.faces import FaceFinder
from lrkit.media.shots import REACH
from lrkit.media.tracker import TrackedFrame, track_faces
from lrkit.media.tracking import TURN_COST, NoFace, Scorer, ScorerFactory, follow_speaker
from lrkit.media.video import FRAME_RATE, Video

HISTORY = 4 * FRAME_RATE
FILE_PACE, LIVE_PACE = (40, 80), (2, 2)
"""How many frames are cropped at a time, and how many later ones must have been tracked. In a
file, that covers the reach of all smoothing."""
LEAD_AMONG_OTHERS = 10
"""It takes so many later frames to tell that another face has begun to speak."""
LIVE_DELAY = LIVE_PACE[0] + LEAD_AMONG_OTHERS + REACH
"""The most frames of a live source that have come in, and have no crop yet."""
HELD_BYTES = 400_000_000
"""A file whose waiting frames would take more, which is above full HD, is decoded twice."""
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
    track: int = 1
    """The number of the face that is followed, in its shot and in the video; 0 for none."""
    faces: int = 1
    """How many are in view."""
    eye_distance: float = math.nan
    """In pixels of the picture, as if the head faced the camera."""


def stream_mouths(
    video: Video,
    crop: CropSettings,
    finder: Callable[[], FaceFinder],
    face: int | None = None,
    warn: Callable[[str], None] | None = None,
    *,
    cropped: bool = False,
    make_scorer: ScorerFactory | None = None,
) -> Iterator[MouthFrame]:
    """One for each frame, of number `face` from the left, or else of whoever is speaking.

    A `cropped` video shows only the mouth. Raises `MediaError` at the end if no mouth was seen, or
    if the file is cut off.
    """
    pace, faults = LIVE_PACE if video.live else FILE_PACE, list[MediaError]()
    threads = 1 if video.live else min(available_cores(), 2)  # threads hold frames back
    frames = _until_fault(video.frames(threads), faults, sum(pace))
    frames = chain([next(frames)], frames)  # from here on its size is known
    crop = for_mouth_video(video.size, crop) if cropped else crop
    if crop.needs_track(video) or (face and crop.mode == "fixed"):
        too_large = not video.live and 1.5 * np.prod(video.size) * sum(pace) > HELD_BYTES
        again = video.frames(threads) if too_large else None
        scorer = None
        if make_scorer and not video.live:
            scorer = make_scorer(stream_audio_alone(video.path, video.origin + video.start))
        tracked = track_faces(frames, finder())
        blocks = _tracked(tracked, again, video.size, crop, face, pace, scorer)
    else:
        blocks = _untracked(frames, video.size, crop, pace[0])
    tally = _Tally(video, face, warn or partial(log.warning, "%s: %s", video.path))
    mouths = _without_blanks(blocks, crop)
    for mouth, stand_in in bridged((m, None if m.crop is None else m) for m in mouths):
        if mouth.crop is None and stand_in:
            mouth = stand_in._replace(cut=mouth.cut, bridged=True, faces=mouth.faces)
        yield tally.add(mouth)
    if faults:
        raise faults[0]
    tally.close()


def _until_fault(frames: Iterator[Frame], faults: list[MediaError], least: int) -> Iterator[Frame]:
    """What comes before the break in a long video is still read."""
    count = 0
    try:
        for frame in frames:
            count += 1
            yield frame
    except MediaError as error:
        if count < least:
            raise
        faults.append(error)


def _untracked(
    frames: Iterator[Frame], size: tuple[int, int], crop: CropSettings, count: int
) -> Iterator[list[MouthFrame]]:
    window = next(iter(windows(size, crop, None)))
    still = MouthFrame(None, *window, eye_distance=abs(window[1]) * crop.width / crop.span)
    while block := [still._replace(crop=c) for c in cut_crops(frames, [window] * count, crop)]:
        yield block


def _tracked(
    tracked: Iterator[tuple[Frame, TrackedFrame]],
    again: Iterator[Frame] | None,
    size: tuple[int, int],
    crop: CropSettings,
    number: int | None,
    pace: tuple[int, int],
    scorer: Scorer | None,
) -> Iterator[list[MouthFrame]]:
    """The frames wait to be cropped, unless they come `again`."""
    known, waiting = list[TrackedFrame](), deque[Frame]()
    frames = again or iter(waiting.popleft, None)
    (count, lead), done, settled, expected = pace, 0, None, None
    first_frame = 0
    for new in chain(tracked, [None]):
        if new:
            waiting.extend(() if again else new[:1])
            known.append(new[1])
            lead = max(pace[1], LEAD_AMONG_OTHERS * (len(new[1].faces) > 1))
            if len(known) < done + count + lead:
                continue
        track, faces = follow_speaker(
            known,
            number,
            turn_cost=TURN_COST,
            settled=settled,
            scorer=scorer,
            first_frame=first_frame,
        )
        end, hidden = len(known) - lead * bool(new), set(track.hidden.tolist())
        if new and end - 1 not in hidden and not any(f and f.seen for f in faces[end - 1 :]):
            continue  # it is too early to tell whether this gap will be bridged
        places = list(windows(size, crop, track, wanted=range(done, end + 1)))
        eye_distances = abs(mouth_poses(track)[1]).tolist()
        if expected:
            cut = min([end + 1, *(at for at in track.cuts.tolist() if at >= done)])
            places[done:cut] = _eased(places[done:cut], expected, crop.width)
        yield [
            MouthFrame(
                None if index in hidden else pixels,
                *places[index],
                cut=index in track.cuts,
                face=face.number if (face := faces[index]) else 0,
                bridged=index not in hidden and not (face and face.seen),
                track=face.track if face else 0,
                faces=sum(other.seen for other in known[index].faces),
                eye_distance=eye_distances[index],
            )
            for index, pixels in enumerate(cut_crops(frames, places[done:end], crop), done)
        ]
        last, expected, done = faces[end - 1], places[end] if new else None, min(end, HISTORY)
        settled = (done - 1, last.track) if last else None
        del known[: end - done]
        first_frame += end - done


def _eased(places: list[Window], expected: Window, width: int) -> list[Window]:
    """New landmarks move the windows a little. Taken at once, that would look like speech."""
    if not places or abs(places[0][0] - expected[0]) > MAX_EASED * width * abs(expected[1]):
        return places
    offsets = np.subtract(expected, places[0]) * EASING ** np.arange(len(places))[:, None]
    return [(centre, step) for centre, step in (np.array(places) + offsets).tolist()]


def _without_blanks(blocks: Iterable[list[MouthFrame]], crop: CropSettings) -> Iterator[MouthFrame]:
    earlier = np.zeros((0, 2))
    for block in blocks:
        cuts = [index for index, mouth in enumerate(block) if mouth.cut and index]
        for start, end in pairwise([0, *cuts, len(block)]):
            run = block[start:end]
            earlier = earlier[:0] if run[0].cut else earlier[-HISTORY:]
            if crops := [mouth.crop for mouth in run if mouth.crop is not None]:
                earlier = np.concatenate([earlier, contrasts(np.array(crops), crop)])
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
    warn: Callable[[str], None]
    frames: int = 0
    lost: int = 0
    bridged: int = 0
    most_faces: int = 0

    def add(self, mouth: MouthFrame) -> MouthFrame:
        if mouth.faces > 1 >= self.most_faces and not self.chosen:
            self.warn("several faces; following the one that speaks. "
                      "--face 1 chooses the leftmost")  # fmt: skip
        self.most_faces = max(self.most_faces, mouth.faces)
        self.frames += 1
        self.lost += mouth.crop is None
        self.bridged += mouth.bridged
        return mouth

    def close(self) -> None:
        if self.lost == self.frames:
            raise NoFace(self.video, self.chosen, self.most_faces)
        if self.lost:
            lost, length = self.lost / FRAME_RATE, self.frames / FRAME_RATE
            self.warn(f"no mouth can be seen for {lost:.1f} of {length:.1f} seconds")
        if self.bridged:
            self.warn(f"bridged {self.bridged} frames where the mouth was not seen")
        if self.video.broken_off:
            self.warn("it ends in the middle of a packet, so it may be cut off")
        if self.video.damaged_frames:
            self.warn(f"{self.video.damaged_frames} frames are damaged")
