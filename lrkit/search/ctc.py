"""Searches over CTC posteriors: greedy, and prefix beam search (Hannun et al., 2014)."""

from collections.abc import Sequence

import numpy as np

from lrkit.core.errors import UsageError
from lrkit.search.ctc_kernels import IN_BLANK, IN_TOKEN, LENGTH, NODE, propose, select, spell
from lrkit.search.hypothesis import LARGEST_GAIN, Rank, Result, WeightedScorers, by_total
from lrkit.text.tokens import BLANK, END

NO_NODE = -1


def greedy_search(log_posteriors: np.ndarray) -> list[Result]:
    """The best token of each frame of (time, tokens), without repeats and blanks."""
    path, score = log_posteriors.argmax(1), float(log_posteriors.max(1).sum())
    tokens = path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)]
    return [Result(tuple(tokens.tolist()), score, {"ctc": score})]


def prefix_search(
    log_posteriors: Sequence[np.ndarray],
    scorers: WeightedScorers,
    beam: int,
    *,
    token_beam: int | None = None,
    threshold: float = np.inf,
    rank: Rank = by_total,
    most: int | None = None,
) -> list[list[Result]]:
    """For each utterance's (time, tokens), its complete results, best first, or the `most` best.

    Only a frame's `token_beam` likeliest tokens can extend a prefix, and a prefix is dropped once
    it is `threshold` behind the best.
    """
    # The longest come first, so that those that are still running are always the first rows.
    order = sorted(range(len(log_posteriors)), key=lambda n: -len(log_posteriors[n]))
    search = _Search([log_posteriors[n] for n in order], scorers, beam, token_beam, threshold)
    lengths, results = [len(log_posteriors[n]) for n in order], list[list[Result]]()
    while running := len(order) - len(results):
        while search.time < lengths[running - 1]:
            search.step(running)
        results[:0] = search.finish(lengths.index(search.time), running, rank, most)
    return [results[place] for place in np.argsort(order)]


class _Search:
    def __init__(
        self,
        log_posteriors: Sequence[np.ndarray],
        scorers: WeightedScorers,
        width: int,
        token_beam: int | None,
        threshold: float,
    ):
        count, self._frames = len(log_posteriors), np.concatenate(log_posteriors, dtype=np.float32)
        self._first_frames = np.cumsum([0, *map(len, log_posteriors)])
        self._scorers, self._width, self._beam, self.time = scorers, width, scorers.start(count), 0
        self._token_beam = max(min(token_beam or scorers.tokens, scorers.tokens - 1), 1)
        self._reach, self._scales = np.exp(-threshold), np.zeros(count)
        self._starts = np.arange(count + 1)
        self._prefixes = np.tile([0, -1, BLANK, NO_NODE, 0], (count, 1))
        self._masses = np.tile([1.0, 0.0, 1.0], (count, 1))
        room = count * width * self._token_beam
        self._offers = np.empty(room, int), np.empty(room, int), np.empty(room)
        self._nodes, self._node_count = np.empty((len(self._frames) * width, 2), np.int32), 0

    def step(self, running: int) -> None:
        scorers, beam, (rows, tokens, _) = self._scorers, self._beam, self._offers
        stayed, offer_starts = propose(
            self._frames, self._first_frames[:running] + self.time, self._starts, self._prefixes,
            self._masses, *scorers.ceilings(beam), self._width, self._token_beam, self._reach,
            *self._offers,
        )  # fmt: skip
        gains = scorers.gains(beam, rows[: offer_starts[-1]], tokens[: offer_starts[-1]])
        if (totals := gains.sum(0)).max(initial=0) > LARGEST_GAIN:
            raise UsageError(
                f"a token gains {totals.max():.0f}, and the CTC search allows {LARGEST_GAIN}; "
                "lower the bonus or the LM weight"
            )
        self._starts, self._prefixes, self._masses, steps, self._node_count = select(
            self._starts, self._prefixes, stayed, offer_starts, *self._offers, np.exp(totals),
            gains, self._width, self._reach, self._scales, self._nodes, self._node_count,
        )  # fmt: skip
        self._beam, self.time = scorers.extend(beam, *steps), self.time + 1

    def finish(self, first: int, stop: int, rank: Rank, most: int | None) -> list[list[Result]]:
        """The results of those utterances."""
        starts = self._starts[first : stop + 1]
        rows, owners = (
            np.arange(starts[0], starts[-1]),
            np.arange(first, stop).repeat(np.diff(starts)),
        )
        masses, before = self._masses[rows], self._beam.shares[:, rows]
        so_far = np.log(masses[:, IN_BLANK] + masses[:, IN_TOKEN]) + self._scales[owners]
        ending = self._scorers.gains(self._beam, rows, np.full_like(rows, END))
        totals, acoustic, shares = so_far + ending.sum(0), so_far - before.sum(0), before + ending
        order = np.lexsort((-rank(totals, self._prefixes[rows, LENGTH]), owners))
        return [
            [
                self._scorers.result(self._tokens(rows[n]), shares[:, n], ctc=float(acoustic[n]))
                for n in own[:most]
                if totals[n] > -np.inf
            ]
            for own in np.split(order, starts[1:-1] - starts[0])
        ]

    def _tokens(self, row: int) -> list[int]:
        return spell(self._nodes, self._prefixes[row, NODE], self._prefixes[row, LENGTH]).tolist()
