"""What an extraction leaves for people and other programs: tables, counts and a picture."""

from collections.abc import Mapping
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.data.tables import write_table
from lrkit.features.contact_sheet import write_contact_sheet
from lrkit.features.shards import Record
from lrkit.media.video import FRAME_RATE

REMARKS = {
    "bridged_frames": "lost the face for a while",
    "no_landmarks": "have no usable file in --landmarks, and went to the tracker",
    "no_face": "show no face, and are cropped at the corpus's usual position",
    "other_faces": "show other faces too, which --face chooses among",
    "damaged_frames": "have damaged frames",
    "no_picture": "have no usable picture",
    "no_sound": "have no usable sound",
}


def _noted(records: Mapping[str, Record], note: str) -> dict:
    return {key: records[key].notes[note] for key in sorted(records) if note in records[key].notes}


def _kept_frames(records: Mapping[str, Record]) -> dict[str, int]:
    frames = _noted(records, "frames") | _noted(records, "sound_frames")
    return {key: count for key, count in frames.items() if "rejected" not in records[key].notes}


def write_tables(directory: Path, features: Path, records: Mapping[str, Record]) -> None:
    frames = _kept_frames(records)
    places = {key: f"{records[key].shard.name}:{records[key].offset}" for key in frames}
    write_table(features / "feats.scp", places)
    if not (directory / "feats.scp").exists():  # or the table is Kaldi's, and counts its rows
        # Kaldi wants every utterance here, and allows no 0, so a rejected one has 1.
        write_table(directory / "utt2num_frames", dict.fromkeys(records, 1) | frames)
    for note in ("rejected", *REMARKS):
        noted = {key: value for key, value in _noted(records, note).items() if value}
        write_table(features / note, noted)


def report(features: Path, records: Mapping[str, Record], min_kept: float, hears: bool) -> None:
    frames, rejected = _kept_frames(records), _noted(records, "rejected")
    minutes = sum(frames.values()) / FRAME_RATE / 60
    size = sum(shard.stat().st_size for shard in features.glob("*.shard")) / 1e6
    log.info("read %d, kept %d (%.1f minutes, %.0f MB), rejected %d",
             len(records), len(frames), minutes, size, len(rejected))  # fmt: skip
    for note, meaning in REMARKS.items():
        if count := sum(map(bool, _noted(records, note).values())):
            log.info("%d %s: see %s", count, meaning, features / note)
    if seen := _noted(records, "frames").keys() - _noted(records, "columns").keys():
        write_contact_sheet(features / "contact_sheet.png", {key: records[key] for key in seen})
        log.info("check the crops in %s", features / "contact_sheet.png")
    if rejected:
        causes = f"such as {next(iter(rejected.values()))}; all are in {features / 'rejected'}"
        usable = frames | (_noted(records, "sound_frames") if hears else {})
        if len(usable) < min_kept * len(records):
            raise LrkitError(
                f"only {len(usable)} of {len(records)} utterances are usable, {causes}"
            )
        log.warning("%d rejected, %s", len(rejected), causes)
