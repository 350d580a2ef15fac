"""The one rule for spelling: applied to transcripts, LM text, grammars and references alike."""

import unicodedata
from functools import cache
from typing import Literal

from lrkit.core.invisible import visible
from lrkit.core.settings import Settings

APOSTROPHES = "'’"


class TextSettings(Settings):
    case: Literal["lower", "upper", "keep"] = "lower"
    punctuation: Literal["strip", "keep"] = "strip"
    apostrophes: Literal["inner", "all"] = "inner"
    """Those that stripping leaves: inside words, or also at their edges, as in 'cause."""

    def normalize(self, text: str) -> str:
        """
        >>> TextSettings().normalize("“We’ve  got 12 boxes,” he said.")
        "we've got 12 boxes he said"
        """
        if self.case != "keep":
            text = text.lower() if self.case == "lower" else text.upper()
        text = unicodedata.normalize("NFC", visible(text))
        if text.isalnum():  # most of an LM's vocabulary, which comes a word at a time
            return text
        words = text.split()
        if self.punctuation == "strip":
            edges = "'" if self.apostrophes == "inner" else ""
            words = [part for word in words for part in _without_punctuation(word, edges)]
        return " ".join(words)


def _without_punctuation(word: str, edges: str) -> list[str]:
    if word.isalnum():
        return [word]
    parts = (part.strip(edges) for part in "".join(map(_plain, word)).split())
    return [part for part in parts if part.strip("'")]


@cache
def _plain(character: str) -> str:
    if character in APOSTROPHES:
        return "'"
    return " " if unicodedata.category(character).startswith("P") else character
