"""The one rule for spelling, and what counts as a word in scripts without spaces."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Literal

from lrkit.core.files import visible
from lrkit.core.settings import Settings

APOSTROPHES = "'’"
UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
"""Chinese and Japanese."""
CHARACTER, RUN = re.compile(f"([{UNSPACED}])"), re.compile(f"[{UNSPACED}]+")
LONGEST_MEAN_WORD = 3


class TextSettings(Settings):
    """Stored with the model, and applied to references, grammars and LM text alike.

    Text is always put in NFC, and loses soft hyphens, zero-width spaces and direction marks. The
    joiners of Persian and Indic scripts stay.
    """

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


def spaced(text: str) -> str:
    """
    >>> spaced("看BBC新闻").split()
    ['看', 'BBC', '新', '闻']
    """
    return text if text.isascii() else CHARACTER.sub(r" \1 ", text)


def is_unsegmented(sentences: Iterable[str]) -> bool:
    """Whether it has such characters, in runs too long to be words.

    >>> is_unsegmented(["今天各地天气晴好"]), is_unsegmented(["今天 各地 天气 晴好", "fine"])
    (True, False)
    """
    runs = [len(run) for text in sentences if not text.isascii() for run in RUN.findall(text)]
    return sum(runs) > LONGEST_MEAN_WORD * len(runs)


def is_mostly_unspaced(sentences: Iterable[str]) -> bool:
    text = "".join("".join(sentences).split())
    return not text.isascii() and 2 * sum(map(len, RUN.findall(text))) > len(text)


def commonest_words(sentences: Iterable[str], count: int = 100) -> list[str]:
    counts = Counter(word for sentence in sentences for word in sentence.split())
    return [word for word, _ in counts.most_common(count)]
