"""Stage 4: training a recogniser. Its task for the trainer, and its losses."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import or_
from pathlib import Path
from statistics import fmean

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import CHECKPOINTS, Card, ModelDir
from lrkit.features.augment import moved
from lrkit.features.shards import Record
from lrkit.features.spectra import SPECTRUM_SIZE
from lrkit.features.store import FeatureSet
from lrkit.models.padding import length_mask, lengths_of, mask_on, pack, unpack
from lrkit.models.recognizer import Ensemble, Recognizer, state_count
from lrkit.models.stream import Stream, side_by_side
from lrkit.scoring.score import score
from lrkit.search.ctc import greedy_search
from lrkit.tasks import fitting
from lrkit.tasks.curriculum import CurriculumStage, Example
from lrkit.tasks.recognition_data import Batch, RecognitionData
from lrkit.tasks.stored_features import store_features
from lrkit.tasks.transcripts import (
    NO_TARGET,
    Transcript,
    open_training_data,
    read_transcripts,
)
from lrkit.text.normalize import commonest_words
from lrkit.text.tokens import BLANK, UNKNOWN, Tokenizer, TokenSettings
from lrkit.training import distributed
from lrkit.training.run import Run
from lrkit.training.task import DevFigures

AUXILIARY_WORDS = TokenSettings(unit="word", size=1000)
"""The words of the word-state target, when the model's own tokens are not words."""
Plan = tuple[int, Sequence[list[Example]], int]
"""A member, its batches of this epoch, and the number of one."""


def train(config: Config, train: Sequence[Path], dev: Path, run: Run) -> None:
    with run.stage("train"):
        config, training, held = open_training_data(train, dev, config, config.model.modality)
        transcripts, dev_transcripts = (read_transcripts(f, config.text) for f in (training, held))
        _require_modalities(config, training)
        config = fitting.with_imported_features(config, training)
        config = fitting.with_pixel_statistics(config, training)
        texts = [transcript.text for transcript in transcripts]
        if not any(texts):
            raise LrkitError(f"{training.name}: there are no words in its text")
        tokenizer, unchanged = _choose_tokens(config, texts, run.init)
        learned = run.inherited_parts()
        knows_states = unchanged and "state_output" in learned
        config = fitting.without_missing_targets(config, training, transcripts, knows_states)
        config = fitting.without_pointless_freezing(config, learned)

        def make_task(network: nn.Module) -> RecognitionTask:
            assert isinstance(network, Ensemble)
            _report_tokens(tokenizer, dev_transcripts)
            words = (
                tokenizer if tokenizer.unit == "word" else Tokenizer.build(AUXILIARY_WORDS, texts)
            )
            data = RecognitionData(training, transcripts, config, tokenizer, words)
            dev_data = RecognitionData(held, dev_transcripts, config, tokenizer, words)
            _report_unusable(run, [data, dev_data])
            return RecognitionTask(network, config, data, dev_data, run.out / CHECKPOINTS)

        card = Card(
            kind="recognizer",
            inputs={"train": training.fingerprint, "dev": held.fingerprint},
            data=run.places(train=train[0], dev=dev),
            common_words=commonest_words(texts),
        )
        run.train(card, config, config.train, tokenizer, make_task, training)


def _require_modalities(config: Config, features: FeatureSet) -> None:
    for modality in config.model.modalities:
        if not features.having(modality):
            raise LrkitError(
                f"{features.name}: no utterance has {modality}, "
                f"and model.modality is {config.model.modality}"
            )


def _report_tokens(tokenizer: Tokenizer, dev: list[Transcript]) -> None:
    tokens = [token for transcript in dev for token in tokenizer.encode(transcript.text)]
    unknown = 100 * tokens.count(UNKNOWN) / max(len(tokens), 1)
    log.info(
        "%d %s tokens; %.1f%% of the dev set is unknown", len(tokenizer), tokenizer.unit, unknown
    )


def _report_unusable(run: Run, sets: Sequence[RecognitionData]) -> None:
    unused: dict[str, str] = {}
    for data in sets:
        unused |= data.features.rejected | data.examples.unusable
    path = run.list_unused(unused)
    for data in sets:
        features = data.features
        used, read = len(data.examples.transcripts), len(features.utterances)
        if not used:
            raise LrkitError(f"{features.name}: no utterance can be used; see {path}")
        if used < read:
            log.warning("%s: using %d of %d utterances; see %s", features.name, used, read, path)


