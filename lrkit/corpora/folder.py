"""A user's own folder of videos and transcripts."""

import os
import posixpath
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, some
from lrkit.core.files import locked, read_lines, read_text, visible
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, stage_log
from lrkit.corpora import grid
from lrkit.corpora.folder_table import (
    NONE,
    VIDEO_EXTENSIONS,
    OtherTable,
    Row,
    Table,
    VideoNames,
    extension,
    folded,
    identical_files,
    is_one_take,
    list_files,
    split_named,
    stem,
)
from lrkit.corpora.layout import as_key, contents, find_list, rejection_rows, require_outside
from lrkit.corpora.lrs import TABLE_HEADER, read_transcript
from lrkit.corpora.writer import write_splits
from lrkit.data.directory import Utterance
from lrkit.data.splits import hold_out
from lrkit.data.validate import RESERVED_WORDS
from lrkit.text.normalize import TextSettings

ONLY_SPEAKER = "talker"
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
HELD_SHARE, MOST_HELD = 0.1, 2000


@in_bulk()
def prepare(
    source: Path,
    out: Path,
    *,
    table: Path | None = None,
    columns: Mapping[str, str] = {},
    test_list: Path | None = None,
    dev_list: Path | None = None,
    min_kept: float = 0.5,
    overwrite: bool = False,
) -> None:
    if not source.is_dir():
        raise LrkitError(f"{source}: no such folder; expected {EXPECTED}")
    require_outside(out, source)
    with locked(out), stage_log(out / "log" / "prep.log"):
        folder = Folder(source.resolve(), table, columns)
        places, assigned = _places_and_splits(folder.videos)
        assigned |= folder.splits
        beside = [source, source / _common_folder(folder.videos)]
        for split, given in ("dev", dev_list), ("test", test_list):
            if path := given or find_list(beside, f"{split}.list"):
                assigned = _with_list(assigned, split, path, folder)
        _require_enough(folder, min_kept)
        held = {video: split for video, split in assigned.items() if split != "train"}
        if video := min(held.keys() - folder.labels.keys(), default=None):
            raise LrkitError(
                f"{source / video}: {folder.rejected[video]}; "
                f"the {held[video]} set needs every transcript"
            )
        folder.reject_empty_files_and_copies(held)
        kept, rejected = len(folder.labels), len(folder.rejected)
        log.info("%s: read %d, kept %d, rejected %d", source, kept + rejected, kept, rejected)
        if kept < 3:
            raise LrkitError(
                f"{source}: train, dev and test need a clip each, and {kept} can be used"
                + _first_rejection(folder)
            )
        utterances, splits = _utterances(folder, places), split_videos(folder.labels, held)
        write_splits(
            out,
            {split: [utterances[video] for video in splits[split]] for split in splits},
            settings={"corpus": "folder", "source": str(folder.root), "read": kept + rejected},
            rejected=rejection_rows(folder.rejected),
            overwrite=overwrite,
        )


def _common_folder(paths: Iterable[str]) -> str:
    return posixpath.commonpath(list(map(posixpath.dirname, paths)))


def _below_common_folder(paths: Mapping[str, str]) -> dict[str, str]:
    shared = _common_folder(paths.values())
    return {video: path.removeprefix(f"{shared}/") for video, path in paths.items()}


