"""Where the hours went, and a picture of what was kept."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.features.contact_sheet import ROWS, TILE_HEIGHT, write_sheet
from lrkit.features.tracks import read_track
from lrkit.media.crop import CropSettings, crop_mouth
from lrkit.media.video import FRAME_RATE, Video
from lrkit.mining.harvest import Clip, Mined
from lrkit.mining.script import REASONS

Summary = dict[str, dict[str, float]]
LABELS: dict[str, str] = {
    "in": "in",
    "kept": "kept, with a face",
    "model_labelled": "  of which model-labelled",
    "audio_only": "kept as audio only",
    **{reason: f"dropped: {words}" for reason, words in REASONS.items()},
    "rest": "the rest: pauses, and sound without text",
}
WHOLE_FACE = CropSettings(
    mode="track", width=TILE_HEIGHT, height=TILE_HEIGHT, colour=True, span=3, drop=-0.5
)


def summarise(mined: Sequence[Mined]) -> Summary:
    def seconds(clips: Sequence[Clip]) -> list[float]:
        return [(clip.end - clip.start) / FRAME_RATE for clip in clips]

    lengths = {row: list[float]() for row in LABELS}
    for source, harvest, *_ in mined:
        lengths["in"].append(harvest.frames / FRAME_RATE)
        lengths["kept"] += seconds(harvest.clips)
        lengths["model_labelled"] += [] if source.subtitles else seconds(harvest.clips)
        lengths["audio_only"] += seconds(harvest.faceless)
        for start, end, _, reason in harvest.dropped:
            lengths[reason].append(end - start)
    used = sum(sum(lengths[row]) for row in ("kept", "audio_only", *REASONS))
    summary = {row: {"hours": sum(own) / 3600, "count": len(own)} for row, own in lengths.items()}
    summary["rest"] = {"hours": max(sum(lengths["in"]) - used, 0) / 3600}
    return summary


def summary_lines(summary: Summary) -> Iterator[str]:
    yield f"{'':42}{'hours':>9}{'share':>7}{'sentences':>11}"
    for row, figures in summary.items():
        hours, count = figures["hours"], "" if row in ("in", "rest") else figures["count"]
        label = LABELS[row]
        if row == "in":
            label += f": {figures['count']} video" + "s" * (figures["count"] != 1)
        yield f"{label:42}{hours:9.3f}{hours / summary['in']['hours']:7.0%}{count:>11}".rstrip()


def write_contact_sheet(path: Path, mined: Sequence[Mined]) -> None:
    """The faces of the least sure clips, and then of some that are evenly spread."""
    clips = [pair for m in mined for pair in zip(m.harvest.clips, m.utterances(), strict=True)]
    unsure = sorted(range(len(clips)), key=lambda number: clips[number][0].score)[: ROWS // 4]
    spread = np.linspace(0, len(clips) - 1, ROWS - len(unsure), dtype=int).tolist()
    rows = []
    for number in dict.fromkeys(unsure + spread) if clips else ():
        utterance = clips[number][1]
        assert utterance.video and utterance.segment and utterance.track
        video = Video(Path(utterance.video), *utterance.segment[1:])
        with suppress(MediaError):  # `extract` reports it
            track = read_track(utterance.track, video)
            rows.append((utterance.id, crop_mouth(video, WHOLE_FACE, track).crops))
    if rows:
        write_sheet(path, rows)
    else:
        path.unlink(missing_ok=True)
