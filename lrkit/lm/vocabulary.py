"""The words of an n-gram's file, which KenLM's Python module cannot list."""

import mmap
from itertools import dropwhile, islice, takewhile
from pathlib import Path

from lrkit.lm.arpa_input import BINARY_MARK, open_unpacked, read_head

MARKERS = {b"<s>", b"</s>", b"<unk>", b"<UNK>"}


def read_vocabulary(path: Path) -> list[str]:
    """Of a file that KenLM has read without complaint. `build_binary -v` leaves them out."""
    words = _of_binary(path) if read_head(path).startswith(BINARY_MARK) else _of_arpa(path)
    return sorted({word.decode(errors="replace") for word in words if word not in MARKERS})


def _of_arpa(path: Path) -> list[bytes]:
    with open_unpacked(path) as file:
        rest = islice(dropwhile(lambda line: line.strip() != b"\\1-grams:", file), 1, None)
        rows = map(bytes.split, takewhile(lambda line: not line.startswith(b"\\"), rest))
        return [fields[1] for fields in rows if len(fields) > 1]


def _of_binary(path: Path) -> list[bytes]:
    """They end the file, <unk> first, each with a zero after it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"<unk>\0")
        return content[start:].split(b"\0")[:-1] if start >= 0 else []
