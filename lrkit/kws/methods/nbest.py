"""Finding keywords in n-best lists: the paper's baseline. It needs no CTC head."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lrkit.decoding.recognizer import Encoding
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Language
from lrkit.decoding.word_times import time_words
from lrkit.kws.methods.base import Evidence, RecognizerMethod
from lrkit.media.video import FRAME_RATE
from lrkit.search.hypothesis import Result
from lrkit.text.normalize import spaced

HYPOTHESES, TEMPERATURE = 40, 5.0
SAME_PLACE = 12
"""Frames within which different hypotheses mean the same occurrence."""

Query = dict[str, list[tuple[int, list[str]]]]
"""By first word, the number and the words of each keyword."""


class ByNbest(RecognizerMethod):
    """The evidence is the hypotheses' weights, and for each word its hypothesis, text and frame."""

    name = "nbest"

    def __init__(self, directory: Path, device: str):
        super().__init__(directory, device)
        self._searcher = Searcher(self.model, Language())
        search = self.files.config.search
        method = "ctc" if search.method == "greedy" else search.method
        self._settings = search.replace(method=method, beam=HYPOTHESES)

    def evidence(self, encodings: Iterable[tuple[str, Encoding]]) -> Iterator[tuple[str, Evidence]]:
        found = self._searcher.search_all(encodings, self._settings, HYPOTHESES)
        return ((name, self._evidence(encoding, results)) for name, encoding, results in found)

    def _evidence(self, encoding: Encoding, results: list[Result]) -> Evidence:
        frames = self._frames(encoding)
        scores = np.array([result.score for result in results]) / TEMPERATURE
        weights = np.exp(scores - np.logaddexp.reduce(scores))
        texts = [spaced(self.files.tokenizer.decode(result.tokens)).split() for result in results]
        # Only the best is aligned. The others' words take the times of the same share of its text.
        best = next((r.tokens for r, text in zip(results, texts, strict=True) if text), ())
        timed = time_words(self.model, encoding, best)
        anchors = (
            _places([w.word for w in timed]),
            [FRAME_RATE * (w.start + w.end) / 2 for w in timed],
        )
        places = [np.interp(_places(text), *anchors) for text in texts if text]
        arrays = [
            weights,
            np.repeat(np.arange(len(texts)), list(map(len, texts))),
            np.array([word for text in texts for word in text], str),
            np.concatenate([[], *places]).astype(int).clip(0, frames - 1),
        ]
        return Evidence(frames, arrays)

    def prepare(self, keywords: Sequence[str]) -> tuple[int, Query]:
        query = defaultdict(list)
        for number, keyword in enumerate(keywords):
            words = spaced(keyword).split()
            query[words[0]].append((number, words))
        return len(keywords), dict(query)

    def score(self, clips: Sequence[Evidence], query: tuple[int, Query]) -> Iterator[np.ndarray]:
        """An occurrence's score is the weight of the hypotheses that have it."""
        count, starting = query
        for frames, arrays, _ in clips:
            weights, owners, words, places = (array.tolist() for array in arrays)
            scores, taken = np.zeros((count, frames)), set()
            for first, (owner, word) in enumerate(zip(owners, words, strict=True)):
                for number, phrase in starting.get(word, ()):
                    stop = first + len(phrase)
                    if words[first:stop] != phrase or owners[stop - 1] != owner:
                        continue
                    place = places[first + len(phrase) // 2]
                    known = (int(frame) for frame in np.flatnonzero(scores[number]))
                    near = (frame for frame in known if abs(frame - place) <= SAME_PLACE)
                    place = next((f for f in near if (owner, number, f) not in taken), place)
                    taken.add((owner, number, place))
                    scores[number, place] += weights[owner]
            yield scores.clip(max=1)


def _places(words: list[str]) -> np.ndarray:
    """The share of a text that comes before the middle of each word."""
    lengths = np.array([len(word) + 1 for word in words])
    return (lengths.cumsum() - lengths / 2) / lengths.sum()
