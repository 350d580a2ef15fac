"""Stage 4 for a keyword spotter: pairing videos with keywords, as a task for the trainer."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.fingerprint import fingerprint
from lrkit.core.jobs import chunks
from lrkit.core.log import log
from lrkit.data.directory import Utterance
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import CHECKPOINTS, LEXICON, Card, ModelDir
from lrkit.features.augment import (
    Excerpt,
    draw_moves,
    drop_and_double,
    mask_time,
    moved,
    pad_clips,
    sample,
    sample_video,
)
from lrkit.features.batching import budget_batches
from lrkit.features.camera import through_camera
from lrkit.features.shards import Record
from lrkit.features.store import FeatureSet
from lrkit.kws.dictionary import Dictionary
from lrkit.kws.metrics import TradeOff
from lrkit.kws.network import KeywordSpotter, reversed_letters
from lrkit.kws.settings import KeywordPhase, KeywordSettings
from lrkit.models.padding import length_mask
from lrkit.tasks import fitting
from lrkit.tasks.stored_features import store_features
from lrkit.tasks.transcripts import Transcript, open_training_data, read_transcripts, shifted_pairs
from lrkit.text.tokens import SPECIAL_TOKENS, Tokenizer, TokenSettings
from lrkit.training import distributed
from lrkit.training.run import Run
from lrkit.training.task import DevFigures
from lrkit.training.transfer import parts_of

MARGIN = 3
"""The most frames that are shown before and after a run of words."""
DEV_NEGATIVES = 8
G2P_BATCH = 100
NEAR = 2
"""Frames round a keyword on which the spotter may fire, or not."""


class Sample(NamedTuple):
    """An utterance, or a run of its words."""

    utterance: Utterance
    words: list[str]
    start: float
    frames: int
    spans: np.ndarray | None = None
    """Of its words, in frames from the start of the utterance."""

    def distances(self, word: str, times: np.ndarray) -> np.ndarray:
        """For frames at those times, by how many they miss the word. NaN without word times."""
        if self.spans is None or word not in self.words:
            return np.full(len(times), np.nan)
        starts, ends = self.spans[[said == word for said in self.words]].T[..., None]
        return np.maximum(starts - times - 0.5, times + 0.5 - ends).min(0).clip(min=0)


class Pair(NamedTuple):
    video: int
    """Its place in the batch."""
    keyword: str
    said: bool


class Pairing(NamedTuple):
    videos: list[Sample]
    pairs: list[Pair]


def cut(
    transcripts: Sequence[Transcript], size: int | None, rng: np.random.Generator
) -> Iterator[Sample]:
    """Into runs of up to `size` words. An utterance without word times stays whole."""
    for transcript in transcripts:
        utterance, words, spans = transcript.utterance, transcript.words, transcript.spans
        if not size or spans is None:
            yield Sample(utterance, words, 0, transcript.frames, spans)
            continue
        inner = range(int(rng.integers(size)) + 1, len(words), size)
        for first, stop in pairwise([0, *inner, len(words)]):
            before, after = (MARGIN * rng.random(2)).tolist()
            start = max(spans[first, 0] - before, 0)
            end = min(spans[stop - 1, 1] + after, transcript.frames)
            frames = max(round(end - start), 2)
            yield Sample(utterance, words[first:stop], start, frames, spans[first:stop])


def draw_pairings(
    samples: Iterable[Sample],
    keywords: Collection[str],
    videos: int,
    frames: int,
    rng: np.random.Generator,
    negatives: int = 1,
) -> list[Pairing]:
    """Batches of at most so many `videos` and padded `frames`, of the videos with a keyword."""
    wanted = set(keywords)
    useful = [sample for sample in samples if not wanted.isdisjoint(sample.words)]
    batches = budget_batches(useful, [s.frames for s in useful], frames, rng, videos)
    pairings = (Pairing(batch, _pairs(batch, wanted, negatives, rng)) for batch in batches)
    return [pairing for pairing in pairings if not all(pair.said for pair in pairing.pairs)]


def _pairs(
    batch: list[Sample], keywords: set[str], negatives: int, rng: np.random.Generator
) -> list[Pair]:
    """Each video with all its keywords, and `negatives` times as many of the batch's others."""
    said = [sorted(keywords.intersection(sample.words)) for sample in batch]
    # With repeats, so that how common a word is says nothing about whether it is said.
    everyone, pairs = [word for words in said for word in words], []
    for video, own in enumerate(said):
        others = [word for word in everyone if word not in own] or sorted(keywords - set(own))
        count = negatives * len(own) if others else 0
        drawn = rng.choice(len(others), count, replace=len(others) < count).tolist()
        pairs += [Pair(video, word, True) for word in own]
        pairs += [Pair(video, others[number], False) for number in drawn]
    return pairs


