"""Kaldi tables: one key and its value on each line."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines, visible, write_lines

PLACE_IN_ARK = re.compile(r"(:\d+)?(\[[\d:,]+\])?$")
LIKE_AN_ID = re.compile(r"[\d_/-]|\w\.\w|^(utt|clip|rec$|video|talk$|spk)")


class RepeatedKey(LrkitError):
    """A table gives a key two different values."""


def read_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line number, key and value of every row, in the file's order."""
    has_paths = path.suffix == ".scp"
    for number, line in read_lines(path):
        if not (shown := visible(line).strip()):
            continue
        key, *value = shown.split(maxsplit=1)
        if has_paths and shown != line:  # a file's name may have any character
            value = line[line.index(key[0]) :].split(maxsplit=1)[1:]
        # Tables repeat each other's keys and paths, which at LRW's size is half their memory.
        yield number, sys.intern(key), sys.intern(value[0]) if value else ""


def read_table(path: Path) -> dict[str, str]:
    """Read a table in any order. A key with two different values is an error."""
    table: dict[str, str] = {}
    for number, key, value in read_rows(path):
        if table.setdefault(key, value) != value:
            raise RepeatedKey(f"{path}:{number}: {key} occurs twice, with different values")
    return table


def is_word(key: str) -> bool:
    """Whether a line's first field looks like the start of a sentence, and not like an id.

    >>> is_word("We've"), is_word("s1-a"), is_word("dQwWgXcQ")
    (True, False, False)
    """
    plain = key[1:] in (key[1:].lower(), key[1:].upper()) and not LIKE_AN_ID.search(key)
    return plain and any(map(str.isalpha, key))


def write_table(path: Path, table: Mapping[str, object]) -> None:
    # Python orders strings by code point, which for UTF-8 is Kaldi's byte order.
    write_lines(path, (f"{key} {table[key]}".rstrip() for key in sorted(table)))


def parse_time(field: str, where: object) -> float:
    try:
        time = float(field)
    except ValueError:
        time = math.nan
    if not 0 <= time < math.inf:
        raise LrkitError(f"{where}: '{field}' is not a time, such as 1.25")
    return time


def split_entry(entry: str) -> tuple[str, str]:
    """An entry of feats.scp as its file, and any byte offset and range in it.

    >>> split_entry("exp/a:b.ark:14[0:9]")
    ('exp/a:b.ark', ':14[0:9]')
    """
    file = PLACE_IN_ARK.sub("", entry, 1)
    return file, entry[len(file) :]


def is_inside_ark(entry: str) -> bool:
    """Whether an entry is no file itself, and names a place in one, as `wav.ark:14` does."""
    return ":" in entry and entry.rpartition(":")[2].isdecimal() and not Path(entry).is_file()
