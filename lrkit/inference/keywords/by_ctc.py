"""Finding keywords in a recogniser's CTC posteriors."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.experiment.model_dir import ModelDir
from lrkit.features.senses import Clip
from lrkit.inference.keywords.method import Evidence, Method
from lrkit.inference.network import TrainedRecognizer
from lrkit.search.keyword import BOUNDED, BOUNDED_BY_ITSELF, FREE, expected_counts, gather_peaks
from lrkit.text.tokens import BLANK, UNKNOWN, Tokenizer
from lrkit.text.words import spaced

KEPT_TOKENS, FLOOR = 64, 1e-9
"""The likeliest so many tokens of a step are kept, and the others are given this posterior."""
REACH = 8
"""Frames on either side of a peak that count towards the same occurrence."""


class Query(NamedTuple):
    columns: np.ndarray
    """For each token, its column among the posteriors that are needed. The last is for the rest."""
    tokens: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    powers: np.ndarray


class ByCtc(Method):
    name = "ctc"

    def __init__(self, directory: Path, device: str):
        self.files, self._device = ModelDir(directory), device
        self._parting = parting_tokens(self.files.tokenizer)

    @cached_property
    def _model(self) -> TrainedRecognizer:
        """An index can be searched without it."""
        return TrainedRecognizer(self.files.path, self._device)

    def watch(self, clips: Iterable[tuple[str, Clip]]) -> Iterator[tuple[str, Evidence]]:
        for name, clip in clips:
            posteriors = np.stack(self._model.encode(clip).ctc)
            kept = min(KEPT_TOKENS, posteriors.shape[-1])
            tokens = np.argpartition(posteriors, -kept)[..., -kept:]
            values = np.take_along_axis(posteriors, tokens, -1).astype(np.float16)
            small = tokens.astype(np.min_scalar_type(posteriors.shape[-1]))
            yield name, Evidence(len(next(iter(clip.values()))), [small, values])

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
        for frames, (tokens, values) in clips:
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
