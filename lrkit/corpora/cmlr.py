"""CMLR (Zhao, Xu and Song, 2019): Mandarin sentences from eleven news readers."""

import re
from functools import cache
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import locked, read_text
from lrkit.core.log import progress, stage_log
from lrkit.corpora.builder import CorpusBuilder
from lrkit.corpora.layout import (
    MAX_ANNOTATION_BYTES,
    contents,
    find_list,
    find_root,
    read_list,
    require_outside,
)
from lrkit.corpora.licensed import ArchiveList, list_folders
from lrkit.data.directory import Utterance

PUBLISHED = {"train": 71_448, "dev": 10_206, "test": 20_418}
LISTS = {"train": "train.csv", "dev": "val.csv", "test": "test.csv"}
EXAMPLE = "s5/20140312_section_2_010.40_012.96"
LINE = re.compile(r"s(\d{1,2})/(\d+)[_/](section_[\w.-]+?)(?:\.mp4)?", re.IGNORECASE)
WORD_TIMES = re.compile(r"\d\.\d+\s+\d+\.\d")

ARCHIVES = ArchiveList(
    "CMLR",
    "see its makers' terms at https://www.vipazoo.cn/CMLR.html",
    files="its video, audio and text archives, train.csv, val.csv and test.csv",
    layout="the folders video, audio and text, with train.csv, val.csv and test.csv",
    archives=r"(cmlr|video|audio|text)[^/]*(/[^/]+)?",
    lists=r"(train|val|test)\.csv",
    optional="audio",
    is_root=lambda root: (root / "text").is_dir() and any((root / "video").glob("s*/")),
)


def prepare(source: Path, out: Path, *, overwrite: bool = False) -> None:
    """Write `out`/train, dev and test."""
    root = find_root(source, ARCHIVES.is_root, ARCHIVES.layout)
    require_outside(out, root)
    _speaker_folder.cache_clear()
    with locked(out), stage_log(out / "log" / "prep.log"):
        folders = [*list_folders(ARCHIVES, source), root, root.parent]
        lists = {split: _read_list(folders, name) for split, name in LISTS.items()}
        builder = CorpusBuilder(ARCHIVES.name, root)
        with progress("reading CMLR", sum(map(len, lists.values()))) as advance:
            for split, clips in lists.items():
                for clip in clips:
                    _add(builder, split, *clip.split("/"))
                    advance(1)
        builder.write(out, PUBLISHED, overwrite=overwrite)


def _read_list(folders: list[Path], name: str) -> list[str]:
    if not (path := find_list(folders, name)):
        raise LrkitError(f"{folders[0]}: expected the list {name}; found {contents(folders[0])}")
    return sorted(read_list(path, parse_list_line, EXAMPLE))


def parse_list_line(line: str) -> tuple[str, str] | None:
    """A line is not a path, and its dots start no extension.

    >>> parse_list_line("s2/20160101_section_11_-00.01_002.35")[0]
    's2/20160101/section_11_-00.01_002.35'
    """
    found = LINE.fullmatch(line)
    return (f"s{int(found[1])}/{found[2]}/{found[3].lower()}", "") if found else None


def _add(builder: CorpusBuilder, split: str, reader: str, date: str, stem: str) -> None:
    def file(kind: str, extension: str) -> Path:
        return _speaker_folder(builder.root / kind, reader) / date / f"{stem}.{extension}"

    def read() -> list[Utterance]:
        # An early release kept the audio beside the video.
        audio = next(filter(Path.is_file, (file("audio", "wav"), file("video", "wav"))), None)
        builder.remarks["clips without a WAV file, whose video must hold the audio"] += not audio
        sentence = _read_sentence(file("text", "txt"))
        return [Utterance(name, speaker, sentence, video, str(audio or video))]

    speaker = f"s{int(reader[1:]):02}"  # s1 and s10 would break Kaldi's sort order
    name, video = f"{speaker}-{date}-{stem}", str(file("video", "mp4"))
    builder.add(split, name, video, read)


def _read_sentence(path: Path) -> str:
    """The first line. The form of the word times after it is not published."""
    line = read_text(path, MAX_ANNOTATION_BYTES).strip().partition("\n")[0]
    if not line or WORD_TIMES.search(line):
        raise LrkitError(f"{path}: expected a sentence on the first line, found '{line}'")
    return "".join(line.split())


@cache
def _speaker_folder(kind: Path, reader: str) -> Path:
    """Some copies have the speaker's folder twice."""
    doubled = kind / reader / reader
    return doubled if doubled.is_dir() else doubled.parent
