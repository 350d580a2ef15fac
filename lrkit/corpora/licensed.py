"""Stage 0 of the licensed corpora: finding the archives that a user downloaded, and unpacking."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lrkit.core.archives import unpack_archive
from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked, read_text, write_text
from lrkit.core.fingerprint import content_name, fingerprint
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import Vouch, is_recorded, replacing
from lrkit.corpora.layout import UNPACKED_FROM, contents, folders_in, names_in, root_near

PART = re.compile(r"(.*part)([a-z])([a-z])")
RELEASE = re.compile(r"[-_]v\d[\d.]*")
CHECK_EVERY = 100
"""Of an unpacked archive's files, to see that they are still there."""
WHOLE = (".zip", ".tar", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class ArchiveList:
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
    optional: str = ""
    """A folder that the corpus can be without, and that has an archive of its own."""


def unpack(listed: ArchiveList, source: Path, out: Path, overwrite: bool = False) -> None:
    """Unpack the archives of `source` in `out`, unless `source` is the corpus already."""
    if source.is_dir() and listed.is_root(source):
        _require_nothing_packed(listed, source)
        log.info("%s is unpacked already", source)
        return
    archives = _find_archives(listed, source)
    if not archives and not _came_from(out, source):
        raise LrkitError(_how_to_get(listed, source))
    with locked(out), stage_log(out / "log" / "unpack.log"):
        began = (out / UNPACKED_FROM).exists()
        for name, parts in archives.items():
            _unpack_once(name, parts, out, (lambda _: True) if overwrite else _as_unpacked(out))
        for path in _files(listed, source):
            if re.fullmatch(listed.lists, path.name, re.IGNORECASE):
                # For when the downloads are deleted. Version 0.4.0 did not record its copies.
                may_replace = overwrite or (began and not is_recorded(out / path.name))
                with replacing(out / path.name, "unpack", may_replace) as temporary:
                    shutil.copyfile(path, temporary)
        write_text(out / UNPACKED_FROM, str(source.resolve()))


def list_folders(archives: ArchiveList, source: Path) -> list[Path]:
    """If stage 0 wrote `source`, the download folders: lists may have come or changed since."""
    mark = source / UNPACKED_FROM
    return _folders(archives, Path(read_text(mark))) if mark.exists() else []


def _as_unpacked(out: Path) -> Vouch:
    """Files are too many for digests: one is unedited if it is no newer than its archive's list."""

    @cache
    def times() -> dict[Path, int]:
        lists = [path for path in (out / ".unpacked").iterdir() if "." not in path.name]
        dated = sorted((path.stat().st_mtime_ns, path) for path in lists)
        return {out / f: time for time, path in dated for f in read_text(path).split("\n")[1:]}

    return lambda path: path.stat().st_mtime_ns <= times().get(path, -1)


def _unpack_once(name: str, parts: list[Path], out: Path, vouch: Vouch) -> None:
    # Another release of an archive replaces the files of the earlier one.
    manifest = out / ".unpacked" / fingerprint(RELEASE.sub("", name))
    notes = {part: manifest.with_name(f"{manifest.name}.{part.name}") for part in parts}
    version = fingerprint([(part.name, content_name(part, notes[part])) for part in parts])
    before, *files = read_text(manifest).split("\n") if manifest.exists() else [""]
    if before == version and all((out / file).exists() for file in files[::CHECK_EVERY]):
        log.info("%s is unpacked already", parts[0])
        return
    write_text(out / UNPACKED_FROM, "")
    if manifest.exists():  # the earlier files stay until the new ones are there
        status = manifest.stat()
        write_text(manifest, "\n".join(["", *files]))
        os.utime(manifest, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:  # later, some of the room would be taken by an interrupted attempt
        _require_room(parts, out)
        write_text(manifest, "")
    # An archive in a folder, such as video/s1.zip, is unpacked in one of that name.
    folder = Path(name).parent
    earlier = files
    files = [f"{folder}/{file}" for file in unpack_archive(parts, out / folder, vouch)]
    for path in (out / file for file in sorted({*earlier} - {*files})):
        if path.exists() and not vouch(path):
            raise UsageError(f"{path} was edited, and {parts[0].name} lacks it; move it away")
        path.unlink(missing_ok=True)
    write_text(manifest, "\n".join([version, *files]))
    log.info("%s: unpacked %d files in %s", parts[0], len(files), out)


def _require_nothing_packed(listed: ArchiveList, source: Path) -> None:
    if not (part := listed.optional) or (source / part).is_dir():
        return
    archives = _find_archives(listed, source)
    if packed := [parts[0].name for name, parts in archives.items() if part in name.lower()]:
        raise LrkitError(
            f"{source}: expected the folder {part}, as the rest is unpacked; found {packed[0]}. "
            "Unpack that too, or give --corpus a folder that has only the archives"
        )


def _folders(archives: ArchiveList, source: Path) -> list[Path]:
    if not source.is_dir():
        return []
    inner = folders_in(source)
    return [source, *(f for f in inner if re.fullmatch(archives.archives, f.name, re.IGNORECASE))]


def _files(archives: ArchiveList, source: Path) -> list[Path]:
    paths = (folder / name for folder in _folders(archives, source) for name in names_in(folder))
    return [path for path in paths if path.is_file()]


def _came_from(out: Path, source: Path) -> bool:
    mark = out / UNPACKED_FROM
    return mark.exists() and read_text(mark) == str(source.resolve())


def _find_archives(listed: ArchiveList, source: Path) -> dict[str, list[Path]]:
    """The files of each archive, in order, by its name."""
    archives = defaultdict(list)
    for path in _files(listed, source):
        name = path.relative_to(source).as_posix()
        if re.fullmatch(listed.archives, name, re.IGNORECASE):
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


def _require_room(parts: list[Path], out: Path) -> None:
    needed, free = sum(part.stat().st_size for part in parts), shutil.disk_usage(out).free
    if needed > free:
        raise LrkitError(
            f"{out}: unpacking {parts[0].name} needs {needed / 1e9:.1f} GB, "
            f"and {free / 1e9:.1f} GB are free"
        )


def _how_to_get(archives: ArchiveList, source: Path) -> str:
    found = contents(source) if source.is_dir() else "no such folder"
    near = root_near(source, archives.is_root) if source.is_dir() else None
    return (
        f"{source}: expected {archives.name}'s archives, or {archives.layout}; found {found}.\n"
        + (f"Did you mean {near}?\n" if near else "")
        + f"{archives.name} needs a licence: {archives.access}\n"
        f"Put {archives.files} in that folder, or name another with --corpus."
    )
