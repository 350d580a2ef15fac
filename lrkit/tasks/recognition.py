"""Stage 4: training a recogniser."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import CHECKPOINTS, Card
from lrkit.features.store import FeatureSet
from lrkit.models.recognizer import Ensemble
from lrkit.tasks import fitting
from lrkit.tasks.inherited_tokens import choose_tokens
from lrkit.tasks.recognition_data import RecognitionData
from lrkit.tasks.recognition_task import RecognitionTask
from lrkit.tasks.transcripts import (
    Transcript,
    open_training_data,
    read_transcripts,
)
from lrkit.text.tokens import UNKNOWN, Tokenizer, TokenSettings
from lrkit.text.words import commonest_words
from lrkit.training.run import Run

AUXILIARY_WORDS = TokenSettings(unit="word", size=1000)
"""The words of the word-state target, when the model's own tokens are not words."""


def train(config: Config, train: Sequence[Path], dev: Path, run: Run) -> None:
    with run.stage("train"):
        config, training, held = open_training_data(train, dev, config, config.model.modality)
        transcripts, dev_transcripts = (read_transcripts(f, config.text) for f in (training, held))
        _require_senses(config, training)
        config = fitting.with_imported_features(config, training)
        config = fitting.with_pixel_statistics(config, training)
        texts = [transcript.text for transcript in transcripts]
        if not any(texts):
            raise LrkitError(f"{training.name}: there are no words in its text")
        tokenizer, unchanged = choose_tokens(config, texts, run.init)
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


def _require_senses(config: Config, features: FeatureSet) -> None:
    for sense in config.model.senses:
        if not features.having(sense):
            raise LrkitError(
                f"{features.name}: no utterance has {sense}, "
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
