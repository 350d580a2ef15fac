"""Front ends: from mouth crops, or from audio, to one vector a video frame.

Each takes a padded batch and its (batch, time) mask, and gives (batch, time, `outputs`).
"""

from typing import Annotated

from lrkit.core.settings import by_kind
from lrkit.models.frontends.conv_stack import ConvStackSettings
from lrkit.models.frontends.motion import MotionConvSettings
from lrkit.models.frontends.resnet import ResNetSettings, WaveResNetSettings
from lrkit.models.frontends.spectral import SpectralSettings
from lrkit.models.frontends.vectors import VectorSettings

FrontendSettings = Annotated[
    MotionConvSettings | ConvStackSettings | ResNetSettings | VectorSettings, by_kind
]
AudioFrontendSettings = Annotated[SpectralSettings | WaveResNetSettings, by_kind]
