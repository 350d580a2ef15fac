"""Pairing videos with keywords that are said in them, and with keywords that are not."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lrkit.features.batching import budget_batches
from lrkit.tasks.transcripts import Transcript


class Pair(NamedTuple):
    video: int
    """Its place in the batch."""
    keyword: str
    said: bool


class Pairing(NamedTuple):
    videos: list[Transcript]
    pairs: list[Pair]


def draw_pairings(
    transcripts: Sequence[Transcript],
    keywords: Collection[str],
    videos: int,
    frames: int,
    rng: np.random.Generator,
    negatives: int = 1,
) -> list[Pairing]:
    """Batches of at most so many `videos` and padded `frames`, of the videos with a keyword."""
    wanted = set(keywords)
    useful = [t for t in transcripts if not wanted.isdisjoint(t.words)]
    batches = budget_batches(useful, [t.frames for t in useful], frames, rng, videos)
    pairings = (Pairing(batch, _pairs(batch, wanted, negatives, rng)) for batch in batches)
    return [pairing for pairing in pairings if not all(pair.said for pair in pairing.pairs)]


def _pairs(
    batch: list[Transcript], keywords: set[str], negatives: int, rng: np.random.Generator
) -> list[Pair]:
    """Each video with all its keywords, and `negatives` times as many of the batch's others."""
    said = [sorted(keywords.intersection(transcript.words)) for transcript in batch]
    # With repeats, so that how common a word is says nothing about whether it is said.
    everyone, pairs = [word for words in said for word in words], []
    for video, own in enumerate(said):
        others = [word for word in everyone if word not in own] or sorted(keywords - set(own))
        count = negatives * len(own) if others else 0
        drawn = rng.choice(len(others), count, replace=len(others) < count).tolist()
        pairs += [Pair(video, word, True) for word in own]
        pairs += [Pair(video, others[number], False) for number in drawn]
    return pairs
