"""Whether a keyword spotter has seen anything like a clip. Its scores do not tell: on a face unlike
its training data's, they are as high as ever."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from lrkit.decoding.confidence import MIN_CONFIDENCE
from lrkit.experiment.model_dir import DECODING, ModelDir
from lrkit.experiment.weights import read_tensors, write_tensors

LIMIT = 2.5
"""Times the distance of the median dev clip. For a spotter of one GRID talker, that talker stays
below it however filmed, and free speech from other faces is above."""
SHRINKAGE = 0.01


class Familiarity(NamedTuple):
    """The Mahalanobis distance of the front end's features from those of dev clips."""

    mean: np.ndarray
    whitening: np.ndarray
    """Scaled so that a distance of 1 is the limit."""

    @classmethod
    def of(cls, model: ModelDir) -> Self | None:
        if not (path := path_in(model)).exists():
            return None
        tensors = read_tensors(path)[0]
        return cls(*(tensors[name].numpy() for name in cls._fields))

    def store(self, model: ModelDir) -> None:
        write_tensors(path_in(model), {k: torch.tensor(v) for k, v in self._asdict().items()})

    @classmethod
    def fit(cls, clips: Sequence[np.ndarray]) -> Self:
        """From (time, features) of each. Every other clip is kept apart, to set the limit."""
        frames = np.concatenate(clips[::2], dtype=float)
        mean = frames.mean(0)
        variances, axes = np.linalg.eigh((frames - mean).T @ (frames - mean) / len(frames))
        fitted = cls(mean, axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-12))
        distances = list(map(fitted.distance, clips[1::2]))
        limit = max(LIMIT * np.median(distances), 1.05 * np.quantile(distances, 0.99), 1e-12)
        return cls(mean, np.ascontiguousarray(fitted.whitening / np.sqrt(limit)))

    def distance(self, features: np.ndarray) -> float:
        """Squared, of the median frame."""
        return float(np.median(np.square((features - self.mean) @ self.whitening).sum(1)))

    def confidence(self, features: np.ndarray) -> float:
        return MIN_CONFIDENCE ** self.distance(features)


def path_in(model: ModelDir) -> Path:
    return model.path / DECODING / "familiarity.safetensors"
