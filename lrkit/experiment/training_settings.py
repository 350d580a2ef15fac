"""The trainer's settings. They live here because the config is composed below the trainer."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lrkit.core.settings import Settings


class OptimizerSettings(Settings):
    kind: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    warmup: float = Field(0.08, ge=0, lt=1)
    """The share of training over which the rate rises. It then falls in a line to zero."""
    clip_norm: PositiveFloat = 5.0


class TrainingSettings(Settings):
    epochs: PositiveInt = 20
    batch_frames: PositiveInt = 1600
    """A batch's padded size, in video frames or, for an LM, in tokens."""
    optimizer: OptimizerSettings = OptimizerSettings()
    select: Literal["loss", "error"] = "loss"
    """The dev figure that ranks the epochs."""
    average: PositiveInt = 5
    """How many of the best epochs are averaged."""
    checkpoint_minutes: NonNegativeFloat = 10
    """A checkpoint is written after every epoch, and this often within one."""
