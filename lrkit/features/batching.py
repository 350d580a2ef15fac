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
    batches = number_batches(np.array(lengths, dtype=np.int64), budget, rng, most)
    return [[items[number] for number in batch.tolist()] for batch in batches]


def number_batches(
    lengths: np.ndarray,
    budget: int,
    rng: np.random.Generator | None = None,
    most: int | None = None,
) -> list[np.ndarray]:
    """The same, as the numbers of each batch's items."""
    order = rng.permutation(len(lengths)) if rng else np.arange(len(lengths))
    sizes = lengths[order]
    pools = np.cumsum(sizes) // (POOL_BATCHES * budget) if rng else 0
    order = order[np.argsort(pools * (sizes.max(initial=0) + 1) + sizes, kind="stable")]
    sizes, batches, start = lengths[order].clip(min=1), [], 0
    while start < len(order):
        room = min(budget // sizes[start], most or budget)
        longest = np.maximum.accumulate(sizes[start : start + room])
        count = max(int(np.count_nonzero(longest * np.arange(1, len(longest) + 1) <= budget)), 1)
        batches.append(order[start : start + count])
        start += count
    if rng:
        rng.shuffle(batches)
    return batches
