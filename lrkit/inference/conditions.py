"""Testing under other conditions: with one sense only, in noise, or with the video out of step."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from lrkit.core.errors import UsageError
from lrkit.core.fingerprint import fingerprint
from lrkit.core.settings import Settings
from lrkit.data.directory import Utterance
from lrkit.features.noise import Decibels, Noise, NoiseKind
from lrkit.features.senses import SENSES, Clip, Modality
from lrkit.features.store import FeatureSet


class Conditions(Settings):
    modality: Modality | None = None
    """What the model is given. By default, all that it was trained on."""
    noise: NoiseKind | None = None
    snr: Decibels | None = None
    av_shift: int = Field(0, ge=-250, le=250)
    """How many frames late the video is."""
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _noise_has_a_level(self) -> Self:
        if (self.noise is None) != (self.snr is None):
            raise ValueError("--noise and --snr go together")
        return self

    @property
    def suffix(self) -> str:
        """For the name of a decoding, as in `_audio_babble-5dB`."""
        parts = [
            self.modality,
            self.noise and f"{self.noise}{self.snr:g}dB",
            self.av_shift and f"shift{self.av_shift}",
        ]
        return "".join(f"_{part}" for part in parts if part)

    def modality_for(self, trained: Modality) -> Modality:
        modality = self.modality or trained
        if not set(SENSES[modality]) <= set(SENSES[trained]):
            raise UsageError(f"--modality {modality}: the model was trained on {trained} alone")
        if self.noise and modality == "video":
            raise UsageError("--noise changes nothing for a model that is given only video")
        if self.av_shift and modality != "av":
            raise UsageError("--av-shift needs a model that is given both video and audio")
        return modality

    def clips(
        self, features: FeatureSet, utterances: Iterable[Utterance]
    ) -> Iterator[tuple[str, Clip]]:
        """By id. An utterance's noise depends on its id and its set, not on the model."""
        noise = Noise(features)
        for utterance in utterances:
            clip = features.clip(utterance)
            if self.noise and self.snr is not None and "audio" in clip:
                rng = np.random.default_rng(int(fingerprint(self.seed, utterance.id), 16))
                clip["audio"] = noise.add(clip["audio"], utterance.id, self.noise, self.snr, rng)
            if self.av_shift and len(clip) > 1:
                times = np.arange(len(clip["video"])) - self.av_shift
                clip["video"] = clip["video"].take(times, 0, mode="clip")
            yield utterance.id, clip


AS_RECORDED = Conditions()
