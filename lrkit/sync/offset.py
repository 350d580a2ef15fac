"""`lrkit sync`: how late a video's audio is, found without any text, and a copy that is in step."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from lrkit.core.errors import MediaError, UsageError, some
from lrkit.core.jobs import even_size
from lrkit.core.log import log
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.media.audio import stream_audio_alone
from lrkit.media.container import audio_stream, decode, open_media, read_packets, video_stream
from lrkit.media.faces import FaceFinder
from lrkit.media.tracking import NoFace, track_everybody
from lrkit.media.video import FRAME_RATE, Video
from lrkit.sync.detection import (
    FIT_EVERY,
    OFFSETS,
    Detection,
    best_scores,
    detect_speakers,
    lowered,
    score_faces,
)
from lrkit.sync.model import SyncModel

LOUD_SHARE = 0.02
"""Of the power of the loudest twentieth of the frames."""
PAUSE, WORD, LONGEST = 10, 5, 100
"""In frames: what ends a stretch of audio, what it is divided into, and its limit."""
BONUS, TEMPERATURE, PRIOR_OF_NONE = 0.22, 8, 100
"""With the first added on each frame, since a weak fit also tells the offset, a score divided by
the second is about a log-likelihood ratio. That no offset fits counts as much as the third many."""
CHANCE_SHARE, GRACE = 0.4, 15
"""If less of the audio with a face in view fits, but for so many words, the confidence falls: over
a long video, luck adds up."""
LEAST_CONFIDENCE = 0.5


class Stretch(NamedTuple):
    """Of the audio, in seconds."""

    start: float
    end: float
    offset: float


class Sync(NamedTuple):
    offset: float | None
    """The seconds by which the audio is late, for most of the video. None if none fits well."""
    confidence: float
    """From 0 to 1: in the likeliest offset, to within a frame, as against any other or none."""
    in_step: float
    """The share of the audio that a face in view speaks."""
    stretches: list[Stretch]
    """More than one if the offset changes."""


def find_offset(path: Path, model: SyncModel, finder: FaceFinder) -> Sync:
    next((video := Video(path, max_seconds=math.inf)).frames())  # which tells its origin
    audio = np.array(list(stream_audio_alone(path, video.origin)))
    if not (sentences := list(loud_stretches(audio))):
        raise MediaError(f"{path}: its audio is silent")
    if not (faces := track_everybody(video, finder, FIT_EVERY)[1]):
        raise NoFace(video)
    candidates = score_faces(model, video, faces, audio, sentences)
    # Each stretch may be a voice-over, which says nothing about the offset.
    lenient = lowered(sentences, candidates, -BONUS)
    fits = np.array([best_scores(own) for own in lenient]) / TEMPERATURE
    totals = (np.logaddexp(fits, 0) - math.log(2)).sum(0)
    odds, best = np.exp(totals - totals.max()), int(totals.argmax())
    others = odds.sum() + PRIOR_OF_NONE * math.exp(-max(totals.max(), 0))
    detections = detect_speakers(sentences, candidates, expected=int(OFFSETS[best]))
    spoken = [detection for detection in detections if detection.speaks]
    in_step = sum(len(detection.words) for detection in spoken)
    in_view = sum(len(detection.words) for detection in detections if detection.face is not None)
    enough = min((in_step + GRACE) / max(CHANCE_SHARE * in_view, 1), 1)
    confidence = round(float(enough * odds[max(best - 1, 0) : best + 2].sum() / others), 3)
    share = round(in_step / sum(map(len, sentences)), 3)
    if confidence < LEAST_CONFIDENCE:
        return Sync(None, confidence, share, [])
    return Sync(int(OFFSETS[best]) / FRAME_RATE, confidence, share, _steady(spoken, sentences))


def loud_stretches(audio: np.ndarray) -> Iterator[np.ndarray]:
    """As sentences of nameless words: (words, 2) frames."""
    blocks = np.array_split(audio, len(audio) // 1500 + 1)
    power = np.concatenate([np.var(block, 1) for block in blocks])
    loud = np.flatnonzero(power > max(LOUD_SHARE * np.quantile(power, 0.95), 1))
    for run in np.split(loud, np.flatnonzero(np.diff(loud) > PAUSE) + 1) if len(loud) else ():
        starts = np.arange(run[0], run[-1] + 1, WORD)
        words = np.column_stack([starts, np.minimum(starts + WORD, run[-1] + 1)])
        size = even_size(len(words), LONGEST // WORD)
        yield from np.split(words, range(size, len(words), size))


def _steady(spoken: Sequence[Detection], sentences: Sequence[np.ndarray]) -> list[Stretch]:
    runs = list[list[Detection]]()
    for detection in spoken:
        if not runs or abs(detection.offset - runs[-1][0].offset) > 1:
            runs.append([])
        runs[-1].append(detection)
    return [
        Stretch(
            int(sentences[run[0].sentence][run[0].words[0], 0]) / FRAME_RATE,
            int(sentences[run[-1].sentence][run[-1].words[-1], 1]) / FRAME_RATE,
            round(float(np.median([detection.offset for detection in run]))) / FRAME_RATE,
        )
        for run in runs
    ]


def copy_paths(videos: Sequence[Path], out: Path, overwrite: bool) -> dict[Path, Path]:
    """`out` is the copy of a lone video if it has an extension, and otherwise a folder."""
    is_file = bool(out.suffix) and not out.is_dir()
    if (is_file and len(videos) > 1) or (out.is_file() and not is_file):
        raise UsageError(f"{out} is a file's name; give --out a folder")
    copies = {video: out if is_file else out / video.name for video in videos}
    names = Counter(copy.name.casefold() for copy in copies.values())
    if alike := [str(video) for video, copy in copies.items() if names[copy.name.casefold()] > 1]:
        raise UsageError(f"{some(alike)} would get the same name; sync them into separate folders")
    sources = {video.resolve() for video in videos}
    if replaced := [str(copy) for copy in copies.values() if copy.resolve() in sources]:
        raise UsageError(f"{some(replaced)} would be replaced by its copy; choose another --out")
    require_replaceable(copies.values(), "sync", overwrite)
    return copies


def write_in_step(path: Path, found: Sync, out: Path, overwrite: bool = False) -> None:
    """The video's packets are copied. The audio is moved, and cut or padded to fit them."""
    if found.offset is None:
        raise MediaError(f"{path}: no offset fits well, so {out} is not written")
    stretches = found.stretches if found.stretches[1:] else [Stretch(0, math.inf, found.offset)]
    next((video := Video(path, max_seconds=math.inf)).frames())
    with replacing(out, "sync", overwrite) as temporary, open_media(path) as container:
        if len(container.streams) > 2:
            log.warning("%s: its copy has only the main video and audio streams", path)
        try:
            # FFmpeg tells the format by the name, and creates no file until it is written to.
            with av.open(f"file:{out}", "w") as named:
                form = named.format.name
            with av.open(f"file:{temporary}", "w", format=form) as output:
                _remux(container, output, video.origin, stretches)
        except OSError as error:
            raise MediaError(f"{out}: cannot write it: {error.strerror}") from None
        except (av.FFmpegError, ValueError) as error:
            cause = f"cannot take the video of {path} ({error}); try a name that ends in .mkv"
            raise MediaError(f"{out}: {cause}") from None


