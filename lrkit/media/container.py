"""Opening a media file or a live source, and reading its packets on one clock.

FFmpeg's failures become errors that name the file.
"""

import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition

from lrkit.core.errors import MediaError

NETWORK_PROTOCOLS = "http,https,tls,crypto,tcp,udp,rtp,rtmp,rtmps,srt"
SILENT_SERVER_SECONDS = 30.0
PROBE_MICROSECONDS = 500_000
"""FFmpeg's own five seconds would delay the first words of a live source."""
JUMPING_CLOCK = 0x200
"""FFmpeg's flag AVFMT_TS_DISCONT, which marks the formats made for broadcasting."""
MAX_STEP_BACK = 0.5
MAX_BROADCAST_GAP, MAX_FILE_GAP = 10, 3600
"""In seconds. A shorter gap is time that passed; a longer one is a clock that was reset."""
MATROSKA, SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
FLV_SIZE = b"\x00\x08filesize\x00"
MXF_HEADER = bytes.fromhex("060e2b34020501010d0102010102")
HEAD_BYTES, MOST_ATOMS = 4096, 500
UNKNOWN_RIFF_SIZE = 0x7FFF0000
"""Programs that write to a pipe put this or more, or 0."""
TAIL_BYTES = 70_000
"""More than any packet of an MPEG stream."""
TRANSPORT_PACKETS = (188, 188), (192, 188), (204, 204)
"""Their sizes, and how far from its end each has its sync byte."""


@dataclass(frozen=True)
class Live:
    """A source that is read once, as it comes: `-`, a pipe, a camera's number or device, a URL."""

    name: str

    def __str__(self) -> str:
        return "standard input" if self.name == "-" else self.name


Source = Path | Live


def require_file(path: Path) -> None:
    if not path.is_file():
        here = "" if path.is_absolute() else f" in the current directory, {Path.cwd()}"
        cause = "a folder, not a file" if path.is_dir() else f"no such file{here}"
        if path.exists() and not path.is_dir():
            cause = "a pipe or a device, not a file"
        raise MediaError(f"{path}: {cause}")
    if path.stat().st_size == 0:
        raise MediaError(f"{path}: the file is empty")


@contextmanager
def open_media(source: Source) -> Iterator[InputContainer]:
    try:
        with _open_live(source.name) if isinstance(source, Live) else _open(source) as container:
            yield container
    except av.FFmpegError as error:
        cause = "damaged, or not a media file"
        if isinstance(source, Live) or isinstance(error, PermissionError):
            cause = "cannot be read"
        elif missing := _shortfall(source):
            cause = missing
        raise MediaError(f"{source}: {cause} ({error.strerror})") from None


def _open(path: Path) -> InputContainer:
    require_file(path)
    # The protocol is fixed so that no file name or playlist can make FFmpeg go online.
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"})


def _open_live(name: str) -> InputContainer:
    url, protocols, device, timeout = f"file:{name}", "file", None, None
    options = {"analyzeduration": str(PROBE_MICROSECONDS)}
    if name == "-":
        url, protocols = "pipe:0", "pipe"
    elif re.match(r"[a-z]+://", name):
        url, protocols, timeout = name, NETWORK_PROTOCOLS, SILENT_SERVER_SECONDS
    elif name.isdecimal() and sys.platform == "darwin":
        url, device, options = name, "avfoundation", options | {"framerate": "30"}
    elif name.isdecimal() or Path(name).is_char_device():
        url, device = f"/dev/video{name}" if name.isdecimal() else name, "v4l2"
    options["protocol_whitelist"] = protocols
    return av.open(url, "r", device, container_options=options, timeout=timeout)


