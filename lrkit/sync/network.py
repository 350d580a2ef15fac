"""Two-stream sync networks (Chung and Zisserman, 2016), on lip landmarks or on mouth crops.

Each stream gives a vector of length 1 for every frame.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.experiment.settings import SyncNetworkSettings
from lrkit.features.augment import pad_clips
from lrkit.features.spectra import CEPSTRA, HOP, mfcc
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.faces import LIP_SHAPE_SIZE
from lrkit.models.frontends.base import Frontend, standardise_rows
from lrkit.sync import lips

LEVEL = 0.1


class LandmarkSyncNetwork(nn.Module):
    """It takes the features that `lips` makes."""

    SCALE, MARGIN = 8.0, lips.REACH
    """What turns a cosine into a logit in training, and the frames at each end of a clip that are
    not learned from: they see the padding, by which they could be matched."""

    def __init__(self, settings: SyncNetworkSettings):
        super().__init__()
        sizes = [settings.width] * (lips.LAYERS - 1) + [settings.vector]
        self.video, self.audio = (
            nn.ModuleList(nn.Conv1d(*pair, lips.KERNEL) for pair in pairwise([inputs, *sizes]))
            for inputs in (LIP_SHAPE_SIZE, lips.AUDIO_SIZE)
        )
        self.dropout = nn.Dropout(settings.dropout)

    def encode_video(self, video: Tensor, mask: Tensor) -> Tensor:
        return self._embed(video, self.video)

    def encode_audio(self, audio: Tensor, mask: Tensor) -> Tensor:
        return self._embed(audio, self.audio)

    def _embed(self, frames: Tensor, stream: nn.ModuleList) -> Tensor:
        layers = [(layer.weight, layer.bias) for layer in stream]
        return lips.embed(F.pad(frames, (0, 0, lips.REACH, lips.REACH)), layers, self.dropout)


class PixelSyncNetwork(nn.Module):
    """Five frames of a mouth against 0.2 s of MFCCs."""

    SCALE, MARGIN = 12.0, 0

    def __init__(self, settings: SyncNetworkSettings, frontend: Frontend):
        super().__init__()
        self.frontend = frontend
        # The front end sees three frames, so both streams reach two to either side.
        self.video = _Stream(frontend.outputs, 1, settings)
        self.audio = _Stream(CEPSTRA * SAMPLES_PER_FRAME // HOP, 2, settings)

    def encode_video(self, video: Tensor, mask: Tensor) -> Tensor:
        """(batch, time, channels, height, width) to (batch, time, vector)."""
        return self.video(self.frontend(video, mask), mask)

    def encode_audio(self, audio: Tensor, mask: Tensor) -> Tensor:
        """(batch, time, samples), at any level, to (batch, time, vector)."""
        with torch.autocast(audio.device.type, enabled=False):
            power = audio.square().mean(2).sum(1) / mask.sum(1)
            cepstra = mfcc(audio.flatten(1) * (LEVEL / (power.sqrt() + 1e-3))[:, None])
            frames = standardise_rows(cepstra.reshape(*mask.shape, -1), mask, (1, 2))
        means = frames.sum(1, keepdim=True) / mask.sum(1)[:, None, None]
        return self.audio(frames - means, mask)


class _Stream(nn.Module):
    def __init__(self, inputs: int, layers: int, settings: SyncNetworkSettings):
        super().__init__()
        width = settings.width
        sizes = [inputs] + [width] * (layers - 1)
        self.convolutions = nn.ModuleList(nn.Conv1d(size, width, 3, padding=1) for size in sizes)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in sizes)
        self.head = nn.Sequential(
            nn.Dropout(settings.dropout),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, settings.vector),
        )

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            frames = norm(convolution((frames * mask[..., None]).mT).mT).relu()
        return F.normalize(self.head(frames), dim=-1)


type SyncNetwork = LandmarkSyncNetwork | PixelSyncNetwork


class SyncEnsemble(nn.Module):
    def __init__(self, members: Iterable[SyncNetwork]):
        super().__init__()
        self.members = nn.ModuleList(members)

    def member(self, number: int) -> SyncNetwork:
        return cast(SyncNetwork, self.members[number])

    @torch.inference_mode()
    def encode_clip(self, stream: Literal["video", "audio"], clip: np.ndarray) -> list[np.ndarray]:
        """Each member's (time, vector)."""
        batch = pad_clips([torch.tensor(clip)])[0].to(next(self.parameters()).device)
        mask = batch.new_ones(batch.shape[:2], dtype=torch.bool)
        members = map(self.member, range(len(self.members)))
        encoders = (m.encode_video if stream == "video" else m.encode_audio for m in members)
        return [encode(batch, mask)[0].cpu().numpy() for encode in encoders]
