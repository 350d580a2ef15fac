"""A data directory in memory: a list of utterances, read from and written to Kaldi tables."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_lines, visible, write_lines
from lrkit.core.log import log
from lrkit.core.outputs import UNFINISHED
from lrkit.data.tables import parse_time, read_table, write_table

TABLES = (
    "utt2spk", "text", "video.scp", "wav.scp", "segments", "utt2subset", "feats.scp", "tracks.scp",
)  # fmt: skip
FACE_POSITION, FRAME_SHIFT = "face_position.json", "frame_shift"
SHARED_SPANS = 200_000
CARRIED = {
    **dict.fromkeys(
        ("utt2dur", "utt2num_frames", "utt2num_samples", "utt2lang", "utt2uniq", "vad.scp"), "id"
    ),
    **dict.fromkeys(("spk2gender", "cmvn.scp"), "speaker"),
    **dict.fromkeys(("reco2dur", "reco2file_and_channel"), "recording"),
}
"""Each table, and the attribute of an utterance that is its key."""


class TimedWord(NamedTuple):
    word: str
    start: float
    end: float


class Segment(NamedTuple):
    recording: str
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    speaker: str
    text: str | None = None
    video: str | None = None
    audio: str | None = None
    segment: Segment | None = None
    words: tuple[TimedWord, ...] = ()
    """Word times, in seconds from the start of the utterance."""
    subset: str | None = None
    matrix: str | None = field(default=None, repr=False)  # `prep`'s stamp hashes the repr
    """Its entry in a feats.scp from Kaldi."""
    track: str | None = field(default=None, repr=False)
    """Where the track of the face that speaks is stored."""

    @property
    def recording(self) -> str:
        return self.segment.recording if self.segment else self.id


def is_command(entry: str | None) -> bool:
    return entry is not None and entry.endswith("|")


def read_data_dir(directory: Path) -> list[Utterance]:
    """The utterances in id order. Tables that disagree about which there are raise an error."""
    utterances, problems = read_complete_utterances(directory)
    if problems:
        first = next(iter(problems))
        raise LrkitError(
            f"{directory}: {first} {problems[first]} (incomplete: {some(problems)}); "
            "mend the tables, or drop such utterances with `lrkit data fix`"
        )
    if not utterances:
        raise LrkitError(f"{directory}: the data directory has no utterances")
    return utterances


@in_bulk()
def read_complete_utterances(directory: Path) -> tuple[list[Utterance], dict[str, str]]:
    """The utterances that the tables describe in full, and what is wrong with each other id."""
    if not (directory / "utt2spk").is_file():
        raise LrkitError(
            f"{directory}: not a data directory, as it has no utt2spk; "
            "`lrkit prep` (stage 1) writes them"
        )
    if (directory / UNFINISHED).exists():
        raise LrkitError(f"{directory}: writing it was interrupted; run that command again")
    speakers, texts, videos, audios, segments, subsets, matrices, tracks = (
        _read_if_present(directory / name) for name in TABLES
    )
    words = _read_word_times(directory / "words.ctm")
    utterances, problems = [], {}
    for name in sorted({*speakers, *texts, *subsets, *words, *(segments or videos | audios)}):
        segment = _parse_segment(directory, name, segments[name]) if name in segments else None
        recording = segment.recording if segment else name
        video, audio = videos.get(recording) or None, audios.get(recording) or None
        matrix = matrices.get(name) or None
        if len(speakers.get(name, "").split()) != 1:
            problems[name] = "needs one speaker in utt2spk"
        elif texts and name not in texts:
            problems[name] = "is missing from text"
        elif segments and not segment:
            problems[name] = "is missing from segments"
        elif not (video or audio or matrix):
            problems[name] = "has no recording in video.scp or wav.scp, nor a line in feats.scp"
        else:
            text = sys.intern(" ".join(texts[name].split())) if texts else None
            rest = words.get(name, ()), subsets.get(name), matrix, tracks.get(name) or None
            utterances.append(Utterance(name, speakers[name], text, video, audio, segment, *rest))
    return utterances, problems


def _read_if_present(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    if not (table := read_table(path)):
        log.warning("%s is empty", path)
    return table


def _parse_segment(directory: Path, name: str, value: str) -> Segment:
    where, fields = f"{directory}/segments: {name}", value.split()
    if len(fields) != 3:
        raise LrkitError(f"{where}: expected a recording, a start and an end, found '{value}'")
    segment = Segment(fields[0], parse_time(fields[1], where), parse_time(fields[2], where))
    if segment.end <= segment.start:
        raise LrkitError(f"{where}: it does not end after it starts")
    return segment


def _read_word_times(path: Path) -> dict[str, tuple[TimedWord, ...]]:
    words = defaultdict(list)
    # Millions of words have far fewer different times.
    spans: dict[tuple[str, str], tuple[float, float]] = {}
    for number, line in read_lines(path) if path.exists() else ():
        if line.startswith(";;"):
            continue
        if len(fields := visible(line).split()) not in (5, 6):
            raise LrkitError(
                f"{path}:{number}: expected utterance, channel, start, duration and word"
            )
        if not (span := spans.get(key := (fields[2], fields[3]))):
            start, duration = (parse_time(field, f"{path}:{number}") for field in key)
            span = start, round(start + duration, 6)
            if len(spans) < SHARED_SPANS:
                spans[key] = span
        words[sys.intern(fields[0])].append(TimedWord(sys.intern(fields[4]), *span))
    return {name: tuple(sorted(timed, key=itemgetter(1))) for name, timed in words.items()}


def speaker_table(utterances: Iterable[Utterance]) -> dict[str, str]:
    """The content of spk2utt."""
    spoken = defaultdict(list)
    for utterance in utterances:
        spoken[utterance.speaker].append(utterance.id)
    return {speaker: " ".join(sorted(names)) for speaker, names in spoken.items()}


def write_data_dir(
    directory: Path, utterances: Sequence[Utterance], sources: Sequence[Path] = ()
) -> None:
    """Replace the tables of `directory`. Kaldi's others come from `sources`, or else stay."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / UNFINISHED).touch()
    for name, table in _tables(utterances):
        if table or name == "utt2spk":
            write_table(directory / name, table)
        else:
            (directory / name).unlink(missing_ok=True)
    if any(utterance.words for utterance in utterances):
        word_times = (
            f"{u.id} 1 {start:.3f} {end - start:.3f} {word}"
            for u in sorted(utterances, key=lambda u: u.id)
            for word, start, end in u.words
        )
        write_lines(directory / "words.ctm", word_times)
    else:
        (directory / "words.ctm").unlink(missing_ok=True)
    _carry(sources or [directory], directory, utterances)
    (directory / UNFINISHED).unlink()


