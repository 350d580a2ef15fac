"""Stage 4: training a recogniser."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

import numpy as np
from torch import Tensor, nn

from lrkit.core.errors import LrkitError
from lrkit.core.log import log, stage_log
from lrkit.data.tables import write_table
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import Card
from lrkit.features.store import FeatureSet
from lrkit.models.recognizer import Ensemble
from lrkit.scoring.score import score
from lrkit.search.ctc import greedy_search
from lrkit.tasks.recognition_data import Batch, Example, RecognitionData
from lrkit.tasks.recognition_loss import RecognitionLoss
from lrkit.tasks.teacher_forcing import NO_TARGET
from lrkit.tasks.transcripts import (
    Transcript,
    commonest_words,
    open_training_data,
    read_transcripts,
)
from lrkit.text.tokens import UNKNOWN, Tokenizer, TokenSettings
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
            assert isinstance(network, Ensemble)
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
    """The members of an ensemble take turns, each with its own order and augmentation."""

    def __init__(
        self,
        ensemble: Ensemble,
        config: Config,
        tokenizer: Tokenizer,
        state_words: int,
        train: RecognitionData,
        dev: RecognitionData,
    ):
        self._tokenizer, self._train, self._dev = tokenizer, train, dev
        self._members = [RecognitionLoss(r, config, state_words) for r in ensemble.recognizers]
        self.network = nn.ModuleList(self._members)

    def plan_epoch(self, rng: np.random.Generator) -> list[tuple[int, list[Example]]]:
        rounds = zip_longest(*(self._train.plan(rng) for _ in self._members))
        return [(member, batch) for turns in rounds for member, batch in enumerate(turns) if batch]

    def load(self, plan: tuple[int, list[Example]], rng: np.random.Generator) -> Batch:
        member, examples = plan
        return self._train.load(examples, rng)._replace(member=member)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self._members[batch.member](batch)

    def evaluate(self) -> DevFigures:
        """The members' mean. The error is the WER of greedy CTC, or of teacher-forced guesses."""
        losses, errors = zip(*map(self._evaluate, self._members), strict=True)
        return DevFigures(fmean(losses), fmean(errors))

    def _evaluate(self, member: RecognitionLoss) -> DevFigures:
        device = next(member.parameters()).device
        guesses, total, tokens = {}, 0.0, 0
        for examples in self._dev.plan(None):
            batch = to_device(self._dev.load(examples, None), device)
            loss, logits = member.measure(batch)
            sizes = (batch.targets != NO_TARGET).sum(1).tolist()
            total, tokens = total + loss * sum(sizes), tokens + sum(sizes)
            for example, row, size in zip(examples, logits.cpu().numpy(), sizes, strict=True):
                if member.recognizer.ctc_output:
                    guess = greedy_search(row[: example.excerpt.length])[0].tokens
                else:
                    guess = row[:size].argmax(1)
                guesses[example.transcript.utterance.id] = self._tokenizer.decode(guess)
        return DevFigures(total / tokens, score(self._dev.references(), guesses).total.error_rate)
