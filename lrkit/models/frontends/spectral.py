"""Audio front ends without weights: four spectra, 10 ms apart, to a video frame."""

from typing import Literal

import torch
from torch import Tensor

from lrkit.core.settings import Settings
from lrkit.features.spectra import CEPSTRA, HOP, MAGNITUDES, magnitudes, mfcc
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.models.frontends.base import Frontend, standardise_rows

SPECTRA = SAMPLES_PER_FRAME // HOP


class SpectralSettings(Settings):
    kind: Literal["spectral"] = "spectral"
    features: Literal["magnitudes", "mfcc"] = "magnitudes"
    stacked: bool = True
    """Give the encoder a frame's four spectra as one step, and not as four."""

    @property
    def steps(self) -> int:
        return 1 if self.stacked else SPECTRA

    def build(self, width: int) -> Frontend:
        return Spectral(self)


class Spectral(Frontend):
    def __init__(self, settings: SpectralSettings):
        super().__init__()
        self._cepstral = settings.features == "mfcc"
        self.outputs = SPECTRA * (CEPSTRA if self._cepstral else MAGNITUDES)
        self.steps = settings.steps

    def forward(self, audio: Tensor, mask: Tensor) -> Tensor:
        """`audio` is (batch, time, `SAMPLES_PER_FRAME`)."""
        with torch.autocast(audio.device.type, enabled=False):
            waveform = standardise_rows(audio, mask, (1, 2)).flatten(1)
            spectra = mfcc(waveform) if self._cepstral else magnitudes(waveform).log1p()
            standard = standardise_rows(spectra, mask.repeat_interleave(SPECTRA, 1), (1,))
        return standard.reshape(*mask.shape, -1)
