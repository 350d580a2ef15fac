"""Stage 4: training a recogniser with CTC, attention and dense auxiliary targets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.errors import LrkitError
from lrkit.core.log import log, stage_log
from lrkit.data.tables import write_table
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import Card
from lrkit.features.spectra import SPECTRUM_SIZE
from lrkit.features.store import FeatureSet
from lrkit.models.padding import length_mask
from lrkit.models.recognizer import Recognizer, word_state_classes
from lrkit.scoring.score import score
from lrkit.search.ctc import greedy_search
from lrkit.tasks.recognition_data import Batch, Example, RecognitionData
from lrkit.tasks.teacher_forcing import NO_TARGET
from lrkit.tasks.transcripts import (
    Transcript,
    commonest_words,
    open_training_data,
    read_transcripts,
)
from lrkit.text.tokens import BLANK, UNKNOWN, Tokenizer, TokenSettings
from lrkit.training.run import Run
from lrkit.training.task import DevFigures

AUXILIARY_WORDS = TokenSettings(unit="word", size=1000)
"""The words of the word-state target, when the model's own tokens are not words."""


def train(config: Config, train: Path, dev: Path, run: Run) -> None:
    with stage_log(run.out / "log" / "train.log"):
        config, training, held = open_training_data(train, dev, config)
        transcripts, dev_transcripts = (read_transcripts(f, config.text) for f in (training, held))
        config = _without_missing_targets(config, training, transcripts)
        texts = [transcript.text for transcript in transcripts]
        if not any(texts):
            raise LrkitError(f"{train / 'text'}: there are no words in it")
        tokenizer = Tokenizer.build(config.tokens, texts)

        def make_task(network: nn.Module) -> RecognitionTask:
            assert isinstance(network, Recognizer)
            _report_tokens(tokenizer, dev_transcripts)
            words = (
                tokenizer if tokenizer.unit == "word" else Tokenizer.build(AUXILIARY_WORDS, texts)
            )
            data = RecognitionData(training, transcripts, config, tokenizer, words)
            dev_data = RecognitionData(held, dev_transcripts, config, tokenizer, words)
            _report_unusable(run.out / "unused", [(training, data), (held, dev_data)])
            return RecognitionTask(network, config, tokenizer, len(words), data, dev_data)

        card = Card(
            kind="recognizer",
            inputs={"train": training.fingerprint, "dev": held.fingerprint},
            data=run.places(train=train, dev=dev),
            common_words=commonest_words(texts),
        )
        run.train(card, config, config.train, tokenizer, make_task, training.clip_digests.values())


def _without_missing_targets(
    config: Config, features: FeatureSet, transcripts: list[Transcript]
) -> Config:
    """A head that would never be trained must not be in the model."""
    model, loss = config.model, config.train.loss
    if model.word_states and all(transcript.spans is None for transcript in transcripts):
        log.info("%s has no word times, so the word-state target is skipped", features.directory)
        loss = loss.replace(word_states=0)
    if loss.sound and not any(map(features.has_sound, features.kept)):
        log.info("%s has no sound, so the sound target is skipped", features.directory)
        loss = loss.replace(sound=0)
    heads = {
        "ctc": model.ctc and loss.ctc > 0,
        "decoder": model.decoder if loss.attention else None,
        "word_states": model.word_states if loss.word_states else 0,
    }
    model = model.parse(model.model_dump() | heads, "train.loss")
    return config.replace(model=model, train=config.train.replace(loss=loss))


def _report_tokens(tokenizer: Tokenizer, dev: list[Transcript]) -> None:
    tokens = [token for transcript in dev for token in tokenizer.encode(transcript.text)]
    unknown = 100 * tokens.count(UNKNOWN) / max(len(tokens), 1)
    log.info(
        "%d %s tokens; %.1f%% of the dev set is unknown", len(tokenizer), tokenizer.unit, unknown
    )


def _report_unusable(path: Path, sets: Sequence[tuple[FeatureSet, RecognitionData]]) -> None:
    unused: dict[str, str] = {}
    for features, data in sets:
        unused |= features.rejected | data.unusable
    write_table(path, unused)
    for features, data in sets:
        used, read = len(data.transcripts), len(features.utterances)
        if not used:
            raise LrkitError(f"{features.directory}: no utterance can be used; see {path}")
        if used < read:
            log.warning(
                "%s: using %d of %d utterances; see %s", features.directory, used, read, path
            )


