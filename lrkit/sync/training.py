"""Learning which mouth goes with which audio. The pairs are their own labels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.jobs import chunks, even_size
from lrkit.core.log import log
from lrkit.data.directory import Utterance
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import Card
from lrkit.experiment.settings import SyncSettings
from lrkit.features.augment import draw_moves, moved, pad_clips
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
from lrkit.models.padding import length_mask, lengths_of, mask_on, pack
from lrkit.sync import lips
from lrkit.sync.network import SyncEnsemble
from lrkit.tasks.transcripts import open_training_data
from lrkit.text.tokens import SPECIAL_TOKENS, Tokenizer
from lrkit.training import distributed
from lrkit.training.run import Run
from lrkit.training.task import DevFigures

MARGIN = 5
"""Frames before the first word and after the last."""
MIN_FRAMES, MOST_DEV_CLIPS, DEV_SHIFT = 10, 200, 15


class SyncClip(NamedTuple):
    """A stretch in which a mouth and the audio are in step."""

    speaker: str
    frames: range
    read: Callable[[slice], tuple[np.ndarray, np.ndarray]]
    """The crops or lip shapes, and the (time, samples) audio of some of the frames."""


class Plan(NamedTuple):
    member: int
    clips: Sequence[SyncClip]


class SyncBatch(NamedTuple):
    member: int
    video: Tensor
    audio: Tensor
    lengths: Tensor
    moves: Tensor | None = None


def train_sync(config: Config, train: Sequence[Path], dev: Path, run: Run) -> None:
    """On data directories, which need no text."""
    settings = sync_settings(config)
    with run.stage("train"):
        config, training, held = open_training_data(train, dev, config, "video")
        if training.imported:
            raise LrkitError(f"{training.name}: a sync network needs video, not imported features")
        (clips, unused), (dev_clips, _) = _clips(training), _clips(held)
        unused |= training.rejected

        def make_task(network: nn.Module) -> SyncTask:
            assert isinstance(network, SyncEnsemble)
            listed = run.list_unused(unused)
            if unused:
                log.warning("%d clips cannot be used; see %s", len(unused), listed)
            return SyncTask(network, config, clips, dev_clips)

        card = Card(
            kind="sync_network",
            inputs={"train": training.fingerprint, "dev": held.fingerprint},
            data=run.places(train=train[0], dev=dev),
        )
        run.train(card, config, settings, Tokenizer("char", SPECIAL_TOKENS), make_task)


def sync_settings(config: Config) -> SyncSettings:
    if not config.sync:
        raise UsageError("this config has no `sync` section; use lipsync or syncnet")
    return config.sync


def _clips(features: FeatureSet) -> tuple[list[SyncClip], dict[str, str]]:
    clips, unused = list[SyncClip](), {}
    for utterance in features.kept:
        frames = range(features.frames(utterance))
        if words := utterance.words:
            start, end = round(words[0].start * FRAME_RATE), round(words[-1].end * FRAME_RATE)
            frames = frames[max(start - MARGIN, 0) : end + MARGIN]
        if not features.has_audio(utterance):
            unused[utterance.id] = "it has no audio"
        elif len(frames) < MIN_FRAMES:
            unused[utterance.id] = f"it has fewer than {MIN_FRAMES} frames"
        else:
            read = partial(_read, features, utterance)
            clips.append(SyncClip(utterance.speaker, frames, read))
    if len(clips) < 2:
        raise LrkitError(f"{features.name}: a sync network needs clips with picture and audio")
    return clips, unused


def _read(features: FeatureSet, utterance: Utterance, at: slice) -> tuple[np.ndarray, np.ndarray]:
    return features.video(utterance, at), features.audio_by_frame(utterance)[at]


class SyncTask:
    """Each frame must pick its audio from all in the batch, and each audio its frame."""

    def __init__(
        self,
        network: SyncEnsemble,
        config: Config,
        train: Sequence[SyncClip],
        dev: Sequence[SyncClip],
    ):
        self.network, self._settings, self._augment = network, sync_settings(config), config.augment
        self.leaves_weights_out = len(network.members) > 1
        self._on_landmarks = config.crop.mode == "landmarks"
        self._train = [piece for clip in train for piece in self._pieces(clip)]
        spread = dev[:: math.ceil(len(dev) / MOST_DEV_CLIPS)]
        self._dev = [self._pieces(clip)[0] for clip in spread]
        mean_frames = np.mean([len(clip.frames) for clip in self._train])
        self._size = max(round(self._settings.batch_frames / mean_frames), 1)

    def _pieces(self, clip: SyncClip) -> list[SyncClip]:
        size = even_size(len(clip.frames), self._settings.max_frames)
        starts = range(0, len(clip.frames), size)
        return [clip._replace(frames=clip.frames[start : start + size]) for start in starts]

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[Plan]:
        plans = list[Plan]()
        for member in range(len(self.network.members)):
            own, batches = self._train, list[Plan]()
            while len(batches) < self._settings.min_batches:
                # Another speaker's audio is too easy to tell apart, so a batch keeps to one.
                order = sorted((own[n] for n in rng.permutation(len(own))), key=lambda c: c.speaker)
                batches += [Plan(member, clips) for clips in chunks(order, self._size)]
            plans += batches
        return [plans[n] for n in rng.permutation(len(plans))]

    def load(self, plan: Plan, rng: np.random.Generator) -> SyncBatch:
        batch = self._batch(plan, rng)
        return batch._replace(moves=draw_moves(batch.video, self._augment, rng))

    def _batch(self, plan: Plan, rng: np.random.Generator | None = None) -> SyncBatch:
        pairs = (clip.read(slice(clip.frames.start, clip.frames.stop)) for clip in plan.clips)
        inputs = (_landmark_inputs(*pair, rng) if self._on_landmarks else pair for pair in pairs)
        (video, lengths), (audio, _) = (
            pad_clips([torch.from_numpy(array) for array in arrays])
            for arrays in zip(*inputs, strict=True)
        )
        return SyncBatch(plan.member, video, audio, lengths)

    def losses(self, batch: SyncBatch) -> dict[str, Tensor]:
        return {"contrast": _contrast(self._logits(batch)[0])}

    def _logits(self, batch: SyncBatch) -> tuple[Tensor, Tensor]:
        """(frames of audio, frames of video) over the whole batch, and how many each clip has."""
        member, longest = self.network.member(batch.member), batch.video.shape[1]
        mask = length_mask(batch.lengths, longest, batch.video.device)
        audio = member.encode_audio(batch.audio, mask)
        video = member.encode_video(moved(batch.video, batch.moves), mask)
        inner = length_mask(batch.lengths - member.MARGIN, longest)
        inner[:, : member.MARGIN] = False
        inner = mask_on(mask.device, inner)
        cosines = pack(audio, inner) @ pack(video, inner).T
        return member.SCALE * cosines.float(), lengths_of(inner)

    def evaluate(self) -> DevFigures:
        """The error is the share of clips whose offset is found more than a frame from 0."""
        device, losses, wrong = next(self.network.parameters()).device, [], 0
        for member in range(len(self.network.members)):
            for clips in distributed.share(chunks(self._dev, self._size)):
                logits, counts = self._logits(to_device(self._batch(Plan(member, clips)), device))
                losses += [_contrast(logits).item()] * len(clips)
                for number, rows in enumerate(logits.split(lengths := counts.tolist())):
                    wrong += abs(_best_shift(rows.split(lengths, 1)[number])) > 1
        loss, errors, count = distributed.totals(sum(losses), wrong, len(losses))
        return DevFigures(loss / count, 100 * errors / count)


def _landmark_inputs(
    shapes: np.ndarray, audio: np.ndarray, rng: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    powers = lips.band_powers(audio)
    if rng:
        shapes, powers = lips.augmented(shapes, powers, rng)
    return lips.lip_features(shapes), lips.audio_features(powers)


def _contrast(logits: Tensor) -> Tensor:
    own = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2


def _best_shift(logits: Tensor) -> int:
    centred = logits - logits.mean(1, keepdim=True)
    return max(range(-DEV_SHIFT, DEV_SHIFT + 1), key=lambda s: centred.diagonal(s).sum().item())
