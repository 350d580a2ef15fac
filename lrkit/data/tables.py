"""Kaldi tables: one key and its value on each line."""

import math
from collections.abc import Mapping
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines, write_lines


def read_rows(path: Path) -> list[tuple[int, str, str]]:
    """The line number, key and value of every row, in the file's order."""
    rows = []
    for number, line in read_lines(path):
        key, *value = line.split(maxsplit=1)
        rows.append((number, key, value[0] if value else ""))
    return rows


def read_table(path: Path) -> dict[str, str]:
    """Read a table in any order. A key with two different values is an error."""
    table: dict[str, str] = {}
    for number, key, value in read_rows(path):
        if table.setdefault(key, value) != value:
            raise LrkitError(f"{path}:{number}: {key} occurs twice, with different values")
    return table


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
