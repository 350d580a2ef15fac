"""Transcript files: Kaldi text, sclite's trn, stm and ctm, and telling them apart."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_lines, visible
from lrkit.core.log import log
from lrkit.data.tables import RepeatedKey, is_word, parse_time, read_rows, read_table
from lrkit.scoring.alternatives import (
    SIGNS,
    Choice,
    Item,
    Markup,
    Skippable,
    Transcript,
    parse,
    parse_word,
    simplest,
)

Format = Literal["text", "trn", "stm", "ctm"]
type Row = tuple[int, str, str]

SAMPLED_ROWS = 1000
NAME_IT = "name a trn, stm or ctm file by its format, or give --ref-format and --hyp-format"
HEADER = re.compile(
    r"(utt|utterance|file|clip|video|audio|segment|sample)? ?(id|name|path|key)? "
    r"(text|transcript(ion)?|sentence|words|label|ref(erence)?|hyp(othesis)?|pred(iction)?)s?",
    re.IGNORECASE,
)
IN_CSV = re.compile(r'[,;|]|^"')
IGNORED = "ignore_time_segment_in_scoring", "ignoretimesegmentinscoring"
ALT_BEGIN, ALT, ALT_END = "<ALT_BEGIN>", "<ALT>", "<ALT_END>"

Channel = tuple[str, str]
"""A recording, and one of its channels."""


@dataclass(frozen=True)
class Reading:
    """How to read the files. Without a format, each file's name gives it."""

    reference: Format | None = None
    hypotheses: Format | None = None
    markup: Markup = "all"


BY_NAME = Reading()


def format_of(path: Path) -> Format:
    """
    >>> [format_of(Path(name)) for name in ("ref.wrd.trn", "ctm", "stm.filt", "hyp.txt")]
    ['trn', 'ctm', 'stm', 'text']
    """
    parts = reversed(path.name.lower().split("."))
    return next((known for part in parts for known in get_args(Format) if part == known), "text")


def read_untimed(
    path: Path, given: Format | None, markup: Markup, ids: Container[str] = ()
) -> Mapping[str, Transcript]:
    """Unless its format is `given`, Kaldi text must look like it, or have the known `ids`."""
    if (given or format_of(path)) == "trn":
        return read_trn(path, markup)
    rows = list(islice(read_rows(path), SAMPLED_ROWS))
    header = rows.pop(0) if rows and _is_header(rows[0], ids) else None
    if rows and not given and (cause := _other_layout(rows, ids)):
        raise LrkitError(
            f"{path}: {cause}. Each line must be an id, a space or tab, and the words; "
            "if that is so, say it with --ref-format text and --hyp-format text"
        )
    try:
        table = read_table(path)
    except RepeatedKey as error:
        raise LrkitError(
            f"{error}; each line must start with its own id, or else {NAME_IT}"
        ) from None
    if header:
        log.info("%s: taking line %d as a header", path, header[0])
        del table[header[1]]
    return table


def _is_header(row: Row, ids: Container[str]) -> bool:
    _, key, text = row
    return (
        key not in ids
        and not IN_CSV.search(key)
        and bool(HEADER.fullmatch(re.sub(r"[\W_]+", " ", f"{key} {text}").strip()))
    )


def _other_layout(rows: list[Row], ids: Container[str]) -> str | None:
    """Why the rows seem to be something else, which would be scored as if it were words."""

    def most(test: Callable[[str, str], object]) -> bool:
        return 2 * sum(bool(test(key, text)) for _, key, text in rows) > len(rows)

    (number, key, _), rest = rows[0], rows[1:]
    if all(key not in ids and text.endswith(")") for _, key, text in rows):
        return f"it looks like trn; {NAME_IT}"
    if most(
        lambda key, text: (key not in ids and IN_CSV.search(key)) or text.startswith((*",;|",))
    ):
        return "it looks like CSV, with commas or the like between columns"
    if most(lambda _, text: re.fullmatch(r'"[^"]*"', text)) and len(rows) > 1:
        return "its transcripts are in quotation marks, as in CSV"
    if most(lambda _, text: re.fullmatch(r"[^\t]+(\t[^\t]+){1,9}", text)) and (
        len({text.count("\t") for _, _, text in rows if text}) == 1
        and any(" " in text for _, _, text in rows)
    ):
        return "it has more than two columns"
    if most(lambda key, _: key not in ids and is_word(key)) and any(
        len(key) > 1 for _, key, _ in rows
    ):
        return f"its lines seem to have no ids, as they start with words such as '{key}'"
    numbered = rest and all(re.search(r"\d", other) for _, other, _ in rest)
    if numbered and key not in ids and (is_word(key) or key.startswith("#")):
        return f"line {number} seems to be a header or title; delete it"
    return None


