"""What is counted: words or characters, each with a number."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count, islice
from typing import Literal

import numpy as np

from lrkit.core.invisible import visible
from lrkit.scoring.ragged import Ragged
from lrkit.text.words import spaced

Unit = Literal["word", "char"]
Vocabulary = dict[str, int]
SENTENCES_AT_ONCE = 200


def split_units(text: str, unit: Unit) -> list[str]:
    """Letter case is ignored, as in sclite; all else that shows is literal. Spaces do not count."""
    text = unicodedata.normalize("NFC", visible(text).lower())
    if unit == "char":
        return list("".join(text.split()))
    return spaced(text).split()


def new_vocabulary() -> Vocabulary:
    """Numbers each word when it is first looked up. 0 is the gap, ""."""
    return defaultdict(count(1).__next__, {"": 0})


def numbered(sentences: Iterable[Sequence[str]], vocabulary: Vocabulary) -> Ragged:
    numbers, lengths, remaining = [np.zeros(0, np.int32)], [], iter(sentences)
    # All the words of a large test set, as strings, would take gigabytes.
    while some := list(islice(remaining, SENTENCES_AT_ONCE)):
        sizes = list(map(len, some))
        words = chain.from_iterable(some)
        numbers.append(np.fromiter(map(vocabulary.__getitem__, words), np.int32, sum(sizes)))
        lengths += sizes
    return Ragged(np.concatenate(numbers), np.array(lengths, np.int64))
