"""Forced alignment: the best way for frames to pass through a known sequence of tokens.

One Viterbi kernel serves all: `ctc_spans` and `unit_spans` take every frame, `locate` any stretch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lrkit.core.kernels import kernel
from lrkit.text.tokens import BLANK

Spellings = Sequence[Sequence[int]]
"""One word's: each is at least one token."""


def _best_spans(scores: np.ndarray, columns: np.ndarray, optional: np.ndarray) -> np.ndarray | None:
    """Viterbi's path through states in order, given their `columns` of (time, ...) log scores.

    Each state takes a frame or more, except that an `optional` one may take none. No two of those
    are neighbours. Returns each state's first frame and the one after its last, as (states, 2), or
    None if there is no path.
    """
    frames, states = len(scores), len(columns)
    if frames < np.count_nonzero(~optional):
        return None
    if not frames:
        return np.zeros((states, 2), int)
    # State n is the kernel's n + 1. It follows the one before, or skips that if it is optional.
    skips = np.append(False, optional[:-1]).tolist()
    sources = [[], *([n, n - 1] if skip else [n] for n, skip in enumerate(skips))]
    exits = [states, states - 1] if optional[-1] else [states]
    paths = _Paths(-scores, np.append(0, columns), sources, exits, start_anywhere=False)
    if not np.isfinite(paths.totals[-1]):
        return None
    edges = np.searchsorted(paths.trace(frames - 1) - 1, np.arange(states + 1))
    return np.column_stack([edges[:-1], edges[1:]])


def ctc_spans(log_posteriors: np.ndarray, tokens: Sequence[int]) -> np.ndarray | None:
    """The (tokens, 2) frames of the likeliest CTC path that spells `tokens`."""
    labels = np.full(2 * len(tokens) + 1, BLANK)
    labels[1::2] = tokens
    optional = labels == BLANK
    optional[2:-1:2] = labels[1:-2:2] != labels[3::2]
    used, columns = np.unique(labels, return_inverse=True)
    spans = _best_spans(log_posteriors[:, used], columns, optional)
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
    if (spans := _best_spans(scores, np.arange(len(optional)), optional)) is None:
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
        self._states, self.sources = [(BLANK, 0, -1)], [list[int]()]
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
        self.exits = exits
        self.tokens, self.words, self.spellings = np.array(self._states).T

    def _add(self, token: int, word: int, spelling: int, sources: list[int]) -> int:
        state = len(self._states)
        self._states.append((token, word, spelling))
        # CTC needs a blank between equal tokens.
        self.sources.append([s for s in sources if self._states[s][0] != token])
        return state


def locate(costs: np.ndarray, words: Sequence[Spellings], most: int) -> list[Location]:
    """The `most` cheapest places that do not overlap, given each token's (steps, tokens) cost.

    A cost is how many nats a token falls short of the best, so it is 0 where the two agree.
    """
    graph, found = _Graph(words), list[Location]()
    paths = _Paths(costs, graph.tokens, graph.sources, graph.exits, start_anywhere=True)
    steps, total, start = np.arange(len(costs)), paths.totals, paths.starts
    while len(found) < most and np.isfinite(total).any():
        last = len(total) - 1 - int(total[::-1].argmin())
        found.append(_location(graph, paths.trace(last), start[last], costs))
        total[(start <= last) & (steps >= start[last])] = np.inf
    return found


def _location(graph: _Graph, path: np.ndarray, start: int, costs: np.ndarray) -> Location:
    steps = start + np.arange(len(path))
    parts = 2 * graph.words[path] + (graph.spellings[path] < 0)
    count = parts[-1] + 2
    edges = np.searchsorted(parts, np.arange(count)).reshape(-1, 2)
    paid = np.bincount(parts, costs[steps, graph.tokens[path]], count).reshape(-1, 2)
    return Location(start + edges, graph.spellings[path[edges[:, 0]]], paid)


class _Paths:
    """For each step, the cheapest path that ends there in one of `exits`.

    Paths set out from state 0. Each other state loops, follows its `sources`, and pays one of the
    `columns` of `costs`. Of equal ways, staying wins, and then the one that is listed first.
    """

    def __init__(
        self,
        costs: np.ndarray,
        columns: np.ndarray,
        sources: list[list[int]],
        exits: list[int],
        start_anywhere: bool,
    ):
        self.totals, self.starts, self._ends, self._came_from = _viterbi(
            np.ascontiguousarray(costs, np.float64),
            np.ascontiguousarray(columns),
            np.array([source for own in sources for source in own], np.int64),
            np.cumsum([0, *map(len, sources)]),
            np.array(exits),
            start_anywhere,
        )

    def trace(self, last: int) -> np.ndarray:
        """The states of the path that ends at the step `last`."""
        return _trace(self._came_from, self.starts[last], last, self._ends[last])


@kernel
def _viterbi(
    costs: np.ndarray,
    columns: np.ndarray,
    sources: np.ndarray,
    firsts: np.ndarray,
    exits: np.ndarray,
    start_anywhere: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    steps, states = len(costs), len(columns)
    totals, starts, ends = np.empty(steps), np.empty(steps, np.int64), np.empty(steps, np.int64)
    came_from = np.zeros((steps, states), np.int32)
    before, after = np.full(states, np.inf), np.empty(states)
    began, begins = np.zeros(states, np.int64), np.zeros(states, np.int64)
    before[0] = 0
    for step in range(steps):
        after[0], began[0] = 0 if start_anywhere else np.inf, step
        for state in range(1, states):
            best = state
            for place in range(firsts[state], firsts[state + 1]):
                if before[sources[place]] < before[best]:
                    best = sources[place]
            after[state] = before[best] + costs[step, columns[state]]
            begins[state], came_from[step, state] = began[best], best
        end = exits[0]
        for state in exits:
            if after[state] < after[end]:
                end = state
        totals[step], starts[step], ends[step] = after[end], begins[end], end
        before, after, began, begins = after, before, begins, began
    return totals, starts, ends, came_from


@kernel
def _trace(came_from: np.ndarray, start: int, last: int, state: int) -> np.ndarray:
    path = np.empty(last + 1 - start, np.int64)
    for step in range(last, start - 1, -1):
        path[step - start] = state
        state = came_from[step, state]
    return path
