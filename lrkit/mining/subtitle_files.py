"""Reading SRT and WebVTT files, down to the words that are meant to be spoken."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.transcribe.writers import Cue

MOST_BYTES = 50_000_000
TIME = r"(?:(\d{1,3}):)?(\d{1,3}):(\d\d?)(?:[.,](\d{1,6}))?"
TIMING = re.compile(rf"{TIME}\s*-->\s*{TIME}(?:\s.*)?")
BROKEN_TIMING = re.compile(r"[-\d:.,]+(?:\s+-+|-) ?>|\d+:\d+:\d+[.,:]\d+\s")
REMARK = re.compile(r"(NOTE|STYLE|REGION)\b", re.IGNORECASE)
MARKUP = re.compile(r"<rt>[^<]*|<[/\w][^<>]*>|\{[^{}]*\}")
INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
UNSPOKEN = re.compile(
    r"\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|(?<![\w*])\*[^*]+\*(?![\w*])|[♪♫][^♪♫]*[♪♫]?|(?m:^# .*)"
)
DASH = re.compile(r"^(?:[-–—]+|>>+)\s*")
NAME = re.compile(r"(\w[\w .']{0,24}):(?: |$)")
NEW_SPEAKER = "—"
"""Starts a cue's line where somebody else begins to speak."""


def read_cues(path: Path) -> list[Cue]:
    """In the order of time, without those that have nothing to say."""
    if not (written := sorted(_written_cues(path), key=lambda cue: cue.start)):
        raise LrkitError(f"{path}: no subtitles in it; expected SRT or WebVTT")
    cues, before = [], Cue(0, 0, [])
    for cue in written:
        cue = cue._replace(lines=spoken_lines(cue.lines))
        if lines := cue.lines[_rolls_on(before, cue) :]:
            cues.append(cue._replace(lines=lines))
        before = cue
    return cues


def _written_cues(path: Path) -> Iterator[Cue]:
    lines = dict(read_lines(path, MOST_BYTES))
    is_vtt = next(iter(lines.values()), "").upper().startswith("WEBVTT")
    cue, numbers, in_remark = None, list[int](), False
    for number, line in lines.items():
        if is_vtt and number - 1 not in lines:
            in_remark = bool(REMARK.match(line)) and not TIMING.fullmatch(_above(lines, number))
        if timing := TIMING.fullmatch(line):
            if numbers and _names_cue(lines, numbers[-1]):
                numbers.pop()
            if cue:
                yield cue._replace(lines=[lines[n] for n in numbers])
            elif numbers and not is_vtt:
                raise LrkitError(f"{path}:{numbers[0]}: this text has no times above it")
            start, end = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
            cue = Cue(start, max(start, end), [])  # the times only say where to look
            numbers, in_remark = [], False
        elif BROKEN_TIMING.match(line):
            raise LrkitError(
                f"{path}:{number}: expected times such as 00:01:02,500 --> 00:01:04,000"
            )
        elif not in_remark:
            numbers.append(number)
    if cue:
        yield cue._replace(lines=[lines[n] for n in numbers])


def _above(lines: dict[int, str], number: int) -> str:
    """The line above a blank one, which some programs put after the times."""
    return lines.get(number - 2, "")


def _names_cue(lines: dict[int, str], number: int) -> bool:
    """Whether the last line before some times is their number or name, and not text."""
    opens_block, touches_times = number - 1 not in lines, number + 1 in lines
    if lines[number].isdecimal():
        return opens_block or touches_times
    return opens_block and touches_times


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def spoken_lines(lines: list[str]) -> list[str]:
    r"""
    >>> spoken_lines(["<i>Tom &amp; I</i> [door", "slams]", "- ANN: (softly) Yes?"])
    ['Tom & I', '— Yes?']
    """
    text = re.sub(r"\\N|<br ?/?>", "\n", "\n".join(lines)).replace(r"\h", " ")
    text = INVISIBLE.sub("", html.unescape(MARKUP.sub("", text)))
    tidy = (" ".join(line.split()) for line in UNSPOKEN.sub(" ", text).split("\n"))
    return [line for line in map(_marking_speaker, tidy) if any(map(str.isalnum, line))]


def _marking_speaker(line: str) -> str:
    """A word that is wrongly taken for a name is only left out of its clip."""
    said = DASH.sub("", line)
    name = NAME.match(said)
    if name and (name[1].isupper() or (name[1].istitle() and name[1].count(" ") < 2)):
        said = said[name.end() :]
    return line if said == line else f"{NEW_SPEAKER} {said}"


def _rolls_on(before: Cue, cue: Cue) -> bool:
    """Whether its first line is only the last one again, as live and automatic captions have."""
    scrolls = max(len(before.lines), len(cue.lines)) > 1 or cue.end - cue.start < 0.1
    repeats = bool(cue.lines) and cue.lines[:1] == before.lines[-1:]
    return scrolls and repeats and cue.start < before.end + 0.1
