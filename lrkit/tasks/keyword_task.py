"""Keyword spotting as a task for the trainer."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.errors import LrkitError
from lrkit.core.jobs import chunks
from lrkit.core.log import log
from lrkit.data.directory import Utterance
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.keyword_settings import KeywordPhase
from lrkit.features.augment import draw_moves, moved, pad_clips
from lrkit.features.excerpts import Excerpt, drop_and_double, mask_time, sample, sample_video
from lrkit.features.shards import Record
from lrkit.features.store import FeatureSet
from lrkit.models.keyword_encoder import reversed_letters
from lrkit.models.keyword_spotter import KeywordSpotter
from lrkit.models.padding import length_mask
from lrkit.scoring.detection import TradeOff
from lrkit.tasks.keyword_dictionary import Dictionary
from lrkit.tasks.keyword_pairs import Pair, Pairing, cut, draw_pairings
from lrkit.tasks.stored_features import store_features
from lrkit.tasks.teacher_forcing import shifted_pairs
from lrkit.tasks.transcripts import Transcript
from lrkit.text.tokens import Tokenizer
from lrkit.training import ranks
from lrkit.training.task import DevFigures

DEV_NEGATIVES = 8
G2P_BATCH = 100
NEAR = 2
"""Frames round a keyword on which the spotter may fire, or not."""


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
        self._store_features(epoch)
        if not phase.g2p_passes:
            return self._pairings(self._train, phase, rng)
        words = [w for _ in range(phase.g2p_passes) for w in rng.permutation(self._train.keywords)]
        return [Pairing([], [Pair(0, w, True) for w in part]) for part in chunks(words, G2P_BATCH)]

    def _store_features(self, epoch: int) -> None:
        """They hold until the front end learns again."""
        learning = [n for n in range(epoch + 1) if n and "frontend" not in self._frozen(n)]
        changed = max(learning, default=0)
        for number, data in enumerate([self._train, self._dev]):
            directory = self._scratch / f"features{changed}.{number}"
            if changed == epoch:
                self._stored[number] = {}
            elif not self._stored[number]:
                self._stored[number] = store_features(self.network, data.features, directory)

    def _frozen(self, epoch: int) -> tuple[str, ...]:
        return self._settings.phase(epoch).freeze

    def load(self, plan: Pairing, rng: np.random.Generator) -> KeywordBatch:
        augment, clips, shown = self._augment, [], []
        for video in plan.videos:
            excerpt = Excerpt.random(video.start, video.start + video.frames, 2, augment.speed, rng)
            shown.append(drop_and_double(excerpt.times, 2, augment, rng))
            clips.append(mask_time(self._read(0, video.utterance, shown[-1]), augment, rng))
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
        mask = length_mask(batch.lengths, batch.video.shape[1])
        video = moved(batch.video, batch.moves)
        features = video if self._stored[0] else network.frontend(video, mask)
        seen = network.stack.watch(features, mask)
        logits = network(seen[videos], mask[videos], vectors[keywords], self._phase.classifier)
        return logits.float()

    def evaluate(self) -> DevFigures:
        """The loss with true and false pairs weighted alike, and the equal error rate."""
        device, found = next(self.network.parameters()).device, []
        for videos, pairs in ranks.share(self._dev_pairings):
            clips = [self._read(1, v.utterance, Excerpt.whole(v.frames).times) for v in videos]
            batch = to_device(self._batch(clips, pairs), device)
            found.append(self._logits(batch, self.network.keywords(batch.letters)).amax(1).cpu())
        logits = torch.cat(ranks.joined(found))
        said = torch.tensor([pair.said for _, pairs in self._dev_pairings for pair in pairs])
        loss = (F.softplus(-logits[said]).mean() + F.softplus(logits[~said]).mean()) / 2
        error, _ = TradeOff.of(logits.numpy(), said.numpy()).equal_error()
        return DevFigures(loss.item(), 100 * error)
