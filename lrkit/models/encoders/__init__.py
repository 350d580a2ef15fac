"""Encoders: from a vector a frame to a vector a frame that knows its context.

Each takes (batch, time, inputs) and its (batch, time) mask, and gives a `Stream` of `width`.
"""

from typing import Annotated

from lrkit.core.settings import by_kind
from lrkit.models.encoders.conformer import ConformerSettings
from lrkit.models.encoders.recurrent import RecurrentSettings
from lrkit.models.encoders.temporal_conv import TemporalConvSettings
from lrkit.models.encoders.transformer import TransformerSettings

EncoderSettings = Annotated[
    TemporalConvSettings | RecurrentSettings | TransformerSettings | ConformerSettings, by_kind
]
