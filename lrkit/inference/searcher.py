"""From an encoding to text: putting together the scorers of a model and a language."""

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
from lrkit.search.ctc import greedy_search, prefix_search
from lrkit.search.hypothesis import LengthBonus, Panel, Result
from lrkit.search.joint import joint_search
from lrkit.search.prefix_scorers import CtcPrefixScorer, WordStateScorer
from lrkit.search.settings import SearchSettings
from lrkit.text.grammar import read_grammar


class Searcher:
    def __init__(self, model: TrainedRecognizer, language: Language):
        self._model, self.language = model, language
        self._lm = self._load_lm(language.lm) if language.lm else None
        self._grammar = None
        if path := language.grammar:
            grammar = read_grammar(path, model.config.text.normalize)
            self._grammar = GrammarScorer(grammar, model.tokenizer, path)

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
        if settings.method != "joint" and not self._model.network.ctc_output:
            raise UsageError(f"{self._model.files.path} has no CTC head; use --search joint")
        if settings.method == "greedy" and (self._lm or self._grammar):
            raise UsageError("greedy search takes no LM or grammar; add --lm none")

    def best_text(self, encoding: Encoding, settings: SearchSettings) -> str:
        """Empty if nothing that the grammar allows fits the clip."""
        results = self.search(encoding, settings)
        return self._model.tokenizer.decode(results[0].tokens) if results else ""

    def search(self, encoding: Encoding, settings: SearchSettings) -> list[Result]:
        """The n-best list."""
        size = len(self._model.tokenizer)
        scorers: dict[str, tuple[float, Scorer]] = {}
        scorers["length"] = settings.length_bonus, LengthBonus(size)
        if self._lm:
            scorers["lm"] = settings.lm_weight, self._lm
        if self._grammar:
            scorers["grammar"] = 1.0, self._grammar
        if settings.method == "joint":
            panel = Panel(self._lip_scorers(encoding, settings) | scorers, size)
            return joint_search(panel, settings.beam, max_length=len(encoding.hidden))
        assert encoding.ctc is not None
        if settings.method == "greedy":
            return greedy_search(encoding.ctc)
        if results := prefix_search(encoding.ctc, Panel(scorers, size), settings.beam):
            return results
        # No prefix in the last beam completes the grammar. A search by labels always gets there.
        scorers["ctc"] = 1.0, CtcPrefixScorer(encoding.ctc)
        return joint_search(Panel(scorers, size), settings.beam, max_length=len(encoding.ctc))

    def _lip_scorers(
        self, encoding: Encoding, settings: SearchSettings
    ) -> dict[str, tuple[float, Scorer]]:
        decoder = self._model.network.decoder
        scorers: dict[str, tuple[float, Scorer]] = {}
        ctc_weight = 0.0 if encoding.ctc is None else settings.ctc_weight if decoder else 1.0
        if encoding.ctc is not None:
            scorers["ctc"] = ctc_weight, CtcPrefixScorer(encoding.ctc)
        if decoder:
            scorers["attention"] = 1 - ctc_weight, decoder.scorer(encoding.hidden)
        if encoding.word_states is not None:
            states = WordStateScorer(encoding.word_states, self._model.config.model.word_states)
            scorers["word_states"] = settings.state_weight, states
        return scorers
