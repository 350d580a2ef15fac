"""Scorers over frame-level outputs (CTC prefixes, word states), the length bonus, and means.

Each recursion over time is linear, so it is one cumulative sum, and the next-token scores of a
beam are one matrix product. Each scorer serves one utterance.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import BLANK, END


def _occupy(arriving: np.ndarray, emissions: np.ndarray) -> np.ndarray:
    """The log probability of being in a state that loops, after 0, 1, ... `time` frames.

    `arriving` (..., time + 1) is that of being ready to enter; `emissions` is (..., time).
    """
    running = np.cumsum(emissions, -1)
    inside = running + np.logaddexp.accumulate(arriving[..., :-1] - (running - emissions), -1)
    return np.concatenate([np.full((*inside.shape[:-1], 1), -np.inf), inside], -1)


def _log_matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """log(exp(left) @ right), for a `right` of probabilities."""
    peak = np.nan_to_num(left.max(-1, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(left - peak) @ right)


class CtcPrefixScorer(Scorer):
    """Its memory is the last token, and per frame the probability of the prefix, and in a blank."""

    def __init__(self, log_posteriors: np.ndarray, barred: Sequence[int] = ()):
        self._log_posteriors = log_posteriors.astype(np.float64)
        self._log_posteriors[:, list(barred)] = -np.inf
        self._posteriors = np.exp(self._log_posteriors)

    def start(self, utterances: int) -> State:
        in_blank = np.concatenate([[0], np.cumsum(self._log_posteriors[:, BLANK])])[None]
        nowhere = np.full_like(in_blank, -np.inf)
        return self._state(np.array([BLANK]), nowhere, in_blank, np.zeros(1))

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        last, either, in_blank, so_far = (part[rows] for part in state.memory)
        ready = np.where((last == tokens)[:, None], in_blank, either)
        in_token = _occupy(ready, self._log_posteriors[:, tokens].T)
        in_blank = _occupy(in_token, self._log_posteriors[:, BLANK])
        return self._state(tokens, in_token, in_blank, so_far + state.bounds[rows, tokens])

    def _state(
        self, last: np.ndarray, in_token: np.ndarray, in_blank: np.ndarray, so_far: np.ndarray
    ) -> State:
        either = np.logaddexp(in_token, in_blank)
        scores = _log_matmul(either[:, :-1], self._posteriors)
        again = in_blank[:, :-1] + self._log_posteriors[:, last].T
        scores[np.arange(len(last)), last] = np.logaddexp.reduce(again, -1)
        scores[:, END] = either[:, -1]
        scores -= so_far[:, None]
        return State(scores, (last, either, in_blank, so_far))


class WordStateScorer(Scorer):
    """A hidden Markov model over frame labels: each word's parts in order, with silence between.

    Its memory is, per frame, the probability that the prefix is over.
    """

    def __init__(self, log_posteriors: np.ndarray, states: int):
        """`log_posteriors` is (time, classes), in the order of `models.recognizer.state_of`."""
        frames = log_posteriors.astype(np.float64)
        self._silence = frames[:, 0]
        self._parts = frames[:, 1:].reshape(len(frames), -1, states)
        beginning, self._total = self._futures()
        self._peaks = np.nan_to_num(beginning.max(1), neginf=0)
        self._beginning = np.exp(beginning - self._peaks[:, None])

    def _futures(self) -> tuple[np.ndarray, float]:
        """Per frame and word, the probability of all paths on from its beginning; and of all."""
        beginning = np.empty(self._parts.shape[:2])
        inside, between = np.full(self._parts.shape[1:], -np.inf), 0.0
        for time in reversed(range(len(beginning))):
            onward = np.column_stack([inside[:, 1:], np.full(len(inside), between)])
            inside = self._parts[time] + np.logaddexp(inside, onward)
            beginning[time] = inside[:, 0]
            between = np.logaddexp.reduce(inside[:, 0], initial=self._silence[time] + between)
        return beginning, between

    def start(self, utterances: int) -> State:
        over = np.concatenate([[0], np.cumsum(self._silence)])[None]
        return self._state(over, np.array([self._total]))

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        inside, so_far = (part[rows] for part in state.memory)
        for part in self._parts[:, tokens - 1].T:
            inside = _occupy(inside, part)
        over = np.logaddexp(inside, _occupy(inside, self._silence))
        return self._state(over, so_far + state.bounds[rows, tokens])

    def _state(self, over: np.ndarray, so_far: np.ndarray) -> State:
        words = _log_matmul(over[:, :-1] + self._peaks, self._beginning)
        return State(np.column_stack([over[:, -1], words]) - so_far[:, None], (over, so_far))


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
