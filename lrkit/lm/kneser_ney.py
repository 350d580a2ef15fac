"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), as lmplz does it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrkit.core.log import log
from lrkit.lm.corpus import NumberedText

SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)
FIXED_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)
PACKED_BITS = 63


@dataclass(frozen=True)
class Counts:
    """The distinct n-grams of one length, each as a context and one more word."""

    contexts: np.ndarray
    """Index, in the order below, of the n-gram without its last word."""
    suffixes: np.ndarray
    """Index, in the order below, of the n-gram without its first word."""
    words: np.ndarray
    seen: np.ndarray


@dataclass
class Order:
    contexts: np.ndarray
    words: np.ndarray
    kept: np.ndarray
    """Whether each n-gram is in the model, and not pruned."""
    probabilities: np.ndarray
    backoffs: np.ndarray | None = None
    """The highest order has none."""


@dataclass(frozen=True)
class NgramModel:
    vocabulary: list[str]
    orders: list[Order]


def estimate(text: NumberedText, thresholds: Sequence[int]) -> NgramModel:
    """Each order has a threshold: its n-grams that are seen at most so often are pruned."""
    vocabulary, stream = _with_markers(text)
    counted = _count(stream, len(vocabulary), len(thresholds))
    orders, fixed = list[Order](), []
    for n, (threshold, last) in enumerate(zip(thresholds, _last_ngrams(counted), strict=True), 1):
        grams = counted.pop(0)  # which frees its memory after this turn
        counts, kept = _adjusted(grams, counted[0] if counted else None), grams.seen > threshold
        if n == 1:
            counts[START], kept[: len(SPECIAL_WORDS)] = 0, True
        if (discounts := _discounts(grams, counts, last)) is None:
            discounts = np.array(FIXED_DISCOUNTS)
            fixed.append(str(n))
        # Below the unigrams is the uniform distribution over all but <s>.
        below = orders[-1].probabilities if orders else np.array([1 / (kept.sum() - 1)])
        taken = np.where(kept, discounts[counts.clip(max=3)], counts)
        totals = np.bincount(grams.contexts, counts, len(below))
        spare = np.bincount(grams.contexts, taken, len(below))
        backoffs = np.divide(spare, totals, out=np.ones(len(below)), where=totals > 0)
        probabilities = (counts - taken) / totals[grams.contexts]
        probabilities += backoffs[grams.contexts] * below[grams.suffixes]
        if orders:
            orders[-1].backoffs = backoffs.astype(np.float32)
        orders.append(Order(grams.contexts, grams.words, kept, probabilities.astype(np.float32)))
    orders[0].probabilities[START] = 0
    if fixed:
        log.info("too little text to estimate discounts for order %s; using 0.5, 1 and 1.5",
                 ", ".join(fixed))  # fmt: skip
    return NgramModel(vocabulary, orders)


def _with_markers(text: NumberedText) -> tuple[list[str], np.ndarray]:
    # KenLM takes both spellings for one word.
    words = ["<unk>" if word == "<UNK>" else word for word in text.vocabulary[1:]]
    numbers = {word: n for n, word in enumerate(dict.fromkeys([*SPECIAL_WORDS, *words]))}
    stream = np.array([END, *map(numbers.__getitem__, words)], np.int32)[text.stream]
    starts = np.append(0, np.flatnonzero(stream == END)[:-1] + 1)
    return list(numbers), np.insert(stream, starts, START)


def _count(stream: np.ndarray, vocabulary: int, highest: int) -> list[Counts]:
    words, root = np.arange(vocabulary, dtype=np.int32), np.zeros(vocabulary, np.int32)
    counted = [Counts(root, root, words, np.bincount(stream, minlength=vocabulary))]
    ending_at = stream  # the n-gram that ends at each position, or -1
    for _ in range(1, highest):
        positions = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (stream[1:] != START))
        keys = ending_at[positions - 1].astype(np.int64) * vocabulary + stream[positions]
        keys, positions = _sorted_together(keys, positions)
        is_new = np.diff(keys, prepend=-1) != 0
        seen = np.diff(np.flatnonzero(is_new), append=len(keys)).astype(np.int32)
        where = positions[is_new]
        counted.append(Counts(ending_at[where - 1], ending_at[where], stream[where], seen))
        ending_at = np.full_like(stream, -1)
        ending_at[positions] = is_new.cumsum(dtype=np.int32) - 1
    return counted


def _sorted_together(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both by key. Where a pair fits in one number, sorting is several times as fast."""
    shift = int(values.max(initial=0)).bit_length()
    if int(keys.max(initial=0)).bit_length() + shift > PACKED_BITS:
        by_key = keys.argsort()
        return keys[by_key], values[by_key]
    pairs = np.sort(keys << shift | values)
    return pairs >> shift, pairs & (2**shift - 1)


def _adjusted(grams: Counts, higher: Counts | None) -> np.ndarray:
    """Below the top order, a count is the number of different words seen before the n-gram."""
    if higher is None:
        return grams.seen
    preceding = np.bincount(higher.suffixes, minlength=len(grams.seen))
    return np.where(preceding > 0, preceding, grams.seen)  # nothing precedes <s>


def _last_ngrams(counted: Sequence[Counts]) -> list[np.ndarray]:
    """For each order, the n-gram, if any, with which lmplz's pass through the counts ends.

    It estimates discounts from their plain counts, which shows in a small vocabulary. They are the
    newest word, and in turn each one's extension to the left by the newest word possible.
    """
    lasts = [np.flatnonzero(counted[0].seen)[-1:]]
    for grams in counted[1:]:
        lasts.append(np.flatnonzero(grams.suffixes == lasts[-1].max(initial=-1))[-1:])
    return lasts


def _discounts(grams: Counts, counts: np.ndarray, last: np.ndarray) -> np.ndarray | None:
    """For counts of 0, 1, 2 and more. None if the counts of counts do not give usable ones."""
    small = counts.clip(max=5)
    small[last] = grams.seen[last].clip(max=5)
    # In lmplz's precision, which decides whether a discount of 0 comes out below 0.
    having, sizes = (
        np.bincount(small, minlength=6).astype(np.float32),
        np.arange(1, 4, dtype=np.float32),
    )
    if not having[1:4].all():
        return None
    ratio = having[1] / (having[1] + 2 * having[2])
    discounts = np.array([0, *(sizes - (sizes + 1) * ratio * having[2:5] / having[1:4])], float)
    if (discounts[1:] > 0).all():
        return discounts
    # A discount of 0 can leave a context nothing to back off with, which KenLM would refuse.
    spare = np.bincount(grams.contexts, discounts[counts.clip(max=3)])
    return discounts if (discounts >= 0).all() and spare[grams.contexts].all() else None
