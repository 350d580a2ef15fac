"""A CSV or TSV table of transcripts. The videos that it names show how it is laid out."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_text
from lrkit.core.log import log
from lrkit.corpora.folder_files import VIDEO_EXTENSIONS, VideoNames, extension

SEPARATORS = "\t;,|"
HEADINGS = {
    "file": ("file", "filename", "path", "filepath", "video", "videofile", "clip", "name", "id"),
    "text": ("transcript", "transcription", "text", "sentence", "phrase", "utterance", "label"),
    "speaker": ("speaker", "speakerid", "speakername", "talker", "spk", "person", "clientid"),
    "split": ("split", "set", "partition"),
    "start": ("start", "starttime", "begin"),
}
"""What a column can be called, the likeliest first."""
ADVICE = "give it a first row that names the columns, such as file, text and speaker"
NUMBER = re.compile(r"[-+]?\d[\d.,:/-]*")
SAMPLED_ROWS = 1000

Line = tuple[int, list[str]]


class Row(NamedTuple):
    line: int
    file: str
    text: str
    speaker: str = ""
    split: str = ""


class Table:
    def __init__(self, path: Path, videos: VideoNames):
        self.path, self._videos, self._content = path, videos, read_text(path)
        # Tools that write TSV often do not quote, so that a lone " would swallow the next rows.
        dialects = product(SEPARATORS, (csv.QUOTE_MINIMAL, csv.QUOTE_NONE))
        named = {dialect: self._most_named(*dialect) for dialect in dialects}
        self._dialect = max(named, key=named.__getitem__)
        self._named = named[self._dialect]
        if not self._named:
            raise LrkitError(
                f"{path}: expected a column of videos, such as {videos.example}, "
                "and one of transcripts"
            )

    def rows(self) -> list[Row]:
        try:
            lines = list(self._lines(*self._dialect))
        except csv.Error as error:
            raise LrkitError(f"{self.path}: {error}; is a quotation mark not closed?") from None
        header, lines = self._without_header(lines)
        columns = _headed_columns(header)
        if "start" in columns:
            raise LrkitError(
                f"{self.path}: it has start times, and each row must be a whole video; "
                "cut the videos, or write a data directory with `segments`"
            )
        sample = [cells for _, cells in lines[:SAMPLED_ROWS]]
        columns["file"] = self._file_column(sample, columns)
        # Unquoted commas make some rows longer, and missing cells a few shorter.
        width = len(header) or max(sorted(map(len, sample))[len(sample) // 4], 2)
        if "text" not in columns:
            columns |= self._unheaded_columns(sample, columns, width, bool(header))
        roles = [role for role in Row._fields if role in columns]
        layout = ", ".join(f"the {role} in column {columns[role] + 1}" for role in roles)
        log.info("%s: %d rows, with %s", self.path, len(lines), layout)
        rows = []
        for number, cells in lines:
            if any(map(self._swallows_rows, cells)):
                raise LrkitError(f"{self.path}:{number}: a quotation mark above is not closed")
            cells = self._fitted(number, cells, width, columns["text"])
            rows.append(Row(number, **{role: _cell(cells, columns[role]) for role in roles}))
        return rows

    def _lines(self, separator: str, quoting: int) -> Iterator[Line]:
        text = io.StringIO(self._content)
        reader = csv.reader(text, delimiter=separator, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped

    def _most_named(self, separator: str, quoting: int) -> int:
        try:
            lines = list(islice(self._lines(separator, quoting), SAMPLED_ROWS))
        except csv.Error:
            return 0
        return sum(len(cells) > 1 and any(map(self._videos.names_one, cells)) for _, cells in lines)

    def _without_header(self, lines: list[Line]) -> tuple[list[str], list[Line]]:
        """A title or Excel's `sep=;` may stand above the header, which may be in any language."""
        for place, (_, cells) in enumerate(lines):
            if len(_headed_columns(cells)) > 1:
                return cells, lines[place + 1 :]
            if any(self._videos.names_one(c) or extension(c) in VIDEO_EXTENSIONS for c in cells):
                break
        above = [line for line in lines[:place] if sum(map(bool, line[1])) > 1]
        if not above:
            return [], lines[place:]
        # Rows whose videos are missing may follow it.
        number, header = next((line for line in above if _headed_columns(line[1])), above[0])
        log.info("%s: taking line %d as the header", self.path, number)
        return header, [line for line in lines if line[0] > number]

    def _file_column(self, sample: Sequence[list[str]], headed: dict[str, int]) -> int:
        """Row numbers or one-word transcripts may happen to name videos too."""
        others = {headed[role] for role in headed if role != "file"}

        def evidence(column: int) -> tuple[bool, bool, bool, int]:
            names = [c for cells in sample if self._videos.names_one(c := _cell(cells, column))]
            extended = any(extension(name) in VIDEO_EXTENSIONS for name in names)
            most = 2 * len(names) > self._named
            return bool(names), extended, most and column == headed.get("file"), len(names)

        free = [n for n in range(max(map(len, sample), default=0)) if n not in others]
        best = max(free, key=evidence, default=None)
        if best is None or not evidence(best)[0]:
            raise LrkitError(f"{self.path}: no column names the videos; {ADVICE}")
        for rival in (column for column in free if evidence(column) == evidence(best)):
            if any(_cell(cells, rival) != _cell(cells, best) for cells in sample):
                raise LrkitError(
                    f"{self.path}: columns {best + 1} and {rival + 1} both name videos; {ADVICE}"
                )
        return best

    def _unheaded_columns(
        self, sample: Sequence[list[str]], known: dict[str, int], width: int, has_header: bool
    ) -> dict[str, int]:
        """The text, and perhaps a speaker: a few short names beside longer sentences."""
        values = {
            column: found
            for column in range(width)
            if column not in known.values()
            and (found := [cell for cells in sample if (cell := _cell(cells, column))])
        }
        worded = [n for n in values if not all(map(NUMBER.fullmatch, values[n]))]
        if not worded and not has_header:
            worded = [n for n in values if all(map(str.isdecimal, values[n]))]
        if len(worded) == 1:
            return {"text": worded[0]}
        if len(worded) == 2 and "speaker" not in known:
            speaker, text = sorted(worded, key=lambda column: len("".join(values[column])))
            names, sentences = set(values[speaker]), set(values[text])
            filled = len(values[speaker]) == len(values[text]) == len(sample)
            if filled and 2 * len(names) <= len(sentences):
                return {"text": text, "speaker": speaker} if len(names) > 1 else {"text": text}
        raise LrkitError(f"{self.path}: cannot tell which column has the transcripts; {ADVICE}")

    def _swallows_rows(self, cell: str) -> bool:
        later = (line.split(self._dialect[0]) for line in cell.split("\n")[1:])
        return any(len(cells) > 1 and any(map(self._videos.names_one, cells)) for cells in later)

    def _fitted(self, number: int, cells: list[str], width: int, text: int) -> list[str]:
        """In a typed table, a last column's commas are often not quoted."""
        if not any(cells[width:]):
            return cells
        separator = self._dialect[0]
        if text != width - 1:
            raise LrkitError(
                f"{self.path}:{number}: expected {width} cells, found {len(cells)}; "
                f"put quotation marks round a text that has {separator!r} in it"
            )
        return [*cells[:text], f"{separator} ".join(filter(None, cells[text:]))]


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _headed_columns(header: Sequence[str]) -> dict[str, int]:
    titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return {
        role: titles.index(found[0])
        for role, names in HEADINGS.items()
        if (found := [name for name in names if name in titles])
    }
