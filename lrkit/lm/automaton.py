"""Scorers that are written one step at a time, and remember each step."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from lrkit.lm.memo import MOST_REMEMBERED, Memo
from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import BLANK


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
