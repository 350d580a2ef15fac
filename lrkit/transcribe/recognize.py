"""From the segments of a recording to their words, dividing and merging them as need be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from lrkit.decoding.confidence import MIN_CONFIDENCE, Calibration, calibrated
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.searcher import Searcher, load_grammar
from lrkit.decoding.setups import Language
from lrkit.decoding.word_times import SpokenWord, time_words
from lrkit.media.video import FRAME_RATE
from lrkit.models.recognizer import SILENCE
from lrkit.search.ctc import greedy_search
from lrkit.search.settings import SearchSettings
from lrkit.text.grammar import Grammar
from lrkit.text.tokens import BLANK
from lrkit.transcribe.result import Stretch
from lrkit.transcribe.segmenter import LONGEST, SHORTEST_FORCED, Segment, calmest

LONGEST_GAP = 3 * FRAME_RATE
"""The most frames between the segments of one sentence."""
UNREAD_SHARE, UNREAD_TOKENS = 0.3, 3
"""A result is too short if it lacks this much of what the CTC head sees on its own."""
UNSEEN_TOKENS = 0.75
MADE_UP, SURE = 0.25, 0.7
"""Confidences."""
BATCH_FRAMES = 30 * FRAME_RATE
"""The segments of so much of a file are searched together, which is several times as fast."""
SHORTEST_PART = FRAME_RATE
FASTEST_WORD, SLOWEST_WORD = 3, 11
"""In active frames."""
DOUBTFUL = 0.5

_Encoded = tuple[Segment, Encoding | None]


class Decoded(NamedTuple):
    """A segment with its words, and what tells whether it is a whole sentence."""

    segment: Segment
    stretch: Stretch
    tokens: int = 0
    """How many the search found. `ctc_tokens` is how many any CTC head finds on its own."""
    ctc_tokens: float | None = None
    confidences: Sequence[float] = ()
    """Of the search's words, before calibration, and even if they were dropped."""

    @property
    def searched_words(self) -> list[SpokenWord]:
        """The stretch's words, before calibration."""
        pairs = zip(self.stretch.words, self.confidences, strict=False)
        return [word._replace(confidence=confidence) for word, confidence in pairs]

    @property
    def completed(self) -> bool:
        """Whether the search read part of a sentence well, and made up its start or end."""
        return self.partly_unseen and not self.confident and max(self.confidences, default=0) > SURE

    @property
    def partly_unseen(self) -> bool:
        return self.ctc_tokens is not None and self.tokens - self.ctc_tokens >= UNSEEN_TOKENS

    @property
    def confident(self) -> bool:
        return bool(self.stretch.words) and min(self.confidences[0], self.confidences[-1]) > MADE_UP

    @property
    def fragment(self) -> bool:
        """Whether it may be part of a sentence. One word can be too brief to be read alone."""
        return self.completed if self.stretch.words else self.segment.active_frames > 0


class SegmentDecoder:
    """Encodes and searches segments, and divides those that hold more than the search read."""

    def __init__(
        self,
        model: TrainedRecognizer,
        language: Language,
        settings: SearchSettings,
        min_confidence: float = MIN_CONFIDENCE,
    ):
        self._model, self._searcher, self._settings = model, Searcher(model, language), settings
        self._searcher.check(settings)
        self._calibration, self._min_confidence = Calibration.of(model.files), min_confidence

    @cached_property
    def grammar(self) -> Grammar | None:
        path = self._searcher.language.grammar
        return load_grammar(self._model, path) if path else None

    def trusts(self, words: Sequence[SpokenWord], tokens: int) -> bool:
        return calibrated(words, tokens, self._calibration)[1] >= self._min_confidence

    def decode_all(
        self, segments: Iterable[Segment], ended: dict[tuple[int, int], Decoded] | None = None
    ) -> Iterator[Decoded]:
        """In order, and with every frame in one result.

        A live source comes with the results that its endpointer has `ended`, and is not batched.
        """
        live = ended is not None
        batch: list[_Encoded] = []
        carried = None
        for new in segments:
            known = ended.pop((new.start, new.end), None) if ended else None
            if known and not carried:
                yield known
                continue
            segment, carried = carried.followed_by(new) if carried else new, None
            batch.append(self._encode(segment))
            if live or new.cut_short or segment.end - batch[0][0].start >= BATCH_FRAMES:
                results, batch = self.search(batch), []
                # A sentence that was cut in the middle is read again with its other half.
                if new.cut_short and results[-1].segment.frames <= SHORTEST_FORCED:
                    carried = results.pop().segment
                yield from results
        yield from self.search(batch)

    def decode(self, *segments: Segment) -> list[Decoded]:
        return self.search([self._encode(segment) for segment in segments])

    def _encode(self, segment: Segment) -> _Encoded:
        return segment, None if segment.still else self._model.encode(segment.clip)

    def search(self, batch: list[_Encoded]) -> list[Decoded]:
        """Of segments with their encodings. One without an encoding has no words."""
        results = [
            Decoded(segment, self._stretch(segment)) for segment, encoding in batch if not encoding
        ]
        named = [(str(number), encoding) for number, (_, encoding) in enumerate(batch) if encoding]
        parts = []
        for number, encoding, n_best in self._searcher.search_all(named, self._settings, 1):
            segment, tokens = batch[int(number)][0], n_best[0].tokens if n_best else []
            words = time_words(self._model, encoding, tokens)
            ctc_tokens = _greedy_length(encoding)
            if _left_unread(segment, ctc_tokens, len(tokens), len(words)):
                if not segment.whole:
                    parts += _divided(segment, encoding)
                    continue
                # A clip keeps the words of `decode`, unless it plainly holds two sentences.
                if self._searcher.language.grammar:
                    halves = self.decode(*_divided(segment, encoding))
                    if all(half.confident for half in halves):
                        results += halves
                        continue
            confidences = [word.confidence for word in words]
            if words and _is_hallucinated(segment, ctc_tokens, words):
                words = []
            stretch = self._stretch(segment, self._searcher.text(n_best), words, len(tokens))
            results.append(Decoded(segment, stretch, len(tokens), ctc_tokens, confidences))
        if parts:
            results += self.decode(*parts)
        return sorted(results, key=lambda result: result.segment.start)

    def _stretch(
        self, segment: Segment, text: str = "", words: Sequence[SpokenWord] = (), tokens: int = 0
    ) -> Stretch:
        start, end = segment.start / FRAME_RATE, segment.end / FRAME_RATE
        if not words:
            return Stretch("silence" if segment.clip else "no_face", start, end)
        words, confidence = calibrated(words, tokens, self._calibration)
        timed = tuple(
            word._replace(start=round(start + word.start, 3), end=round(start + word.end, 3))
            for word in words
        )
        confidence = round(confidence, 3)
        return Stretch(
            "speech", start, end, text, timed, segment.face, segment.track, confidence,
            unsure=confidence < self._min_confidence,
        )  # fmt: skip


