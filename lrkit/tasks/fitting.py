"""Fitting a config to the data at hand: what it cannot serve is left out, with a log line."""

from collections.abc import Sequence

import numpy as np

from lrkit.core.log import log
from lrkit.experiment.config import Config
from lrkit.experiment.task_settings import RecognitionPhase
from lrkit.features.store import FeatureSet
from lrkit.models.frontends.base import PixelStatistics
from lrkit.tasks.transcripts import Transcript

MEASURED_CLIPS = 1000
PARTS_OF_SENSES = {"video": ("frontend", "encoder"), "audio": ("audio_frontend", "audio_encoder")}


def with_pixel_statistics(config: Config, features: FeatureSet) -> Config:
    """Measure `pixels: corpus`, on clips spread evenly over the set."""
    seen = [utterance for utterance in features.kept if "video" in features.senses(utterance)]
    if config.model.frontend.pixels != "corpus" or not seen:
        return config
    sums = np.zeros((3, config.crop.channels))
    for utterance in seen[:: -(-len(seen) // MEASURED_CLIPS)]:
        pixels = features.video(utterance).reshape(-1, config.crop.channels).T / 255
        sums += [np.full(len(pixels), pixels.shape[1]), pixels.sum(1), np.square(pixels).sum(1)]
    mean, power = sums[1:] / sums[0]
    deviation = np.sqrt((power - mean**2).clip(min=1e-6))
    measured = PixelStatistics(mean=mean.round(4).tolist(), deviation=deviation.round(4).tolist())
    frontend = config.model.frontend.replace(pixels=measured)
    return config.replace(model=config.model.replace(frontend=frontend))


def without_missing_targets(
    config: Config, features: FeatureSet, transcripts: Sequence[Transcript]
) -> Config:
    """A head that would never be trained must not be in the model."""
    model, train, loss = config.model, config.train, config.train.loss
    if all(transcript.spans is None for transcript in transcripts):
        for name, wanted in (
            ("word-state target", model.word_states),
            ("curriculum", train.curriculum.share),
            ("sampling of single words", train.word_samples),
        ):
            if wanted:
                log.info("%s has no word times, so the %s is skipped", features.directory, name)
        loss = loss.replace(word_states=0 if model.word_states else None)
        train = train.changed({"curriculum": {"share": 0}, "word_samples": 0})
    if loss.sound and not any(map(features.has_sound, features.kept)):
        log.info("%s has no sound, so the sound target is skipped", features.directory)
        loss = loss.replace(sound=0)
    heads = {
        "ctc": model.ctc and loss.ctc > 0,
        "decoder": model.decoder if loss.attention else None,
        "word_states": model.word_states if loss.word_states else 0,
    }
    model = model.parse(model.model_dump() | heads, "train.loss")
    return config.replace(model=model, train=train.replace(loss=loss))


def without_pointless_freezing(config: Config, initialised: bool) -> Config:
    """Parts of a sense that the model lacks are not frozen, nor any part of a new network."""
    senses = config.model.senses
    absent = {
        part for sense, parts in PARTS_OF_SENSES.items() if sense not in senses for part in parts
    }

    def thawed(name: str, phase: RecognitionPhase) -> RecognitionPhase:
        parts = [part for part in phase.freeze if part.partition(".")[0] not in absent]
        if parts and not initialised and config.train.phase_at(1)[0] == name:
            log.info("without --init there is no trained %s to freeze", " or ".join(parts))
            parts = []
        return phase.replace(
            freeze=parts, stored_features=phase.stored_features and "frontend" in parts
        )

    phases = {name: thawed(name, phase) for name, phase in (config.train.phases or {}).items()}
    return config.replace(train=config.train.replace(phases=phases or None))
