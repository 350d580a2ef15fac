"""Finding the cuts between shots, down to the jump cuts of a talk.

At a cut, much of the picture changes far more than it does in the frames round about. Movement
fails the second test, and so do a flash and a damaged frame, which change it twice.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import cv2
import numpy as np

REACH = 3
"""A frame's change is compared with that of so many frames on either side."""
CHANGED_SHARE = 0.2
CUTS = (2, 3), (40, 2)
"""What a jump cut and a change of scene exceed: in grey levels, and in times the others' change."""
BLANK_DEVIATION = 2.0
FILLER = 130
"""The grey that a decoder shows for what it has not yet been sent."""


class Picture(NamedTuple):
    grey: np.ndarray
    thumbnail: np.ndarray
    opens_shot: bool
    closes_shot: bool


def in_shots(pictures: Iterable[np.ndarray]) -> Iterator[Picture]:
    """The pictures, a few frames late, with the first and last of each shot marked."""
    waiting = deque[tuple[np.ndarray, np.ndarray]]()
    changes, opens = deque([0.0] * (2 * REACH + 1), maxlen=2 * REACH + 1), True
    for number, measured in enumerate(chain(_changes(pictures), repeat(None, REACH + 1))):
        changes.append(measured[2] if measured else 0.0)
        if measured:
            waiting.append(measured[:2])
        if number > REACH:
            *others, most = sorted(changes)
            stands_out = any(most > max(least, ratio * others[-1]) for least, ratio in CUTS)
            cut_follows = changes[REACH] == most and stands_out
            yield Picture(*waiting.popleft(), opens, cut_follows or not waiting)
            opens = cut_follows


def _changes(pictures: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Blank frames are passed over, since they belong to no shot."""
    before = None
    for picture in pictures:
        samples = cv2.resize(picture, (128, 96), interpolation=cv2.INTER_LINEAR)
        thumbnail = cv2.resize(samples, (32, 24), interpolation=cv2.INTER_AREA)
        change = 0.0
        if deviation(thumbnail) > BLANK_DEVIATION:
            if before is not None and not _fills_in(before, thumbnail):
                differences = np.sort(cv2.absdiff(thumbnail, before), None, kind="stable")
                change = float(differences[-round(CHANGED_SHARE * differences.size)])
            before = thumbnail
        yield picture, thumbnail, change


def _fills_in(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether this is the first key frame of a recording that began without one."""
    return deviation(before) < deviation(after) / 2 and abs(np.median(before) - FILLER) < 4


def deviation(picture: np.ndarray) -> float:
    return cv2.meanStdDev(picture)[1].item()
