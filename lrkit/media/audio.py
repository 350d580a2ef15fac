"""Decoding sound to 16 kHz mono, in step with the picture."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.media.container import Source, open_media, require_whole, sound_stream
from lrkit.media.packets import decode, read_packets
from lrkit.media.video import FRAME_RATE, MAX_SECONDS, Video

SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE
MAX_MISMATCH_SECONDS = 0.5
MAX_DRIFT_SECONDS = 1 / FRAME_RATE
"""Blocks of sound follow each other without a break, until their timestamps differ by this."""
SEEK_LEAD_SECONDS = 1


class _Tape:
    """Sound laid out by its timestamps, with silence in the gaps. Times count from `origin`."""

    def __init__(self, origin: float, packets: Iterable[av.Packet] = ()):
        self.start: float | None = None
        self.end = -math.inf
        """Where the sound that has been decoded so far starts and ends."""
        self.played = 0
        self._origin, self._packets, self._written = origin, iter(packets), 0
        self._blocks = deque[tuple[int, np.ndarray]]()
        self._resampler, self._form = av.AudioResampler(), ("", "", 0)

    def record(self, packet: av.Packet) -> None:
        for block in decode(packet) or ():
            expected = 0.0 if self.start is None else self.end
            time = expected if block.time is None else block.time - self._origin
            form = block.format.name, block.layout.name, block.sample_rate
            if form != self._form or abs(time - expected) > MAX_DRIFT_SECONDS:
                self._convert(None)
                self._resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
                self._form, self._written, self.end = form, round(time * SAMPLE_RATE), time
                while self._blocks and self._blocks[-1][0] >= self._written:
                    self._blocks.pop()  # their timestamps were wrong
                self.start = time if self.start is None else self.start
            self.end += block.samples / block.sample_rate
            self._convert(block)

    def _convert(self, block: av.AudioFrame | None) -> None:
        for converted in self._resampler.resample(block):
            if self._written + converted.samples > self.played:
                self._blocks.append((self._written, converted.to_ndarray()[0]))
            self._written += converted.samples

    def reaches(self, seconds: float) -> bool:
        """Decodes until then, or to the end of the sound."""
        while self.start is None or self._written <= seconds * SAMPLE_RATE:
            if (packet := next(self._packets, None)) is None:
                return self.end > seconds + 1e-5
            self.record(packet)
            if not packet.size:  # the last
                self._convert(None)
                self._resampler, self._form = av.AudioResampler(), ("", "", 0)
        return True

    def play(self, frames: int) -> np.ndarray:
        """The next samples."""
        sound = np.zeros(frames * SAMPLES_PER_FRAME, np.int16)
        self.reaches((self.played + len(sound)) / SAMPLE_RATE)
        while self._blocks and (at := self._blocks[0][0] - self.played) < len(sound):
            samples = self._blocks[0][1]
            low, high = max(at, 0), min(at + len(samples), len(sound))
            if low < high:
                sound[low:high] = samples[low - at : high - at]
            if at + len(samples) > len(sound):
                break
            self._blocks.popleft()
        self.played += len(sound)
        return sound


@contextmanager
def _open_tape(source: Source, start: float = 0.0, origin: float | None = None) -> Iterator[_Tape]:
    with open_media(source) as container:
        if (stream := sound_stream(container)) is None:
            raise MediaError(f"{source}: no sound")
        if origin is None:
            origin = float((stream.start_time or 0) * (stream.time_base or 0))
        if start > SEEK_LEAD_SECONDS:
            container.seek(int((origin + start - SEEK_LEAD_SECONDS) * av.time_base))

        def packets() -> Iterator[av.Packet]:
            yield from (packet for packet in read_packets(container) if packet.stream is stream)
            require_whole(source, stream)

        yield _Tape(origin + start, packets())


def read_sound(
    path: Path, frames: int, start: float = 0.0, origin: float | None = None, whole: bool = True
) -> np.ndarray:
    """Exactly `frames` video frames' worth of int16 samples, from `start` seconds on.

    `origin` is the timestamp of the picture's first frame, if the file holds both; otherwise time
    runs from the first sample. `whole` says that the sound should end when the picture does.
    """
    with _open_tape(path, start, origin) as tape:
        sound, seconds = tape.play(frames), frames / FRAME_RATE
        if whole:
            tape.reaches(seconds + MAX_MISMATCH_SECONDS)
    _check_in_step(path, tape.start, tape.end - seconds if whole else min(tape.end - seconds, 0))
    return sound


def _check_in_step(source: Source, late_start: float | None, late_end: float) -> None:
    if late_start is None:
        raise MediaError(f"{source}: no sound that can be decoded")
    if max(late_start, abs(late_end)) > MAX_MISMATCH_SECONDS:
        raise MediaError(
            f"{source}: sound and picture start or end more than {MAX_MISMATCH_SECONDS} s apart"
        )


def read_sound_alone(
    path: Path, start: float = 0.0, end: float | None = None, max_seconds: float = MAX_SECONDS
) -> np.ndarray:
    """Sound that has no picture to follow, padded to whole video frames."""
    if end is None:  # headers can be wrong about the length
        with _open_tape(path) as tape:
            tape.reaches(start + max_seconds)
        end = tape.end
    if not 0 < end - start <= max_seconds:
        raise MediaError(f"{path}: its sound is empty, or longer than {max_seconds:g} seconds")
    return read_sound(path, math.ceil(round((end - start) * FRAME_RATE, 3)), start, whole=False)


def stream_sound_alone(source: Source, origin: float | None = None) -> Iterator[np.ndarray]:
    """Sound of any length, a video frame's worth of samples at a time, from `origin` on."""
    with _open_tape(source, origin=origin) as tape:
        while tape.reaches(tape.played / SAMPLE_RATE):
            yield tape.play(1)
    if not tape.played:
        raise MediaError(f"{source}: its sound is empty")


def stream_sound(video: Video) -> Iterator[np.ndarray]:
    """The samples of each frame of `video`, and then silence.

    Call this before iterating `video`, and take the samples of a frame after the frame. The first
    step raises `MediaError` if there is no sound, or if a file's does not fit its picture.
    """
    if not video.live:
        return _from_file(video)
    tape = _Tape(0.0)
    tape.played = -(2**62)  # nothing is dropped before `origin` is known
    video.listener = tape.record
    return _overheard(video, tape)


def _from_file(video: Video) -> Iterator[np.ndarray]:
    with _open_tape(video.path, video.start, video.origin) as tape:
        tape.reaches(0)
        _check_in_step(video.path, tape.start, _overhang(video.path) if video.end is None else 0)
        while True:
            yield tape.play(1)


def _overhang(source: Source) -> float:
    """By how many seconds the sound outlasts the picture. This decodes nothing."""
    ends = {"audio": -math.inf, "video": -math.inf}
    with open_media(source) as container:
        for packet in read_packets(container):
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base and packet.stream and not packet.is_discard:
                end = (stamp + (packet.duration or 0)) * float(packet.time_base)
                ends[packet.stream.type] = max(ends[packet.stream.type], end)
    return ends["audio"] - ends["video"]


def _overheard(video: Video, tape: _Tape) -> Iterator[np.ndarray]:
    try:
        if tape.start is None:
            raise MediaError(f"{video.path}: no sound")
        tape.played = round(video.origin * SAMPLE_RATE)
        while True:
            yield tape.play(1)
    finally:
        video.listener = None
