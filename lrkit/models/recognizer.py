"""A recogniser: a front end and an encoder for each modality, and the heads that give tokens."""

from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor, nn

from lrkit.features.modality import Modality
from lrkit.media.crop import CropSettings
from lrkit.models.frontends.base import Frontend
from lrkit.models.fusion import Fusion
from lrkit.models.padding import finer, length_mask
from lrkit.models.settings import RecognizerSettings
from lrkit.models.stream import Stream

SILENCE = 0


class Recognizer(nn.Module):
    def __init__(
        self, settings: RecognizerSettings, crop: CropSettings, tokens: int, word_tokens: bool
    ):
        super().__init__()
        width, self.modalities = settings.width, settings.modalities
        if "video" in self.modalities:
            self.frontend = settings.frontend.build(crop, width)
            self.encoder = settings.encoder.build(self.frontend.outputs, width)
        if "audio" in self.modalities:
            self.audio_frontend = audio = settings.audio_frontend.build(width)
            self.audio_encoder = settings.encoder.build(audio.outputs // audio.steps, width)
        encoder = self.encoder if "video" in self.modalities else self.audio_encoder
        streams, outputs, self.fusion = len(self.modalities), encoder.outputs, None
        self.middle_width = streams * encoder.middle_width
        if settings.fusion:
            self.fusion = Fusion(settings.fusion, streams, outputs, width)
            streams, outputs = 1, self.fusion.outputs
        self.width = streams * outputs
        """Of the streams side by side, which is what a head reads."""
        self.ctc_output = nn.Linear(self.width, tokens) if settings.ctc else None
        decoder = settings.decoder
        self.decoder = decoder.build(streams, outputs, tokens) if decoder else None
        self.state_output = None
        if settings.word_states and word_tokens:
            self.state_output = nn.Linear(self.width, state_count(tokens, settings.word_states))

    def forward(self, inputs: Mapping[Modality, Tensor], lengths: Tensor) -> list[Stream]:
        """Video is (batch, time, channels, height, width) pixels; audio (batch, time, samples)."""
        some = next(iter(inputs.values()))
        mask = length_mask(lengths, some.shape[1], some.device)
        return self.encode(self.perceive(inputs, mask), mask)

    def perceive(self, inputs: Mapping[Modality, Tensor], mask: Tensor) -> dict[Modality, Tensor]:
        """The front ends' (batch, time, outputs) features."""
        return {
            modality: frontend(inputs[modality], mask)
            for modality, frontend, _ in self.paths()
            if modality in inputs
        }

    def encode(self, features: Mapping[Modality, Tensor], mask: Tensor) -> list[Stream]:
        """A modality that is absent has zeros for features."""
        streams = []
        for modality, frontend, encoder in self.paths():
            if (frames := features.get(modality)) is None:
                frames = mask.float().new_zeros(*mask.shape, frontend.outputs)
            steps = finer(mask, frontend.steps)
            streams.append(encoder(frames.reshape(*steps.shape, -1), steps))
        return [self.fusion(streams)] if self.fusion else streams

    def paths(self) -> Iterator[tuple[Modality, Frontend, nn.Module]]:
        if "video" in self.modalities:
            yield "video", self.frontend, self.encoder
        if "audio" in self.modalities:
            yield "audio", self.audio_frontend, self.audio_encoder


class Ensemble(nn.Module):
    """A model's recognisers. Most systems have one."""

    def __init__(
        self, settings: RecognizerSettings, crop: CropSettings, tokens: int, word_tokens: bool
    ):
        super().__init__()
        self.recognizers = [
            Recognizer(settings, crop, tokens, word_tokens) for _ in range(settings.members)
        ]
        self.members = nn.ModuleList(self.recognizers)


def state_count(words: int, parts: int) -> int:
    """`words` counts the blank, which has no parts."""
    return 1 + (words - 1) * parts


def state_of(word: np.ndarray, part: np.ndarray, parts: int) -> np.ndarray:
    return 1 + (word - 1) * parts + part
