"""An n-gram of words or of tokens, read by KenLM."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.lm.arpa_input import fit_for_kenlm
from lrkit.lm.vocabulary import read_vocabulary
from lrkit.text.tokens import WORD_START
from lrkit.text.words import spaced

LOG_10 = math.log(10)
MIN_COVERAGE = 0.2
"""An LM must know this share of a model's commonest words to be of the same language and units."""


class Ngram:
    """An ARPA file, gzipped or not, or a KenLM binary. Scores are natural logarithms."""

    def __init__(self, path: Path):
        try:
            import kenlm
        except ImportError:
            raise LrkitError(
                "n-gram LMs need the kenlm package, which pip cannot build from Python 3.13 on. "
                "Use 3.11 or 3.12, or install lrkit from its source with utils/setup.sh"
            ) from None
        if not path.is_file():
            raise LrkitError(f"{path}: no such LM; `lrkit lm ngram` (stage 5) makes one")
        config = kenlm.Config()
        config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        with fit_for_kenlm(path) as file:
            try:
                self._model = kenlm.Model(os.fsencode(file), config)
            except (OSError, UnicodeDecodeError) as error:
                said = str(error).rpartition("Exception")[2]
                cause = re.sub(r"^ because `.*?'\.", "", said).strip(" .)")[:300]
                raise LrkitError(f"{path}: KenLM cannot read it as an LM: {cause}") from None
            if file != path:
                self.vocabulary = read_vocabulary(file)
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
        return self._model.BaseScore(context, word, after) * LOG_10, after

    def no_context(self) -> Any:
        context = self._new_context()
        self._model.NullContextWrite(context)
        return context

    def scores(self, contexts: Iterable[Any], words: Sequence[str]) -> np.ndarray:
        asked = map(self._model.BaseScore, contexts, words, repeat(self._new_context()))
        return LOG_10 * np.fromiter(asked, float, len(words))

    def contexts_after(self, contexts: Iterable[Any], words: Sequence[str]) -> list[Any]:
        after = [self._new_context() for _ in words]
        list(map(self._model.BaseScore, contexts, words, after, strict=True))
        return after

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
