"""GRID (Cooke, Barker, Cunningham and Shao, 2006): its files, protocols and download."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal

from lrkit.core.archives import unpack_archive
from lrkit.core.download import download, fetch_json
from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, read_lines, write_lines
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log, progress, stage_log
from lrkit.corpora.layout import contents, require_outside
from lrkit.corpora.writer import write_splits
from lrkit.data.directory import TimedWord, Utterance
from lrkit.data.splits import by_id, hold_out
from lrkit.data.tables import parse_time

Protocol = Literal["overlapped", "unseen"]

TALKERS = tuple(number for number in range(1, 35) if number != 21)  # 21 has no video
UNSEEN_TALKERS = (1, 2, 20, 22)
OVERLAPPED_TEST_FRACTION = 0.255
ALIGN_UNITS_PER_SECOND = 25_000
DIGITS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# A clip's name has one character for each word.
SLOTS = (
    {word[0]: word for word in ("bin", "lay", "place", "set")},
    {word[0]: word for word in ("blue", "green", "red", "white")},
    {word[0]: word for word in ("at", "by", "in", "with")},
    {letter: letter for letter in "abcdefghijklmnopqrstuvxyz"},
    {"z": "zero"} | {str(number): word for number, word in enumerate(DIGITS, 1)},
    {word[0]: word for word in ("again", "now", "please", "soon")},
)
STEM = re.compile("".join(f"[{''.join(slot)}]" for slot in SLOTS))
TALKER_FOLDER = re.compile(r"s(\d{1,2})(?!\d)", re.IGNORECASE)
RECORD_URL = "https://zenodo.org/api/records/3625687"


def parse_talkers(text: str) -> list[int]:
    """
    >>> parse_talkers("1, s2 20-22")
    [1, 2, 20, 22]
    """
    if text.strip().lower() == "all":
        return list(TALKERS)
    talkers: set[int] = set()
    for part in text.lower().replace(",", " ").split() or [""]:
        match = re.fullmatch(r"s?(\d{1,2})(?:-s?(\d{1,2}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not (chosen := set(span) & set(TALKERS)):
            raise UsageError(f"'{part}' is no GRID talker with video: they are 1-20 and 22-34")
        talkers |= chosen
    return sorted(talkers)


def prepare(
    source: Path,
    out: Path,
    *,
    protocol: Protocol = "overlapped",
    talkers: Collection[int] | None = None,
    test_list: Path | None = None,
    dev_fraction: float = 0.05,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write `out`/train, dev and test. Without `talkers`, take all that `source` has."""
    if not source.is_dir():
        raise LrkitError(f"{source}: no such folder; `lrkit download grid` (stage 0) fetches GRID")
    require_outside(out, source)
    if test_list and protocol == "unseen":
        raise UsageError(
            "the unseen protocol has its own test set; drop --test-list (in a recipe: '')"
        )
    with locked(out), stage_log(out / "log" / "prep.log"):
        utterances, rejected = _read_corpus(source.resolve(), talkers)
        if test_list:
            tested = _read_test_list(test_list, utterances)
        elif protocol == "unseen":
            tested = _unseen_test_set(source, utterances)
        else:
            tested = {u.id for u in _split_talkers(utterances, OVERLAPPED_TEST_FRACTION, "test")[1]}
        train, dev = _split_talkers(
            [u for u in utterances if u.id not in tested], dev_fraction, seed
        )
        settings = {
            "corpus": "grid",
            "source": str(source.resolve()),
            "protocol": protocol,
            "test_list_sha256": file_digest(test_list) if test_list else None,
            "dev_fraction": dev_fraction,
            "seed": seed,
        }
        splits = {"train": train, "dev": dev, "test": [u for u in utterances if u.id in tested]}
        write_splits(out, splits, settings=settings, rejected=rejected, overwrite=overwrite)


def _split_talkers(
    utterances: list[Utterance], share: float, seed: object
) -> tuple[list[Utterance], list[Utterance]]:
    """(rest, held), with a share of each talker's utterances held, but never all."""
    by_talker, rest, held = defaultdict(list), [], []
    for utterance in sorted(utterances, key=by_id(seed)):
        by_talker[utterance.speaker].append(utterance)
    for own in by_talker.values():
        kept, taken = hold_out(own, share, len(own) - 1, by_id(seed))
        rest += kept
        held += taken
    return rest, held


