"""Attention decoders. Each reads a whole target in training and is a scorer in a search.

Each attends to every stream that it is given separately, and shows the log of its weights on stream
n as `attention n`, with the shape (batch, heads, tokens, steps).
"""

from typing import Annotated

from lrkit.core.settings import by_kind
from lrkit.models.decoders.settings import RecurrentDecoderSettings, TransformerDecoderSettings

DecoderSettings = Annotated[TransformerDecoderSettings | RecurrentDecoderSettings, by_kind]
