"""Opening a media file, with FFmpeg's failures turned into errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from lrkit.core.errors import MediaError

# PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8 unless it is told not to.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__[:3] == "18." else {}


def require_file(path: Path) -> None:
    if not path.is_file():
        here = "" if path.is_absolute() else f" in the current directory, {Path.cwd()}"
        cause = "a folder, not a file" if path.is_dir() else f"no such file{here}"
        raise MediaError(f"{path}: {cause}")
    if path.stat().st_size == 0:
        raise MediaError(f"{path}: the file is empty")


@contextmanager
def open_media(path: Path) -> Iterator[InputContainer]:
    require_file(path)
    try:
        # The protocol is fixed so that no file name or playlist can make FFmpeg go online.
        options = {"protocol_whitelist": "file"}
        with av.open(f"file:{path}", options=options, **LENIENT_TAGS) as container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(f"{path}: damaged, or not a media file ({error.strerror})") from None


def picture_stream(container: InputContainer) -> av.VideoStream | None:
    """The first video stream that is not cover art."""
    moving = (s for s in container.streams.video if not s.disposition & Disposition.attached_pic)
    return next(moving, None)