def _unseen_test_set(source: Path, utterances: list[Utterance]) -> set[str]:
    present, wanted = {u.speaker for u in utterances}, set(map(_speaker_of, UNSEEN_TALKERS))
    if not present & wanted or not present - wanted:
        raise LrkitError(
            f"{source}: the unseen protocol tests on talkers 1, 2, 20 and 22 and trains on the "
            f"others, but the talkers are {some(sorted(present), 6)}"
        )
    if absent := sorted(wanted - present):
        log.warning("the unseen test set is incomplete without %s", some(absent))
    return {u.id for u in utterances if u.speaker in wanted}


def _read_test_list(path: Path, utterances: list[Utterance]) -> set[str]:
    """Lines are such as `s1/bbaf2n`, `s1/video/bbaf2n.mpg`, `s01-bbaf2n` or `bbaf2n`."""
    by_stem = defaultdict(list)
    for utterance in utterances:
        by_stem[utterance.id.partition("-")[2]].append(utterance.id)
    present = {utterance.speaker for utterance in utterances}
    tested, missing, of_others = set(), [], 0
    for number, line in read_lines(path):
        if line.startswith("#"):
            continue
        parts = re.findall(r"[a-z0-9]+", line.lower())
        stems = [part for part in parts if STEM.fullmatch(part)]
        if len(stems) != 1:
            raise LrkitError(f"{path}:{number}: expected one clip such as s1/bbaf2n, not '{line}'")
        named = [_speaker_of(int(m[1])) for part in parts if (m := TALKER_FOLDER.fullmatch(part))]
        if named and named[-1] not in present:
            of_others += 1
        elif found := [n for n in by_stem[stems[0]] if not named or n.startswith(named[-1])]:
            tested.update(found)
        else:
            missing.append(line)
    if missing:
        raise LrkitError(
            f"{path}: no video for {some(missing)}; the test set would be smaller than the list"
        )
    if not (tested or of_others):
        raise LrkitError(f"{path}: expected clips such as s1/bbaf2n, found an empty list")
    if of_others:
        log.warning("%s: %d clips are of talkers that are not being prepared", path, of_others)
    return tested


def _speaker_of(talker: int) -> str:
    return f"s{talker:02}"  # s1 and s10 would break Kaldi's sort order


def _read_corpus(
    source: Path, talkers: Collection[int] | None
) -> tuple[list[Utterance], dict[str, str]]:
    videos, alignments, rejected = _find_files(source)
    if not videos:
        found = contents(source)
        raise LrkitError(f"{source}: expected GRID clips such as s1/bbaf2n.mpg; found {found}")
    if missing := sorted(set(talkers or ()) - {talker for talker, _ in videos}):
        raise LrkitError(f"{source}: no video of talker {some([str(n) for n in missing])}")
    utterances, untimed = [], []
    misfiled: Counter[tuple[int, int]] = Counter()
    chosen = sorted(key for key in videos if not talkers or key[0] in talkers)
    with progress("reading GRID", len(chosen)) as advance:
        for talker, stem in chosen:
            name, video = f"{_speaker_of(talker)}-{stem}", str(videos[talker, stem])
            sentence = [slot[character] for slot, character in zip(SLOTS, stem, strict=True)]
            # Zenodo numbers many alignment folders wrongly, but no stem occurs twice in GRID.
            filed = alignments.get(stem, {})
            folder = talker if talker in filed else next(iter(filed), None)
            words = read_alignment(filed[folder], sentence) if filed else ()
            if not words:
                untimed.append(name)
            elif folder not in (talker, None):
                misfiled[talker, folder] += 1
            text = " ".join(sentence)
            utterances.append(Utterance(name, _speaker_of(talker), text, video, video, words=words))
            advance(1)
    for (talker, folder), count in misfiled.items():
        log.info("talker %d: %d alignments were in the folder s%d", talker, count, folder)
    if untimed:
        log.warning("no usable alignment, so no word times, for %s", some(untimed))
    return utterances, rejected


