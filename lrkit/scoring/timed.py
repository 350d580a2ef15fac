"""sclite's timed formats: reference segments in stm, hypothesis words in ctm."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.data.tables import parse_time
from lrkit.scoring.markup import Choice, Item, Markup, Skippable, Transcript, parse_word
from lrkit.scoring.trn import parse_at, records

IGNORED = "ignore_time_segment_in_scoring", "ignoretimesegmentinscoring"
ALT_BEGIN, ALT, ALT_END = "<ALT_BEGIN>", "<ALT>", "<ALT_END>"

Channel = tuple[str, str]
"""A recording, and one of its channels."""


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
        transcript = None if ignored else parse_at(path, number, text, markup)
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


def words_by_segment(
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


def words_by_recording(channels: Mapping[Channel, list[TimedWord]]) -> dict[str, list[TimedWord]]:
    """For references without times, where each recording is one utterance."""
    recordings = Counter(recording for recording, _ in channels)
    if several := [name for name, count in recordings.items() if count > 1]:
        raise LrkitError(f"{some(several)} has several channels, which needs an stm reference")
    return {recording: words for (recording, _), words in channels.items()}


def rated_words(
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
