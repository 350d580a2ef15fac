"""Pairing a folder's videos with their transcripts, with a reason for all that is left over."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_text
from lrkit.core.log import log
from lrkit.corpora.folder_files import (
    VIDEO_EXTENSIONS,
    VideoNames,
    extension,
    folded,
    identical_files,
    is_one_take,
    list_files,
    stem,
)
from lrkit.corpora.folder_table import Row, Table
from lrkit.corpora.layout import contents
from lrkit.data.validate import RESERVED_WORDS
from lrkit.text.normalize import TextSettings

EXPECTED = "videos, each with a .txt of the same name or a row in one CSV or TSV table"
NOT_TRANSCRIPTS = {"readme.txt", "license.txt", "licence.txt"}
MOST_TEXT_BYTES, MOST_FAULTS = 100_000, 3


class Label(NamedTuple):
    text: str
    speaker: str = ""
    split: str = ""


class Folder:
    """Every video is in `labels` or in `rejected`, and so is every transcript that has none.

    All are named by their paths from the root.
    """

    def __init__(self, root: Path, table: Path | None):
        self.root, files = root, list_files(root)
        self.videos = [name for name in files if extension(name) in VIDEO_EXTENSIONS]
        if not self.videos:
            raise LrkitError(f"{root}: expected {EXPECTED}; found {contents(root)}")
        self.names = VideoNames(self.videos)
        self.labels: dict[str, Label] = {}
        self.rejected: dict[str, str] = {}
        self._read_text_files([name for name in files if extension(name) == "txt"])
        tables = [name for name in files if extension(name) in ("csv", "tsv")]
        if table or any(v not in self.labels and v not in self.rejected for v in self.videos):
            self._read_table(table, tables)
        elif tables:
            log.info("every video has a .txt, so only --table would read %s", some(tables))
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
        label = label._replace(text=" ".join(unicodedata.normalize("NFC", label.text).split()))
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
                    self._add(video, Label(read_text(path, MOST_TEXT_BYTES)), file)
                except LrkitError as error:
                    self.rejected[video] = str(error)

    def _read_table(self, given: Path | None, files: list[str]) -> None:
        paths = [given] if given else [self.root / file for file in files]
        tables = self._tables_of_transcripts(paths, needed=bool(given) or not self.labels)
        if len(tables) > 1:
            raise LrkitError(
                f"{self.root}: several tables have transcripts of its videos "
                f"({some(list(map(str, tables)))}); choose one with --table"
            )
        for path, rows in tables.items():
            beside = os.path.relpath(path.parent, self.root)
            for row in rows:
                place = f"{path.name}:{row.line}"
                if not (videos := self.names.find(row.file, [row.speaker, beside])):
                    self.rejected[place] = f"there is no video '{row.file}'"
                elif not is_one_take(videos):
                    self.rejected[place] = f"'{row.file}' could be {some(videos)}; add its folder"
                else:
                    for video in videos:
                        self._add(video, Label(row.text, row.speaker, row.split), place)

    def _tables_of_transcripts(self, paths: list[Path], needed: bool) -> dict[Path, list[Row]]:
        """A folder may have tables of other things too."""
        tables, faults = {}, []
        for path in paths:
            try:
                tables[path] = Table(path, self.names).rows()
            except LrkitError as error:
                faults.append(str(error))
        if needed and faults and not tables:
            raise LrkitError("\n".join(faults[:MOST_FAULTS]))
        for fault in faults:
            log.info("not using %s", fault)
        return tables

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
