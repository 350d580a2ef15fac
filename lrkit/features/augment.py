"""Data augmentation: its settings, and random changes to a clip in space and in time."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lrkit.data.directory import Utterance
from lrkit.features.settings import AugmentSettings
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE

KNOTS = 5


def pad_clips(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """(batch, time, ...) bytes or floats, and the lengths. Images get their channels first."""
    padded = torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
    padded = padded if padded.dtype == torch.uint8 else padded.float()
    lengths = torch.tensor([len(clip) for clip in clips])
    return padded.permute(0, 1, 4, 2, 3) if padded.ndim == 5 else padded, lengths


def draw_moves(video: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor | None:
    """A mirroring, shift, roll, zoom, stretch and warp for each clip of a padded batch.

    They are (batch, 2, `KNOTS`, `KNOTS`): the x and y, from -1 to 1, that each knot of a grid over
    the crop takes its pixel from.
    """
    kinds = "mirror", "shift", "rotate", "zoom", "stretch", "warp"
    if not any(getattr(settings, kind) for kind in kinds) or video.ndim == 3:  # stored features
        return None
    batch, _, _, height, width = video.shape

    def drawn(largest: float) -> np.ndarray:
        return rng.uniform(-largest, largest, (batch, 1, 1))

    turn = np.exp(drawn(settings.zoom) + 1j * np.radians(drawn(settings.rotate)))
    side = np.where(rng.random((batch, 1, 1)) < settings.mirror, -1, 1)
    shift = 2 * (drawn(settings.shift) + 1j * drawn(settings.shift))
    knots, aspect = np.linspace(-1, 1, KNOTS), width / height
    wide = np.exp(drawn(settings.stretch) / 2) if settings.stretch else 1
    places = turn * (side * knots * wide + 1j * knots[:, None] / (wide * aspect)) + shift
    if settings.warp:
        noise = rng.standard_normal((batch, KNOTS, KNOTS, 2)) @ [1, 1j]
        places += 2 * abs(drawn(settings.warp)) * noise
    return torch.tensor(np.stack([places.real, places.imag * aspect], 1), dtype=torch.float32)


def moved(video: Tensor, moves: Tensor | None) -> Tensor:
    """All frames of a clip alike, on the video's device."""
    if moves is None:
        return video
    down, across = (_spline(size, video.device) for size in video.shape[3:])
    with torch.autocast(video.device.type, enabled=False):  # half precision misplaces the pixels
        grid = (down @ moves.to(video.device) @ across.T).movedim(1, 3)
        frames = F.grid_sample(
            video.flatten(1, 2).float(), grid, padding_mode="border", align_corners=False
        )
    return frames.reshape(video.shape)


@cache
def _spline(pixels: int, device: torch.device) -> Tensor:
    """(pixels, `KNOTS`): the weights of the polynomial through the knots, which keeps lines."""
    middles, knots = (2 * np.arange(pixels) + 1) / pixels - 1, np.linspace(-1, 1, KNOTS)
    weights = np.vander(middles, KNOTS) @ np.linalg.inv(np.vander(knots))
    with torch.inference_mode(False):  # training uses it too
        return torch.from_numpy(weights).float().to(device, non_blocking=True)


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
        drawn = random_excerpts(np.array([start]), np.array([end]), at_least, speed, rng)
        return cls(*(column.item() for column in drawn))

    @property
    def times(self) -> np.ndarray:
        return self.start + self.step * np.arange(self.length, dtype=float)


def random_excerpts(
    starts: np.ndarray,
    ends: np.ndarray,
    at_least: np.ndarray | int,
    speed: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Excerpt`s from `starts` to before `ends`, of `at_least` so many steps."""
    if not speed:
        starts, ends = starts.round(), ends.round()
    spans = np.maximum(ends - starts, 1)
    lengths = (spans / np.exp(rng.uniform(-speed, speed, len(spans)))).round().astype(np.int64)
    lengths = np.maximum(lengths, np.maximum(at_least, 1))
    return starts, spans / lengths, lengths


def sample(sequence: np.ndarray, times: np.ndarray) -> Tensor:
    """Interpolate (time, ...) values, as floats. Past either end, its frame repeats."""
    inside = torch.from_numpy(times.clip(0, len(sequence) - 1))
    values, before = torch.from_numpy(sequence), inside.long()
    weights = (inside - before).float().reshape(-1, *[1] * (sequence.ndim - 1))
    return values[before].float().lerp_(values[inside.ceil().long()].float(), weights)


def sample_video(features: FeatureSet, utterance: Utterance, times: np.ndarray) -> Tensor:
    """`sample` of an utterance's crops, of which only those that are needed are read.

    They stay bytes, which are a quarter as much to send to a GPU.
    """
    inside = times.clip(0, features.frames(utterance) - 1)
    first, last = math.floor(inside.min()), math.ceil(inside.max())
    frames = features.video(utterance, slice(first, last + 1))
    if frames.dtype != np.uint8:  # imported features
        return sample(frames, inside - first)
    if not (inside % 1).any():
        return torch.from_numpy(frames[inside.astype(int) - first])
    return sample(frames, inside - first).round_().byte()


def sample_audio(audio: np.ndarray, times: np.ndarray) -> Tensor:
    """A frame's worth of (time, samples) from each time on, so that the pitch stays."""
    size = audio.shape[1]
    starts = (times.clip(0, len(audio) - 1) * size).round().astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(audio.ravel(), size)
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
    mean, longest = clip.float().mean(0), round(settings.time_mask_seconds * FRAME_RATE)
    mean = mean if clip.is_floating_point() else mean.round()
    # Rounded at random, so that a single word is masked no more of its time than a sentence.
    for _ in range(int(settings.time_masks * len(clip) / FRAME_RATE + rng.random())):
        length = rng.integers(min(longest, len(clip) - 1) + 1)
        start = rng.integers(len(clip) - length + 1)
        clip[start : start + length] = mean
    return clip
