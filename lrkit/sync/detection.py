"""Active speaker detection: which face speaks each sentence, if any, and how late the audio is."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.tracking import FaceTrack, Track
from lrkit.media.video import Video
from lrkit.sync.lips import running_mean
from lrkit.sync.model import SyncModel, pretrained_model

MAX_OFFSET = 30
OFFSETS = np.arange(-MAX_OFFSET, MAX_OFFSET + 1)
"""By how many frames the audio may be late."""
GAIN, BASELINE, THRESHOLD = 3.6, 0.13, 15.0
"""A frame scores the first times its similarity above the second. A face speaks a run of words
whose scores come to the third."""
SHORTFALL, LEAST_SENTENCES = 0.35, 3
"""In a video with so many sentences that fit very well, the baseline is only so far below their
similarity: a voice-over in the same rhythm fits in part."""
FIT_EVERY = 1
"""Frames between landmarks."""
SPLIT_COST = 20.0
"""Of taking a face's words to begin or end in the middle of a sentence."""
FIRST_COST, DRIFT_COST, JUMP_COST = 2.0, 8.0, 30.0
"""Of each squared frame of offset at the start, of a change by a frame, and of a larger one."""
LEAST_FRAMES, SLACK, EDGE = 8, 2, 3
"""For which a face must be in view; for which a word may lack it; and that count with a word."""


class Candidate(NamedTuple):
    """One face, for one sentence."""

    face: int
    scores: np.ndarray
    seen: np.ndarray
    """Both are (words, offsets)."""


class Detection(NamedTuple):
    """For some or all words of a sentence."""

    sentence: int
    words: range
    offset: int
    face: int | None
    """The one that fits best. None if most of the words have no face in view."""
    score: float
    speaks: bool


