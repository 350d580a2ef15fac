"""Stage 3: pretraining the front end to tell word clips apart."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.files import write_lines
from lrkit.core.log import log, stage_log
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import Card
from lrkit.features.augment import jitter, pad_clips
from lrkit.features.batching import budget_batches
from lrkit.features.excerpts import Excerpt, drop_and_double, mask_time, sample
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
from lrkit.tasks.fitting import with_pixel_statistics
from lrkit.tasks.transcripts import Transcript, open_training_data, read_transcripts
from lrkit.text.tokens import SPECIAL_TOKENS, UNKNOWN, Tokenizer, TokenSettings
from lrkit.training.run import Run
from lrkit.training.task import DevFigures

LABEL_SMOOTHING = 0.1


class WordClip(NamedTuple):
    transcript: Transcript
    label: int
    start: float
    end: float


class WordBatch(NamedTuple):
    video: Tensor
    lengths: Tensor
    labels: Tensor


Plan = Sequence[tuple[WordClip, Excerpt]]


def pretrain(config: Config, train: Path, dev: Path, run: Run) -> None:
    """Where there is nothing to do, a file `skipped` takes the model's place."""
    with stage_log(run.out / "log" / "pretrain.log"):
        if not config.pretrain.epochs:
            return _skip(run, "pretrain.epochs is 0")
        if "video" not in config.model.senses:
            return _skip(run, "the model does not see")
        config, training, held = open_training_data(train, dev, config, "video")
        config = with_pixel_statistics(config, training)
        transcripts = [read_transcripts(features, config.text) for features in (training, held)]
        classes = TokenSettings(unit="word", size=config.pretrain.words + len(SPECIAL_TOKENS))
        words = Tokenizer.build(classes, [t.text for t in transcripts[0] if t.spans is not None])
        clips = [_word_clips(timed, words, config.pretrain.context) for timed in transcripts]
        if not all(clips):
            return _skip(run, f"{dev if clips[0] else train} has no word times")
        (run.out / "skipped").unlink(missing_ok=True)
        log.info("%d clips of %d words", len(clips[0]), len(words) - len(SPECIAL_TOKENS))
        card = Card(
            kind="word_classifier",
            inputs={"train": training.fingerprint, "dev": held.fingerprint},
            data=run.places(train=train, dev=dev),
        )
        run.train(
            card, config, config.pretrain, words,
            lambda network: WordTask(network, config, (training, clips[0]), (held, clips[1])),
            training.clip_digests.values(),
        )  # fmt: skip
    return None


def _skip(run: Run, cause: str) -> None:
    log.info("%s, so pretraining is skipped", cause)
    write_lines(run.out / "skipped", [cause])


def _word_clips(transcripts: list[Transcript], words: Tokenizer, context: float) -> list[WordClip]:
    margin = context * FRAME_RATE
    return [
        WordClip(transcript, label, max(start - margin, 0), min(end + margin, transcript.frames))
        for transcript in transcripts
        if transcript.spans is not None
        for label, (start, end) in zip(words.encode(transcript.text), transcript.spans, strict=True)
        if label != UNKNOWN
    ]


class WordTask:
    def __init__(
        self,
        network: nn.Module,
        config: Config,
        train: tuple[FeatureSet, list[WordClip]],
        dev: tuple[FeatureSet, list[WordClip]],
    ):
        self.network, self._settings = network, config.pretrain
        self._augment = config.augment.changed(config.pretrain.augment)
        (self._features, self._clips), (self._dev_features, self._dev_clips) = train, dev

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[Plan]:
        speed, offset = self._augment.speed, self._settings.offset
        moves = rng.integers(-offset, offset + 1, len(self._clips)).tolist()
        excerpts = [
            Excerpt.random(clip.start + move, clip.end + move, 2, speed, rng)
            for clip, move in zip(self._clips, moves, strict=True)
        ]
        return self._batches(self._clips, excerpts, rng)

    def _batches(
        self, clips: list[WordClip], excerpts: list[Excerpt], rng: np.random.Generator | None
    ) -> list[Plan]:
        pairs, lengths = list(zip(clips, excerpts, strict=True)), [e.length for e in excerpts]
        return [*budget_batches(pairs, lengths, self._settings.batch_frames, rng)]

    def load(self, plan: Plan, rng: np.random.Generator) -> WordBatch:
        augment = self._augment
        times = [drop_and_double(excerpt.times, 2, augment, rng) for _, excerpt in plan]
        batch = _batch(
            plan, [mask_time(c, augment, rng) for c in _read(self._features, plan, times)]
        )
        return batch._replace(video=jitter(batch.video, augment, rng))

    def losses(self, batch: WordBatch) -> dict[str, Tensor]:
        logits = self.network(batch.video, batch.lengths)
        return {"word": F.cross_entropy(logits, batch.labels, label_smoothing=LABEL_SMOOTHING)}

    def evaluate(self) -> DevFigures:
        clips, device = self._dev_clips, next(self.network.parameters()).device
        excerpts = [Excerpt(c.start, 1, max(round(c.end - c.start), 1)) for c in clips]
        loss = errors = 0.0
        for plan in self._batches(clips, excerpts, None):
            frames = _read(self._dev_features, plan, [excerpt.times for _, excerpt in plan])
            batch = to_device(_batch(plan, frames), device)
            logits = self.network(batch.video, batch.lengths)
            loss += F.cross_entropy(logits, batch.labels, reduction="sum").item()
            errors += (logits.argmax(1) != batch.labels).sum().item()
        return DevFigures(loss / len(clips), 100 * errors / len(clips))


def _read(features: FeatureSet, plan: Plan, times: list[np.ndarray]) -> list[Tensor]:
    return list(map(sample, (features.video(clip.transcript.utterance) for clip, _ in plan), times))


def _batch(plan: Plan, frames: list[Tensor]) -> WordBatch:
    return WordBatch(*pad_clips(frames), torch.tensor([clip.label for clip, _ in plan]))
