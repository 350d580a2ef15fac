"""What is read from a video."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from lrkit.decoding.word_times import SpokenWord


@dataclass(frozen=True)
class Stretch:
    """An utterance, or what lies between two. Times are seconds from the start of the video."""

    kind: Literal["speech", "silence", "no_face"]
    start: float
    end: float
    text: str = ""
    words: tuple[SpokenWord, ...] = ()
    face: int | None = None
    """Who speaks, by the number that `--face` takes: from the left, in that shot."""
    track: int | None = None
    """The same face, by a number that no other in the video has. None if no face was read."""
    confidence: float | None = None
    """Of an utterance, from 0 to 1: about the share of its words that are right."""
    unsure: bool = False
    """Whether that is too low. The text is then a guess, which no transcript or subtitle shows."""

    @property
    def trusted_words(self) -> tuple[SpokenWord, ...]:
        return () if self.unsure else self.words


@dataclass(frozen=True)
class Transcription:
    text: str
    """Without the utterances that are unsure, like `words`."""
    seconds: float
    stretches: tuple[Stretch, ...] = ()
    """In order. Together they cover the video."""

    @classmethod
    def of(cls, stretches: Iterable[Stretch]) -> Self:
        whole = tuple(stretches)
        return cls(
            " ".join(part.text for part in whole if part.trusted_words), whole[-1].end, whole
        )

    @property
    def utterances(self) -> list[Stretch]:
        return [stretch for stretch in self.stretches if stretch.kind == "speech"]

    @property
    def words(self) -> list[SpokenWord]:
        return [word for stretch in self.stretches for word in stretch.trusted_words]

    def __str__(self) -> str:
        return self.text
