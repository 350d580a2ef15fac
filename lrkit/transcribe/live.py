"""Reading an utterance while it is being spoken: partial results, and endpointing."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np

from lrkit.decoding.confidence import token_posteriors
from lrkit.features.modality import Clip
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.video import FRAME_RATE
from lrkit.transcribe.recognize import DOUBTFUL, SURE, Decoded, SegmentDecoder
from lrkit.transcribe.segmenter import VAD_DELAY, Segment
from lrkit.transcribe.source import Backlog, InputSettings

TRAIL = 3
"""The frames that are kept after the last word."""
MOST_WAITING = 8
"""With more frames than this waiting, catching up comes first."""
SLOW_SEARCH, SLOW_SHARE = 0.4, 0.1
"""Searches that last so many seconds get only this share of the time: they delay the final one."""


class Endpointer:
    """Ends an utterance before its pause does, if the grammar allows no more words.

    `on_partial` is given the words so far whenever they change.
    """

    def __init__(
        self,
        decoder: SegmentDecoder,
        backlog: Backlog,
        on_partial: Callable[[str], None] | None = None,
    ):
        self._decoder, self._backlog, self._on_partial = decoder, backlog, on_partial
        self._shown, self._next_search = "", 0.0
        self.ended = dict[tuple[int, int], Decoded]()
        """By their start and end, so that they need not be searched again."""

    def __call__(self, segment: Segment, resting: bool) -> int:
        """How many frames of the speech so far are a finished utterance, if any."""
        may_end = resting and self._decoder.grammar is not None
        busy = self._backlog.frames > (MOST_WAITING if may_end else VAD_DELAY)
        if not (may_end or self._on_partial) or busy or segment.end < self._next_search:
            return 0
        began = perf_counter()
        results = self._decoder.decode(segment)
        if (seconds := perf_counter() - began) > SLOW_SEARCH:
            self._next_search = segment.end + seconds * FRAME_RATE / SLOW_SHARE
        if may_end and (result := self._finished(results[0], segment.end - VAD_DELAY)):
            self.ended[result.segment.start, result.segment.end] = result
            return result.segment.frames
        self.show(" ".join(filter(None, map(self._words_so_far, results))))
        return 0

    def show(self, text: str) -> None:
        if self._on_partial and text != self._shown:
            self._shown = text
            self._on_partial(text)

    def _finished(self, result: Decoded, latest: int) -> Decoded | None:
        """It is cut after its last word, since what follows may begin the next sentence."""
        segment, stretch, grammar = result.segment, result.stretch, self._decoder.grammar
        if not (grammar and stretch.trusted_words and result.confident):
            return None
        spoken = math.ceil(round(stretch.words[-1].end * FRAME_RATE, 1))
        end = min(spoken + TRAIL, latest, segment.end)
        sure = token_posteriors(result.searched_words, result.tokens)[-1] > DOUBTFUL
        if not (sure and spoken <= end and grammar.is_complete(stretch.text.split())):
            return None
        return result._replace(
            segment=segment.part(0, end - segment.start),
            stretch=replace(stretch, end=end / FRAME_RATE),
        )

    def _words_so_far(self, result: Decoded) -> str:
        """Without the doubtful words at either end, with which a search completes a sentence."""
        if not (words := result.searched_words):
            return ""
        posteriors = token_posteriors(words, result.tokens)
        if not len(sure := np.flatnonzero(posteriors > SURE)):
            return ""
        kept = slice(sure[0], sure[-1] + 1)
        tokens = math.ceil(result.tokens * len(words[kept]) / len(words))
        # One word often matches by chance.
        if len(sure) < 2 or not self._decoder.trusts(words[kept], tokens):
            return ""
        return " ".join(word.word for word in words[kept])


def warm_up(decoder: SegmentDecoder, settings: InputSettings) -> None:
    """The first search takes seconds to load its code, which would delay the first words."""
    crop, frames = settings.crop, FRAME_RATE
    video = np.zeros((frames, crop.height, crop.width, crop.channels), np.uint8)
    audio = np.zeros((frames, SAMPLES_PER_FRAME), np.int16)
    clip: Clip = {"audio": audio} if settings.modality == "audio" else {"video": video}
    decoder.decode(Segment(0, clip, np.full(frames, 2.0), [None] * frames))