def read_timed(
    path: Path, markup: Markup, segments: list[Segment] | None
) -> tuple[Mapping[str, Transcript], Mapping[str, list[tuple[str, float]]] | None]:
    channels = read_ctm(path, markup, fold_case=segments is not None)
    try:
        if segments is None:
            utterances = _words_by_recording(channels)
        else:
            utterances = _words_by_segment(segments, channels)
    except LrkitError as error:
        raise LrkitError(f"{path}: {error}") from None
    hyp = {name: simplest([word.item for word in words]) for name, words in utterances.items()}
    return hyp, _rated_words(path, utterances)


def records(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a trn, stm or ctm file, without its comments."""
    lines = ((number, visible(line).strip()) for number, line in read_lines(path))
    return (record for record in lines if record[1] and not record[1].startswith(";;"))


def _parse_at(path: Path, number: int, text: str, markup: Markup) -> Transcript:
    try:
        return parse(text, markup)
    except LrkitError as error:
        raise LrkitError(f"{path}:{number}: {error}") from None


def read_trn(path: Path, markup: Markup) -> dict[str, Transcript]:
    transcripts: dict[str, Transcript] = {}
    for number, line in records(path):
        text, bracket, rest = line.rpartition("(")
        if not (bracket and rest.endswith(")") and (name := rest[:-1].strip())):
            raise LrkitError(
                f"{path}:{number}: a trn line ends with its id, as in `set red (s1-a)`"
            )
        transcript = _parse_at(path, number, text, markup) if SIGNS.search(text) else text.strip()
        if transcripts.setdefault(name, transcript) != transcript:
            raise LrkitError(f"{path}:{number}: {name} occurs twice, with different words")
    return transcripts


class Segment(NamedTuple):
    channel: Channel
    start: float
    end: float
    speaker: str
    labels: list[str]
    transcript: Transcript | None
    """None where the time is not scored."""
    id: str = ""


class TimedWord(NamedTuple):
    start: float
    middle: float
    item: Item
    confidence: float | None


def read_stm(path: Path, markup: Markup) -> list[Segment]:
    """In order of recording, channel and time, with sclite's ids and lower-case names."""
    segments = []
    for number, line in records(path):
        where, fields = f"{path}:{number}", line.lower().split()
        if len(fields) < 5:
            raise LrkitError(f"{where}: an stm line is `recording channel speaker begin end words`")
        recording, channel, speaker, *times = fields[:5]
        start, end = (parse_time(time, where) for time in times)
        if end < start:
            raise LrkitError(f"{where}: the segment ends at {end}, before it begins at {start}")
        words, labels = fields[5:], []
        if words and words[0].startswith("<"):
            if not words[0].endswith(">"):
                raise LrkitError(f"{where}: write labels without spaces, as in <O,NF>")
            labels = words.pop(0)[1:-1].split(",")
        text = " ".join(words)
        ignored = any(mark in text for mark in IGNORED)
        transcript = None if ignored else _parse_at(path, number, text, markup)
        segments.append(Segment((recording, channel), start, end, speaker, labels, transcript))
    segments.sort(key=lambda segment: (segment.channel, segment.start))
    spoken: Counter[str] = Counter()
    for index, segment in enumerate(segments):
        if segment.transcript is not None:
            segments[index] = segment._replace(id=f"{segment.speaker}-{spoken[segment.speaker]:03}")
            spoken[segment.speaker] += 1
    return segments


def read_ctm(path: Path, markup: Markup, fold_case: bool) -> dict[Channel, list[TimedWord]]:
    """Each channel's words in order of time."""
    channels = defaultdict(list)
    rows = _ctm_rows(path)
    for where, fields in rows:
        begins = fields[4].upper() == ALT_BEGIN
        word = _alternatives(where, rows, markup) if begins else _word(where, fields, markup)
        recording, channel = (field.lower() if fold_case else field for field in fields[:2])
        channels[recording, channel].append(word)
    return {name: sorted(words, key=lambda word: word.start) for name, words in channels.items()}


def _ctm_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    for number, line in records(path):
        where, fields = f"{path}:{number}", line.split()
        if len(fields) < 5:
            raise LrkitError(f"{where}: a ctm line is `recording channel begin duration word`")
        yield where, fields


def _word(where: str, fields: list[str], markup: Markup) -> TimedWord:
    if fields[4].upper() in (ALT_BEGIN, ALT, ALT_END):
        raise LrkitError(f"{where}: {fields[4]} is out of place")
    start, duration = parse_time(fields[2], where), parse_time(fields[3], where)
    confidence = None
    if fields[5:] and fields[5].upper() != "NA":
        try:
            confidence = float(fields[5])
        except ValueError:
            confidence = math.nan
        if math.isnan(confidence):
            raise LrkitError(f"{where}: '{fields[5]}' is not a confidence; a line has one word")
    return TimedWord(start, start + duration / 2, parse_word(fields[4], markup), confidence)


def _alternatives(opened: str, rows: Iterator[tuple[str, list[str]]], markup: Markup) -> TimedWord:
    """Read on to the end of the alternatives. They go to one segment, as the latest word does."""
    ways: list[list[TimedWord]] = [[]]
    for where, fields in rows:
        if fields[4].upper() == ALT_END:
            if not (words := [word for way in ways for word in way]):
                raise LrkitError(f"{opened}: the alternatives have no words")
            choice = Choice([[word.item for word in way] or [None] for way in ways])
            start, middle = min(w.start for w in words), max(w.middle for w in words)
            return TimedWord(start, middle, choice, None)
        if fields[4].upper() == ALT:
            ways.append([])
        else:
            ways[-1].append(_word(where, fields, markup))
    raise LrkitError(f"{opened}: {ALT_BEGIN} has no {ALT_END}")


def _words_by_segment(
    segments: Iterable[Segment], channels: Mapping[Channel, list[TimedWord]]
) -> dict[str, list[TimedWord]]:
    """As in sclite, a word goes to the first segment that ends after its middle, or to the last."""
    grouped = defaultdict(list)
    for segment in segments:
        grouped[segment.channel].append(segment)
    if extra := sorted(channels.keys() - grouped.keys()):
        unknown, known = ([" channel ".join(name) for name in side] for side in (extra, grouped))
        instead = f", only for {some(known)}" if known else ": the stm file has no segments"
        raise LrkitError(f"there is no reference for {some(unknown)}{instead}")
    shares, ignored = {}, 0
    for channel, words in channels.items():
        last = 0
        for segment in grouped[channel]:
            # sclite rounds the end to single precision, which decides a word that is right on it.
            end = math.inf if segment is grouped[channel][-1] else float(np.float32(segment.end))
            first = last
            while last < len(words) and words[last].middle < end:
                last += 1
            if segment.transcript is None:
                ignored += last - first
            else:
                shares[segment.id] = words[first:last]
    if ignored:
        log.info("%d words fall in segments that are marked as not scored", ignored)
    return shares


def _words_by_recording(channels: Mapping[Channel, list[TimedWord]]) -> dict[str, list[TimedWord]]:
    """For references without times, where each recording is one utterance."""
    recordings = Counter(recording for recording, _ in channels)
    if several := [name for name, count in recordings.items() if count > 1]:
        raise LrkitError(f"{some(several)} has several channels, which needs an stm reference")
    return {recording: words for (recording, _), words in channels.items()}


def _rated_words(
    path: Path, utterances: Mapping[str, list[TimedWord]]
) -> dict[str, list[tuple[str, float]]] | None:
    """Each word with its confidence, if all have one."""
    rated: dict[str, list[tuple[str, float]]] = defaultdict(list)
    unrated = 0
    for name, words in utterances.items():
        for _, _, item, confidence in words:
            if confidence is None or isinstance(item, Choice):
                unrated += 1
            elif item:
                rated[name].append((item.word if isinstance(item, Skippable) else item, confidence))
    if unrated and rated:
        log.warning("%s: no NCE, as %d words lack a confidence or are alternatives", path, unrated)
    elif any(not 0 <= value <= 1 for words in rated.values() for _, value in words):
        log.warning("%s: confidences outside 0 to 1 are clipped for the NCE", path)
    return rated if rated and not unrated else None
