"""Scorers that are written one step at a time, and the hash tables that remember each step."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lrkit.core.kernels import inlined_kernel, kernel
from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import BLANK

ABSENT = -1
MOST_REMEMBERED = 4_000_000
"""A scorer whose `Memo` has grown past this forgets it all before the next search."""
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@inlined_kernel
def slot_of(table: np.ndarray, key: int) -> int:
    """The row of (key, number) that has `key`, or the free one where it belongs."""
    mask = len(table) - 1
    slot = np.int64((np.uint64(key) * SCRAMBLE) >> np.uint64(32)) & mask
    while table[slot, 1] != ABSENT and table[slot, 0] != key:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@kernel
def _number(table: np.ndarray, count: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, fresh, added = np.empty_like(keys), np.empty_like(keys), 0
    for n, key in enumerate(keys):
        slot = slot_of(table, key)
        if table[slot, 1] == ABSENT:
            table[slot, 0], table[slot, 1], fresh[added] = key, count + added, key
            added += 1
        numbers[n] = table[slot, 1]
    return numbers, fresh[:added]


@kernel
def _copy(old: np.ndarray, new: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, 1] != ABSENT:
            slot = slot_of(new, old[row, 0])
            new[slot, 0], new[slot, 1] = old[row, 0], old[row, 1]


class Numbering:
    """Gives each distinct key the next number."""

    def __init__(self) -> None:
        self.table, self.count = np.full((16, 2), ABSENT), 0

    def add(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The number of each key, and the keys that were new."""
        if (needed := 2 * (self.count + len(keys))) > len(self.table):
            old, self.table = self.table, np.full((1 << needed.bit_length(), 2), ABSENT)
            _copy(old, self.table)
        numbers, fresh = _number(self.table, self.count, keys)
        self.count += len(fresh)
        return numbers, fresh


class Memo:
    """Remembers a function of pairs of numbers. Only new pairs reach Python."""

    def __init__(self, work_out: Callable[[list[int], list[int]], ArrayLike], kind: type):
        self._work_out, self._numbering = work_out, Numbering()
        self._values: np.ndarray = np.empty(0, kind)

    def __len__(self) -> int:
        return self._numbering.count

    def __call__(self, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        numbers, fresh = self._numbering.add(firsts << 32 | seconds)
        if len(fresh):
            if (count := len(self)) > len(self._values):
                self._values = np.resize(self._values, 2 * count)
            pairs = (fresh >> 32).tolist(), (fresh & 0xFFFFFFFF).tolist()
            self._values[count - len(fresh) : count] = self._work_out(*pairs)
        return self._values[numbers]


class AutomatonScorer(Scorer):
    """Its memory is the number of each row's place."""

    def __init__(self, first: Hashable, most: float):
        """No step scores more than `most`."""
        self._first, self._most = first, most
        self._forget()

    def _forget(self) -> None:
        self._places, self._numbers = [self._first], {self._first: 0}
        self._scores, self._after = Memo(self._ask_scores, float), Memo(self._ask_places, int)

    @abstractmethod
    def step(self, place: Any, token: int) -> tuple[float, Hashable]:
        """The token's score, and the place after it."""

    def start(self, utterances: int) -> State:
        if len(self._scores) > MOST_REMEMBERED:
            self._forget()
        return self._state(np.zeros(utterances, int))

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return self._scores(state.memory[rows], tokens)

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        places, grown = state.memory[rows], np.flatnonzero(tokens != BLANK)
        places[grown] = self._after(places[grown], tokens[grown])
        return self._state(places)

    def _state(self, places: np.ndarray) -> State:
        return State(np.full((len(places), 1), self._most), places)

    def _ask_scores(self, places: list[int], tokens: list[int]) -> list[float]:
        return [
            self.step(self._places[n], token)[0] for n, token in zip(places, tokens, strict=True)
        ]

    def _ask_places(self, places: list[int], tokens: list[int]) -> list[int]:
        numbers = []
        for number, token in zip(places, tokens, strict=True):
            after = self.step(self._places[number], token)[1]
            numbers.append(self._numbers.setdefault(after, len(self._places)))
            if numbers[-1] == len(self._places):
                self._places.append(after)
        return numbers
