"""`lrkit kws search`: every occurrence of typed words in videos, with an index of them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked
from lrkit.core.fingerprint import content_name, fingerprint
from lrkit.core.log import log
from lrkit.decoding.confidence import UNSURE_ADVICE, Calibration, checked_minimum
from lrkit.decoding.recognizer import Encoding
from lrkit.decoding.setups import StoredSetups
from lrkit.experiment.model_dir import find_model
from lrkit.features.shards import Record, new_shard, read_records, remove_unused
from lrkit.kws.methods import open_method
from lrkit.kws.methods.base import Evidence, Method, MethodName, RecognizerMethod
from lrkit.kws.methods.spotter import BySpotter
from lrkit.kws.trials import ensure_familiarity, find_threshold
from lrkit.media.video import FRAME_RATE
from lrkit.text.lists import several_entries
from lrkit.text.normalize import TextSettings
from lrkit.transcribe.recognize import SegmentDecoder
from lrkit.transcribe.segmenter import Segment, split_at_pauses
from lrkit.transcribe.source import InputSettings, read_frames

APART = 8
"""Frames within which two peaks of a keyword are one occurrence."""
OVERLAP = 2 * FRAME_RATE
"""Where speech had to be cut, the next segment starts so much earlier, for the word at the cut."""
FORMAT_VERSION = 2
END = "end"
"""The key of a video's last record, which says which version of the file was read."""