class RecognitionTask:
    def __init__(
        self,
        recognizer: Recognizer,
        config: Config,
        tokenizer: Tokenizer,
        state_words: int,
        train: RecognitionData,
        dev: RecognitionData,
    ):
        self._recognizer, self._weights, self._tokenizer = recognizer, config.train.loss, tokenizer
        self._train, self._dev = train, dev
        # Heads that only training needs stay outside the recogniser, and out of its files.
        self.network = nn.ModuleDict({"recognizer": recognizer})
        width, parts = config.model.width, config.model.word_states
        self._state_output = recognizer.state_output
        if parts and not self._state_output:
            self._state_output = nn.Linear(width, word_state_classes(state_words, parts))
            self.network["state_output"] = self._state_output
        if self._weights.sound:
            self.network["sound_output"] = nn.Linear(width, SPECTRUM_SIZE)

    def plan_epoch(self, rng: np.random.Generator) -> list[list[Example]]:
        return self._train.plan(rng)

    def load(self, plan: list[Example], rng: np.random.Generator) -> Batch:
        return self._train.load(plan, rng)

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The encoder's output for each sentence, and its mask."""
        shown = length_mask(batch.clip_lengths, batch.video.shape[1])
        frames = self._recognizer.frontend(batch.video, shown)[shown]
        mask = length_mask(batch.lengths, batch.frames.shape[1])
        return self._recognizer.encoder(F.embedding(batch.frames, frames), mask), mask

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        encoded, mask = self._encode(batch)
        hidden, frames = encoded[mask], batch.frames[mask]
        losses, _ = self._token_losses(batch, encoded, self._weights.label_smoothing)
        if self._state_output:
            loss = _cross_entropy(
                self._state_output(hidden), batch.states[frames], self._weights.label_smoothing
            )
            losses["word_states"] = self._weights.word_states * loss
        if self._weights.sound:
            spectra = batch.spectra[frames]
            heard = ~spectra[:, 0].isnan()
            errors = (self.network["sound_output"](hidden[heard]) - spectra[heard]).abs()
            losses["sound"] = self._weights.sound * errors.sum() / max(errors.numel(), 1)
        return losses

    def _token_losses(
        self, batch: Batch, encoded: Tensor, smoothing: float
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The weighted losses per token, and the logits of CTC or, without it, of the decoder."""
        recognizer, losses = self._recognizer, {}
        if recognizer.decoder:
            mask = length_mask(batch.lengths, encoded.shape[1])
            logits = recognizer.decoder(batch.inputs, encoded, mask)
            loss = _cross_entropy(logits, batch.targets, smoothing)
            losses["attention"] = self._weights.attention * loss
        if recognizer.ctc_output:
            logits = recognizer.ctc_output(encoded)
            sizes = (batch.targets != NO_TARGET).sum(1) - 1
            frames = logits.float().log_softmax(-1).transpose(0, 1)
            loss = F.ctc_loss(
                frames, batch.targets.clamp(min=0), batch.lengths, sizes, BLANK, "sum"
            )
            losses["ctc"] = self._weights.ctc * loss / sizes.sum().clamp(min=1)
        return losses, logits

    def evaluate(self) -> DevFigures:
        """The error is the WER of greedy CTC or, without CTC, of teacher-forced guesses."""
        device = next(self.network.parameters()).device
        guesses, total, tokens = {}, 0.0, 0
        for examples in self._dev.plan(None):
            batch = to_device(self._dev.load(examples, None), device)
            encoded, _ = self._encode(batch)
            losses, logits = self._token_losses(batch, encoded, smoothing=0)
            sizes = (batch.targets != NO_TARGET).sum(1).tolist()
            total += sum(loss.item() for loss in losses.values()) * sum(sizes)
            tokens += sum(sizes)
            for example, row, size in zip(examples, logits.cpu().numpy(), sizes, strict=True):
                if self._recognizer.ctc_output:
                    guess = greedy_search(row[: example.excerpt.length])[0].tokens
                else:
                    guess = row[:size].argmax(1)
                guesses[example.transcript.utterance.id] = self._tokenizer.decode(guess)
        return DevFigures(total / tokens, score(self._dev.references(), guesses).total.error_rate)


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The mean over the targets that there are, which may be none."""
    total = F.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), reduction="sum", label_smoothing=smoothing
    )
    return total / (targets != NO_TARGET).sum().clamp(min=1)
