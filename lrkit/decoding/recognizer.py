"""A trained recogniser, run on a clip or on held-out data, under any test conditions."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, progress
from lrkit.core.settings import Settings
from lrkit.data.directory import Utterance
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import ModelDir
from lrkit.experiment.weights import count_parameters
from lrkit.features.augment import draw_moves, moved, pad_clips
from lrkit.features.copies import find_described
from lrkit.features.modality import MODALITIES, Clip, Modality, ModalitySetting
from lrkit.features.noise import Noise
from lrkit.features.settings import AugmentSettings, Decibels, NoiseKind
from lrkit.features.store import FeatureSet
from lrkit.models.recognizer import Ensemble
from lrkit.models.stream import Stream, side_by_side

SMALL_NETWORK = 20_000_000
"""With fewer parameters, it takes about as long as finding the mouth does."""
TOLERATED_SHARE = 0.005
"""Of clips that were trained on. Published splits of broadcast video can repeat a few."""


class Conditions(Settings):
    modality: ModalitySetting | None = None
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

    def modality_for(self, trained: ModalitySetting) -> ModalitySetting:
        modality = self.modality or trained
        if not set(MODALITIES[modality]) <= set(MODALITIES[trained]):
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


@dataclass(frozen=True)
class Encoding:
    """What a search needs of one utterance. Arrays are (time, ...); lists have one per member."""

    streams: list[list[list[Stream]]]
    """For each member, the streams of each copy of the clip."""
    ctc: list[np.ndarray]
    """Not averaged, because each member puts its spikes on other frames. Empty without CTC."""
    word_states: np.ndarray | None

    @property
    def steps(self) -> int:
        return max(stream.mask.shape[1] for stream in self.streams[0][0])


class TrainedRecognizer:
    def __init__(
        self, directory: Path, device: str = "auto", tta: int | None = None, here: bool = True
    ):
        """`tta` replaces the config's number of test-time copies.

        Unless it runs `here`, only the jobs that it is sent to need the device.
        """
        self.files, self.device = ModelDir(directory), choose_device(device if here else "cpu")
        network = self.files.load("recognizer").to(self.device)
        assert isinstance(network, Ensemble)
        self.members = network.recognizers
        self.parameters = count_parameters(network)
        self.config, self.tokenizer = self.files.config, self.files.tokenizer
        self.tta = self.config.tta.replace(copies=tta)
        self._arguments = directory, device, tta

    def __reduce__(self) -> tuple:
        """Another process loads it for itself, on a device of its own."""
        return TrainedRecognizer, self._arguments

    @contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """For another thread. Torch's would otherwise spin, waiting for the one it displaces."""
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads - (self.parameters < SMALL_NETWORK), 1))
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def inputs(self, clip: Clip) -> tuple[dict[Modality, Tensor], Tensor]:
        """A batch of one on the model's device, and its mask."""
        padded = {s: pad_clips([torch.from_numpy(clip[s])])[0].to(self.device) for s in clip}
        frames = len(next(iter(clip.values())))
        return padded, torch.ones(1, frames, dtype=torch.bool, device=self.device)

    @torch.inference_mode()
    def encode(self, clip: Clip) -> Encoding:
        inputs, mask = self.inputs(clip)
        images = self._changed_video(inputs["video"]) if "video" in inputs else []
        streams: list[list[list[Stream]]] = []
        ctc: list[np.ndarray] = []
        states: list[np.ndarray] = []
        for member in self.members:
            features = member.perceive(inputs, mask)
            copies = [features, *(features | member.perceive({"video": p}, mask) for p in images)]
            if self.tta.average == "features":
                copies = [{s: torch.stack([copy[s] for copy in copies]).mean(0) for s in features}]
            streams.append([member.encode(copy, mask) for copy in copies])
            # The heads are linear, so this averages their logits.
            hidden = torch.cat([side_by_side(copy).hidden for copy in streams[-1]]).mean(0)
            for head, outputs in (member.ctc_output, ctc), (member.state_output, states):
                if head:
                    outputs.append(head(hidden).log_softmax(-1).cpu().numpy())
        return Encoding(streams, ctc, np.mean(states, 0) if states else None)

    def _changed_video(self, video: Tensor) -> list[Tensor]:
        """The same changes for every clip, so that a result does not depend on its company."""
        changes = AugmentSettings(mirror=self.tta.mirror, shift=self.tta.shift)
        rng = np.random.default_rng(self.config.seed)
        return [moved(video, draw_moves(video, changes, rng)) for _ in range(self.tta.copies)]

    def held_out_data(
        self, given: Path | None, split: str, conditions: Conditions = AS_RECORDED
    ) -> FeatureSet:
        modality = conditions.modality_for(self.config.model.modality)
        return held_out_data(self.files, given, split, modality)

    def encode_all(
        self,
        features: FeatureSet,
        label: str,
        conditions: Conditions = AS_RECORDED,
        only: Container[str] | None = None,
    ) -> Iterator[tuple[str, Encoding]]:
        """Each usable utterance, or `only` some, by id."""
        utterances = [u for u in features.kept if only is None or u.id in only]
        with progress(label, len(utterances)) as advance:
            for name, clip in conditions.clips(features, utterances):
                yield name, self.encode(clip)
                advance(1)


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
