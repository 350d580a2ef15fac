from itertools import groupby, product

import numpy as np
import pytest
from support import random_log_posteriors

from lrkit.search.alignment import ctc_spans, unit_spans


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
