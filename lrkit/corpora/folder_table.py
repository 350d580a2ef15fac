"""The files of a user's own folder, and the tables and lists that name them."""

import csv
import hashlib
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_text, visible
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log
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
SEPARATORS = "\t;,|"
HEADINGS = {
    "file": re.compile(r"(video|clip)?(file)?(name|path)?|(video|clip|file|utt|utterance)?id"),
    "text": re.compile(r"(transcript|transcription|text|sentence)s?"),
    "speaker": re.compile(r"(speaker|talker|spk|person)(id|name)?|clientid"),
    "split": re.compile(r"(data)?(split|subset|partition)|set"),
}
MAYBE_TEXT = re.compile(r"(phrase|utterance|label|word|caption|subtitle)s?")
"""These count only where no other column could be the transcripts."""
TIME = re.compile(
    r"\b(t|ts)?(start(s|ing)?|begin(s|ning)?|onset|offset|ends?|stop)(time|frame|ms|sec|seconds)?\b"
    r"(?! date)|^(time |timecode |tc )?(from|to|in|out)( time| point)?$|^t ?[01]$"
)
HOLDING_OUT = re.compile(r"\b(split|train|dev|val|test|hold ?out|held ?out)\b")
NUMBER = re.compile(r"[-+]?\d[\d.,:/-]*")
NONE = "none"

type Line = tuple[int, list[str]]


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


class Row(NamedTuple):
    line: int
    file: str
    text: str = ""
    speaker: str = ""
    split: str = ""


class OtherTable(LrkitError):
    """It may be a table of something else, as a folder can have."""


