"""From the segments of a recording to their words, dividing and merging them as need be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.word_times import SpokenWord, time_words
from lrkit.media.video import FRAME_RATE
from lrkit.models.recognizer import SILENCE
from lrkit.search.ctc import greedy_search
from lrkit.search.settings import SearchSettings
from lrkit.text.tokens import BLANK
from lrkit.transcribe.result import Stretch
from lrkit.transcribe.segmenter import LONGEST, SHORTEST_FORCED, Piece, calmest
from lrkit.transcribe.source import up_to_any_fault

LONGEST_GAP = 3 * FRAME_RATE
"""The most frames between the pieces of one sentence."""
UNREAD_SHARE, UNREAD_TOKENS = 0.3, 3
"""A result is too short if it lacks this much of what the CTC head sees on its own."""
UNSEEN_TOKENS = 0.75
MADE_UP, SURE = 0.25, 0.7
"""Confidences."""
BATCH_FRAMES = 30 * FRAME_RATE
"""The pieces of so much of a file are searched together, which is several times as fast."""
SHORTEST_PART = FRAME_RATE
FASTEST_WORD, SLOWEST_WORD = 3, 11
"""In active frames."""
DOUBTFUL = 0.5

Encoded = tuple[Piece, Encoding | None]


class Reading(NamedTuple):
    piece: Piece
    stretch: Stretch
    tokens: int = 0
    """How many the search found. `seen` is how many any CTC head sees on its own."""
    seen: float | None = None
    confidences: Sequence[float] = ()
    """Of the search's words, even if they were dropped."""

    @property
    def completed(self) -> bool:
        """Whether the search read part of a sentence well, and made up its start or end."""
        if self.seen is None or self.tokens - self.seen < UNSEEN_TOKENS or not self.confidences:
            return False
        return not self.confident and max(self.confidences) > SURE

    @property
    def confident(self) -> bool:
        return bool(self.stretch.words) and min(self.confidences[0], self.confidences[-1]) > MADE_UP

    @property
    def fragment(self) -> bool:
        """Whether it may be part of a sentence. One word can be too brief to be read alone."""
        return self.completed if self.stretch.words else self.piece.active_frames > 0


def too_short(tokens: int, seen: float) -> bool:
    return seen - tokens >= max(UNREAD_SHARE * seen, UNREAD_TOKENS)


def mended(
    readings: Iterable[Reading], read: Callable[[Piece], list[Reading]]
) -> Iterator[Reading]:
    """Neighbouring fragments are replaced by one reading, if together they read well."""
    held: list[Reading] = []
    for reading in readings:
        if held and not _continues(held[-1].piece, reading.piece):
            yield from held
            held = []
        held.append(reading)
        if reading.fragment:
            held = _rejoined(held, read)
        while held and not _may_go_on(held):
            yield held.pop(0)
    yield from held


def _continues(piece: Piece, other: Piece) -> bool:
    return piece.clip.keys() == other.clip.keys() and piece.track == other.track


def _may_go_on(held: list[Reading]) -> bool:
    first, last = held[0], held[-1]
    if not first.fragment or (last.stretch.words and not last.fragment):
        return False
    gap = last.piece.end - max(reading.piece.end for reading in held if reading.fragment)
    return gap <= LONGEST_GAP and last.piece.end - first.piece.start < LONGEST


def _rejoined(held: list[Reading], read: Callable[[Piece], list[Reading]]) -> list[Reading]:
    for first in reversed(range(len(held) - 1)):
        parts = held[first:]
        tokens, seen = max(part.tokens for part in parts), sum(part.seen or 0 for part in parts)
        if too_short(tokens, seen):  # they hold more than one sentence
            break
        if parts[0].fragment and any(part.completed for part in parts):
            joined, *more = read(reduce(Piece.followed_by, (part.piece for part in parts)))
            if not more and joined.confident:
                return [*held[:first], joined]
    return held


