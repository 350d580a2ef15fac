"""Dividing an utterance into subtitles that can be read, and writing their text as text."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from lrkit.inference.timing import SpokenWord
from lrkit.inference.transcription import Stretch
from lrkit.text.words import UNSPACED

LINE_COLUMNS = 42
SHORTEST, LONGEST = 1.0, 6.0
"""Seconds on the screen."""
SPACE_IN_UNSPACED = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
WORD_JOINER = "\u2060"


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cues(stretch: Stretch) -> list[Cue]:
    """They lie inside the stretch, and never overlap."""
    groups = list(_groups(stretch.words)) if stretch.words else []
    limits = [*(group[0].start for group in groups), stretch.end]
    return [
        Cue(start, min(max(group[-1].end, start + SHORTEST), limit), _lines(group))
        for group, (start, limit) in zip(groups, pairwise(limits), strict=True)
    ]


def plain_for_srt(text: str) -> str:
    r"""SRT has no escapes, so an invisible character breaks up what players would obey.

    They hide whatever is between braces, so those become their wide forms.

    >>> plain_for_srt(r"<i> --> {a}").replace(WORD_JOINER, "·")
    '<·i> --·> ｛a｝'
    """
    broken = re.sub(r"[<\\]|&(?=[\w#])|--(?=>)", rf"\g<0>{WORD_JOINER}", text)
    return broken.replace("{", "｛").replace("}", "｝")


def _groups(words: Sequence[SpokenWord]) -> Iterator[Sequence[SpokenWord]]:
    """Each takes an even share of what is left, so that no word is left over on its own."""
    while words:
        columns = _columns(_text(words))
        needed = max(columns / (2 * LINE_COLUMNS), (words[-1].end - words[0].start) / LONGEST, 1)
        count = math.ceil(len(words) / math.ceil(needed))
        while count > 1 and not _fits(words[:count]):
            count -= 1
        if count == len(words) - 1 > 1:
            count = math.ceil(len(words) / 2)
        yield words[:count]
        words = words[count:]


def _fits(words: Sequence[SpokenWord]) -> bool:
    brief = words[-1].end - words[0].start <= LONGEST
    return brief and max(map(_columns, _lines(words))) <= LINE_COLUMNS


def _lines(words: Sequence[SpokenWord]) -> list[str]:
    """One, or two that are as even as can be."""
    if len(words) == 1 or _columns(_text(words)) <= LINE_COLUMNS:
        return [_text(words)]
    breaks = ([_text(words[:n]), _text(words[n:])] for n in range(1, len(words)))
    return min(breaks, key=lambda lines: max(map(_columns, lines)))


def _text(words: Sequence[SpokenWord]) -> str:
    return SPACE_IN_UNSPACED.sub("", " ".join(word.word for word in words))


def _columns(text: str) -> int:
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
