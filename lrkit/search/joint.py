"""Label-synchronous beam search over weighted scorers (Watanabe et al., 2017).

The device ranks every next token of every hypothesis. The host waits for it once in a step, for
each utterance's shortlist, and keeps the results.
"""

import heapq
import itertools
from collections.abc import Container, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lrkit.models.rows import CPU, Groups, on_device
from lrkit.models.scorer import on_host
from lrkit.search.hypothesis import Beam, Rank, Result, WeightedScorers, by_total
from lrkit.search.scorers import is_exact, pick, table_of
from lrkit.text.tokens import END

MOST_RISE = 10.0
"""How much a score is taken to be able to regain, as when an LM's guess at a word was too low."""
PRE_BEAM, HOPELESS_LENGTHS, END_MARGIN = 1.5, 3, 10.0
"""ESPnet's: how many beams of tokens CTC sees, and how many lengths must end how far behind."""
ROUNDING = 1e-4
LONG_LIST = 64
"""How many beams long a shortlist is if it is ranked by bounds, as with an n-gram or a grammar."""


class Shortlist(NamedTuple):
    """The continuations with the best bounds: (utterances with rows, length), in no order."""

    rows: np.ndarray
    tokens: np.ndarray
    bounds: np.ndarray
    scores: np.ndarray
    """(exact scorers, utterances, length)."""
    endings: np.ndarray
    """(exact scorers, rows): the scores of `END`."""
    unlisted: np.ndarray
    """(utterances,): no other continuation has a higher bound."""


