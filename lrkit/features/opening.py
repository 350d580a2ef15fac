"""A sign of sync that needs no training: the audio grows louder as the mouth opens."""

import numpy as np
import torch

from lrkit.features.spectra import log_bands

FORMANTS = slice(4, 30)
"""The mel bands from about 250 to 3,700 Hz."""
QUIET = 0.02
"""Changes below this share of the mean power count for little."""


def opening(crops: np.ndarray) -> np.ndarray:
    """How fast the lower lip and jaw move away from the upper lip on each frame, standardised."""
    frames = crops.mean(3, dtype=np.float32)
    _, height, width = frames.shape
    frames = (frames - frames.mean((1, 2), keepdims=True))[:, :, width // 5 : -width // 5]
    change = np.diff(frames, axis=0, prepend=frames[:1])
    slope = np.gradient(frames - change / 2, axis=1)

    def falling(top: float, bottom: float) -> np.ndarray:
        rows = np.s_[:, round(top * height) : round(bottom * height)]
        return -(change * slope)[rows].sum((1, 2)) / (np.square(slope[rows]).sum((1, 2)) + 1)

    # A jolt of the head must not outweigh the speech.
    return _standard(np.tanh(_standard(falling(0.45, 1) - falling(0.1, 0.4))))


def swelling(audio: np.ndarray) -> np.ndarray:
    """How fast (frames, samples) of audio grow louder, standardised."""
    waveform = torch.from_numpy(0.1 * _standard(audio.ravel().astype(np.float32)))
    bands = log_bands(waveform, "constant")[:, FORMANTS]
    power = bands.exp().reshape(len(audio), -1).mean(1).numpy()
    loudness = np.log(power + QUIET * power.mean())
    return _standard(np.diff(loudness, prepend=loudness[0]))


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-6)
