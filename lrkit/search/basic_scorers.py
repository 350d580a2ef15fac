"""Scorers that know neither lips nor language."""

from collections.abc import Sequence

import numpy as np

from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import END


class LengthBonus:
    """A scorer that gives 1 for every token."""

    def __init__(self, tokens: int):
        self._state = State((np.arange(tokens) != END).astype(float), None)

    def start(self) -> State:
        return self._state

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        return [self._state] * len(states)


class MeanScorer:
    """The mean of several scorers, such as the decoders of an ensemble."""

    def __init__(self, scorers: Sequence[Scorer], as_logits: bool = False):
        """`as_logits` makes each step's mean a distribution again."""
        self._scorers, self._as_logits = scorers, as_logits

    def start(self) -> State:
        return self._mean([scorer.start() for scorer in self._scorers])

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        columns = [
            scorer.extend([state.memory[number] for state in states], tokens)
            for number, scorer in enumerate(self._scorers)
        ]
        return [self._mean(row) for row in zip(*columns, strict=True)]

    def _mean(self, states: Sequence[State]) -> State:
        mean = np.add.reduce([state.scores for state in states]) / len(states)
        return State(mean - np.logaddexp.reduce(mean) if self._as_logits else mean, states)


def mean_of(scorers: Sequence[Scorer], as_logits: bool = False) -> Scorer:
    return scorers[0] if len(scorers) == 1 else MeanScorer(scorers, as_logits)
