"""The output formats of `transcribe`. Each turns stretches into text as they come."""

import html
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from lrkit.inference.subtitles import Cue, cues, plain_for_srt
from lrkit.inference.transcription import Stretch

Format = Literal["txt", "json", "srt", "vtt", "ctm"]
Writer = Callable[[str, Iterable[Stretch]], Iterator[str]]
"""It is given the video's name too."""


def txt(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    for number, stretch in enumerate(_utterances(stretches)):
        yield " " * bool(number) + stretch.text
    yield "\n"


def txt_lines(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    return (f"{stretch.text}\n" for stretch in _utterances(stretches))


def json_object(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    texts, no_face, seconds = list[str](), [], 0.0
    yield f'{{"video": {json.dumps(video)}, "utterances": ['
    for stretch in stretches:
        seconds = stretch.end
        if stretch.kind == "no_face":
            no_face.append({"start": stretch.start, "end": stretch.end})
        elif stretch.kind == "speech":
            yield "," * bool(texts) + "\n " + _json(_entry(stretch))
            texts.append(stretch.text)
    rest = {"no_face": no_face, "seconds": seconds, "text": " ".join(texts)}
    yield f"\n], {_json(rest).removeprefix('{')}\n"


def json_lines(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    return (f"{_json(_entry(stretch))}\n" for stretch in _utterances(stretches))


def srt(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    for number, cue in enumerate((cue for stretch in stretches for cue in cues(stretch)), 1):
        yield f"{number}\n{_cue(cue, ',', plain_for_srt)}"


def vtt(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for stretch in stretches:
        for cue in cues(stretch):
            yield _cue(cue, ".", lambda line: html.escape(line, quote=False))


def ctm(video: str, stretches: Iterable[Stretch]) -> Iterator[str]:
    name = recording_name(video)
    for stretch in _utterances(stretches):
        yield "".join(f"{word.ctm_line(name)}\n" for word in stretch.words)


WRITERS: dict[Format, Writer] = {
    "txt": txt, "json": json_object, "srt": srt, "vtt": vtt, "ctm": ctm,
}  # fmt: skip
LIVE_WRITERS: dict[Format, Writer] = WRITERS | {"txt": txt_lines, "json": json_lines}


def recording_name(video: str | Path) -> str:
    """
    >>> recording_name("films/take 2.mp4")
    'take_2'
    """
    return "_".join(Path(video).stem.split()) or "video"


def _utterances(stretches: Iterable[Stretch]) -> Iterator[Stretch]:
    return (stretch for stretch in stretches if stretch.kind == "speech")


def _entry(stretch: Stretch) -> dict[str, Any]:
    words = [word._replace(confidence=round(word.confidence, 3)) for word in stretch.words]
    span: dict[str, Any] = {"start": stretch.start, "end": stretch.end}
    span |= {"face": stretch.face, "track": stretch.track}
    return span | {"text": stretch.text, "words": [word._asdict() for word in words]}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _cue(cue: Cue, point: str, plain: Callable[[str], str]) -> str:
    def stamp(seconds: float) -> str:
        minutes, rest = divmod(round(1000 * seconds), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{point}{rest % 1000:03}"

    return "\n".join([f"{stamp(cue.start)} --> {stamp(cue.end)}", *map(plain, cue.lines), "\n"])
