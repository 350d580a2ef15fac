"""Stage 0 for a licensed corpus: unpacking the archives that the user has downloaded."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import copy_file, locked, read_text, write_text
from lrkit.core.fingerprint import Stamp, file_version, fingerprint
from lrkit.core.log import log, stage_log
from lrkit.core.unpacking import unpack_archive
from lrkit.corpora.layout import UNPACKED_FROM, contents, folders_in, names_in, root_near

PART = re.compile(r"(.*part)([a-z])([a-z])")
WHOLE = (".zip", ".tar", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class Shipment:
    """How a corpus is obtained, and what it looks like."""

    name: str
    access: str
    files: str
    layout: str
    archives: str
    """A pattern for the archives' paths in the download folder."""
    is_root: Callable[[Path], object]
    lists: str = ""
    """A pattern for the files that are downloaded on their own."""


def unpack(shipment: Shipment, source: Path, out: Path) -> None:
    """Unpack the archives of `source` in `out`, unless `source` is the corpus already."""
    if source.is_dir() and shipment.is_root(source):
        log.info("%s is unpacked already", source)
        return
    archives = _find_archives(shipment, source) if source.is_dir() else {}
    if not archives and not _came_from(out, source):
        raise LrkitError(_how_to_get(shipment, source))
    with locked(out), stage_log(out / "log" / "unpack.log"):
        for name, parts in archives.items():
            versions = fingerprint([(part.name, file_version(part)) for part in parts])
            stamp = Stamp(out / ".unpacked" / fingerprint(name), versions, [])
            if stamp.is_current():
                log.info("%s is unpacked already", parts[0])
                continue
            write_text(out / UNPACKED_FROM, "")
            _require_room(parts, out, resuming=stamp.path.exists())
            write_text(stamp.path, "")
            # An archive in a folder, such as video/s1.zip, is unpacked in one of that name.
            files = unpack_archive(parts, out / Path(name).parent)
            stamp.record()
            log.info("%s: unpacked %d files in %s", parts[0], len(files), out)
        for name in names_in(source) if source.is_dir() else ():
            if re.fullmatch(shipment.lists, name, re.IGNORECASE) and (source / name).is_file():
                copy_file(source / name, out / name)
        write_text(out / UNPACKED_FROM, str(source.resolve()))


def _came_from(out: Path, source: Path) -> bool:
    mark = out / UNPACKED_FROM
    return mark.exists() and read_text(mark) == str(source.resolve())


def _find_archives(shipment: Shipment, source: Path) -> dict[str, list[Path]]:
    """The files of each archive, in order, by its name."""
    folders = (f for f in folders_in(source) if re.fullmatch(shipment.archives, f.name, re.I))
    archives = defaultdict(list)
    for path in (folder / name for folder in (source, *folders) for name in names_in(folder)):
        name = path.relative_to(source).as_posix()
        if re.fullmatch(shipment.archives, name, re.IGNORECASE) and path.is_file():
            if part := PART.fullmatch(name):
                archives[part[1]].append(path)
            elif name.lower().endswith(WHOLE):
                archives[name].append(path)
    for name, parts in archives.items():
        for number, path in enumerate(parts if not name.lower().endswith(WHOLE) else ()):
            wanted = name + "".join(chr(ord("a") + letter) for letter in divmod(number, 26))
            if path != source / wanted:
                raise LrkitError(f"{source}: expected the part {wanted}; found {path.name} next")
    return archives


def _require_room(parts: list[Path], out: Path, resuming: bool) -> None:
    needed, free = sum(part.stat().st_size for part in parts), shutil.disk_usage(out).free
    if needed > free and not resuming:
        raise LrkitError(
            f"{out}: unpacking {parts[0].name} needs {needed / 1e9:.1f} GB, "
            f"and {free / 1e9:.1f} GB are free"
        )


def _how_to_get(shipment: Shipment, source: Path) -> str:
    found = contents(source) if source.is_dir() else "no such folder"
    near = root_near(source, shipment.is_root) if source.is_dir() else None
    return (
        f"{source}: expected {shipment.name}'s archives, or {shipment.layout}; found {found}.\n"
        + (f"Did you mean {near}?\n" if near else "")
        + f"{shipment.name} needs a licence: {shipment.access}\n"
        f"Put {shipment.files} in that folder, or name another with --corpus."
    )
