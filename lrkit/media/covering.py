"""Noticing a hand or a cup before the mouth, by how unlike its usual self the mouth looks."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from lrkit.media.following import Glimpse
from lrkit.media.motion import LIPS, UPPER_FACE
from lrkit.media.tracker import MAX_GAP

USUAL_FRAMES = 15
# Changes are in units of the face's contrast. Speech stays under 0.75, keeps 0.65 of the lips'
# contrast, and correlates with the usual mouth by 0.3 or more.
GROSS_CHANGE, FLAT, ODD_CHANGE, ODD_LIKENESS = 1.5, 0.3, 0.6, 0.2
MAX_UPPER_CHANGE = 0.5
"""If the upper face changes more, the head has turned or the light has."""
MIN_ODD_FRAMES = 4


def covered(glimpses: Sequence[Glimpse]) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, whether the mouth is taken to be covered, and whether it may be."""
    hidden, odd = np.zeros((2, len(glimpses)), bool)
    if found := [frame for frame, glimpse in enumerate(glimpses) if glimpse.patch is not None]:
        hidden[found], odd[found] = _judged(np.array([glimpses[frame].patch for frame in found]))
    start, doubtful = 0, hidden.copy()
    for is_odd, run in groupby(odd.tolist()):
        frames = slice(start, start := start + len(list(run)))
        if is_odd and start - frames.start >= MIN_ODD_FRAMES:
            doubtful[frames] = True
            hidden[frames] |= start - frames.start <= MAX_GAP  # a longer one may be a grin
    return hidden, doubtful


def _judged(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which patches plainly show no mouth, and which show an odd one."""
    lips = patches[:, *LIPS].reshape(len(patches), -1).astype(np.float32)
    upper = patches[:, UPPER_FACE][:, ::2, ::2].reshape(len(patches), -1).astype(np.float32)
    level, contrast = upper.mean(1, keepdims=True), upper.std(1, keepdims=True) + 1e-3
    lips, upper = (lips - level) / contrast, (upper - level) / contrast
    usual = _usual(lips)
    change, spread = np.abs(lips - usual).mean(1), lips.std(1)
    likeness = lips @ (usual - usual.mean()) / (usual.size * usual.std() * spread + 1e-3)
    facing = np.abs(upper - _usual(upper)).mean(1) < MAX_UPPER_CHANGE
    plain = (change > GROSS_CHANGE) | (spread < FLAT * usual.std())
    return facing & plain, facing & (change > ODD_CHANGE) & (likeness < ODD_LIKENESS)


def _usual(rows: np.ndarray) -> np.ndarray:
    sample = rows[:: max(1, len(rows) // USUAL_FRAMES)]
    return np.sort(sample, 0)[len(sample) // 2]
