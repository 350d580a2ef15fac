"""Looking at an n-gram's file before KenLM does."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines, write_lines

OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
BINARY_MARK = b"mmap lm "
HEAD_BYTES = 1_000_000
EDITED = re.compile(rb"\A\xef\xbb\xbf|\\(data\\|1-grams:)([ \t]|\r[^\n])")
"""What editors leave and KenLM refuses: a byte order mark, spaces or a bare CR at a line's end."""


def _unpacker(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as file:
        return OPENERS.get(file.read(2))


def open_unpacked(path: Path) -> Any:
    return (_unpacker(path) or open)(path, "rb")


def read_head(path: Path) -> bytes:
    try:
        with open_unpacked(path) as file:
            return file.read(HEAD_BYTES)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise LrkitError(f"{path}: cannot read it as an LM: {error}") from None


@contextmanager
def fit_for_kenlm(path: Path) -> Iterator[Path]:
    """The file, or a tidy copy of it."""
    is_binary = (head := read_head(path)).startswith(BINARY_MARK)
    # KenLM would load a first line of any length, to quote it.
    if not is_binary and b"\\data\\" not in head and len(head) in (0, HEAD_BYTES):
        raise LrkitError(f"{path}: not an LM; an ARPA file starts with \\data\\")
    if is_binary or _unpacker(path) or not EDITED.search(head):
        yield path
        return
    with TemporaryDirectory() as folder:
        lines = (f"\n{line}" if line[0] == "\\" else line for _, line in read_lines(path))
        write_lines(copy := Path(folder, "tidy.arpa"), lines)
        yield copy
