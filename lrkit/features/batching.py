"""Batches by frame budget, so that one long clip among short ones costs no more memory."""

from collections.abc import Sequence

import numpy as np

POOL_BATCHES = 50
"""Lengths are sorted within pools of this many batches: little padding, yet fresh company."""


def budget_batches[Item](
    items: Sequence[Item],
    lengths: Sequence[int],
    budget: int,
    rng: np.random.Generator | None = None,
    most: int | None = None,
) -> list[list[Item]]:
    """Batches of at `most` so many items, padded to within `budget`; a longer item goes alone.

    >>> budget_batches("abcd", [3, 9, 2, 3], 6)
    [['c', 'a'], ['d'], ['b']]
    """
    sizes = np.array(lengths, dtype=np.int64)
    order = rng.permutation(len(sizes)) if rng else np.arange(len(sizes))
    pools = np.cumsum(sizes[order]) // (POOL_BATCHES * budget) if rng else np.zeros(len(sizes))
    batches: list[list[Item]] = []
    longest = 0
    for index in order[np.lexsort((sizes[order], pools))].tolist():
        longest = max(longest, lengths[index])
        if not batches or (len(batches[-1]) + 1) * longest > budget or len(batches[-1]) == most:
            batches.append([])
            longest = lengths[index]
        batches[-1].append(items[index])
    if rng:
        rng.shuffle(batches)
    return batches