class Table:
    def __init__(self, path: Path, videos: VideoNames, given: Mapping[str, str] = {}):
        """`given` has, for any role, its column's heading or number, or "none"."""
        self.path, self._videos, self._given = path, videos, given
        try:
            self._content = read_text(path)
        except LrkitError as error:
            raise OtherTable(str(error)) from None
        first, self._separator = self._first_line()
        lines = self._lines()
        above = [line for line in lines if line[0] < first and sum(map(bool, line[1])) > 1]
        self._rows = [line for line in lines if line[0] >= first]
        self._header: list[str] = []
        if not self._rows:
            raise self._no_videos()
        if self._is_header(self._rows[0][1]):
            self._header = self._rows.pop(0)[1]
        elif above:  # headings that are not known, and then any rows whose videos are missing
            number, self._header = max(above, key=lambda line: sum(map(bool, line[1])))
            self._rows = [line for line in lines if line[0] > number]
        self._titles = ["".join(_words(heading)) for heading in self._header]
        self._columns = {role: self._column(role) for role in given if given[role] != NONE}
        # Unquoted commas make some rows longer, and a spreadsheet adds empty cells.
        sizes = sorted(max(n for n, c in enumerate(cells, 1) if c) for _, cells in self._rows)
        self._width = len(self._header) or max(sizes[(len(sizes) - 1) // 2], 2)

    def rows(self, with_text: bool = True) -> list[Row]:
        """Without `with_text`, no transcripts are looked for."""
        self._take_headed("split")
        self._take_headed("speaker")
        self._take_file()
        self._require_no_other_splits()
        if with_text:
            self._take_text()
            self._require_whole_videos()
        taken = [f"the {role} in column {self._name(n)}" for role, n in self._columns.items()]
        log.info("%s: %d rows, with %s", self.path, len(self._rows), ", ".join(sorted(taken)))
        rows = []
        for number, cells in self._rows:
            fitted = self._fitted(number, cells)
            rows.append(Row(number, **{r: _cell(fitted, n) for r, n in self._columns.items()}))
        return rows

    def _first_line(self) -> tuple[int, str]:
        """The number and separator of the first line that has known headings or a video."""
        for number, line in enumerate(io.StringIO(self._content), 1):
            for separator in SEPARATORS:
                cells = [cell.strip().strip('"') for cell in line.split(separator)]
                if len(cells) > 1 and (self._is_header(cells) or any(map(self._is_video, cells))):
                    return number, separator
        raise self._no_videos()

    def _is_header(self, cells: list[str]) -> bool:
        titles = {title for cell in cells if (title := "".join(_words(cell)))}
        known = [*HEADINGS.values(), MAYBE_TEXT]
        named = sum(any(map(pattern.fullmatch, titles)) for pattern in known)
        return named > 1 and not any(extension(cell) in VIDEO_EXTENSIONS for cell in cells)

    def _is_video(self, cell: str) -> bool:
        plain = not set(cell) & set(SEPARATORS)
        return self._videos.names_one(cell) or (plain and extension(cell) in VIDEO_EXTENSIONS)

    def _no_videos(self) -> OtherTable:
        return OtherTable(
            f"{self.path}: expected a column of videos, such as {self._videos.example}, "
            "and one of transcripts"
        )

    def _lines(self) -> list[Line]:
        try:
            return list(self._parsed(quoted=True))
        except OtherTable:
            if self._separator in ",;":
                raise
            return list(self._parsed(quoted=False))  # tools that write TSV often do not quote

    def _parsed(self, quoted: bool) -> Iterator[Line]:
        reader = csv.reader(
            io.StringIO(self._content),
            delimiter=self._separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        try:
            for cells in reader:
                inner = (line for cell in cells for line in cell.split("\n")[1:])
                swallowed = (line.split(self._separator) for line in inner)
                if any(len(row) > 1 and any(map(self._is_video, row)) for row in swallowed):
                    raise csv.Error("a cell holds other rows")
                if any(stripped := [cell.strip() for cell in cells]):
                    yield reader.line_num, stripped
        except csv.Error as error:
            raise OtherTable(
                f"{self.path}:{reader.line_num}: {error}; is a quotation mark above not closed?"
            ) from None

    def _column(self, role: str) -> int:
        wanted = self._given[role].strip()
        found = [n for n, cell in enumerate(self._header) if cell.lower() == wanted.lower()]
        if len(found) == 1:
            return found[0]
        widest = max((len(cells) for _, cells in self._rows), default=0)
        if wanted in map(str, range(1, widest + 1)):
            return int(wanted) - 1
        raise LrkitError(
            f"{self.path}: --{role}-column {wanted} names no single column; give a heading "
            f"({some(self._header, 12) or 'it has none'}) or a number from 1 to {widest}"
        )

    def _free(self, pattern: re.Pattern[str] | None = None) -> list[int]:
        """The columns that have no role yet, or those of them with such a heading."""
        free = [n for n in range(self._width) if n not in self._columns.values()]
        if pattern:
            return [n for n in free if (t := _cell(self._titles, n)) and pattern.fullmatch(t)]
        return free

    def _values(self, column: int) -> list[str]:
        return [cell for _, cells in self._rows if (cell := _cell(cells, column))]

    def _name(self, column: int) -> str:
        heading = _cell(self._header, column)
        return f"{column + 1} ({heading})" if heading else str(column + 1)

    def _unclear(self, role: str, holds: str) -> OtherTable:
        return OtherTable(
            f"{self.path}: cannot tell which column has the {holds}, of "
            f"{some([self._name(n) for n in range(self._width)], 12)}; name it with "
            f"--{role}-column, by heading or number, or head the columns file and text"
        )

    def _take_headed(self, role: str) -> None:
        if role not in self._given and (found := self._free(HEADINGS[role])):
            self._columns[role] = found[0]

    def _take_file(self) -> None:
        """An `id` or a `clip` may be a number that happens to name a video, so a path wins."""
        if "file" in self._columns:
            return
        naming = [n for n in self._free() if any(map(self._videos.names_one, self._values(n)))]
        if not naming:
            raise self._no_videos()
        headed = [n for n in naming if not self._header or n in self._free(HEADINGS["file"])]
        paths = [n for n in naming if extension(self._values(n)[0]) in VIDEO_EXTENSIONS]
        found = [n for n in headed if n in paths] or ([] if paths else headed)
        # Of a name and a path for the same videos, the path says more.
        found.sort(key=lambda n: -len("".join(self._values(n))))
        if not found or any(
            not set(self._videos.find(path)) <= set(self._videos.find(other))
            for n in found[1:]
            for path, other in zip(self._values(found[0]), self._values(n), strict=False)
        ):
            raise self._unclear("file", "videos")
        self._columns["file"] = found[0]

    def _take_text(self) -> None:
        if "text" in self._columns:
            return
        worded = [n for n in self._free() if not all(map(NUMBER.fullmatch, self._values(n)))]
        found = self._free(HEADINGS["text"])
        if not found and set(worded) <= {*self._free(MAYBE_TEXT), *self._free(HEADINGS["file"])}:
            found = [n for n in self._free(MAYBE_TEXT) if n in worded]
        if not self._header and self._width == 2:
            found = worded
        if len(found) != 1 or (worded and found[0] not in worded):
            raise self._unclear("text", "transcripts")
        self._columns["text"] = found[0]

    def _require_no_other_splits(self) -> None:
        if "split" in self._given:
            return
        for column in self._free():
            values = self._values(column)
            if "split" in self._columns and values == self._values(self._columns["split"]):
                continue
            flags = HOLDING_OUT.search(" ".join(_words(_cell(self._header, column))))
            if 2 * sum(bool(split_named(value)) for value in values) > len(values) or (
                flags and 0 < len(set(values)) <= 3
            ):
                raise LrkitError(
                    f"{self.path}: column {self._name(column)} seems to choose the test clips; "
                    f"if it holds train, dev and test, give --split-column {column + 1}, "
                    f"and to ignore it, --split-column {NONE}"
                )

    def _require_whole_videos(self) -> None:
        for column in self._free():
            timed = TIME.search(" ".join(_words(_cell(self._header, column))))
            if timed and any(NUMBER.match(value) for value in self._values(column)):
                raise LrkitError(
                    f"{self.path}: column {self._name(column)} has start or end times, and each "
                    "row must be a whole video; cut the videos, or write a data directory with "
                    "`segments`. If the videos are cut already, delete the column"
                )

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        """In a typed table, a last column's commas are often not quoted."""
        last = self._width - 1
        if not any(cells[self._width :]):
            return cells
        if self._columns.get("text") != last or any(map(split_named, cells[self._width :])):
            raise LrkitError(
                f"{self.path}:{number}: expected {self._width} cells, found {len(cells)}; "
                f"put quotation marks round a text that has {self._separator!r} in it"
            )
        return [*cells[:last], f"{self._separator} ".join(filter(None, cells[last:]))]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _words(heading: str) -> list[str]:
    """
    >>> _words("startTime (s)"), _words("FILE_NAME")
    (['start', 'time'], ['file', 'name'])
    """
    bare = re.sub(r"[(\[].{0,99}?[])]", " ", visible(heading))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower())