def video_stream(container: InputContainer) -> av.VideoStream | None:
    """The default video stream, or else the largest. Cover art and thumbnails do not count."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return max(
        (s for s in container.streams.video if s.codec_context and not s.disposition & stills),
        key=lambda s: (
            s.frames != 1,
            _is_default(s),
            s.codec_context.width * s.codec_context.height,
        ),
        default=None,
    )


def audio_stream(container: InputContainer) -> av.AudioStream | None:
    """The default audio stream, or else the first."""
    decodable = (stream for stream in container.streams.audio if stream.codec_context)
    return max(decodable, key=_is_default, default=None)


def _is_default(stream: av.VideoStream | av.AudioStream) -> bool:
    return bool(stream.disposition & Disposition.default)


def require_whole(source: Source, stream: av.VideoStream | av.AudioStream) -> None:
    """FFmpeg takes the end of a file that was cut off for the end of the recording."""
    if isinstance(source, Live):
        return
    indexed = max((entry.pos + entry.size for entry in stream.index_entries[-8:]), default=0)
    if missing := _shortfall(source, indexed):
        raise MediaError(f"{source}: {missing}")


def read_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Where recordings were joined or a clock wrapped, both streams are moved by the same time."""
    streams = [s for s in (video_stream(container), audio_stream(container)) if s is not None]
    broadcast = container.format.flags & JUMPING_CLOCK
    max_gap = MAX_BROADCAST_GAP if broadcast else MAX_FILE_GAP
    shifts, newest_shift = {stream.index: 0.0 for stream in streams}, 0.0
    ticks = {stream.index: float(stream.time_base or 1) for stream in streams}
    starts, ends = dict[int, float](), dict[int, float]()
    for packet in container.demux(*streams):
        if (stamp := packet.pts if packet.dts is None else packet.dts) is not None:
            tick = ticks[index := packet.stream_index]
            time = stamp * tick
            if index in starts:
                low, high = starts[index] - MAX_STEP_BACK, ends[index] + max_gap
                if not low < time + shifts[index] < high:
                    if not low < time + newest_shift < high:
                        newest_shift = max(ends.values()) - time
                    shifts[index] = newest_shift
            starts[index] = time + shifts[index]
            ends[index] = starts[index] + (packet.duration or 0) * tick
            if shifts[index]:
                shift = round(shifts[index] / tick)
                packet.pts = None if packet.pts is None else packet.pts + shift
                packet.dts = None if packet.dts is None else packet.dts + shift
        yield packet


def decode(packet: av.Packet) -> list | None:
    """Its frames, or None if it is too damaged to give any. Players go on after such a packet."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return None


def _shortfall(path: Path, indexed: int = 0) -> str | None:
    """The complaint, if any. `indexed` is how far the file's index says that its data goes.

    Of 80 cut files, FFmpeg's errors, flags, indexes and durations miss 13, so headers are read.
    """
    with path.open("rb") as file:
        promised = max(indexed, _declared_size(file))
    if (size := path.stat().st_size) >= promised:
        return None
    return f"the file is cut off: it has {size:,} bytes, and its header promises {promised:,}"


def ends_in_mid_packet(path: Path, container: str) -> bool:
    """For MPEG streams, which promise no size. Recorders that are stopped leave such ends too."""
    if container not in ("mpeg", "mpegts"):
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        tail = file.read()
    if container == "mpegts":
        return all(tail[-sync::-size][:3].strip(b"G") for size, sync in TRANSPORT_PACKETS)
    packets = list(re.finditer(rb"\0\0\x01[\xbb-\xef](..)", tail, re.DOTALL))
    return any(last.end() + int.from_bytes(last[1], "big") > len(tail) for last in packets[-1:])


def _declared_size(file: BinaryIO) -> int:
    """0 if it is not declared."""
    head = file.read(HEAD_BYTES).ljust(2 * HEAD_BYTES, b"\0")
    if head.startswith(b"RIFF"):  # AVI and WAV
        size = int.from_bytes(head[4:8], "little")
        return size if size < UNKNOWN_RIFF_SIZE else 0
    if head[4:8] == b"ftyp":
        return _end_of_mp4_index(file)
    if head.startswith(MATROSKA) and (at := head.find(SEGMENT) + 4) > 4:
        width = 9 - head[at].bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(head[at : at + width], "big") & unknown
        return size if size != unknown else 0
    if head.startswith(b"FLV") and (at := head.find(FLV_SIZE)) > 0:
        (number,) = struct.unpack_from(">d", head, at + len(FLV_SIZE))
        return int(number) if 0 < number < 2**53 else 0
    if (at := head.find(ASF_PROPERTIES)) > 0:
        broadcast = head[at + 88] & 1
        return 0 if broadcast else int.from_bytes(head[at + 40 : at + 48], "little")
    if head.startswith(MXF_HEADER):  # where its footer begins
        at = 17 + (head[16] - 128 if head[16] >= 128 else 0) + 24
        return int.from_bytes(head[at : at + 8], "big")
    return 0


def _end_of_mp4_index(file: BinaryIO) -> int:
    """Unless the index comes first, a cut loses it or, which FFmpeg accepts, shortens it."""
    end, size = 0, file.seek(0, 2)
    for _ in range(MOST_ATOMS):
        file.seek(min(end, size))
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if not length or kind not in (b"ftyp", b"free", b"wide", b"mdat", b"moov"):
            break
        end += length if length > 1 else max(16, long_length)
        if kind == b"moov":
            break
    return end
