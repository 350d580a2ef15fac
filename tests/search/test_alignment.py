from itertools import groupby, product

import numpy as np
import pytest
from support import random_log_posteriors

from lrkit.search.alignment import ctc_spans, locate, unit_spans


def runs(path):
    """Each run's label, first frame and end."""
    groups = [(label, [time for time, _ in run]) for label, run in groupby(enumerate(path), last)]
    return [(label, times[0], times[-1] + 1) for label, times in groups]


def last(pair):
    return pair[-1]


@pytest.mark.parametrize("frames", range(1, 7))
def test_ctc_spans_are_those_of_the_best_of_all_paths(frames):
    scores, best = random_log_posteriors(np.random.default_rng(frames), frames, 3), {}
    for path in sorted(
        product(range(3), repeat=frames), key=lambda p: scores[range(frames), p].sum()
    ):
        spoken = [run for run in runs(path) if run[0]]
        best[tuple(run[0] for run in spoken)] = [list(run[1:]) for run in spoken]
    for size in range(6):
        for tokens in product((1, 2), repeat=size):
            spans = ctc_spans(scores, tokens)
            assert (None if spans is None else spans.tolist()) == best.get(tokens)


@pytest.mark.parametrize(("units", "size"), [(1, 3), (2, 2), (3, 1)])
@pytest.mark.parametrize("seed", range(5))
def test_unit_spans_are_those_of_the_best_of_all_durations(units, size, seed):
    rng, frames, cost = np.random.default_rng(seed), 6, seed / 4
    parts, pause = rng.normal(size=(frames, units, size)), rng.normal(size=frames)
    columns, lengths = [pause], [range(frames)]
    for unit in range(units):
        columns += [*parts[:, unit].T, pause - cost * (unit < units - 1)]
        lengths += [range(1, 5)] * size + [range(4)]

    def total(durations):
        return np.array(columns)[np.repeat(range(len(columns)), durations), range(frames)].sum()

    ends = np.cumsum(max((d for d in product(*lengths) if sum(d) == frames), key=total))
    expected = [[ends[n], ends[n + size]] for n in range(0, len(ends) - 1, size + 1)]
    assert unit_spans(parts, pause, cost).tolist() == expected
    assert unit_spans(parts[:2], pause[:2]) is None


def test_an_impossible_token_has_no_path():
    assert ctc_spans(np.array([[0, -np.inf]] * 3), [1]) is None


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
