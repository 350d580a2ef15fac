"""Finding GRID's clips and word times, as Sheffield or Zenodo packs them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_lines
from lrkit.core.log import log, progress
from lrkit.corpora.layout import contents
from lrkit.data.directory import TimedWord, Utterance
from lrkit.data.tables import parse_time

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


def speaker_of(talker: int) -> str:
    return f"s{talker:02}"  # s1 and s10 would break Kaldi's sort order


def read_corpus(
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
            name, video = f"{speaker_of(talker)}-{stem}", str(videos[talker, stem])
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
            utterances.append(Utterance(name, speaker_of(talker), text, video, video, words=words))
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
