"""Which words of a sentence a recogniser agrees with, at a place where it was found."""

import numpy as np

from lrkit.mining.listener import Listener

WORD_COST, LETTER_COST, MEAN_COST = 12, 1.5, 2
"""A word agrees up to the first plus the second for each letter; a run up to the third a letter."""
GAP_COST = 7
"""Between two words, more means that something is said which the text leaves out."""
LEAST_PART = 5, 20
"""The words and letters that an agreeing part of a sentence needs, to be kept without the rest."""
SHORT_LETTERS, SHORT_PAUSE, LONG_PAUSE = 8, 8, 25
"""Fewer letters are found anywhere by chance. A long pause from the rest of their sentence, in
steps, they need a short one from all other speech."""


def margin(costs: np.ndarray, letters: np.ndarray) -> float:
    """By how much a run of words agrees. `costs` has each word's, and that of the gap after it."""
    return MEAN_COST * letters.sum() - costs.sum() + costs[-1, 1]


def agreeing_runs(
    costs: np.ndarray, letters: np.ndarray, spans: np.ndarray, listener: Listener
) -> list[range]:
    chance = _found_by_chance(costs, letters, spans, listener)
    if chance.all():
        return []
    # At either end, such words were not said, and take nothing from the others.
    first, end = np.flatnonzero(~chance)[[0, -1]] + (0, 1)
    own = costs[first:end].copy()
    own[-1, 1] = 0
    wrong = chance[first:end] | (own[:, 1] > GAP_COST)
    wrong |= own.sum(1) > WORD_COST + LETTER_COST * letters[first:end]
    runs = [range(first, end)]
    if wrong.any():
        # A wrong word may have taken some of its neighbours' audio.
        doubtful = np.convolve(wrong, [1, 1, 1])[1:-1] > 0
        edges = np.flatnonzero(np.diff(doubtful, prepend=True, append=True)).reshape(-1, 2)
        runs = [range(*pair) for pair in first + edges]
        runs = [r for r in runs if len(r) >= LEAST_PART[0] and letters[r].sum() >= LEAST_PART[1]]
    return [run for run in runs if margin(costs[run], letters[run]) >= 0]


def _found_by_chance(
    costs: np.ndarray, letters: np.ndarray, spans: np.ndarray, listener: Listener
) -> np.ndarray:
    chance = np.zeros(len(letters), bool)
    pauses = 1 + np.flatnonzero(spans[1:, 0] - spans[:-1, 1] >= LONG_PAUSE)
    for words in np.split(np.arange(len(letters)), pauses):
        if letters[words].sum() < SHORT_LETTERS:
            start, end = spans[words[0], 0], spans[words[-1], 1]
            heard = listener.speech(start - SHORT_PAUSE, end + SHORT_PAUSE)
            alone = len(heard) > 0 and start <= heard[0] and heard[-1] < end
            chance[words] = not alone or margin(costs[words], letters[words]) < 0
    return chance
