"""`lrkit kws search`: every occurrence of typed words in videos of any length."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import UsageError
from lrkit.experiment.hub import find_model
from lrkit.features.senses import Clip
from lrkit.inference.clip_reader import ClipReader
from lrkit.inference.keywords.index import Index
from lrkit.inference.keywords.method import MethodName, open_method
from lrkit.inference.keywords.threshold import find_threshold
from lrkit.inference.keywords.typed import written_keywords
from lrkit.inference.pieces import Piece
from lrkit.media.video import FRAME_RATE

APART = 8
"""Frames within which two peaks of a keyword are one occurrence."""
OVERLAP = 2 * FRAME_RATE
"""Where speech had to be cut, the next piece starts so much earlier, for the word at the cut."""


class Hit(NamedTuple):
    video: str
    keyword: str
    time: float
    """Seconds from the start of the video to a moment inside the keyword."""
    score: float
    """From 0 to 1."""

    def __str__(self) -> str:
        return f"{self.video}\t{self.keyword}\t{self.time:.2f}\t{self.score:.3f}"


class KeywordSearch:
    """Looks for `keywords`, which are words or phrases, with a keyword spotter or a recogniser."""

    def __init__(
        self,
        model: str | PathLike[str],
        keywords: Sequence[str],
        *,
        method: MethodName | None = None,
        threshold: float | None = None,
        index: str | PathLike[str] | None = None,
        face: int | None = None,
        cropped: bool = False,
        device: str = "auto",
        landmark_model: str | PathLike[str] | None = None,
    ):
        if threshold is not None and not 0 < threshold <= 1:
            raise UsageError(f"the threshold is {threshold:g}; it must be above 0 and at most 1")
        self._method = open_method(find_model(model), method, device)
        if not self._method.locates:
            raise UsageError(f"{model} cannot tell when a word is said, so it cannot search")
        self._typed = written_keywords(keywords, self._method.files.config.text)
        for written, typed in self._typed.items():
            if cause := self._method.obstacle(written):
                raise UsageError(f"{model} cannot look for {typed!r}: {cause}")
        self._queries = self._method.queries(list(self._typed))
        self._clips, self._view = ClipReader(self._method.files, landmark_model), (face, cropped)
        self._index = (
            Index(Path(index), self._method, "cropped" if cropped else face) if index else None
        )
        self.threshold = threshold or find_threshold(self._method)

    def find(self, video: str | PathLike[str]) -> list[Hit]:
        """In order of time. Raises `LrkitError`, naming the cause, if the video cannot be read."""
        path, typed, found = Path(video), list(self._typed.values()), list[tuple[int, int, float]]()
        if (watched := self._index.find(path) if self._index else None) is None:
            watched = self._method.watch(_speech(self._clips.pieces(path, *self._view)))
            watched = self._index.keep(path, watched) if self._index else watched
        for start, first, scores in self._method.score_all(watched, self._queries):
            rows, frames = np.nonzero(scores >= self.threshold)
            columns = first + rows, int(start) + frames, scores[rows, frames]
            found += zip(*(column.tolist() for column in columns), strict=True)
        hits = (
            Hit(str(video), typed[keyword], round((frame + 0.5) / FRAME_RATE, 2), score)
            for keyword, frame, score in _peaks(sorted(found))
        )
        return sorted(hits, key=lambda hit: hit.time)


def _speech(pieces: Iterable[Piece]) -> Iterator[tuple[str, Clip]]:
    """By first frame, the pieces in which something may be said."""
    lead = None
    for piece in pieces:
        longer = lead.followed_by(piece) if lead else piece
        if not longer.still:
            yield str(longer.start), longer.clip
        lead = piece.part(piece.frames - OVERLAP, piece.frames) if piece.cut_short else None


def _peaks(accepted: Iterable[tuple[int, int, float]]) -> Iterator[tuple[int, int, float]]:
    """The best (keyword, frame, score) of each run of neighbours."""
    best, before = None, 0
    for entry in accepted:
        if best and (entry[0] != best[0] or entry[1] - before > APART):
            yield best
            best = None
        best, before = entry if not best or entry[2] > best[2] else best, entry[1]
    if best:
        yield best
