"""From verdicts to what one video gives: clips, their face tracks, and sound that is in step."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lrkit.data.directory import TimedWord
from lrkit.features.tracks import write_track
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.video import FRAME_RATE
from lrkit.mining.footage import Footage, write_wav
from lrkit.mining.judging import SLACK, Verdict, word_frames
from lrkit.mining.results import Clip, Dropped, Line

SHORT_FRAMES = 15


def cut_clips(
    footage: Footage, verdicts: Sequence[Verdict], max_seconds: float
) -> tuple[list[Clip], list[Clip], list[Dropped]]:
    """Those with a face, those without, and the rest."""
    clips, faceless, dropped = list[Clip](), list[Clip](), list[Dropped]()
    most = math.floor(max_seconds * FRAME_RATE)
    for verdict in verdicts:
        line, offset = verdict.line, verdict.offset
        (low, high), words = (round(time * FRAME_RATE) for time in line.room), word_frames(line)
        first, last = int(words.min()), int(words.max())
        if verdict.faceless:
            faceless.append(_clip(line, *_padded(first, last, low, high, most), 0))
            continue
        if verdict.sighting is None:
            dropped.append(
                line.dropped("too_short" if last - first < SHORT_FRAMES else "voice_over")
            )
            continue
        face = footage.faces.sightings[verdict.sighting]
        # Where the offset changes, two lines of audio can lay claim to the same frames.
        low = max(face.start, low - offset, clips[-1].end if clips else 0)
        high = min(face.end, high - offset)
        clip = _clip(line, *_padded(first - offset, last - offset, low, high, most), offset)
        fitted = face.fitted
        if low > first - offset + SLACK or not ((low <= fitted) & (fitted < high)).any():
            dropped.append(line.dropped("voice_over"))
            continue
        clips.append(clip._replace(score=round(verdict.score, 1), sighting=verdict.sighting))
    return clips, faceless, dropped


def _padded(start: int, end: int, low: int, high: int, most: int) -> tuple[int, int]:
    spare = max(most - (end - start), 0) // 2
    start = max(start - spare, low)
    return start, max(min(end + spare, high), start + 1)


def _clip(line: Line, start: int, end: int, offset: int) -> Clip:
    times = np.array([timed[1:] for timed in line.words]) - (start + offset) / FRAME_RATE
    times = times.clip(0, (end - start) / FRAME_RATE).round(3).tolist()
    words = (TimedWord(timed.word, *span) for timed, span in zip(line.words, times, strict=True))
    return Clip(start, end, tuple(words), offset)


def pack_tracks(footage: Footage, clips: Sequence[Clip]) -> tuple[bytes, list[int]]:
    """The content of a file of tracks, and each clip's place in it."""
    faces, file, places = footage.faces, io.BytesIO(), []
    for clip in clips:
        track = faces.sightings[clip.sighting].excerpt(clip.start, clip.end).track()
        places.append(write_track(file, track, clip.start, faces.size))
    return file.getvalue(), places


def write_audio_in_step(path: Path, footage: Footage, shifts: Sequence[tuple[int, int]]) -> None:
    """`shifts` has the frame until which each offset holds. The last holds to the end."""
    audio, silence = footage.audio, np.zeros(SAMPLES_PER_FRAME, np.int16)

    def shifted() -> Iterator[np.ndarray]:
        start = 0
        for end, offset in [*shifts, (footage.faces.shot_ends[-1], shifts[-1][1])]:
            for frame in range(start + offset, end + offset):
                yield audio[frame] if 0 <= frame < len(audio) else silence
            start = end

    write_wav(path, shifted())
