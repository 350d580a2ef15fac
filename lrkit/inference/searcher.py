"""From an encoding to text: putting together the scorers of a model and a language."""

from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError
from lrkit.experiment.model_dir import ModelDir
from lrkit.inference.network import Encoding, TrainedRecognizer
from lrkit.inference.setups import Language
from lrkit.lm.grammar import GrammarScorer
from lrkit.lm.lstm import LstmScorer
from lrkit.lm.ngram import Ngram, NgramScorer
from lrkit.models.language_model import LanguageModel
from lrkit.models.scorer import Scorer
from lrkit.search.basic_scorers import LengthBonus, mean_of
from lrkit.search.ctc import greedy_search, prefix_search
from lrkit.search.hypothesis import Panel, Result
from lrkit.search.joint import joint_search
from lrkit.search.prefix_scorers import CtcPrefixScorer, WordStateScorer
from lrkit.search.settings import SearchSettings
from lrkit.text.grammar import read_grammar


class Searcher:
    def __init__(self, model: TrainedRecognizer, language: Language):
        self._model, self.language = model, language
        self._language_scorers: dict[str, Scorer] = {"length": LengthBonus(len(model.tokenizer))}
        if language.lm:
            self._language_scorers["lm"] = self._load_lm(language.lm)
        if path := language.grammar:
            grammar = read_grammar(path, model.config.text.normalize)
            self._language_scorers["grammar"] = GrammarScorer(grammar, model.tokenizer, path)

    def _load_lm(self, path: Path) -> Scorer:
        model = self._model
        if not path.is_dir():
            return NgramScorer(Ngram(path), model.tokenizer, model.files.card.common_words)
        files = ModelDir(path)
        network = files.load("language_model").to(model.device)
        assert isinstance(network, LanguageModel)
        if files.tokenizer.tokens != model.tokenizer.tokens:
            raise LrkitError(
                f"{path}: its tokens are not those of {model.files.path}; "
                f"train one with `lrkit lm lstm --model {model.files.path}`"
            )
        return LstmScorer(network)

    def check(self, settings: SearchSettings) -> None:
        if settings.method != "joint" and not self._model.members[0].ctc_output:
            raise UsageError(f"{self._model.files.path} has no CTC head; use --search joint")
        if settings.method == "greedy" and (self.language.lm or self.language.grammar):
            raise UsageError("greedy search takes no LM or grammar; add --lm none")

    def best_text(self, encoding: Encoding, settings: SearchSettings) -> str:
        return self.text(self.search(encoding, settings))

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
        if self.language.lm:
            weights["lm"] = settings.lm_weight
        if self.language.grammar:
            weights["grammar"] = 1.0
        return weights

    def search(self, encoding: Encoding, settings: SearchSettings) -> list[Result]:
        """The n-best list. The frame-synchronous searches read an ensemble's first member."""

        def rank(result: Result) -> float:
            return settings.normalise(result.score, len(result.tokens))

        if settings.method == "greedy":
            return greedy_search(encoding.ctc[0])
        weights = self.weights(settings)
        if settings.method == "ctc":
            others = self._panel(weights | {"ctc": 0}, encoding)  # the search itself adds CTC
            if results := prefix_search(encoding.ctc[0], others, settings.beam):
                return sorted(results, key=rank, reverse=True)
            # No prefix in the last beam completed the grammar. A search by labels gets there.
        return joint_search(self._panel(weights, encoding), settings.beam, encoding.steps, rank)

    def _panel(self, weights: dict[str, float], encoding: Encoding) -> Panel:
        scorers = {name: (w, self._scorer(name, encoding)) for name, w in weights.items() if w}
        return Panel(scorers, len(self._model.tokenizer))

    def _scorer(self, name: str, encoding: Encoding) -> Scorer:
        model = self._model
        if name == "ctc":
            return mean_of([CtcPrefixScorer(frames) for frames in encoding.ctc])
        if name == "attention":
            return mean_of([
                mean_of([member.decoder.scorer(streams) for streams in copies], as_logits=True)
                for member, copies in zip(model.members, encoding.streams, strict=True)
                if member.decoder
            ])  # fmt: skip
        if name == "word_states" and encoding.word_states is not None:
            return WordStateScorer(encoding.word_states, model.config.model.word_states)
        return self._language_scorers[name]
