"""Label-synchronous beam search over weighted scorers (Watanabe et al., 2017)."""

import heapq
import itertools
from collections.abc import Sequence

import numpy as np

from lrkit.search.hypothesis import Beam, Rank, Result, WeightedScorers, by_total
from lrkit.text.tokens import END

MOST_RISE = 10.0
"""How much a score is taken to be able to regain, as when an LM's guess at a word was too low."""
PRE_BEAM, HOPELESS_LENGTHS, END_MARGIN = 1.5, 3, 10.0
"""ESPnet's: how many beams of tokens CTC sees, and how many lengths must end how far behind."""
ROUNDING = 1e-4


def joint_search(
    scorers: WeightedScorers,
    beam: int,
    max_lengths: Sequence[int],
    rank: Rank = by_total,
    as_espnet: bool = False,
    most: int | None = None,
    rise: float = MOST_RISE,
) -> list[list[Result]]:
    """For each utterance, at most `beam` complete results, or the `most` best, best first.

    Every hypothesis may end at every step. One is given up once it can rank among those results at
    no length, if its score gains no more than the length bonus and `rise`. `as_espnet` makes ending
    compete for the beam instead, and prunes and stops as ESPnet's BatchBeamSearch does.
    """
    places = min(most or beam, beam)
    search = _Search(scorers, beam, np.array(max_lengths), rank, places, rise)
    step = search.step_as_espnet if as_espnet else search.step
    while len(search.owners):
        step()
    return [[entry[-1] for entry in sorted(kept, reverse=True)] for kept in search.results]


class _Search:
    def __init__(
        self,
        scorers: WeightedScorers,
        width: int,
        max_lengths: np.ndarray,
        rank: Rank,
        places: int,
        rise: float,
    ):
        self._scorers, self._width, self._max_lengths = scorers, width, max_lengths
        count, self._places, self._rise = len(max_lengths), places, rise
        self._lengths = np.arange(max_lengths.max() + 1)
        self._factors = rank(np.ones(len(self._lengths)), self._lengths)
        self._beam: Beam = scorers.start(count)
        self.owners, self._tokens = np.arange(count), np.zeros((count, 0), int)
        self.results: list[list[tuple[float, int, Result]]] = [[] for _ in range(count)]
        """Each utterance's heap of the best. Of equal ranks, the first to be found counts more."""
        self._order = itertools.count(0, -1)
        self._ended = np.full((count, len(self._lengths)), -np.inf)
        """The best score of each utterance's results of each length."""

    def step(self) -> None:
        everyone = np.arange(len(self.owners))
        ending = self._scorers.gains(self._beam, everyone, np.full_like(everyone, END))
        self._finish(everyone, ending)
        bounds = self._scorers.bounds(self._beam)
        bounds[:, END] = -np.inf
        bounds[self._max_lengths[self.owners] == self._tokens.shape[1]] = -np.inf
        self._extend(*self._choose(bounds, self._floors()))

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
        # Hopeless rows stay while any has hope, since their endings decide when ESPnet stops.
        totals = self._beam.shares.sum(0)[rows] + gains.sum(0) + max(self._scorers.bonus, 0)
        going &= np.isin(owners, owners[going & (totals >= self._floors()[owners])])
        self._extend(rows[going], tokens[going], gains[:, going])

    def _floors(self) -> np.ndarray:
        """The score that each utterance's rows need after this step, to rank at some length."""
        full = self._places
        last = np.array([kept[0][0] if len(kept) == full else -np.inf for kept in self.results])
        lengths = self._lengths[(next_length := self._tokens.shape[1] + 1) :]
        needed = last[:, None] / self._factors[lengths] - self._scorers.bonus * (
            lengths - next_length
        )
        possible = lengths <= self._max_lengths[:, None]
        return needed.min(1, where=possible, initial=np.inf) - self._rise - ROUNDING

    def _pre_beam(self) -> np.ndarray:
        """The bounds, without the tokens that the scorers other than CTC rank low."""
        scorers, size = self._scorers, int(PRE_BEAM * self._width)
        bounds = scorers.bounds(self._beam)
        if {"ctc", "attention"} <= set(scorers.names) and size < scorers.tokens:
            others = scorers.bounds(self._beam, without="ctc")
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
            start + _highest(flat[start:stop], self._width)
            for start, stop in itertools.pairwise(starts)
        ]
        rows, _, _, totals = self._best_of(np.concatenate(likely), flat, floors)
        owners = self.owners[rows]
        full = np.flatnonzero(np.bincount(owners, minlength=len(floors)) == self._width)
        floors[full] = totals[np.searchsorted(owners, full, "right") - 1] - ROUNDING
        return self._best_of(np.flatnonzero(bounds >= floors[self.owners, None]), flat, floors)[:3]

    def _best_of(
        self, places: np.ndarray, bounds: np.ndarray, floors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        rows, tokens = np.divmod(places[bounds[places] > -np.inf], self._scorers.tokens)
        gains, owners = self._scorers.gains(self._beam, rows, tokens), self.owners[rows]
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
            if (result := self._scorers.result(tokens, own)).score > -np.inf:
                entry = result.score * self._factors[len(tokens)], next(self._order), result
                full = len(kept := self.results[owner]) == self._places
                (heapq.heappushpop if full else heapq.heappush)(kept, entry)
                self._ended[owner, len(tokens)] = max(self._ended[owner, len(tokens)], result.score)

    def _extend(self, rows: np.ndarray, tokens: np.ndarray, gains: np.ndarray) -> None:
        self.owners, self._tokens = self.owners[rows], np.column_stack([self._tokens[rows], tokens])
        if len(rows):
            self._beam = self._scorers.extend(self._beam, rows, tokens, gains)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Where they are, in no order. Selection is slow among equal values, so it skips -inf."""
    possible = np.flatnonzero(values > -np.inf)
    if len(possible) <= count:
        return possible
    return possible[np.argpartition(values[possible], -count)[-count:]]
