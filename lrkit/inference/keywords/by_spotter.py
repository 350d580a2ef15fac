"""Finding keywords with a trained keyword spotter."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.augment import pad_clips
from lrkit.features.senses import Clip
from lrkit.inference.keywords.method import Evidence, Method
from lrkit.models.keyword_encoder import reversed_letters
from lrkit.models.keyword_spotter import KeywordSpotter
from lrkit.models.padding import length_mask

STEP_VALUES = 400_000
"""The most pairs, times their frames and the stack's width, in one call. More miss the cache."""
FRAMES_PER_LETTER, PAUSE_FRAMES = 1.5, 5
"""The peaks of a phrase's neighbouring words are at most so far apart."""


class Query(NamedTuple):
    phrases: list[list[str]]
    rows: dict[str, int]
    vectors: Tensor
    """One row for each different word."""


class BySpotter(Method):
    name = "spotter"

    def __init__(self, files: ModelDir, device: str):
        self.files, self._device = files, choose_device(device)
        network = files.load("keyword_spotter").to(self._device)
        assert isinstance(network, KeywordSpotter) and files.config.kws
        self._network, self._classifier = network, files.config.kws.classifier
        self.locates = self._classifier == "locating"

    @torch.inference_mode()
    def watch(self, clips: Iterable[tuple[str, Clip]]) -> Iterator[tuple[str, Evidence]]:
        for name, clip in clips:
            video = pad_clips([torch.from_numpy(clip["video"])])[0].to(self._device)
            mask = video.new_ones(video.shape[:2], dtype=torch.bool)
            seen = self._network.stack.watch(self._network.frontend(video, mask), mask)
            yield name, Evidence(mask.shape[1], [seen[0].half().cpu().numpy()])

    @torch.inference_mode()
    def prepare(self, keywords: Sequence[str]) -> Query:
        phrases = [keyword.split() for keyword in keywords]
        words = dict.fromkeys(word for phrase in phrases for word in phrase)
        letters = reversed_letters(list(map(self.files.tokenizer.encode, words)))
        vectors = self._network.keywords(letters.to(self._device))
        return Query(phrases, {word: row for row, word in enumerate(words)}, vectors)

    @torch.inference_mode()
    def score(self, clips: Sequence[Evidence], query: Query) -> Iterator[np.ndarray]:
        seen, lengths = pad_clips([torch.from_numpy(clip.arrays[0]) for clip in clips])
        seen, mask = seen.to(self._device), length_mask(lengths, seen.shape[1]).to(self._device)
        words, parts = len(query.rows), []
        pairs = torch.arange(len(clips) * words, device=self._device)
        for part in pairs.split(max(STEP_VALUES // seen[0].numel(), 32)):
            videos, vectors = part // words, query.vectors[part % words]
            parts.append(self._network(seen[videos], mask[videos], vectors, self._classifier))
        scores = torch.cat(parts).cpu().double().sigmoid().unflatten(0, (-1, words)).numpy()
        for rows, length in zip(scores, lengths.tolist(), strict=True):
            rows = rows[:, :length]
            yield np.stack([_phrase(p, [rows[query.rows[w]] for w in p]) for p in query.phrases])


def _phrase(words: list[str], scores: list[np.ndarray]) -> np.ndarray:
    """That of its weakest word, when all come closely and in order, at its middle word."""
    if len(words) == 1:
        return scores[0]
    middle, scores = len(words) // 2, list(map(_only_peaks, words, scores))
    leading = _chain(words[: middle + 1], scores[: middle + 1])
    trailing = _chain(words[middle:][::-1], [row[::-1] for row in scores[middle:][::-1]])
    return np.minimum(leading, trailing[::-1])


def _only_peaks(word: str, scores: np.ndarray) -> np.ndarray:
    """A word fires on several of its frames, and must not count as following itself."""
    reach = round(FRAMES_PER_LETTER * len(word))
    return scores * (scores == sliding_window_view(np.pad(scores, reach), 2 * reach + 1).max(1))


def _chain(words: list[str], scores: list[np.ndarray]) -> np.ndarray:
    best = scores[0]
    for (before, word), row in zip(pairwise(words), scores[1:], strict=True):
        reach = round(FRAMES_PER_LETTER * len(before + word)) + PAUSE_FRAMES
        earlier = sliding_window_view(np.pad(best, (reach, 0))[:-1], reach).max(1)
        best = np.minimum(row, earlier)
    return best
