"""sclite's alternatives, `{ um / uh / @ }`, and optional words: their notation and alignment.

Costs are single-precision floats, added in sclite's order, because their rounding breaks ties.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.scoring import align
from lrkit.scoring.align import Ragged, Unit, Vocabulary, split_units

Markup = Literal["all", "alternatives", "none"]
"""Which notation is read as such. The rest is literal."""

MAX_DEPTH = 20
SIGNS = re.compile(r"[{(@]")
OUTSIDE_BRACES, INSIDE_BRACES = re.compile(r"\{|\S+"), re.compile(r"[{/}]|[^\s{/}]+")
OPTIONAL_COST, NO_WORD_COST = 2, 0.001
MAX_CELLS = 12_000**2
"""The largest product of the two sizes. The table takes four bytes a cell."""


class Skippable(NamedTuple):
    word: str


class Choice(NamedTuple):
    alternatives: list[list[Item]]


Item = str | Skippable | Choice | None
"""None is `@`, no word."""
Transcript = str | list[Item]
"""A string is literal."""


def parse(text: str, markup: Markup) -> Transcript:
    """
    >>> parse("a (uh) { b / @ }", "all")
    ['a', Skippable(word='uh'), Choice(alternatives=[['b'], [None]])]
    >>> parse("a{b} (uh)", "alternatives")
    'a{b} (uh)'
    """
    if markup == "none" or not SIGNS.search(text):
        return text
    unclosed, position = [Choice([[]])], 0
    while found := (INSIDE_BRACES if unclosed[1:] else OUTSIDE_BRACES).search(text, position):
        token, position, (alternatives,) = found[0], found.end(), unclosed[-1]
        if token == "{":
            if len(unclosed) > MAX_DEPTH:
                raise LrkitError(f"braces are nested more than {MAX_DEPTH} deep")
            unclosed.append(Choice([[]]))
            alternatives[-1].append(unclosed[-1])
        elif token not in ("/", "}") or not unclosed[1:]:
            alternatives[-1].append(parse_word(token, markup))
        elif not alternatives[-1]:
            raise LrkitError("an alternative is empty; write @ for no word")
        elif token == "/":
            alternatives.append([])
        else:
            unclosed.pop()
    if unclosed[1:]:
        raise LrkitError("a { is not closed; if it is part of the text, give --markup none")
    return simplest(unclosed[0].alternatives[0])


def parse_word(word: str, markup: Markup) -> Item:
    if markup == "all" and len(word) > 2 and word[0] == "(" and word[-1] == ")":
        return Skippable(word[1:-1])
    return None if word == "@" and markup != "none" else word


def simplest(items: list[Item]) -> Transcript:
    """Literal text where that says the same, because it aligns faster."""
    words = [item for item in items if isinstance(item, str)]
    return " ".join(words) if len(words) == len(items) else items


def all_text(transcript: Transcript) -> Iterator[str]:
    """Of every alternative, without the notation."""
    for item in [transcript] if isinstance(transcript, str) else transcript:
        if isinstance(item, Choice):
            for alternative in item.alternatives:
                yield from all_text(alternative)
        elif item:
            yield item.word if isinstance(item, Skippable) else item


class Arc(NamedTuple):
    word: int
    shown: int
    """The word as reports write it: in brackets if it is optional."""
    gap_cost: float
    sources: tuple[int, ...]
    """The arcs that can come before it, in order of preference."""


Network = list[Arc]
"""Each arc after its sources, between two wordless ones that stand for the start and the end."""


def build(transcript: Transcript, unit: Unit, vocabulary: Vocabulary) -> Network:
    # The start's source is the table's last row or column, which stays infinite.
    arcs = [Arc(0, 0, 0, (-1,))]

    def add(word: str, shown: str, gap_cost: float, sources: tuple[int, ...]) -> tuple[int, ...]:
        arcs.append(Arc(vocabulary[word], vocabulary[shown], gap_cost, sources))
        return (len(arcs) - 1,)

    def extend(items: Sequence[Item], ends: tuple[int, ...]) -> tuple[int, ...]:
        for item in items:
            if isinstance(item, str):
                for word in split_units(item, unit):
                    ends = add(word, word, align.GAP_COST, ends)
            elif isinstance(item, Skippable):
                for word in split_units(item.word, unit):
                    ends = add(word, f"({word})", OPTIONAL_COST, ends)
            elif isinstance(item, Choice):
                ends = tuple(end for way in item.alternatives for end in extend(way, ends))
            else:
                ends = add("", "", NO_WORD_COST, ends)
        return ends

    add("", "", 0, extend([transcript] if isinstance(transcript, str) else transcript, (0,)))
    return arcs


def align_networks(ref: Sequence[Network], hyp: Sequence[Network]) -> Ragged:
    """Alignments as in `align`. An optional word that is left out counts as correct."""
    sizes = (np.array([len(network) for network in side]) for side in (ref, hyp))
    places = list(align.batches(*sizes))
    tables = (_Table(*(_Side.of([side[n] for n in p]) for side in (ref, hyp))) for p in places)
    return Ragged.join([table.best_paths() for table in tables], places)


class _Side(NamedTuple):
    """The fields of `Arc` as (pairs, arcs), with an axis more for the sources."""

    word: np.ndarray
    shown: np.ndarray
    gap_cost: np.ndarray
    sources: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, networks: list[Network]) -> _Side:
        lengths = np.array([len(network) for network in networks])
        word, shown, gap_cost, sources = zip(*(a for arcs in networks for a in arcs), strict=True)
        most = max(map(len, sources))
        # Repeating a source changes no minimum, nor which source comes first.
        table = np.array([(these * most)[:most] for these in sources]).T
        fields = np.array(word), np.array(shown), np.array(gap_cost, np.float32), table
        words, shown_words, costs, before = (Ragged(field, lengths).padded() for field in fields)
        return cls(words, shown_words, costs, before, lengths - 1)


class _Table:
    def __init__(self, ref: _Side, hyp: _Side) -> None:
        self.ref, self.hyp = ref, hyp
        (count, height), width = ref.word.shape, hyp.word.shape[1]
        self.pairs = np.arange(count)[:, None]
        self.costs = np.full((count, height, width), np.inf, np.float32)
        self.costs[:, 0, 0] = 0
        height, width = height - 1, width - 1  # the end has no cells
        # The cells of one antidiagonal do not depend on each other.
        for total in range(1, height + width - 1):
            rows = np.arange(max(0, total - width + 1), min(height, total + 1))
            _, ways = self._ways(rows, total - rows)
            self.costs[:, rows, total - rows] = ways.min(axis=0)

    def _ways(self, rows: np.ndarray, columns: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """For the diagonal, an insertion and a deletion: the sources' costs, and the best total."""
        ref, hyp, pairs = self.ref, self.hyp, self.pairs
        above, left = ref.sources[:, pairs, rows], hyp.sources[:, pairs, columns]
        sources = [
            self._corners(above, left),
            self.costs[pairs, rows, left],
            self.costs[pairs, above, columns],
        ]
        differs = ref.word[pairs, rows] != hyp.word[pairs, columns]
        nothing = ref.word[pairs, rows] == 0
        steps = (
            (differs | nothing) * np.float32(align.SUBSTITUTION_COST),
            hyp.gap_cost[pairs, columns],
            ref.gap_cost[pairs, rows],
        )
        totals = [costs.min(axis=0) + step for costs, step in zip(sources, steps, strict=True)]
        return sources, np.array(totals)

    def _corners(self, above: np.ndarray, left: np.ndarray) -> np.ndarray:
        costs = self.costs[self.pairs, above[:, None], left]
        return costs.reshape(-1, *costs.shape[2:])

    def best_paths(self) -> Ragged:
        ref, hyp, pairs = self.ref, self.hyp, self.pairs
        rows, columns = ref.last[:, None], hyp.last[:, None]
        ends = self._corners(ref.sources[:, pairs, rows], hyp.sources[:, pairs, columns])
        last = np.divmod(ends.argmin(axis=0), len(hyp.sources))
        rows, columns = (
            ref.sources[last[0], pairs, rows],
            hyp.sources[last[1], pairs, columns],
        )
        steps = [np.zeros((2, *pairs.shape), np.int64)]
        while (moving := (rows > 0) | (columns > 0)).any():
            sources, totals = self._ways(rows, columns)
            way = totals.argmin(axis=0)
            corner, left, above = (costs.argmin(axis=0) for costs in sources)
            above = np.where(way == 0, corner // len(hyp.sources), above)
            left = np.where(way == 0, corner % len(hyp.sources), left)
            goes_up, goes_left = moving & (way != 1), moving & (way != 2)
            steps.append(np.array([rows * goes_up, columns * goes_left]))
            rows = np.where(goes_up, ref.sources[above, pairs, rows], rows)
            columns = np.where(goes_left, hyp.sources[left, pairs, columns], columns)
        return self._columns(*np.concatenate(steps[::-1], axis=-1))

    def _columns(self, rows: np.ndarray, columns: np.ndarray) -> Ragged:
        """From (pairs, steps) arcs, where the start stands for a gap."""
        ref, hyp, pairs = self.ref, self.hyp, self.pairs
        reference, hypothesis = ref.shown[pairs, rows], hyp.shown[pairs, columns]
        gap_costs = ref.gap_cost[pairs, rows] + hyp.gap_cost[pairs, columns]
        forgiven = (gap_costs == OPTIONAL_COST) & ((rows == 0) | (columns == 0))
        same = ref.word[pairs, rows] == hyp.word[pairs, columns]
        operations = np.select(
            [same | forgiven, reference == 0, hypothesis == 0],
            [align.CORRECT, align.INSERTION, align.DELETION],
            align.SUBSTITUTION,
        )
        used = (reference != 0) | (hypothesis != 0)
        aligned = np.array([operations, reference, hypothesis], np.int32)
        return Ragged(aligned[:, used], used.sum(axis=1))
