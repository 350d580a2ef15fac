"""A large text as numbers, so that work on its words is done once for each different word."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Self

import numpy as np

BREAK = "\0"
"""Ends a sentence, and is word 0. No text file has it."""
BATCH = 2000


def _numbering() -> dict[str, int]:
    return defaultdict(count(1).__next__, {BREAK: 0})


def _number(words: Sequence[str], numbers: dict[str, int]) -> np.ndarray:
    return np.fromiter(map(numbers.__getitem__, words), np.int32, len(words))


@dataclass(frozen=True)
class NumberedText:
    vocabulary: list[str]
    """In order of first appearance."""
    stream: np.ndarray

    @classmethod
    def of(cls, sentences: Iterable[str]) -> Self:
        numbers, remaining, parts = _numbering(), iter(sentences), [np.zeros(0, np.int32)]
        while batch := list(islice(remaining, BATCH)):
            parts.append(_number(f" {BREAK} ".join([*batch, ""]).split(), numbers))
        return cls(list(numbers), np.concatenate(parts))

    @classmethod
    def joined(cls, texts: Sequence[Self]) -> Self:
        numbers = _numbering()
        parts = [_number(text.vocabulary, numbers)[text.stream] for text in texts]
        return cls(list(numbers), np.concatenate(parts))

    @property
    def sentence_count(self) -> int:
        return len(self.stream) - int(np.count_nonzero(self.stream))

    def respelled(self, spell: Callable[[str], str]) -> NumberedText:
        """`spell` turns a word into any number of words. Sentences left with none are dropped."""
        spellings, text = [BREAK, *map(spell, self.vocabulary[1:])], self
        if spellings != self.vocabulary:
            numbers, split = _numbering(), list(map(str.split, spellings))
            words = _number(list(chain.from_iterable(split)), numbers)
            sizes = np.fromiter(map(len, split), np.int64, len(split))
            repeats = sizes[self.stream]
            shifts = np.repeat(sizes.cumsum()[self.stream] - repeats.cumsum(), repeats)
            text = NumberedText(list(numbers), words[shifts + np.arange(len(shifts))])
        is_word = text.stream != 0
        return NumberedText(text.vocabulary, text.stream[is_word | np.roll(is_word, 1)])

    def digest(self) -> str:
        return hashlib.sha256(
            " ".join(self.vocabulary).encode() + self.stream.tobytes()
        ).hexdigest()

    def sentences(self) -> list[str]:
        words = np.array(self.vocabulary, object)[self.stream].tolist()
        return " ".join([*words, ""]).split(f" {BREAK} ")[:-1]
