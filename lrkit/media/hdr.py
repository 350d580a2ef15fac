"""HDR pictures (ITU-R BT.2100) brought to the ordinary range, in which models are trained."""

from functools import cache

import cv2
import numpy as np

WHITE_NITS, HLG_PEAK_NITS, GAMMA = 203, 1000, 2.4
KNEE = 0.8
"""Light up to this share of white is kept as it is. Brighter light is squeezed into the rest."""
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def to_standard_range(pixels: np.ndarray, hlg: bool) -> np.ndarray:
    """For grey or RGB pixels of 8 bits, whose curve is HLG or else PQ."""
    if pixels.ndim == 2:
        return cv2.LUT(pixels, _grey_levels(hlg))
    return _encoded(cv2.transform(cv2.LUT(pixels, _light(hlg)), BT2020_TO_BT709))


@cache
def _grey_levels(hlg: bool) -> np.ndarray:
    return _encoded(_light(hlg))


def _encoded(light: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(cv2.pow(light.clip(0, 1), 1 / GAMMA), alpha=255)


@cache
def _light(hlg: bool) -> np.ndarray:
    """For each of 256 levels, the light on an ordinary screen, whose white is 1."""
    signal = np.linspace(0, 1, 256)
    if hlg:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = HLG_PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    else:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        nits = 10_000 * ratio ** (8192 / 1305)
    light = nits / WHITE_NITS
    excess = np.maximum(light - KNEE, 0)
    return (light - excess + (1 - KNEE) * excess / (1 - KNEE + excess)).astype(np.float32)
