"""The settings of data augmentation, in training and at test time."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from lrkit.core.settings import Settings

NoiseKind = Literal["white", "babble"]


Decibels = Annotated[float, Field(ge=-60, le=120)]


class NoiseSettings(Settings):
    kind: NoiseKind = "babble"
    snr: tuple[Decibels, ...] = Field((0.0,), min_length=1)
    """In dB. One of these is drawn for each noisy utterance."""
    chance: float = Field(0.0, ge=0, le=1)
    """That an utterance gets noise."""


class AugmentSettings(Settings):
    mirror: float = Field(0.5, ge=0, le=1)
    """The chance of a left-right mirroring."""
    shift: float = Field(0.0, ge=0, le=0.5)
    """The largest shift, as a share of the crop's width."""
    rotate: float = Field(0.0, ge=0, le=45)
    """The largest roll, in degrees."""
    zoom: float = Field(0.0, ge=0, le=0.5)
    """The largest change of log scale."""
    stretch: float = Field(0.0, ge=0, le=0.5)
    """The largest change of the log ratio of width to height."""
    warp: float = Field(0.0, ge=0, le=0.2)
    """The largest deviation of a smooth warp, as a share of the crop's width."""
    gamma: float = Field(0.0, ge=0, le=2)
    """The largest log of an exponent for the grey levels."""
    exposure: float = Field(0.0, ge=0, le=2)
    """The largest change of log brightness. What is brighter than white is cut off."""
    shading: float = Field(0.0, ge=0, le=2)
    """The largest deviation of log brightness over the crop, as under light from one side."""
    texture: float = Field(0.0, ge=0, le=2)
    """The same in fine detail, as of another skin."""
    motion: float = Field(0.0, ge=0, le=2)
    """The largest change of log strength of each frame's difference from the clip's mean."""
    blur: float = Field(0.0, ge=0, le=1)
    """The chance that a clip is blurred."""
    pixel_noise: float = Field(0.0, ge=0, le=1)
    """The chance that a clip gets a sensor's noise."""
    compression: float = Field(0.0, ge=0, le=1)
    """The chance that a clip goes through H.264 at a low quality."""
    frame_rate: float = Field(0.0, ge=0, le=1)
    """The chance that a clip is shown at a lower frame rate, down to 10 frames a second."""
    speed: float = Field(0.0, ge=0, le=0.5)
    """The largest change of log speed. The audio keeps its pitch."""
    trim: float = Field(0.0, ge=0, le=1)
    """The chance that the silence round the words is cut short."""
    trim_margin: NonNegativeFloat = 0.4
    """The most seconds of it that then stay on each side."""
    swap_words: float = Field(0.8, ge=0, le=1)
    """The chance that, at a word boundary, an utterance goes on with another's words."""
    swapped_copies: NonNegativeInt = 0
    """How many such recombinations of each batch are added to it, after the front end."""
    drop_frames: float = Field(0.0, ge=0, le=0.5)
    """The chance that a frame is dropped, with its audio."""
    double_frames: float = Field(0.0, ge=0, le=0.5)
    """The chance that a frame is repeated, with its audio."""
    time_masks: float = Field(0.0, ge=0, le=25)
    """How many stretches a second are masked, in each modality."""
    time_mask_seconds: NonNegativeFloat = 0.4
    """The longest of them."""
    noise: NoiseSettings = NoiseSettings()
    modality_dropout: float = Field(0.0, ge=0, le=1)
    """The chance that an audio-visual utterance keeps only one modality.

    At 0.667, video, audio and both are equally likely.
    """
    av_shift: NonNegativeInt = 0
    """The most frames by which the video is early or late against the audio."""


class TtaSettings(Settings):
    """Test-time augmentation: the clip is read together with randomly changed copies."""

    copies: int = Field(0, ge=0, le=100)
    mirror: float = Field(0.5, ge=0, le=1)
    """The chance that a copy is mirrored. Every clip gets the same changes."""
    shift: float = Field(0.04, ge=0, le=0.5)
    """The largest shift of a copy, as a share of the crop's width."""
    average: Literal["features", "logits"] = "logits"
    """The visual front end's features, or the logits, which costs a whole pass for each copy."""