@torch.inference_mode()
def joint_search(
    scorers: WeightedScorers,
    beam: int,
    max_lengths: Sequence[int],
    rank: Rank = by_total,
    as_espnet: bool = False,
    most: int | None = None,
    rise: float = MOST_RISE,
    device: torch.device = CPU,
    after_pre_beam: Container[str] = ("ctc",),
) -> list[list[Result]]:
    """For each utterance, at most `beam` complete results, or the `most` best, best first.

    Every hypothesis may end at every step. One is given up once it can rank among those results at
    no length, if its score gains no more than the length bonus and `rise`. `as_espnet` makes ending
    compete for the beam instead, and prunes and stops as ESPnet's BatchBeamSearch does. Its
    pre-beam is chosen by the scorers that are not `after_pre_beam`.
    """
    places = min(most or beam, beam)
    search = _Search(
        scorers, beam, np.array(max_lengths), rank, places, rise, as_espnet, device, after_pre_beam
    )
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
        as_espnet: bool,
        device: torch.device,
        after_pre_beam: Container[str],
    ):
        self._as_espnet, self._device, self._late = as_espnet, device, after_pre_beam
        self._every_token = torch.arange(scorers.tokens, device=device)
        self._exact = np.array([is_exact(scorer) for _, scorer in scorers.members])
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
        shortlist, everyone = self._shortlist(), np.arange(len(self.owners))
        self._finish(
            everyone, self._gains(everyone, np.full_like(everyone, END), shortlist.endings)
        )
        self._extend(*self._choose(shortlist, self._floors()))

    def step_as_espnet(self) -> None:
        length, floors = self._tokens.shape[1], np.full(len(self.results), -np.inf)
        rows, tokens, gains = self._choose(self._shortlist(), floors)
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

    def _tables(self) -> tuple[Tensor, list[Tensor]]:
        """The tokens that may come next, `END` first, and each scorer's table of them.

        ESPnet's pre-beam leaves out the tokens that the early scorers rank low.
        """
        scorers, tokens, size = self._scorers, self._every_token, int(PRE_BEAM * self._width)
        members = list(zip(scorers.names, scorers.members, self._beam.states, strict=True))
        early = {}
        if self._as_espnet and {"ctc", "attention"} <= set(scorers.names) and size < len(tokens):
            early = {
                n: (w, table_of(s, own, tokens))
                for n, (w, s), own in members
                if n not in self._late
            }
            (first, others), *rest = early.values()
            for weight, table in rest:
                others = others.add(table, alpha=weight / first)
            tokens = torch.nn.functional.pad(others.topk(size).indices, (1, 0), value=END)
        return tokens, [
            pick(early[name][1], tokens) if name in early else table_of(scorer, state, tokens)
            for name, (_, scorer), state in members
        ]

    def _shortlist(self, whole: bool = False) -> Shortlist:
        so_far, (tokens, tables) = self._beam.shares.sum(0), self._tables()
        if not self._as_espnet:
            so_far[self._max_lengths[self.owners] == self._tokens.shape[1]] = -inf
        shape = len(so_far), tokens.shape[-1]
        bounds = on_device(so_far[:, None], self._device).expand(shape).clone()
        for (weight, _), table in zip(self._scorers.members, tables, strict=True):
            bounds.add_(table, alpha=weight)
        if not self._as_espnet:
            bounds[:, END].fill_(-inf)
        elif tokens.ndim > 1:  # it may be in the pre-beam too
            bounds[:, 1:].masked_fill_(tokens[:, 1:] == END, -inf)
        groups = Groups(self.owners, self._device)
        bounds = groups.fold(bounds, -inf).flatten(1)
        length = bounds.shape[1] if whole else self._width * (1 if self._exact.all() else LONG_LIST)
        best, places = bounds.topk(min(length, bounds.shape[1]), sorted=False)
        starts = np.searchsorted(self.owners, groups.utterances)[:, None] * shape[1]
        places = (places + on_device(starts, self._device)).clamp_max(shape[0] * shape[1] - 1)
        exact = [table.expand(shape) for table in itertools.compress(tables, self._exact)]
        listed = [places, best, *(table.take(places) for table in (tokens.expand(shape), *exact))]
        parts = [part.flatten() for part in listed] + [table[:, END] for table in exact]
        found, endings = np.split(on_host(torch.cat(parts)), [len(listed) * best.numel()])
        found = found.reshape(len(listed), *best.shape)
        return Shortlist(
            found[0].astype(int) // shape[1], found[2].astype(int), found[1], found[3:],
            endings.reshape(-1, shape[0]),
            found[1].min(1) if length < bounds.shape[1] else np.full(len(starts), -inf),
        )  # fmt: skip

    def _gains(self, rows: np.ndarray, tokens: np.ndarray, exact: np.ndarray) -> np.ndarray:
        """(scorers, pairs): the weighted scores, given those of the exact scorers."""
        gains, given = np.empty((len(self._exact), len(rows))), iter(exact)
        for n, (weight, scorer) in enumerate(self._scorers.members):
            state = self._beam.states[n]
            gains[n] = weight * (
                next(given) if self._exact[n] else scorer.score(state, rows, tokens)
            )
        return gains

    def _choose(self, shortlist: Shortlist, floors: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows, tokens and gains of each utterance's best continuations above its floor.

        Those with the best bounds are scored first. Then all whose bounds could beat these are.
        """
        bounds, floors = shortlist.bounds, floors.clip(min=np.finfo(float).min)
        if self._exact.all():
            return self._best_of(shortlist, bounds > -inf, floors)[:3]
        size, utterances = min(self._width, bounds.shape[1]), np.unique(self.owners)
        likely = (bounds >= np.partition(bounds, -size)[:, -size, None]) & (bounds > -inf)
        self._raise(floors, self._best_of(shortlist, likely, floors))
        best = self._best_of(shortlist, bounds >= floors[utterances, None], floors)
        self._raise(floors, best)
        if (shortlist.unlisted >= floors[utterances]).any():
            whole = self._shortlist(whole=True)
            best = self._best_of(whole, whole.bounds >= floors[utterances, None], floors)
        return best[:3]

    def _raise(self, floors: np.ndarray, best: tuple[np.ndarray, ...]) -> None:
        """To the last of each full beam."""
        owners, totals = self.owners[best[0]], best[3]
        full = np.flatnonzero(np.bincount(owners, minlength=len(floors)) == self._width)
        floors[full] = totals[np.searchsorted(owners, full, "right") - 1] - ROUNDING

    def _best_of(
        self, shortlist: Shortlist, tried: np.ndarray, floors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        rows, tokens = shortlist.rows[tried], shortlist.tokens[tried]
        gains, owners = self._gains(rows, tokens, shortlist.scores[:, tried]), self.owners[rows]
        totals = self._beam.shares.sum(0)[rows] + gains.sum(0)
        order = np.flatnonzero(totals >= floors[owners])
        order = order[np.lexsort((tokens[order], rows[order], -totals[order], owners[order]))]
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
