"""Stage 4 for a keyword spotter."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from lrkit.core.errors import UsageError, some
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.experiment.config import Config
from lrkit.experiment.keyword_settings import KeywordSettings
from lrkit.experiment.model_dir import CHECKPOINTS, LEXICON, Card, ModelDir
from lrkit.models.keyword_spotter import KeywordSpotter
from lrkit.tasks import fitting
from lrkit.tasks.keyword_dictionary import Dictionary
from lrkit.tasks.keyword_task import KeywordData, KeywordTask
from lrkit.tasks.transcripts import Transcript, open_training_data, read_transcripts
from lrkit.text.tokens import SPECIAL_TOKENS, Tokenizer, TokenSettings
from lrkit.training.initialise import parts_of
from lrkit.training.run import Run


def train_spotter(config: Config, train: Sequence[Path], dev: Path, run: Run) -> None:
    if not config.kws:
        raise UsageError("this config has no `kws` section; use --config kws, or `lrkit train`")
    if config.model.modality != "video":
        raise UsageError("a keyword spotter only sees; to search the sound, use a recogniser")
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
