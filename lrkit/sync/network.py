"""SyncNet (Chung and Zisserman, 2016): five frames of a mouth against 0.2 s of MFCCs."""

from collections.abc import Iterable
from typing import cast

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from lrkit.core.settings import Settings
from lrkit.features.spectra import CEPSTRA, HOP, mfcc
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.models.frontends.base import Frontend, standardise_rows

SCALE = 12.0
"""Turns a cosine into a logit."""
LEVEL = 0.1


class SyncNetworkSettings(Settings):
    width: PositiveInt = 128
    vector: PositiveInt = 64
    dropout: float = Field(0.1, ge=0, lt=1)


class SyncNetwork(nn.Module):
    """Each stream gives a vector for every frame. The product of two is their logit of fitting."""

    def __init__(self, settings: SyncNetworkSettings, frontend: Frontend):
        super().__init__()
        self.frontend = frontend
        # The front end sees three frames, so both streams reach two to either side.
        self.video = _Stream(frontend.outputs, 1, settings)
        self.audio = _Stream(CEPSTRA * SAMPLES_PER_FRAME // HOP, 2, settings)

    def watch(self, video: Tensor, mask: Tensor) -> Tensor:
        """(batch, time, channels, height, width) to (batch, time, vector)."""
        return SCALE * self.video(self.frontend(video, mask), mask)

    def listen(self, audio: Tensor, mask: Tensor) -> Tensor:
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


class SyncEnsemble(nn.Module):
    def __init__(self, members: Iterable[SyncNetwork]):
        super().__init__()
        self.members = nn.ModuleList(members)

    def member(self, number: int) -> SyncNetwork:
        return cast(SyncNetwork, self.members[number])
