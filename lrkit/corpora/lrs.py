"""What LRS2 and LRS3 share: their transcript files, and cutting long clips between words."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_text
from lrkit.corpora.builder import CorpusBuilder
from lrkit.corpora.layout import MAX_ANNOTATION_BYTES
from lrkit.data.directory import Segment, TimedWord, Utterance
from lrkit.data.tables import parse_time
from lrkit.media.video import FRAME_RATE, Video

LONG_PAUSE = 0.7
"""A clip is always cut at a pause of more seconds than this."""
MARGIN = 0.16
"""The most seconds of a pause that a segment keeps on either side."""
CLIP = re.compile(r"(?:\S*/)?([\w-]+/\w+)(?:\.mp4)?(?:[\s,;]+([a-z]+))?", re.IGNORECASE)
NOISE = re.compile(r"\{[^{}\s]*\}")
TEXT_LINE = re.compile(r"^[^\S\n]*text\s*:(.*)", re.IGNORECASE | re.MULTILINE)
TABLE_HEADER = re.compile(
    r"^[^\S\n]*word\s+start\s+end\s+asdscore[^\S\n]*$", re.IGNORECASE | re.MULTILINE
)


class Clip(NamedTuple):
    """A video with its transcript beside it, in the folder of a programme or talk."""

    folder: str
    part: str
    """Of the corpus. The parts use the same names for different clips."""
    stem: str
    """The path without its extension."""

    @classmethod
    def at(cls, root: Path, part: str, name: str) -> Clip:
        return cls(name.partition("/")[0], part, f"{root}/{part}/{name}")

    @property
    def id(self) -> str:
        return f"{self.folder}-{self.part}-{self.stem.rpartition('/')[2]}"

    @property
    def video(self) -> str:
        return f"{self.stem}.mp4"


def parse_list_line(line: str) -> tuple[str, str] | None:
    """
    >>> parse_list_line("6300000000000000002/00003 NF"), parse_list_line("trainval/aB3/50001.mp4")
    (('6300000000000000002/00003', 'NF'), ('aB3/50001', ''))
    """
    return (found[1], (found[2] or "").upper()) if (found := CLIP.fullmatch(line)) else None


def add_sentence(builder: CorpusBuilder, split: str, clip: Clip, subset: str = "") -> None:
    def read() -> list[Utterance]:
        words, _ = read_transcript(Path(f"{clip.stem}.txt"), builder.remarks)
        text, video = " ".join(words), clip.video
        return [Utterance(clip.id, clip.folder, text, video, video, subset=subset or None)]

    builder.add(split, clip.id, clip.video, read)


def add_passage(builder: CorpusBuilder, clip: Clip, max_seconds: float) -> None:
    """Add a pretrain clip as segments."""

    def read() -> list[Utterance]:
        words, times = read_transcript(Path(f"{clip.stem}.txt"), builder.remarks)
        if times:
            pieces = list(cut(times, max_seconds))
        else:
            builder.remarks["pretrain clips without usable word times"] += 1
            pieces = [(0.0, _whole_seconds(clip, max_seconds), ())]
        name, video, utterances = clip.id, clip.video, []
        for number, (start, end, timed) in enumerate(pieces, 1):
            text = " ".join(word.word for word in timed) if timed else " ".join(words)
            if 0 < round(end - start, 3) <= max_seconds:
                segment, piece = Segment(name, start, end), f"{name}-{number:03}"
                utterances.append(Utterance(piece, clip.folder, text, video, video, segment, timed))
            else:
                builder.rejected[f"{name}-{number:03}"] = f"'{text}' lasts {end - start:g} s"
        return utterances

    builder.add("pretrain", clip.id, clip.video, read)


def _whole_seconds(clip: Clip, max_seconds: float) -> float:
    try:
        return sum(1 for _ in Video(Path(clip.video), max_seconds=max_seconds)) / FRAME_RATE
    except LrkitError as error:
        raise LrkitError(f"it has no word times to cut at, and {error}") from None


def read_transcript(path: Path, remarks: Counter[str]) -> tuple[list[str], list[TimedWord]]:
    """The words, and their times if the file has a table that agrees with them."""
    content = read_text(path, MAX_ANNOTATION_BYTES)
    if not (line := TEXT_LINE.search(content)):
        first = content.strip().partition("\n")[0][:40]
        raise LrkitError(f"{path}: expected a line such as 'Text:  HELLO', found '{first}'")
    text, noises = NOISE.subn(" ", line[1])
    remarks["noise marks such as {LG} removed"] += noises
    words, header = text.split(), TABLE_HEADER.search(content, line.end())
    times = _read_times(content[header.end() :]) if header else []
    return words, times if [timed.word for timed in times] == words else []


def _read_times(table: str) -> list[TimedWord]:
    times = []
    try:
        for word, start, end, *_ in filter(None, map(str.split, table.split("\n"))):
            if word := NOISE.sub("", word) if "{" in word else word:
                times.append(
                    TimedWord(sys.intern(word), parse_time(start, ""), parse_time(end, ""))
                )
    except LrkitError, ValueError:
        return []
    times.sort(key=lambda word: word.start)
    return times if all(word.start <= word.end for word in times) else []


def cut(
    words: Sequence[TimedWord], max_seconds: float
) -> Iterator[tuple[float, float, tuple[TimedWord, ...]]]:
    """The start, end and words of each segment, with the words' times counted from its start.

    What is too long is cut at its longest pause, and of equal ones at the most central.
    """
    pauses = [round(after.start - before.end, 3) for before, after in pairwise(words)]
    margins = [min(pause / 2, MARGIN) for pause in pauses]
    # Nothing is known of the time after the last word, so no margin follows it.
    before, after = [min(words[0].start, MARGIN), *margins], [*margins, 0.0]
    pending = [(0, len(words) - 1)]
    while pending:
        first, last = pending.pop()
        start = round(words[first].start - before[first], 3)
        end = round(words[last].end + after[last], 3)
        longest = max(pauses[first:last], default=0)
        if first < last and (longest > LONG_PAUSE or round(end - start, 3) > max_seconds):
            gaps = (gap for gap in range(first, last) if pauses[gap] == longest)
            gap = min(gaps, key=lambda gap: abs(2 * words[gap].end - start - end))
            pending += [(gap + 1, last), (first, gap)]
        else:
            moved = (
                TimedWord(word, max(begins - start, 0), max(min(ends, end) - start, 0))
                for word, begins, ends in words[first : last + 1]
            )
            yield start, end, tuple(moved)
