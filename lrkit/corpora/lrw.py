"""LRW (Chung and Zisserman, 2016): 500 words from BBC television, in clips of 29 frames."""

import re
from contextlib import suppress
from functools import cache
from multiprocessing.pool import ThreadPool
from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError
from lrkit.core.files import locked
from lrkit.core.log import progress, stage_log
from lrkit.corpora.builder import CorpusBuilder
from lrkit.corpora.layout import contents, find_root, folders_in, names_in, require_outside
from lrkit.corpora.licensed import ArchiveList
from lrkit.data.directory import TimedWord, Utterance

FRAME, SECONDS = 256, 1.16
PUBLISHED = {"train": 488_766, "dev": 25_000, "test": 25_000}
FOLDERS = {"train": "train", "dev": "val", "test": "test"}
EXAMPLE = "ABOUT/train/ABOUT_00001.mp4"
DURATION = re.compile(rb"\bduration\s*:\s*(\d*\.?\d+)(?![\d,])", re.IGNORECASE)
READERS = 4

Listed = tuple[str, bool, float | None]
"""A clip's name, whether its video is there, and its word's duration."""


def _words_folder(root: Path) -> Path | None:
    if (root / "lipread_mp4").is_dir():
        return root / "lipread_mp4"
    clips = (next(word.glob(f"train/{word.name}_*"), None) for word in folders_in(root))
    return root if any(clips) else None


ARCHIVES = ArchiveList(
    "LRW",
    "sign the BBC's agreement at https://www.robots.ox.ac.uk/~vgg/data/lip_reading/lrw1.html",
    files="lrw-v1-partaa to lrw-v1-partag",
    layout=f"lipread_mp4/{EXAMPLE} and the like",
    archives=r"lrw[^/]*",
    is_root=_words_folder,
)


@in_bulk()
def prepare(source: Path, out: Path, *, overwrite: bool = False) -> None:
    """Write `out`/train, dev and test. A clip's transcript is its word, with the word's times."""
    root = find_root(source, ARCHIVES.is_root, ARCHIVES.layout)
    require_outside(out, root)
    root = _words_folder(root) or root
    with locked(out), stage_log(out / "log" / "prep.log"):
        builder = CorpusBuilder(ARCHIVES.name, root)
        places = [(split, word / FOLDERS[split]) for word in folders_in(root) for split in FOLDERS]
        # Half a million small files are a wait for the disk, unless several are asked for at once.
        with progress("reading LRW", len(places)) as advance, ThreadPool(READERS) as pool:
            listings = pool.imap(_read_folder, [folder for _, folder in places])
            for (split, folder), clips in zip(places, listings, strict=True):
                builder.remarks[f"words without {folder.name} clips"] += not clips
                _add_clips(builder, split, folder, clips)
                advance(1)
        if not builder.clips:
            raise LrkitError(f"{root}: expected clips such as {EXAMPLE}; found {contents(root)}")
        builder.write(out, PUBLISHED, frame=FRAME, overwrite=overwrite)


def _read_folder(folder: Path) -> list[Listed]:
    files, prefix = dict.fromkeys(names_in(folder) if folder.is_dir() else ()), f"{folder}/"
    stems = dict.fromkeys(name[:-4] for name in files if name.endswith((".mp4", ".txt")))
    return [(stem, f"{stem}.mp4" in files, _read_duration(f"{prefix}{stem}.txt")) for stem in stems]


def _read_duration(path: str) -> float | None:
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123 - for speed
        if found := DURATION.search(file.read(4096)):
            return float(found[1])
    return None


def _add_clips(builder: CorpusBuilder, split: str, folder: Path, clips: list[Listed]) -> None:
    word, prefix = folder.parent.name, f"{folder}/"
    for stem, has_video, duration in clips:
        # Numbering starts again in each split.
        name = "_".join(f"{word}-{split}-{stem.removeprefix(f'{word}_')}".split())
        video, times = f"{prefix}{stem}.mp4", _centred(word, duration) if duration else ()
        builder.remarks["clips without a readable Duration, so without boundaries"] += not times
        # Nothing says who speaks, and then Kaldi's rule is a speaker for each utterance.
        utterances = [Utterance(name, name, word, video, video, words=times)]
        builder.add(split, name, video, utterances.copy, has_video)


@cache
def _centred(word: str, duration: float) -> tuple[TimedWord]:
    """`duration` is the word's, not the clip's."""
    half = min(duration, SECONDS) / 2
    return (TimedWord(word, SECONDS / 2 - half, SECONDS / 2 + half),)
