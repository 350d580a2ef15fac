"""Front ends: from mouth crops, or from audio, to one vector a video frame.

Each takes a padded batch and its (batch, time) mask, and gives (batch, time, `outputs`).
"""

from typing import Annotated

from lrkit.core.settings import by_kind
from lrkit.models.frontends.settings import (
    ConvStackSettings,
    MotionConvSettings,
    ResNetSettings,
    SpectralSettings,
    VectorSettings,
    WaveResNetSettings,
)

FrontendSettings = Annotated[
    MotionConvSettings | ConvStackSettings | ResNetSettings | VectorSettings, by_kind
]
AudioFrontendSettings = Annotated[SpectralSettings | WaveResNetSettings, by_kind]
