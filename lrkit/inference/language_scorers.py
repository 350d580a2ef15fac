"""Loading the scorers of a language for a model. Each is imported only when it is used."""

from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.experiment.model_dir import DECODING, ModelDir
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.setups import Language
from lrkit.lm.lstm import LstmScorer
from lrkit.models.language_model import LanguageModel
from lrkit.models.scorer import Scorer
from lrkit.text.grammar import Grammar, read_grammar


def load_scorers(model: TrainedRecognizer, language: Language) -> dict[str, Scorer]:
    scorers: dict[str, Scorer] = {}
    tokenizer, normalize = model.tokenizer, model.config.text.normalize
    if path := language.grammar:
        from lrkit.lm.grammar import GrammarScorer

        scorers["grammar"] = GrammarScorer(load_grammar(model, path), tokenizer, path)
    phrases, words = set[str](), set[str]()
    if language.hot_words:
        from lrkit.lm.hot_words import HotWordScorer, spell_hot_words

        phrases = spell_hot_words(language.hot_words, normalize, tokenizer)
        scorers["hot_words"] = HotWordScorer(phrases, tokenizer)
    if language.lexicon:
        from lrkit.lm.lexicon import LexiconScorer, read_lexicon

        words = read_lexicon(language.lexicon, normalize, tokenizer) | phrases
        scorers["lexicon"] = LexiconScorer(words, tokenizer)
    lms = {"lm": language.lm, "second_lm": language.second_lm}
    return {
        name: _load_lm(model, path, words, phrases) for name, path in lms.items() if path
    } | scorers


def load_grammar(model: TrainedRecognizer, path: Path) -> Grammar:
    stored = path.match(f"{DECODING}/grammar-*")
    return read_grammar(path, model.config.text.normalize, stored)


def _load_lm(model: TrainedRecognizer, path: Path, lexicon: set[str], hot: set[str]) -> Scorer:
    if not path.is_dir():
        from lrkit.lm.ngram import Ngram
        from lrkit.lm.ngram_scorer import NgramScorer, UnlistedNgramScorer

        ngram, common_words = Ngram(path), model.files.card.common_words
        if not ngram.vocabulary:
            return UnlistedNgramScorer(ngram, model.tokenizer, common_words)
        return NgramScorer(ngram, model.tokenizer, common_words, lexicon, hot)
    files = ModelDir(path)
    network = files.load("language_model").to(model.device)
    assert isinstance(network, LanguageModel)
    if files.tokenizer.tokens != model.tokenizer.tokens:
        raise LrkitError(
            f"{path}: its tokens are not those of {model.files.path}; "
            f"train one with `lrkit lm lstm --model {model.files.path}`"
        )
    return LstmScorer(network)
