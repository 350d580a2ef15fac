"""The words of an n-gram's file, which KenLM's Python module cannot list."""

import bz2
import gzip
import lzma
import mmap
from collections.abc import Callable
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import Any

OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
BINARY_MARK = b"mmap lm "
MARKERS = {b"<s>", b"</s>", b"<unk>", b"<UNK>"}


def read_vocabulary(path: Path) -> list[str]:
    """Of a file that KenLM has read without complaint. `build_binary -v` leaves them out."""
    with path.open("rb") as file:
        head = file.read(len(BINARY_MARK))
    words = _of_binary(path) if head == BINARY_MARK else _of_arpa(path, OPENERS.get(head[:2], open))
    return sorted({word.decode(errors="replace") for word in words if word not in MARKERS})


def _of_arpa(path: Path, opener: Callable[..., Any]) -> list[bytes]:
    with opener(path, "rb") as file:
        rest = islice(dropwhile(lambda line: line.strip() != b"\\1-grams:", file), 1, None)
        rows = map(bytes.split, takewhile(lambda line: not line.startswith(b"\\"), rest))
        return [fields[1] for fields in rows if len(fields) > 1]


def _of_binary(path: Path) -> list[bytes]:
    """They end the file, <unk> first, each with a zero after it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"<unk>\0")
        return content[start:].split(b"\0")[:-1] if start >= 0 else []
