"""An n-gram of words or of tokens as a scorer, through KenLM, for any kind of token."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.models.scorer import CACHED_SCORES, State
from lrkit.text.tokens import END, SPECIAL_TOKENS, WORD_START, Tokenizer
from lrkit.text.words import spaced

MIN_COVERAGE = 0.2
"""An LM must know this share of a model's commonest words to be of the same language and units."""


class Ngram:
    """An ARPA file, gzipped or not, or a KenLM binary. Scores are natural logarithms."""

    def __init__(self, path: Path):
        try:
            import kenlm
        except ImportError:
            raise LrkitError(
                "n-gram LMs need the kenlm package; utils/setup.sh builds it"
            ) from None
        if not path.is_file():
            raise LrkitError(f"{path}: no such LM; `lrkit lm ngram` (stage 5) makes one")
        config = kenlm.Config()
        config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        try:
            self._model = kenlm.Model(str(path), config)
        except (OSError, UnicodeDecodeError) as error:
            cause = str(error).rpartition("Exception")[2].strip(" .)")[:300]
            raise LrkitError(f"{path}: KenLM cannot read it as an LM: {cause}") from None
        self.path, self._new_context = path, kenlm.State

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def start(self) -> Any:
        context = self._new_context()
        self._model.BeginSentenceWrite(context)
        return context

    def score(self, context: Any, word: str) -> tuple[float, Any]:
        """The word's score, and the context after it."""
        after = self._new_context()
        return self._model.BaseScore(context, word, after) * math.log(10), after

    def counts_tokens(self, tokens: Iterable[str]) -> bool:
        """Whether it is an n-gram of such characters or subwords, and not of words."""
        return any(WORD_START in token and token in self for token in tokens)

    def matching_spaces(self, words: Sequence[str]) -> Callable[[str], str]:
        """Puts spaces round Chinese characters, unless the LM knows longer words of them."""
        longer = (word for word in words if len(spaced(word).split()) > 1)
        return str if any(word in self for word in longer) else spaced

    def matching_case(self, words: Sequence[str]) -> Callable[[str], str]:
        """The change of letter case under which the LM knows most of `words`."""
        changes: list[Callable[[str], str]] = [str, str.lower, str.upper]
        known = [sum(change(word) in self for word in words) for change in changes]
        if max(known) < MIN_COVERAGE * len(words):
            raise LrkitError(
                f"{self.path}: it knows only {max(known)} of the model's {len(words)} commonest "
                f"words ({some(words)}); it must be an LM of words in the same language"
            )
        return changes[known.index(max(known))]


class NgramScorer:
    """Scores each word as it is completed. Its memory is KenLM's context and the word so far."""

    def __init__(self, ngram: Ngram, tokenizer: Tokenizer, common_words: Sequence[str]):
        space: Callable[[str], str] = str
        if ngram.counts_tokens(tokenizer.tokens):  # each token is then a word to it
            common_words = tokenizer.tokens[len(SPECIAL_TOKENS) :]
            tokenizer = Tokenizer("word", tokenizer.tokens)
        else:
            space = ngram.matching_spaces(common_words)
        self._ngram, self._spellings = ngram, list(map(space, tokenizer.spellings))
        self._recase = ngram.matching_case(space(" ".join(common_words)).split())
        self._starts_word = np.array([text.startswith(" ") for text in self._spellings])
        self._ending_words = [n for n, text in enumerate(self._spellings) if " " in text.lstrip()]
        # An unknown word pays for its letters too, or running words together would be cheap.
        letters = len(set("".join(tokenizer.spellings)))
        self._letter_cost = 0.0 if tokenizer.unit == "word" else math.log(letters)
        self._state = lru_cache(CACHED_SCORES // len(tokenizer))(self._make_state)

    def start(self) -> State:
        return self._state(self._ngram.start(), "")

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        return [
            self._state(*self._spell(context, partial, self._spellings[token])[1:])
            for (_, (context, partial)), token in zip(states, tokens, strict=True)
        ]

    def _spell(self, context: Any, partial: str, text: str) -> tuple[float, Any, str]:
        """Add `text`: the score of the words that it completes, and the memory after it."""
        *complete, partial = (partial + text).split(" ")
        total = 0.0
        for word in map(self._recase, filter(None, complete)):
            score, context = self._ngram.score(context, word)
            total += score if word in self._ngram else score - self._letter_cost * len(word)
        return total, context, partial

    def _make_state(self, context: Any, partial: str) -> State:
        closing, closed, _ = self._spell(context, partial, " ")
        scores = self._starts_word * closing
        scores[self._ending_words] = [
            self._spell(context, partial, self._spellings[token])[0] for token in self._ending_words
        ]
        scores[END] = closing + self._ngram.score(closed, "</s>")[0]
        return State(scores, (context, partial))
