"""Random changes to training clips: in time, by choosing an excerpt, and in the picture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from lrkit.core.settings import Settings


class AugmentSettings(Settings):
    mirror: float = Field(0.5, ge=0, le=1)
    """The chance of a left-right mirroring."""
    shift: float = Field(0.0, ge=0, le=0.5)
    """The largest shift, as a share of the crop's width."""
    rotate: float = Field(0.0, ge=0, le=45)
    """The largest roll, in degrees."""
    zoom: float = Field(0.0, ge=0, le=0.5)
    speed: float = Field(0.0, ge=0, le=0.5)
    trim: float = Field(0.0, ge=0, le=1)
    """The chance that the silence round the words is cut short."""
    trim_margin: NonNegativeFloat = 0.4
    """The most seconds of it that then stay on each side."""
    swap_words: float = Field(0.8, ge=0, le=1)
    """The chance that, at a word boundary, an utterance goes on with another's words."""
    swapped_copies: NonNegativeInt = 0
    """How many such recombinations of each batch are added to it, after the front end."""


class Excerpt(NamedTuple):
    """Frames of a clip, taken at a steady speed. They may fall between the stored frames."""

    start: float
    step: float
    length: int

    @classmethod
    def whole(cls, frames: int) -> "Excerpt":
        return cls(0.0, 1.0, frames)

    @classmethod
    def random(
        cls, start: float, end: float, at_least: int, speed: float, rng: np.random.Generator
    ) -> "Excerpt":
        """The frames from `start` to before `end`, in no fewer than `at_least` steps."""
        span = max(end - start, 1)
        length = max(at_least, round(span / math.exp(rng.uniform(-speed, speed))), 1)
        return cls(start, span / length, length)

    @property
    def times(self) -> np.ndarray:
        return self.start + self.step * np.arange(self.length)

    def sample(self, sequence: np.ndarray) -> Tensor:
        """Interpolate (time, ...) values at the excerpt's times, as floats."""
        times = torch.from_numpy(self.times.clip(0, len(sequence) - 1))
        values, before = torch.from_numpy(sequence), times.long()
        weights = (times - before).float().reshape(-1, *[1] * (sequence.ndim - 1))
        return values[before].float().lerp_(values[times.ceil().long()].float(), weights)


def pad_clips(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """(time, height, width, channels) clips to (batch, time, channels, height, width), lengths."""
    padded = torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
    return padded.permute(0, 1, 4, 2, 3).float(), torch.tensor([len(clip) for clip in clips])


def jitter(video: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor:
    """Mirror, shift, roll and zoom each clip of a padded batch, all its frames alike."""
    batch, _, _, height, width = video.shape
    zoom = np.exp(rng.uniform(-settings.zoom, settings.zoom, batch))
    angle = np.radians(rng.uniform(-settings.rotate, settings.rotate, batch))
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    side = np.where(rng.random(batch) < settings.mirror, -1, 1)
    across, down = 2 * rng.uniform(-settings.shift, settings.shift, (2, batch))
    aspect = width / height  # the sampling grid runs from -1 to 1 on both axes
    rows = [[side * cos, -sin / aspect, across], [side * sin * aspect, cos, down * aspect]]
    matrices = torch.tensor(np.array(rows).transpose(2, 0, 1), dtype=torch.float32)
    grid = F.affine_grid(matrices, [batch, 1, height, width], align_corners=False)
    moved = F.grid_sample(video.flatten(1, 2), grid, padding_mode="border", align_corners=False)
    return moved.reshape(video.shape)


def swap_words(
    counts: Sequence[int], chance: float, rng: np.random.Generator
) -> list[list[tuple[int, int]]]:
    """New sentences from utterances of `counts` words, as lists of (utterance, word).

    Every word is used once, and keeps its place in the sentence.
    """
    sentences: list[list[tuple[int, int]]] = [[] for _ in counts]
    sources = np.arange(len(counts))
    for word in range(max(counts)):
        running = np.flatnonzero(np.array(counts)[sources] > word)
        swapped = running[rng.random(len(running)) < chance]
        sources[swapped] = sources[rng.permutation(swapped)]
        for row in running:
            sentences[row].append((int(sources[row]), word))
    return [sentence for sentence in sentences if sentence]
