"""sclite's alignment of a hypothesis with a reference, for many pairs at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

CORRECT, SUBSTITUTION, INSERTION, DELETION = "CSID"
SUBSTITUTION_COST, GAP_COST = 4, 3
BATCH_CELLS = 4_000_000
MAX_CELLS = 500_000_000
"""The largest product of the two lengths. The table of moves takes a byte a cell."""

Pair = tuple[Sequence[str], Sequence[str]]


def align(pairs: Sequence[Pair]) -> list[str]:
    """For each (reference, hypothesis), its operations as a string of C, S, I and D.

    >>> align([("a b".split(), "b a".split()), (["a"], [])])
    ['DCI', 'D']
    """
    numbers: dict[str, int] = defaultdict(count(1).__next__)
    operations = [""] * len(pairs)
    for batch in _batches(pairs):
        references = _table([pairs[index][0] for index in batch], numbers)
        hypotheses = _table([pairs[index][1] for index in batch], numbers)
        lengths = np.count_nonzero(references, axis=0), np.count_nonzero(hypotheses, axis=0)
        traced = _trace_back(_best_moves(references, hypotheses), *lengths)
        for index, moves in zip(batch, traced, strict=True):
            operations[index] = moves
    return operations


def _batches(pairs: Sequence[Pair]) -> Iterator[list[int]]:
    """Indices of pairs of similar size."""
    batch: list[int] = []
    rows = columns = 0
    for index in sorted(range(len(pairs)), key=lambda index: max(map(len, pairs[index]))):
        height, width = len(pairs[index][0]) + 1, len(pairs[index][1]) + 1
        if batch and (len(batch) + 1) * max(rows, height) * max(columns, width) > BATCH_CELLS:
            yield batch
            batch, rows, columns = [], 0, 0
        batch.append(index)
        rows, columns = max(rows, height), max(columns, width)
    if batch:
        yield batch


def _table(sentences: list[Sequence[str]], numbers: dict[str, int]) -> np.ndarray:
    """(longest, sentences) word numbers, padded with 0."""
    lengths = np.array([len(sentence) for sentence in sentences])
    table = np.zeros((len(sentences), lengths.max()), np.int32)
    used = np.arange(lengths.max()) < lengths[:, None]
    table[used] = [numbers[word] for sentence in sentences for word in sentence]
    return np.ascontiguousarray(table.T)


def _best_moves(references: np.ndarray, hypotheses: np.ndarray) -> np.ndarray:
    """(reference + 1, hypothesis + 1, pairs): the last operation of the best path to each cell."""
    width, pairs = hypotheses.shape
    moves = np.full((len(references) + 1, width + 1, pairs), ord(DELETION), np.uint8)
    moves[0] = ord(INSERTION)
    moves[0, 0] = 0
    inserting = GAP_COST * np.arange(width + 1, dtype=np.int32)[:, None]
    costs = inserting.repeat(pairs, 1)
    for row, words in zip(moves[1:], references, strict=True):
        differs = hypotheses != words
        diagonal = costs[:-1] + differs * np.int32(SUBSTITUTION_COST)
        costs += GAP_COST
        np.minimum(costs[1:], diagonal, out=costs[1:])
        costs = np.minimum.accumulate(costs - inserting) + inserting
        # On equal cost sclite prefers the diagonal, then an insertion, then a deletion.
        row[1:][costs[1:] == costs[:-1] + GAP_COST] = ord(INSERTION)
        matched = np.where(differs, np.uint8(ord(SUBSTITUTION)), np.uint8(ord(CORRECT)))
        np.copyto(row[1:], matched, where=costs[1:] == diagonal)
    return moves


def _trace_back(moves: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> list[str]:
    pairs, steps = np.arange(len(rows)), []
    while (step := moves[rows, columns, pairs]).any():
        steps.append(step)
        rows = rows - ((step != 0) & (step != ord(INSERTION)))
        columns = columns - ((step != 0) & (step != ord(DELETION)))
    paths = np.array(steps[::-1], np.uint8).reshape(len(steps), len(pairs)).T
    return [path.tobytes().lstrip(b"\0").decode() for path in paths]
