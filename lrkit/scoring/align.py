"""sclite's alignment of a hypothesis with a reference, for many pairs at a time.

An alignment is an array (3, columns): the operation's letter, the reference word's number and the
hypothesis word's number, with 0 in a gap.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice
from typing import Literal

import numpy as np

from lrkit.core.files import visible
from lrkit.text.normalize import spaced

Unit = Literal["word", "char"]
Vocabulary = dict[str, int]
SENTENCES_AT_ONCE = 200
CORRECT, SUBSTITUTION, DELETION, INSERTION = OPERATIONS = b"CSDI"
SUBSTITUTION_COST, GAP_COST = 4, 3
BATCH_CELLS = 2_000_000
DIAGONALS = 4096
"""So many of a table's anti-diagonals have their moves held at once."""
MAX_CELLS = 100_000**2
"""The largest product of the two lengths. It bounds the time."""

_SUBSTITUTION, _TWO_GAPS = np.uint8(SUBSTITUTION_COST), np.uint8(2 * GAP_COST)
_STOP, _UP, _LEFT, _DIAGONAL = np.arange(4, dtype=np.uint8)
"""Moves. On equal cost sclite prefers the later one."""


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    """(..., items): the sequences end to end."""
    lengths: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Ragged], places: Sequence[np.ndarray]) -> Ragged:
        """Gather parts, given where each of their sequences belongs."""
        values = np.concatenate([part.values for part in parts], axis=-1)
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(values, lengths).take(np.argsort(np.concatenate(places)))

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each sequence starts, and then where the last one ends."""
        return np.concatenate([[0], self.lengths.cumsum()])

    @property
    def owners(self) -> np.ndarray:
        """For each item, the number of its sequence."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[..., self.bounds[index] : self.bounds[index + 1]]

    def take(self, indices: np.ndarray) -> Ragged:
        lengths = self.lengths[indices]
        items = (self.bounds[indices] - lengths.cumsum() + lengths).repeat(lengths)
        items += np.arange(len(items))
        return Ragged(self.values.take(items, axis=-1), lengths)

    def padded(self) -> np.ndarray:
        """(..., sequences, longest), filled up with 0."""
        used = np.arange(self.lengths.max(initial=0)) < self.lengths[:, None]
        table = np.zeros((*self.values.shape[:-1], *used.shape), self.values.dtype)
        table[..., used] = self.values
        return table


def split_units(text: str, unit: Unit) -> list[str]:
    """Letter case is ignored, as in sclite; all else that shows is literal. Spaces do not count."""
    text = text.lower()
    if not text.isascii():
        text = unicodedata.normalize("NFC", visible(text))
    return spaced(text).split() if unit == "word" else list("".join(text.split()))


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