def _places_and_splits(videos: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each path from where speakers' folders would be, and what folders such as `test` say."""
    places = _below_common_folder({video: video for video in videos})
    tops = {video: place.partition("/")[0].lower() for video, place in places.items()}
    named = {top: split for top in sorted(set(tops.values())) if (split := split_named(top))}
    splits = {video: named[top] for video, top in tops.items() if top in named}
    for top, split in named.items():  # Val may be a speaker
        log.info("taking the folder '%s' as %s data", top, split)
    return _below_common_folder(places | {v: places[v].partition("/")[2] for v in splits}), splits


def _with_list(assigned: dict[str, str], split: str, path: Path, folder: Folder) -> dict[str, str]:
    """The listed clips, and no others, are in `split`."""
    listed = read_held_list(path, split, assigned, folder.names, folder.root)
    log.info("%s names the %d %s clips", path, len(listed), split)
    for video in (v for v in assigned if assigned[v] == split and v not in listed):
        folder.reject(video, f"it is set aside for {split}, and {path.name} does not name it")
    return {video: old for video, old in assigned.items() if old != split} | listed


def _require_enough(folder: Folder, min_kept: float) -> None:
    if len(folder.labels) < max(min_kept * len(folder.videos), 1):
        raise LrkitError(
            f"{folder.root}: expected {EXPECTED}; found transcripts for {len(folder.labels)} of "
            f"{len(folder.videos)} videos{_first_rejection(folder)}. {_next_step(folder)}"
        )


def _next_step(folder: Folder) -> str:
    if folder.labels:
        return "To go on with those, lower --min-kept"
    if all(grid.STEM.fullmatch(stem(video)) for video in folder.videos):
        return (
            "These are named as GRID's clips, so this writes a folder with their transcripts: "
            f"bash egs/custom/label_grid.sh {shlex.quote(str(folder.root))} my_videos"
        )
    return (
        f"Write what is said in {stem(folder.videos[0])}.txt, and so on; see egs/custom/README.md"
    )


def _first_rejection(folder: Folder) -> str:
    return "".join(f" ({name}: {why})" for name, why in list(folder.rejected.items())[:1])


def _utterances(folder: Folder, places: Mapping[str, str]) -> dict[str, Utterance]:
    names, spellings = {}, dict[str, str]()
    for video, label in sorted(folder.labels.items()):
        top, slash, rest = stem(places[video]).partition("/")
        written = as_key(label.speaker or (top if slash else ONLY_SPEAKER))
        speaker = spellings.setdefault(folded(written), written)
        in_own_folder = slash and folded(as_key(top)) == folded(speaker)
        name = as_key(rest if in_own_folder else stem(places[video]))
        names[video] = speaker, f"{speaker}-{name}"
    uses, utterances = Counter(names.values()), {}
    for video, (speaker, name) in names.items():
        key = name if uses[speaker, name] == 1 else f"{name}-{fingerprint(video)[:8]}"
        path = str(folder.root / video)
        utterances[video] = Utterance(key, speaker, folder.labels[video].text, path, path)
    return utterances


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


def read_held_list(
    path: Path, split: str, assigned: Mapping[str, str], names: VideoNames, place: object
) -> dict[str, str]:
    """The videos of `place` that a list names, each with `split`."""
    listed = {}
    for number, line in read_lines(path):
        if not (videos := names.find(line) or names.find(line.strip("\"',;"))):
            if line.startswith("#"):
                continue
            raise LrkitError(f"{path}:{number}: {place} has no video '{line}'")
        if not is_one_take(videos):
            raise LrkitError(f"{path}:{number}: '{line}' could be {some(videos)}; add its folder")
        if split == "test" and assigned.get(videos[0]) == "dev":
            raise LrkitError(f"{path}:{number}: {videos[0]} is in the dev set too")
        listed[min(videos)] = split
    if not listed:
        raise LrkitError(f"{path}: expected one clip on each line, found an empty list")
    return listed


def split_videos(videos: Iterable[str], held: Mapping[str, str]) -> dict[str, list[str]]:
    """A set that the user did not choose is a tenth of the videos that are left."""
    splits: dict[str, list[str]] = {"train": [], "dev": [], "test": []}
    for video in sorted(videos):
        splits[held.get(video, "train")].append(video)
    rest, held_out = hold_out(splits["train"], HELD_SHARE, MOST_HELD, _by_name(splits["train"]))
    count = len(held_out)
    # From opposite ends, so that new videos move none from dev to test.
    if splits["test"]:
        rest = held_out + rest
    else:
        splits["test"] = held_out
    if not splits["dev"]:
        splits["dev"], rest = rest[-count:], rest[:-count]
    return splits | {"train": rest}


def _by_name(videos: Sequence[str]) -> Callable[[str], str]:
    """A hash of the file's name, so that sorting files into folders keeps their split.

    A repeated name is hashed with its folders: every speaker's `stop.mp4` must not be held out.
    """
    names = {video: folded(posixpath.basename(stem(video))) for video in videos}
    uses = Counter(names.values())
    return lambda v: fingerprint(names[v] if uses[names[v]] == 1 else v)
