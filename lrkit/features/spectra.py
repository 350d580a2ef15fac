"""Log-mel spectra at the video's frame rate."""

from functools import cache

import numpy as np
import torch

from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME

BANDS, WINDOW, HOP, FFT = 40, 400, 160, 512
SPECTRA_PER_FRAME = 2
SPECTRUM_SIZE = BANDS * SPECTRA_PER_FRAME


def log_mel(sound: np.ndarray) -> np.ndarray:
    """(frames, `SPECTRUM_SIZE`) for int16 sound, standardised over the clip."""
    waveform = torch.from_numpy(sound.astype(np.float32) / 32768)
    spectra = torch.stft(waveform, FFT, HOP, WINDOW, torch.hann_window(WINDOW), return_complex=True)
    power = spectra[:, : len(sound) // HOP].abs().square()
    bands = torch.log(_mel_filters() @ power + 1e-4).T
    bands = (bands - bands.mean(0)) / bands.std().clamp(min=1e-3)
    frames = len(sound) // SAMPLES_PER_FRAME
    return bands.reshape(frames, SPECTRA_PER_FRAME, -1, BANDS).mean(2).flatten(1).numpy()


@cache
def _mel_filters() -> torch.Tensor:
    """(bands, frequencies) triangles, evenly spaced on the mel scale."""
    nyquist = SAMPLE_RATE / 2
    corners = 700 * np.expm1(np.linspace(0, np.log1p(nyquist / 700), BANDS + 2))
    frequencies = np.linspace(0, nyquist, FFT // 2 + 1)
    filters = [np.interp(frequencies, corners[n : n + 3], [0, 1, 0]) for n in range(BANDS)]
    return torch.tensor(np.array(filters), dtype=torch.float32)
