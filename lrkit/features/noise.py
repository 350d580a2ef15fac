"""White noise and babble, added at a set signal-to-noise ratio."""

from functools import cached_property

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.features.settings import NoiseKind
from lrkit.features.store import FeatureSet

BABBLERS = 20
BABBLE_POOL = 400
"""Babble is drawn from this many utterances, spread evenly over the set and kept in memory."""


class Noise:
    """Makes noise for the utterances of a set. Babble is a mix of its other utterances."""

    def __init__(self, features: FeatureSet):
        self._features = features

    def add(
        self, audio: np.ndarray, name: str, kind: NoiseKind, snr: float, rng: np.random.Generator
    ) -> np.ndarray:
        """`snr` compares the power of all of `audio`, pauses included, with that of the noise."""
        if kind == "white":
            noise = rng.standard_normal(audio.size, np.float32)
        else:
            noise = self._babble(audio.size, name, rng)
        gain = _level(audio) / _level(noise) * 10 ** (-snr / 20)
        return audio + gain * noise.reshape(audio.shape)

    def _babble(self, samples: int, name: str, rng: np.random.Generator) -> np.ndarray:
        others = [voice for other, voice in self._pool.items() if other != name]
        if not others:
            raise LrkitError(f"{self._features.directory}: babble needs two utterances with audio")
        babble = np.zeros(samples, np.float32)
        for number in rng.choice(len(others), BABBLERS, replace=len(others) < BABBLERS):
            voice = others[number]
            # From a random point, or all voices would pause at once.
            babble += np.resize(np.roll(voice, rng.integers(len(voice))), samples)
        return babble

    @cached_property
    def _pool(self) -> dict[str, np.ndarray]:
        features = self._features
        with_audio = features.having("audio")
        voices = {
            u.id: features.audio(u) for u in with_audio[:: -(-len(with_audio) // BABBLE_POOL)]
        }
        return {name: voice.astype(np.float32) / _level(voice) for name, voice in voices.items()}


def _level(audio: np.ndarray) -> float:
    return max(float(np.sqrt(np.square(audio, dtype=np.float64).mean())), 1e-9)
