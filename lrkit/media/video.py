"""Decoding video to a steady frame rate, as a player would show it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from lrkit.core.errors import MediaError
from lrkit.media.container import open_media, picture_stream

FRAME_RATE = 25
MAX_SECONDS = 600
MAX_PIXELS = 8192 * 4320
KEPT_PIXELS = 100_000_000
"""Up to this many decoded pixels stay in memory, so that a short clip is decoded only once."""
SEEK_LEAD_SECONDS = 5


@dataclass(frozen=True)
class Display:
    """How a stored picture is scaled, turned and mirrored to be shown."""

    pixel_aspect: float
    transposed: bool
    row_step: int
    column_step: int

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: Fraction | None) -> "Display":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # FFmpeg shows the stored pixel (x, y) at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        transposed = bool(abs(b) > abs(a))
        down, across = (b, c) if transposed else (d, a)
        return cls(
            float(pixel_aspect or 1), transposed, -1 if down < 0 else 1, -1 if across < 0 else 1
        )


@dataclass(frozen=True)
class Frame:
    """A decoded frame, converted to an array only when asked."""

    stored: av.VideoFrame
    display: Display
    converter: VideoReformatter

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as shown."""
        width, height = self._stretched_width, self.stored.height
        return (height, width) if self.display.transposed else (width, height)

    @property
    def _stretched_width(self) -> int:
        return round(self.stored.width * self.display.pixel_aspect)

    def pixels(self, colour: bool = False) -> np.ndarray:
        """(height, width) grey or (height, width, 3) RGB."""
        pixels = self.converter.reformat(
            self.stored, self._stretched_width, format="rgb24" if colour else "gray", threads=1
        ).to_ndarray()
        if self.display.transposed:
            pixels = pixels.swapaxes(0, 1)
        # dlib silently finds no face in an array that is not contiguous.
        return np.ascontiguousarray(pixels[:: self.display.row_step, :: self.display.column_step])


class Video:
    """The frames of a file, or of the seconds `start` to `end` of it, at `FRAME_RATE`.

    Only timestamps are trusted: headers lie about rates and frame counts. It can be iterated
    more than once.
    """

    def __init__(
        self,
        path: Path,
        start: float = 0.0,
        end: float | None = None,
        max_seconds: float = MAX_SECONDS,
    ):
        self.path, self.start, self.end, self.max_seconds = path, start, end, max_seconds
        self.origin = 0.0
        """The timestamp of the file's first frame, known once iteration has begun."""
        self._kept: list[Frame] | None = None

    @cached_property
    def size(self) -> tuple[int, int]:
        """Width and height as shown."""
        return next(iter(self)).size

    def __iter__(self) -> Iterator[Frame]:
        return iter(self._kept) if self._kept else self._resampled()

    def _resampled(self) -> Iterator[Frame]:
        """For each tick of the output rate, the frame whose timestamp is nearest."""
        wanted = math.inf if self.end is None else round((self.end - self.start) * FRAME_RATE)
        kept, count, pixels = [], 0, 0
        for frame, nearest_until in self._spans():
            while count < wanted and self.start + count / FRAME_RATE < nearest_until - 1e-6:
                count += 1
                if count > self.max_seconds * FRAME_RATE:
                    raise MediaError(
                        f"{self.path}: longer than {self.max_seconds:g} seconds; "
                        "cut it into utterances"
                    )
                pixels += frame.stored.width * frame.stored.height
                if pixels <= KEPT_PIXELS:
                    kept.append(frame)
                yield frame
            if count >= wanted:
                break
        if count == 0:
            raise MediaError(f"{self.path}: no frames from {self.start:g} s on")
        if self.end is not None and wanted - count > FRAME_RATE / 2:
            raise MediaError(f"{self.path}: the picture ends before {self.end:g} s")
        if len(kept) == count:
            self._kept = kept

    def _spans(self) -> Iterator[tuple[Frame, float]]:
        """Each frame, with the time from which the next is nearer or the video is over."""
        previous, previous_time, interval = None, 0.0, 1 / FRAME_RATE
        for frame, time in self._decoded():
            if previous:
                # Some streams have no timestamps, and joined files start theirs again.
                if time is None or time <= previous_time:
                    time = previous_time + interval
                interval = time - previous_time
                yield previous, time - interval / 2
            previous, previous_time = frame, time or 0.0
        if previous:
            yield previous, previous_time + max(interval - 0.5 / FRAME_RATE, interval / 2)

    def _decoded(self) -> Iterator[tuple[Frame, float | None]]:
        with open_media(self.path) as container:
            stream = picture_stream(container)
            if stream is None or stream.codec_context is None:
                raise MediaError(f"{self.path}: no video stream that can be decoded")
            if stream.width * stream.height > MAX_PIXELS:
                raise MediaError(f"{self.path}: {stream.width}x{stream.height} is larger than 8K")
            stream.codec_context.thread_count = 1  # the parallelism is across clips
            frames = container.decode(stream)
            if (first := next(frames, None)) is None:
                return
            display, converter = Display.of(first, stream.sample_aspect_ratio), VideoReformatter()
            self.origin = first.time or 0.0
            if self.start > SEEK_LEAD_SECONDS:
                # MPEG files can land after the time that is asked for.
                container.seek(int((self.origin + self.start - SEEK_LEAD_SECONDS) * av.time_base))
                frames = container.decode(stream)
            else:
                yield Frame(first, display, converter), 0.0
            for stored in frames:
                time = None if stored.time is None else stored.time - self.origin
                yield Frame(stored, display, converter), time
