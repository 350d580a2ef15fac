"""Audio front ends without weights: four spectra, 10 ms apart, to a video frame."""

import torch
from torch import Tensor

from lrkit.features.spectra import CEPSTRA, MAGNITUDES, magnitudes, mfcc
from lrkit.models.frontends.base import Frontend, standardise_rows
from lrkit.models.frontends.settings import SPECTRA, SpectralSettings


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
