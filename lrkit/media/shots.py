"""Finding the cuts between shots, down to the jump cuts of a talk.

At a cut, much of the picture changes far more than it does in the frames round about, even after
the camera's movement is undone. A flash and a damaged frame change it twice, and so are no cut.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import NamedTuple

import cv2
import numpy as np

from lrkit.media.display import Frame

REACH = 3
"""A frame's change is compared with that of so many frames on either side."""
CHANGED_SHARE = 0.2
CUTS = (2, 3), (40, 2)
"""What a jump cut and a change of scene exceed: in grey levels, and in times the others' change."""
CONFIRMED = 2, 2
"""The same, once the movement is undone. The jolts of LRS's clips then stay under 1.6 times."""
BLANK_DEVIATION = 2.0
FILLER = 130
"""The grey that a decoder shows for what it has not yet been sent."""


class ShotFrame(NamedTuple):
    frame: Frame
    thumbnail: np.ndarray
    """(48, 64) grey."""
    opens_shot: bool


class _Step(NamedTuple):
    frame: Frame
    thumbnail: np.ndarray
    before: np.ndarray
    """The thumbnail that this one is compared with."""
    change: float


def in_shots(frames: Iterable[Frame]) -> Iterator[ShotFrame]:
    """The frames, `REACH` frames late, with the first of each shot marked."""
    steps = deque[_Step | None]([None] * 2 * REACH, maxlen=2 * REACH + 1)
    for number, step in enumerate(chain(_steps(frames), repeat(None, REACH))):
        steps.append(step)
        if own := steps[REACH]:
            others = [other for other in steps if other and other is not own]
            cut = _stands_out(own.change, (other.change for other in others), CUTS)
            # Undoing the movement costs 1 ms a frame, so it only confirms a cut.
            cut = cut and _stands_out(_residual(own), map(_residual, others), [CONFIRMED])
            yield ShotFrame(own.frame, own.thumbnail, cut or number == REACH)


def _stands_out(change: float, others: Iterable[float], bars: Iterable[tuple[int, int]]) -> bool:
    usual = max(others, default=0)
    return any(change > max(least, ratio * usual) for least, ratio in bars)


def _steps(frames: Iterable[Frame]) -> Iterator[_Step]:
    """Blank frames are passed over, since they belong to no shot."""
    before = None
    for frame in frames:
        thumbnail = _halved(frame.thumbnail((128, 96)))
        if is_blank(thumbnail):
            yield _Step(frame, thumbnail, thumbnail, 0.0)
            continue
        if before is None or _fills_in(before, thumbnail):
            before = thumbnail
        yield _Step(frame, thumbnail, before, _change(before, thumbnail))
        before = thumbnail


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """By how many grey levels `CHANGED_SHARE` of the picture changes, at the least."""
    differences = np.sort(cv2.absdiff(_halved(before), _halved(after)), None, kind="stable")
    return float(differences[-round(CHANGED_SHARE * differences.size)])


def _residual(step: _Step) -> float:
    """The change that is left once the pictures are aligned, as LRS's shaking clips need."""
    with suppress(cv2.error):  # they have too little in common
        guess, criteria = (
            np.eye(2, 3, dtype=np.float32),
            (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 30, 1e-4),
        )
        _, matrix = cv2.findTransformECC(
            step.before, step.thumbnail, guess, cv2.MOTION_AFFINE, criteria
        )
        aligned = cv2.warpAffine(
            step.thumbnail,
            matrix,
            step.before.shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return min(_change(step.before, aligned), step.change)
    return step.change


def _halved(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _fills_in(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether this is the first key frame of a recording that began without one."""
    return _deviation(before) < _deviation(after) / 2 and abs(np.median(before) - FILLER) < 4


def is_blank(thumbnail: np.ndarray) -> bool:
    return _deviation(thumbnail) <= BLANK_DEVIATION


def _deviation(image: np.ndarray) -> float:
    return cv2.meanStdDev(image)[1].item()
