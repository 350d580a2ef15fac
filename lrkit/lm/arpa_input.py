"""An n-gram's file apart from its scores: unpacking and tidying it, and listing its words."""

import bz2
import codecs
import gzip
import lzma
import mmap
import re
import shlex
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from lrkit.core.errors import LrkitError

OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
BINARY_MARK = b"mmap lm "
HEAD_BYTES = 1_000_000
EDITED = re.compile(rb"\A\xef\xbb\xbf|\\(data\\|1-grams:)([ \t]|\r[^\n])")
"""What editors leave and KenLM refuses: a byte order mark, spaces or a bare CR at a line's end."""
MARKERS = {b"<s>", b"</s>", b"<unk>", b"<UNK>"}
GET_KENLM = f"run `bash utils/kenlm.sh {shlex.quote(sys.executable)}` in lrkit's source"


def _first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def is_binary(path: Path) -> bool:
    return _first_bytes(path, len(BINARY_MARK)) == BINARY_MARK


@contextmanager
def plain_file(path: Path) -> Iterator[Path]:
    """The file, or an unpacked and tidy copy. KenLM unpacks only what it was built to."""
    unpacker = OPENERS.get(_first_bytes(path, 2))
    with TemporaryDirectory() as folder:
        plain = Path(folder, "lm")
        try:
            with (unpacker or open)(path, "rb") as source:
                head = source.read(HEAD_BYTES)
                binary = head.startswith(BINARY_MARK)
                # A reader would load a first line of any length, to quote it.
                if not binary and b"\\data\\" not in head and len(head) in (0, HEAD_BYTES):
                    raise LrkitError(f"{path}: not an LM; an ARPA file starts with \\data\\")
                source.seek(len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
                if not binary and EDITED.search(head):
                    _write_tidy(source, plain)
                elif unpacker:
                    with plain.open("wb") as out:
                        shutil.copyfileobj(source, out)
                else:
                    plain = path
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            where = f" into {Path(folder).parent}" if plain.exists() else ""
            raise LrkitError(f"{path}: cannot read it{where}: {error}") from None
        yield plain


def _write_tidy(source: BinaryIO, path: Path) -> None:
    # Latin-1 keeps each word's bytes as they are.
    with TextIOWrapper(source, "latin-1") as text, path.open("w", encoding="latin-1") as out:
        lines = filter(None, (line.strip(" \t\n") for line in text))
        out.writelines(f"\n{line}\n" if line[0] == "\\" else f"{line}\n" for line in lines)


def read_vocabulary(path: Path) -> list[str]:
    """Of a plain file that has been read as an LM. `build_binary -v` leaves the words out."""
    words = _words_of_binary(path) if is_binary(path) else _words_of_arpa(path)
    return sorted({word.decode(errors="replace") for word in words if word not in MARKERS})


def _words_of_arpa(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        rest = islice(dropwhile(lambda line: line.strip() != b"\\1-grams:", file), 1, None)
        rows = map(bytes.split, takewhile(lambda line: not line.startswith(b"\\"), rest))
        return [fields[1] for fields in rows if len(fields) > 1]


def _words_of_binary(path: Path) -> list[bytes]:
    """They end the file, <unk> first, each with a zero after it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"<unk>\0")
        return content[start:].split(b"\0")[:-1] if start >= 0 else []
