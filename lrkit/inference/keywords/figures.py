"""The figures of a keyword test, in percent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
from lrkit.scoring.detection import TradeOff, average_precision, rivals
from lrkit.text.normalize import TextSettings
from lrkit.text.words import spaced

RANKS, RATES = (1, 2, 4, 8), (5, 1)
SLACK_FRAMES = 2
RESAMPLES = 1000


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