class KeywordData(NamedTuple):
    features: FeatureSet
    transcripts: list[Transcript]
    keywords: list[str]


class KeywordBatch(NamedTuple):
    video: Tensor
    """Crops, or stored features."""
    lengths: Tensor
    letters: Tensor
    before: Tensor
    targets: Tensor
    """The decoder's, for each keyword."""
    pairs: Tensor
    """(3, pairs): the video, the keyword, and whether it is said there."""
    distances: Tensor | None = None
    """(pairs, time): of each frame from the keyword. NaN where that is not known."""
    moves: Tensor | None = None


class KeywordTask:
    leaves_weights_out = True

    def __init__(
        self,
        network: KeywordSpotter,
        config: Config,
        letters: Tokenizer,
        dictionary: Dictionary,
        data: Sequence[KeywordData],
        scratch: Path,
    ):
        self.network, self._letters, self._scratch = network, letters, scratch
        self._settings, self._augment = dictionary.settings, config.augment
        self._train, self._dev = data
        self._lexicon = dictionary.lexicon
        symbols = sorted({p for phonemes in self._lexicon.values() for p in phonemes})
        self._phonemes = {phoneme: number for number, phoneme in enumerate(symbols, 1)}
        self._phase = self._settings.phase(self._settings.epochs)
        on_dev = KeywordPhase(negatives=DEV_NEGATIVES)
        self._dev_pairings = self._pairings(self._dev, on_dev, np.random.default_rng(0))
        self._stored: list[dict[str, Record]] = [{}, {}]
        self._stored_after, self._epoch = 0, self._settings.epochs

    def _pairings(
        self, data: KeywordData, phase: KeywordPhase, rng: np.random.Generator
    ) -> list[Pairing]:
        samples = cut(data.transcripts, phase.words, rng)
        short = (sample for sample in samples if sample.frames <= (phase.max_frames or math.inf))
        keywords = [w for w in data.keywords if len(self._lexicon[w]) >= (phase.phonemes or 0)]
        sizes = self._settings.batch_videos, self._settings.batch_frames
        return draw_pairings(short, keywords, *sizes, rng, phase.negatives)

    def check(self) -> None:
        """Refuse now what would stop training in a later phase."""
        if not self._dev_pairings:
            advice = "with a small vocabulary, set kws.split=null and lower kws.test_phonemes"
            raise LrkitError(f"{self._dev.features.name}: too few dev keywords are said; {advice}")
        settings = self._settings
        running = {settings.phase_at(epoch + 1)[0] for epoch in range(settings.epochs)}
        for name, phase in settings.phases.items():
            if name not in running:
                if phase.share:
                    log.warning("%d epochs leave none for phase %s", settings.epochs, name)
            elif not self._pairings(self._train, phase, np.random.default_rng(0)):
                raise LrkitError(
                    f"{self._train.features.name}: too few keywords are said for phase {name}; "
                    "lower its `phonemes`, or raise its `max_frames`"
                )

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[Pairing]:
        self._phase = phase = self._settings.phase(epoch)
        self._epoch = epoch
        self._store_features(epoch)
        if not phase.g2p_passes:
            return self._pairings(self._train, phase, rng)
        words = [w for _ in range(phase.g2p_passes) for w in rng.permutation(self._train.keywords)]
        return [Pairing([], [Pair(0, w, True) for w in part]) for part in chunks(words, G2P_BATCH)]

    def _store_features(self, epoch: int) -> None:
        """They hold until the front end learns again."""
        learning = [n for n in range(epoch + 1) if n and "frontend" not in self._frozen(n)]
        changed = max(learning, default=0)
        if changed != self._stored_after:
            self._stored, self._stored_after = [{}, {}], changed
        for number, data in enumerate([self._train, self._dev]):
            directory = self._scratch / f"features{changed}.{number}"
            if changed != epoch and not self._stored[number]:
                self._stored[number] = store_features(self.network, data.features, directory)

    def _frozen(self, epoch: int) -> tuple[str, ...]:
        return self._settings.phase(epoch).freeze

    def load(self, plan: Pairing, rng: np.random.Generator) -> KeywordBatch:
        augment, clips, shown = self._augment, [], []
        for video in plan.videos:
            excerpt = Excerpt.random(video.start, video.start + video.frames, 2, augment.speed, rng)
            shown.append(drop_and_double(excerpt.times, 2, augment, rng))
            clip = through_camera(self._read(0, video.utterance, shown[-1]), augment, rng)
            clips.append(mask_time(clip, augment, rng))
        batch = self._batch(clips, plan.pairs)
        if clips and self._settings.word_times and self._phase.classifier == "locating":
            rows = [plan.videos[n].distances(word, shown[n]) for n, word, _ in plan.pairs]
            batch = batch._replace(distances=pad_sequence([*map(torch.tensor, rows)], True, np.nan))
        return batch._replace(moves=draw_moves(batch.video, augment, rng)) if clips else batch

    def _read(self, number: int, utterance: Utterance, times: np.ndarray) -> Tensor:
        if stored := self._stored[number]:
            return sample(stored[utterance.id].array(0), times)
        return sample_video((self._train, self._dev)[number].features, utterance, times)

    def _batch(self, clips: list[Tensor], pairs: list[Pair]) -> KeywordBatch:
        places = {word: n for n, word in enumerate(dict.fromkeys(p.keyword for p in pairs))}
        targets = letters = list(map(self._letters.encode, places))
        if self._settings.network.keywords.target == "phonemes":
            targets = [[self._phonemes[p] for p in self._lexicon[word]] for word in places]
        return KeywordBatch(
            *(pad_clips(clips) if clips else (torch.zeros(0), torch.zeros(0))),
            reversed_letters(letters),
            *shifted_pairs(targets),
            torch.tensor([(video, places[word], said) for video, word, said in pairs]).T,
        )

    def losses(self, batch: KeywordBatch) -> dict[str, Tensor]:
        encoder, weight, losses = self.network.keywords, self._phase.g2p_weight, {}
        vectors = encoder(batch.letters)
        if len(batch.video):
            logits, said = self._logits(batch, vectors), batch.pairs[2].float()
            if (distances := batch.distances) is not None:
                nearest = distances.nan_to_num(torch.inf).amin(1, keepdim=True)
                elsewhere = logits.masked_fill(~(distances > nearest + NEAR), -torch.inf).amax(1)
                losses["position"] = F.softplus(elsewhere).mean()
                logits = logits.masked_fill(distances > nearest, -torch.inf)
            losses["spotting"] = F.binary_cross_entropy_with_logits(logits.amax(1), said)
        if encoder.decoder and weight:
            written = encoder.decoder(vectors, batch.before)
            losses["g2p"] = weight * F.cross_entropy(written.mT, batch.targets)
        return losses

    def _logits(self, batch: KeywordBatch, vectors: Tensor) -> Tensor:
        network, (videos, keywords, _) = self.network, batch.pairs
        mask = length_mask(batch.lengths, batch.video.shape[1], batch.video.device)
        video = moved(batch.video, batch.moves)
        features = video if self._stored[0] else network.frontend(video, mask)
        encoded = network.stack.encode_video(features, mask)
        logits = network(encoded[videos], mask[videos], vectors[keywords], self._phase.classifier)
        return logits.float()

    def evaluate(self) -> DevFigures:
        """The loss with true and false pairs weighted alike, and the equal error rate."""
        self._store_features(self._epoch)  # a run that resumes after its last epoch planned none
        device, found = next(self.network.parameters()).device, []
        for videos, pairs in distributed.share(self._dev_pairings):
            clips = [self._read(1, v.utterance, Excerpt.whole(v.frames).times) for v in videos]
            batch = to_device(self._batch(clips, pairs), device)
            found.append(self._logits(batch, self.network.keywords(batch.letters)).amax(1).cpu())
        logits = torch.cat(distributed.joined(found))
        said = torch.tensor([pair.said for _, pairs in self._dev_pairings for pair in pairs])
        loss = (F.softplus(-logits[said]).mean() + F.softplus(logits[~said]).mean()) / 2
        error, _ = TradeOff.of(logits.numpy(), said.numpy()).equal_error()
        return DevFigures(loss.item(), 100 * error)


