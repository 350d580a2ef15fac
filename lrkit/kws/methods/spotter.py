"""Finding keywords with a trained keyword spotter."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import KEYWORDS, ModelDir
from lrkit.features.augment import pad_clips
from lrkit.features.batching import budget_batches
from lrkit.features.modality import Clip
from lrkit.features.store import FeatureSet
from lrkit.kws.dictionary import Dictionary
from lrkit.kws.familiarity import Familiarity
from lrkit.kws.methods.base import Evidence, Method
from lrkit.kws.network import KeywordSpotter, reversed_letters
from lrkit.models.padding import length_mask

BATCH_FRAMES, FULL_BATCH = 6000, 12
"""The most frames in one call, as more miss the cache; and the fewest clips that are worth one."""
MOST_DEV_CLIPS = 400
FRAMES_PER_LETTER = 1.6
SLOWEST, SLACK = 1.3, 4
"""The peaks of a phrase's words may be so many times as far apart as usual, and frames more."""

Phrase = list[tuple[str, float]]
"""The words that are sought, each with the frame of its middle at the usual pace."""


class Query(NamedTuple):
    phrases: list[Phrase]
    rows: dict[str, int]
    vectors: Tensor
    """One row for each different word."""


class BySpotter(Method):
    name = "spotter"
    pair_frames = 30_000_000

    def __init__(self, files: ModelDir, device: str):
        self.files, self._device = files, choose_device(device)
        network = files.load("keyword_spotter").to(self._device)
        assert isinstance(network, KeywordSpotter) and files.config.kws
        self._network, self._classifier = network, files.config.kws.classifier
        self.locates = self._classifier == "locating"
        self._dictionary, self.familiarity = Dictionary.load(files), Familiarity.of(files)

    def obstacle(self, keyword: str) -> str | None:
        if (cause := super().obstacle(keyword)) or self._dictionary.settings.split:
            return cause
        if any(map(self._dictionary.reaches, keyword.split())):
            return None
        return f"it is not zero-shot, and knows only the words in {self.files.path / KEYWORDS}"

    @torch.inference_mode()
    def encode(self, clips: Iterable[tuple[str, Clip]]) -> Iterator[tuple[str, Evidence]]:
        for name, clip in clips:
            (features, mask), known = self._features(clip), self.familiarity
            encoded, frames = self._network.stack.encode_video(features, mask), mask.shape[1]
            rated = [(frames, known.confidence(features[0].cpu().numpy()))] if known else []
            yield name, Evidence(frames, [encoded[0].half().cpu().numpy()], rated)

    def _features(self, clip: Clip) -> tuple[Tensor, Tensor]:
        video, lengths = pad_clips([torch.from_numpy(clip["video"])])
        mask = length_mask(lengths, video.shape[1], self._device)
        return self._network.frontend(video.to(self._device), mask), mask

    @torch.inference_mode()
    def calibrate(self, dev: FeatureSet) -> None:
        if len(dev.kept) < 2:
            raise LrkitError(f"{dev.name}: at least two usable clips are needed")
        spread = dev.kept[:: math.ceil(len(dev.kept) / MOST_DEV_CLIPS)]
        clips = [self._features(dev.clip(utterance))[0][0].cpu().numpy() for utterance in spread]
        self.familiarity = Familiarity.fit(clips)
        try:
            self.familiarity.store(self.files)
        except (LrkitError, OSError) as cause:
            log.warning("%s, so each search measures the dev clips again", cause)

    @torch.inference_mode()
    def prepare(self, keywords: Sequence[str]) -> Query:
        reaches = self._dictionary.reaches
        if odd := dict.fromkeys(w for k in keywords for w in k.split() if not reaches(w)):
            log.warning("%s learned no word like %s: in a phrase only its length counts, and alone "
                        "it is unreliable", self.files.path, some(odd))  # fmt: skip
        phrases = [lay_out(keyword, reaches) for keyword in keywords]
        words = dict.fromkeys(word for phrase in phrases for word, _ in phrase)
        letters = reversed_letters(list(map(self.files.tokenizer.encode, words)))
        vectors = self._network.keywords(letters.to(self._device))
        return Query(phrases, {word: row for row, word in enumerate(words)}, vectors)

    @torch.inference_mode()
    def score(self, clips: Sequence[Evidence], query: Query) -> Iterator[np.ndarray]:
        scores, lengths = dict[int, Tensor](), [len(clip.arrays[0]) for clip in clips]
        for batch in budget_batches(range(len(clips)), lengths, BATCH_FRAMES):
            logits = self._logits([torch.from_numpy(clips[n].arrays[0]) for n in batch], query)
            scores.update((n, rows[:, : lengths[n]]) for n, rows in zip(batch, logits, strict=True))
        for number in range(len(clips)):
            rows = scores.pop(number).double().sigmoid().numpy()
            yield np.stack([chain(p, [rows[query.rows[w]] for w, _ in p]) for p in query.phrases])

    def _logits(self, clips: list[Tensor], query: Query) -> Tensor:
        """(clips, words, time). A call takes one word, unless too few clips would fill it."""
        padded, lengths = pad_clips(clips)
        encoded, vectors = padded.to(self._device), query.vectors
        together = 1 if len(clips) >= FULL_BATCH else BATCH_FRAMES // padded.shape[:2].numel() + 1
        parts = []
        for words in vectors.split(together):
            mask = length_mask(lengths.repeat(len(words)), encoded.shape[1], self._device)
            if len(words) == 1:
                parts.append(self._network(encoded, mask, words, self._classifier))
            else:
                pairs = (
                    encoded.repeat(len(words), 1, 1),
                    mask,
                    words.repeat_interleave(len(clips), 0),
                )
                parts.append(self._network(*pairs, self._classifier))
        return torch.cat(parts).unflatten(0, (len(vectors), -1)).transpose(0, 1).cpu()


