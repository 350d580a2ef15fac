"""Fitting a config to the data at hand: what it cannot serve is left out, with a log line."""

from collections.abc import Collection, Sequence

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.experiment.config import Config
from lrkit.features.store import FeatureSet
from lrkit.models.frontends.settings import PixelStatistics, VectorSettings
from lrkit.tasks.transcripts import Transcript

MEASURED_CLIPS = 1000
MODALITY_PARTS = {"video": ("frontend", "encoder"), "audio": ("audio_frontend", "audio_encoder")}
PARTS = {*MODALITY_PARTS["video"], *MODALITY_PARTS["audio"], "fusion", "decoder", "ctc_output"}


def with_imported_features(config: Config, features: FeatureSet) -> Config:
    """Vectors from another toolkit have been through a front end already."""
    if not (columns := features.columns):
        if isinstance(config.model.frontend, VectorSettings) and "video" in config.model.modalities:
            raise LrkitError(f"{features.name}: the front end `vectors` needs imported features")
        return config
    log.info("%s has imported features of %d columns, so a projection is the front end",
             features.name, columns)  # fmt: skip
    return config.replace(model=config.model.replace(frontend=VectorSettings(columns=columns)))


def with_pixel_statistics(config: Config, features: FeatureSet) -> Config:
    """Measure `pixels: corpus`, on clips spread evenly over the set."""
    with_video = features.having("video")
    if config.model.frontend.pixels != "corpus" or not with_video:
        return config
    sums = np.zeros((3, config.crop.channels))
    for utterance in with_video[:: -(-len(with_video) // MEASURED_CLIPS)]:
        pixels = features.video(utterance).reshape(-1, config.crop.channels).T / 255
        sums += [np.full(len(pixels), pixels.shape[1]), pixels.sum(1), np.square(pixels).sum(1)]
    mean, power = sums[1:] / sums[0]
    deviation = np.sqrt((power - mean**2).clip(min=1e-6))
    measured = PixelStatistics(mean=mean.round(4).tolist(), deviation=deviation.round(4).tolist())
    frontend = config.model.frontend.replace(pixels=measured)
    return config.replace(model=config.model.replace(frontend=frontend))


def without_missing_targets(
    config: Config,
    features: FeatureSet,
    transcripts: Sequence[Transcript],
    knows_states: bool = False,
) -> Config:
    """A head that would never be trained must not be in the model.

    One that already `knows_states` of all its words stays, since it aligns better than CTC.
    """
    model, train, loss = config.model, config.train, config.train.loss
    if all(transcript.spans is None for transcript in transcripts):
        for name, wanted in (
            ("word-state target", model.word_states),
            ("curriculum", train.curriculum.share),
            ("sampling of single words", train.word_samples),
        ):
            if wanted:
                log.info("%s has no word times, so the %s is skipped", features.name, name)
        loss = loss.replace(word_states=0 if model.word_states and not knows_states else None)
        train = train.changed({"curriculum": {"share": 0}, "word_samples": 0})
    if loss.sound and not any(map(features.has_audio, features.kept)):
        log.info("%s has no audio, so the audio target is skipped", features.name)
        loss = loss.replace(sound=0)
    heads = {
        "ctc": model.ctc and loss.ctc > 0,
        "decoder": model.decoder if loss.attention else None,
        "word_states": model.word_states if loss.word_states else 0,
    }
    model = model.parse(model.model_dump() | heads, "train.loss")
    return config.replace(model=model, train=train.replace(loss=loss))


def without_pointless_freezing(config: Config, learned: Collection[str]) -> Config:
    """A part is frozen only if the model has it and it has learned, from --init or in a phase."""
    train, modalities = config.train, config.model.modalities
    absent = {
        part
        for modality, parts in MODALITY_PARTS.items()
        if modality not in modalities
        for part in parts
    }
    new, phases = PARTS - set(learned), {}
    for name, phase in (train.phases or {}).items():
        parts = [part for part in phase.freeze if part.partition(".")[0] not in absent | new]
        runs = any(train.phase_at(epoch + 1)[0] == name for epoch in range(train.epochs))
        if runs:
            new = set()
            if thawed := [part for part in phase.freeze if part not in parts]:
                log.info("phase %s has no trained %s to freeze", name, " or ".join(thawed))
        stored = phase.stored_features and "frontend" in parts
        phases[name] = phase.replace(freeze=parts, stored_features=stored)
    return config.replace(train=train.replace(phases=phases or None))
