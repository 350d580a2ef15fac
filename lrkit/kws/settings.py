"""The keyword spotter's settings, and what it adds to the trainer's."""

import math
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from lrkit.core.settings import Settings
from lrkit.experiment.settings import Phase, TrainingSettings
from lrkit.text.pronunciations import CMUDICT

Classifier = Literal["summing", "locating"]


class KeywordEncoderSettings(Settings):
    width: PositiveInt = 64
    vector: PositiveInt = 128
    target: Literal["phonemes", "letters"] | None = "phonemes"
    """What the decoder writes; null for no decoder."""
    phonemes: PositiveInt = 69
    """Training replaces it by the lexicon's number."""


class SpotterSettings(Settings):
    keywords: KeywordEncoderSettings = KeywordEncoderSettings()
    width: PositiveInt = 256
    """Of each direction of the stack's LSTMs, and of the linear layer after them."""
    dropout: float = Field(0.2, ge=0, lt=1)
    summing: tuple[PositiveInt, PositiveInt] = (128, 64)
    """The first classifier's widths, before and after its sum over time."""
    locating: PositiveInt = 16
    """The second classifier's width."""
    join: Literal["frames", "video"] = "frames"
    """What the keyword is joined to: every frame, or one embedding of the whole video."""


class DictionarySplit(Settings):
    """The shares of the lexicon's words."""

    train: float = Field(0.75, gt=0)
    dev: float = Field(0.05, gt=0)
    test: float = Field(0.2, gt=0)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not math.isclose(self.train + self.dev + self.test, 1):
            raise ValueError("`train`, `dev` and `test` must add up to 1")
        return self


class KeywordPhase(Phase):
    classifier: Classifier = "locating"
    """The one that sums over time, or the one whose highest frame is the score and position."""
    g2p_weight: NonNegativeFloat = 0.1
    """Of the loss of the keyword encoder's decoder."""
    g2p_passes: NonNegativeInt = 0
    """If not 0, an epoch shows no video, and goes so often through the training keywords."""
    phonemes: PositiveInt | None = None
    """The fewest that this phase's keywords have, if that is more than `kws.phonemes`."""
    max_frames: PositiveInt | None = None
    """Longer utterances are left out of this phase."""
    words: PositiveInt | None = None
    """Cut sentences into runs of so many words, where their times are known."""
    negatives: PositiveInt = 1
    """False pairs for each true one."""


class KeywordSettings(TrainingSettings):
    lexicon: str = CMUDICT
    """A file in CMUdict's format, or `cmudict`."""
    split: DictionarySplit | None = DictionarySplit()
    """With null, the same words are trained and tested on."""
    phonemes: PositiveInt = 4
    """Words with fewer are never keywords."""
    test_phonemes: PositiveInt = 6
    """The fewest of a dev or test keyword."""
    batch_videos: PositiveInt = 40
    """A batch stays within both this and `batch_frames`."""
    word_times: bool = False
    """Where they are known, teach the locating classifier to fire inside the keyword alone."""
    network: SpotterSettings = SpotterSettings()
    phases: Mapping[str, KeywordPhase] = {"all": KeywordPhase()}

    @model_validator(mode="after")
    def _phases_suit_the_network(self) -> Self:
        if not self.phases:
            raise ValueError("`phases` is empty")
        for name, phase in self.phases.items():
            if not (phase.share and phase.g2p_passes):
                continue
            if not self.network.keywords.target:
                raise ValueError(f"phase {name} has `g2p_passes`, and the network no decoder")
            if name not in [self.phase_at(epoch)[0] for epoch in range(1, self.epochs)]:
                raise ValueError(
                    f"{self.epochs} epochs leave none for phase {name} before the last"
                )
        return self

    def phase(self, epoch: int) -> KeywordPhase:
        phase = self.phases[self.phase_at(epoch)[0]]
        return phase if self.network.join == "frames" else phase.replace(classifier="summing")

    @property
    def classifier(self) -> Classifier:
        """The trained model's."""
        return self.phase(self.epochs).classifier
