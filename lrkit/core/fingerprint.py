"""Short names for inputs and settings, so that a stage knows when its output is current."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_text, write_text

ENCODER = json.JSONEncoder(sort_keys=True, default=str)
PASSING = {"log", ".lock", ".options", "__pycache__"}
SMALL_SHARD = 4_000_000
REWRITTEN = {"", ".ctm", ".html", ".json", ".png", ".scp", ".tsv"}
"""Of tables and reports, which are small, and which a rerun may write again as they were."""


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


def file_status(path: str | Path) -> str | None:
    """Changes whenever the content does, and on a touch or a copy too. None if it is no file.

    Unlike the modification time, the inode's change time cannot be set back.
    """
    try:
        found = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
    except OSError:
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    status = f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}-{found.st_ino}"
    # Within one tick of the file system's clock, another write could leave all of these alone.
    tick, now = 2 * 10**7 if found.st_ctime_ns % 10**9 else 2 * 10**9, time.time_ns()
    return f"{status}-{now}" if abs(now - found.st_ctime_ns) < tick else status


def tree_state(top: Path) -> list[tuple[str, str | None]]:
    """Of a file or of all files below a folder, less those that only record what was run."""

    def state(path: Path) -> str | None:
        return (
            file_digest(path) if path.suffix in REWRITTEN and path.is_file() else file_status(path)
        )

    found = [("", state(top))]
    for folder, folders, files in top.walk(follow_symlinks=True):
        folders[:] = [name for name in folders if name not in PASSING]
        place = folder.relative_to(top)
        has_shards = any(name.endswith(".shard") for name in files)
        for path in (folder / name for name in {*files} - PASSING):
            # Each `extract` tries rejected clips again, and stores them in a shard of a new name.
            if path.suffix == ".shard" and path.stat().st_size < SMALL_SHARD:
                found.append((f"{place}/.shard", file_digest(path)))
            elif not (has_shards and (path.suffix == ".index" or path.name == "feats.scp")):
                found.append((f"{place}/{path.name}", state(path)))
    return sorted(found)


def file_version(path: str | Path, known: str | None = None) -> str | None:
    """A file's status and the digest of its content. None if it cannot be read.

    As in git's index, a file that still has the status of its `known` version is not read.
    """
    if not (status := file_status(path)):
        return None
    if known and known.startswith(f"{status} "):
        return known
    try:
        return f"{status} {_digest_with(status, path)}"
    except OSError:
        return None


@lru_cache(4096)
def _digest_with(status: str, path: str | Path) -> str:
    """Many utterances may share a long recording or an ark file."""
    return file_digest(Path(path))[:32]


def digest_in(version: str) -> str:
    """Empty for a version that 0.4.0 stored, which is only the size and modification time."""
    return version.partition(" ")[2]


def size_and_time(version: str) -> str:
    return "-".join(version.split("-")[:2])


def content_name(path: Path, note: Path) -> str | None:
    """A name that lasts as long as the file's content, with the help of a `note` kept for it."""
    name, _, known = (read_text(note) if note.exists() else "").partition("\n")
    if not (version := file_version(path, known)):
        return None
    if not known:  # 0.4.0 stored what it made from the file under this name
        name = size_and_time(version)
    elif digest_in(known) != digest_in(version):
        name = digest_in(version)
    if version != known:
        with suppress(LrkitError):  # what is stored can be read where it cannot be written
            write_text(note, f"{name}\n{version}")
    return name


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
