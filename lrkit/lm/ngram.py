"""An n-gram of words or of tokens, read by KenLM where it is installed."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.lm.arpa_input import GET_KENLM, is_binary, plain_file, read_vocabulary
from lrkit.lm.arpa_reader import ArpaModel
from lrkit.text.tokens import WORD_START
from lrkit.text.words import spaced

LOG_10 = math.log(10)
MIN_COVERAGE = 0.2
"""An LM must know this share of a model's commonest words to be of the same language and units."""


class KenlmModel:
    """KenLM, with the interface of `ArpaModel`."""

    def __init__(self, path: Path):
        import kenlm

        config = kenlm.Config()
        config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        try:
            self._model, self._new_context = kenlm.Model(os.fsencode(path), config), kenlm.State
        except (OSError, UnicodeDecodeError) as error:
            said = str(error).rpartition("Exception")[2]
            raise ValueError(re.sub(r"^ because `.*?'\.", "", said).strip(" .)")[:300]) from None

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def start(self) -> Any:
        context = self._new_context()
        self._model.BeginSentenceWrite(context)
        return context

    def no_context(self) -> Any:
        context = self._new_context()
        self._model.NullContextWrite(context)
        return context

    def score(self, context: Any, word: str) -> tuple[float, Any]:
        after = self._new_context()
        return self._model.BaseScore(context, word, after), after

    def scores(self, contexts: Iterable[Any], words: Sequence[str]) -> np.ndarray:
        asked = map(self._model.BaseScore, contexts, words, repeat(self._new_context()))
        return np.fromiter(asked, float, len(words))

    def contexts_after(self, contexts: Iterable[Any], words: Sequence[str]) -> list[Any]:
        after = [self._new_context() for _ in words]
        list(map(self._model.BaseScore, contexts, words, after, strict=True))
        return after


def _read_model(file: Path) -> KenlmModel | ArpaModel:
    with suppress(ImportError):
        return KenlmModel(file)
    if is_binary(file):
        raise ValueError(f"a binary LM needs KenLM. Use its ARPA file, or {GET_KENLM}")
    return ArpaModel(file)


class Ngram:
    """An ARPA file, compressed or not, or a KenLM binary. Scores are natural logarithms."""

    def __init__(self, path: Path):
        if not path.is_file():
            raise LrkitError(f"{path}: no such LM; `lrkit lm ngram` (stage 5) makes one")
        self.path = path
        with plain_file(path) as file:
            try:
                self._model = _read_model(file)
            except ValueError as error:
                raise LrkitError(f"{path}: cannot read it as an LM: {error}") from None
            if file != path:
                self.vocabulary = read_vocabulary(file)

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def start(self) -> Any:
        return self._model.start()

    def no_context(self) -> Any:
        return self._model.no_context()

    def score(self, context: Any, word: str) -> tuple[float, Any]:
        """The word's score, and the context after it."""
        score, after = self._model.score(context, word)
        return LOG_10 * score, after

    def scores(self, contexts: Iterable[Any], words: Sequence[str]) -> np.ndarray:
        return LOG_10 * self._model.scores(contexts, words)

    def contexts_after(self, contexts: Iterable[Any], words: Sequence[str]) -> list[Any]:
        return self._model.contexts_after(contexts, words)

    @cached_property
    def vocabulary(self) -> list[str]:
        return read_vocabulary(self.path)

    def counts_tokens(self, tokens: Iterable[str]) -> bool:
        """Whether it is an n-gram of such characters or subwords, and not of words."""
        return any(WORD_START in token and token in self for token in tokens)

    def matching_spaces(self, words: Sequence[str]) -> Callable[[str], str]:
        """Puts spaces round Chinese characters, unless the LM knows longer words of them."""
        longer = (word for word in words if len(spaced(word).split()) > 1)
        return str if any(word in self for word in longer) else spaced

    def matching_case(self, words: Sequence[str], common: bool = True) -> Callable[[str], str]:
        """The change of letter case under which the LM knows most of `words`."""
        changes: list[Callable[[str], str]] = [str, str.lower, str.upper]
        known = [sum(change(word) in self for word in words) for change in changes]
        if common and max(known) < MIN_COVERAGE * len(words):
            raise LrkitError(
                f"{self.path}: it knows only {max(known)} of the model's {len(words)} commonest "
                f"words ({some(words)}); it must be an LM of words in the same language"
            )
        return changes[known.index(max(known))]
