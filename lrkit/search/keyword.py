"""How often, and where, CTC posteriors say a keyword: an exact sum over all paths, compiled."""

import numpy as np
from numba import njit

from lrkit.text.tokens import BLANK

FREE, BOUNDED, BOUNDED_BY_ITSELF = range(3)
"""What may be written next to an end of a keyword: anything, or only a token that parts words,
which the keyword's own end token may be."""


@njit(cache=True)
def _clear(posteriors: np.ndarray, parting: np.ndarray) -> np.ndarray:
    """For each step, the chance that the last token before it parts words, or there is none."""
    clear = np.ones(len(posteriors))
    for step in range(1, len(clear)):
        clear[step] = parting[step - 1] + posteriors[step - 1, BLANK] * clear[step - 1]
    return clear


@njit(cache=True)
def _ready(posteriors: np.ndarray, tokens: np.ndarray, clear: np.ndarray, end: int) -> np.ndarray:
    """For each step, the chance that those before it leave only the last of `tokens` to begin."""
    ready = np.ones(len(posteriors)) if end == FREE else clear.copy()
    if end != BOUNDED:
        for step in range(1, len(ready)):
            ready[step] = max(ready[step] - posteriors[step - 1, tokens[0]], 0.0)
    for number in range(len(tokens) - 1):
        token, differs = tokens[number], tokens[number] != tokens[number + 1]
        in_token = in_blank = 0.0
        for step in range(len(ready)):
            entering = ready[step]
            ready[step] = in_blank + differs * in_token
            in_blank = (in_blank + in_token) * posteriors[step, BLANK]
            in_token = (in_token + entering) * posteriors[step, token]
    return ready


@njit(cache=True)
def expected_counts(
    posteriors: np.ndarray,
    parting: np.ndarray,
    tokens: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """(keywords, steps): the chance that a keyword is said with its middle token beginning there.

    `posteriors` is (steps, tokens). `parting` is (2, steps): the chance of a token that may come
    before a word, and after one. Keyword k is `tokens[starts[k]:starts[k + 1]]`, and `ends[k]`
    says what may be at its left and its right.
    """
    backwards = np.ascontiguousarray(posteriors[::-1])
    before, after = _clear(posteriors, parting[0]), _clear(backwards, parting[1, ::-1].copy())
    counts = np.empty((len(ends), len(posteriors)))
    for number in range(len(ends)):
        keyword = tokens[starts[number] : starts[number + 1]]
        middle = len(keyword) // 2
        leading = _ready(posteriors, keyword[: middle + 1].copy(), before, ends[number, 0])
        trailing = _ready(backwards, keyword[middle:][::-1].copy(), after, ends[number, 1])
        rest = 0.0
        for back in range(len(posteriors)):
            rest = (rest + trailing[back]) * backwards[back, keyword[middle]]
            counts[number, -1 - back] = leading[-1 - back] * rest
    return counts


@njit(cache=True)
def gather_peaks(counts: np.ndarray, reach: int) -> np.ndarray:
    """Each value that is the highest within `reach` takes the sum there. The others become 0."""
    peaks, frames = np.zeros_like(counts), counts.shape[1]
    for row in range(len(counts)):
        for frame in range(frames):
            total, peak = 0.0, counts[row, frame]
            for near in range(max(frame - reach, 0), min(frame + reach + 1, frames)):
                if counts[row, near] > peak:
                    break
                total += counts[row, near]
            else:
                peaks[row, frame] = min(total, 1.0)
    return peaks
