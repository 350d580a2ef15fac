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
from lrkit.features.augment import Excerpt, jitter, pad_clips
from lrkit.features.batching import budget_batches
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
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
    """Without word times there is nothing to do, and a file `skipped` takes the model's place."""
    with stage_log(run.out / "log" / "pretrain.log"):
        config, training, held = open_training_data(train, dev, config)
        transcripts = [read_transcripts(features, config.text) for features in (training, held)]
        classes = TokenSettings(unit="word", size=config.pretrain.words + len(SPECIAL_TOKENS))
        words = Tokenizer.build(classes, [t.text for t in transcripts[0] if t.spans is not None])
        clips = [_word_clips(timed, words, config.pretrain.context) for timed in transcripts]
        (skipped := run.out / "skipped").unlink(missing_ok=True)
        if not all(clips):
            cause = f"{dev if clips[0] else train} has no word times"
            log.info("%s, so pretraining is skipped", cause)
            write_lines(skipped, [cause])
            return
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
        self.network, self._config = network, config
        (self._features, self._clips), (self._dev_features, self._dev_clips) = train, dev

    def plan_epoch(self, rng: np.random.Generator) -> list[Plan]:
        speed = self._config.augment.speed
        excerpts = [Excerpt.random(clip.start, clip.end, 2, speed, rng) for clip in self._clips]
        return self._batches(self._clips, excerpts, rng)

    def _batches(
        self, clips: list[WordClip], excerpts: list[Excerpt], rng: np.random.Generator | None
    ) -> list[Plan]:
        lengths = [excerpt.length for excerpt in excerpts]
        batches = budget_batches(lengths, self._config.pretrain.batch_frames, rng)
        return [[(clips[index], excerpts[index]) for index in batch] for batch in batches]

    def load(self, plan: Plan, rng: np.random.Generator) -> WordBatch:
        batch = _read(self._features, plan)
        return batch._replace(video=jitter(batch.video, self._config.augment, rng))

    def losses(self, batch: WordBatch) -> dict[str, Tensor]:
        logits = self.network(batch.video, batch.lengths)
        return {"word": F.cross_entropy(logits, batch.labels, label_smoothing=LABEL_SMOOTHING)}

    def evaluate(self) -> DevFigures:
        clips, device = self._dev_clips, next(self.network.parameters()).device
        excerpts = [Excerpt(c.start, 1, max(round(c.end - c.start), 1)) for c in clips]
        loss = errors = 0.0
        for plan in self._batches(clips, excerpts, None):
            batch = to_device(_read(self._dev_features, plan), device)
            logits = self.network(batch.video, batch.lengths)
            loss += F.cross_entropy(logits, batch.labels, reduction="sum").item()
            errors += (logits.argmax(1) != batch.labels).sum().item()
        return DevFigures(loss / len(clips), 100 * errors / len(clips))


def _read(features: FeatureSet, plan: Plan) -> WordBatch:
    clips = [excerpt.sample(features.video(clip.transcript.utterance)) for clip, excerpt in plan]
    return WordBatch(*pad_clips(clips), torch.tensor([clip.label for clip, _ in plan]))
