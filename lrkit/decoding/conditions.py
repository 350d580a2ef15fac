"""The held-out data that a model is tested on, and the conditions of a test."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.core.settings import Settings
from lrkit.data.directory import Utterance
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.copies import find_described
from lrkit.features.modality import MODALITIES, Clip, ModalitySetting
from lrkit.features.noise import Noise
from lrkit.features.settings import Decibels, NoiseKind
from lrkit.features.store import FeatureSet
from lrkit.media.distortions import DistortionName

TOLERATED_SHARE = 0.005
"""Of clips that were trained on. Published splits of broadcast video can repeat a few."""


class Conditions(Settings):
    modality: ModalitySetting | None = None
    """What the model is given. By default, all that it was trained on."""
    noise: NoiseKind | None = None
    snr: Decibels | None = None
    av_shift: int = Field(0, ge=-250, le=250)
    """How many frames late the video is."""
    distort: DistortionName | None = None
    """What is done to the video before the face is tracked."""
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
            self.distort,
        ]
        return "".join(f"_{part}" for part in parts if part)

    def modality_for(self, trained: ModalitySetting) -> ModalitySetting:
        modality = self.modality or trained
        if not set(MODALITIES[modality]) <= set(MODALITIES[trained]):
            raise UsageError(f"--modality {modality}: the model was trained on {trained} alone")
        if self.noise and modality == "video":
            raise UsageError("--noise changes nothing for a model that is given only video")
        if self.distort and modality == "audio":
            raise UsageError("--distort changes nothing for a model that is given only audio")
        if self.av_shift and modality != "av":
            raise UsageError("--av-shift needs a model that is given both video and audio")
        return modality

    def clips(
        self, features: FeatureSet, utterances: Iterable[Utterance]
    ) -> Iterator[tuple[str, Clip]]:
        """By id. An utterance's noise depends on its id and its set, not on the model.

        One whose mouth is lost by the distortion is left out.
        """
        noise = Noise(features)
        for utterance in utterances:
            clip = features.clip(utterance)
            rng = np.random.default_rng(int(fingerprint(self.seed, utterance.id), 16))
            if self.noise and self.snr is not None and "audio" in clip:
                clip["audio"] = noise.add(clip["audio"], utterance.id, self.noise, self.snr, rng)
            if self.distort and "video" in clip:
                from lrkit.features.distorted import distorted_crops

                if (crops := distorted_crops(features, utterance, self.distort, rng)) is None:
                    continue
                clip["video"] = crops
            if self.av_shift and len(clip) > 1:
                times = np.arange(len(clip["video"])) - self.av_shift
                clip["video"] = clip["video"].take(times, 0, mode="clip")
            yield utterance.id, clip


AS_RECORDED = Conditions()


def features_for(model: ModelDir, directory: Path, modality: ModalitySetting) -> FeatureSet:
    features = FeatureSet(directory, model.config.crop, modality)
    columns = getattr(model.config.model.frontend, "columns", None)
    if features.columns not in (None, columns):
        raise LrkitError(
            f"{features.directory}: expected features of {columns} columns a frame, as "
            f"{model.path} was trained on; found {features.columns}"
        )
    return features


def held_out_data(
    model: ModelDir, given: Path | None, split: str, modality: ModalitySetting
) -> FeatureSet:
    """The given data or else the model's own `split`, checked against the training clips."""
    features = features_for(model, given or model.data_dir(split), modality)
    if seen := find_described(features, model.training_clips()):
        leak = f"{features.directory}: {model.path} was trained on {some(seen)}, or on copies"
        if not given and len(seen) > TOLERATED_SHARE * len(features.utterances):
            raise LrkitError(f"{leak}; train it again, or use this data anyway with --data")
        log.warning("%s, so its results there are too good", leak)
    return features
