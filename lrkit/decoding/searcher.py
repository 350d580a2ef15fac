"""From encodings to text: putting together the scorers of a model and a language."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.setups import Language
from lrkit.experiment.model_dir import DECODING, ModelDir
from lrkit.lm.lstm import LanguageModel
from lrkit.lm.transformer import TransformerLm
from lrkit.models.scorer import Scorer
from lrkit.models.stream import as_batch
from lrkit.search.ctc import greedy_search
from lrkit.search.hypothesis import Result, WeightedScorers
from lrkit.search.joint import MOST_RISE, joint_search
from lrkit.search.scorers import CtcPrefixScorer, LengthBonus, WordStateScorer, mean_of
from lrkit.search.settings import SearchSettings
from lrkit.text.grammar import Grammar, read_grammar

BATCH_STEPS = 30_000
"""The most encoder steps in a batch."""
BATCH_ROW_STEPS = {"greedy": 0, "ctc": 4_000_000, "joint": 40_000}
"""The most that those can be, times the beam."""
BATCH_SCORES = 20_000_000
"""The most that its steps and hypotheses can be, times the tokens."""
GPU_BATCHES = 4
"""How many times as large those two are for a joint search on a GPU, which waits on launches."""
BATCH_NEURAL_LM_ROWS = 800
LMS = ("lm", "second_lm")
NEVER_REGAINING = {"ctc", "attention", "word_states", "length"}
"""The scorers that give a token no positive score, other than the length bonus and neural LMs."""


class Searcher:
    def __init__(self, model: TrainedRecognizer, language: Language):
        self._model, self.language = model, language
        self._language_scorers = load_scorers(model, language)
        self._neural_lms = {name for name in LMS if (lm := getattr(language, name)) and lm.is_dir()}

    def check(self, settings: SearchSettings) -> None:
        if settings.method != "joint" and not self._model.members[0].ctc_output:
            raise UsageError(f"{self._model.files.path} has no CTC head; use --search joint")
        if settings.method == "greedy" and self.language:
            raise UsageError(
                "greedy search takes no LM, grammar or words; drop them, or use --search ctc"
            )

    def best_text(self, encoding: Encoding, settings: SearchSettings) -> str:
        return self.text(self.search([encoding], settings, 1)[0])

    def text(self, results: Sequence[Result]) -> str:
        """Of the first result. There is none if nothing that the grammar allows fits the clip."""
        return self._model.tokenizer.decode(results[0].tokens) if results else ""

    def weights(self, settings: SearchSettings) -> dict[str, float]:
        """The weight of each scorer that this search has."""
        member, weights = self._model.members[0], {"length": settings.length_bonus}
        if settings.method != "joint" or not member.decoder:
            weights["ctc"] = 1.0
        elif member.ctc_output:
            weights |= {"ctc": settings.ctc_weight, "attention": 1 - settings.ctc_weight}
        else:
            weights["attention"] = 1.0
        if settings.method == "joint" and member.state_output:
            weights["word_states"] = settings.state_weight
        given = {
            "lm": settings.lm_weight,
            "second_lm": settings.second_lm_weight,
            "hot_words": settings.hot_word_bonus,
        }
        weights |= {name: given.get(name, 1.0) for name in self._language_scorers}
        if weights.get("lm") and self._language_scorers["lm"].keeps_to_lexicon:
            del weights["lexicon"]
        return weights

    def search_all(
        self,
        encodings: Iterable[tuple[str, Encoding]],
        settings: SearchSettings,
        most: int | None = None,
    ) -> Iterator[tuple[str, Encoding, list[Result]]]:
        """Each utterance with its n-best list. They are searched in batches."""
        for batch in self._batches(encodings, settings):
            names, encoded = zip(*batch, strict=True)
            yield from zip(names, encoded, self.search(encoded, settings, most), strict=True)

    def _batches(
        self, encodings: Iterable[tuple[str, Encoding]], settings: SearchSettings
    ) -> Iterator[list[tuple[str, Encoding]]]:
        batch, longest = list[tuple[str, Encoding]](), 0
        on_gpu = settings.method == "joint" and self._model.device.type != "cpu"
        scale, tokens = GPU_BATCHES if on_gpu else 1, len(self._model.tokenizer)
        for named in encodings:
            count, longest = len(batch) + 1, max(longest, named[1].steps)
            if batch and (
                count * longest > BATCH_STEPS
                or count * longest * settings.beam > scale * BATCH_ROW_STEPS[settings.method]
                or count * (longest + settings.beam) * tokens > scale * BATCH_SCORES
                or (self._neural_lms and count * settings.beam > BATCH_NEURAL_LM_ROWS)
            ):
                yield batch
                batch, longest = [], named[1].steps
            batch.append(named)
        if batch:
            yield batch

    def search(
        self, encodings: Sequence[Encoding], settings: SearchSettings, most: int | None = None
    ) -> list[list[Result]]:
        """The n-best lists. The frame-synchronous searches read an ensemble's first member."""
        if settings.method == "greedy":
            return [greedy_search(encoding.ctc[0]) for encoding in encodings]
        if settings.method == "joint":
            return self._search_by_labels(encodings, settings, most)
        from lrkit.search.ctc import prefix_search

        lists = prefix_search(
            [encoding.ctc[0] for encoding in encodings],
            self._scorers(settings, encodings, without="ctc"),
            settings.beam,
            token_beam=None if self.language.grammar else settings.token_beam,
            threshold=settings.threshold or float("inf"),
            rank=settings.normalise,
            most=most,
        )
        # If no prefix in the last beam completed the grammar, a search by labels gets there.
        pairs = zip(lists, encodings, strict=True)
        return [found or self._search_by_labels([e], settings, most)[0] for found, e in pairs]

    def _search_by_labels(
        self, encodings: Sequence[Encoding], settings: SearchSettings, most: int | None
    ) -> list[list[Result]]:
        scorers, steps = (
            self._scorers(settings, encodings),
            [encoding.steps for encoding in encodings],
        )
        rise = 0 if set(scorers.names) <= NEVER_REGAINING | self._neural_lms else MOST_RISE
        as_espnet = self._as_espnet(settings)
        return joint_search(
            scorers,
            settings.beam,
            steps,
            settings.normalise,
            as_espnet,
            most,
            rise,
            self._model.device,
            ("ctc",) if settings.lm_in_pre_beam else ("ctc", *LMS),
        )

    def _as_espnet(self, settings: SearchSettings) -> bool:
        """Its pre-beam could drop the only tokens that a grammar or lexicon allows."""
        constrained = self.language.grammar or self.language.lexicon
        return settings.as_espnet and settings.method == "joint" and not constrained

    def _scorers(
        self, settings: SearchSettings, encodings: Sequence[Encoding], without: str = ""
    ) -> WeightedScorers:
        weights = self.weights(settings)
        bonus = LengthBonus(weights.pop("length"), counts_end=self._as_espnet(settings))
        scorers: dict[str, tuple[float, Scorer]] = {"length": (bool(settings.length_bonus), bonus)}
        for name, weight in weights.items():
            if weight and name != without:
                scorers[name] = weight, self._scorer(name, encodings)
        return WeightedScorers(scorers, len(self._model.tokenizer))

    def _scorer(self, name: str, encodings: Sequence[Encoding]) -> Scorer:
        model = self._model
        if name == "ctc":
            heads, barred = zip(*(e.ctc for e in encodings), strict=True), model.tokenizer.unused
            return mean_of([CtcPrefixScorer(head, barred, model.device) for head in heads])
        if name == "word_states":
            labels = [e.word_states for e in encodings if e.word_states is not None]
            return WordStateScorer(labels, model.config.model.word_states, model.device)
        if name == "attention":
            return mean_of([self._decoder(n, encodings) for n in range(len(model.members))])
        return self._language_scorers[name]

    def _decoder(self, member: int, encodings: Sequence[Encoding]) -> Scorer:
        decoder = self._model.members[member].decoder
        assert decoder
        copies = zip(*(encoding.streams[member] for encoding in encodings), strict=True)
        batches = ([as_batch(stream) for stream in zip(*copy, strict=True)] for copy in copies)
        return mean_of([decoder.scorer(streams) for streams in batches], as_logits=True)


def load_scorers(model: TrainedRecognizer, language: Language) -> dict[str, Scorer]:
    scorers: dict[str, Scorer] = {}
    tokenizer, normalize = model.tokenizer, model.config.text.normalize
    if path := language.grammar:
        from lrkit.lm.constraints import GrammarScorer

        scorers["grammar"] = GrammarScorer(load_grammar(model, path), tokenizer, path)
    phrases, words = set[str](), set[str]()
    if language.hot_words:
        from lrkit.lm.constraints import HotWordScorer, spell_hot_words

        phrases = spell_hot_words(language.hot_words, normalize, tokenizer)
        scorers["hot_words"] = HotWordScorer(phrases, tokenizer)
    if language.lexicon:
        from lrkit.lm.constraints import LexiconScorer, read_lexicon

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
    assert isinstance(network, LanguageModel | TransformerLm)
    if files.tokenizer.tokens != model.tokenizer.tokens:
        raise LrkitError(
            f"{path}: its tokens are not those of {model.files.path}; "
            f"train one with `lrkit lm lstm --model {model.files.path}`"
        )
    return network.scorer()
