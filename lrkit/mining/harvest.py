"""What one video has given, and its utterances."""

from pathlib import Path
from typing import NamedTuple

from lrkit.core.settings import Settings
from lrkit.data.directory import Segment, TimedWord, Utterance
from lrkit.media.video import FRAME_RATE
from lrkit.mining.script import Dropped
from lrkit.mining.sources import Source


class Clip(NamedTuple):
    start: int
    end: int
    """In frames of the video; without a face, of the sound."""
    words: tuple[TimedWord, ...]
    """From the clip's start."""
    offset: int = 0
    score: float = 0
    sighting: int = 0


class Harvest(Settings):
    frames: int
    cuts: list[int]
    clips: list[Clip]
    faceless: list[Clip]
    dropped: list[Dropped]
    sentences: list[str]


class Mined(NamedTuple):
    source: Source
    harvest: Harvest
    tracks: list[str]
    """The entry of each clip in tracks.scp."""
    audio_in_step: Path
    audio: Path

    def key(self, start: float, end: float) -> str:
        """Of a stretch, in hundredths of a second."""
        return f"{self.source.name}-{round(100 * start):07d}-{round(100 * end):07d}"

    def utterances(self) -> list[Utterance]:
        return [
            self._utterance(clip, str(self.source.video), self.audio_in_step, track)
            for clip, track in zip(self.harvest.clips, self.tracks, strict=True)
        ]

    def audio_only(self) -> list[Utterance]:
        return [self._utterance(clip, None, self.audio, None) for clip in self.harvest.faceless]

    def _utterance(
        self, clip: Clip, video: str | None, audio: Path, track: str | None
    ) -> Utterance:
        name, start, end = self.source.name, clip.start / FRAME_RATE, clip.end / FRAME_RATE
        return Utterance(
            id=self.key(start, end),
            speaker=name,
            text=" ".join(timed.word for timed in clip.words),
            video=video,
            audio=str(audio),
            # Its audio is another file, so the two directories can be combined.
            segment=Segment(name if video else f"{name}.audio", start, end),
            words=clip.words,
            subset="subtitled" if self.source.subtitles else "model-labelled",
            track=track,
        )
