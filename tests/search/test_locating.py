from itertools import groupby, product

import numpy as np
import pytest

from lrkit.search.alignment import locate


def cheapest_by_brute_force(costs, words):
    """Over every stretch, and every path in it that starts and ends on a token."""
    wanted = {sum(map(tuple, choice), ()) for choice in product(*words)}
    return min(
        (
            costs[np.arange(start, start + length), path].sum()
            for length in range(1, len(costs) + 1)
            for path in product(range(costs.shape[1]), repeat=length)
            if path[0] and path[-1] and tuple(t for t, _ in groupby(path) if t) in wanted
            for start in range(len(costs) - length + 1)
        ),
        default=np.inf,
    )


@pytest.mark.parametrize("seed", range(25))
def test_the_cheapest_place_is_that_of_brute_force_and_the_others_lie_apart(seed):
    rng = np.random.default_rng(seed)
    costs = rng.exponential(2, (rng.integers(2, 8), 3)).astype(np.float32)
    words = [
        [rng.integers(1, 3, rng.integers(1, 3)).tolist() for _ in range(rng.integers(1, 3))]
        for _ in range(rng.integers(1, 3))
    ]
    found = locate(costs, words, 3)
    best = found[0].costs.sum() if found else np.inf
    assert best == pytest.approx(cheapest_by_brute_force(costs, words), rel=1e-5)
    steps = [step for place in found for step in range(place.start, place.end)]
    assert len(steps) == len(set(steps))
