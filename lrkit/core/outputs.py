"""The rule for every command's output.

A command replaces only what it wrote itself and nobody has edited since, unless it is told to
`overwrite`, and only once the new content is whole. Writing what is already there is never a
conflict.

    with replacing(out, "report", overwrite) as temporary:  # one file
        temporary.write_text(page)

    with replacing_files(directory, "subset", overwrite, owned=TABLES) as new:  # several, together
        write_table(new / "text", texts)

Each folder has one hidden record, with a line of digest, command and name for each file written
there. It holds no path and no time, so it stays true when the folder is copied or moved. Lines are
only appended, and before their files are put in place, so neither a kill nor a second command in
the same folder makes an output look foreign.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import atomic, remove_leftovers, temporary_name
from lrkit.core.fingerprint import file_digest

RECORD = ".lrkit_outputs"
UNFINISHED = ".unfinished"
"""Present in a folder while its files are being replaced, when they may disagree."""

type Vouch = Callable[[Path], bool]
"""Other evidence that nothing is lost with a file, such as a stamp of lrkit 0.4.0."""


def is_own(path: Path, command: str) -> bool:
    """Whether `command` wrote this file as it is now."""
    return path.is_file() and _entry(path, command) in _read_record(path.parent)


def is_recorded(path: Path) -> bool:
    """Whether any command has recorded a file of this name, as lrkit 0.4.0 did not."""
    return os.fsencode(f" {path.name}\n") in _read_record(path.parent)


def written_with(mark: Path) -> Vouch:
    """For files of 0.4.0, which wrote a stamp or a line of a log right after them."""
    if not mark.exists():
        return lambda path: False
    time = mark.stat().st_mtime
    # In a copied folder, either may be the later one.
    return lambda path: not is_recorded(path) and -1 < time - path.stat().st_mtime < 60


def adopt(path: Path, command: str) -> None:
    """Record a file that `command` is known to have written."""
    _record(path.parent, _entry(path, command))


def require_replaceable(
    paths: Iterable[Path], command: str, overwrite: bool = False, vouch: Vouch | None = None
) -> None:
    """Refuse if any of `paths` may not be replaced. Call it before long work, to refuse early."""
    present = [path for path in paths if path.exists()]
    if odd := next((path for path in present if not path.is_file()), None):
        raise UsageError(f"{odd} is {'a directory' if odd.is_dir() else 'a device'}; name a file")
    if overwrite:
        return
    if kept := [p for p in present if not (is_own(p, command) or (vouch and vouch(p)))]:
        state = "exists, and was" if len(kept) == 1 else "exist, and were"
        raise UsageError(
            f"{some([str(path) for path in kept])} {state} edited or not written by this command; "
            "choose another place, or give --overwrite"
        )


@contextmanager
def replacing(
    path: Path, command: str, overwrite: bool = False, vouch: Vouch | None = None
) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds and the rule allows it."""
    with atomic(path) as temporary, _named(temporary, path):
        yield temporary
        if not _same(temporary, path):
            require_replaceable([path], command, overwrite, vouch)
        _record(path.parent, _entry(temporary, command, path.name))


@contextmanager
def replacing_files(
    directory: Path,
    command: str,
    overwrite: bool = False,
    *,
    owned: Iterable[str] = (),
    vouch: Vouch | None = None,
) -> Iterator[Path]:
    """Yield an empty folder, whose files then take the same places under `directory`.

    It may have subfolders. Files named in `owned` (relative to `directory`) that it lacks are
    deleted, under the same rule; all others stay. After a failure or a refusal nothing has changed.
    After a kill, folders that are half replaced hold `UNFINISHED` until the command is run again.
    """
    new = temporary_name(directory / "new")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        remove_leftovers(directory / "new")
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir()
        with _named(new, directory):
            yield new
        files = sorted(path for path in new.rglob("*") if path.is_file() and path.name != RECORD)
        written = {directory / path.relative_to(new): path for path in files}
        changed = {place: path for place, path in written.items() if not _same(path, place)}
        gone = [p for name in owned if (p := directory / name).exists() and p not in written]
        require_replaceable([*changed, *gone], command, overwrite, vouch)
        for place, path in written.items():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
            place.parent.mkdir(parents=True, exist_ok=True)
            _record(place.parent, _entry(path, command))
        for place in (*changed, *gone):
            place.with_name(UNFINISHED).touch()
        for place in gone:
            place.unlink()
        for place, path in changed.items():
            path.move(place)
        for folder in {place.parent for place in (*written, *gone)}:
            (folder / UNFINISHED).unlink(missing_ok=True)
    except OSError as error:
        raise LrkitError(f"{directory}: cannot write it: {error.strerror or error}") from None
    finally:
        shutil.rmtree(new, ignore_errors=True)


@contextmanager
def _named(temporary: Path, path: Path) -> Iterator[None]:
    """Errors name the place that the user knows."""
    try:
        yield
    except LrkitError as error:
        error.args = (str(error).replace(str(temporary), str(path)),)
        raise


def _same(new: Path, old: Path) -> bool:
    alike = old.is_file() and old.stat().st_size == new.stat().st_size
    return alike and file_digest(old) == file_digest(new)


def _entry(content: Path, command: str, name: str | None = None) -> bytes:
    return os.fsencode(f"{file_digest(content)} {command} {name or content.name}\n")


def _read_record(folder: Path) -> bytes:
    return (folder / RECORD).read_bytes() if (folder / RECORD).is_file() else b""


def _record(folder: Path, entry: bytes) -> None:
    if entry not in _read_record(folder):
        with (folder / RECORD).open("ab") as file:
            file.write(entry)
            file.flush()
            os.fsync(file.fileno())
