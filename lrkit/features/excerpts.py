"""Changes to a clip in time: which frames are taken, dropped, doubled and masked."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lrkit.data.directory import Utterance
from lrkit.features.augment import AugmentSettings
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE


class Excerpt(NamedTuple):
    """Frames of a clip, taken at a steady speed. They may fall between the stored frames."""

    start: float
    step: float
    length: int

    @classmethod
    def whole(cls, frames: int) -> Excerpt:
        return cls(0.0, 1.0, frames)

    @classmethod
    def random(
        cls, start: float, end: float, at_least: int, speed: float, rng: np.random.Generator
    ) -> Excerpt:
        """The frames from `start` to before `end`, in no fewer than `at_least` steps."""
        if not speed:
            start, end = round(start), round(end)
        span = max(end - start, 1)
        change = 2 * speed * rng.random() - speed  # `uniform` takes five times as long
        length = max(at_least, round(span / math.exp(change)), 1)
        return cls(start, span / length, length)

    @property
    def times(self) -> np.ndarray:
        return self.start + self.step * np.arange(self.length, dtype=float)


def sample(sequence: np.ndarray, times: np.ndarray) -> Tensor:
    """Interpolate (time, ...) values, as floats. Past either end, its frame repeats."""
    inside = torch.from_numpy(times.clip(0, len(sequence) - 1))
    values, before = torch.from_numpy(sequence), inside.long()
    weights = (inside - before).float().reshape(-1, *[1] * (sequence.ndim - 1))
    return values[before].float().lerp_(values[inside.ceil().long()].float(), weights)


def sample_video(features: FeatureSet, utterance: Utterance, times: np.ndarray) -> Tensor:
    """`sample` of an utterance's crops, of which only those that are needed are read."""
    inside = times.clip(0, features.frames(utterance) - 1)
    first, last = math.floor(inside.min()), math.ceil(inside.max())
    return sample(features.video(utterance, slice(first, last + 1)), inside - first)


def sample_sound(sound: np.ndarray, times: np.ndarray) -> Tensor:
    """A frame's worth of (time, samples) from each time on, so that the pitch stays."""
    size = sound.shape[1]
    starts = (times.clip(0, len(sound) - 1) * size).round().astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(sound.ravel(), size)
    return torch.from_numpy(windows[starts]).float()


def drop_and_double(
    times: np.ndarray, at_least: int, settings: AugmentSettings, rng: np.random.Generator
) -> np.ndarray:
    if not (settings.drop_frames or settings.double_frames):
        return times
    draws = rng.random(len(times))
    changed = times.repeat(
        1 - (draws < settings.drop_frames) + (1 - draws < settings.double_frames)
    )
    return changed if len(changed) >= at_least else times


def mask_time(clip: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor:
    """Replace random stretches of (time, ...) by its mean over time, in place."""
    if not settings.time_masks:
        return clip
    mean, longest = clip.mean(0), round(settings.time_mask_seconds * FRAME_RATE)
    # Rounded at random, so that a single word is masked no more of its time than a sentence.
    for _ in range(int(settings.time_masks * len(clip) / FRAME_RATE + rng.random())):
        length = rng.integers(min(longest, len(clip) - 1) + 1)
        start = rng.integers(len(clip) - length + 1)
        clip[start : start + length] = mean
    return clip