def _find_files(
    source: Path,
) -> tuple[dict[tuple[int, str], Path], dict[str, dict[int | None, Path]], dict[str, str]]:
    """Videos by (talker, stem), alignments by stem and folder number, and unusable videos."""
    videos: dict[tuple[int, str], Path] = {}
    alignments: dict[str, dict[int | None, Path]] = defaultdict(dict)
    rejected = {}
    for path, talker in _walk(source):
        stem, suffix = path.stem.lower(), path.suffix.lower()
        if suffix == ".align":
            alignments[stem][talker] = path
        elif suffix in (".mpg", ".mp4"):
            name = "_".join(path.relative_to(source).as_posix().split())
            if not STEM.fullmatch(stem):
                rejected[name] = "its name is not a GRID sentence"
            elif talker is None:
                rejected[name] = "it is in no talker's folder, such as s1"
            elif (first := videos.setdefault((talker, stem), path)) != path:
                rejected[name] = f"another copy of {first.relative_to(source)}"
    return videos, alignments, rejected


def _walk(source: Path) -> Iterator[tuple[Path, int | None]]:
    """Every file that is not junk, with the number of the innermost talker folder that holds it."""
    visited = set()
    for root, folders, names in os.walk(source, followlinks=True):
        if (real := os.path.realpath(root)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        parts = Path(root).relative_to(source.parent).parts
        numbers = [int(match[1]) for part in parts if (match := TALKER_FOLDER.match(part))]
        # In reverse, so that an original .mpg is met before a re-encoded .mp4.
        for name in sorted(names, key=str.lower, reverse=True):
            if not name.startswith("."):
                yield Path(root, name), numbers[-1] if numbers else None


def read_alignment(path: Path, sentence: list[str]) -> tuple[TimedWord, ...]:
    """The word times, or none, with a warning, if the file is damaged."""
    words = []
    try:
        for number, line in read_lines(path):
            if len(fields := line.lower().split()) != 3:
                raise LrkitError(f"{path}:{number}: expected a start, an end and a word")
            start, end = (parse_time(field, f"{path}:{number}") for field in fields[:2])
            if start % 1 or end % 1:
                raise LrkitError(f"{path}:{number}: expected whole numbers of 1/25,000 s")
            if fields[2] not in ("sil", "sp"):
                seconds = start / ALIGN_UNITS_PER_SECOND, max(start, end) / ALIGN_UNITS_PER_SECOND
                words.append(TimedWord(fields[2], *seconds))
        words.sort(key=lambda word: word.start)
        if [word.word for word in words] != sentence:
            raise LrkitError(f"{path}: its words are not '{' '.join(sentence)}'")
    except LrkitError as error:
        log.warning("%s", error)
        return ()
    return tuple(words)


def download_grid(out: Path, talkers: Iterable[int], record_url: str = RECORD_URL) -> None:
    """Unpack the alignments and the talkers' video in `out`. The audio is in the video."""
    archives = ["alignments.zip", *(f"s{talker}.zip" for talker in talkers)]
    with locked(out), stage_log(out / "log" / "download.log"):
        wanted = [name for name in archives if not _is_unpacked(out, name)]
        if not wanted:
            log.info("%s is up to date", out)
            return
        files = _list_files(record_url)
        if absent := [name for name in wanted if name not in files]:
            raise LrkitError(f"{record_url}: the record has no {some(absent)}")
        log.info("GRID is by Cooke, Barker, Cunningham and Shao (2006), under CC BY 4.0")
        for name in wanted:
            url, checksum = files[name]
            download(url, out / name, checksum)
            _unpack(out / name)
            log.info("%s: verified and unpacked", name)


def _list_files(record_url: str) -> dict[str, tuple[str, str]]:
    try:
        files = fetch_json(record_url)["files"]
        return {file["key"]: (file["links"]["self"], file["checksum"]) for file in files}
    except KeyError, TypeError:
        raise LrkitError(f"{record_url}: not a Zenodo record") from None


def _manifest(out: Path, archive: str) -> Path:
    return out / ".unpacked" / archive


def _is_unpacked(out: Path, archive: str) -> bool:
    manifest = _manifest(out, archive)
    return manifest.exists() and all((out / name).exists() for _, name in read_lines(manifest))


def _unpack(archive: Path) -> None:
    out = archive.parent
    _manifest(out, archive.name).unlink(missing_ok=True)
    write_lines(_manifest(out, archive.name), unpack_archive([archive], out))
    archive.unlink()
