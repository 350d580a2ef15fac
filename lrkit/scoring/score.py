"""Counting errors. Printing them is in `summary`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.scoring.align import CORRECT, Unit, split_units
from lrkit.scoring.alignments import Alignments, Sentence, align_transcripts
from lrkit.scoring.alternatives import Transcript
from lrkit.scoring.significance import bootstrap

RANKED = 5
"""How many of a word classifier's candidates count."""
LEAST_CONFIDENCE = 1e-7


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


@dataclass(frozen=True)
class Score:
    unit: Unit
    sentences: Sequence[Sentence]
    missing: list[str]
    """Utterances with no hypothesis. Their words count as deletions."""
    subsets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By utterance, those that it is in."""
    candidates: Mapping[str, str] | None = None
    """By utterance, a word classifier's best words in order."""
    confidences: Mapping[str, Sequence[tuple[str, float]]] | None = None
    """By utterance, the hypothesis's words, each with its confidence."""
    places: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """By utterance, the recording and channel of an stm segment."""
    _intervals: dict[int, tuple[float, float]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def aligned(self) -> Alignments:
        return Alignments.of(self.sentences)

    @cached_property
    def counts(self) -> np.ndarray:
        """(sentences, the fields of `Counts`)."""
        aligned, errors = self.aligned, self.aligned.errors
        fields = (
            np.ones_like(errors),
            aligned.reference_lengths,
            aligned.tallies,
            errors,
            errors > 0,
        )
        return np.column_stack(fields)

    @cached_property
    def total(self) -> Counts:
        return Counts(*self.counts.sum(axis=0).tolist())

    @cached_property
    def by_speaker(self) -> dict[str, Counts]:
        return {
            speaker: Counts(*self.counts[spoken].sum(axis=0).tolist())
            for speaker, spoken in self.aligned.by_speaker.items()
        }

    @cached_property
    def by_subset(self) -> dict[str, Score]:
        groups, missing = defaultdict(list), set(self.missing)
        for index, utterance in enumerate(self.aligned.ids if self.subsets else ()):
            for name in {name.upper() for name in self.subsets.get(utterance, ()) if name}:
                groups[name].append(index)
        parts = ((name, self.aligned.take(np.array(groups[name]))) for name in sorted(groups))
        return {
            name: Score(self.unit, part, [u for u in part.ids if u in missing])
            for name, part in parts
        }

    def among_best(self, top: int) -> int:
        """How many utterances have their word among the first `top` candidates."""
        ranked = ((self.candidates or {}).get(name, "").split()[:top] for name in self.aligned.ids)
        return sum(
            any(split_units(word, self.unit) == sentence.reference for word in words)
            for sentence, words in zip(self.sentences, ranked, strict=True)
        )

    @cached_property
    def bleu(self) -> float:
        """Unigram BLEU with its brevity penalty, from 0 to 100."""
        columns = self.aligned.columns
        operations, ref, hyp = columns.values
        wrong = operations != CORRECT
        matched = np.count_nonzero(~wrong & (ref != 0) & (hyp != 0))
        # A word that is wrong where it stands still counts if its sentence misses it elsewhere.
        offsets = columns.owners[wrong] * len(self.aligned.words)
        (missed, times_missed), (spare, times_spare) = (
            np.unique((offsets + side)[side != 0], return_counts=True)
            for side in (ref[wrong], hyp[wrong])
        )
        _, here, there = np.intersect1d(missed, spare, assume_unique=True, return_indices=True)
        common = matched + np.minimum(times_missed[here], times_spare[there]).sum()
        read = int(matched + times_spare.sum())
        brevity = math.exp(min(1 - (matched + times_missed.sum()) / max(read, 1), 0))
        return brevity * percent(int(common), read)

    def by_word(self) -> dict[str, WordCounts]:
        words, (operations, ref, hyp) = self.aligned.words, self.aligned.columns.values
        sides = ref, hyp, ref[operations == CORRECT]
        table = np.array([np.bincount(side, minlength=len(words)) for side in sides]).T.tolist()
        return {w: WordCounts(*row) for w, row in zip(words, table, strict=True) if w and any(row)}

    def interval(self, seed: int = 0) -> tuple[float, float]:
        """The 95% bootstrap interval of the error rate, resampling whole utterances."""
        if seed not in self._intervals:
            aligned = self.aligned
            self._intervals[seed] = bootstrap(aligned.errors, aligned.reference_lengths, seed)
        return self._intervals[seed]

    def cross_entropy(self, speaker: str | None = None) -> float | None:
        """NIST's normalised cross entropy (NCE) of the confidences: 1 is perfect, 0 is useless.

        It is None where all words are right, or all are wrong.
        """
        chosen = self.aligned.by_speaker[speaker] if speaker else slice(None)
        correct, substituted, _, inserted = self.aligned.tallies[chosen].sum(axis=0).tolist()
        if not correct or not (wrong := substituted + inserted):
            return None
        prior = sum(part * math.log(part / (correct + wrong)) for part in (correct, wrong))
        return 1 - float(self._log_likelihoods[chosen].sum()) / prior

    @cached_property
    def _log_likelihoods(self) -> np.ndarray:
        """For each sentence, of its words being right or wrong, given their confidences."""
        rated = (pair for name in self.aligned.ids for pair in (self.confidences or {})[name])
        sure = np.array([value for word, value in rated for _ in split_units(word, self.unit)])
        sure = sure.clip(LEAST_CONFIDENCE, 1 - LEAST_CONFIDENCE)
        columns = self.aligned.columns
        operations, _, hyp = columns.values
        logs = np.log(np.where(operations[hyp != 0] == CORRECT, sure, 1 - sure))
        return np.bincount(columns.owners[hyp != 0], logs, len(self.aligned))


def percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def score(
    references: Mapping[str, Transcript],
    hypotheses: Mapping[str, Transcript],
    unit: Unit = "word",
    speakers: Mapping[str, str] | None = None,
    sort: bool = True,
) -> Score:
    """Align every reference with the hypothesis of the same id.

    >>> score({"a": "set red now"}, {"a": "set blue now"}).total.errors
    1
    """
    if extra := sorted(hypotheses.keys() - references.keys()):
        raise LrkitError(f"there is no reference for {some(extra)}")
    names, known = sorted(references) if sort else list(references), speakers or {}
    aligned = align_transcripts(
        names,
        [known.get(name) or _speaker_of(name) for name in names],
        [references[name] for name in names],
        [hypotheses.get(name, "") for name in names],
        unit,
    )
    return Score(unit, aligned, [name for name in names if name not in hypotheses])


def _speaker_of(name: str) -> str:
    """sclite's rule: what precedes the first hyphen or, failing that, the first underscore."""
    for separator in "-_":
        if separator in name:
            return name.partition(separator)[0]
    return "all"