class RecognitionTask:
    """The members of an ensemble take turns, each with its own order and augmentation."""

    def __init__(
        self,
        ensemble: Ensemble,
        config: Config,
        train: RecognitionData,
        dev: RecognitionData,
        scratch: Path,
    ):
        self._config, self._train, self._dev, self._scratch = config, train, dev, scratch
        sizes = len(train.tokenizer), len(train.state_words)
        self._members = [RecognitionLoss(r, config, *sizes) for r in ensemble.recognizers]
        self.network = nn.ModuleList(self._members)
        self.leaves_weights_out = len(self._members) > 1 or len(config.model.modalities) > 1
        self._stage = CurriculumStage.of(config, 1)
        self._stored: dict[int, dict[str, Record]] = {}

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[Plan]:
        self._stage, self._stored = CurriculumStage.of(self._config, epoch), {}
        if self._stage.stored_features:
            first_epoch = self._config.train.phase_at(epoch)[1].start
            for number, member in enumerate(self._members):
                directory = self._scratch / f"features{first_epoch}.{number}"
                self._stored[number] = store_features(
                    member.recognizer, self._train.features, directory
                )
        draws = [self._train.examples.draw(self._stage, rng) for _ in self._members]
        turns = product(range(max(map(len, draws))), enumerate(draws))
        return [(member, batches, n) for n, (member, batches) in turns if n < len(batches)]

    def load(self, plan: Plan, rng: np.random.Generator) -> Batch:
        member, batches, number = plan
        batch = self._train.load(
            batches[number], rng, self._stage.augment, self._stored.get(member)
        )
        return batch._replace(member=member)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self._members[batch.member](batch, self._stage.sampling, bool(self._stored))

    def evaluate(self) -> DevFigures:
        """The members' mean. The error is the WER of greedy CTC, or of teacher-forced guesses."""
        device, unused = next(self.network.parameters()).device, np.random.default_rng(0)
        guesses: list[dict[str, str]] = [{} for _ in self._members]
        total = tokens = 0.0
        for examples in distributed.share(self._dev.examples.whole()):
            batch = to_device(self._dev.load(examples, unused), device)
            sizes = (batch.token_lengths + 1).tolist()
            for member, guessed in zip(self._members, guesses, strict=True):
                loss, logits = member.measure(batch)
                total, tokens = total + loss * sum(sizes), tokens + sum(sizes)
                for example, row, size in zip(examples, logits.cpu().numpy(), sizes, strict=True):
                    guessed[example.transcript.utterance.id] = self._guess(example, row, size)
        total, tokens = distributed.totals(total, tokens)
        guesses = [reduce(or_, distributed.gather(guessed)) for guessed in guesses]
        references = self._dev.features.references(self._config.text)
        errors = (score(references, guessed).total.error_rate for guessed in guesses)
        return DevFigures(total / tokens, fmean(errors))

    def _guess(self, example: Example, logits: np.ndarray, tokens: int) -> str:
        model, decode = self._config.model, self._dev.tokenizer.decode
        if not model.ctc:
            return decode(logits[:tokens].argmax(1))
        return decode(
            greedy_search(logits[: example.excerpt.length * model.steps_per_frame])[0].tokens
        )


