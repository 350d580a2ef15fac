"""Decoding video to a steady frame rate, as a player would show it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property
from itertools import chain, groupby

import av
from av.container import InputContainer
from av.filter import Graph

from lrkit.core.errors import MediaError
from lrkit.media.container import (
    Live,
    Source,
    decode,
    ends_in_mid_packet,
    open_media,
    read_packets,
    require_whole,
    video_stream,
)
from lrkit.media.display import Display, Frame, Margins, container_margins, display_turn

FRAME_RATE = 25
MAX_SECONDS = 600
MAX_PIXELS = 8192 * 4320
MAX_PIXEL_ASPECT = 8
KEPT_PIXELS = 260_000_000
"""Up to this many decoded pixels stay in memory, so that a short clip is decoded only once.

That is five seconds of full HD, and about 400 MB.
"""
SEEK_LEAD_SECONDS = 5
MAX_EARLY_SECONDS = 0.1
"""The nearest frame is taken, but over a gap the last one is held."""


class Video:
    """The frames of a source, or of the seconds `start` to `end` of it, at `FRAME_RATE`.

    Only timestamps are trusted: headers lie about rates and frame counts. All frames have the size
    of the first. A file can be iterated more than once.
    """

    def __init__(
        self,
        path: Source,
        start: float = 0.0,
        end: float | None = None,
        max_seconds: float = MAX_SECONDS,
    ):
        self.path, self.start, self.end, self.max_seconds = path, start, end, max_seconds
        self.live = isinstance(path, Live)
        self.origin = 0.0
        """The timestamp of the file's first frame, known once iteration has begun."""
        self.damaged_frames = 0
        """How many of the stored frames that were read were lost or patched up."""
        self.broken_off = False
        """Whether an MPEG stream, which states no length, was read to an end that is untidy."""
        self.on_audio: Callable[[av.Packet], None] | None = None
        """Is given the packets of audio, which a live source cannot be opened again for."""
        self._kept: list[Frame] | None = None

    @cached_property
    def size(self) -> tuple[int, int]:
        """Width and height as shown. Of a live source, ask only once iteration has begun."""
        return next(self.frames()).size

    def __iter__(self) -> Iterator[Frame]:
        return iter(self._kept) if self._kept else self._keeping()

    def _keeping(self) -> Iterator[Frame]:
        kept, pixels = [], 0
        for frame in self.frames():
            pixels += frame.stored.width * frame.stored.height
            kept.append(frame)
            if pixels > KEPT_PIXELS:
                kept.clear()
            yield frame
        self._kept = kept

    def frames(self, threads: int = 1) -> Iterator[Frame]:
        """For each tick of the output rate, the frame whose timestamp is nearest. None is kept."""
        if self.end is not None and self.end - self.start > self.max_seconds + 1 / FRAME_RATE:
            raise self._too_long()
        wanted = math.inf if self.end is None else round((self.end - self.start) * FRAME_RATE)
        count = 0
        for frame, nearest_until in self._spans(threads):
            while count < wanted and self.start + count / FRAME_RATE < nearest_until - 1e-6:
                count += 1
                if count > self.max_seconds * FRAME_RATE:
                    raise self._too_long()
                yield frame
            if count >= wanted:
                break
        if count == 0:
            raise MediaError(f"{self.path}: no frames from {self.start:g} s on")
        if self.end is not None and wanted - count > FRAME_RATE / 2:
            raise MediaError(f"{self.path}: the video ends before {self.end:g} s")

    def _spans(self, threads: int) -> Iterator[tuple[Frame, float]]:
        """Each frame, with the time from which the next is nearer or the video is over."""
        previous, previous_time, intervals = None, 0.0, deque([1 / FRAME_RATE], maxlen=5)
        for frame, time in self._shown(threads):
            if previous:
                if time is None or time <= previous_time:
                    time = previous_time + min(intervals)
                intervals.append(time - previous_time)
                yield previous, time - min(intervals[-1] / 2, MAX_EARLY_SECONDS)
            previous, previous_time = frame, time or 0.0
        if previous:
            last = min(intervals[-1], 1)
            yield previous, previous_time + max(last - 0.5 / FRAME_RATE, last / 2)

    def _shown(self, threads: int) -> Iterator[tuple[Frame, float | None]]:
        with open_media(self.path) as container:
            if (stream := video_stream(container)) is None:
                raise MediaError(f"{self.path}: no video stream that can be decoded")
            self._check_size(stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
            margins = container_margins(stream)
            frames = _deinterlaced(self._decoded(container, stream))
            if (first := next(frames, None)) is None:
                return
            display = self._display(first, stream, margins, None)
            self.origin, self.size = first.time or 0.0, display.size
            self._check_length(container)
            if self.start > SEEK_LEAD_SECONDS:
                # MPEG files can land after the time that is asked for.
                container.seek(int((self.origin + self.start - SEEK_LEAD_SECONDS) * av.time_base))
                frames = _deinterlaced(self._decoded(container, stream))
            else:
                yield Frame(first, display), 0.0
            for stored in frames:
                if (stored.width, stored.height) != display.stored_size:
                    display = self._display(stored, stream, margins, display)
                time = None if stored.time is None else stored.time - self.origin
                yield Frame(stored, display), time

    def _decoded(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Iterator[av.VideoFrame]:
        count = damaged = 0
        stamped, avi = False, container.format.name == "avi"
        for packet in read_packets(container):
            if packet.stream is not stream:
                if self.on_audio:
                    self.on_audio(packet)
                continue
            frames = decode(packet)
            # Before the first frame it is no damage: a recording may begin between key frames.
            damaged += (frames is None or packet.is_corrupt) and count > 0
            for frame in frames or ():
                if avi:  # FFmpeg's guess at the order can be wrong
                    frame.pts = frame.dts
                stamped = stamped or frame.pts is not None
                if not stamped:  # a raw stream
                    rate = stream.codec_context.framerate or stream.guessed_rate or FRAME_RATE
                    frame.time_base, frame.pts = 1 / Fraction(rate), count
                count, damaged = count + 1, damaged + frame.is_corrupt
                self.damaged_frames = max(self.damaged_frames, damaged)
                yield frame
        self.damaged_frames = max(self.damaged_frames, damaged)
        require_whole(self.path, stream)
        if not isinstance(self.path, Live):
            self.broken_off = ends_in_mid_packet(self.path, container.format.name)
        if damaged > count / 2 or not (count or self.start):
            raise MediaError(f"{self.path}: its video is too damaged to be decoded")

    def _display(
        self,
        stored: av.VideoFrame,
        stream: av.VideoStream,
        margins: Margins,
        earlier: Display | None,
    ) -> Display:
        aspect, turn = stream.sample_aspect_ratio, display_turn(stored)
        if earlier:
            aspect = stream.codec_context.sample_aspect_ratio or aspect
            turn = earlier.turn if turn is None else turn
        ratio = float(aspect or 1)
        if not 1 / MAX_PIXEL_ASPECT <= ratio <= MAX_PIXEL_ASPECT:
            ratio = 1.0
        self._check_size(stored.width, stored.height)
        display = Display(stored, ratio, margins, turn, earlier.size if earlier else None)
        self._check_size(*display.size)
        return display

    def _check_length(self, container: InputContainer) -> None:
        """Spares decoding up to the limit. What the header claims, the packets must confirm."""
        latest = self.start + self.max_seconds + 1
        if self.live or self.end is not None or (container.duration or 0) < latest * av.time_base:
            return
        with open_media(self.path) as again:
            stream = video_stream(again)
            for packet in read_packets(again):
                if packet.stream is stream and packet.time_base and not packet.is_discard:
                    stamp = packet.pts if packet.dts is None else packet.dts
                    if stamp is not None and stamp * packet.time_base > self.origin + latest:
                        raise self._too_long()

    def _too_long(self) -> MediaError:
        return MediaError(
            f"{self.path}: longer than {self.max_seconds:g} seconds; cut it into utterances"
        )

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise MediaError(f"{self.path}: {width}x{height} is larger than 8K")


def _deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Frames that are not marked as interlaced pass unchanged."""
    for _, alike in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        graph = None
        for frame in chain(alike, [None]):
            if graph is None and frame and frame.interlaced_frame:
                graph = _graph(frame)
            if graph is not None:
                graph.push(frame)
                yield from _ready(graph)
            elif frame:
                yield frame


def _graph(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or 1),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    fields = graph.add("bwdif", mode="send_field", deint="interlaced")
    graph.link_nodes(source, fields, graph.add("buffersink")).configure()
    return graph


def _ready(graph: Graph) -> Iterator[av.VideoFrame]:
    while True:
        try:
            yield graph.vpull()
        except BlockingIOError, EOFError:
            return
