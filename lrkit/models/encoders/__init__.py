"""Encoders: from a vector a frame to a vector a frame that knows its context.

Each takes (batch, time, inputs) and its (batch, time) mask, and gives a `Stream` of `width`.
"""

from typing import Annotated

from lrkit.core.settings import by_kind
from lrkit.models.encoders.settings import (
    ConformerSettings,
    RecurrentSettings,
    TemporalConvSettings,
    TransformerSettings,
)

EncoderSettings = Annotated[
    TemporalConvSettings | RecurrentSettings | TransformerSettings | ConformerSettings, by_kind
]
