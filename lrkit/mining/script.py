"""What is said in a video, and when in its sound."""

from typing import Literal, NamedTuple

from lrkit.core.settings import Settings
from lrkit.data.directory import TimedWord

Reason = Literal["disagreement", "unspellable", "voice_over", "too_short"]
REASONS: dict[Reason, str] = {
    "disagreement": "the recogniser disagrees",
    "unspellable": "the recogniser cannot spell it",
    "voice_over": "no face in view speaks it",
    "too_short": "too short to tell who speaks",
}


class Line(NamedTuple):
    words: tuple[TimedWord, ...]
    room: tuple[float, float]
    """From when and until when a clip may run, without taking in other speech."""

    @property
    def text(self) -> str:
        return " ".join(timed.word for timed in self.words)

    def part(self, first: int, end: int) -> Line:
        """Some of its words, with half of the pauses round them."""
        words, (start, until) = self.words, self.room
        if first:
            start = (words[first - 1].end + words[first].start) / 2
        if end < len(words):
            until = (words[end - 1].end + words[end].start) / 2
        return Line(words[first:end], (start, until))

    def dropped(self, reason: Reason) -> Dropped:
        return Dropped(self.words[0].start, self.words[-1].end, self.text, reason)


class Dropped(NamedTuple):
    start: float
    end: float
    text: str
    reason: Reason


class Script(Settings):
    lines: list[Line]
    dropped: list[Dropped]
    sentences: list[str]
    """For a language model."""
