"""Random changes to training clips: their settings, and those to the picture and the words."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from lrkit.core.settings import Settings
from lrkit.features.noise import NoiseSettings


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
    drop_frames: float = Field(0.0, ge=0, le=0.5)
    double_frames: float = Field(0.0, ge=0, le=0.5)
    time_masks: float = Field(0.0, ge=0, le=25)
    """How many stretches a second are masked, in each sense."""
    time_mask_seconds: NonNegativeFloat = 0.4
    """The longest of them."""
    noise: NoiseSettings = NoiseSettings()
    modality_dropout: float = Field(0.0, ge=0, le=1)
    """The chance that an utterance with both senses keeps only one."""
    av_shift: NonNegativeInt = 0
    """The most frames by which the video is early or late against the sound."""


class TtaSettings(Settings):
    """Test-time augmentation: the clip is read together with randomly changed copies."""

    copies: int = Field(0, ge=0, le=100)
    mirror: float = Field(0.5, ge=0, le=1)
    shift: float = Field(0.04, ge=0, le=0.5)
    average: Literal["features", "logits"] = "logits"
    """The visual front end's features, or the logits of the heads and the decoder."""


def pad_clips(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """(batch, time, ...) floats, and the lengths. Pictures get their channels before their rows."""
    padded = torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True).float()
    lengths = torch.tensor([len(clip) for clip in clips])
    return padded.permute(0, 1, 4, 2, 3) if padded.ndim == 5 else padded, lengths


def draw_moves(video: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor | None:
    """(batch, 2, 3): a mirroring, shift, roll and zoom for each clip of a padded batch."""
    changes = settings.mirror or settings.shift or settings.rotate or settings.zoom
    if not changes or video.ndim == 3:  # stored or imported features are no pictures
        return None
    batch, _, _, height, width = video.shape
    zoom = np.exp(rng.uniform(-settings.zoom, settings.zoom, batch))
    angle = np.radians(rng.uniform(-settings.rotate, settings.rotate, batch))
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    side = np.where(rng.random(batch) < settings.mirror, -1, 1)
    across, down = 2 * rng.uniform(-settings.shift, settings.shift, (2, batch))
    aspect = width / height  # the sampling grid runs from -1 to 1 on both axes
    rows = [[side * cos, -sin / aspect, across], [side * sin * aspect, cos, down * aspect]]
    return torch.tensor(np.array(rows).transpose(2, 0, 1), dtype=torch.float32)


def moved(video: Tensor, moves: Tensor | None) -> Tensor:
    """All frames of a clip alike, on the video's device."""
    if moves is None:
        return video
    with torch.autocast(video.device.type, enabled=False):  # half precision misplaces the pixels
        size = [len(video), 1, *video.shape[3:]]
        grid = F.affine_grid(moves.to(video.device), size, align_corners=False)
        frames = F.grid_sample(
            video.flatten(1, 2), grid, padding_mode="border", align_corners=False
        )
    return frames.reshape(video.shape)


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
