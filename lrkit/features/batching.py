"""Batches by frame budget, so that one long clip among short ones costs no more memory."""

from collections.abc import Sequence

import numpy as np

POOL_BATCHES = 50
"""Lengths are sorted within pools of this many batches: little padding, yet fresh company."""


def budget_batches(
    lengths: Sequence[int], budget: int, rng: np.random.Generator | None = None
) -> list[list[int]]:
    """Indices in batches whose padded size is within `budget`; a longer item goes alone.

    >>> budget_batches([3, 9, 2, 3], 6)
    [[2, 0], [3], [1]]
    """
    sizes = np.array(lengths, dtype=np.int64)
    order = rng.permutation(len(sizes)) if rng else np.arange(len(sizes))
    pools = np.cumsum(sizes[order]) // (POOL_BATCHES * budget) if rng else np.zeros(len(sizes))
    batches: list[list[int]] = []
    longest = 0
    for index in order[np.lexsort((sizes[order], pools))].tolist():
        longest = max(longest, lengths[index])
        if not batches or (len(batches[-1]) + 1) * longest > budget:
            batches.append([])
            longest = lengths[index]
        batches[-1].append(index)
    if rng:
        rng.shuffle(batches)
    return batches
