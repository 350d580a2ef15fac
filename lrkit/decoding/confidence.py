"""How likely words are to be right, and the calibration that a model stores for that."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from lrkit.core.errors import UsageError
from lrkit.core.files import write_json
from lrkit.core.settings import Settings
from lrkit.experiment.model_dir import DECODING, ModelDir

if TYPE_CHECKING:
    from lrkit.decoding.word_times import SpokenWord

MIN_CONFIDENCE = 0.45
"""On GRID's dev clips, however they were filmed, utterances are above 0.5. On free speech the same
model rarely reaches 0.4."""
UNSURE_ADVICE = (
    "The model may not know this face or these words: adapt it with `egs/custom/run.sh --init`. "
    "--min-confidence 0 shows its guesses"
)
FLOOR = 1e-3
"""No posterior counts as nearer than this to 0 or 1, so that one word cannot outweigh the rest."""
PRIOR = np.array([0.4, 0.4, 1.0])
"""The weights that a few dev words cannot move far. They are close to having no calibration."""
CHANGED_WEIGHTS = 1.0, 0.3, 0.1
"""Of a changed clip against a dev clip, in the order in which they are tried."""
TOLERATED_LOSS = 0.01
"""The share of dev utterances that changed clips may make unsure, besides one odd clip."""
BINS = 10


class Example(NamedTuple):
    """A hypothesis whose reference is known."""

    words: Sequence[SpokenWord]
    tokens: int
    right: Sequence[bool]


class Calibration(Settings):
    """A logistic regression from a word's posterior, and its utterance's mean, to being right."""

    weights: tuple[float, float, float]
    dev_error: float
    """The expected calibration error (ECE) of dev words, in percent."""
    tuned_on: str

    @classmethod
    def of(cls, model: ModelDir) -> Self | None:
        return cls.read(_path(model)) if _path(model).exists() else None

    def store(self, model: ModelDir) -> None:
        write_json(_path(model), self.plain())

    @classmethod
    def fit(cls, dev: Sequence[Example], changed: Sequence[Example], tuned_on: str) -> Self:
        """Dev data has few errors and nothing unreadable, so `changed` clips supply both.

        They count for less if they would cast doubt on dev utterances that are right, as with a
        decoder that is sure of itself whatever it is shown.
        """
        weights = _regression(dev, [], 0)
        allowed = _withheld(dev, weights) + 1 + TOLERATED_LOSS * len(dev)
        trials = (_regression(dev, changed, weight) for weight in CHANGED_WEIGHTS)
        weights = next((w for w in trials if _withheld(dev, w) <= allowed), weights)
        chances = np.concatenate([_chances(e.words, e.tokens, weights) for e in dev])
        error = calibration_error(chances, np.concatenate([e.right for e in dev]))
        return cls(weights=tuple(weights.tolist()), dev_error=error, tuned_on=tuned_on)


def calibrated(
    words: Sequence[SpokenWord], tokens: int, calibration: Calibration | None
) -> tuple[list[SpokenWord], float]:
    """The words of `time_words` with their confidences, and the confidence of all together.

    With a calibration that is the share of them that is expected to be right. The estimate without
    one errs on the high side: a sentence reaches `MIN_CONFIDENCE` at a mean posterior of 0.2. Below
    that it holds for every model, as dev data says little about what is so unlike it.
    """
    if not words:
        return [], 0.0
    generous = math.sqrt(_pooled(token_posteriors(words, tokens), tokens))
    if not calibration:
        return list(words), generous
    chances = _chances(words, tokens, np.array(calibration.weights))
    rated = [w._replace(confidence=c) for w, c in zip(words, chances.tolist(), strict=True)]
    return rated, min(float(chances.mean()), generous if generous < MIN_CONFIDENCE else 1)


def token_posteriors(words: Sequence[SpokenWord], tokens: int) -> np.ndarray:
    """For each word. A word's own is a product over tokens, and so is lower with smaller units."""
    posteriors = np.array([word.confidence for word in words]) ** min(len(words) / tokens, 1)
    return posteriors.clip(FLOOR, 1 - FLOOR)


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """ECE: the mean gap, in percent, between confidence and accuracy in ten bins of confidence.

    >>> calibration_error(np.array([0.25, 0.25, 1, 1]), np.array([0, 1, 1, 1]))
    12.5
    """
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, confidences - right)).sum()) / len(right)


def checked_minimum(given: float | None, default: float = MIN_CONFIDENCE) -> float:
    if given is not None and not 0 <= given <= 1:
        raise UsageError(f"the minimum confidence is {given:g}; it must be from 0 to 1")
    return default if given is None else given


def _path(model: ModelDir) -> Path:
    return model.path / DECODING / "calibration.json"


def _pooled(posteriors: np.ndarray, tokens: int) -> float:
    """Their mean, with more asked of fewer than six tokens: one or two often match by chance."""
    return float(posteriors.mean() ** max(0.8 + 1.2 / tokens, 1))


def _features(words: Sequence[SpokenWord], tokens: int) -> np.ndarray:
    own = token_posteriors(words, tokens)
    both = np.column_stack([own, np.full(len(own), _pooled(own, tokens))])
    return np.column_stack([np.log(both / (1 - both)), np.ones(len(own))])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _chances(words: Sequence[SpokenWord], tokens: int, weights: np.ndarray) -> np.ndarray:
    return _sigmoid(_features(words, tokens) @ weights)


def _withheld(dev: Sequence[Example], weights: np.ndarray) -> int:
    """How many utterances would be unsure, though mostly right."""
    good = (e for e in dev if np.mean(e.right) > 0.5)
    return sum(int(_chances(e.words, e.tokens, weights).mean() < MIN_CONFIDENCE) for e in good)


def _regression(dev: Sequence[Example], changed: Sequence[Example], weight: float) -> np.ndarray:
    """With a unit Gaussian round `PRIOR`. Steps bound the curvature, so none overshoots."""
    examples = [*dev, *changed]
    features = np.concatenate([_features(e.words, e.tokens) for e in examples])
    right = np.concatenate([e.right for e in examples])
    counts = np.repeat([1] * len(dev) + [weight] * len(changed), [len(e.right) for e in examples])
    weighted = features.T * counts
    step, weights = np.linalg.inv(weighted @ features / 4 + np.eye(len(PRIOR))), PRIOR
    for _ in range(500):
        gradient = weighted @ (right - _sigmoid(features @ weights)) + PRIOR - weights
        weights = weights + step @ gradient
    return weights