_Encoded = Iterable[tuple[str, Evidence]]
MAX_KEYWORDS, MAX_LETTERS = 100_000, 200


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
    """Looks for `keywords`, which are words or phrases, with a keyword spotter or a recogniser.

    A recogniser's hits are left out where `transcribe` would leave out its words, and a spotter's
    where the video is unlike its dev data.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        keywords: Sequence[str],
        *,
        method: MethodName | None = None,
        threshold: float | None = None,
        min_confidence: float | None = None,
        index: str | PathLike[str] | None = None,
        face: int | None = None,
        cropped: bool = False,
        device: str = "auto",
        landmark_model: str | PathLike[str] | None = None,
    ):
        if threshold is not None and not 0 < threshold <= 1:
            raise UsageError(f"the threshold is {threshold:g}; it must be above 0 and at most 1")
        self._method = open_method(find_model(model), method, device)
        self._min_confidence = checked_minimum(min_confidence)
        if not self._method.locates:
            raise UsageError(f"{model} cannot tell when a word is said, so it cannot search")
        self._typed = written_keywords(keywords, self._method.files.config.text)
        for written, typed in self._typed.items():
            if cause := self._method.obstacle(written):
                raise UsageError(f"{model} cannot look for {typed!r}: {cause}")
        self._queries = self._method.queries(list(self._typed))
        self._input = InputSettings.of(self._method.files, landmark_model, face, cropped)
        self.threshold = threshold or find_threshold(self._method)
        if isinstance(self._method, BySpotter) and self._min_confidence:
            ensure_familiarity(self._method)
        self._index = (
            _Index(Path(index), self._method, "cropped" if cropped else face) if index else None
        )

    def find(self, video: str | PathLike[str]) -> list[Hit]:
        """In order of time. Raises `LrkitError`, naming the cause, if the video cannot be read."""
        path, typed, found = Path(video), list(self._typed.values()), list[tuple[int, int, float]]()
        if (encoded := self._index.find(path) if self._index else None) is None:
            encoded = self._encode(path)
            encoded = self._index.keep(path, encoded) if self._index else encoded
        unsure: dict[str, np.ndarray] = {}
        marked = _noting_unsure(encoded, self._min_confidence, unsure)
        for start, first, scores in self._method.score_all(marked, self._queries):
            rows, frames = np.nonzero((scores >= self.threshold) & ~unsure[start])
            columns = first + rows, int(start) + frames, scores[rows, frames]
            found += zip(*(column.tolist() for column in columns), strict=True)
        skipped = {int(start) + n for start, mask in unsure.items() for n in np.flatnonzero(mask)}
        if skipped:
            log.warning("%s: left out %.1f s in which any hit is probably wrong. %s",
                        video, len(skipped) / FRAME_RATE, UNSURE_ADVICE)  # fmt: skip
        hits = (
            Hit(str(video), typed[keyword], round((frame + 0.5) / FRAME_RATE, 2), score)
            for keyword, frame, score in _peaks(sorted(found))
        )
        return sorted(hits, key=lambda hit: hit.time)

    def _encode(self, path: Path) -> _Encoded:
        method = self._method
        segments = _speech(split_at_pauses(read_frames(path, self._input), self._input.crop))
        if not isinstance(method, RecognizerMethod):
            return method.encode((str(segment.start), segment.clip) for segment in segments)
        confidences = {}

        def decoded() -> Iterator[tuple[str, Encoding]]:
            for segment in segments:
                encoding = method.model.encode(segment.clip)
                parts = self._decoder.search([(segment, encoding)])
                confidences[str(segment.start)] = [
                    (part.segment.frames, 1 if part.segment.still else part.stretch.confidence or 0)
                    for part in parts
                ]
                yield str(segment.start), encoding

        return (
            (start, evidence._replace(confidences=confidences.pop(start)))
            for start, evidence in method.evidence(decoded())
        )

    @cached_property
    def _decoder(self) -> SegmentDecoder:
        assert isinstance(self._method, RecognizerMethod)
        setup = StoredSetups(self._method.files).choose(None, None)
        return SegmentDecoder(self._method.model, *setup)


def _noting_unsure(encoded: _Encoded, least: float, unsure: dict[str, np.ndarray]) -> _Encoded:
    """Passes all on, and adds to `unsure` whether each frame is in too doubtful an utterance."""
    for start, evidence in encoded:
        frames, confidences = zip(*evidence.confidences or [(evidence.frames, 1)], strict=True)
        unsure[start] = np.repeat(np.less(confidences, least), frames)
        yield start, evidence


def _speech(segments: Iterable[Segment]) -> Iterator[Segment]:
    """The segments in which something may be said."""
    lead = None
    for segment in (segment for segment in segments if segment.clip):
        longer = lead.followed_by(segment) if lead else segment
        if not longer.still:
            yield longer
        lead = segment.part(segment.frames - OVERLAP, segment.frames) if segment.cut_short else None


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


class _Index:
    """A folder for each video, model and method. A video that has changed is read again."""

    def __init__(self, directory: Path, method: Method, face: int | str | None):
        if directory.exists() and not directory.is_dir():
            raise LrkitError(f"{directory}: this is a file, and an index is a directory")
        files = method.files
        self._directory = directory
        calibration = Calibration.of(files)  # it follows the stored LM and grammar too
        self._key = fingerprint(
            FORMAT_VERSION,
            files.fingerprint,
            files.config.plain(),
            method.name,
            face,
            calibration and calibration.plain(),
            known.mean.tolist()
            if isinstance(method, BySpotter) and (known := method.familiarity)
            else None,
        )

    def find(self, video: Path) -> _Encoded | None:
        folder, version = self._folder(video), self._version(video)
        stored = list(read_records(folder))
        ends = (r for key, r in stored if key == END and r.notes["version"] == version)
        if not (end := next(ends, None)):
            return None
        return ((key, _evidence(r)) for key, r in stored if r.shard == end.shard and key != END)

    def keep(self, video: Path, encoded: _Encoded) -> Iterator[tuple[str, Evidence]]:
        """Passes all on. It is kept only if the video is read to its end."""
        folder, version = self._folder(video), self._version(video)
        with locked(folder):
            remove_unused(folder, [])
            with new_shard(folder) as add:
                for key, evidence in encoded:
                    sizes = {"frames": evidence.frames, "arrays": len(evidence.arrays)}
                    add(key, sizes | {"confidences": evidence.confidences}, evidence.arrays)
                    yield key, evidence
                add(END, {"video": str(video.resolve()), "version": version}, [])

    def _version(self, video: Path) -> str | None:
        return content_name(video, self._folder(video) / "version")

    def _folder(self, video: Path) -> Path:
        return self._directory / fingerprint(self._key, video.resolve())


def _evidence(record: Record) -> Evidence:
    try:
        arrays = list(map(record.array, range(record.notes["arrays"])))
        return Evidence(record.notes["frames"], arrays, record.notes["confidences"])
    except LrkitError:
        raise LrkitError(f"{record.shard}: damaged; delete it and search again") from None


def written_keywords(keywords: Sequence[str], rule: TextSettings) -> dict[str, str]:
    """Each different one as a model spells it, with how it was first typed.

    >>> written_keywords(["Blue", "set  red,", "BLUE"], TextSettings())
    {'blue': 'Blue', 'set red': 'set red,'}
    """
    keywords = [keywords] if isinstance(keywords, str) else keywords
    if not 0 < len(keywords) <= MAX_KEYWORDS:
        raise UsageError(f"give from 1 to {MAX_KEYWORDS:,} keywords, not {len(keywords):,}")
    typed: dict[str, str] = {}
    for keyword in keywords:
        if not (written := rule.normalize(keyword)):
            cause = "has no letters" if keyword.strip() else "is empty"
            raise UsageError(f"the keyword {keyword!r} {cause}")
        if several := several_entries(keyword):
            raise UsageError(f"{several}; repeat --keyword for each, or leave it out of a phrase")
        if len(written) > MAX_LETTERS:
            raise UsageError(f"the keyword '{keyword[:20]}…' is over {MAX_LETTERS} letters long")
        typed.setdefault(written, " ".join(keyword.split()))
    return typed
