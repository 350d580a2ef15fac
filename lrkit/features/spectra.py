"""Spectra of 16 kHz audio, one every 10 ms."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME

BANDS, WINDOW, HOP, FFT = 40, 400, 160, 512
SPECTRA_PER_FRAME = 2
SPECTRUM_SIZE = BANDS * SPECTRA_PER_FRAME
CEPSTRA = 13
LONG_WINDOW = 640
MAGNITUDES = LONG_WINDOW // 2 + 1


@torch.autocast("cpu", enabled=False)
def log_mel(audio: np.ndarray) -> np.ndarray:
    """The dense target: (frames, `SPECTRUM_SIZE`) for int16 audio, standardised over the clip."""
    bands = log_bands(torch.from_numpy(audio.astype(np.float32) / 32768), "reflect")
    bands = (bands - bands.mean(0)) / bands.std().clamp(min=1e-3)
    frames = len(audio) // SAMPLES_PER_FRAME
    return bands.reshape(frames, SPECTRA_PER_FRAME, -1, BANDS).mean(2).flatten(1).numpy()


def magnitudes(waveform: Tensor) -> Tensor:
    """(batch, samples) to (batch, spectra, `MAGNITUDES`), with windows of 40 ms."""
    return _magnitudes(waveform, LONG_WINDOW, LONG_WINDOW, "constant").transpose(-1, -2)


def mfcc(waveform: Tensor) -> Tensor:
    """(batch, samples) to (batch, spectra, `CEPSTRA`), with windows of 25 ms."""
    cosines = torch.cos(
        torch.outer(torch.arange(BANDS) + 0.5, torch.arange(CEPSTRA) * np.pi / BANDS)
    )
    return log_bands(waveform, "constant") @ cosines.to(waveform, non_blocking=True)


def _magnitudes(waveform: Tensor, size: int, window: int, ends: str) -> Tensor:
    """With `constant` ends, a batch's padding changes nothing."""
    if torch.compiler.is_exporting():  # ONNX has no complex numbers
        waves = torch.from_numpy(_windowed_waves(size, window))
        padded = F.pad(waveform[:, None], (size // 2, size // 2 - 1), ends)
        real, imaginary = F.conv1d(padded, waves, stride=HOP).square().split(size // 2 + 1, 1)
        return (real + imaginary).sqrt()
    taper = torch.hann_window(window, device=waveform.device)
    spectra = torch.stft(waveform, size, HOP, window, taper, pad_mode=ends, return_complex=True)
    return spectra[..., : waveform.shape[-1] // HOP].abs()


def _windowed_waves(size: int, window: int) -> np.ndarray:
    """(2 frequencies, 1, size): the Fourier transform's cosines and sines, as filters."""
    taper = np.pad(np.hanning(window + 1)[:-1], (size - window) // 2)
    waves = np.fft.rfft(np.diag(taper)).T[:, None]
    return np.concatenate([waves.real, waves.imag]).astype(np.float32)


def log_bands(waveform: Tensor, ends: str) -> Tensor:
    power = _magnitudes(waveform, FFT, WINDOW, ends).square()
    filters = torch.from_numpy(_mel_filters()).to(power, non_blocking=True)
    return torch.log(filters @ power + 1e-4).transpose(-1, -2)


@cache
def _mel_filters() -> np.ndarray:
    """(bands, frequencies) triangles, evenly spaced on the mel scale."""
    nyquist = SAMPLE_RATE / 2
    corners = 700 * np.expm1(np.linspace(0, np.log1p(nyquist / 700), BANDS + 2))
    frequencies = np.linspace(0, nyquist, FFT // 2 + 1)
    return np.array([np.interp(frequencies, corners[n : n + 3], [0, 1, 0]) for n in range(BANDS)])
