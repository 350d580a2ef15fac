"""Telling word clips apart: LRW's task, and stage 3's pretraining of the front end."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.bulk import in_bulk
from lrkit.core.files import write_lines
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.data.splits import hold_out
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import Card
from lrkit.features.augment import (
    Excerpt,
    draw_moves,
    drop_and_double,
    mask_time,
    moved,
    pad_clips,
    random_excerpts,
    sample_video,
)
from lrkit.features.batching import budget_batches
from lrkit.features.camera import through_camera
from lrkit.features.store import FeatureSet
from lrkit.kws.dictionary import Dictionary
from lrkit.media.video import FRAME_RATE
from lrkit.models.word_classifier import INSIDE, OUTSIDE, UNMARKED
from lrkit.tasks.fitting import with_pixel_statistics
from lrkit.tasks.transcripts import Transcript, open_training_data, read_transcripts
from lrkit.text.tokens import SPECIAL_TOKENS, UNKNOWN, Tokenizer, TokenSettings
from lrkit.training import distributed
from lrkit.training.run import Run
from lrkit.training.task import DevFigures

HELD_SHARE, MOST_HELD = 0.05, 500
"""Of the training recordings, where the dev set has no word times."""
LABEL_SMOOTHING = 0.1


class WordClip(NamedTuple):
    transcript: Transcript
    label: int
    start: float
    end: float
    word: Sequence[float] | None
    """Where the word itself starts and ends, if that is known."""


def with_words(transcripts: list[Transcript]) -> list[Transcript]:
    """Those whose words can be cut out. In a corpus of single words, that needs no times."""
    if all(len(transcript.words) == 1 for transcript in transcripts):
        return transcripts
    return [transcript for transcript in transcripts if transcript.spans is not None]


def _hold_out_recordings(
    transcripts: list[Transcript],
) -> tuple[list[Transcript], list[Transcript]]:
    held = set(hold_out({t.utterance.recording for t in transcripts}, HELD_SHARE, MOST_HELD)[1])
    return (
        [t for t in transcripts if t.utterance.recording not in held],
        [t for t in transcripts if t.utterance.recording in held],
    )


def _word_clips(transcripts: list[Transcript], words: Tokenizer, context: float) -> list[WordClip]:
    margin, clips = context * FRAME_RATE, []
    for transcript in transcripts:
        spans = [None] if transcript.spans is None else transcript.spans.tolist()
        for label, span in zip(words.encode(transcript.text), spans, strict=True):
            if label != UNKNOWN:
                start, end = span or (0, transcript.frames)
                reach = max(start - margin, 0), min(end + margin, transcript.frames)
                clips.append(WordClip(transcript, label, *reach, span))
    return clips


def boundary_marks(word: Sequence[float] | None, times: np.ndarray) -> Tensor:
    """For each frame, whether it shows the word. One frame more counts on either side."""
    if word is None:
        return torch.full((len(times),), UNMARKED)
    middles = times + 0.5
    inside = (word[0] - 1 <= middles) & (middles <= word[1] + 1)
    return torch.from_numpy(np.where(inside, INSIDE, OUTSIDE))


class WordBatch(NamedTuple):
    video: Tensor
    lengths: Tensor
    marks: Tensor
    labels: Tensor
    moves: Tensor | None = None


class WordData(NamedTuple):
    features: FeatureSet
    clips: list[WordClip]


Plan = Sequence[tuple[WordClip, Excerpt]]


def pretrain(config: Config, train: Sequence[Path], dev: Path, run: Run) -> None:
    """Where there is nothing to do, a file `skipped` takes the model's place."""
    with run.stage("pretrain"):
        if not config.pretrain.epochs:
            return _skip(run, "pretrain.epochs is 0")
        if "video" not in config.model.modalities:
            return _skip(run, "the model takes no video")
        config, training, held = open_training_data(train, dev, config, "video")
        if training.imported:
            return _skip(run, "imported features need no visual front end")
        config = with_pixel_statistics(config, training)
        words, *data = word_data(config, training, held)
        if not all(clips for _, clips in data):
            return _skip(run, f"{training.name} has no word times, or too few")
        (run.out / "skipped").unlink(missing_ok=True)
        log.info("%d clips of %d words", len(data[0].clips), len(words) - len(SPECIAL_TOKENS))
        keywords = {"the keywords": fingerprint(words.tokens)} if config.kws else {}
        card = Card(
            kind="word_classifier",
            inputs={"train": training.fingerprint, "dev": held.fingerprint, **keywords},
            data=run.places(train=train[0], dev=dev),
        )
        run.train(
            card, config, config.pretrain, words, lambda network: WordTask(network, config, *data),
            training,
        )  # fmt: skip
    return None


