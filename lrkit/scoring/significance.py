"""How much of an error rate, or of a difference between two, could be chance."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lrkit.scoring.align import letters
from lrkit.scoring.alignments import Alignments

RESAMPLES, RESAMPLES_AT_ONCE = 2000, 100
BOUNDARY_WORDS = 2
"""So many words in a row that both systems get right end a segment, as in sc_stats."""
WORD_WITH_INSERTIONS = re.compile("I*[^I]")


class Comparison(NamedTuple):
    difference: float
    """This system's error rate minus the other's."""
    interval: tuple[float, float]
    segments: int
    z: float | None
    """None if the differences do not vary from segment to segment: there is then no test."""
    p: float | None


def bootstrap(errors: np.ndarray, words: np.ndarray, seed: int) -> tuple[float, float]:
    """The 95% interval of errors per 100 words, resampling whole utterances."""
    # Drawing counts of each distinct row is the same as drawing rows, at a fixed cost.
    base = words.max() + 1
    rows, repeats = np.unique(errors * base + words, return_counts=True)
    kinds, rng = np.array(np.divmod(rows, base)).T, np.random.default_rng(seed)
    draws = (
        rng.multinomial(len(words), repeats / len(words), RESAMPLES_AT_ONCE) @ kinds
        for _ in range(RESAMPLES // RESAMPLES_AT_ONCE)
    )
    drawn_errors, drawn_words = np.concatenate(list(draws)).T
    low, high = np.percentile(100 * drawn_errors / drawn_words.clip(min=1), [2.5, 97.5])
    return float(low), float(high)


def compare(ours: Alignments, theirs: Alignments, seed: int = 0) -> Comparison:
    """A paired bootstrap, and NIST's matched-pairs test (MAPSSWE), on the same utterances."""
    rates = [100 * side.errors.sum() / side.reference_lengths.sum() for side in (ours, theirs)]
    interval = bootstrap(ours.errors - theirs.errors, ours.reference_lengths, seed)
    differences = np.array([
        difference
        for index in np.flatnonzero(ours.errors + theirs.errors).tolist()
        for difference in _segments(*(letters(side.columns[index][0]) for side in (ours, theirs)))
    ])  # fmt: skip
    z = p = None
    if len(set(differences)) > 1:
        z = float(differences.mean() / differences.std(ddof=1) * math.sqrt(len(differences)))
        p = math.erfc(abs(z) / math.sqrt(2))
    elif not differences.any():
        z, p = 0.0, 1.0
    return Comparison(float(rates[0] - rates[1]), interval, len(differences), z, p)


def _segments(ours: str, theirs: str) -> Iterator[int]:
    """For each stretch of an utterance with errors, ours minus theirs.

    >>> list(_segments("SCCCIC", "SDCCC"))
    [-1, 1]
    """
    ends = "C" * BOUNDARY_WORDS
    words = [WORD_WITH_INSERTIONS.findall(operations + ends) for operations in (ours, theirs)]
    if len(words[0]) != len(words[1]):  # they chose other alternatives, so words do not pair up
        yield len(ours.replace("C", "")) - len(theirs.replace("C", ""))
        return
    our_errors = their_errors = right = 0
    for our, their in zip(*words, strict=True):
        our_errors += len(our) - (our[-1] == "C")
        their_errors += len(their) - (their[-1] == "C")
        right = right + 1 if our == their == "C" else int(our[-1] == their[-1] == "C")
        if right == BOUNDARY_WORDS and (our_errors or their_errors):
            yield our_errors - their_errors
            our_errors = their_errors = 0