class RecognitionLoss(nn.Module):
    """Holds the heads that only training needs, which keeps them out of the model's files."""

    def __init__(self, recognizer: Recognizer, config: Config, tokens: int, state_words: int):
        super().__init__()
        self.recognizer, self._weights = recognizer, config.train.loss
        width, parts = recognizer.width, config.model.word_states
        self.state_output = self.middle_output = None
        if parts and not recognizer.state_output:
            self.state_output = nn.Linear(width, state_count(state_words, parts))
        self.sound_output = nn.Linear(width, SPECTRUM_SIZE) if self._weights.sound else None
        if self._weights.intermediate_ctc:
            self.middle_output = nn.Linear(recognizer.middle_width, tokens)

    def forward(self, batch: Batch, sampling: float, stored: bool) -> dict[str, Tensor]:
        weights, streams = self._weights, self._encode(batch, stored)
        losses, (encoded, mask, middle, _) = {}, side_by_side(streams)
        steps = mask.shape[1] // batch.frames.shape[1]
        hidden, frames = pack(encoded, mask), pack(batch.frames.repeat_interleave(steps, 1), mask)
        if head := self.state_output or self.recognizer.state_output:
            loss = _cross_entropy(head(hidden), batch.states[frames], weights.label_smoothing)
            losses["word_states"] = weights.word_states * loss
        if self.sound_output:
            spectra = batch.spectra[frames]
            has_audio = ~spectra.isnan()
            errors = (self.sound_output(hidden) - spectra.nan_to_num()).abs() * has_audio
            losses["sound"] = weights.sound * errors.sum() / has_audio.sum().clamp(min=1)
        # CTC comes last, as torch's makes the host wait for a GPU.
        losses |= self._token_losses(batch, streams, weights.label_smoothing, sampling)[0]
        if self.middle_output:
            logits = self.middle_output(F.layer_norm(middle, middle.shape[-1:]))
            losses["intermediate_ctc"] = weights.intermediate_ctc * _ctc(logits, mask, batch)
        return losses

    def measure(self, batch: Batch) -> tuple[float, Tensor]:
        """The loss per token, and the logits of CTC or, without it, of the decoder."""
        losses, logits = self._token_losses(batch, self._encode(batch, False), 0, 0)
        return sum(loss.item() for loss in losses.values()), logits.float()

    def _encode(self, batch: Batch, stored: bool) -> list[Stream]:
        """The streams of each sentence."""
        features, device = {}, batch.frames.device
        for modality, frontend, _ in self.recognizer.paths():
            if (clips := batch.clips.get(modality)) is not None:
                present = batch.present[modality]
                shown = length_mask(batch.clip_lengths[present], clips.shape[1], device)
                clips = moved(clips, batch.moves) if modality == "video" else clips
                vectors = clips if stored and modality == "video" else frontend(clips, shown)
                having = mask_on(device, present.repeat_interleave(batch.clip_lengths))
                features[modality] = F.embedding(batch.frames, unpack(pack(vectors, shown), having))
        mask = length_mask(batch.lengths, batch.frames.shape[1], device)
        return self.recognizer.encode(features, mask)

    def _token_losses(
        self, batch: Batch, streams: list[Stream], smoothing: float, sampling: float
    ) -> tuple[dict[str, Tensor], Tensor]:
        recognizer, losses = self.recognizer, {}
        if recognizer.decoder:
            logits = recognizer.decoder(batch.inputs, streams, sampling)
            loss = _cross_entropy(logits, batch.targets, smoothing)
            losses["attention"] = self._weights.attention * loss
        if recognizer.ctc_output:
            joined = side_by_side(streams)
            logits = recognizer.ctc_output(joined.hidden)
            losses["ctc"] = _ctc(logits, joined.mask, batch) * self._weights.ctc
        return losses, logits


def _ctc(logits: Tensor, mask: Tensor, batch: Batch) -> Tensor:
    """Per token."""
    steps, sizes = logits.float().log_softmax(-1).transpose(0, 1), batch.token_lengths
    lengths = lengths_of(mask).tolist(), sizes.tolist()
    loss = F.ctc_loss(steps, batch.targets.clamp(min=0), *lengths, BLANK, "sum")  # type: ignore[arg-type]
    return loss / max(int(sizes.sum()), 1)


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The mean over the targets that there are, which may be none."""
    total = F.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), reduction="sum", label_smoothing=smoothing
    )
    return total / (targets != NO_TARGET).sum().clamp(min=1)


def _choose_tokens(
    config: Config, texts: Sequence[str], init: Path | None
) -> tuple[Tokenizer, bool]:
    """The tokens, and whether they are those of `init`, kept on purpose and with none added."""
    start = ModelDir(init) if init and config.train.keep_tokens else None
    if not start or start.card.kind != "recognizer" or start.tokenizer.unit != config.tokens.unit:
        return Tokenizer.build(config.tokens, texts), False
    tokenizer = start.tokenizer.extended(texts, config.tokens.size)
    added = tokenizer.tokens[len(start.tokenizer) :]
    log.info("keeping the tokens of %s%s", init, f", and adding {some(added)}" * bool(added))
    return tokenizer, not added
