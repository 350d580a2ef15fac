"""LRW (Chung and Zisserman, 2016): 500 words from BBC television, in clips of 29 frames."""

import re
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import locked, read_text
from lrkit.core.log import progress, stage_log
from lrkit.corpora.archives import Shipment
from lrkit.corpora.gathering import Gathering
from lrkit.corpora.layout import contents, find_root, folders_in, names_in, require_outside
from lrkit.data.directory import TimedWord, Utterance

FRAME, SECONDS = 256, 1.16
PUBLISHED = {"train": 488_766, "dev": 25_000, "test": 25_000}
FOLDERS = {"train": "train", "dev": "val", "test": "test"}
EXAMPLE = "ABOUT/train/ABOUT_00001.mp4"
DURATION = re.compile(r"^\s*duration\s*:\s*(\d*\.?\d+)(?![\d,])", re.IGNORECASE | re.MULTILINE)


def _words_folder(root: Path) -> Path | None:
    if (root / "lipread_mp4").is_dir():
        return root / "lipread_mp4"
    clips = (next(word.glob(f"train/{word.name}_*"), None) for word in folders_in(root))
    return root if any(clips) else None


SHIPMENT = Shipment(
    "LRW",
    "sign the BBC's agreement at https://www.robots.ox.ac.uk/~vgg/data/lip_reading/lrw1.html",
    files="lrw-v1-partaa to lrw-v1-partag",
    layout=f"lipread_mp4/{EXAMPLE} and the like",
    archives=r"lrw[^/]*",
    is_root=_words_folder,
)


def prepare(source: Path, out: Path) -> None:
    """Write `out`/train, dev and test. A clip's transcript is its word, with the word's times."""
    root = find_root(source, SHIPMENT.is_root, SHIPMENT.layout)
    require_outside(out, root)
    root = _words_folder(root) or root
    with locked(out), stage_log(out / "log" / "prep.log"):
        gathering, words = Gathering(SHIPMENT.name, root), folders_in(root)
        with progress("reading LRW", len(words)) as advance:
            for word in words:
                for split, folder in FOLDERS.items():
                    _add_clips(gathering, split, word / folder)
                advance(1)
        if not gathering.clips:
            raise LrkitError(f"{root}: expected clips such as {EXAMPLE}; found {contents(root)}")
        gathering.write(out, PUBLISHED, frame=FRAME)


def _add_clips(gathering: Gathering, split: str, folder: Path) -> None:
    if not folder.is_dir():
        gathering.remarks[f"words without a {folder.name} folder"] += 1
        return
    word, files = folder.parent.name, names_in(folder)
    for stem in dict.fromkeys(name[:-4] for name in files if name.endswith((".mp4", ".txt"))):
        # Numbering starts again in each split.
        name = "_".join(f"{word}-{split}-{stem.removeprefix(f'{word}_')}".split())
        video = f"{folder}/{stem}.mp4"
        gathering.add(split, name, video, partial(_read, name, word, video, gathering.remarks))


def _read(name: str, word: str, video: str, remarks: Counter[str]) -> list[Utterance]:
    times: tuple[TimedWord, ...] = ()
    with suppress(LrkitError):
        if found := DURATION.search(read_text(Path(f"{video[:-4]}.txt"))):
            times = _centred(word, found[1])
    remarks["clips without a readable Duration, and so without word times"] += not times
    # Nothing says who speaks, and then Kaldi's rule is a speaker for each utterance.
    return [Utterance(name, name, word, video, video, words=times)]


@cache
def _centred(word: str, duration: str) -> tuple[TimedWord]:
    """`duration` is the word's, not the clip's."""
    half = min(float(duration), SECONDS) / 2
    return (TimedWord(word, SECONDS / 2 - half, SECONDS / 2 + half),)
