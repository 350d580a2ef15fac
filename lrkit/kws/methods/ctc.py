"""Finding keywords in a recogniser's CTC posteriors, by an exact sum over all paths."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.core.kernels import kernel
from lrkit.decoding.recognizer import Encoding
from lrkit.kws.methods.base import Evidence, RecognizerMethod
from lrkit.text.normalize import spaced
from lrkit.text.tokens import BLANK, UNKNOWN, Tokenizer

FREE, BOUNDED, BOUNDED_BY_ITSELF = range(3)
"""What may be written next to an end of a keyword: anything, or only a token that parts words,
which the keyword's own end token may be."""
KEPT_TOKENS, FLOOR = 64, 1e-9
"""The likeliest so many tokens of a step are kept, and the others are given this posterior."""
REACH = 8
"""Frames on either side of a peak that count towards the same occurrence."""


@kernel
def _clear(posteriors: np.ndarray, parting: np.ndarray) -> np.ndarray:
    """For each step, the chance that the last token before it parts words, or there is none."""
    clear = np.ones(len(posteriors))
    for step in range(1, len(clear)):
        clear[step] = parting[step - 1] + posteriors[step - 1, BLANK] * clear[step - 1]
    return clear


@kernel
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


@kernel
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


@kernel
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


class Query(NamedTuple):
    columns: np.ndarray
    """For each token, its column among the posteriors that are needed. The last is for the rest."""
    tokens: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    powers: np.ndarray


class ByCtc(RecognizerMethod):
    name = "ctc"

    def __init__(self, directory: Path, device: str):
        super().__init__(directory, device)
        self._parting = parting_tokens(self.files.tokenizer)

    def evidence(self, encodings: Iterable[tuple[str, Encoding]]) -> Iterator[tuple[str, Evidence]]:
        for name, encoding in encodings:
            posteriors = np.stack(encoding.ctc)
            kept = min(KEPT_TOKENS, posteriors.shape[-1])
            tokens = np.argpartition(posteriors, -kept)[..., -kept:]
            values = np.take_along_axis(posteriors, tokens, -1).astype(np.float16)
            small = tokens.astype(np.min_scalar_type(posteriors.shape[-1]))
            yield name, Evidence(self._frames(encoding), [small, values])

    def prepare(self, keywords: Sequence[str]) -> Query:
        tokenizer = self.files.tokenizer
        spelled = [spell(tokenizer, keyword) for keyword in keywords]
        needed = np.unique(np.concatenate([[BLANK], *spelled]))
        columns = np.full(len(tokenizer), len(needed))
        columns[needed] = np.arange(len(needed))
        # A long word has more tokens to be unsure of, so the score is a geometric mean over them.
        powers = [len(spaced(k).split()) / len(t) for k, t in zip(keywords, spelled, strict=True)]
        return Query(
            columns,
            columns[np.concatenate(spelled)],
            np.cumsum([0, *map(len, spelled)]),
            np.array([keyword_ends(self._parting, tokens) for tokens in spelled]),
            np.minimum(powers, 1)[:, None],
        )

    def score(self, clips: Sequence[Evidence], query: Query) -> Iterator[np.ndarray]:
        for frames, (tokens, values), _ in clips:
            members = zip(tokens, np.exp(values, dtype=float), strict=True)
            counts = sum(self._counts(*member, query) for member in members) / len(tokens)
            by_frame = np.reshape(counts, (len(query.ends), frames, -1)).sum(2)
            peaks = gather_peaks(by_frame, REACH)
            yield np.power(peaks, query.powers, peaks, where=peaks > 0)

    def _counts(self, tokens: np.ndarray, values: np.ndarray, query: Query) -> np.ndarray:
        posteriors = np.full((len(tokens), query.columns.max() + 1), FLOOR)
        np.put_along_axis(posteriors, query.columns[tokens], values, 1)
        parting = (self._parting[:, tokens] * values).sum(2)
        return expected_counts(posteriors, parting, query.tokens, query.starts, query.ends)


def spell(tokenizer: Tokenizer, keyword: str) -> list[int]:
    """A model of Mandarin has no token for the spaces."""
    return [token for token in tokenizer.encode(keyword) if token != UNKNOWN]


def parting_tokens(tokenizer: Tokenizer) -> np.ndarray:
    """(2, tokens): whether each ends with a word boundary, and whether it begins with one."""
    spellings = list(map(spaced, tokenizer.spellings))
    return np.array([[s.endswith(" ") for s in spellings], [s.startswith(" ") for s in spellings]])


def keyword_ends(parting: np.ndarray, tokens: Sequence[int]) -> list[int]:
    """What may be written at its left and at its right, if it is to be no part of a longer word."""
    return [
        FREE if parting[1 - side, token] else BOUNDED_BY_ITSELF if parting[side, token] else BOUNDED
        for side, token in enumerate([tokens[0], tokens[-1]])
    ]
