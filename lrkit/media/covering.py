"""Noticing a hand or a cup before the mouth."""

from collections.abc import Sequence

import numpy as np

from lrkit.media.following import Glimpse
from lrkit.media.motion import LIPS, UPPER_FACE

MIN_CHANGE, MIN_RATIO = 1.0, 3.0
"""How unlike its usual self a covered mouth is: in units of the face's contrast, and over how
unlike the upper face is, which changes too when the head turns or the light does."""
USUAL_FRAMES = 25


def covered(glimpses: Sequence[Glimpse]) -> np.ndarray:
    """For each frame, whether the face is there and its mouth is not."""
    found = np.array([glimpse.patch is not None for glimpse in glimpses], bool)
    if found.any():
        lips, upper = strangeness(np.array([g.patch for g in glimpses if g.patch is not None]))
        found[found] = lips > np.maximum(MIN_CHANGE, MIN_RATIO * upper)
    return found


def strangeness(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the lips and the upper face are from their medians."""
    lips, upper = (
        patches[:, *part].reshape(len(patches), -1).astype(np.float32)
        for part in (LIPS, (UPPER_FACE, np.s_[::2]))
    )
    level, contrast = upper.mean(1, keepdims=True), upper.std(1, keepdims=True) + 1e-3
    sample = np.s_[:: -(-len(patches) // USUAL_FRAMES)]
    distances = []
    for part in (lips - level) / contrast, (upper - level) / contrast:
        usual = np.sort(part[sample], 0)[len(part[sample]) // 2]
        distances.append(np.abs(part - usual).mean(1))
    return distances[0], distances[1]