def _remux(
    container: InputContainer, output: OutputContainer, origin: float, stretches: Sequence[Stretch]
) -> None:
    images, voice = video_stream(container), audio_stream(container)
    assert images and voice
    output.metadata.update(container.metadata)
    copied = output.add_stream_from_template(images, opaque=True)
    shifter, end = _AudioShifter(voice.codec_context, output, origin, stretches), origin
    for packet in read_packets(container):
        if packet.stream is voice:
            shifter.add(packet, end)
        elif packet.size:
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            packet.stream = copied
            output.mux(packet)
    shifter.finish(end)


class _AudioShifter:
    """Encodes an audio stream again, at its own rate and channels, with its offsets undone."""

    def __init__(
        self,
        source: av.AudioCodecContext,
        output: OutputContainer,
        origin: float,
        stretches: Sequence[Stretch],
    ):
        self._output, self._origin = output, origin
        self._changes = [(a.end + b.start) / 2 for a, b in pairwise(stretches)]
        self._offsets = [stretch.offset for stretch in stretches]
        codec, rate = _encoder(source, output)
        layout = av.AudioLayout(f"{source.channels}c").name
        stream = output.add_stream(codec, rate, layout=layout)
        assert isinstance(stream, av.AudioStream)
        self._stream = stream
        least = min(96_000, 4 * rate) * source.channels
        self._stream.codec_context.bit_rate = max(source.bit_rate or 0, least)
        self._resampler = av.AudioResampler("fltp", layout, rate)
        self._held = np.zeros((source.channels, 0), np.float32)
        self._rate, self._layout, self._written, self._time = rate, layout, 0, 0.0

    def add(self, packet: av.Packet, video_end: float) -> None:
        """Audio waits until the video has come as far, since it must not outlast that."""
        for block in decode(packet) or ():
            if block.time is not None and abs(block.time - self._origin - self._time) > 0.02:
                self._time = block.time - self._origin
            for converted in self._resampler.resample(block):
                offset = self._offsets[bisect(self._changes, self._time)]
                self._place(converted.to_ndarray(), round((self._time - offset) * self._rate))
                self._time += converted.samples / self._rate
        self._write(min(self._samples_until(video_end), self._held.shape[1]))

    def finish(self, video_end: float) -> None:
        count = self._samples_until(video_end)
        self._held = np.pad(self._held, ((0, 0), (0, max(count - self._held.shape[1], 0))))
        self._write(count)
        self._output.mux(self._stream.encode(None))

    def _samples_until(self, time: float) -> int:
        return round((time - self._origin) * self._rate) - self._written

    def _place(self, samples: np.ndarray, start: int) -> None:
        gap = start - self._written - self._held.shape[1]
        gap *= abs(gap) > 1  # or it is rounding
        samples = np.pad(samples, ((0, 0), (gap, 0))) if gap > 0 else samples[:, -gap:]
        self._held = np.hstack([self._held, samples])

    def _write(self, count: int) -> None:
        if count > 0:
            samples, self._held = self._held[:, :count].copy(), self._held[:, count:]
            block = av.AudioFrame.from_ndarray(samples, "fltp", self._layout)
            block.sample_rate = self._rate
            block.pts = self._written + round(self._origin * self._rate)
            self._written += count
            self._output.mux(self._stream.encode(block))


def _encoder(source: av.AudioCodecContext, output: OutputContainer) -> tuple[str, int]:
    """The source's codec if the format takes it and FFmpeg can write it, with a sample rate."""
    name = source.codec.canonical_name
    # FFmpeg's own Opus and Vorbis encoders are experimental, and PyAV's MP3 one can fail to flush.
    name = {"opus": "libopus", "vorbis": "libopus", "mp3": "aac"}.get(name, name)
    for choice in name, "aac", "libopus", "mp2":
        with suppress(ValueError):
            if choice in output.supported_codecs:
                rates = av.Codec(choice, "w").audio_rates
                return choice, source.rate if not rates or source.rate in rates else 48_000
    return output.default_audio_codec, source.rate
