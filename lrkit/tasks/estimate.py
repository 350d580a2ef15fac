"""Roughly how long training would take on this CPU, from one timed step on made-up clips."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lrkit.experiment.config import Config
from lrkit.features.store import FeatureSet
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.video import FRAME_RATE
from lrkit.models.recognizer import Recognizer
from lrkit.models.stream import side_by_side
from lrkit.tasks.fitting import with_imported_features
from lrkit.tasks.transcripts import open_training_set

CLIPS, FRAMES, TOKENS = 2, 50, 64
STEPS, ENOUGH_SECONDS = 6, 2
"""The fastest of so many steps counts. Past so many seconds, two steps are enough."""


class Estimate(NamedTuple):
    """Seconds for all epochs. Early stopping can only shorten them."""

    pretraining: float
    training: float


def estimate(config: Config, train: Sequence[Path], pretrained: bool = False) -> Estimate:
    """With `pretrained`, the front end comes from another model."""
    features = open_training_set(train, config, config.model.modality)
    config = with_imported_features(config, features)
    front, rest = _seconds_per_frame(config, features)
    frames, schedule = sum(map(features.frames, features.kept)), config.train
    word_frames = 0 if pretrained or features.imported else _word_frames(config, features)
    can_freeze = pretrained or word_frames * config.pretrain.epochs > 0
    phases = (schedule.phases or {}).get
    frozen = sum(
        bool(
            can_freeze and (phase := phases(schedule.phase_at(n + 1)[0])) and phase.stored_features
        )
        for n in range(schedule.epochs)
    )
    each_frame = schedule.epochs * rest + (schedule.epochs - frozen) * front
    return Estimate(
        config.pretrain.epochs * word_frames * front, config.model.members * frames * each_frame
    )


def _word_frames(config: Config, features: FeatureSet) -> float:
    """As if every word were one of the classes."""
    context = 2 * config.pretrain.context
    return sum(
        min((end - start + context) * FRAME_RATE, features.frames(utterance))
        for utterance in features.having("video")
        for _, start, end in utterance.words
    )


def _seconds_per_frame(config: Config, features: FeatureSet) -> tuple[float, float]:
    """Of a training step of the front ends, and of the rest."""
    crop, mask = config.crop, torch.ones(CLIPS, FRAMES, dtype=torch.bool)
    network = Recognizer(config.model, crop, TOKENS, config.tokens.unit == "word")
    picture = [features.columns] if features.columns else [crop.channels, crop.height, crop.width]
    shapes = {"video": picture, "audio": [SAMPLES_PER_FRAME]}
    inputs = {sense: 255 * torch.rand(CLIPS, FRAMES, *shapes[sense]) for sense in network.senses}
    with torch.no_grad():
        perceived = network.perceive(inputs, mask)

    def rest() -> list[Tensor]:
        streams, tokens = network.encode(perceived, mask), torch.ones(CLIPS, FRAMES // 4).long()
        decoded = [network.decoder(tokens, streams)] if network.decoder else []
        return [side_by_side(streams).hidden, *decoded]

    return _time(lambda: list(network.perceive(inputs, mask).values())), _time(rest)


def _time(forward: Callable[[], list[Tensor]]) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < STEPS and sum(times) < ENOUGH_SECONDS):
        began = time.perf_counter()
        if learning := [output.mean() for output in forward() if output.requires_grad]:
            torch.stack(learning).sum().backward()
        times.append(time.perf_counter() - began)
    return min(times) / (CLIPS * FRAMES)


def roughly(seconds: float) -> str:
    """
    >>> roughly(40), roughly(5000), roughly(3e4), roughly(2e7)
    ('1 minute', '80 minutes', '8 hours', '200 days')
    """
    units = (("year", 365 * 86400), ("day", 86400), ("hour", 3600))
    unit, size = next((u for u in units if seconds >= 2 * u[1]), ("minute", 60))
    count = max(round(float(f"{seconds / size:.1g}")), 1)
    return f"{count} {unit}{'s' * (count > 1)}"
