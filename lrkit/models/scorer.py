"""The one interface between a search and whatever judges its hypotheses."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np


class State(NamedTuple):
    """What a scorer knows of some token sequences, one to a row. It is never changed once made."""

    bounds: Any
    """The most that a next token can score: (rows, tokens), or (rows, 1) for one bound on all.

    It is an array or a tensor. The joint search leaves a tensor on its device.
    """
    memory: Any
    kinds: np.ndarray | None = None
    """If `bounds` is one lasting table of (kinds, tokens), the kind of each row."""

    def row_bounds(self) -> Any:
        return self.bounds if self.kinds is None else self.bounds[self.kinds]


class Scorer(ABC):
    """Scores are natural logarithms. That of `END` is the score of stopping.

    Rows hold the hypotheses of several utterances, those of each together and in order.
    """

    keeps_to_lexicon = False
    """Whether it gives minus infinity outside a lexicon, which then needs no scorer of its own."""
    bonus = 0.0
    """What it adds for every token, whichever that is."""

    @abstractmethod
    def start(self, utterances: int) -> State:
        """A row with the empty sequence for each utterance. Earlier states may not outlive it."""

    @abstractmethod
    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        """Each of `rows` after one more token.

        `BLANK` leaves a row as it is. Only scorers of the language, and not of the clip, get it.
        """

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """A scorer whose bounds are not its scores works them out here, only where asked."""
        return on_host(state.bounds)[rows, tokens]


def on_host(values: Any) -> np.ndarray:
    """An array as it is, or a tensor once its device has worked it out."""
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)
