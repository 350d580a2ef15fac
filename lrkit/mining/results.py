"""What a video gives: its transcript, timed in the audio, and then its clips."""

from pathlib import Path
from typing import Literal, NamedTuple

from lrkit.core.settings import Settings
from lrkit.data.directory import Segment, TimedWord, Utterance
from lrkit.media.video import FRAME_RATE
from lrkit.mining.sources import Source

Reason = Literal["disagreement", "unspellable", "language", "voice_over", "too_short"]
REASONS: dict[Reason, str] = {
    "disagreement": "the recogniser disagrees",
    "unspellable": "the recogniser cannot spell it",
    "language": "it is in another language",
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
    score: float | None = None
    mouth: tuple[float, ...] = ()
    """Of any face that was tried: its sync score, and its mouth's x, y and eye distance."""


class Transcript(Settings):
    lines: list[Line]
    dropped: list[Dropped]
    sentences: list[str]
    """For a language model."""
    heard: list[tuple[float, str]] = []
    """The aligner's own words, each with its start."""
    language: str = ""
    """The name of the other language that some of it is in."""


class Clip(NamedTuple):
    start: int
    end: int
    """In frames of the video; without a face, of the sound."""
    words: tuple[TimedWord, ...]
    """From the clip's start."""
    offset: int = 0
    score: float = 0
    face: int = 0
    """Its place among the video's face tracks."""
    speaker: int = 0
    """Counts the speakers of its video."""


class VideoResult(Settings):
    frames: int
    cuts: list[int]
    clips: list[Clip]
    faceless: list[Clip]
    dropped: list[Dropped]
    sentences: list[str]
    language: str = ""


class Mined(NamedTuple):
    source: Source
    result: VideoResult
    tracks_file: Path
    track_places: list[int]
    """Where in that each clip's track is."""
    audio_in_step: Path
    audio: Path

    def speaker(self, number: int) -> str:
        """No video's name has a dot, and that sorts after the hyphen of `key`, as Kaldi needs."""
        return self.source.name + f".{number + 1}" * (number > 0)

    def key(self, start: float, end: float, speaker: int = 0) -> str:
        """Of a stretch, in hundredths of a second."""
        return f"{self.speaker(speaker)}-{round(100 * start):07d}-{round(100 * end):07d}"

    def part(self, clips: slice, faceless: bool) -> Mined:
        """With only these of its clips, and no other's text."""
        kept, others = self.result.clips[clips], self.result.faceless * faceless
        sentences = [" ".join(timed.word for timed in clip.words) for clip in kept + others]
        changes = {"clips": kept, "faceless": others, "sentences": sentences}
        result = self.result.model_copy(update=changes)
        return self._replace(result=result, track_places=self.track_places[clips])

    def utterances(self) -> list[Utterance]:
        return [
            self._utterance(
                clip, str(self.source.video), self.audio_in_step, f"{self.tracks_file}:{at}"
            )
            for clip, at in zip(self.result.clips, self.track_places, strict=True)
        ]

    def audio_only(self) -> list[Utterance]:
        return [self._utterance(clip, None, self.audio, None) for clip in self.result.faceless]

    def _utterance(
        self, clip: Clip, video: str | None, audio: Path, track: str | None
    ) -> Utterance:
        name, start, end = self.source.name, clip.start / FRAME_RATE, clip.end / FRAME_RATE
        return Utterance(
            id=self.key(start, end, clip.speaker),
            speaker=self.speaker(clip.speaker),
            text=" ".join(timed.word for timed in clip.words),
            video=video,
            audio=str(audio),
            # Its audio is another file, so the two directories can be combined.
            segment=Segment(name if video else f"{name}.audio", start, end),
            words=clip.words,
            subset="subtitled" if self.source.subtitles else "model-labelled",
            track=track,
        )
