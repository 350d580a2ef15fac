"""What was kept and why the rest was not: tables of yield, a page to review, a contact sheet."""

import base64
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import jinja2
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.files import write_lines, write_text
from lrkit.core.jobs import available_cores
from lrkit.features.contact_sheet import COLUMNS, ROWS, write_sheet
from lrkit.features.tracks import read_track
from lrkit.media.crop import mouth_poses
from lrkit.media.display import Frame
from lrkit.media.video import FRAME_RATE, Video
from lrkit.mining.alignment import words_between
from lrkit.mining.diarization import frames_at
from lrkit.mining.results import REASONS, Clip, Mined, Transcript
from lrkit.mining.sources import Source
from lrkit.scoring.align import align

LABELS: dict[str, str] = {
    "in": "in",
    "kept": "kept, with a face",
    "model_labelled": "  of which model-labelled",
    "audio_only": "kept as audio only",
    **{reason: f"dropped: {words}" for reason, words in REASONS.items()},
    "rest": "the rest: pauses, and sound without text",
}
REVIEW = "review.html"
MOST_ROWS, MOST_VIDEOS = 100, 200
"""The page has so many kept sentences, as many others, and so many videos."""
PICTURE_HEIGHT = 96


class Yield(NamedTuple):
    """Of one video."""

    video: str
    seconds: float
    kept_seconds: float
    sentences: int
    note: str
    """Where most of the rest went, or why it gave nothing."""


class Summary(NamedTuple):
    totals: dict[str, dict[str, float]]
    """The hours, and the count of videos or sentences, of each of `LABELS`."""
    videos: list[Yield]
    """The poorest first."""

    def lines(self, most_videos: int | None = None) -> Iterator[str]:
        shown = self.videos[:most_videos]
        width = max(len(row.video) for row in [*shown, Yield("video", 0, 0, 0, "")])
        yield f"{'video':{width}}{'length':>10}{'kept':>10}{'share':>7}{'sentences':>11}"
        for video, length, kept, share, count, note in map(_yield_cells, shown):
            yield f"{video:{width}}{length:>10}{kept:>10}{share:>7}{count:>11}  {note}".rstrip()
        if more := len(self.videos) - len(shown):
            yield f"and {more} more, in summary.txt"
        yield ""
        yield f"{'':42}{'time':>9}{'share':>7}{'sentences':>11}"
        for label, time, share, count in self.total_cells():
            yield f"{label:42}{time:>9}{share:>7}{count:>11}".rstrip()

    def total_cells(self) -> Iterator[tuple[str, str, str, str]]:
        for row, figures in self.totals.items():
            hours, count, label = figures["hours"], figures.get("count", ""), LABELS[row]
            if row == "in":
                label, count = f"{label}: {count} video" + "s" * (count != 1), ""
            if hours or row == "kept":
                share = hours / self.totals["in"]["hours"]
                yield label, duration(3600 * hours), f"{share:.0%}", str(count)


def duration(seconds: float) -> str:
    """
    >>> duration(2.44), duration(200), duration(5400)
    ('2.4 s', '3.3 min', '1.5 h')
    """
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def _yield_cells(row: Yield) -> tuple[str, ...]:
    if not row.seconds:
        return row.video, "", "", "", "", row.note
    times = duration(row.seconds), duration(row.kept_seconds)
    return row.video, *times, f"{row.kept_seconds / row.seconds:.0%}", str(row.sentences), row.note


