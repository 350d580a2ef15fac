"""The trainer's settings. They live here because the config is composed below the trainer."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from lrkit.core.settings import Settings


class Patience(Settings):
    """How long to wait for a better loss. It is judged at the end of each epoch."""

    after: PositiveInt = 2
    unit: Literal["epochs", "steps"] = "epochs"
    watch: Literal["dev", "train"] = "dev"


class Plateau(Patience):
    factor: float = Field(0.5, gt=0, lt=1)
    floor: NonNegativeFloat = 0.0


class OptimizerSettings(Settings):
    kind: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    """Adam's."""
    recurrent: bool = False
    """Give Muon the matrices of recurrent layers too."""
    warmup: float = Field(0.08, ge=0, lt=1)
    """The share of training over which the rate rises."""
    schedule: Literal["linear", "cosine", "constant", "plateau", "halving"] = "linear"
    """What it does then. The first two end at zero."""
    plateau: Plateau = Plateau()
    halving_epochs: PositiveInt = 20
    clip_norm: PositiveFloat = 5.0

    @model_validator(mode="after")
    def _betas_are_shares(self) -> Self:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("`betas` must be at least 0 and less than 1")
        return self


class Phase(Settings):
    share: NonNegativeFloat = 1.0
    """Its part of the epochs, in proportion to the other phases' shares."""
    rate: PositiveFloat = 1.0
    """Multiplies the learning rate."""
    freeze: tuple[str, ...] = ()
    """Parts that do not learn, such as `frontend`."""


class TrainingSettings(Settings):
    epochs: PositiveInt = 20
    batch_frames: PositiveInt = 1600
    """A batch's padded size, in video frames or, for an LM, in tokens."""
    batches_per_step: int = Field(1, ge=1, le=4096)
    """Whose gradients are averaged, over all processes. It is raised to a multiple of those."""
    compile: bool = False
    """Use `torch.compile` on a visual ResNet, and the encoders' attention and feed-forwards."""
    optimizer: OptimizerSettings = OptimizerSettings()
    phases: Mapping[str, Phase] | None = None
    """By name, in order. The weights are chosen from the last."""
    stop: Patience | None = None
    """Ends a phase early."""
    select: Literal["loss", "error"] = "loss"
    """The dev figure that ranks the epochs."""
    average: PositiveInt = 5
    """How many of the best epochs are averaged."""
    checkpoint_minutes: NonNegativeFloat = 10
    """A checkpoint is written after every epoch, and this often within one."""

    @model_validator(mode="after")
    def _some_phase_runs(self) -> Self:
        if self.phases and not any(phase.share for phase in self.phases.values()):
            raise ValueError("every phase has a `share` of 0")
        return self

    @property
    def settled_epoch(self) -> int:
        """The first epoch whose losses can be compared with later ones."""
        return 1

    def phase_at(self, epoch: int) -> tuple[str, range]:
        """The phase's name and all its epochs. Rounding favours the later phases."""
        shares = {name: phase.share for name, phase in (self.phases or {"": Phase()}).items()}
        sums = [0.0, *accumulate(shares.values())]
        starts = [1 + math.floor(self.epochs * done / sums[-1] + 1e-9) for done in sums]
        spans = zip(shares, (range(*ends) for ends in pairwise(starts)), strict=True)
        return next((name, epochs) for name, epochs in spans if epoch in epochs)
