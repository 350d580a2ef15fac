"""Where in a stretch of CTC posteriors some words are said, each in one of several spellings.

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
