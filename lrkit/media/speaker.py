"""Which of a shot's faces to follow on each frame: the path along which lips move most."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lrkit.media.following import CHECK_EVERY, Face

MAX_MOVEMENT = 0.2
"""More than this in one frame is a hand or a turn of the head, and not speech."""
PRESENCE = 0.001
"""Of faces that are all silent, the one that is there longest wins."""
TURN_COST = 0.6
"""The lip movement, about half a second of speech, that is worth a change of speaker."""


class Turn(NamedTuple):
    face: Face
    start: int
    end: int


def turns(
    faces: Sequence[Face], start: int, end: int, cost: float, settled: Turn | None = None
) -> list[Turn]:
    """Shares out the frames `start` to `end`, keeping to a turn that is `settled`.

    Changing faces has a `cost`, except when the new one appears after the old one has gone.
    """
    if len(faces) < 2:
        return [Turn(face, start, end) for face in faces]
    gains = np.zeros((end - start, len(faces)))
    for column, face in zip(gains.T, faces, strict=True):
        first = max(start, face.first)
        shown = face.glimpses[first - face.first : end - face.first]
        column[first - start :][: len(shown)] = [
            min(glimpse.lip_movement, MAX_MOVEMENT) + PRESENCE * (glimpse.patch is not None)
            for glimpse in shown
        ]
        if settled and settled.face is face:
            column[: max(settled.end - start, 0)] += cost
    scores, own = np.zeros(len(faces)), np.arange(len(faces))
    firsts, lasts = np.array([(face.first, face.seen[-1]) for face in faces]).T
    origins = np.empty(gains.shape, np.int32)
    for frame, gain in enumerate(gains, start):
        origin = np.where(scores.max() - cost > scores, scores.argmax(), own)
        arriving = np.maximum(scores, scores.max() - cost)
        for new in np.flatnonzero(firsts == frame):
            gone = np.where((firsts < frame) & (lasts <= frame + CHECK_EVERY), scores, -np.inf)
            if gone.max() > arriving[new]:
                origin[new], arriving[new] = gone.argmax(), gone.max()
        origins[frame - start], scores = origin, arriving + gain
    path = [int(scores.argmax())]
    for origin in origins[:0:-1]:
        path.append(int(origin[path[-1]]))
    found = []
    for index, frames in groupby(path[::-1]):
        found.append(Turn(faces[index], start, start := start + len(list(frames))))
    return found
