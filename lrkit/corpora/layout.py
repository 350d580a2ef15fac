"""Finding a corpus's parts on disk, and turning its file names into the keys of tables."""

import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import read_lines
from lrkit.core.log import log

UNPACKED_FROM = ".unpacked_from"
"""In a folder that `lrkit unpack` wrote: where the archives were. Empty until it has finished."""
SEARCHED_FOLDERS = 100
MAX_ANNOTATION_BYTES = 10_000_000
"""Of the file that a corpus has beside a clip, which may have a row for each frame."""


def names_in(folder: Path) -> list[str]:
    """Sorted, and without what macOS and Windows leave behind."""
    junk = (".", "__MACOSX", "Thumbs.db")
    return sorted(name for name in os.listdir(folder) if not name.startswith(junk))  # noqa: PTH208


def folders_in(folder: Path) -> list[Path]:
    return [path for name in names_in(folder) if (path := folder / name).is_dir()]


def contents(folder: Path) -> str:
    """For a message."""
    return some(names_in(folder), 6) or "nothing"


def find_root(source: Path, is_root: Callable[[Path], object], expected: str) -> Path:
    """`source`, resolved, if it is the corpus. Otherwise an error that points to any near it."""
    if not source.is_dir():
        raise LrkitError(
            f"{source}: no such folder; expected {expected}. "
            "Name the corpus with --corpus, or run stage 0 to unpack it"
        )
    if (mark := source / UNPACKED_FROM).exists() and not mark.stat().st_size:
        raise LrkitError(f"{source}: unpacking it was interrupted; run stage 0 again")
    if is_root(source := source.resolve()):
        return source
    near = root_near(source, is_root)
    if near and mark.exists() and near.is_relative_to(source):
        return near  # the archives had a folder of their own round the corpus
    packed = any(name.endswith(("partaa", ".zip", ".tar")) for name in names_in(source))
    hint = f". Did you mean {near}?" if near else ". Run stage 0 to unpack it" * packed
    raise LrkitError(f"{source}: expected {expected}; found {contents(source)}{hint}")


def root_near(source: Path, is_root: Callable[[Path], object]) -> Path | None:
    """One or two folders below `source`, or one above."""

    def below(folders: Sequence[Path]) -> list[Path]:
        readable = (folder for folder in folders if os.access(folder, os.R_OK | os.X_OK))
        return [inner for folder in readable for inner in folders_in(folder)][:SEARCHED_FOLDERS]

    children = below([source])
    near = (p for p in (*children, *below(children), source.parent) if os.access(p, os.X_OK))
    return next(filter(is_root, near), None)


def require_outside(out: Path, source: Path) -> None:
    if out.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{out} is inside the corpus; choose a folder outside it")


def find_list(folders: Sequence[Path], *names: str) -> Path | None:
    """The first file that has one of the lower-case `names`, in any letter case."""
    readable = (folder for folder in folders if os.access(folder, os.R_OK))
    files = (folder / name for folder in readable for name in names_in(folder))
    return next((path for path in files if path.name.lower() in names and path.is_file()), None)


def read_list(
    path: Path, parse: Callable[[str], tuple[str, str] | None], example: str
) -> dict[str, str]:
    """Each clip that is listed, with what else `parse` finds on its line."""
    clips: dict[str, str] = {}
    count = 0
    for number, line in read_lines(path):
        # Spreadsheets quote cells, and fill rows with empty ones.
        if not (cells := line.replace('"', "").strip(",; \t")):
            continue
        count += 1
        if not (parsed := parse(cells.replace("\\", "/"))):
            raise LrkitError(f"{path}:{number}: expected a clip such as {example}, found '{line}'")
        if clips.setdefault(*parsed) != parsed[1]:
            raise LrkitError(f"{path}:{number}: {parsed[0]} is listed twice, in different ways")
    if not clips:
        raise LrkitError(f"{path}: expected clips such as {example}, found an empty list")
    if len(clips) < count:
        log.warning("%s: %d lines repeat earlier ones", path, count - len(clips))
    return clips


def as_key(name: str) -> str:
    """With nothing that sorts before the hyphen after a speaker, as Kaldi needs.

    >>> as_key("Anna-Marie/take (2)"), as_key("नमस्ते")
    ('Anna_Marie_take__2_', 'नमस्ते')
    """
    letters = unicodedata.normalize("NFC", name)
    return "".join(c if unicodedata.category(c)[0] in "LMN" else "_" for c in letters)


def rejection_rows(rejected: Mapping[str, str]) -> dict[str, str]:
    """As a table's rows, whose keys have no spaces."""

    def escaped(text: str, special: str) -> str:
        plain = (c if c.isprintable() and c not in special else _percent(c) for c in text)
        return "".join(plain)

    return {escaped(name, " %"): escaped(reason, "") for name, reason in rejected.items()}


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in os.fsencode(character))