def score_faces(
    model: SyncModel,
    video: Video,
    faces: Sequence[FaceTrack],
    audio: np.ndarray,
    sentences: Sequence[np.ndarray],
) -> list[list[Candidate]]:
    """For each sentence, the faces in view near it.

    A sentence is (words, 2): the frames of the audio at which each word starts and ends.
    """
    if not (faces and sentences):
        return [[] for _ in sentences]
    heard, seen = model.encode_audio(audio), model.encode_faces(video, faces)
    extents, candidates = np.array([(face.start, face.end) for face in faces]), []
    for words in (words.clip(max=len(audio)) for words in sentences):
        spans = _with_pauses(words).clip(0, len(audio))
        frames = np.arange(first := spans.min(), spans.max())
        near = extents.clip(first - MAX_OFFSET, spans.max() + MAX_OFFSET)
        candidates.append(list[Candidate]())
        for face in np.flatnonzero(near[:, 1] - near[:, 0] >= LEAST_FRAMES).tolist():
            paired, last = frames[:, None] - OFFSETS - extents[face, 0], len(seen[face]) - 1
            shown = (paired >= 0) & (paired <= last)
            similarity = np.vecdot(seen[face][paired.clip(0, last)], heard[frames, None])
            scores = _sums(GAIN * (similarity - BASELINE) * shown, spans - first)
            in_view = _sums(~shown, words - first) <= np.minimum(SLACK, np.diff(words) // 2)
            candidates[-1].append(Candidate(face, scores, in_view))
    return candidates


def _with_pauses(words: np.ndarray) -> np.ndarray:
    """Lips move before and after a word is heard."""
    middles = (words[:-1, 1] + words[1:, 0]) // 2
    starts = np.maximum(words[:, 0] - EDGE, np.r_[0, middles])
    ends = np.minimum(words[:, 1] + EDGE, np.r_[middles, words.max() + EDGE])
    return np.column_stack([np.minimum(starts, words[:, 0]), np.maximum(ends, words[:, 1])])


def _sums(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    totals = np.pad(values.cumsum(0), ((1, 0), (0, 0)))
    return totals[spans[:, 1]] - totals[spans[:, 0]]


def best_scores(candidates: Sequence[Candidate]) -> np.ndarray:
    """At each offset, of the face that fits a sentence best."""
    totals = [(candidate.scores * candidate.seen).sum(0) for candidate in candidates]
    return np.max(totals, 0) if totals else np.zeros(len(OFFSETS))


def detect_speakers(
    sentences: Sequence[np.ndarray], candidates: Sequence[Sequence[Candidate]], expected: int = 0
) -> list[Detection]:
    """A sentence that crosses a cut, or that a face speaks only a part of, gets several."""
    detections = _detect_all(sentences, candidates, expected)
    frames = [np.diff(_with_pauses(words)) for words in sentences]
    rates = [d.score / frames[d.sentence][d.words].sum() for d in detections if d.speaks]
    if len(rates) < LEAST_SENTENCES or (more := np.median(rates) - GAIN * SHORTFALL) <= 0:
        return detections
    return _detect_all(sentences, lowered(sentences, candidates, float(more)), expected)


def lowered(
    sentences: Sequence[np.ndarray], candidates: Sequence[Sequence[Candidate]], by: float
) -> list[list[Candidate]]:
    """With scores that are so much lower on each frame."""
    return [
        [face._replace(scores=face.scores - by * np.diff(_with_pauses(words))) for face in own]
        for words, own in zip(sentences, candidates, strict=True)
    ]


def _detect_all(
    sentences: Sequence[np.ndarray], candidates: Sequence[Sequence[Candidate]], expected: int
) -> list[Detection]:
    fits = np.maximum([best_scores(own) for own in candidates], THRESHOLD)
    columns = _likeliest_offsets(fits.reshape(-1, len(OFFSETS)), expected)
    return [
        detection
        for number, (words, own) in enumerate(zip(sentences, candidates, strict=True))
        for detection in _detect(number, range(len(words)), own, columns[number])
    ]


def _likeliest_offsets(fits: np.ndarray, expected: int) -> list[int]:
    """An offset lasts, so the sentences round a doubtful one settle it. Gives columns of `fits`."""
    change = abs(OFFSETS - OFFSETS[:, None])
    costs = np.select([change == 0, change == 1], [0, DRIFT_COST], JUMP_COST)
    totals, came_from = -np.minimum(FIRST_COST * np.square(OFFSETS - expected), JUMP_COST), []
    for row in fits:
        ways = totals - costs
        came_from.append(ways.argmax(1))
        totals = ways.max(1) + row
    columns = [int(totals.argmax())]
    for sources in came_from[::-1]:
        columns.append(int(sources[columns[-1]]))
    return columns[-2::-1]


def _detect(
    sentence: int, words: range, candidates: Sequence[Candidate], column: int
) -> Iterator[Detection]:
    if not words:
        return
    offset = int(OFFSETS[column])
    runs = (run for candidate in candidates for run in _runs(candidate, words, column))
    score, first, end, face = max(runs, default=(0.0, 0, 0, None))
    if score < THRESHOLD or _has_rival(candidates, face, range(first, end), column):
        seen = np.array([own.seen[words, column] for own in candidates]).reshape(-1, len(words))
        if 2 * seen.any(0).sum() < len(words):
            face = None
        elif face is None:
            face = candidates[int(seen.sum(1).argmax())].face
        yield Detection(sentence, words, offset, face, score, False)
        return
    yield from _detect(sentence, range(words.start, first), candidates, column)
    yield Detection(sentence, range(first, end), offset, face, score, True)
    yield from _detect(sentence, range(end, words.stop), candidates, column)


def _has_rival(
    candidates: Sequence[Candidate], face: int | None, words: range, column: int
) -> bool:
    """Whether another offset fits better, as it often does where the fit is luck."""
    totals = next(own for own in candidates if own.face == face).scores[words].sum(0)
    return totals[abs(OFFSETS - OFFSETS[column]) > SLACK].max() > totals[column]


def _runs(
    candidate: Candidate, words: range, column: int
) -> Iterator[tuple[float, int, int, int | None]]:
    """The score, the first word and the end of every run of words that the face is seen for."""
    scores, seen = candidate.scores[:, column].tolist(), candidate.seen[:, column].tolist()
    for first, end in combinations(range(words.start, words.stop + 1), 2):
        if all(seen[first:end]) and end - first >= min(2, len(seen)):
            splits = sum(word in words and seen[word] for word in (first - 1, end))
            yield sum(scores[first:end]) - SPLIT_COST * splits, first, end, candidate.face


class SpeakerScorer:
    """Tells the face tracker which of several faces the audio belongs to.

    Where it fits none, as under a voice-over, or is missing, all faces count alike.
    """

    REACH, LATE_COST = 8, 0.002
    """The offsets that are tried, and the similarity that each frame of offset must gain."""
    WINDOW, SHARPNESS = 41, 12
    """The frames over which the similarity is averaged, and how much a lead in it counts."""

    HELD = 500

    def __init__(self, audio: Iterator[np.ndarray]):
        self._audio, self._held, self._read = audio, deque[np.ndarray](), 0

    def __call__(self, tracks: Sequence[Track], start: int) -> np.ndarray:
        frames, reach, model = tracks[0].frames, self.REACH, pretrained_model()
        audio = self._excerpt(start - reach, start + frames + reach)
        if not audio.any():
            return np.ones((frames, len(tracks)))
        heard = model.encode_audio(audio)
        seen = np.stack([model.encode_lips(track.lip_shapes()) for track in tracks], 1)

        def fits(offset: int) -> np.ndarray:
            similarity = np.vecdot(seen, heard[reach + offset :][:frames, None])
            return np.maximum(running_mean(similarity, self.WINDOW), BASELINE)

        by_offset = {offset: fits(offset) for offset in range(-reach, reach + 1)}
        offset = max(by_offset, key=lambda o: by_offset[o].max(1).mean() - self.LATE_COST * abs(o))
        best = by_offset[offset]
        return np.exp(self.SHARPNESS * (best - best.max(1, keepdims=True)))

    def _excerpt(self, start: int, end: int) -> np.ndarray:
        """Calls overlap as the tracker moves on, and only `HELD` frames before one are kept."""
        with suppress(MediaError):
            while self._read < end and (samples := next(self._audio, None)) is not None:
                self._held.append(samples)
                self._read += 1
                if self._read - len(self._held) < start - self.HELD:
                    self._held.popleft()
        excerpt = np.zeros((end - start, SAMPLES_PER_FRAME), np.int16)
        for frame, samples in enumerate(self._held, self._read - len(self._held)):
            if start <= frame < end:
                excerpt[frame - start] = samples
        return excerpt