def _tables(utterances: Sequence[Utterance]) -> Iterator[tuple[str, dict[str, str]]]:
    yield "utt2spk", {u.id: u.speaker for u in utterances}
    yield "spk2utt", speaker_table(utterances)
    yield "text", {u.id: u.text for u in utterances if u.text is not None}
    yield "video.scp", {u.recording: u.video for u in utterances if u.video}
    yield "wav.scp", {u.recording: u.audio for u in utterances if u.audio}
    yield "segments", {u.id: " ".join(map(str, u.segment)) for u in utterances if u.segment}
    yield "utt2subset", {u.id: u.subset for u in utterances if u.subset}
    yield "feats.scp", {u.id: u.matrix for u in utterances if u.matrix}
    yield "tracks.scp", {u.id: u.track for u in utterances if u.track}


def _carry(sources: Sequence[Path], target: Path, utterances: Sequence[Utterance]) -> None:
    """Write the rows of `utterances`. A table that would lack some is left out."""
    for name, attribute in CARRIED.items():
        paths = [path for source in sources if (path := source / name).exists()]
        rows = {key: value for path in paths for key, value in read_table(path).items()}
        keys = {getattr(utterance, attribute) for utterance in utterances} if rows else set()
        if keys and keys <= rows.keys():
            write_table(target / name, {key: rows[key] for key in keys})
            continue
        (target / name).unlink(missing_ok=True)
        if lacking := sorted(keys - rows.keys()):
            log.warning("%s is left out, as it would lack %s", target / name, some(lacking))


def check_utterances(directory: Path, utterances: Sequence[Utterance]) -> None:
    if not utterances:
        raise LrkitError(f"{directory}: there are no utterances to write")
    ids = Counter(u.id for u in utterances)
    files = {u.recording: (u.video, u.audio) for u in utterances}
    texts = any(u.text is not None for u in utterances)
    segments = any(u.segment for u in utterances)

    def has_spaces(u: Utterance) -> bool:
        fields = u.id, u.speaker, u.recording, *(timed.word for timed in u.words)
        return any(field.split() != [field] for field in fields)

    def has_line_break(u: Utterance) -> bool:
        return bool(set(f"{u.text}{u.video}{u.audio}{u.subset}{u.matrix}{u.track}") & set("\r\n\0"))

    for fault, has in {
        "an id that is repeated": lambda u: ids[u.id] > 1,
        "an id, speaker, recording or timed word that is empty or has a space": has_spaces,
        "a line break in a text or path": has_line_break,
        "neither video nor audio": lambda u: not (u.video or u.audio or u.matrix),
        "no text, while others have one": lambda u: texts and u.text is None,
        "no segment, while others have one": lambda u: segments and not u.segment,
        "other files than the same recording": lambda u: files[u.recording] != (u.video, u.audio),
    }.items():
        if faulty := [repr(u.id) for u in utterances if has(u)]:
            raise LrkitError(f"{directory}: cannot write {some(faulty)}, with {fault}")
