"""How well scores tell true (keyword, video) pairs from false ones: EER, mAP and the like."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
from lrkit.text.normalize import TextSettings, spaced

RANKS, RATES = (1, 2, 4, 8), (5, 1)
SLACK_FRAMES = 2
RESAMPLES = 1000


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


class Outcome(NamedTuple):
    """All are (keywords, utterances)."""

    scores: np.ndarray
    true: np.ndarray
    placed: np.ndarray
    """1 if a true pair's position is right, 0 if it is wrong, and NaN if that is not known."""

    def figures(self) -> dict[str, Any]:
        scores, true, placed = self
        curve = TradeOff.of(scores, true)
        error, threshold = curve.equal_error()
        said = [(row, truth) for row, truth in zip(scores, true, strict=True) if truth.any()]
        ahead = np.concatenate([rivals(*keyword) for keyword in said])
        shares: dict[str, Any] = {
            "eer": error,
            **{f"misses_at_{n}": curve.misses_at(n / 100) for n in RATES},
            **{f"false_alarms_at_{n}": curve.false_alarms_at(n / 100) for n in RATES},
            **{f"top_{n}": np.mean(ahead < n) for n in RANKS},
            "map": np.mean([average_precision(*keyword) for keyword in said]),
            "position": _mean(placed[true & (scores >= threshold) & (scores > 0)]),
            "position_of_all": _mean(placed[true]),
        }
        counts = {"keywords": len(scores), "clips": scores.shape[1], "true_pairs": int(true.sum())}
        percent = {name: None if s is None else 100 * float(s) for name, s in shares.items()}
        return counts | percent | {"eer_interval": _interval(curve, int(true.sum()))}

    def at_threshold(self, threshold: float) -> dict[str, float]:
        reported = self.scores >= threshold
        found, alarms = (int((reported & (self.true == said)).sum()) for said in (True, False))
        return {"threshold": threshold, "found": found, "false_alarms": alarms}

    def by_group(self, labels: Sequence[Any], axis: int) -> dict[str, dict[str, Any]]:
        """The figures of the keywords, or along axis 1 the clips, that share each label."""
        groups = {
            str(label): Outcome(*(a.compress([x == label for x in labels], axis) for a in self))
            for label in sorted(set(labels) - {None})
        }
        return {
            name: g.figures() for name, g in groups.items() if g.true.any() and not g.true.all()
        }


def _interval(curve: TradeOff, true_pairs: int) -> list[float]:
    """The EER's 95% interval when the true pairs, which are the few, are drawn again."""
    steps = np.flatnonzero(np.diff(curve.misses))
    corners, shares = np.column_stack([steps, steps + 1]).ravel(), -np.diff(curve.misses)[steps]
    alarms, rng, errors = np.append(curve.false_alarms[corners], 1), np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        left = 1 - rng.multinomial(true_pairs, shares / shares.sum()).cumsum() / true_pairs
        errors.append(np.interp(0, alarms - np.append(1, left.repeat(2)), alarms))
    return (100 * np.percentile(errors, [2.5, 97.5])).tolist()


def _mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def placed_right(
    features: FeatureSet,
    rule: TextSettings,
    keywords: Sequence[str],
    frames: np.ndarray,
    true: np.ndarray,
) -> np.ndarray:
    """`Outcome.placed`: whether the frame's middle is in an occurrence, give or take the slack."""
    placed = np.full(true.shape, np.nan)
    for row, column in zip(*np.nonzero(true), strict=True):
        phrase, timed = spaced(rule.normalize(keywords[row])).split(), features.utterances[column]
        words = [
            w._replace(word=p) for w in timed.words for p in spaced(rule.normalize(w.word)).split()
        ]
        runs = (words[first : first + len(phrase)] for first in range(len(words)))
        spans = [(run[0].start, run[-1].end) for run in runs if [w.word for w in run] == phrase]
        if spans:
            time, slack = (frames[row, column] + 0.5) / FRAME_RATE, SLACK_FRAMES / FRAME_RATE
            placed[row, column] = any(start - slack <= time <= end + slack for start, end in spans)
    return placed
