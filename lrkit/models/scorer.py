"""The one interface between a search and whatever judges its hypotheses."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

CACHED_SCORES = 10_000_000
"""How many token scores a scorer may keep for states that come up again."""


class State(NamedTuple):
    """What a scorer knows of one token sequence. It is never changed once made."""

    scores: np.ndarray
    """(tokens,) natural-log score of each next token. At `END` is the score of stopping."""
    memory: Any


class Scorer(Protocol):
    def start(self) -> State:
        """The state of the empty sequence."""

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        """The state of each sequence after one more token. Sequences may differ in length."""
