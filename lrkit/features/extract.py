"""Stage 2: mouth crops and audio for every utterance of a data directory, and its report."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, read_json, write_json
from lrkit.core.fingerprint import file_status
from lrkit.core.jobs import Jobs, run_jobs, shards_of
from lrkit.core.log import log, progress, stage_log
from lrkit.core.outputs import is_own, replacing
from lrkit.data.directory import Utterance, is_command
from lrkit.data.tables import is_inside_ark, read_rows, split_entry, write_table
from lrkit.features.contact_sheet import write_contact_sheet
from lrkit.features.extract_job import Extraction, Job, face_of
from lrkit.features.kaldi import rows_per_frame
from lrkit.features.modality import ModalitySetting
from lrkit.features.published_landmarks import LandmarkTree
from lrkit.features.records import Form, current_records, form_of, renew_sources
from lrkit.features.shards import Record, read_records, remove_unused
from lrkit.features.store import (
    FORMAT_VERSION,
    feature_dir,
    read_utterances,
    resolve_crop,
    usual_face,
)
from lrkit.media.crop import CropSettings
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import chosen_landmarks, find_landmark_file, landmark_digest
from lrkit.media.tracking import ScorerFactory
from lrkit.media.video import FRAME_RATE

LEAST_SHARD = 16
REMARKS = {
    "bridged_frames": "lost the face for a while",
    "no_landmarks": "have no usable file in --landmarks, and went to the tracker",
    "no_face": "show no face, and are cropped at the corpus's usual position",
    "other_faces": "show other faces too, which --face chooses among",
    "damaged_frames": "have damaged frames",
    "no_picture": "have no usable video",
    "no_sound": "have no usable audio",
}


def extract(
    directory: Path,
    crop: CropSettings,
    *,
    modality: ModalitySetting = "video",
    form: Form | None = None,
    allow_pipes: bool = False,
    jobs: Jobs = None,
    landmark_model: Path | None = None,
    min_kept: float = 0.5,
    face: int | None = None,
    landmarks: Path | None = None,
    make_scorer: ScorerFactory | None = None,
) -> Path:
    """Extract what is missing or out of date, and return the features' directory.

    Without a `form`, new ones get the last that was used. Unless `modality` is video, audio
    without usable video counts towards `min_kept`. `face` chooses one of several by its number
    from the left, or with 0 the one that speaks; without it, each utterance keeps its choice. It
    keeps its landmarks too, unless a `landmark_model` is named, or a tree of published `landmarks`.
    """
    crop = resolve_crop(crop, directory, modality)
    if face and not crop.tracked:
        raise UsageError(f"{directory}: a face can be chosen only if crop.mode is track")
    if face and landmarks:
        raise UsageError("the files of --landmarks have chosen the faces, so --face cannot")
    utterances, imported = read_utterances(directory, crop), crop.mode == "imported"
    if face and any(utterance.track for utterance in utterances):
        raise UsageError(f"{directory}: its tracks.scp has chosen the faces, so --face cannot")
    features, tracks = feature_dir(directory, crop), directory / "feats" / "tracks"
    with locked(directory), stage_log(directory / "log" / "extract.log"):
        renew_sources(directory / "feats", utterances)
        tracked = crop.tracked and modality != "audio"
        digest = tree = None
        if landmarks and tracked:
            videos = (u.video for u in utterances if u.video)
            tree = LandmarkTree.matching(landmarks.absolute(), videos)
        elif landmarks:
            log.warning("%s: these settings follow no mouth, so --landmarks is unused", directory)
        if tracked and chosen_landmarks(landmark_model):
            digest = landmark_digest(landmark_model := find_landmark_file(landmark_model))
        convert = form is not None
        form = (
            "lossless" if crop.mode in ("imported", "landmarks") else form or _stored_form(features)
        )
        rows = rows_per_frame(directory, utterances) if imported else 1
        plan = Extraction(
            crop, features, tracks, form, allow_pipes, landmark_model, digest, rows, face,
            usual=usual_face(directory) if tracked else None, landmarks=tree,
            uses_video=modality != "audio" or imported, make_scorer=make_scorer,
        )  # fmt: skip
        if wanted := _not_done(plan, utterances, convert):
            if not allow_pipes:
                _check_commands(directory, wanted, modality)
            settings = {"format": FORMAT_VERSION, "crop": crop.plain(), "store": form}
            write_json(features / "settings.json", settings)
            verb, how = "cropping", f"{crop.mode}, {form}"
            if not plan.uses_video:
                verb, how = "reading the audio of", form
            if imported:
                verb, how = "importing", f"taken to have {rows * FRAME_RATE:g} rows a second"
            log.info("%s: %s %d utterances (%s)", directory, verb, len(wanted), how)
            _run(plan, wanted, len(utterances), jobs)
        else:
            log.info("%s is up to date", features)
        records = current_records(features, utterances)
        if changing := [u.id for u in utterances if u.id not in records]:
            raise LrkitError(f"{directory}: the files of {some(changing)} changed while being read")
        _write_tables(features, records)
        _write_frame_counts(directory, records)
        remove_unused(features, records.values())
        if not imported:
            remove_unused(tracks, current_records(tracks, utterances).values())
        _report(features, records, min_kept, uses_audio=modality != "video")
    return features


def _stored_form(features: Path) -> Form:
    path = features / "settings.json"
    return read_json(path)["store"] if path.exists() else "lossless"


def _usable(
    store: Path, utterances: Sequence[Utterance], uses_video: bool = True
) -> dict[str, Record]:
    """Rejections are tried again, since their cause may have been a permission or a disk."""
    return {
        key: record
        for key, record in current_records(store, utterances).items()
        if "rejected" not in record.notes or (not uses_video and "sound_frames" in record.notes)
    }


def _not_done(plan: Extraction, utterances: Sequence[Utterance], convert: bool) -> list[Utterance]:
    records = _usable(plan.features, utterances, plan.uses_video)
    tracks = _usable(plan.tracks, utterances) if plan.face is None else {}
    wanted, stuck = list[Utterance](), list[Utterance]()
    for utterance in utterances:
        if not (record := records.get(utterance.id)):
            wanted.append(utterance)
            continue
        audio_missing = "no_sound" in record.notes and (
            plan.allow_pipes if is_command(audio := utterance.audio or "") else is_inside_ark(audio)
        )
        rate = record.notes.get("rows_per_frame", plan.rows_per_frame)
        face = face_of(tracks.get(utterance.id, record)) if plan.face is None else plan.face
        unwanted = face != face_of(record) and "other_faces" in record.notes
        unwanted |= convert and form_of(record) != plan.form
        unwanted |= plan.uses_video and "uncropped" in record.notes
        unwanted |= "other_faces" in record.notes and not plan.accepts(record, utterance)
        if audio_missing or unwanted or rate != plan.rows_per_frame:
            # What cannot be read again must not be replaced by a rejection.
            readable = (
                plan.allow_pipes if is_command(entry) else file_status(entry)
                for entry in _entries_read(utterance, record)
            )
            (wanted if all(readable) else stuck).append(utterance)
    if stuck:
        log.warning("the features of %s stay as they are, since their files cannot be read again",
                    some([utterance.id for utterance in stuck]))  # fmt: skip
    return wanted


def _entries_read(utterance: Utterance, record: Record) -> Iterator[str]:
    if utterance.video:
        yield split_entry(utterance.video)[0] if "columns" in record.notes else utterance.video
    if utterance.audio and "no_sound" not in record.notes:
        yield split_entry(utterance.audio)[0] if is_inside_ark(utterance.audio) else utterance.audio
    if utterance.track:
        yield split_entry(utterance.track)[0]


def _check_commands(
    directory: Path, utterances: Sequence[Utterance], modality: ModalitySetting
) -> None:
    """Lips alone can do without the audio."""
    audio = [u.audio for u in utterances if is_command(u.audio)]
    needed = [u.video for u in utterances if is_command(u.video)] + audio * (modality != "video")
    if needed or (audio and not any(utterance.video for utterance in utterances)):
        raise LrkitError(
            f"{directory}: expected files, and found commands such as `{(needed or audio)[0]}`. "
            "If you trust this directory, run them with --allow-pipes"
        )
    if audio:
        log.warning("%s: going on without the audio of %d commands; --allow-pipes runs them",
                    directory / "wav.scp", len(audio))  # fmt: skip


def _run(plan: Extraction, wanted: Sequence[Utterance], total: int, jobs: Jobs) -> None:
    done, written, logs = 0, 0, plan.features.parents[1] / "log"
    with progress("extracting", total, total - len(wanted)) as advance:
        for count, size in run_jobs(plan.run, _jobs(plan, wanted), jobs, logs):
            advance(count)
            done, written = done + count, written + size
            needed = written / done * (len(wanted) - done)
            if needed > (free := shutil.disk_usage(plan.features).free):
                advice = ", or use --store compact" * (plan.form == "lossless")
                raise LrkitError(
                    f"{plan.features}: the rest needs about {needed / 1e9:.1f} GB, and "
                    f"{free / 1e9:.1f} GB are free; make room{advice}"
                )


def _jobs(plan: Extraction, wanted: Sequence[Utterance]) -> list[Job]:
    tracks = _usable(plan.tracks, wanted)
    known = {u.id: tracks[u.id] for u in wanted if u.id in tracks and plan.accepts(tracks[u.id], u)}
    untracked = (u for u in wanted if u.video and not u.track and u.id not in known)
    if plan.uses_video and plan.crop.tracked and not plan.landmarks and any(untracked):
        load_face_finder(find_landmark_file(plan.landmark_model))  # so that it fails once
    stored = current_records(plan.features, wanted)
    audio_only = {key for key, record in stored.items() if "sound_digest" in record.notes}
    return [
        Job(
            shard,
            {u.id: known[u.id] for u in shard if u.id in known},
            audio_only & {u.id for u in shard},
        )
        for shard in shards_of(wanted, LEAST_SHARD)
    ]


def _noted(records: Mapping[str, Record], note: str) -> dict:
    return {key: records[key].notes[note] for key in sorted(records) if note in records[key].notes}


def _kept_frames(records: Mapping[str, Record]) -> dict[str, int]:
    frames = _noted(records, "frames") | _noted(records, "sound_frames")
    return {key: count for key, count in frames.items() if "rejected" not in records[key].notes}


def _write_tables(features: Path, records: Mapping[str, Record]) -> None:
    frames = _kept_frames(records)
    places = {key: f"{records[key].shard.name}:{records[key].offset}" for key in frames}
    write_table(features / "feats.scp", places)
    for note in ("rejected", *REMARKS):
        noted = {key: value for key, value in _noted(records, note).items() if value}
        write_table(features / note, noted)


def _write_frame_counts(directory: Path, records: Mapping[str, Record]) -> None:
    """A table that is Kaldi's or the user's stays, since nothing here needs it."""
    if (directory / "feats.scp").exists():  # then the table counts its rows
        return
    path = directory / "utt2num_frames"
    if path.exists() and not (is_own(path, "extract") or _repeats_features(path)):
        log.warning("keeping %s, which has other counts than lrkit's; delete it to get those", path)
        return
    with replacing(path, "extract", overwrite=True) as temporary:
        # Kaldi wants every utterance here, and allows no 0, so a rejected one has 1.
        write_table(temporary, dict.fromkeys(records, 1) | _kept_frames(records))


def _repeats_features(path: Path) -> bool:
    """Whether nothing is lost with it, as when 0.4.0 wrote it or `lrkit data` carried it along."""
    rows = {(key, count) for _, key, count in read_rows(path) if count != "1"}
    for store in path.parent.glob("feats/*/"):
        for key, record in read_records(store):
            rows.discard((key, str(record.notes.get("frames") or record.notes.get("sound_frames"))))
    return not rows


def _report(
    features: Path, records: Mapping[str, Record], min_kept: float, uses_audio: bool
) -> None:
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
        usable = frames | (_noted(records, "sound_frames") if uses_audio else {})
        if len(usable) < min_kept * len(records):
            raise LrkitError(
                f"only {len(usable)} of {len(records)} utterances are usable, {causes}"
            )
        log.warning("%d rejected, %s", len(rejected), causes)
