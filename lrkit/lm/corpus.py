"""Text for language models: reading it, and holding a large one as numbers."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.core.log import log
from lrkit.data.tables import is_word, read_rows, read_table
from lrkit.text.normalize import TextSettings

SAMPLED_LINES = 1000
BREAK = "\0"
"""Ends a sentence, and is word 0. No text file has it."""
BATCH = 2000


def text_file(path: Path) -> Path:
    """A data directory stands for its transcripts."""
    return path / "text" if path.is_dir() else path


def read_sentences(path: Path, rule: TextSettings, ids: bool | None = None) -> list[str]:
    return read_corpus(path, rule, ids).sentences()


def read_corpus(path: Path, rule: TextSettings, ids: bool | None = None) -> NumberedText:
    """Normalised sentences. Unless `ids` says, lines start with an id in a file named `text`."""
    if path.is_dir():
        path, ids = text_file(path), True
    if ids is None:
        ids = path.name == "text"
        _require_layout(path, ids)
        log.info("%s: read as %s", path, "an id and a sentence a line" if ids else "plain text")
    raw = NumberedText.of(
        read_table(path).values() if ids else map(itemgetter(1), read_lines(path))
    )
    if re.search("</?s>", " ".join(raw.vocabulary).lower()):
        raise LrkitError(f"{path}: remove the <s> and </s> markers; lrkit adds its own")
    text = raw.respelled(rule.normalize)
    if not len(text.stream):
        raise LrkitError(f"{path}: there are no words in it")
    if wordless := raw.sentence_count - text.sentence_count:
        log.info("%s: leaving out the lines that have no words: %d", path, wordless)
    return text


def _require_layout(path: Path, ids: bool) -> None:
    """The name may mislead, so that ids would become words, or first words be lost."""
    rows = [(key, rest) for _, key, rest in islice(read_rows(path), SAMPLED_LINES)]
    words = sum(len(key) > 1 and is_word(key) for key, _ in rows)
    if ids and 2 * words > len(rows) and not path.with_name("utt2spk").exists():
        raise LrkitError(
            f"{path}: a file of this name has an id on each line, but '{rows[0][0]}' and others "
            "look like words; rename it, or give --no-ids or --ids"
        )
    numbered = {key for key, rest in rows if re.search(r"\d", key) and not re.search(r"\d", rest)}
    if not ids and len(numbered) > max(0.7 * len(rows), 1):
        raise LrkitError(
            f"{path}: its lines seem to start with ids, such as '{min(numbered)}'; "
            "remove them, or give --ids or --no-ids"
        )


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
        words_at = text.stream != 0
        return NumberedText(text.vocabulary, text.stream[words_at | np.roll(words_at, 1)])

    def digest(self) -> str:
        return hashlib.sha256(
            " ".join(self.vocabulary).encode() + self.stream.tobytes()
        ).hexdigest()

    def sentences(self) -> list[str]:
        words = np.array(self.vocabulary, object)[self.stream].tolist()
        return " ".join([*words, ""]).split(f" {BREAK} ")[:-1]
