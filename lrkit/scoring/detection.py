"""How well scores tell true (keyword, video) pairs from false ones. All rates are shares of 1."""

from typing import NamedTuple, Self

import numpy as np


class TradeOff(NamedTuple):
    """The rates when each threshold, from the highest down, is the least score that is accepted."""

    thresholds: np.ndarray
    false_alarms: np.ndarray
    misses: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, true: np.ndarray) -> Self:
        thresholds, hits, alarms = _accepted(scores, true)
        return cls(thresholds, alarms / alarms[-1], 1 - hits / hits[-1])

    def equal_error(self) -> tuple[float, float]:
        """The rate where the curve crosses the diagonal, and the first threshold past it.

        >>> TradeOff.of(np.array([0.9, 0.6, 0.4, 0.1]), np.array([1, 0, 1, 0], bool)).equal_error()
        (0.5, 0.6)
        """
        lead = self.false_alarms - self.misses
        rate = np.interp(0, lead, self.false_alarms)
        return float(rate), float(self.thresholds[np.searchsorted(lead, 0)])

    def misses_at(self, false_alarms: float) -> float:
        """The fewest that any threshold gives with no more false alarms than that."""
        return float(self.misses[self.false_alarms <= false_alarms + 1e-12].min())

    def false_alarms_at(self, misses: float) -> float:
        return float(self.false_alarms[self.misses <= misses + 1e-12].min())


def average_precision(scores: np.ndarray, true: np.ndarray) -> float:
    _, hits, alarms = _accepted(scores, true)
    return float(np.diff(hits) @ (hits[1:] / (hits + alarms)[1:]) / hits[-1])


def rivals(scores: np.ndarray, true: np.ndarray) -> np.ndarray:
    """For each true pair of one keyword, how many false ones score as high or higher."""
    false = np.sort(scores[~true])
    return len(false) - np.searchsorted(false, scores[true])


def best_threshold(scores: np.ndarray, true: np.ndarray) -> float:
    """For scores from 0 to 1: that of the highest F1, half way in odds to the next lower score."""
    thresholds, hits, alarms = _accepted(scores, true)
    best = np.argmax(hits / (hits + alarms + hits[-1]))
    around = np.append(thresholds, 0)[best : best + 2].clip(1e-9, 1 - 1e-9)
    odds = np.sqrt(np.prod(around / (1 - around)))
    return float(odds / (1 + odds))


def _accepted(scores: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Infinity and each different score, with how many true and false pairs reach it."""
    order = np.argsort(-scores, axis=None)
    ranked, hits = scores.ravel()[order], true.ravel()[order].cumsum()
    last = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    alarms = last + 1 - hits[last]
    return np.append(np.inf, ranked[last]), np.append(0, hits[last]), np.append(0, alarms)
