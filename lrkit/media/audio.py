"""Decoding audio to 16 kHz mono, in step with the video, from files or Kaldi's pipes and arks.

Commands run only on request.
"""

import math
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.data.directory import is_command
from lrkit.data.tables import split_entry
from lrkit.media.container import (
    Source,
    audio_stream,
    decode,
    open_media,
    read_packets,
    require_file,
    require_whole,
)
from lrkit.media.video import FRAME_RATE, MAX_SECONDS, Video

SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE
MAX_MISMATCH_SECONDS = 0.5
MAX_DRIFT_SECONDS = 1 / FRAME_RATE
"""Blocks of audio follow each other without a break, until their timestamps differ by this."""
SEEK_LEAD_SECONDS = 1
KEPT_OUTPUTS = 2
"""A recording's video and audio, which all its segments share."""


class _AudioBuffer:
    """Audio laid out by its timestamps, with silence in the gaps. Times count from `origin`."""

    def __init__(self, origin: float, packets: Iterable[av.Packet] = ()):
        self.start: float | None = None
        self.end = -math.inf
        """Where the audio that has been decoded so far starts and ends."""
        self.position = 0
        self._origin, self._packets, self._written = origin, iter(packets), 0
        self._blocks = deque[tuple[int, np.ndarray]]()
        self._resampler, self._form = av.AudioResampler(), ("", "", 0)

    def feed(self, packet: av.Packet) -> None:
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
            if self._written + converted.samples > self.position:
                self._blocks.append((self._written, converted.to_ndarray()[0]))
            self._written += converted.samples

    def reaches(self, seconds: float) -> bool:
        """Decodes until then, or to the end of the audio."""
        while self.start is None or self._written <= seconds * SAMPLE_RATE:
            if (packet := next(self._packets, None)) is None:
                return self.end > seconds + 1e-5
            self.feed(packet)
            if not packet.size:  # the last
                self._convert(None)
                self._resampler, self._form = av.AudioResampler(), ("", "", 0)
        return True

    def read(self, frames: int) -> np.ndarray:
        """The next samples."""
        audio = np.zeros(frames * SAMPLES_PER_FRAME, np.int16)
        self.reaches((self.position + len(audio)) / SAMPLE_RATE)
        while self._blocks and (at := self._blocks[0][0] - self.position) < len(audio):
            samples = self._blocks[0][1]
            low, high = max(at, 0), min(at + len(samples), len(audio))
            if low < high:
                audio[low:high] = samples[low - at : high - at]
            if at + len(samples) > len(audio):
                break
            self._blocks.popleft()
        self.position += len(audio)
        return audio


@contextmanager
def _open_audio(
    source: Source, start: float = 0.0, origin: float | None = None
) -> Iterator[_AudioBuffer]:
    with open_media(source) as container:
        if (stream := audio_stream(container)) is None:
            raise MediaError(f"{source}: no audio")
        if origin is None:
            origin = float((stream.start_time or 0) * (stream.time_base or 0))
        if start > SEEK_LEAD_SECONDS:
            container.seek(int((origin + start - SEEK_LEAD_SECONDS) * av.time_base))

        def packets() -> Iterator[av.Packet]:
            yield from (packet for packet in read_packets(container) if packet.stream is stream)
            require_whole(source, stream)

        yield _AudioBuffer(origin + start, packets())


def read_audio(
    path: Path, frames: int, start: float = 0.0, origin: float | None = None, whole: bool = True
) -> np.ndarray:
    """Exactly `frames` video frames' worth of int16 samples, from `start` seconds on.

    `origin` is the timestamp of the video's first frame, if the file holds both; otherwise time
    runs from the first sample. `whole` says that the audio should end when the video does.
    """
    with _open_audio(path, start, origin) as buffer:
        audio, seconds = buffer.read(frames), frames / FRAME_RATE
        if whole:
            buffer.reaches(seconds + MAX_MISMATCH_SECONDS)
    _check_in_step(
        path, buffer.start, buffer.end - seconds if whole else min(buffer.end - seconds, 0)
    )
    return audio


def _check_in_step(source: Source, late_start: float | None, late_end: float) -> None:
    if late_start is None:
        raise MediaError(f"{source}: no audio that can be decoded")
    if max(late_start, abs(late_end)) > MAX_MISMATCH_SECONDS:
        raise MediaError(
            f"{source}: audio and video start or end more than {MAX_MISMATCH_SECONDS} s apart"
        )


def read_audio_alone(
    path: Path, start: float = 0.0, end: float | None = None, max_seconds: float = MAX_SECONDS
) -> np.ndarray:
    """Audio that has no video to follow, padded to whole video frames."""
    if end is None:  # headers can be wrong about the length
        with _open_audio(path) as buffer:
            buffer.reaches(start + max_seconds)
        end = buffer.end
    if not 0 < end - start <= max_seconds:
        raise MediaError(f"{path}: its audio is empty, or longer than {max_seconds:g} seconds")
    return read_audio(path, math.ceil(round((end - start) * FRAME_RATE, 3)), start, whole=False)


