"""Putting together a sentence that pauses broke up, whose parts a search would each complete."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from lrkit.inference.pieces import LONGEST, Piece
from lrkit.inference.transcription import Stretch
from lrkit.media.video import FRAME_RATE

LONGEST_GAP = 3 * FRAME_RATE
"""The most frames between the pieces of one sentence."""
UNREAD_SHARE, UNREAD_TOKENS = 0.3, 3
"""A result is too short if it lacks this much of what the CTC head sees on its own."""
UNSEEN_TOKENS = 0.75
MADE_UP, SURE = 0.25, 0.7
"""Confidences."""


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
        return not self.sound and max(self.confidences) > SURE

    @property
    def sound(self) -> bool:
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
            if not more and joined.sound:
                return [*held[:first], joined]
    return held
