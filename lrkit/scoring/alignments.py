"""A test set's alignments: arrays for counting, and one `Sentence` at a time for reading."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.scoring import align, alternatives
from lrkit.scoring.align import (
    DELETION,
    INSERTION,
    OPERATIONS,
    Ragged,
    Unit,
    letters,
    new_vocabulary,
    numbered,
    split_units,
)
from lrkit.scoring.alternatives import Transcript


class Sentence(NamedTuple):
    id: str
    speaker: str
    reference: list[str]
    hypothesis: list[str]
    """Either side has "" opposite an optional word that it leaves out."""
    operations: str

    @property
    def errors(self) -> int:
        return len(self.operations) - self.operations.count("C")

    def columns(self) -> Iterator[tuple[str, str, str]]:
        """Operation, reference word and hypothesis word, with "" in a gap."""
        ref, hyp = iter(self.reference), iter(self.hypothesis)
        for operation in self.operations:
            yield (
                operation,
                "" if operation == "I" else next(ref),
                "" if operation == "D" else next(hyp),
            )


@dataclass(frozen=True, eq=False)
class Alignments(Sequence[Sentence]):
    ids: list[str]
    speakers: list[str]
    words: list[str]
    """By number."""
    columns: Ragged
    """As `align` describes them."""

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> Alignments:
        if isinstance(sentences, Alignments):
            return sentences
        numbers = new_vocabulary()
        columns = [(ord(o), numbers[a], numbers[b]) for s in sentences for o, a, b in s.columns()]
        lengths = np.array([len(sentence.operations) for sentence in sentences], np.int64)
        aligned = Ragged(np.array(columns, np.int32).reshape(-1, 3).T, lengths)
        return cls([s.id for s in sentences], [s.speaker for s in sentences], [*numbers], aligned)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return self.take(np.array(index, np.int64))
        operations, ref, hyp = self.columns[index]
        reference, hypothesis = (
            [self.words[number] for number in side.tolist()]
            for side in (ref[operations != INSERTION], hyp[operations != DELETION])
        )
        name, speaker = self.ids[index], self.speakers[index]
        return Sentence(name, speaker, reference, hypothesis, letters(operations))

    def take(self, indices: np.ndarray) -> Alignments:
        chosen = indices.tolist()
        ids, speakers = ([names[n] for n in chosen] for names in (self.ids, self.speakers))
        return Alignments(ids, speakers, self.words, self.columns.take(indices))

    @cached_property
    def tallies(self) -> np.ndarray:
        """(sentences, 4): how many columns are correct, substituted, deleted and inserted."""
        kinds = np.zeros(256, np.uint8)
        kinds[list(OPERATIONS)] = range(4)
        cells = 4 * self.columns.owners + kinds[self.columns.values[0]]
        return np.bincount(cells, minlength=4 * len(self)).reshape(-1, 4)

    @property
    def errors(self) -> np.ndarray:
        return self.tallies[:, 1:].sum(axis=1)

    @property
    def reference_lengths(self) -> np.ndarray:
        return self.tallies[:, :3].sum(axis=1)

    @cached_property
    def by_speaker(self) -> dict[str, list[int]]:
        """The numbers of each speaker's sentences."""
        groups: dict[str, list[int]] = {speaker: [] for speaker in dict.fromkeys(self.speakers)}
        for index, speaker in enumerate(self.speakers):
            groups[speaker].append(index)
        return groups


def align_transcripts(
    ids: list[str], speakers: list[str], ref: list[Transcript], hyp: list[Transcript], unit: Unit
) -> Alignments:
    vocabulary = new_vocabulary()
    pairs = zip(ref, hyp, strict=True)
    is_literal = np.array([isinstance(a, str) and isinstance(b, str) for a, b in pairs], bool)
    literal, marked = np.flatnonzero(is_literal), np.flatnonzero(~is_literal)

    def check(indices: np.ndarray, heights: np.ndarray, widths: np.ndarray, most: int) -> None:
        for index in np.flatnonzero(heights * widths > most):
            raise LrkitError(
                f"{ids[indices[index]]} is too long to align: {heights[index]} against "
                f"{widths[index]} {unit}s, and the limit is {most**0.5:.0f} on each side; split it"
            )

    references, hypotheses = (
        numbered((split_units(str(side[n]), unit) for n in literal.tolist()), vocabulary)
        for side in (ref, hyp)
    )
    check(literal, references.lengths, hypotheses.lengths, align.MAX_CELLS)
    networks = [
        [alternatives.build(side[n], unit, vocabulary) for n in marked] for side in (ref, hyp)
    ]
    heights, widths = (np.array([len(arcs) - 2 for arcs in side]) for side in networks)
    check(marked, heights, widths, alternatives.MAX_CELLS)
    columns = align.align_numbers(references, hypotheses)
    if len(marked):
        columns = Ragged.join([columns, alternatives.align_networks(*networks)], [literal, marked])
    return Alignments(ids, speakers, [*vocabulary], columns)