def summarize(mined: Sequence[Mined], refused: Mapping[Path, str]) -> Summary:
    def seconds(clips: Sequence[Clip]) -> list[float]:
        return [(clip.end - clip.start) / FRAME_RATE for clip in clips]

    lengths, videos = {row: list[float]() for row in LABELS}, []
    uses = Counter(video.name for video in [*refused, *(m.source.video for m in mined)])
    for video, fault in refused.items():
        name = video.name if uses[video.name] == 1 else str(video)
        videos.append(Yield(name, 0, 0, 0, f"nothing: {fault.removeprefix(f'{video}: ')}"))
    for source, result, *_ in mined:
        own = {row: list[float]() for row in LABELS}
        own |= {"in": [result.frames / FRAME_RATE], "kept": seconds(result.clips)}
        own["model_labelled"] = [] if source.subtitles else own["kept"]
        own["audio_only"] = seconds(result.faceless)
        for dropped in result.dropped:
            own[dropped.reason].append(dropped.end - dropped.start)
        for row, times in own.items():
            lengths[row] += times
        name = source.video.name if uses[source.video.name] == 1 else str(source.video)
        kept, note = own["kept"], _main_loss(own, result.language)
        videos.append(Yield(name, own["in"][0], round(sum(kept), 2), len(kept), note))
    used = sum(sum(lengths[row]) for row in ("kept", "audio_only", *REASONS))
    totals = {row: {"hours": sum(own) / 3600, "count": len(own)} for row, own in lengths.items()}
    totals["rest"] = {"hours": max(sum(lengths["in"]) - used, 0) / 3600}
    return Summary(totals, sorted(videos, key=lambda v: (v.kept_seconds / (v.seconds or 1), v)))


def _main_loss(lengths: Mapping[str, list[float]], language: str) -> str:
    causes = {str(reason): words for reason, words in REASONS.items()}
    causes |= {"audio_only": "no face is in view", "language": f"it is in {language}"}
    row = max(causes, key=lambda row: (sum(lengths[row]), len(lengths[row])))
    if not lengths["kept"]:
        return f"nothing: {causes[row] if lengths[row] else 'no words were found'}"
    return f"{duration(sum(lengths[row]))} lost: {causes[row]}" if lengths[row] else ""


class _Row(NamedTuple):
    """A sentence on the page."""

    video: int
    start: float
    end: float
    text: str
    note: str
    """Its utterance id, or why it has none."""
    score: float | None = None
    offset: float = 0
    track: str | None = None
    mouth: tuple[float, ...] = ()
    """Without a track, as `Dropped` has it."""


