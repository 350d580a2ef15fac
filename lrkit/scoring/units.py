"""What is counted: words or characters, each with a number."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Literal

import numpy as np

from lrkit.scoring.ragged import Ragged
from lrkit.text.words import spaced

Unit = Literal["word", "char"]
Vocabulary = dict[str, int]


def split_units(text: str, unit: Unit) -> list[str]:
    """Letter case is ignored, as in sclite; all else is literal. Spaces are not characters."""
    text = unicodedata.normalize("NFC", text.lower())
    if unit == "char":
        return list("".join(text.split()))
    return spaced(text).split()


def new_vocabulary() -> Vocabulary:
    """Numbers each word when it is first looked up. 0 is the gap, ""."""
    return defaultdict(count(1).__next__, {"": 0})


def numbered(sentences: Iterable[Sequence[str]], vocabulary: Vocabulary) -> Ragged:
    lengths: list[int] = []

    def measured(words: Sequence[str]) -> Sequence[str]:
        lengths.append(len(words))
        return words

    words = chain.from_iterable(map(measured, sentences))
    numbers = np.fromiter(map(vocabulary.__getitem__, words), np.int32)
    return Ragged(numbers, np.array(lengths, np.int64))