def stream_audio_alone(source: Source, origin: float | None = None) -> Iterator[np.ndarray]:
    """Audio of any length, a video frame's worth of samples at a time, from `origin` on."""
    with _open_audio(source, origin=origin) as buffer:
        while buffer.reaches(buffer.position / SAMPLE_RATE):
            yield buffer.read(1)
    if not buffer.position:
        raise MediaError(f"{source}: its audio is empty")


def stream_audio(video: Video, any_length: bool = False) -> Iterator[np.ndarray]:
    """The samples of each frame of `video`, and then silence.

    Call this before iterating `video`, and take the samples of a frame after the frame. The first
    step raises `MediaError` if there is no audio or, unless it may have `any_length`, if a file's
    does not fit its video.
    """
    if not video.live:
        return _from_file(video, any_length)
    buffer = _AudioBuffer(0.0)
    buffer.position = -(2**62)  # nothing is dropped before `origin` is known
    video.on_audio = buffer.feed
    return _from_live(video, buffer)


def _from_file(video: Video, any_length: bool) -> Iterator[np.ndarray]:
    with _open_audio(video.path, video.start, video.origin) as buffer:
        buffer.reaches(0)
        if not any_length or buffer.start is None:
            overhang = _overhang(video.path) if video.end is None else 0
            _check_in_step(video.path, buffer.start, overhang)
        while True:
            yield buffer.read(1)


def _overhang(source: Source) -> float:
    """By how many seconds the audio outlasts the video. This decodes nothing."""
    ends = {"audio": -math.inf, "video": -math.inf}
    with open_media(source) as container:
        for packet in read_packets(container):
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base and packet.stream and not packet.is_discard:
                end = (stamp + (packet.duration or 0)) * float(packet.time_base)
                ends[packet.stream.type] = max(ends[packet.stream.type], end)
    return ends["audio"] - ends["video"]


def _from_live(video: Video, buffer: _AudioBuffer) -> Iterator[np.ndarray]:
    try:
        if buffer.start is None:
            raise MediaError(f"{video.path}: no audio")
        buffer.position = round(video.origin * SAMPLE_RATE)
        while True:
            yield buffer.read(1)
    finally:
        video.on_audio = None


class Pipes:
    def __init__(self, scratch: Path):
        self._scratch, self._outputs, self._runs = scratch, dict[str, Path](), 0

    def output(self, entry: str) -> Path:
        """A file with what a command writes, or with the recording at a place in an ark file."""
        if entry not in self._outputs:
            if len(self._outputs) == KEPT_OUTPUTS:
                self._outputs.pop(next(iter(self._outputs))).unlink()
            self._runs += 1
            write = _run if is_command(entry) else _copy_from_ark
            self._outputs[entry] = write(entry, self._scratch / f"{self._runs}.out")
        return self._outputs[entry]

    def explain(self, error: MediaError) -> str:
        """The message, with entries where it names their files."""
        message = str(error)
        for entry, path in self._outputs.items():
            name = f"the output of `{entry}`" if is_command(entry) else entry
            message = message.replace(str(path), name)
        return message


@contextmanager
def open_pipes() -> Iterator[Pipes]:
    with TemporaryDirectory(prefix="lrkit-") as scratch:
        yield Pipes(Path(scratch))


def _run(command: str, path: Path) -> Path:
    shell = ["bash", "-o", "pipefail", "-c", command.removesuffix("|")]
    with path.open("wb") as out:
        ran = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE)
    if ran.returncode:
        path.unlink()
        said = " ".join(ran.stderr.decode(errors="replace").split())[-200:]
        raise MediaError(f"`{command}` failed with status {ran.returncode}: {said}")
    return path


def _copy_from_ark(entry: str, path: Path) -> Path:
    """Kaldi stores a WAV file as it is. ESPnet puts `AUDIO` and a size before WAV or FLAC."""
    name, place = split_entry(entry)
    require_file(ark := Path(name))
    try:
        with ark.open("rb") as file:
            file.seek(start := min(int(place[1:]), end := ark.stat().st_size))
            header, size = file.read(16).ljust(16), 0
            if header.startswith(b"RIFF"):
                size = 8 + int.from_bytes(header[4:8], "little")
            elif header.startswith(b"AUDIO"):
                start += 6 + header[5]
                size = int.from_bytes(header[6 : 6 + header[5]], "little")
            if not 0 < size <= end - start:
                raise MediaError(f"{entry}: expected a recording there, and found none whole")
            file.seek(start)
            audio = file.read(size)
    except OSError as error:
        raise MediaError(f"{entry}: cannot be read ({error.strerror})") from None
    path.write_bytes(audio)
    return path