def _skip(run: Run, cause: str) -> None:
    log.info("%s, so pretraining is skipped", cause)
    distributed.by_leader(lambda: write_lines(run.out / "skipped", [cause]))


@in_bulk()
def word_data(
    config: Config, training: FeatureSet, held: FeatureSet
) -> tuple[Tokenizer, WordData, WordData]:
    """The classes, and the clips to train and to choose epochs on."""
    timed, dev = (with_words(read_transcripts(f, config.text)) for f in (training, held))
    if timed and not dev:
        log.info("%s has no word times, so some training words take its place", held.name)
        (timed, dev), held = _hold_out_recordings(timed), training
    classes = TokenSettings(unit="word", size=config.pretrain.words + len(SPECIAL_TOKENS))
    texts = [transcript.text for transcript in timed]
    if config.kws and config.kws.split:  # no part of a spotter may learn a dev or test word
        spoken = [word for transcript in timed for word in transcript.words]
        allowed = set(Dictionary.split(config, spoken).keywords("train", spoken)) if spoken else ()
        texts = [word for word in spoken if word in allowed]
    words, context = Tokenizer.build(classes, texts), config.pretrain.context
    return (
        words,
        WordData(training, _word_clips(timed, words, context)),
        WordData(held, _word_clips(dev, words, context)),
    )


class WordTask:
    leaves_weights_out = False

    def __init__(self, network: nn.Module, config: Config, train: WordData, dev: WordData):
        self.network, self._settings = network, config.pretrain
        self._augment = config.augment.changed(config.pretrain.augment)
        self._train, self._dev = train, dev

    @in_bulk()
    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[Plan]:
        clips, speed, offset = self._train.clips, self._augment.speed, self._settings.offset
        spans = np.array([(clip.start, clip.end) for clip in clips]).T
        starts, ends = spans + rng.integers(-offset, offset + 1, len(clips))
        columns = (column.tolist() for column in random_excerpts(starts, ends, 2, speed, rng))
        excerpts = list(map(Excerpt, *columns, strict=True))
        return self._batches(clips, excerpts, rng)

    def _batches(
        self, clips: list[WordClip], excerpts: list[Excerpt], rng: np.random.Generator | None
    ) -> list[Plan]:
        pairs, lengths = list(zip(clips, excerpts, strict=True)), [e.length for e in excerpts]
        return [*budget_batches(pairs, lengths, self._settings.batch_frames, rng)]

    def load(self, plan: Plan, rng: np.random.Generator) -> WordBatch:
        augment, chance = self._augment, self._settings.boundaries
        times = [drop_and_double(excerpt.times, 2, augment, rng) for _, excerpt in plan]
        clips = _read(self._train.features, plan, times)
        frames = [mask_time(through_camera(clip, augment, rng), augment, rng) for clip in clips]
        marked = [chance > 0 and rng.random() < chance for _ in plan]
        batch = _batch(plan, frames, times, marked)
        return batch._replace(moves=draw_moves(batch.video, augment, rng))

    def losses(self, batch: WordBatch) -> dict[str, Tensor]:
        logits = self.network(moved(batch.video, batch.moves), batch.lengths, batch.marks)
        return {"word": F.cross_entropy(logits, batch.labels, label_smoothing=LABEL_SMOOTHING)}

    def evaluate(self) -> DevFigures:
        """Without word boundaries, unless the network always has them."""
        (features, clips), device = self._dev, next(self.network.parameters()).device
        excerpts = [Excerpt(c.start, 1, max(round(c.end - c.start), 1)) for c in clips]
        loss = errors = 0.0
        for plan in distributed.share(self._batches(clips, excerpts, None)):
            times = [excerpt.times for _, excerpt in plan]
            marked = [self._settings.boundaries == 1] * len(plan)
            batch = to_device(_batch(plan, _read(features, plan, times), times, marked), device)
            logits = self.network(batch.video, batch.lengths, batch.marks)
            loss += F.cross_entropy(logits, batch.labels, reduction="sum").item()
            errors += (logits.argmax(1) != batch.labels).sum().item()
        loss, errors = distributed.totals(loss, errors)
        return DevFigures(loss / len(clips), 100 * errors / len(clips))


def _read(features: FeatureSet, plan: Plan, times: list[np.ndarray]) -> list[Tensor]:
    pairs = zip(plan, times, strict=True)
    return [sample_video(features, clip.transcript.utterance, shown) for (clip, _), shown in pairs]


def _batch(
    plan: Plan, frames: list[Tensor], times: list[np.ndarray], marked: list[bool]
) -> WordBatch:
    spans = (clip.word if mark else None for (clip, _), mark in zip(plan, marked, strict=True))
    marks = pad_sequence(list(map(boundary_marks, spans, times, strict=True)), batch_first=True)
    return WordBatch(*pad_clips(frames), marks, torch.tensor([clip.label for clip, _ in plan]))
