"""The settings of a recogniser, which name its parts, and of the neural LMs."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from lrkit.core.settings import Settings, by_kind
from lrkit.features.modality import MODALITIES, Modality, ModalitySetting
from lrkit.models.decoders import DecoderSettings
from lrkit.models.encoders import EncoderSettings, TemporalConvSettings, TransformerSettings
from lrkit.models.frontends import (
    AudioFrontendSettings,
    FrontendSettings,
    MotionConvSettings,
    SpectralSettings,
)


class FusionSettings(Settings):
    hidden: NonNegativeInt = 0
    """The width of a ReLU layer, with batch norm, before the projection; 0 for none."""
    encoder: EncoderSettings | None = None
    """What runs after the projection. With one stream it is all that runs."""


class RecognizerSettings(Settings):
    members: int = Field(1, ge=1, le=32)
    """Train this many recognisers, each on its own draw of the data, and search with them all."""
    modality: ModalitySetting = "video"
    """What it reads: lips, audio or both."""
    width: int = Field(160, ge=2)
    """Of the encoders, and of a Transformer decoder."""
    frontend: FrontendSettings = MotionConvSettings()
    """From mouth crops to a vector a frame."""
    audio_frontend: AudioFrontendSettings = SpectralSettings()
    """From samples to a vector a frame."""
    encoder: EncoderSettings = TemporalConvSettings()
    """Each modality has its own."""
    fusion: FusionSettings | None = None
    """Joins two streams by a projection.

    Without it, the decoder attends to each modality, and the heads read them side by side.
    """
    ctc: bool = True
    """Whether it has a CTC head. Any system can have that, a decoder or both."""
    decoder: DecoderSettings | None = None
    """An attention decoder. It counts only in the joint search."""
    word_states: int = Field(0, ge=0, le=16)
    """Label each frame with its word and with one of this many parts of the word; 0 for no such
    head. It is trained on word times. With word tokens it is also a scorer in the joint search."""

    @model_validator(mode="after")
    def _can_decode(self) -> Self:
        if not self.ctc and not self.decoder:
            raise ValueError("a recogniser needs `ctc`, a `decoder` or both")
        return self

    @property
    def modalities(self) -> tuple[Modality, ...]:
        return MODALITIES[self.modality]

    @property
    def steps_per_frame(self) -> int:
        """Of what the heads read."""
        steps = getattr(self.audio_frontend, "steps", 1) if self.modality == "audio" else 1
        encoders = self.encoder, self.fusion and self.fusion.encoder
        return steps * math.prod(getattr(encoder, "upsample", 1) for encoder in encoders)


class LstmSettings(Settings):
    kind: Literal["lstm"] = "lstm"
    cell: Literal["lstm", "gru"] = "lstm"
    width: PositiveInt = 256
    embedding: PositiveInt | None = None
    """Its width, if that is not `width`."""
    layers: PositiveInt = 2
    dropout: float = Field(0.1, ge=0, lt=1)


class TransformerLmSettings(TransformerSettings):
    layers: PositiveInt = 4
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 1024
    width: PositiveInt = 256
    embedding: PositiveInt = 128
    """Its width, before a projection to `width`."""
    positions: bool = True
    """Add sinusoids. Without them, order shows only in what each token can attend to."""


NeuralLmSettings = Annotated[LstmSettings | TransformerLmSettings, by_kind]
