"""Opening a media file or a live source, with FFmpeg's failures turned into errors that name it."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from lrkit.core.errors import MediaError
from lrkit.media.truncation import shortfall

NETWORK_PROTOCOLS = "http,https,tls,crypto,tcp,udp,rtp,rtmp,rtmps,srt"
SILENT_SERVER_SECONDS = 30.0
PROBE_MICROSECONDS = 500_000
"""FFmpeg's own five seconds would delay the first words of a live source."""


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
        elif missing := shortfall(source):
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


def picture_stream(container: InputContainer) -> av.VideoStream | None:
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


def sound_stream(container: InputContainer) -> av.AudioStream | None:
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
    if missing := shortfall(source, indexed):
        raise MediaError(f"{source}: {missing}")
