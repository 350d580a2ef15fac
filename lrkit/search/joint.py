"""Label-synchronous beam search over weighted scorers (Watanabe et al., 2017)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lrkit.search.hypothesis import Beam, Panel, Rank, Result, by_total
from lrkit.text.tokens import END

END_MARGIN = 10.0
"""Scores only fall, but for a bonus. So what is this far behind a result is given up."""
PRE_BEAM, HOPELESS_LENGTHS = 1.5, 3
"""ESPnet's: how many beams of tokens CTC sees, and how many lengths must have ended far behind."""
ROUNDING = 1e-4


def joint_search(
    panel: Panel,
    beam: int,
    max_lengths: Sequence[int],
    rank: Rank = by_total,
    as_espnet: bool = False,
    settle: int | None = None,
) -> list[list[Result]]:
    """For each utterance, at most `beam` complete results, best first.

    Every hypothesis may end at every step. `as_espnet` makes ending compete for the beam instead,
    and prunes and stops as ESPnet's BatchBeamSearch does. If no scorer or rank can raise a score,
    `settle` ends an utterance's search once that many results can no longer be beaten.
    """
    search = _Search(panel, beam, np.array(max_lengths), rank, settle)
    step = search.step_as_espnet if as_espnet else search.step
    while len(search.owners):
        step()
    return [_best_first(results, rank)[:beam] for results in search.results]


def _best_first(results: list[Result], rank: Rank) -> list[Result]:
    scores = np.array([result.score for result in results])
    lengths = np.array([len(result.tokens) for result in results])
    return [results[n] for n in np.argsort(-rank(scores, lengths), kind="stable")]


class _Search:
    def __init__(
        self, panel: Panel, width: int, max_lengths: np.ndarray, rank: Rank, settle: int | None
    ):
        self._panel, self._width, self._max_lengths = panel, width, max_lengths
        count, self._rank, self._settle = len(max_lengths), rank, settle
        self._beam: Beam = panel.start(count)
        self.owners, self._tokens = np.arange(count), np.zeros((count, 0), int)
        self.results: list[list[Result]] = [[] for _ in range(count)]
        self._ended = np.full((count, max_lengths.max() + 1), -np.inf)
        """The best score of each utterance's results of each length."""

    def step(self) -> None:
        everyone = np.arange(len(self.owners))
        ending = self._panel.gains(self._beam, everyone, np.full_like(everyone, END))
        self._finish(everyone, ending)
        bounds = self._panel.bounds(self._beam)
        bounds[:, END] = -np.inf
        bounds[self._max_lengths[self.owners] == self._tokens.shape[1]] = -np.inf
        self._extend(*self._choose(bounds, self._ended.max(1) - END_MARGIN))

    def step_as_espnet(self) -> None:
        bounds, length = self._pre_beam(), self._tokens.shape[1]
        rows, tokens, gains = self._choose(bounds, np.full(len(self.results), -np.inf))
        ends, owners = tokens == END, self.owners[rows]
        self._finish(rows[ends], gains[:, ends])
        last = ~ends & (self._max_lengths[owners] == length + 1)
        self._finish(rows[last], gains[:, last], tokens[last])
        # ESPnet's lengths count the marks at both ends.
        recent = self._ended[:, max(length - 1 - HOPELESS_LENGTHS, 0) : max(length - 1, 0)]
        behind = (recent > -np.inf) & (recent < self._ended.max(1, keepdims=True) - END_MARGIN)
        going = ~(ends | last | (behind.sum(1) == HOPELESS_LENGTHS)[owners])
        self._extend(rows[going], tokens[going], gains[:, going])

    def _pre_beam(self) -> np.ndarray:
        """The bounds, without the tokens that the scorers other than CTC rank low."""
        panel, size = self._panel, int(PRE_BEAM * self._width)
        bounds = panel.bounds(self._beam)
        if {"ctc", "attention"} <= set(panel.names) and size < panel.tokens:
            others = panel.bounds(self._beam, without="ctc")
            low = others < np.partition(others, -size, 1)[:, -size, None]
            low[:, END] = False
            np.putmask(bounds, low, -np.inf)
        return bounds

    def _choose(self, bounds: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows, tokens and gains of each utterance's best continuations above its floor.

        Those with the best bounds are scored first. Then all whose bounds could beat these are.
        """
        size, floors = bounds.shape[1], floors.clip(min=np.finfo(float).min)
        starts = np.flatnonzero(np.diff(self.owners, prepend=-1, append=-1)) * size
        flat = bounds.ravel()
        likely = [
            start + _highest(flat[start:stop], self._width) for start, stop in pairwise(starts)
        ]
        rows, _, _, totals = self._best_of(np.concatenate(likely), flat, floors)
        owners = self.owners[rows]
        full = np.flatnonzero(np.bincount(owners, minlength=len(floors)) == self._width)
        floors[full] = totals[np.searchsorted(owners, full, "right") - 1] - ROUNDING
        return self._best_of(np.flatnonzero(bounds >= floors[self.owners, None]), flat, floors)[:3]

    def _best_of(
        self, places: np.ndarray, bounds: np.ndarray, floors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        rows, tokens = np.divmod(places[bounds[places] > -np.inf], self._panel.tokens)
        gains, owners = self._panel.gains(self._beam, rows, tokens), self.owners[rows]
        totals = self._beam.shares.sum(0)[rows] + gains.sum(0)
        order = np.flatnonzero(totals >= floors[owners])
        order = order[np.lexsort((-totals[order], owners[order]))]
        ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        order = order[ranks < self._width]
        return rows[order], tokens[order], gains[:, order], totals[order]

    def _finish(self, rows: np.ndarray, gains: np.ndarray, last: np.ndarray | None = None) -> None:
        spoken = self._tokens[rows] if last is None else np.column_stack([self._tokens[rows], last])
        shares = (self._beam.shares[:, rows] + gains).T
        for owner, tokens, own in zip(self.owners[rows], spoken.tolist(), shares, strict=True):
            if (result := self._panel.result(tokens, own)).score > -np.inf:
                (kept := self.results[owner]).append(result)
                if len(kept) > 3 * self._width:
                    kept[:] = _best_first(kept, self._rank)[: self._width]
                self._ended[owner, len(tokens)] = max(self._ended[owner, len(tokens)], result.score)

    def _unsettled(self, rows: np.ndarray, gains: np.ndarray, places: int) -> np.ndarray:
        """Whether each row's utterance has any row that could still reach one of the places."""
        last_place = np.array([
            sorted(result.score for result in kept)[-places] if len(kept) >= places else -np.inf
            for kept in self.results
        ])  # fmt: skip
        owners, totals = self.owners[rows], self._beam.shares.sum(0)[rows] + gains.sum(0)
        return np.isin(owners, owners[totals >= last_place[owners] - ROUNDING])

    def _extend(self, rows: np.ndarray, tokens: np.ndarray, gains: np.ndarray) -> None:
        if self._settle:
            going = self._unsettled(rows, gains, self._settle)
            rows, tokens, gains = rows[going], tokens[going], gains[:, going]
        self.owners, self._tokens = self.owners[rows], np.column_stack([self._tokens[rows], tokens])
        if len(rows):
            self._beam = self._panel.extend(self._beam, rows, tokens, gains)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Where they are, in no order. Selection is slow among equal values, so it skips -inf."""
    possible = np.flatnonzero(values > -np.inf)
    if len(possible) <= count:
        return possible
    return possible[np.argpartition(values[possible], -count)[-count:]]
