"""Pairing a folder's videos with their transcripts, with a reason for all that is left over."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_text
from lrkit.core.invisible import visible
from lrkit.core.log import log
from lrkit.corpora.folder_files import (
    VIDEO_EXTENSIONS,
    VideoNames,
    extension,
    folded,
    identical_files,
    is_one_take,
    list_files,
    split_named,
    stem,
)
from lrkit.corpora.folder_table import NONE, OtherTable, Row, Table
from lrkit.corpora.layout import contents
from lrkit.corpora.lrs import TABLE_HEADER, read_transcript
from lrkit.data.validate import RESERVED_WORDS
from lrkit.text.normalize import TextSettings

EXPECTED = "videos, each with a .txt of the same name or a row in one CSV or TSV table"
NOT_TRANSCRIPTS = {"readme.txt", "license.txt", "licence.txt"}
MOST_TEXT_BYTES, MOST_FAULTS = 100_000, 3
LRS_TEXT = re.compile(r"(\w+ ?:.*+\s*)*?text\s*:.*+(\s*\w+\s*:.*+)*\s*", re.IGNORECASE)
CAPTION = re.compile(r"^(transcript|transcription|sentence)\s*:", re.IGNORECASE)
NOT_ONLY_WORDS = {
    "times": re.compile(
        r"-->|^\W?\d+:\d\d(:\d\d)?([.,]\d+)?(\]|$)|^\d+\s+\d{4,}\s+\D|\d\.\d+\s+\d+\.\d",
        re.MULTILINE,
    ),
    "other fields": re.compile(
        r'\A\{\s*"|\bconf:\s*\d|^\w+:.*\n+\w+:', re.MULTILINE | re.IGNORECASE
    ),
}


class Label(NamedTuple):
    text: str
    speaker: str = ""


class Folder:
    """Every video is in `labels` or in `rejected`, and so is every transcript that has none.

    All are named by their paths from the root.
    """

    def __init__(self, root: Path, table: Path | None, columns: Mapping[str, str]):
        self.root, files = root, list_files(root)
        self.videos = [name for name in files if extension(name) in VIDEO_EXTENSIONS]
        if not self.videos:
            raise LrkitError(f"{root}: expected {EXPECTED}; found {contents(root)}")
        self.names = VideoNames(self.videos)
        self.labels: dict[str, Label] = {}
        self.rejected: dict[str, str] = {}
        self.splits: dict[str, str] = {}
        """What a table says."""
        self._read_text_files([name for name in files if extension(name) == "txt"])
        tables = [name for name in files if extension(name) in ("csv", "tsv")]
        self._read_tables([table] if table else [root / n for n in tables], columns, bool(table))
        for video in self.videos:
            if fault := self.rejected.get(video) or self._fault(video):
                self.reject(video, fault)

    def reject(self, video: str, reason: str) -> None:
        self.labels.pop(video, None)
        self.rejected[video] = reason

    def reject_empty_files_and_copies(self, held: Mapping[str, str]) -> None:
        """A copy could put one clip in two splits. `held` ones come first, and test clips stay."""
        filled, kept = [], {video for video in held if held[video] == "test"}
        for video in sorted(self.labels, key=lambda v: (v not in kept, v not in held, v)):
            path = self.root / video
            if os.access(path, os.R_OK) and path.is_file() and path.stat().st_size:
                filled.append(video)
            elif video not in kept:
                self.reject(video, "the file is empty, or cannot be opened")
        takes = defaultdict(list)
        for video in filled:
            takes[stem(video), self.labels[video].text].append(video)
        for first, *copies in [*takes.values(), *identical_files(self.root, filled)]:
            for copy in copies:
                if copy not in kept:
                    self.reject(copy, f"it is a copy of {first}")

    def _add(self, video: str, label: Label, source: str) -> None:
        label = label._replace(
            text=" ".join(unicodedata.normalize("NFC", visible(label.text)).split())
        )
        if (old := self.labels.get(video)) and old.text and not label.text:
            label = label._replace(text=old.text)
        if old and old.text and old.text != label.text:
            self.rejected[video] = f"{source} gives it a second, different transcript"
        self.labels[video] = label

    def _read_text_files(self, files: list[str]) -> None:
        owners = defaultdict(list)
        for video in self.videos:
            for name in video, stem(video):
                owners[folded(name)].append(video)
        for file in files:
            name, path = file[: -len(".txt")], self.root / file
            if not (videos := owners.get(folded(name))):
                if path.name.lower() not in NOT_TRANSCRIPTS:
                    self.rejected[file] = "no video beside it has its name"
                continue
            for video in [v for v in videos if name in (v, stem(v))] or videos:
                try:
                    self._add(video, Label(_read_transcript(path)), file)
                except LrkitError as error:
                    self.rejected[video] = str(error)

    def _read_tables(self, paths: list[Path], columns: Mapping[str, str], given: bool) -> None:
        """One may have the transcripts, and any the splits. Others are about something else."""
        lacking = any(v not in self.labels and v not in self.rejected for v in self.videos)
        texts, splits, faults = {}, {}, {}
        for path in paths:
            try:
                if given or lacking or "text" in columns:
                    texts[path] = Table(path, self.names, columns).rows()
            except OtherTable as error:
                faults[path] = str(error)
            with suppress(OtherTable):
                rows = texts.get(path) or Table(path, self.names, columns).rows(with_text=False)
                if any(row.split for row in rows):
                    splits[path] = rows
        if faults and not texts and (not self.labels or (given and (lacking or not splits))):
            raise LrkitError("\n".join(list(faults.values())[:MOST_FAULTS]))
        if len(texts) > 1:
            raise LrkitError(
                f"{self.root}: several tables have transcripts of its videos "
                f"({some(list(map(str, texts)))}); choose one with --table"
            )
        for path in (path for path in paths if path not in texts and path not in splits):
            log.warning("not using %s", faults.get(path, f"{path}, unless --table names it"))
        for path, rows in splits.items():
            _require_split_names(path, rows)
        for path, rows in (splits | texts).items():
            for row in rows:
                self._add_row(path, row, path in texts)

    def _add_row(self, path: Path, row: Row, with_text: bool) -> None:
        place, beside = f"{path.name}:{row.line}", os.path.relpath(path.parent, self.root)
        if not (videos := self.names.find(row.file, [row.speaker, beside])):
            self.rejected[place] = f"there is no video '{row.file}'"
        elif not is_one_take(videos):
            self.rejected[place] = f"'{row.file}' could be {some(videos)}; add its folder"
            if split_named(row.split) in ("dev", "test"):  # or they might be trained on
                raise LrkitError(f"{path}:{row.line}: {self.rejected[place]}")
        else:
            for video in videos:
                if with_text:
                    self._add(video, Label(row.text, row.speaker), place)
                split = split_named(row.split)
                if split and self.splits.setdefault(video, split) != split:
                    raise LrkitError(f"{path}:{row.line}: {video} is in {self.splits[video]} too")

    def _fault(self, video: str) -> str | None:
        if not (label := self.labels.get(video)):
            return "it has no transcript"
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in video):
            return "its name has a control character, or is not UTF-8; rename it"
        if not TextSettings().normalize(label.text):
            return "its transcript has no words"
        if reserved := RESERVED_WORDS.intersection(label.text.lower().split()):
            return f"its transcript has {some(sorted(reserved))}, which Kaldi reserves"
        return None


def _require_split_names(path: Path, rows: list[Row]) -> None:
    """Cells may be empty where only the held-out clips are marked."""
    marks_train = any(split_named(row.split) == "train" for row in rows)
    for row in rows:
        if not split_named(row.split) and (row.split or marks_train):
            raise LrkitError(
                f"{path}:{row.line}: expected the split train, dev or test, found '{row.split}'; "
                f"to ignore that column, give --split-column {NONE}"
            )


def _read_transcript(path: Path) -> str:
    """What a .txt says: all of it, or the `Text:` line of a file like LRS2's."""
    text = visible(read_text(path, MOST_TEXT_BYTES)).strip()
    if LRS_TEXT.fullmatch(TABLE_HEADER.split(text)[0]):
        text = " ".join(read_transcript(path, Counter())[0])
    for what, pattern in NOT_ONLY_WORDS.items():
        if pattern.search(text):
            raise LrkitError(f"{path}: it has {what}; leave only the words that are said")
    return CAPTION.sub("", text)
