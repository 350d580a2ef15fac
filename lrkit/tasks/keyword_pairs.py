"""Pairing videos with keywords that are said in them, and with keywords that are not."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lrkit.data.directory import Utterance
from lrkit.features.batching import budget_batches
from lrkit.tasks.transcripts import Transcript

MARGIN = 3
"""The most frames that are shown before and after a run of words."""


class Sample(NamedTuple):
    """An utterance, or a run of its words."""

    utterance: Utterance
    words: list[str]
    start: float
    frames: int
    spans: np.ndarray | None = None
    """Of its words, in frames from the start of the utterance."""

    def distances(self, word: str, times: np.ndarray) -> np.ndarray:
        """For frames at those times, by how many they miss the word. NaN without word times."""
        if self.spans is None or word not in self.words:
            return np.full(len(times), np.nan)
        starts, ends = self.spans[[said == word for said in self.words]].T[..., None]
        return np.maximum(starts - times - 0.5, times + 0.5 - ends).min(0).clip(min=0)


class Pair(NamedTuple):
    video: int
    """Its place in the batch."""
    keyword: str
    said: bool


class Pairing(NamedTuple):
    videos: list[Sample]
    pairs: list[Pair]


def cut(
    transcripts: Sequence[Transcript], size: int | None, rng: np.random.Generator
) -> Iterator[Sample]:
    """Into runs of up to `size` words. An utterance without word times stays whole."""
    for transcript in transcripts:
        utterance, words, spans = transcript.utterance, transcript.words, transcript.spans
        if not size or spans is None:
            yield Sample(utterance, words, 0, transcript.frames, spans)
            continue
        inner = range(int(rng.integers(size)) + 1, len(words), size)
        for first, stop in pairwise([0, *inner, len(words)]):
            before, after = (MARGIN * rng.random(2)).tolist()
            start = max(spans[first, 0] - before, 0)
            end = min(spans[stop - 1, 1] + after, transcript.frames)
            frames = max(round(end - start), 2)
            yield Sample(utterance, words[first:stop], start, frames, spans[first:stop])


def draw_pairings(
    samples: Iterable[Sample],
    keywords: Collection[str],
    videos: int,
    frames: int,
    rng: np.random.Generator,
    negatives: int = 1,
) -> list[Pairing]:
    """Batches of at most so many `videos` and padded `frames`, of the videos with a keyword."""
    wanted = set(keywords)
    useful = [sample for sample in samples if not wanted.isdisjoint(sample.words)]
    batches = budget_batches(useful, [s.frames for s in useful], frames, rng, videos)
    pairings = (Pairing(batch, _pairs(batch, wanted, negatives, rng)) for batch in batches)
    return [pairing for pairing in pairings if not all(pair.said for pair in pairing.pairs)]


def _pairs(
    batch: list[Sample], keywords: set[str], negatives: int, rng: np.random.Generator
) -> list[Pair]:
    """Each video with all its keywords, and `negatives` times as many of the batch's others."""
    said = [sorted(keywords.intersection(sample.words)) for sample in batch]
    # With repeats, so that how common a word is says nothing about whether it is said.
    everyone, pairs = [word for words in said for word in words], []
    for video, own in enumerate(said):
        others = [word for word in everyone if word not in own] or sorted(keywords - set(own))
        count = negatives * len(own) if others else 0
        drawn = rng.choice(len(others), count, replace=len(others) < count).tolist()
        pairs += [Pair(video, word, True) for word in own]
        pairs += [Pair(video, others[number], False) for number in drawn]
    return pairs
