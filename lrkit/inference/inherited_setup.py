"""What an adapted model can keep of the decoding set-up of the model that it started from."""

from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.experiment.model_dir import ModelDir
from lrkit.inference.language_scorers import load_grammar, load_scorers
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.setups import STORED, Language, StoredSetups
from lrkit.lm.corpus import read_sentences
from lrkit.search.settings import SearchSettings
from lrkit.text.grammar import Grammar


def inherited_setup(
    model: TrainedRecognizer, source: Path, search: SearchSettings
) -> dict[Language, SearchSettings]:
    """The default LMs and grammar of `source` that still fit, with the settings to tune from.

    Those are its tuned ones, unless `search` has been changed. Empty if nothing of it fits.
    """
    start = ModelDir(source)
    default, tuned = StoredSetups(start).choose(None, None)
    kept = {}
    for part in STORED:
        path = getattr(default, part)
        if path and (cause := _misfit(model, Language(**{part: path}))):
            log.info("not keeping the %s of %s: %s", part.replace("_", " "), source, cause)
        else:
            kept[part] = path
    language = Language(**kept)
    if default and not language:
        return {}
    return {language: tuned if search == start.config.search else search}


def _misfit(model: TrainedRecognizer, language: Language) -> str | None:
    try:
        load_scorers(model, language)
    except LrkitError as error:
        return str(error)
    if language.grammar:  # a small dev set may lack the sentences that it would rule out
        rule = model.config.text
        grammar = load_grammar(model, language.grammar)
        for sentence in dict.fromkeys(read_sentences(model.files.data_dir("train"), rule)):
            if not _allows(grammar, sentence):
                return f"it does not allow the training sentence '{sentence}'"
    return None


def _allows(grammar: Grammar, sentence: str) -> bool:
    position = grammar.start
    for word in sentence.split():
        position = grammar.choices(position).get(word, frozenset())
    return grammar.can_end(position)
