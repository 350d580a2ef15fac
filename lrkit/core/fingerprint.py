"""Short names for inputs and settings, so that a stage knows when its output is current."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lrkit.core.files import write_text

ENCODER = json.JSONEncoder(sort_keys=True, default=str)


def fingerprint(*values: object) -> str:
    """Sixteen hex digits that change whenever any of the JSON-like `values` does."""
    return hashlib.sha256(ENCODER.encode(values).encode()).hexdigest()[:16]


def long_fingerprint(*values: object) -> str:
    """The same, more slowly, for values whose JSON would not fit in memory beside them."""
    digest = hashlib.sha256()
    for piece in ENCODER.iterencode(values):
        digest.update(piece.encode())
    return digest.hexdigest()[:16]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def file_version(path: str | Path) -> str | None:
    """Size and modification time, for files too many to hash. None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
    except OSError:
        return None
    return f"{status.st_size}-{status.st_mtime_ns}"


@dataclass(frozen=True)
class Stamp:
    """Records in `path` that `outputs`, as they are now, were made from `inputs`."""

    path: Path
    inputs: str
    outputs: Iterable[Path]

    def is_current(self) -> bool:
        present = all(path.is_file() for path in (self.path, *self.outputs))
        return present and self.path.read_bytes() == self._state().encode()

    def record(self) -> None:
        write_text(self.path, self._state())

    def _state(self) -> str:
        return fingerprint(self.inputs, [file_digest(path) for path in self.outputs])
