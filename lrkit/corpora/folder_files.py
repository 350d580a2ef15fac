"""The files of a user's own folder, and the many ways in which a list can name its videos."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.fingerprint import file_digest
from lrkit.core.invisible import visible
from lrkit.corpora.layout import names_in

VIDEO_EXTENSIONS = frozenset(
    {
        "3g2", "3gp", "asf", "avi", "dv", "f4v", "flv", "m2t", "m2ts", "m4v", "mkv", "mod", "mov",
        "mp4", "mpeg", "mpg", "mts", "mxf", "ogv", "qt", "ts", "vob", "webm", "wmv", "y4m",
    }
)  # fmt: skip
MOST_FILES = 3_000_000
SAMPLE_BYTES = 4096
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def list_files(root: Path) -> list[str]:
    """Relative paths, shallow ones first. Links are followed, but into no folder twice."""
    files, folders, seen = list[str](), [""], set[Path]()
    for folder in folders:
        if (real := (root / folder).resolve()) in seen:
            continue
        seen.add(real)
        for name in names_in(real):
            if os.path.isdir(f"{real}/{name}"):  # noqa: PTH112 - a Path costs more than the call
                folders.append(f"{folder}{name}/")
            else:
                files.append(folder + name)
        if len(files) > MOST_FILES:
            raise LrkitError(f"{root}: it has over {MOST_FILES:,} files; name a folder inside it")
    return files


def extension(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def stem(name: str) -> str:
    """Without a video's extension. Other dots belong to the name."""
    return name.rpartition(".")[0] if extension(name) in VIDEO_EXTENSIONS else name


def split_named(name: str) -> str | None:
    """
    >>> split_named("Validation"), split_named("test_set"), split_named("anna")
    ('dev', 'test', None)
    """
    return SPLIT_NAMES.get(re.sub(r"[ _-]?(set|data|split)$", "", visible(name).lower()))


def folded(name: str) -> str:
    """Equal for names that differ in case, or in how accents and spaces are encoded."""
    return unicodedata.normalize("NFKC", visible(name)).casefold()


def _loose(path: str) -> str:
    """Also without the extension, and the zeros that a spreadsheet drops from 007."""
    folder, slash, name = folded(stem(path)).rpartition("/")
    return folder + slash + ((name.lstrip("0") or "0") if name.isdecimal() else name.strip())


def _endings(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[first:]) for first in range(len(parts)))


class VideoNames:
    """Finds videos by their path or its end, with or without the extension, in any case."""

    def __init__(self, videos: Sequence[str]):
        self.example = videos[0]
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._by_path: dict[str, list[str]] = defaultdict(list)
        for video in videos:
            self._by_path[key := _loose(video)].append(video)
            for ending in _endings(key):
                self._by_ending[ending].append(video)

    def names_one(self, name: str) -> bool:
        return bool(self._matches(_tidy(name)))

    def find(self, name: str, folders: Sequence[str] = ()) -> list[str]:
        """The closest matches. Of several, those in one of `folders` are closer."""
        path = _tidy(name)
        if len(found := self._matches(path)) < 2:
            return found
        inside = (f"{folder}/{path}" for folder in folders if folder)
        path = next((longer for longer in inside if _loose(longer) in self._by_ending), path)
        found = self._matches(path)
        found = [video for video in found if _loose(video) == _loose(path)] or found
        for spell in str, folded:
            if same := [v for v in found if spell(path) in map(spell, _spellings(v))]:
                return same
        return found

    def _matches(self, path: str) -> list[str]:
        if found := self._by_ending.get(key := _loose(path)):
            return found
        # It may start outside the corpus, as a whole path does.
        return next((self._by_path[e] for e in _endings(key) if e in self._by_path), [])


def _tidy(name: str) -> str:
    return visible(name).strip().replace("\\", "/").removeprefix("./")


def _spellings(video: str) -> list[str]:
    return [*_endings(video), *_endings(stem(video))]


def is_one_take(videos: Sequence[str]) -> bool:
    """Whether they differ only in their extensions."""
    return len(set(map(stem, videos))) == 1


def identical_files(root: Path, names: Sequence[str]) -> list[list[str]]:
    """Groups with the same bytes, in the given order. Few files need to be read whole."""

    def middle(path: Path) -> bytes:
        with path.open("rb") as file:
            file.seek(path.stat().st_size // 2)
            return hashlib.sha256(file.read(SAMPLE_BYTES)).digest()

    tests: list[Callable[[Path], Hashable]] = [os.path.getsize, middle, file_digest]
    groups = [list(names)]
    for test in tests:
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for name in group:
                alike[number, test(root / name)].append(name)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups
