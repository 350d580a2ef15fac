"""Counting errors. Printing them is in `reports`."""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.scoring.align import CORRECT, DELETION, INSERTION, MAX_CELLS, SUBSTITUTION, align
from lrkit.text.words import spaced

Unit = Literal["word", "char"]

RESAMPLES = 2000
RANKED = 5
"""How many of a word classifier's candidates count."""


class Counts(NamedTuple):
    sentences: int
    words: int
    correct: int
    substitutions: int
    deletions: int
    insertions: int
    errors: int
    sentence_errors: int

    @property
    def error_rate(self) -> float:
        return percent(self.errors, self.words)


class WordCounts(NamedTuple):
    said: int
    read: int
    correct: int

    @property
    def precision(self) -> float:
        return percent(self.correct, self.read)

    @property
    def recall(self) -> float:
        return percent(self.correct, self.said)


class Sentence(NamedTuple):
    id: str
    speaker: str
    reference: list[str]
    hypothesis: list[str]
    operations: str

    @property
    def errors(self) -> int:
        return len(self.operations) - self.operations.count(CORRECT)

    def columns(self) -> Iterator[tuple[str, str, str]]:
        """Operation, reference word and hypothesis word, with "" in a gap."""
        said, heard = iter(self.reference), iter(self.hypothesis)
        for operation in self.operations:
            yield (
                operation,
                "" if operation == INSERTION else next(said),
                "" if operation == DELETION else next(heard),
            )


@dataclass(frozen=True)
class Score:
    unit: Unit
    sentences: list[Sentence]
    missing: list[str]
    """Utterances with no hypothesis. Their words count as deletions."""
    subsets: Mapping[str, str] = field(default_factory=dict)
    """By utterance, for those that are in one."""
    candidates: Mapping[str, str] | None = None
    """By utterance, a word classifier's best words in order."""

    @cached_property
    def total(self) -> Counts:
        return count(self.sentences)

    @cached_property
    def by_speaker(self) -> dict[str, list[Sentence]]:
        groups = defaultdict(list)
        for sentence in self.sentences:
            groups[sentence.speaker].append(sentence)
        return dict(groups)

    @cached_property
    def by_subset(self) -> dict[str, "Score"]:
        groups, missing = defaultdict(list), set(self.missing)
        for sentence in self.sentences:
            if name := self.subsets.get(sentence.id):
                groups[name.upper()].append(sentence)
        return {
            name: Score(self.unit, spoken, [s.id for s in spoken if s.id in missing])
            for name, spoken in sorted(groups.items())
        }

    def among_best(self, top: int) -> int:
        """How many utterances have their word among the first `top` candidates."""
        ranked = ((self.candidates or {}).get(s.id, "").split()[:top] for s in self.sentences)
        return sum(
            any(split_units(word, self.unit) == sentence.reference for word in words)
            for sentence, words in zip(self.sentences, ranked, strict=True)
        )

    @property
    def bleu(self) -> float:
        """Unigram BLEU with its brevity penalty, from 0 to 100."""
        common = (Counter(s.reference) & Counter(s.hypothesis) for s in self.sentences)
        read = sum(len(sentence.hypothesis) for sentence in self.sentences)
        brevity = math.exp(min(1 - self.total.words / max(read, 1), 0))
        return brevity * percent(sum(words.total() for words in common), read)

    def by_word(self) -> dict[str, WordCounts]:
        said = Counter(word for sentence in self.sentences for word in sentence.reference)
        read = Counter(word for sentence in self.sentences for word in sentence.hypothesis)
        columns = (column for sentence in self.sentences for column in sentence.columns())
        correct = Counter(word for operation, word, _ in columns if operation == CORRECT)
        return {word: WordCounts(said[word], read[word], correct[word]) for word in said | read}

    def interval(self, seed: int = 0) -> tuple[float, float]:
        """The 95% bootstrap interval of the error rate, resampling whole utterances."""
        rows = [(sentence.errors, len(sentence.reference)) for sentence in self.sentences]
        # Drawing counts of each distinct row is the same as drawing rows, at a fixed cost.
        kinds, repeats = np.unique(rows, axis=0, return_counts=True)
        drawn = np.random.default_rng(seed).multinomial(len(rows), repeats / len(rows), RESAMPLES)
        errors, words = (drawn @ kinds).T
        low, high = np.percentile(100 * errors / words.clip(min=1), [2.5, 97.5])
        return float(low), float(high)


def percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def count(sentences: Iterable[Sentence]) -> Counts:
    paths = [sentence.operations for sentence in sentences]
    correct, substituted, deleted, inserted = map(
        "".join(paths).count, (CORRECT, SUBSTITUTION, DELETION, INSERTION)
    )
    return Counts(
        sentences=len(paths),
        words=correct + substituted + deleted,
        correct=correct,
        substitutions=substituted,
        deletions=deleted,
        insertions=inserted,
        errors=substituted + deleted + inserted,
        sentence_errors=sum(bool(path.strip(CORRECT)) for path in paths),
    )


def split_units(text: str, unit: Unit) -> list[str]:
    """Letter case is ignored, as in sclite; all else is literal. Spaces are not characters."""
    text = unicodedata.normalize("NFC", text.lower())
    if unit == "char":
        return list("".join(text.split()))
    return spaced(text).split()


def score(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    unit: Unit = "word",
    speakers: Mapping[str, str] | None = None,
) -> Score:
    """Align every reference with the hypothesis of the same id.

    >>> score({"a": "set red now"}, {"a": "set blue now"}).total.errors
    1
    """
    if extra := sorted(hypotheses.keys() - references.keys()):
        raise LrkitError(f"there is no reference for {some(extra)}")
    names = sorted(references)
    pairs = [
        (split_units(references[name], unit), split_units(hypotheses.get(name, ""), unit))
        for name in names
    ]
    for name, (said, heard) in zip(names, pairs, strict=True):
        if len(said) * len(heard) > MAX_CELLS:
            raise LrkitError(f"{name} is too long to align ({len(said)} {unit}s); split it")
    sentences = [
        Sentence(name, (speakers or {}).get(name) or _speaker_of(name), *pair, operations)
        for name, pair, operations in zip(names, pairs, align(pairs), strict=True)
    ]
    return Score(unit, sentences, [name for name in names if name not in hypotheses])


def _speaker_of(name: str) -> str:
    """sclite's rule: what precedes the first hyphen or, failing that, the first underscore."""
    for separator in "-_":
        if separator in name:
            return name.partition(separator)[0]
    return "all"
