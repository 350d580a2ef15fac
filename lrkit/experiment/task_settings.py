"""What each task adds to the trainer's settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from lrkit.core.settings import Settings
from lrkit.experiment.training_settings import Phase, TrainingSettings
from lrkit.models.encoders import EncoderSettings, TemporalConvSettings
from lrkit.models.language_model import LstmSettings
from lrkit.models.sync import SyncNetworkSettings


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


class LossSettings(Settings):
    ctc: NonNegativeFloat = 0.3
    attention: NonNegativeFloat = 0.7
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    intermediate_ctc: NonNegativeFloat = 0.0
    """Of a CTC head half way up the encoder. Only training has it."""
    word_states: NonNegativeFloat = 1.0
    sound: NonNegativeFloat = 0.0
    """Of predicting the clip's log-mel spectra from the lips. Only training needs the sound."""


class CurriculumSettings(Settings):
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
    """Run the frozen visual front end over the data once, and train on what it gave."""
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
    network: LstmSettings = LstmSettings()


class SyncSettings(TrainingSettings):
    network: SyncNetworkSettings = SyncNetworkSettings()
    members: int = Field(3, ge=2, le=10)
    """Each leaves out its own share of the clips, so that one can judge any clip afresh."""
    max_frames: int = Field(75, ge=20)
    """Longer clips are cut into pieces."""
    min_batches: PositiveInt = 8
    """With little footage, an epoch goes over it again until each member has had so many."""
