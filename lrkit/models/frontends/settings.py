"""The front ends' settings. Each `build` imports its module, so reading a config needs no torch."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from lrkit.core.settings import Settings
from lrkit.media.crop import CropSettings

if TYPE_CHECKING:
    from lrkit.models.frontends.base import Frontend

SPECTRA = 4
"""To a video frame."""


class PixelStatistics(Settings):
    """The statistics by which pixels are standardised, of each colour or of all, from 0 to 1."""

    mean: tuple[float] | tuple[float, float, float]
    deviation: tuple[PositiveFloat] | tuple[PositiveFloat, PositiveFloat, PositiveFloat]


Pixels = Literal["clip", "corpus"] | PixelStatistics
"""What pixels are standardised over. Training replaces `corpus` by the figures that it measures."""


class MotionConvSettings(Settings):
    kind: Literal["motion_conv"] = "motion_conv"
    pixels: Pixels = "clip"
    """Standardise over each clip, over the training set, or by given statistics."""
    layers: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] = Field(
        ((24, 5, 2), (48, 3, 2), (64, 3, 2), (96, 3, 1)), min_length=1
    )
    """The channels, kernel and stride of each convolution."""
    dropout: float = Field(0.0, ge=0, lt=1)

    def build(self, crop: CropSettings, width: int) -> Frontend:
        from lrkit.models.frontends.motion import MotionConv

        return MotionConv(self, crop, width)


class VisualAttentionSettings(Settings):
    order: tuple[Literal["channel", "joint", "separate"], ...] = ("channel", "joint", "separate")
    """A module that is not named is off."""
    parallel: bool = False
    """Run the modules side by side, and not in series."""
    reduction: PositiveInt = 16
    joint_kernel: Literal[1, 3] = 1
    """3 gives the paper's 3x3x3 joint attention."""
    branches: PositiveInt = 4
    """The paper's N."""

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        if len(set(self.order)) < len(self.order):
            raise ValueError("`order` names a module twice")
        return self


class ConvLayerSettings(Settings):
    kernel: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 3, 3)
    """In frames, rows and columns."""
    stride: PositiveInt = 1
    norm: bool = False
    pool: bool = False

    @model_validator(mode="after")
    def _has_a_middle(self) -> Self:
        if not all(size % 2 for size in self.kernel):
            raise ValueError("a kernel's sizes must be odd")
        return self


class ConvStackSettings(Settings):
    kind: Literal["conv_stack"] = "conv_stack"
    pixels: Pixels = "clip"
    """Standardise over each clip, over the training set, or by given statistics."""
    layers: tuple[ConvLayerSettings, ...] = ()
    channels: tuple[PositiveInt, ...] = ()
    """Of each of `layers`."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Of whole channels, for a whole clip, after each convolution."""
    attention: VisualAttentionSettings | None = None
    """LipMVA's attention modules."""
    dense: tuple[PositiveInt, ...] = ()
    """The widths of the fully connected ReLU layers that follow."""

    @model_validator(mode="after")
    def _channels_fit(self) -> Self:
        if len(self.channels) != len(self.layers):
            raise ValueError(f"`channels` needs a number for each of the {len(self.layers)} layers")
        return self

    def build(self, crop: CropSettings, width: int) -> Frontend:
        from lrkit.models.frontends.conv_stack import ConvStack

        return ConvStack(self, crop)


class TrunkSettings(Settings):
    channels: tuple[PositiveInt, ...] = Field((64, 128, 256, 512), min_length=1, max_length=6)
    """Of each stage. All but the first halve the resolution."""
    blocks: PositiveInt = 2
    activation: Literal["relu", "silu"] = "relu"
    pre_activation: bool = False


class ResNetSettings(TrunkSettings):
    kind: Literal["resnet"] = "resnet"
    pixels: Pixels = "clip"
    """Standardise over each clip, over the training set, or by given statistics."""
    linear: PositiveInt | None = None
    """The outputs of a linear layer that takes the average pool's place."""

    def build(self, crop: CropSettings, width: int) -> Frontend:
        from lrkit.models.frontends.resnet import ResNet

        return ResNet(self, crop)


class WaveResNetSettings(TrunkSettings):
    kind: Literal["wave_resnet"] = "wave_resnet"

    def build(self, width: int) -> Frontend:
        from lrkit.models.frontends.resnet import WaveResNet

        return WaveResNet(self)


class VectorSettings(Settings):
    """Training chooses this front end for features that are imported from Kaldi."""

    kind: Literal["vectors"] = "vectors"
    columns: PositiveInt
    pixels: ClassVar[Pixels] = "clip"

    def build(self, crop: CropSettings, width: int) -> Frontend:
        from lrkit.models.frontends.vectors import Vectors

        return Vectors(self.columns, width)


class SpectralSettings(Settings):
    kind: Literal["spectral"] = "spectral"
    features: Literal["magnitudes", "mfcc"] = "magnitudes"
    stacked: bool = True
    """Give the encoder a frame's four spectra as one step, and not as four."""

    @property
    def steps(self) -> int:
        return 1 if self.stacked else SPECTRA

    def build(self, width: int) -> Frontend:
        from lrkit.models.frontends.spectral import Spectral

        return Spectral(self)
