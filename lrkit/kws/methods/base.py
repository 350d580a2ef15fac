"""What every way of finding keywords has: work done once for a clip, and work for each keyword."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from lrkit.core.errors import some
from lrkit.core.jobs import chunks
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.modality import Clip

MethodName = Literal["spotter", "ctc", "nbest"]
KEYWORDS_AT_ONCE, MOST_FRAMES = 1000, 100_000


class Evidence(NamedTuple):
    """All that a method needs of a clip, whatever the keyword."""

    frames: int
    arrays: Sequence[np.ndarray]
    confidences: Sequence[tuple[int, float]] = ()
    """In a search: each utterance's number of frames, and its confidence."""


class Queries(NamedTuple):
    keywords: int
    parts: list[Any]


class Method(ABC):
    name: MethodName
    files: ModelDir
    locates = True
    """Whether it says when."""
    pair_frames = 100_000
    """Clips are scored together until their frames, times the keywords, reach this."""

    @abstractmethod
    def encode(self, clips: Iterable[tuple[str, Clip]]) -> Iterator[tuple[str, Evidence]]: ...

    @abstractmethod
    def prepare(self, keywords: Sequence[str]) -> Any:
        """The query for `score`. The keywords are normalised, and none has an `obstacle`."""

    @abstractmethod
    def score(self, clips: Sequence[Evidence], query: Any) -> Iterable[np.ndarray]:
        """For each clip, (keywords, frames) from 0 to 1: how likely each is to be said there."""

    def obstacle(self, keyword: str) -> str | None:
        """Why the model cannot look for a normalised keyword."""
        tokenizer, words = self.files.tokenizer, keyword.split()
        if not (unwritten := [word for word in words if not tokenizer.can_write(word)]):
            return None
        if tokenizer.unit == "word":
            return f"it writes whole words, and has not learned {some(list(map(repr, unwritten)))}"
        letters = [c for c in dict.fromkeys("".join(unwritten)) if not tokenizer.can_write(c)]
        return f"it lacks the letter{'s' * (len(letters) > 1)} {some(list(map(repr, letters)))}"

    def queries(self, keywords: Sequence[str]) -> Queries:
        return Queries(len(keywords), [self.prepare(k) for k in chunks(keywords, KEYWORDS_AT_ONCE)])

    def score_all(
        self, clips: Iterable[tuple[str, Evidence]], queries: Queries
    ) -> Iterator[tuple[str, int, np.ndarray]]:
        """A clip's name, and its `score` for some keywords, with the number of the first."""
        for batch in _batches(
            clips, min(self.pair_frames // max(queries.keywords, 1), MOST_FRAMES)
        ):
            for number, query in enumerate(queries.parts):
                for name, scores in zip(batch, self.score([*batch.values()], query), strict=True):
                    yield name, number * KEYWORDS_AT_ONCE, scores


class RecognizerMethod(Method):
    def __init__(self, directory: Path, device: str):
        self.files, self._device = ModelDir(directory), device

    @cached_property
    def model(self) -> TrainedRecognizer:
        """An index can be searched without it."""
        return TrainedRecognizer(self.files.path, self._device)

    def encode(self, clips: Iterable[tuple[str, Clip]]) -> Iterator[tuple[str, Evidence]]:
        return self.evidence((name, self.model.encode(clip)) for name, clip in clips)

    @abstractmethod
    def evidence(
        self, encodings: Iterable[tuple[str, Encoding]]
    ) -> Iterator[tuple[str, Evidence]]: ...

    def _frames(self, encoding: Encoding) -> int:
        steps = min(stream.mask.shape[1] for stream in encoding.streams[0][0])
        return steps // self.files.config.model.steps_per_frame


def _batches(clips: Iterable[tuple[str, Evidence]], most: int) -> Iterator[dict[str, Evidence]]:
    batch, frames = {}, 0
    for name, evidence in clips:
        batch[name], frames = evidence, frames + evidence.frames
        if frames >= most:
            yield batch
            batch, frames = {}, 0
    if batch:
        yield batch
