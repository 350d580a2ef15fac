"""The settings of the trainer, and what each task adds to them."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lrkit.core.settings import Settings
from lrkit.models.encoders import EncoderSettings, TemporalConvSettings
from lrkit.models.settings import LstmSettings, NeuralLmSettings


class Patience(Settings):
    """How long to wait for a better loss. It is judged at the end of each epoch."""

    after: PositiveInt = 2
    unit: Literal["epochs", "steps"] = "epochs"
    watch: Literal["dev", "train"] = "dev"


class Plateau(Patience):
    """Cuts the learning rate whenever the watched loss has gone so long without a new low.

    Only losses of one phase, after the curriculum, are compared. Cuts carry over to the next phase.
    """

    factor: float = Field(0.5, gt=0, lt=1)
    """Multiplies the learning rate."""
    floor: NonNegativeFloat = 0.0
    """The lowest learning rate."""


class OptimizerSettings(Settings):
    kind: Literal["adamw", "muon", "sgd"] = "adamw"
    """Muon takes the hidden matrices, and leaves the other weights to AdamW."""
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    """Adam's."""
    recurrent: bool = False
    """Give Muon the matrices of recurrent layers too."""
    warmup: float = Field(0.08, ge=0, lt=1)
    """The share of training over which the learning rate rises."""
    schedule: Literal["linear", "cosine", "constant", "plateau", "halving"] = "linear"
    """What it does after the warm-up. `linear` and `cosine` end at zero."""
    plateau: Plateau = Plateau()
    halving_epochs: PositiveInt = 20
    """With `halving`, the epochs between halvings."""
    clip_norm: PositiveFloat = 5.0
    """The largest norm of the whole gradient."""

    @model_validator(mode="after")
    def _betas_are_shares(self) -> Self:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("`betas` must be at least 0 and less than 1")
        return self


class Phase(Settings):
    share: NonNegativeFloat = 1.0
    """Its part of the epochs, in proportion to the other phases' shares; 0 leaves it out."""
    rate: PositiveFloat = 1.0
    """Multiplies the learning rate."""
    freeze: tuple[str, ...] = ()
    """Parts that keep their weights and batch-norm statistics, such as `frontend`, `encoder`,
    `audio_frontend`, `fusion`, `decoder` or `encoder.blocks.0`. A part that has learned nothing yet
    is not frozen.
    """


class TrainingSettings(Settings):
    """The trainer's settings. TASK is `pretrain`, `train`, `lm`, `kws` or `sync`."""

    epochs: PositiveInt = 20
    batch_frames: PositiveInt = 1600
    """A batch's padded size, in video frames or, for an LM, in tokens."""
    batches_per_step: int = Field(1, ge=1, le=4096)
    """Whose gradients are averaged, over all processes. It is raised to a multiple of those."""
    compile: bool = False
    """Use `torch.compile` on a visual ResNet, and the encoders' attention and feed-forwards."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the network's arithmetic; the weights stay float32. `auto` is 16 bits on a GPU and 32 on a
    CPU. `bfloat16` is faster only on a CPU that has instructions for it."""
    activation_checkpointing: bool = False
    """Run each block again in the backward pass: less memory, more time, and the same result."""
    workers: int | None = Field(None, ge=0, le=256)
    """Processes that load batches ahead. By default up to 4 for a GPU, and none for a CPU."""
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


class PretrainSettings(TrainingSettings):
    epochs: NonNegativeInt = 20
    """0 for no pretraining."""
    words: int = Field(500, ge=2)
    """The commonest so many words are the classes."""
    context: NonNegativeFloat = 0.08
    """Seconds kept on either side of a word."""
    offset: NonNegativeInt = 0
    """The most frames by which a word's clip starts early or late."""
    boundaries: float = Field(0.0, ge=0, le=1)
    """The chance that the network is told which frames show the word."""
    augment: dict[str, Any] = {}
    """Changes to the config's `augment`."""
    backend: EncoderSettings = TemporalConvSettings(layers=2)
    """The classifier's encoder."""


class LossSettings(Settings):
    """The weight of each loss, and the decoder's label smoothing."""

    ctc: NonNegativeFloat = 0.3
    attention: NonNegativeFloat = 0.7
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    intermediate_ctc: NonNegativeFloat = 0.0
    """Of a CTC head half way up the encoder. Only training has it."""
    word_states: NonNegativeFloat = 1.0
    sound: NonNegativeFloat = 0.0
    """Of predicting the clip's log-mel spectra from the lips. Only training needs the audio."""


class CurriculumSettings(Settings):
    """Short runs of words come first.

    Sentences without word times wait until the runs are as long.
    """

    share: float = Field(0.0, ge=0, lt=1)
    """Of the epochs. In these first ones, sentences are cut into runs of words."""
    words: tuple[PositiveInt, ...] = Field((1, 2, 3, 5, 9, 17), min_length=1)
    """The runs' lengths, which have an equal part of those epochs."""


class SamplingSettings(Settings):
    """The chance that a decoder reads its own guess, from the curriculum's end to the run's."""

    start: float = Field(0.0, ge=0, le=1)
    end: float = Field(0.0, ge=0, le=1)


class RecognitionPhase(Phase):
    stored_features: bool = False
    """Run the frozen visual front end over the data once, and train on its outputs.

    The phase then has no mirroring or shifts.
    """
    augment: dict[str, Any] = {}
    """Changes to the config's `augment`."""

    @model_validator(mode="after")
    def _stored_is_frozen(self) -> Self:
        if self.stored_features and "frontend" not in self.freeze:
            raise ValueError("`stored_features` needs `freeze: [frontend]`")
        return self


class TrainSettings(TrainingSettings):
    phases: Mapping[str, RecognitionPhase] | None = None
    loss: LossSettings = LossSettings()
    curriculum: CurriculumSettings = CurriculumSettings()
    sampling: SamplingSettings = SamplingSettings()
    word_samples: float = Field(0.0, ge=0, le=1)
    """Also train on single words: all in the first epoch, and this share as many in each next."""
    max_frames: PositiveInt = 600
    """Of a longer utterance, each epoch takes a run of whole words that fits."""
    keep_tokens: bool = False
    """With --init, keep that model's tokens and their weights, and add any the text needs."""

    @property
    def settled_epoch(self) -> int:
        return 1 + int(self.curriculum.share * self.epochs + 1e-9)


class LmSettings(TrainingSettings):
    network: NeuralLmSettings = LstmSettings()


class SyncNetworkSettings(Settings):
    width: PositiveInt = 128
    vector: PositiveInt = 64
    dropout: float = Field(0.1, ge=0, lt=1)


class SyncSettings(TrainingSettings):
    network: SyncNetworkSettings = SyncNetworkSettings()
    members: int = Field(3, ge=1, le=10)
    """How many networks are trained. Their scores are averaged."""
    max_frames: int = Field(75, ge=20)
    """Longer clips are cut into pieces."""
    min_batches: PositiveInt = 8
    """With little data, an epoch goes over it again until each member has had so many."""
