"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), as lmplz does it."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from lrkit.core.log import log

SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)
FIXED_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)
IMPOSSIBLE = -99.0


@dataclass
class Order:
    """The distinct n-grams of one length, each as a context and one more word."""

    contexts: np.ndarray
    """Index, in the order below, of the n-gram without its last word."""
    suffixes: np.ndarray
    """Index, in the order below, of the n-gram without its first word."""
    words: np.ndarray
    counts: np.ndarray
    opens_sentence: np.ndarray


@dataclass(frozen=True)
class NgramModel:
    vocabulary: list[str]
    orders: list[Order]
    probabilities: list[np.ndarray]
    backoffs: list[np.ndarray]
    """For every order but the highest."""

    def arpa_lines(self) -> Iterator[str]:
        yield "\\data\\"
        yield from (f"ngram {n}={len(order.words)}" for n, order in enumerate(self.orders, 1))
        names = self.vocabulary
        for n, order in enumerate(self.orders, 1):
            yield f"\n\\{n}-grams:"
            if n > 1:
                pairs = zip(order.contexts.tolist(), order.words.tolist(), strict=True)
                names = [f"{names[context]} {self.vocabulary[word]}" for context, word in pairs]
            columns = [_logarithms(self.probabilities[n - 1]), names]
            columns += map(_logarithms, self.backoffs[n - 1 : n])
            yield from map("\t".join, zip(*columns, strict=True))
        yield "\n\\end\\"


def _logarithms(values: np.ndarray) -> Iterable[str]:
    logarithms = np.log10(values, out=np.full(len(values), IMPOSSIBLE), where=values > 0)
    return map("%.7g".__mod__, logarithms.tolist())


def estimate(sentences: Iterable[Sequence[str]], order: int) -> NgramModel:
    numbers: dict[str, int] = defaultdict(count().__next__)
    for word in SPECIAL_WORDS:
        numbers[word]
    stream = array("i")
    for sentence in sentences:
        stream.extend([START, *map(numbers.__getitem__, sentence), END])
    orders = _count(np.frombuffer(stream, np.int32), len(numbers), order)
    # Below the top order, a count is the number of different words seen before the n-gram.
    for lower, higher in pairwise(orders):
        continuations = np.bincount(higher.suffixes, minlength=len(lower.counts))
        lower.counts = np.where(lower.opens_sentence, lower.counts, continuations)
    orders[0].counts[START] = 0

    probabilities, backoffs, fixed = [], [], []
    below = np.array([1 / (len(numbers) - 1)])  # uniform over all but <s>
    for n, grams in enumerate(orders, 1):
        if (discounts := _discounts(grams.counts)) is None:
            discounts = np.array(FIXED_DISCOUNTS)
            fixed.append(str(n))
        taken = discounts[grams.counts.clip(max=3)]
        totals = np.bincount(grams.contexts, grams.counts, len(below))
        spare = np.bincount(grams.contexts, taken, len(below))
        backoff = np.divide(spare, totals, out=np.ones(len(below)), where=totals > 0)
        own = (grams.counts - taken) / totals[grams.contexts]
        below = own + backoff[grams.contexts] * below[grams.suffixes]
        probabilities.append(below)
        backoffs.append(backoff)
    probabilities[0][START] = 0
    if fixed:
        log.info("too little text to estimate discounts for order %s; using 0.5, 1 and 1.5",
                 ", ".join(fixed))  # fmt: skip
    return NgramModel(list(numbers), orders, probabilities, backoffs[1:])


def _count(stream: np.ndarray, vocabulary: int, highest: int) -> list[Order]:
    words, root = np.arange(vocabulary), np.zeros(vocabulary, np.int64)
    orders = [Order(root, root, words, np.bincount(stream, minlength=vocabulary), words == START)]
    ending_at = stream.astype(np.int64)  # the n-gram that ends at each position, or -1
    for _ in range(1, highest):
        positions = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (stream[1:] != START))
        keys = ending_at[positions - 1] * vocabulary + stream[positions]
        keys, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
        contexts, suffixes = keys // vocabulary, np.empty(len(keys), np.int64)
        suffixes[index] = ending_at[positions]
        opens_sentence = orders[-1].opens_sentence[contexts]
        orders.append(Order(contexts, suffixes, keys % vocabulary, counts, opens_sentence))
        ending_at = np.full(len(stream), -1)
        ending_at[positions] = index
    return orders


def _discounts(counts: np.ndarray) -> np.ndarray | None:
    """For counts of 0, 1, 2 and more. None if the counts of counts do not give usable ones."""
    having = np.bincount(counts.clip(max=5), minlength=6)
    if not having[1:4].all():
        return None
    sizes = np.arange(1, 4)
    ratio = having[1] / (having[1] + 2 * having[2])
    discounts = sizes - (sizes + 1) * ratio * having[2:5] / having[1:4]
    return np.array([0, *discounts]) if (discounts > 0).all() else None
