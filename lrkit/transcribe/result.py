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


@dataclass(frozen=True)
class Transcription:
    text: str
    seconds: float
    stretches: tuple[Stretch, ...] = ()
    """In order. Together they cover the video."""

    @classmethod
    def of(cls, stretches: Iterable[Stretch]) -> Self:
        whole = tuple(stretches)
        return cls(" ".join(part.text for part in whole if part.text), whole[-1].end, whole)

    @property
    def utterances(self) -> list[Stretch]:
        return [stretch for stretch in self.stretches if stretch.kind == "speech"]

    @property
    def words(self) -> list[SpokenWord]:
        return [word for stretch in self.stretches for word in stretch.words]

    def __str__(self) -> str:
        return self.text