def write_report(
    out: Path, mined: Sequence[Mined], summary: Summary, transcript: Callable[[Source], Transcript]
) -> None:
    all_kept, all_others = _rows(mined)
    unsure = heapq.nsmallest(MOST_ROWS // 4, all_kept, key=lambda row: row.score or 0)
    kept = list(dict.fromkeys(unsure + _spread(all_kept, MOST_ROWS - len(unsure))))
    kept = sorted(all_kept if len(all_kept) <= MOST_ROWS else kept, key=lambda row: row.score or 0)
    others = _spread(all_others, MOST_ROWS)
    images, heard = dict[_Row, tuple[np.ndarray, np.ndarray | None]](), dict[_Row, list[str]]()
    by_video = groupby(sorted(kept + others, key=lambda row: row[:2]), lambda row: row.video)
    rows = {mined[number].source: list(own) for number, own in by_video}
    with ThreadPoolExecutor(available_cores()) as pool:
        for own in pool.map(_pictures, [source.video for source in rows], rows.values()):
            images |= own
    for source, own_rows in rows.items():
        words = transcript(source).heard
        for row in own_rows:
            heard[row] = words_between(words, row.start + row.offset, row.end + row.offset)

    def cells(row: _Row) -> dict[str, object]:
        image = _jpeg(*images[row]) if row in images else ""
        written, found = _marked(row.text.split(), heard[row])
        name = mined[row.video].source.video.name
        return {"row": row, "video": name, "picture": image, "text": written, "heard": found}

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template(REVIEW).render(
        name=out.name,
        totals=summary.total_cells(),
        videos=map(_yield_cells, summary.videos[:MOST_VIDEOS]),
        more_videos=max(len(summary.videos) - MOST_VIDEOS, 0),
        kept=list(map(cells, kept)),
        others=list(map(cells, others)),
        counts=(len(all_kept), len(all_others)),
    )
    write_text(out / REVIEW, page)
    write_lines(out / "summary.txt", summary.lines())
    faces = [(r.note, crops) for r in kept if r in images and (crops := images[r][1]) is not None]
    if faces:
        rest = _spread(faces[ROWS // 4 :], ROWS - ROWS // 4)
        write_sheet(out / "contact_sheet.png", faces[: ROWS // 4] + rest)
    else:
        (out / "contact_sheet.png").unlink(missing_ok=True)


def _rows(mined: Sequence[Mined]) -> tuple[list[_Row], list[_Row]]:
    """Those kept with a face, and the others."""
    kept, others = list[_Row](), list[_Row]()
    for number, video in enumerate(mined):
        for clip, u in zip(video.result.clips, video.utterances(), strict=True):
            times = clip.start / FRAME_RATE, clip.end / FRAME_RATE
            sync = clip.score, clip.offset / FRAME_RATE
            kept.append(_Row(number, *times, u.text or "", u.id, *sync, u.track))
        own = [
            _Row(number, *d[:3], REASONS[d.reason], d.score, mouth=d.mouth)
            for d in video.result.dropped
        ]
        for u in video.audio_only():
            assert u.segment
            own.append(_Row(number, *u.segment[1:], u.text or "", "no face: kept as audio"))
        others += sorted(own, key=lambda row: row.start)
    return kept, others


def _spread[Item](items: Sequence[Item], most: int) -> list[Item]:
    return [items[n] for n in np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]


def _marked(*sides: list[str]) -> list[list[tuple[str, bool]]]:
    """The words of a text and of what was heard, each with whether the other differs there."""
    (operations,) = align([(sides[0], sides[1])])
    return [
        [(word, mark != "C") for word, mark in zip(words, operations.replace(gap, ""), strict=True)]
        for words, gap in zip(sides, "ID", strict=True)
    ]


def _pictures(path: Path, rows: Sequence[_Row]) -> dict[_Row, tuple[np.ndarray, np.ndarray | None]]:
    """The scene in the middle of each, and some crops of its face if it has one."""
    wanted = dict[int, list[_Row]]()
    for row in rows:
        first, end = (round(time * FRAME_RATE) for time in row[1:3])
        frames = np.linspace(first, end - 1, COLUMNS, dtype=int).tolist()
        for number in frames if row.track else [(first + end) // 2]:
            wanted.setdefault(number, []).append(row)
    scenes, faces, poses = {}, dict[_Row, list[np.ndarray]](), {}
    with suppress(MediaError):  # the row then has no picture
        for number, frame in frames_at(path, sorted(wanted)):
            for row in wanted[number]:
                x, y, eyes = row.mouth or (0, 0, 0)
                mouth = complex(x, y)
                if row.track:
                    if row not in poses:
                        (video := Video(path, row.start, row.end)).size = frame.size
                        poses[row] = mouth_poses(read_track(row.track, video))
                    mouth, eyes = (p[number - round(row.start * FRAME_RATE)] for p in poses[row])
                centre, square = mouth - 0.5j * eyes, (PICTURE_HEIGHT, PICTURE_HEIGHT)
                if eyes:
                    crop = frame.patch(centre, complex(3 * eyes / square[0]), square, colour=True)
                    faces.setdefault(row, []).append(crop)
                if not row.track or len(faces[row]) == COLUMNS // 2:
                    scenes[row] = _scene(frame, centre, 1.5 * abs(eyes))
    return {row: (scenes[row], np.array(faces[row]) if row in faces else None) for row in scenes}


def _scene(frame: Frame, centre: complex, radius: float) -> np.ndarray:
    height, width, _ = (pixels := frame.pixels(colour=True)).shape
    scale = PICTURE_HEIGHT / height
    size = int(np.clip(width * scale, 1, 3 * PICTURE_HEIGHT)), PICTURE_HEIGHT
    scene = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    if radius:
        middle = round(centre.real * size[0] / width), round(centre.imag * scale)
        cv2.circle(scene, middle, round(radius * scale), (255, 220, 0), 1, cv2.LINE_AA)
    return scene


def _jpeg(scene: np.ndarray, faces: np.ndarray | None) -> str:
    image = np.hstack(
        [scene] if faces is None else [scene, *(faces[3::4][:2] if len(faces) > 1 else faces)]
    )
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.tobytes()).decode()}"
