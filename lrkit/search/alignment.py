"""Forced alignment: the best way for frames to pass through a known sequence of labels."""

from collections.abc import Sequence

import numpy as np

from lrkit.text.tokens import BLANK


def best_spans(scores: np.ndarray, optional: np.ndarray) -> np.ndarray | None:
    """Viterbi's path through states in order, given their (time, states) log scores.

    Each state takes a frame or more, except that an `optional` one may take none. No two of those
    are neighbours. Returns each state's first frame and the one after its last, as (states, 2), or
    None if there is no path.
    """
    frames, states = scores.shape
    if frames < np.count_nonzero(~optional):
        return None
    skip_cost = np.where(np.append(False, optional[:-1]), 0, -np.inf)
    # State n is in column n + 2, and every path sets out from column 1.
    best = np.full((frames + 1, states + 2), -np.inf)
    best[0, 1] = 0
    for before, after, frame in zip(best, best[1:], scores, strict=False):
        after[2:] = frame + np.maximum(
            np.maximum(before[2:], before[1:-1]), before[:-2] + skip_cost
        )
    state = states - 1 - int(optional[-1] and best[-1, -2] > best[-1, -1])
    if not np.isfinite(best[-1, state + 2]):
        return None
    path = np.empty(frames, np.int64)
    for time in reversed(range(frames)):
        path[time] = state
        skipped, moved, stayed = best[time, state : state + 3].tolist()
        ways = [stayed, moved, skipped + skip_cost[state]]
        state -= ways.index(max(ways))
    edges = np.searchsorted(path, np.arange(states + 1))
    return np.column_stack([edges[:-1], edges[1:]])


def ctc_spans(log_posteriors: np.ndarray, tokens: Sequence[int]) -> np.ndarray | None:
    """The (tokens, 2) frames of the likeliest CTC path that spells `tokens`."""
    labels = np.full(2 * len(tokens) + 1, BLANK)
    labels[1::2] = tokens
    optional = labels == BLANK
    optional[2:-1:2] = labels[1:-2:2] != labels[3::2]
    spans = best_spans(log_posteriors[:, labels], optional)
    return None if spans is None else spans[1::2]


def unit_spans(parts: np.ndarray, pause: np.ndarray, inner_cost: float = 0) -> np.ndarray | None:
    """The (units, 2) frames of units that pass through their parts, with optional pauses between.

    The log scores are (time, units, parts) and (time,). A frame of pause costs `inner_cost` more
    between two units than before the first or after the last.
    """
    frames, units, size = parts.shape
    optional = np.arange(units * (size + 1) + 1) % (size + 1) == 0
    scores = np.repeat(pause[:, None], len(optional), 1)
    scores[:, 1:-1] -= inner_cost
    scores[:, ~optional] = parts.reshape(frames, units * size)
    if (spans := best_spans(scores, optional)) is None:
        return None
    return np.column_stack([spans[optional][:-1, 1], spans[optional][1:, 0]])