def align(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[str]:
    """For each (reference, hypothesis), its operations as a string of C, S, I and D.

    >>> align([("a b".split(), "b a".split()), (["a"], [])])
    ['DCI', 'D']
    """
    vocabulary = new_vocabulary()
    ref, hyp = (numbered((pair[side] for pair in pairs), vocabulary) for side in (0, 1))
    aligned = align_numbers(ref, hyp)
    return [letters(aligned[index][0]) for index in range(len(pairs))]


def letters(operations: np.ndarray) -> str:
    return operations.astype(np.uint8).tobytes().decode()


def align_numbers(ref: Ragged, hyp: Ragged) -> Ragged:
    places = list(batches(ref.lengths, hyp.lengths))
    if not places:
        return Ragged(np.zeros((3, 0), np.int32), ref.lengths)
    paths = Ragged.join([_best_paths(ref.take(p), hyp.take(p)) for p in places], places)
    return Ragged(_columns(paths.values, ref.values, hyp.values), paths.lengths)


def _columns(moves: np.ndarray, ref: np.ndarray, hyp: np.ndarray) -> np.ndarray:
    columns = np.zeros((3, len(moves)), np.int32)
    columns[1][moves != _LEFT], columns[2][moves != _UP] = ref, hyp
    columns[0] = np.array([0, DELETION, INSERTION, SUBSTITUTION], np.uint8)[moves]
    columns[0][columns[1] == columns[2]] = CORRECT
    return columns


def batches(heights: np.ndarray, widths: np.ndarray) -> Iterator[np.ndarray]:
    """Indices of pairs whose tables are of similar size."""
    height_class, width_class = (np.frexp(sizes | 15)[1] for sizes in (heights, widths))
    classes = 64 * height_class + width_class
    order = np.lexsort((heights, classes))
    for group in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        cells = (heights[group].max(initial=0) + 1) * (widths[group].max(initial=0) + 1)
        size = max(1, BATCH_CELLS // cells)
        yield from (group[first : first + size] for first in range(0, len(group), size))


def _best_paths(ref: Ragged, hyp: Ragged) -> Ragged:
    """Each pair's moves. Of a long pair, they are worked out only for a stretch at a time."""
    table = _Table(*(np.ascontiguousarray(side.padded().T) for side in (ref, hyp)))
    rows, columns, pairs = ref.lengths, hyp.lengths, np.arange(len(ref.lengths))
    starts, saved = range(0, max((rows + columns).max(), 1), DIAGONALS), [table.state]
    for start in starts[:-1]:
        saved.append(table.fill(saved[-1], start, rows.max(), columns.max())[0])
    steps = []
    for start in reversed(starts):
        width = columns.max()
        moves = table.fill(saved.pop(), start, rows.max(), width, with_moves=True)[1]
        while True:
            diagonals = rows + columns
            places = np.minimum(rows, width - columns) * (diagonals > start)
            step = moves[np.maximum(diagonals - start, 0), places, pairs]
            if not np.count_nonzero(step):
                break
            steps.append(step)
            rows, columns = rows - (step & _UP), columns - (step >> 1)
    paths = np.array(steps[::-1], np.uint8).reshape(len(steps), len(pairs)).T
    return Ragged(paths[paths != _STOP], np.count_nonzero(paths, axis=1))


class _Table:
    """What each cell's best path saves over a path of gaps alone, for (words, pairs) of each side.

    Only the differences between neighbours are kept, which fit in bytes, and the cells of an
    anti-diagonal do not depend on each other (Suzuki and Kasahara, 2018).
    """

    def __init__(self, references: np.ndarray, hypotheses: np.ndarray):
        words = np.min_scalar_type(max(references.max(initial=0), hypotheses.max(initial=0)))
        self._references, self._backwards = references.astype(words), hypotheses[::-1].astype(words)
        self.state = np.zeros((len(references) + len(hypotheses), references.shape[1]), np.uint8)
        """Each row's last difference from the cell above, then each column's from the left."""

    def fill(
        self, state: np.ndarray, start: int, height: int, width: int, with_moves: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next `DIAGONALS` after `start`, within so many rows and columns.

        Gives the new state, and the best move into each cell as (diagonal, place on it, pairs).
        """
        height, width, state = int(height), int(width), state.copy()
        downs, acrosses = np.split(state, [len(self._references)])
        count = max(min(DIAGONALS, height + width - start), 0)
        longest = min(height, width, max(height + width - start, 0))
        moves = np.zeros(((count + 1) * with_moves, longest + 1, state.shape[1]), np.uint8)
        for diagonal in range(start + 1, start + count + 1):
            top = max(diagonal - width, 0)
            rows = slice(max(top, 1) - 1, min(diagonal - 1, height))
            shift = len(acrosses) - diagonal + 1
            columns = slice(rows.start + shift, rows.stop + shift)
            down, across = downs[rows], acrosses[columns]
            saving = (self._references[rows] == self._backwards[columns]).view(np.uint8)
            saving *= _SUBSTITUTION
            saving += _TWO_GAPS - _SUBSTITUTION
            best = np.maximum(down, across)
            np.maximum(best, saving, out=best)
            if with_moves:
                own = moves[diagonal - start]
                own[0] = _LEFT  # the edges have one move; other cells are filled in next
                own[min(diagonal, height) - top] = _UP if diagonal <= height else _LEFT
                sideways = (best == down).view(np.uint8) + _UP
                inner = own[rows.start + 1 - top : rows.stop + 1 - top]
                np.maximum(sideways, (best == saving).view(np.uint8) * _DIAGONAL, out=inner)
            downs[rows], acrosses[columns] = best - across, best - down
        return state, moves
