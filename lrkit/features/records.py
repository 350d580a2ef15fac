"""One utterance's record in the store: what it was made from, and its crops and sound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import av
import numpy as np

from lrkit.core.bulk import in_bulk
from lrkit.core.fingerprint import file_version
from lrkit.data.directory import Utterance
from lrkit.data.tables import split_entry
from lrkit.features.compact import unpack_sound, unpack_video
from lrkit.features.shards import ALL, Record, read_records

Form = Literal["lossless", "compact"]


def source_of(utterance: Utterance) -> dict[str, list | None]:
    """What a record must have been made from, to be this utterance's."""
    video, audio = utterance.video, utterance.audio
    seen = video and file_version(split_entry(video)[0] if video == utterance.matrix else video)
    versions = [seen, seen if audio == video else audio and file_version(audio)]
    tracks = [utterance.track] if utterance.track else []
    return {
        "files": [video, audio, *tracks],
        "span": list(utterance.segment[1:]) if utterance.segment else None,
        "versions": versions + [file_version(split_entry(track)[0]) for track in tracks],
    }


def _is_from(made_from: dict, source: dict) -> bool:
    """Features outlive their videos, so a file that is gone does not make them stale."""
    return made_from == source or (
        (made_from["files"], made_from["span"]) == (source["files"], source["span"])
        and all(
            now in (then, None)
            for then, now in zip(made_from["versions"], source["versions"], strict=True)
        )
    )


@in_bulk()
def current_records(directory: Path, utterances: Sequence[Utterance]) -> dict[str, Record]:
    wanted, records = {u.id: u for u in utterances}, dict[str, Record]()
    for key, record in read_records(directory):
        if (
            (utterance := wanted.get(key))
            and _is_from(record.notes.pop("source"), source_of(utterance))
            and (key not in records or records[key].notes["time"] < record.notes["time"])
        ):
            records[utterance.id] = record
    return records


def form_of(record: Record) -> Form:
    return "compact" if "compact" in record.notes else "lossless"


def read_video(record: Record, frames: slice = ALL) -> np.ndarray:
    if form_of(record) == "lossless":
        return record.array(0, frames)
    try:
        return unpack_video(record.array(0), record.notes["compact"], frames)
    except av.FFmpegError, ValueError:
        raise record.damage() from None


def read_samples(record: Record) -> np.ndarray:
    return record.array(1) if form_of(record) == "lossless" else unpack_sound(record.array(1))
