"""What is read from a video."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from lrkit.inference.timing import SpokenWord


@dataclass(frozen=True)
class Stretch:
    """An utterance, or what lies between two. Times are seconds from the start of the video."""

    kind: Literal["speech", "silence", "no_face"]
    start: float
    end: float
    text: str = ""
    words: tuple[SpokenWord, ...] = ()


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
