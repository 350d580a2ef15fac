"""From pieces of a recording to their words, dividing those that hold too much for the model."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import fmean

import numpy as np

from lrkit.inference.ahead import up_to_any_fault
from lrkit.inference.mending import Reading, mended, too_short
from lrkit.inference.network import Encoding, TrainedRecognizer
from lrkit.inference.pieces import SHORTEST_FORCED, Piece, calmest
from lrkit.inference.searcher import Searcher
from lrkit.inference.timing import SpokenWord, time_words
from lrkit.inference.transcription import Stretch
from lrkit.media.video import FRAME_RATE
from lrkit.models.word_states import SILENCE
from lrkit.search.ctc import greedy_search
from lrkit.search.settings import SearchSettings
from lrkit.text.tokens import BLANK

BATCH_FRAMES = 30 * FRAME_RATE
"""The pieces of so much of a file are searched together, which is several times as fast."""
SHORTEST_PART = FRAME_RATE
FASTEST_WORD, SLOWEST_WORD = 3, 11
"""In active frames."""
DOUBTFUL = 0.5

Encoded = tuple[Piece, Encoding | None]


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
                    if all(half.sound for half in halves):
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
