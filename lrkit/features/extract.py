"""Stage 2: mouth crops and sound for every utterance of a data directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import locked, write_json
from lrkit.core.fingerprint import file_digest
from lrkit.core.jobs import chunks, run_jobs
from lrkit.core.log import log, progress, stage_log
from lrkit.data.directory import Utterance, read_data_dir
from lrkit.data.tables import write_table
from lrkit.features.contact_sheet import write_contact_sheet
from lrkit.features.extract_job import ExtractJob
from lrkit.features.shards import Record, remove_unused
from lrkit.features.store import FORMAT_VERSION, current_records, feature_dir, resolve_crop
from lrkit.media.crop import CropSettings
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.video import FRAME_RATE

SHARDS = 32
SHARD_SIZES = (16, 1000)
"""Shards hold about 1/`SHARDS` of the work, within these numbers of utterances."""


def extract(
    directory: Path,
    crop: CropSettings,
    *,
    jobs: int | None = None,
    landmark_model: Path | None = None,
    min_kept: float = 0.5,
    hears: bool = False,
) -> Path:
    """Extract what is missing or out of date, and return the features' directory.

    For a model that `hears`, sound without a usable picture counts towards `min_kept`.
    """
    utterances = read_data_dir(directory)
    crop = resolve_crop(crop, directory)
    features, tracks = feature_dir(directory, crop), directory / "feats" / "tracks"
    with locked(directory), stage_log(directory / "log" / "extract.log"):
        digest = None
        if crop.mode == "track" and any(utterance.video for utterance in utterances):
            landmark_model = find_landmark_file(landmark_model)
            digest = file_digest(landmark_model)
        done = _usable(features, utterances, digest)
        if wanted := [u for u in utterances if u.id not in done]:
            log.info("%s: cropping %d utterances (%s)", directory, len(wanted), crop.mode)
            known = _usable(tracks, wanted, digest)
            size = min(max(len(wanted) // SHARDS, SHARD_SIZES[0]), SHARD_SIZES[1])
            work = []
            for shard in chunks(wanted, size):
                cached = {u.id: known[u.id] for u in shard if u.id in known}
                work.append(
                    ExtractJob(shard, crop, features, tracks, cached, landmark_model, digest)
                )
            with progress("extracting", len(utterances), len(done)) as advance:
                for count in run_jobs(ExtractJob.run, work, jobs):
                    advance(count)
        else:
            log.info("%s is up to date", features)
        records = current_records(features, utterances)
        if changing := [u.id for u in utterances if u.id not in records]:
            raise LrkitError(f"{directory}: the files of {some(changing)} changed while being read")
        remove_unused(features, records.values())
        remove_unused(tracks, current_records(tracks, utterances).values())
        write_json(features / "settings.json", {"format": FORMAT_VERSION, "crop": crop.plain()})
        _write_tables(directory, features, records)
        _report(features, records, min_kept, hears)
    return features


def _usable(store: Path, utterances: Sequence[Utterance], digest: str | None) -> dict[str, Record]:
    """Rejections are tried again, since their cause may have been a permission or a disk."""
    return {
        key: record
        for key, record in current_records(store, utterances).items()
        if record.notes["landmarks"] == digest and "rejected" not in record.notes
    }


def _noted(records: Mapping[str, Record], note: str) -> dict:
    return {key: records[key].notes[note] for key in sorted(records) if note in records[key].notes}


def _kept_frames(records: Mapping[str, Record]) -> dict[str, int]:
    frames = _noted(records, "frames") | _noted(records, "sound_frames")
    return {key: count for key, count in frames.items() if "rejected" not in records[key].notes}


def _write_tables(directory: Path, features: Path, records: Mapping[str, Record]) -> None:
    frames = _kept_frames(records)
    places = {key: f"{records[key].shard.name}:{records[key].offset}" for key in frames}
    write_table(features / "feats.scp", places)
    # A rejected utterance has 0 frames, so that this table has the same ids as the others.
    write_table(directory / "utt2num_frames", dict.fromkeys(records, 0) | frames)
    for note in ("rejected", "no_picture", "no_sound", "bridged_frames", "other_faces"):
        noted = {key: value for key, value in _noted(records, note).items() if value}
        write_table(features / note, noted)


def _report(features: Path, records: Mapping[str, Record], min_kept: float, hears: bool) -> None:
    frames, rejected = _kept_frames(records), _noted(records, "rejected")
    minutes = sum(frames.values()) / FRAME_RATE / 60
    log.info("read %d, kept %d (%.1f minutes), rejected %d",
             len(records), len(frames), minutes, len(rejected))  # fmt: skip
    for note, meaning in (
        ("bridged_frames", "lost the face for a moment"),
        ("other_faces", "show other faces too"),
        ("no_picture", "have no usable picture"),
        ("no_sound", "have no usable sound"),
    ):
        if count := sum(map(bool, _noted(records, note).values())):
            log.info("%d %s: see %s", count, meaning, features / note)
    if seen := _noted(records, "frames"):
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