def train_spotter(config: Config, train: Sequence[Path], dev: Path, run: Run) -> None:
    if not config.kws:
        raise UsageError("this config has no `kws` section; use --config kws, or `lrkit train`")
    if config.model.modality != "video":
        raise UsageError(
            "a keyword spotter takes only video; to search the audio, use a recogniser"
        )
    # oneDNN keeps 1,024 kernels, of over a megabyte each here, though no batch's shape comes again.
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(cache, "32")
    with run.stage("train"):
        config, training, held = open_training_data(train, dev, config, "video")
        transcripts, dev_transcripts = (read_transcripts(f, config.text) for f in (training, held))
        config = fitting.with_imported_features(config, training)
        config = fitting.with_pixel_statistics(config, training)
        spoken = _words(transcripts)
        dictionary = Dictionary.split(config, spoken)
        settings = _fitted(dictionary, _has_frontend(run.init, config))
        dictionary = Dictionary(settings, dictionary.lexicon, dictionary.parts)
        config = config.replace(kws=settings)
        keywords = dictionary.keywords("train", spoken)
        dev_keywords = dictionary.keywords("dev", _words(dev_transcripts))
        letters = Tokenizer.build(TokenSettings(unit="char"), keywords)

        def make_task(network: nn.Module) -> KeywordTask:
            assert isinstance(network, KeywordSpotter)
            log.info("%d training and %d dev keywords; the lexicon lacks %d of the text's %d words",
                     len(keywords), len(dev_keywords), len(spoken - dictionary.lexicon.keys()),
                     len(spoken))  # fmt: skip
            if run.init and settings.split and (met := _learned(run.init, spoken) - {*keywords}):
                log.warning("%s has learned %s, which are no training keywords, so a test of them "
                            "is not zero-shot", run.init, some(sorted(met)))  # fmt: skip
            unused = _without_keywords(transcripts, keywords)
            run.list_unused(training.rejected | unused)
            data = [
                KeywordData(training, transcripts, keywords),
                KeywordData(held, dev_transcripts, dev_keywords),
            ]
            task = KeywordTask(network, config, letters, dictionary, data, run.out / CHECKPOINTS)
            task.check()
            return task

        inputs = {"train": training.fingerprint, "dev": held.fingerprint}
        card = Card(
            kind="keyword_spotter",
            inputs={**inputs, "the lexicon": fingerprint(dictionary.lexicon)},
            data=run.places(train=train[0], dev=dev),
        )
        run.train(card, config, settings, letters, make_task, training, dictionary.save)


