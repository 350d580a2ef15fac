"""The encoders' settings. Each `build` imports its module, so reading a config needs no torch."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from lrkit.core.settings import Settings

if TYPE_CHECKING:
    from lrkit.models.encoders.conformer import Conformer
    from lrkit.models.encoders.recurrent import RecurrentEncoder
    from lrkit.models.encoders.temporal_conv import TemporalConv
    from lrkit.models.encoders.transformer import TransformerEncoder


class TemporalConvSettings(Settings):
    kind: Literal["temporal_conv"] = "temporal_conv"
    layers: PositiveInt = 5
    reach: NonNegativeInt = 2
    """How many frames each layer sees on either side."""
    expansion: PositiveInt = 2
    recurrent: bool = False
    """Finish with a bidirectional LSTM, which sees the whole utterance."""
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, inputs: int, width: int) -> TemporalConv:
        from lrkit.models.encoders.temporal_conv import TemporalConv

        return TemporalConv(self, inputs, width)


class RecurrentSettings(Settings):
    kind: Literal["recurrent"] = "recurrent"
    cell: Literal["gru", "lstm"] = "gru"
    layers: PositiveInt = 2
    direction: Literal["both", "onward", "reverse"] = "both"
    """With `both`, each direction has half of the width."""
    upsample: int = Field(1, ge=1, le=8)
    """How many steps each frame is repeated for."""
    dense_layers: NonNegativeInt = 0
    """Fully connected ReLU layers that follow, each of `dense_width`."""
    dense_width: PositiveInt = 256
    dropout: float = Field(0.0, ge=0, lt=1)

    def build(self, inputs: int, width: int) -> RecurrentEncoder:
        from lrkit.models.encoders.recurrent import RecurrentEncoder

        return RecurrentEncoder(self, inputs, width)


class TransformerSettings(Settings):
    kind: Literal["transformer"] = "transformer"
    layers: PositiveInt = 6
    heads: PositiveInt = 8
    feed_forward: PositiveInt = 2048
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, inputs: int, width: int) -> TransformerEncoder:
        from lrkit.models.encoders.transformer import TransformerEncoder

        return TransformerEncoder(self, inputs, width)


class ConformerSettings(Settings):
    kind: Literal["conformer"] = "conformer"
    layers: PositiveInt = 12
    heads: PositiveInt = 12
    feed_forward: PositiveInt = 3072
    reach: NonNegativeInt = 15
    """How many frames each convolution sees on either side."""
    legacy_attention: bool = False
    """ESPnet's first relative attention, `legacy_rel_mha`, which some imported models need."""
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, inputs: int, width: int) -> Conformer:
        from lrkit.models.encoders.conformer import Conformer

        return Conformer(self, inputs, width)
