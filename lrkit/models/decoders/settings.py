"""The decoders' settings. Each `build` imports its module, so reading a config needs no torch."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lrkit.core.settings import Settings

if TYPE_CHECKING:
    from lrkit.models.decoders.recurrent import RecurrentDecoder
    from lrkit.models.decoders.transformer import TransformerDecoder


class TransformerDecoderSettings(Settings):
    kind: Literal["transformer"] = "transformer"
    layers: PositiveInt = 1
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 320
    dropout: float = Field(0.1, ge=0, lt=1)
    source_positions: bool = True
    """Add positions to the encoder's outputs."""
    scale_embedding: bool = False
    """By the root of the width."""
    norm_epsilon: PositiveFloat = 1e-5

    def build(self, streams: int, width: int, tokens: int) -> TransformerDecoder:
        from lrkit.models.decoders.transformer import TransformerDecoder

        return TransformerDecoder(self, streams, width, tokens)


class RecurrentDecoderSettings(Settings):
    kind: Literal["recurrent"] = "recurrent"
    cell: Literal["gru", "lstm"] = "lstm"
    layers: PositiveInt = 3
    width: PositiveInt = 512
    embedding: PositiveInt = 512
    attention: PositiveInt = 256
    """The width of the attention's hidden layer."""
    output_hidden: NonNegativeInt = 0
    """The width of a ReLU layer before the output; 0 for none."""
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, streams: int, width: int, tokens: int) -> RecurrentDecoder:
        from lrkit.models.decoders.recurrent import RecurrentDecoder

        return RecurrentDecoder(self, streams, width, tokens)
