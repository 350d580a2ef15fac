"""The token sequences in a search, with each scorer's view of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lrkit.models.scorer import Scorer, State, on_host
from lrkit.text.tokens import END

SMALLEST_GAIN, LARGEST_GAIN = -600, 80
"""The CTC search works with their exponentials, in 64 and in 32 bits."""

Rank = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From total scores and lengths to what results are ordered by: each length has its factor."""


@dataclass(frozen=True)
class Result:
    tokens: tuple[int, ...]
    score: float
    shares: dict[str, float]
    """The weighted score from each scorer. They add up to `score`."""


class Beam(NamedTuple):
    states: list[State]
    shares: np.ndarray
    """(scorers, rows)."""


class WeightedScorers:
    """Weighted scorers that are asked together. One of weight 0 is never asked."""

    def __init__(self, scorers: Mapping[str, tuple[float, Scorer]], tokens: int):
        active = {name: (float(weight), own) for name, (weight, own) in scorers.items() if weight}
        self.names, self.members, self.tokens = list(active), list(active.values()), tokens
        self.bonus = sum(weight * scorer.bonus for weight, scorer in self.members)
        self._factors = np.ones((1, tokens), np.float32)

    def start(self, utterances: int) -> Beam:
        states = [scorer.start(utterances) for _, scorer in self.members]
        return Beam(states, np.zeros((len(states), utterances)))

    def ceilings(self, beam: Beam) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The most that a next token can multiply a row's probability by, in two factors.

        One is for each row. The other is in a table of (kinds, tokens), where `END` has the most
        of any token; each row's kind comes last.
        """
        rows, gains, kinds = beam.shares.shape[1], [], None
        for (weight, _), state in zip(self.members, beam.states, strict=True):
            if state.kinds is None or kinds is not None:
                gains.append(weight * on_host(state.row_bounds()).max(1).astype(float))
                continue
            if len(self._factors) == 1:
                self._factors = np.exp(np.minimum(weight * state.bounds, LARGEST_GAIN))
                self._factors[:, END] = self._factors.max(1)
            kinds = state.kinds
        return (
            np.exp(np.clip(sum(gains), SMALLEST_GAIN, LARGEST_GAIN)) if gains else np.ones(rows),
            self._factors,
            np.zeros(rows, int) if kinds is None else kinds,
        )

    def gains(self, beam: Beam, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """(scorers, pairs): the weighted scores of these next tokens."""
        gains = np.empty((len(self.members), len(rows)))
        for gain, (weight, scorer), state in zip(gains, self.members, beam.states, strict=True):
            np.multiply(scorer.score(state, rows, tokens), weight, out=gain)
        return gains

    def extend(self, beam: Beam, rows: np.ndarray, tokens: np.ndarray, gains: np.ndarray) -> Beam:
        pairs = zip(self.members, beam.states, strict=True)
        states = [scorer.extend(state, rows, tokens) for (_, scorer), state in pairs]
        return Beam(states, beam.shares.take(rows, 1) + gains)

    def result(self, tokens: list[int], shares: np.ndarray, **others: float) -> Result:
        named = others | dict(zip(self.names, shares.tolist(), strict=True))
        return Result(tuple(tokens), sum(named.values()), named)


def by_total(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return scores
