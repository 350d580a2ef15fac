"""Scorers that know neither lips nor language."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import END


class LengthBonus(Scorer):
    """Gives `bonus` for every token. As a weight, a negative one would turn the bounds over."""

    def __init__(self, bonus: float, counts_end: bool = False):
        self.bonus, self._for_end = bonus, bonus * counts_end

    def start(self, utterances: int) -> State:
        return State(np.full((utterances, 1), max(self.bonus, self._for_end)), None)

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        return self.start(len(rows))

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return np.where(tokens == END, self._for_end, self.bonus)


class MeanScorer(Scorer):
    """The mean of several scorers whose bounds are exact, such as the decoders of an ensemble."""

    def __init__(self, scorers: Sequence[Scorer], as_logits: bool = False):
        """`as_logits` makes each step's mean a distribution again."""
        self._scorers, self._as_logits = scorers, as_logits

    def start(self, utterances: int) -> State:
        return self._mean([scorer.start(utterances) for scorer in self._scorers])

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        pairs = zip(self._scorers, state.memory, strict=True)
        return self._mean([scorer.extend(own, rows, tokens) for scorer, own in pairs])

    def _mean(self, states: Sequence[State]) -> State:
        mean = np.add.reduce([state.bounds for state in states]) / len(states)
        if self._as_logits:
            mean -= np.log(np.exp(mean, dtype=float).sum(1, keepdims=True))
        return State(mean, states)


def mean_of(scorers: Sequence[Scorer], as_logits: bool = False) -> Scorer:
    return scorers[0] if len(scorers) == 1 else MeanScorer(scorers, as_logits)


class OneForEach(Scorer):
    """A scorer with exact bounds for each utterance.

    Its memory is each row's utterance, and by utterance its first row and its own state.
    """

    def __init__(self, scorers: Sequence[Scorer]):
        self._scorers = scorers

    def start(self, utterances: int) -> State:
        parts = {n: (n, scorer.start(1)) for n, scorer in enumerate(self._scorers)}
        return self._joined(np.arange(utterances), parts)

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        owners, parts = state.memory[0][rows], {}
        for start, stop in pairwise(
            np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
        ):
            first, own = state.memory[1][owner := owners[start]]
            extended = self._scorers[owner].extend(
                own, rows[start:stop] - first, tokens[start:stop]
            )
            parts[owner] = start, extended
        return self._joined(owners, parts)

    def _joined(self, owners: np.ndarray, parts: dict[int, tuple[int, State]]) -> State:
        return State(np.concatenate([own.bounds for _, own in parts.values()]), (owners, parts))
