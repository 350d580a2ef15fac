"""Arrays by key, in a few large files. A shard is .npy records end to end, with a JSON index.

A shard counts once its index exists, so a job that is killed leaves nothing that is read.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.core.files import atomic, read_json, write_json

ALL = slice(None)
Adder = Callable[[str, Mapping[str, Any], Sequence[np.ndarray]], None]


class Record(NamedTuple):
    shard: Path
    offset: int
    notes: dict[str, Any]

    def array(self, number: int, rows: slice = ALL) -> np.ndarray:
        """Some or all `rows` of one of the arrays that were stored. No others are read."""
        with self.shard.open("rb") as file:
            try:
                start = self.offset
                for _ in range(number + 1):
                    file.seek(start)
                    np.lib.format.read_magic(file)
                    shape, _, kind = np.lib.format.read_array_header_1_0(file)
                    start = file.tell() + math.prod(shape) * kind.itemsize
                first, stop, _ = rows.indices(shape[0])
                row = math.prod(shape[1:])
                values = np.fromfile(
                    file, kind, (stop - first) * row, "", first * row * kind.itemsize
                )
                return values.reshape(stop - first, *shape[1:])
            except ValueError, SyntaxError, TokenError:
                raise self.damage() from None

    def damage(self) -> LrkitError:
        return LrkitError(f"{self.shard}: damaged; delete it and extract again")


def write_arrays(file: BinaryIO, arrays: Iterable[np.ndarray]) -> None:
    for array in arrays:
        np.lib.format.write_array(file, np.ascontiguousarray(array), allow_pickle=False)


@contextmanager
def new_shard(directory: Path) -> Iterator[Adder]:
    """Yields a function that stores a key with its notes and arrays."""
    shard, index = directory / f"{secrets.token_hex(6)}.shard", {}
    with atomic(shard) as temporary, temporary.open("wb") as file:

        def add(key: str, notes: Mapping[str, Any], arrays: Sequence[np.ndarray]) -> None:
            index[key] = {"offset": file.tell(), **notes}
            write_arrays(file, arrays)

        yield add
    write_json(shard.with_suffix(".index"), {"bytes": shard.stat().st_size, "records": index})


def _indexes(directory: Path) -> Iterator[tuple[Path, dict]]:
    """Each shard that is whole, with its index."""
    for path in sorted(directory.glob("*.index")):
        shard = path.with_suffix(".shard")
        try:
            index = read_json(path)
        except LrkitError:
            continue  # its utterances are then missing, which every reader reports
        if shard.is_file() and shard.stat().st_size == index["bytes"]:
            yield shard, index


def read_records(directory: Path) -> Iterator[tuple[str, Record]]:
    """The records of every shard that is whole. A key can be in several."""
    for shard, index in _indexes(directory):
        for key, notes in index["records"].items():
            yield key, Record(shard, notes.pop("offset"), notes)


def update_notes(directory: Path, update: Callable[[str, Record], bool]) -> None:
    """`update` may change the notes of each record, and says whether it did."""
    for shard, index in _indexes(directory):
        records = index["records"].items()
        if sum(update(key, Record(shard, notes["offset"], notes)) for key, notes in records):
            write_json(shard.with_suffix(".index"), index)


def remove_unused(directory: Path, used: Iterable[Record]) -> None:
    """Delete the shards that hold none of `used`, and what interrupted jobs left."""
    kept = {record.shard.stem for record in used}
    for pattern in ("*.index", "*.shard", ".*.tmp"):
        for path in directory.glob(pattern):
            if path.stem not in kept:
                path.unlink()
