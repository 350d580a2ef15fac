"""Unpacking a zip or tar archive, which may be split into parts, without joining them on disk."""

import io
import shutil
import tarfile
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import BLOCK, atomic
from lrkit.core.log import progress
from lrkit.core.outputs import Vouch

Member = tuple[str, IO[bytes] | None]
"""A file's name and content. A link or device has no content."""


class Joined(io.RawIOBase):
    """Several files, read as one."""

    def __init__(self, files: Sequence[BinaryIO]):
        self._files, self._position = files, 0
        self._starts = [0, *accumulate(file.seek(0, io.SEEK_END) for file in files)]
        self.size = self._starts[-1]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.size:
            return 0
        number = bisect_right(self._starts, self._position) - 1
        self._files[number].seek(self._position - self._starts[number])
        block = self._files[number].read(len(buffer))
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)


def unpack_archive(parts: Sequence[Path], out: Path, vouch: Vouch | None = None) -> list[str]:
    """Return the names of the files. The caller must note that it has finished.

    A file that is there already with other content is replaced only if `vouch` allows it.
    """
    names: dict[str, None] = {}
    with ExitStack() as stack:
        joined = Joined([stack.enter_context(part.open("rb")) for part in parts])
        advance, done = stack.enter_context(progress(f"unpacking {parts[0].name}", joined.size)), 0
        try:
            for name, content in _members(io.BufferedReader(joined)):
                path = PurePosixPath(name)
                if path.is_absolute() or ".." in path.parts or content is None:
                    raise LrkitError(f"{parts[0]}: {name} is not a plain file inside the archive")
                if "__MACOSX" not in path.parts:
                    _write(out / path, content, (lambda _: True) if str(path) in names else vouch)
                    names[str(path)] = None
                advance(joined.tell() - done)
                done = joined.tell()
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            cause = str(error).partition("\n")[0].rstrip(":")
            which = parts[0] if len(parts) == 1 else f"{parts[0]} to {parts[-1].name}"
            raise LrkitError(
                f"{which}: expected a whole zip or tar archive, found a damaged or incomplete one "
                f"({cause}). Is a part missing or cut short?"
            ) from None
        except RuntimeError as error:  # a password, or Windows's Deflate64
            cause = "it has a password" if "encrypted" in str(error) else str(error)
            raise LrkitError(f"{parts[0]}: unpack it with another program ({cause})") from None
    return list(names)


def _members(file: io.BufferedReader) -> Iterator[Member]:
    if file.peek(2)[:2] == b"PK":
        with zipfile.ZipFile(file) as packed:
            for entry in packed.infolist():
                if not entry.is_dir():
                    with packed.open(entry) as content:
                        yield entry.filename, content
        return
    with tarfile.open(fileobj=file) as tar:
        while member := tar.next():
            if not member.isdir():
                yield member.name, tar.extractfile(member) if member.isfile() else None
            tar.members.clear()  # type: ignore[attr-defined] # LRW's would take half a gigabyte
        # tarfile takes a damaged header, or the end of the data, for the end of the archive.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")


def _write(path: Path, content: IO[bytes], vouch: Vouch | None) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        return
    with path.open("rb") as old:
        same = 0  # blocks
        while (block := old.read(BLOCK)) == (new := content.read(len(block))) and block:
            same += 1
    if not block:  # the same, or the start of it, which an interrupted attempt left
        if new := content.read(BLOCK):
            with path.open("ab") as file:
                file.write(new)
                shutil.copyfileobj(content, file)
        return
    if not (vouch and vouch(path)):
        raise UsageError(f"{path} exists, and was edited or is not the archive's; move it away")
    with atomic(path) as temporary, temporary.open("wb") as file, path.open("rb") as old:
        for _ in range(same):
            file.write(old.read(BLOCK))
        file.write(new)
        shutil.copyfileobj(content, file)
