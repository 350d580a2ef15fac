"""What a recogniser's training is like in one epoch."""

from dataclasses import dataclass

from lrkit.experiment.config import Config
from lrkit.experiment.task_settings import RecognitionPhase
from lrkit.features.augment import AugmentSettings


@dataclass(frozen=True)
class Lesson:
    augment: AugmentSettings
    words: int | None
    """The curriculum's longest run of words. None for whole sentences."""
    word_samples: float
    """The chance that a word is also a sample of its own."""
    sampling: float
    stored_features: bool

    @classmethod
    def of(cls, config: Config, epoch: int) -> Lesson:
        train, settled = config.train, config.train.settled_epoch
        phase = train.phases[train.phase_at(epoch)[0]] if train.phases else RecognitionPhase()
        words, sampling = None, 0.0
        if epoch < settled:
            runs = train.curriculum.words
            words = runs[(epoch - 1) * len(runs) // (settled - 1)]
        else:
            done = (epoch - settled) / max(train.epochs - settled, 1)
            sampling = train.sampling.start + done * (train.sampling.end - train.sampling.start)
        word_samples = train.word_samples ** (epoch - 1) if train.word_samples else 0
        augment = config.augment.changed(phase.augment)
        return cls(augment, words, word_samples, sampling, phase.stored_features)
