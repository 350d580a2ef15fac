"""A token sequence in a search, with each scorer's view of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import END


@dataclass(frozen=True)
class Result:
    tokens: tuple[int, ...]
    score: float
    shares: dict[str, float]
    """The weighted score from each scorer. They add up to `score`."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: tuple[int, ...]
    states: tuple[State, ...]
    shares: tuple[float, ...]
    next_scores: np.ndarray
    """(tokens,) the weighted score that the sequence would have with each next token."""

    @property
    def score(self) -> float:
        return sum(self.shares)


class Panel:
    """Weighted scorers that are asked together. One of weight 0 is never asked."""

    def __init__(self, scorers: Mapping[str, tuple[float, Scorer]], tokens: int):
        active = {name: entry for name, entry in scorers.items() if entry[0] != 0}
        self._names = list(active)
        self._weights = [weight for weight, _ in active.values()]
        self._scorers = [scorer for _, scorer in active.values()]
        self._tokens = tokens

    def start(self) -> Hypothesis:
        states = tuple(scorer.start() for scorer in self._scorers)
        return self._hypothesis((), states, (0.0,) * len(states))

    def extend(self, parents: Sequence[Hypothesis], tokens: Sequence[int]) -> list[Hypothesis]:
        if not parents:
            return []
        columns = [
            scorer.extend([parent.states[number] for parent in parents], tokens)
            for number, scorer in enumerate(self._scorers)
        ]
        return [
            self._hypothesis((*parent.tokens, token), tuple(states), self._shares(parent, token))
            for parent, token, *states in zip(parents, tokens, *columns, strict=True)
        ]

    def finish(self, hypothesis: Hypothesis, **other_shares: float) -> Result:
        shares = other_shares | dict(zip(self._names, self._shares(hypothesis, END), strict=True))
        return Result(hypothesis.tokens, sum(shares.values()), shares)

    def _shares(self, parent: Hypothesis, token: int) -> tuple[float, ...]:
        parts = zip(parent.shares, self._weights, parent.states, strict=True)
        return tuple(share + weight * float(state.scores[token]) for share, weight, state in parts)

    def _hypothesis(
        self, tokens: tuple[int, ...], states: tuple[State, ...], shares: tuple[float, ...]
    ) -> Hypothesis:
        next_scores = np.full(self._tokens, float(sum(shares)))
        for weight, state in zip(self._weights, states, strict=True):
            next_scores += weight * state.scores
        return Hypothesis(tokens, states, shares, next_scores)


def best_indices(scores: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` highest possible scores are in a flat array, best first."""
    top = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    top = top[np.argsort(-scores[top], kind="stable")]
    return top[scores[top] > -np.inf]