def _words(transcripts: list[Transcript]) -> set[str]:
    return {word for transcript in transcripts for word in transcript.words}


def _without_keywords(transcripts: list[Transcript], keywords: list[str]) -> dict[str, str]:
    wanted = set(keywords)
    cause = "no training keyword is said in it"
    return {t.utterance.id: cause for t in transcripts if wanted.isdisjoint(t.words)}


def _learned(start: Path, spoken: set[str]) -> set[str]:
    """The words that a model may have been taught. A recogniser is taught all that are said."""
    model = ModelDir(start)
    if model.card.kind == "word_classifier":
        return set(model.tokenizer.tokens[len(SPECIAL_TOKENS) :])
    if model.card.kind == "keyword_spotter":
        return {word for word, part in Dictionary.load(model).parts.items() if part == "train"}
    return spoken


def _has_frontend(start: Path | None, config: Config) -> bool:
    """Of another front end, some layers would be frozen untrained."""
    if not start or "frontend" not in parts_of(ModelDir(start).weights()):
        return False
    theirs, ours = (c.model.frontend for c in (ModelDir(start).config, config))
    return theirs.model_dump(exclude={"pixels"}) == ours.model_dump(exclude={"pixels"})


def _fitted(dictionary: Dictionary, pretrained: bool) -> KeywordSettings:
    """The model keeps a copy of the lexicon, so where that came from is no part of it."""
    settings = dictionary.settings
    phonemes = len({p for phonemes in dictionary.lexicon.values() for p in phonemes})
    phases = {name: phase.model_dump() for name, phase in settings.phases.items()}
    if not pretrained:
        log.info("there is no such pretrained front end to freeze, so it learns with the stack")
        for phase in phases.values():
            if "stack" not in phase["freeze"]:
                phase["freeze"] = [part for part in phase["freeze"] if part != "frontend"]
    network = {"keywords": {"phonemes": phonemes}}
    return settings.changed({"lexicon": LEXICON, "network": network, "phases": phases})