def lay_out(keyword: str, reaches: Callable[[str], bool]) -> Phrase:
    """Words that the model cannot spot only part the others, if there are any.

    >>> lay_out("blue at four", lambda word: word != "at")
    [('blue', 3.2), ('four', 12.8)]
    """
    words = keyword.split()
    ends = accumulate(map(len, words))
    phrase = [
        (w, FRAMES_PER_LETTER * (end - len(w) / 2)) for w, end in zip(words, ends, strict=True)
    ]
    return [(word, middle) for word, middle in phrase if reaches(word)] or phrase


def chain(phrase: Phrase, scores: list[np.ndarray]) -> np.ndarray:
    """The score of its weakest word, when all come closely and in order, at its middle word."""
    if len(phrase) == 1:
        return scores[0]
    middle, scores = len(phrase) // 2, list(map(_only_peaks, phrase, scores, strict=True))
    leading = _follow(phrase[: middle + 1], scores[: middle + 1])
    trailing = _follow(phrase[middle:][::-1], [row[::-1] for row in scores[middle:][::-1]])
    return np.minimum(leading, trailing[::-1])


def _only_peaks(sought: tuple[str, float], scores: np.ndarray) -> np.ndarray:
    """A word fires on several of its frames, and must not count as following itself."""
    reach = round(FRAMES_PER_LETTER * len(sought[0]))
    return scores * (scores == sliding_window_view(np.pad(scores, reach), 2 * reach + 1).max(1))


def _follow(phrase: Phrase, scores: list[np.ndarray]) -> np.ndarray:
    best = scores[0]
    for ((_, before), (_, now)), row in zip(pairwise(phrase), scores[1:], strict=True):
        reach = round(SLOWEST * abs(now - before)) + SLACK
        best = np.minimum(row, sliding_window_view(np.pad(best, (reach, 0))[:-1], reach).max(1))
    return best
