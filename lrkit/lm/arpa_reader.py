"""Reading an ARPA file where KenLM is not installed, with the scores that it would give."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice, repeat
from pathlib import Path

import numpy as np

from lrkit.core.kernels import kernel

UNKNOWN, EMPTY = 0, 0
"""The numbers of <unk>, and of the context with no words."""
MISSING_UNKNOWN = -100.0
"""KenLM's score for <unk> in a file that has none."""
NGRAM = np.dtype([("score", "f4"), ("backoff", "f4"), ("suffix", "i4"), ("is_context", "?")])
"""`suffix` is the longest one that is listed. `is_context`: it can change the next word's score."""
COUNT = re.compile(rb"ngram\s+(\d+)=\s*(\d+)")


def _find(keys: np.ndarray, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The number of each n-gram, or EMPTY."""
    wanted = contexts << 32 | words
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, EMPTY)


@kernel
def _back_off(
    keys: np.ndarray, ngrams: np.ndarray, order: int, contexts: np.ndarray, words: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each word: its score, the longest listed n-gram that it ends, and the next context."""
    scores, backoffs = np.empty(len(words), np.float32), np.empty(order, np.float32)
    longest, after = np.empty_like(words), np.empty_like(words)
    for n in range(len(words)):
        context, depth = contexts[n], 0
        while True:  # it ends, since every word has a unigram
            key = context << 32 | words[n]
            found = np.searchsorted(keys, key)
            if found < len(keys) and keys[found] == key:
                break
            backoffs[depth] = ngrams[context].backoff
            context, depth = np.int64(ngrams[context].suffix), depth + 1
        scores[n], longest[n] = ngrams[found].score, found
        for step in range(depth - 1, -1, -1):  # in KenLM's order, for the same rounding
            scores[n] += backoffs[step]
        while found != EMPTY and not ngrams[found].is_context:
            found = np.int64(ngrams[found].suffix)
        after[n] = found
    return scores, longest, after


class ArpaModel:
    """Scores are log10. A file that is not ARPA raises ValueError.

    An n-gram's key joins the numbers of its context and of its last word, and its own number is
    its place among the sorted keys. So a context is one integer, and an n-gram takes 21 bytes.
    """

    def __init__(self, path: Path):
        self._words = {b"<unk>": UNKNOWN, b"<UNK>": UNKNOWN}
        self._keys, self._ngrams = np.array([-1]), np.zeros(1, NGRAM)
        with path.open("rb") as file:
            lines = filter(None, map(bytes.strip, file))
            counts = _read_header(lines)
            self._order = len(counts)
            for order, count in enumerate(counts, 1):
                self._add(*self._read_section(lines, order, count))
                _expect(lines, f"\\{order + 1}-grams:" if order < self._order else "\\end\\")
            if extra := next(lines, None):
                raise ValueError(f"there is text after \\end\\: {_quoted(extra)}")
        if missing := [marker for marker in ("<s>", "</s>") if marker not in self]:
            raise ValueError(f"it is missing {missing[0]}")

    def __contains__(self, word: str) -> bool:
        return self._words.get(word.encode(), UNKNOWN) != UNKNOWN

    def start(self) -> int:
        return self.score(EMPTY, "<s>")[1]

    def no_context(self) -> int:
        return EMPTY

    def score(self, context: int, word: str) -> tuple[float, int]:
        scores, _, after = self._look_up([context], [word])
        return scores.item(), after.item()

    def scores(self, contexts: Iterable[int], words: Sequence[str]) -> np.ndarray:
        return self._look_up(contexts, words)[0].astype(float)

    def contexts_after(self, contexts: Iterable[int], words: Sequence[str]) -> list[int]:
        return self._look_up(contexts, words)[2].tolist()

    def _look_up(self, contexts: Iterable[int], words: Sequence[str]) -> tuple[np.ndarray, ...]:
        numbers = map(self._words.get, map(str.encode, words), repeat(UNKNOWN))
        asked = (np.fromiter(column, np.int64, len(words)) for column in (contexts, numbers))
        return _back_off(self._keys, self._ngrams, self._order, *asked)

    def _read_section(
        self, lines: Iterator[bytes], order: int, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (n-grams, order) numbers of the words, the scores, and the backoffs."""
        words, scores, backoffs = array("i"), array("f"), array("f")
        known = self._words
        number = known.__getitem__ if order > 1 else lambda w: known.setdefault(w, len(known))
        try:
            for line in islice(lines, count):
                fields = line.split()
                if len(fields) - order not in (1, 2):
                    raise ValueError
                scores.append(float(fields[0]))
                words.extend(map(number, fields[1 : order + 1]))
                backoffs.append(float(fields[-1]) if len(fields) > order + 1 else 0.0)
        except KeyError as error:
            raise ValueError(f"{_quoted(error.args[0])} is not among the unigrams") from None
        except ValueError:
            raise ValueError(f"expected one of {count} {order}-grams: {_quoted(line)}") from None
        if len(scores) < count:
            raise ValueError(f"end of file among the {order}-grams")
        if order == 1 and UNKNOWN not in words:
            words.append(UNKNOWN)
            scores.append(MISSING_UNKNOWN)
            backoffs.append(0.0)
        return np.asarray(words).reshape(-1, order), np.asarray(scores), np.asarray(backoffs)

    def _add(self, words: np.ndarray, scores: np.ndarray, backoffs: np.ndarray) -> None:
        order = words.shape[1]
        if not (scores <= 0).all():
            raise ValueError(f"a {order}-gram has a positive log probability, or NaN")
        if not np.isfinite(backoffs).all():
            raise ValueError(f"a {order}-gram has an infinite backoff, or NaN")
        if order == self._order and backoffs.any():
            raise ValueError(f"a {order}-gram has a backoff, though there is no higher order")
        contexts = np.full(len(words), EMPTY)
        for column in words.T[:-1]:
            contexts = _find(self._keys, contexts, column)
            if (contexts == EMPTY).any():
                raise ValueError(f"the context of a {order}-gram is not listed itself")
        last, added = words[:, -1].astype(np.int64), np.zeros(len(words), NGRAM)
        added["score"], added["backoff"], added["is_context"] = scores, backoffs, backoffs != 0
        if order > 1:
            self._ngrams["is_context"][contexts] = True
            shorter = self._ngrams["suffix"][contexts].astype(np.int64)
            added["suffix"] = _back_off(self._keys, self._ngrams, order, shorter, last)[1]
        keys, firsts = np.unique(contexts << 32 | last, return_index=True)
        self._keys = np.concatenate([self._keys, keys])
        self._ngrams = np.concatenate([self._ngrams, added[firsts]])


def _read_header(lines: Iterator[bytes]) -> list[int]:
    """How many n-grams each order has. It reads up to the first unigram."""
    _expect(dropwhile(lambda line: line.startswith(b"#"), lines), "\\data\\")
    counts: list[int] = []
    while (match := COUNT.fullmatch(line := next(lines, b""))) and int(match[1]) == len(counts) + 1:
        counts.append(int(match[2]))
    if not counts:
        raise ValueError("no count of unigrams follows \\data\\")
    _expect(iter([line]), "\\1-grams:")
    return counts


def _expect(lines: Iterator[bytes], heading: str) -> None:
    if (line := next(lines, b"")) != heading.encode():
        raise ValueError(f"expected {heading}, found {_quoted(line) if line else 'end of file'}")


def _quoted(text: bytes) -> str:
    return repr(text[:80].decode(errors="replace"))
