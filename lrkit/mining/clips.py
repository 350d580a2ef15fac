"""What one video gives: clips, their face tracks, and sound that is in step."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lrkit.data.directory import TimedWord
from lrkit.features.tracks import write_track
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.faces import MOUTH, eye_line
from lrkit.media.tracking import FaceTrack
from lrkit.media.video import FRAME_RATE
from lrkit.mining.footage import Footage, write_wav
from lrkit.mining.results import Clip, Dropped, Line
from lrkit.sync.detection import SLACK, detect_speakers, score_faces
from lrkit.sync.model import SyncModel

SHORT_FRAMES = 15


def cut_clips(
    footage: Footage, lines: Sequence[Line], model: SyncModel, max_seconds: float
) -> tuple[list[Clip], list[Clip], list[Dropped]]:
    """Those with a face that speaks them, those with no face in view, and the rest."""
    clips, faceless, dropped = list[Clip](), list[Clip](), list[Dropped]()
    most, faces = math.floor(max_seconds * FRAME_RATE), footage.faces.tracks
    sentences = [_word_frames(line) for line in lines]
    candidates = score_faces(model, footage.open(), faces, footage.audio, sentences)
    for number, part, offset, index, score, speaks in detect_speakers(sentences, candidates):
        line, words = lines[number].part(part.start, part.stop), sentences[number][part]
        low, high = (round(time * FRAME_RATE) for time in line.room)
        first, last, score = int(words.min()), int(words.max()), round(score, 1)
        if index is None:
            faceless.append(_clip(line, *_padded(first, last, low, high, most), 0))
            continue
        face, first, last = faces[index], first - offset, last - offset
        # Where the offset changes, two lines of audio can lay claim to the same frames.
        low = max(face.start, low - offset, clips[-1].end if clips else 0)
        high = min(face.end, high - offset)
        if speaks and low <= first + SLACK and ((low <= face.fitted) & (face.fitted < high)).any():
            clip = _clip(line, *_padded(first, last, low, high, most), offset)
            clips.append(clip._replace(score=score, face=index))
        else:
            short = not speaks and last - first < SHORT_FRAMES
            left_out = line.dropped("too_short" if short else "voice_over")
            dropped.append(left_out._replace(score=score, mouth=_mouth(face, (first + last) // 2)))
    return clips, faceless, dropped


def _word_frames(line: Line) -> np.ndarray:
    """(words, 2): the frames of the audio at which each starts and ends."""
    frames = np.round(np.array([timed[1:] for timed in line.words]) * FRAME_RATE).astype(int)
    frames[:, 0] = np.minimum(frames[:, 0], frames[:, 1] - 1).clip(0)
    return frames


def _mouth(face: FaceTrack, frame: int) -> tuple[float, ...]:
    nearest = abs(face.fitted - frame).argmin()
    centre = face.landmarks[nearest, MOUTH].mean()
    size = abs(eye_line(face.landmarks[nearest], face.depth[nearest]))
    return tuple(round(float(value), 1) for value in (centre.real, centre.imag, size))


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
        track = faces.tracks[clip.face].excerpt(clip.start, clip.end).track()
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
