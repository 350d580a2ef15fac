"""The classes of the word-state head: silence, then each word's parts in order."""

import numpy as np

SILENCE = 0


def state_count(words: int, parts: int) -> int:
    """`words` counts the blank, which has no parts."""
    return 1 + (words - 1) * parts


def state_of(word: np.ndarray, part: np.ndarray, parts: int) -> np.ndarray:
    return 1 + (word - 1) * parts + part
