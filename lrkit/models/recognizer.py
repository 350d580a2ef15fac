"""A recogniser: a front end, an encoder, and the heads and decoder that read words from it."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from lrkit.core.settings import Settings
from lrkit.media.crop import CropSettings
from lrkit.models.decoders import DecoderSettings
from lrkit.models.encoders import EncoderSettings
from lrkit.models.frontends import FrontendSettings
from lrkit.models.padding import length_mask


class RecognizerSettings(Settings):
    members: int = Field(1, ge=1, le=32)
    """Train this many recognisers, each on its own draw of the data, and search with them all."""
    width: PositiveInt = 160
    frontend: FrontendSettings = FrontendSettings()
    encoder: EncoderSettings = EncoderSettings()
    ctc: bool = True
    decoder: DecoderSettings | None = None
    word_states: int = Field(0, ge=0, le=16)
    """Label each frame with its word and with one of this many parts of the word; 0 for no such
    head. It is trained on word times. With word tokens it is also a scorer in the joint search."""

    @model_validator(mode="after")
    def _can_decode(self) -> Self:
        if not self.ctc and not self.decoder:
            raise ValueError("a recogniser needs `ctc`, a `decoder` or both")
        if self.decoder and self.width % self.decoder.heads:
            raise ValueError("`width` must be a multiple of the decoder's `heads`")
        return self


def word_state_classes(words: int, states: int) -> int:
    """Class 0 is silence. Part s of word w >= 1 is class 1 + (w - 1) * states + s."""
    return 1 + (words - 1) * states


class Recognizer(nn.Module):
    def __init__(
        self, settings: RecognizerSettings, crop: CropSettings, tokens: int, word_tokens: bool
    ):
        super().__init__()
        width = settings.width
        self.frontend = settings.frontend.build(crop, width)
        self.encoder = settings.encoder.build(width)
        self.ctc_output = nn.Linear(width, tokens) if settings.ctc else None
        self.decoder = settings.decoder.build(width, tokens) if settings.decoder else None
        self.state_output = None
        if settings.word_states and word_tokens:
            self.state_output = nn.Linear(width, word_state_classes(tokens, settings.word_states))

    def forward(self, video: Tensor, lengths: Tensor) -> Tensor:
        """(batch, time, channels, height, width) pixels to (batch, time, width)."""
        mask = length_mask(lengths, video.shape[1])
        return self.encoder(self.frontend(video, mask), mask)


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
