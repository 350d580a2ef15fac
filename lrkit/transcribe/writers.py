"""The output formats of `transcribe`. Each turns stretches into text as they come."""

import html
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unicodedata import combining, east_asian_width

from lrkit.decoding.word_times import SpokenWord
from lrkit.text.normalize import UNSPACED
from lrkit.transcribe.result import Stretch

LINE_COLUMNS = 42
SHORTEST, LONGEST = 1.0, 6.0
"""Seconds on the screen."""
SPACE_IN_UNSPACED = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
WORD_JOINER = "\u2060"
Format = Literal["txt", "json", "srt", "vtt", "ctm"]
Writer = Callable[[str, Iterable[Stretch]], Iterator[str]]
"""It is given the video's name too."""


def _txt(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    for number, stretch in enumerate(_trusted(stretches)):
        yield " " * bool(number) + stretch.text
    yield "\n"


def _txt_lines(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    return (f"{stretch.text}\n" for stretch in _trusted(stretches))


def _json_object(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    texts, no_face, seconds, separator = list[str](), [], 0.0, ""
    yield f'{{"video": {json.dumps(video)}, "utterances": ['
    for stretch in stretches:
        seconds = stretch.end
        if stretch.kind == "no_face":
            no_face.append({"start": stretch.start, "end": stretch.end})
        elif stretch.kind == "speech":
            yield f"{separator}\n {_json(_entry(stretch))}"
            separator = ","
            texts += [] if stretch.unsure else [stretch.text]
    rest = {"no_face": no_face, "seconds": seconds, "text": " ".join(texts)}
    yield f"\n], {_json(rest).removeprefix('{')}\n"


def _json_lines(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    return (f"{_json(_entry(stretch))}\n" for stretch in stretches if stretch.kind == "speech")


def _srt(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    for number, cue in enumerate((cue for stretch in stretches for cue in cues(stretch)), 1):
        yield f"{number}\n{_cue(cue, ',', plain_for_srt)}"


def _vtt(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for stretch in stretches:
        for cue in cues(stretch):
            yield _cue(cue, ".", lambda line: html.escape(line, quote=False))


def _ctm(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    name = recording_name(video)
    for stretch in _trusted(stretches):
        yield "".join(f"{word.ctm_line(name)}\n" for word in stretch.words)


WRITERS: dict[Format, Writer] = {
    "txt": _txt, "json": _json_object, "srt": _srt, "vtt": _vtt, "ctm": _ctm,
}  # fmt: skip
LIVE_WRITERS: dict[Format, Writer] = WRITERS | {"txt": _txt_lines, "json": _json_lines}


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cues(stretch: Stretch) -> list[Cue]:
    """They lie inside the stretch, and never overlap."""
    groups = list(_groups(stretch.trusted_words))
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


def recording_name(video: str | Path) -> str:
    """
    >>> recording_name("films/take 2.mp4")
    'take_2'
    """
    return "_".join(Path(video).stem.split()) or "video"


def _trusted(stretches: Iterable[Stretch]) -> Iterator[Stretch]:
    return (stretch for stretch in stretches if stretch.trusted_words)


def _entry(stretch: Stretch) -> dict[str, Any]:
    words = [word._replace(confidence=round(word.confidence, 3)) for word in stretch.words]
    span: dict[str, Any] = {"start": stretch.start, "end": stretch.end}
    span |= {"face": stretch.face, "track": stretch.track}
    span |= {"confidence": stretch.confidence, "unsure": stretch.unsure}
    return span | {"text": stretch.text, "words": [word._asdict() for word in words]}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _cue(cue: Cue, point: str, plain: Callable[[str], str]) -> str:
    def stamp(seconds: float) -> str:
        minutes, rest = divmod(round(1000 * seconds), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{point}{rest % 1000:03}"

    return "\n".join([f"{stamp(cue.start)} --> {stamp(cue.end)}", *map(plain, cue.lines), "\n"])