def _greedy_length(encoding: Encoding) -> float | None:
    """By any CTC head, which no grammar or LM leads."""
    counts = [len(greedy_search(frames)[0].tokens) for frames in encoding.ctc]
    return fmean(counts) if counts else None


def _left_unread(segment: Segment, ctc_tokens: float | None, tokens: int, words: int) -> bool:
    """A grammar allows one sentence, and a decoder stops at the lengths that it was trained on."""
    if segment.frames <= 2 * SHORTEST_PART:
        return False
    if ctc_tokens is None:
        return not segment.whole and segment.active_frames > SLOWEST_WORD * (words + 1)
    return _too_short(tokens, ctc_tokens)


def _divided(segment: Segment, encoding: Encoding) -> list[Segment]:
    frame = _best_division(segment, encoding)
    return [segment.part(0, frame), segment.part(frame, segment.frames)]


def _best_division(segment: Segment, encoding: Encoding) -> int:
    """The middle of the network's longest silence or, failing that, the calmest frame."""
    if encoding.word_states is not None:
        silent = encoding.word_states.argmax(1) == SILENCE
    else:
        silent = np.all([frames.argmax(1) == BLANK for frames in encoding.ctc], 0).reshape(-1)
    scale, step, silences = segment.frames / len(silent), 0, []
    for is_silent, run in groupby(silent):
        steps = len(list(run))
        middle = round((step + steps / 2) * scale)
        inner = 0 < step < len(silent) - steps
        if is_silent and inner and SHORTEST_PART <= middle <= segment.frames - SHORTEST_PART:
            silences.append((steps, middle))
        step += steps
    if silences:
        return max(silences)[1]
    return calmest(segment.vad, SHORTEST_PART, segment.frames - SHORTEST_PART)


def _is_hallucinated(segment: Segment, ctc_tokens: float | None, words: list[SpokenWord]) -> bool:
    """A search answers a smile or a swallow too, but with doubtful words that have no grounds."""
    too_many = segment.active_frames < FASTEST_WORD * len(words)
    unseen = ctc_tokens is not None and ctc_tokens < 1 and not segment.whole
    return (too_many or unseen) and fmean(word.confidence for word in words) < DOUBTFUL


def _too_short(tokens: int, ctc_tokens: float) -> bool:
    return ctc_tokens - tokens >= max(UNREAD_SHARE * ctc_tokens, UNREAD_TOKENS)


def merge_fragments(
    results: Iterable[Decoded], decode: Callable[[Segment], list[Decoded]]
) -> Iterator[Decoded]:
    """Neighbouring fragments are replaced by one result, if together they read well."""
    held: list[Decoded] = []
    for result in results:
        if held and not _continues(held[-1].segment, result.segment):
            yield from held
            held = []
        held.append(result)
        # The second part of a sentence may be completed as the first was, and with confidence.
        repeats = any(part.stretch.text == result.stretch.text for part in held[:-1])
        if result.fragment or (repeats and result.partly_unseen):
            held = _merged(held, decode)
        while held and not _may_go_on(held):
            yield held.pop(0)
    yield from held


def _continues(segment: Segment, other: Segment) -> bool:
    return segment.clip.keys() == other.clip.keys() and segment.track == other.track


def _may_go_on(held: list[Decoded]) -> bool:
    first, last = held[0], held[-1]
    if not first.fragment or (last.stretch.words and not last.fragment):
        return False
    gap = last.segment.end - max(result.segment.end for result in held if result.fragment)
    return gap <= LONGEST_GAP and last.segment.end - first.segment.start < LONGEST


def _merged(held: list[Decoded], decode: Callable[[Segment], list[Decoded]]) -> list[Decoded]:
    for first in reversed(range(len(held) - 1)):
        parts = held[first:]
        tokens, ctc_tokens = (
            max(part.tokens for part in parts),
            sum(part.ctc_tokens or 0 for part in parts),
        )
        if _too_short(tokens, ctc_tokens):  # they hold more than one sentence
            break
        if parts[0].fragment and any(part.completed for part in parts):
            joined, *more = decode(reduce(Segment.followed_by, (part.segment for part in parts)))
            if not more and joined.confident:
                return [*held[:first], joined]
    return held
