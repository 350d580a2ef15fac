"""What the licensed corpora share: unpacking their archives, and collecting their clips."""

import heapq
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np

from lrkit.core.archives import unpack_archive
from lrkit.core.errors import LrkitError, MediaError, UsageError, some
from lrkit.core.files import locked, read_text, write_text
from lrkit.core.fingerprint import content_name, fingerprint
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import Vouch, is_recorded, replacing
from lrkit.corpora.layout import UNPACKED_FROM, contents, folders_in, names_in, root_near
from lrkit.corpora.writer import write_splits
from lrkit.data.directory import Utterance
from lrkit.media.crop import CorpusFace, mouth_poses
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.tracking import track_face
from lrkit.media.video import Video

PART = re.compile(r"(.*part)([a-z])([a-z])")
RELEASE = re.compile(r"[-_]v\d[\d.]*")
CHECK_EVERY = 100
"""Of an unpacked archive's files, to see that they are still there."""
WHOLE = (".zip", ".tar", ".tar.gz", ".tgz")
HELD_OUT = ("dev", "test")
MIN_KEPT = 0.5
MEASURED_CLIPS, MEASURED_SECONDS = 60, 0.8
USUAL_MOUTH, USUAL_EYE_DISTANCE = (0.5, 0.57), 0.25
"""As shares of the frame's width. A crop of two eye distances is then the middle half."""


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


@dataclass
class CorpusBuilder:
    corpus: str
    root: Path
    splits: dict[str, list[Utterance]] = field(default_factory=lambda: defaultdict(list))
    rejected: dict[str, str] = field(default_factory=dict)
    clips: Counter[str] = field(default_factory=Counter)
    """How many were read for each split."""
    remarks: Counter[str] = field(default_factory=Counter)
    """How often something happened that users should know of."""
    _faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(
        self,
        split: str,
        name: str,
        video: str,
        read: Callable[[], Sequence[Utterance]],
        listed: bool = False,
    ) -> None:
        """Add the utterances that `read` makes of one clip. If `listed`, its video is there.

        Dev and test sets must not shrink: there a clip without video stays, to score as
        deletions, and one without a transcript is an error.
        """
        self.clips[split] += 1
        try:
            if not (listed or Path(video).is_file()):
                if split not in HELD_OUT:
                    raise LrkitError(f"{video}: no such file")
                self._faults[split].append(video)
            utterances = read()
            if split not in HELD_OUT and not any(u.text for u in utterances):
                raise LrkitError(f"{video}: its transcript has no words")
        except LrkitError as error:
            if split in HELD_OUT:
                raise LrkitError(f"{error}; the {split} set needs every transcript") from None
            self.rejected[name] = str(error)
            self._faults[split].append(str(error))
        else:
            self.splits[split] += utterances

    def write(
        self,
        out: Path,
        published: Mapping[str, int],
        settings: Mapping[str, object] = {},
        frame: int | None = None,
        found: Mapping[str, int] | None = None,
        overwrite: bool = False,
    ) -> None:
        """`published` and `found` count clips, by default in each split.

        `frame` is the size of face-centred video.
        """
        found = found or self.clips
        self._check_faults()
        for remark, count in (+self.remarks).items():
            log.info("%s: %d", remark, count)
        if other := [name for name in published if found[name] not in (0, published[name])]:
            counts = (f"{name} {found[name]:,}, not {published[name]:,}" for name in other)
            log.warning("this is not the published %s (clips in %s), so results cannot be compared",
                        self.corpus, "; ".join(counts))  # fmt: skip
        # With the dev clips, so that another dev split does not move the crop.
        seen = self.splits["train"] + self.splits["dev"]
        write_splits(
            out,
            {name: self.splits[name] for name in dict.fromkeys([*self.clips, "train", *HELD_OUT])},
            settings={"corpus": self.corpus.lower(), "source": str(self.root), **settings}
            | {"clips": found, "remarks": +self.remarks},
            rejected=self.rejected,
            face=measure_face(seen, frame).plain() if frame else None,
            overwrite=overwrite,
        )

    def _check_faults(self) -> None:
        for split, faults in self._faults.items():
            if len(faults) > (1 - MIN_KEPT) * self.clips[split]:
                raise LrkitError(
                    f"{self.root}: expected a video and a transcript for each of the "
                    f"{self.clips[split]} {split} clips, and found them for "
                    f"{self.clips[split] - len(faults)}. Missing or unusable: {some(faults, 1)}"
                )
            if split in HELD_OUT:
                log.warning("%s clips without video will score as deletions: %s",
                            split, some(faults))  # fmt: skip


def measure_face(utterances: Sequence[Utterance], frame: int) -> CorpusFace:
    """The median over some clips, for the clips in which no face is found, and for fixed crops."""
    sample = heapq.nsmallest(MEASURED_CLIPS, utterances, lambda u: sha256(u.id.encode()).digest())
    try:
        size, poses = _poses([Path(utterance.video or "") for utterance in sample])
    except LrkitError as error:
        log.warning("%s; taking the face to be in its usual place", error)
        shares = *USUAL_MOUTH, USUAL_EYE_DISTANCE
        across, down, eyes = (round(share * frame, 1) for share in shares)
        return CorpusFace(
            frame=(frame, frame), mouth=(across, down), eye_distance=eyes, fixed=False
        )
    across, down, eyes = ((2 * np.median(poses, 0)).round() / 2).tolist()
    log.info("in %d clips of %dx%d, the mouth is at (%g, %g) and the eyes are %g pixels apart",
             len(poses), *size, across, down, eyes)  # fmt: skip
    return CorpusFace(frame=size, mouth=(across, down), eye_distance=eyes, fixed=False)


def _poses(paths: Sequence[Path]) -> tuple[tuple[int, int], list[tuple[float, float, float]]]:
    """The commonest frame size, and the mouth's place and the eye distance in each such clip."""
    finder, found = load_face_finder(find_landmark_file(None)), defaultdict(list)
    for path in paths:
        with suppress(MediaError):
            video = Video(path, 0, MEASURED_SECONDS)
            mouth, eyes = (values.mean() for values in mouth_poses(track_face(video, finder)))
            found[video.size].append((mouth.real, mouth.imag, abs(eyes)))
    size = max(found, key=lambda size: len(found[size]), default=None)
    if size is None or len(found[size]) < len(paths) / 4:
        raise LrkitError(f"too few of {len(paths)} clips show a face that can be measured")
    return size, found[size]
