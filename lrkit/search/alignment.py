"""Forced alignment: the best way for frames to pass through a known sequence of tokens.

A path's cost is how many nats it falls short of the recogniser's own best path, so it is 0 where
the two agree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from lrkit.text.tokens import BLANK

Spellings = Sequence[Sequence[int]]
"""One word's: each is at least one token."""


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


class Location(NamedTuple):
    spans: np.ndarray
    """(words, 2): the step of each word's first token, and the one after its last."""
    spellings: np.ndarray
    """Which was said, for each word."""
    costs: np.ndarray
    """(words, 2): of each word, and of the gap after it."""

    @property
    def start(self) -> int:
        return int(self.spans[0, 0])

    @property
    def end(self) -> int:
        return int(self.spans[-1, 1])


class _Graph:
    """State 0 is where every path sets out from. A gap between words has the spelling -1."""

    def __init__(self, words: Sequence[Spellings]):
        self._states, self._sources = [(BLANK, 0, -1)], [list[int]()]
        exits = [0]
        for word, spellings in enumerate(words):
            entries = [*exits, self._add(BLANK, word - 1, -1, exits)] if word else exits
            exits = []
            for number, (first, *rest) in enumerate(spellings):
                last = self._add(first, word, number, entries)
                for token in rest:
                    blank = self._add(BLANK, word, number, [last])
                    last = self._add(token, word, number, [last, blank])
                exits.append(last)
        self.exits = np.array(exits)
        self.tokens, self.words, self.spellings = np.array(self._states).T
        self.sources = np.array([source for sources in self._sources for source in sources])
        self.firsts = np.cumsum([0, *map(len, self._sources)])

    def _add(self, token: int, word: int, spelling: int, sources: list[int]) -> int:
        state = len(self._states)
        self._states.append((token, word, spelling))
        # CTC needs a blank between equal tokens.
        self._sources.append([state, *(s for s in sources if self._states[s][0] != token)])
        return state


def locate(costs: np.ndarray, words: Sequence[Spellings], most: int) -> list[Location]:
    """The `most` cheapest places that do not overlap, given each token's (steps, tokens) cost."""
    graph, found = _Graph(words), list[Location]()
    totals, starts, came_from = _viterbi(costs, graph.tokens, graph.sources, graph.firsts)
    steps, exits = np.arange(len(costs)), graph.exits[totals[:, graph.exits].argmin(1)]
    total, start = totals[steps, exits], starts[steps, exits]
    while len(found) < most and np.isfinite(total).any():
        last = len(total) - 1 - int(total[::-1].argmin())
        path = _trace(came_from, start[last], last, exits[last])
        found.append(_location(graph, path, start[last], costs))
        total[(start <= last) & (steps >= start[last])] = np.inf
    return found


def _location(graph: _Graph, path: np.ndarray, start: int, costs: np.ndarray) -> Location:
    steps = start + np.arange(len(path))
    parts = 2 * graph.words[path] + (graph.spellings[path] < 0)
    count = parts[-1] + 2
    edges = np.searchsorted(parts, np.arange(count)).reshape(-1, 2)
    paid = np.bincount(parts, costs[steps, graph.tokens[path]], count).reshape(-1, 2)
    return Location(start + edges, graph.spellings[path[edges[:, 0]]], paid)


@njit(cache=True)
def _viterbi(
    costs: np.ndarray, tokens: np.ndarray, sources: np.ndarray, firsts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each step and state: the least cost, when that path began, and the state before."""
    shape = len(costs), len(tokens)
    totals = np.empty(shape, np.float32)
    starts, came_from = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    before = np.full(len(tokens), np.inf, np.float32)
    before[0] = 0
    for step in range(len(costs)):
        totals[step, 0] = 0
        for state in range(1, len(tokens)):
            best = state
            for source in sources[firsts[state] : firsts[state + 1]]:
                if before[source] < before[best]:
                    best = source
            totals[step, state] = before[best] + costs[step, tokens[state]]
            starts[step, state] = starts[step - 1, best] if best else step
            came_from[step, state] = best
        before = totals[step]
    return totals, starts, came_from


@njit(cache=True)
def _trace(came_from: np.ndarray, start: int, last: int, state: int) -> np.ndarray:
    path = np.empty(last + 1 - start, np.int64)
    for step in range(last, start - 1, -1):
        path[step - start] = state
        state = came_from[step, state]
    return path