class PieceReader:
    def __init__(self, model: TrainedRecognizer, searcher: Searcher, settings: SearchSettings):
        self._model, self._searcher, self._settings = model, searcher, settings

    def read_all(self, pieces: Iterable[Piece], *, live: bool = False) -> Iterator[Reading]:
        """In order, and with every frame in one reading."""
        readings = up_to_any_fault(
            pieces, lambda whole: mended(self._in_batches(whole, live), self._read_now)
        )
        while True:
            with self._model.sparing_a_core():  # only while this runs, and not the caller
                reading = next(readings, None)
            if reading is None:
                return
            yield reading

    def _in_batches(self, pieces: Iterable[Piece], live: bool) -> Iterator[Reading]:
        batch: list[Encoded] = []
        carried = None
        for new in pieces:
            piece, carried = carried.followed_by(new) if carried else new, None
            batch.append(self._encoded(piece))
            if live or new.cut_short or piece.end - batch[0][0].start >= BATCH_FRAMES:
                readings, batch = self._read(batch), []
                # A sentence that was cut in the middle is read again with its other half.
                if new.cut_short and readings[-1].piece.frames <= SHORTEST_FORCED:
                    carried = readings.pop().piece
                yield from readings
        yield from self._read(batch)

    def _read_now(self, *pieces: Piece) -> list[Reading]:
        return self._read([self._encoded(piece) for piece in pieces])

    def _encoded(self, piece: Piece) -> Encoded:
        return piece, None if piece.still else self._model.encode(piece.clip)

    def _read(self, batch: list[Encoded]) -> list[Reading]:
        readings = [Reading(piece, _stretch(piece)) for piece, encoding in batch if not encoding]
        named = [(str(number), encoding) for number, (_, encoding) in enumerate(batch) if encoding]
        parts = []
        for number, encoding, results in self._searcher.search_all(named, self._settings, 1):
            piece, tokens = batch[int(number)][0], results[0].tokens if results else []
            words = time_words(self._model, encoding, tokens)
            seen = _tokens_seen(encoding)
            if _left_unread(piece, seen, len(tokens), len(words)):
                if not piece.whole:
                    parts += _divided(piece, encoding)
                    continue
                # A clip keeps the words of `decode`, unless it plainly holds two sentences.
                if self._searcher.language.grammar:
                    halves = self._read_now(*_divided(piece, encoding))
                    if all(half.confident for half in halves):
                        readings += halves
                        continue
            confidences = [word.confidence for word in words]
            if words and _imagined(piece, seen, words):
                words = []
            stretch = _stretch(piece, self._searcher.text(results), words)
            readings.append(Reading(piece, stretch, len(tokens), seen, confidences))
        if parts:
            readings += self._read_now(*parts)
        return sorted(readings, key=lambda reading: reading.piece.start)


def _stretch(piece: Piece, text: str = "", words: Sequence[SpokenWord] = ()) -> Stretch:
    start, end = piece.start / FRAME_RATE, piece.end / FRAME_RATE
    if not words:
        return Stretch("silence" if piece.clip else "no_face", start, end)
    timed = (
        word._replace(start=round(start + word.start, 3), end=round(start + word.end, 3))
        for word in words
    )
    return Stretch("speech", start, end, text, tuple(timed), piece.face, piece.track)


def _tokens_seen(encoding: Encoding) -> float | None:
    """By any CTC head, which no grammar or LM leads."""
    counts = [len(greedy_search(frames)[0].tokens) for frames in encoding.ctc]
    return fmean(counts) if counts else None


def _left_unread(piece: Piece, seen: float | None, tokens: int, words: int) -> bool:
    """A grammar allows one sentence, and a decoder stops at the lengths that it was trained on."""
    if piece.frames <= 2 * SHORTEST_PART:
        return False
    if seen is None:
        return not piece.whole and piece.active_frames > SLOWEST_WORD * (words + 1)
    return too_short(tokens, seen)


def _divided(piece: Piece, encoding: Encoding) -> list[Piece]:
    frame = _best_division(piece, encoding)
    return [piece.part(0, frame), piece.part(frame, piece.frames)]


def _best_division(piece: Piece, encoding: Encoding) -> int:
    """The middle of the network's longest silence or, failing that, the calmest frame."""
    if encoding.word_states is not None:
        silent = encoding.word_states.argmax(1) == SILENCE
    else:
        silent = np.all([frames.argmax(1) == BLANK for frames in encoding.ctc], 0).reshape(-1)
    scale, step, silences = piece.frames / len(silent), 0, []
    for is_silent, run in groupby(silent):
        steps = len(list(run))
        middle = round((step + steps / 2) * scale)
        inner = 0 < step < len(silent) - steps
        if is_silent and inner and SHORTEST_PART <= middle <= piece.frames - SHORTEST_PART:
            silences.append((steps, middle))
        step += steps
    if silences:
        return max(silences)[1]
    return calmest(piece.activity, SHORTEST_PART, piece.frames - SHORTEST_PART)


def _imagined(piece: Piece, seen: float | None, words: list[SpokenWord]) -> bool:
    """A search answers a smile or a swallow too, but with doubtful words that have no grounds."""
    too_many = piece.active_frames < FASTEST_WORD * len(words)
    unseen = seen is not None and seen < 1 and not piece.whole
    return (too_many or unseen) and fmean(word.confidence for word in words) < DOUBTFUL
