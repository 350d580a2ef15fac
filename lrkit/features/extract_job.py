"""One extraction job: from some utterances to a shard of features and a shard of face tracks."""

import hashlib
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.fingerprint import digest_in, file_version
from lrkit.data.directory import Utterance, is_command
from lrkit.data.tables import is_inside_ark
from lrkit.features.kaldi import read_matrix
from lrkit.features.published_landmarks import LandmarkTree, read_published_track
from lrkit.features.records import Form, pack_audio, pack_video, source_of
from lrkit.features.shards import Adder, Record, new_shard
from lrkit.features.tracks import read_track
from lrkit.media.audio import SAMPLES_PER_FRAME, Pipes, open_pipes, read_audio, read_audio_alone
from lrkit.media.crop import CropSettings, FacePosition, crop_mouth
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file, landmark_digest
from lrkit.media.tracker import FIT_EVERY
from lrkit.media.tracking import ScorerFactory, Track, track_face
from lrkit.media.video import Video

Notes = dict[str, Any]
PUBLISHED = "published"
"""In place of a landmark model's digest."""


class Job(NamedTuple):
    utterances: Sequence[Utterance]
    known_tracks: Mapping[str, Record]
    audio_only: Container[str]
    """Those whose audio was stored alone. To an audio model they must stay the same data."""


@dataclass(frozen=True)
class Extraction:
    """What the jobs of one data directory have in common."""

    crop: CropSettings
    features: Path
    tracks: Path
    form: Form
    allow_pipes: bool
    landmark_model: Path | None
    landmark_digest: str | None
    """Of a model that was named. Without one, any stored track will do."""
    rows_per_frame: float
    """Of imported features."""
    face: int | None = None
    """Which to follow, from the left; 0 for the one that speaks; None for the same as before."""
    usual: FacePosition | None = None
    uses_video: bool = True
    """A model of audio alone needs no crops."""
    landmarks: LandmarkTree | None = None
    make_scorer: ScorerFactory | None = None

    def accepts(self, record: Record, utterance: Utterance) -> bool:
        """Whether it was made from the landmarks that are asked for."""
        if self.landmarks and utterance.video:
            then = record.notes.get("landmark_file")
            now = file_version(self.landmarks.file(utterance.video), then)
            if "landmark_file" not in record.notes or digest_in(now or "") != digest_in(then or ""):
                return False
            if record.notes["landmarks"] == PUBLISHED:
                return True
        return self.landmark_digest in (None, record.notes["landmarks"])

    def run(self, job: Job) -> tuple[int, int]:
        """Returns how many utterances and bytes it stored."""
        cv2.setNumThreads(1)
        (utterances, known_tracks, audio_only), size = job, 0
        with (
            new_shard(self.features) as add_features,
            new_shard(self.tracks) as add_track,
            open_pipes() as pipes,
        ):
            reader = _Reader(self, known_tracks, add_track, pipes)
            for utterance in utterances:
                notes: Notes = {
                    "source": source_of(utterance),
                    "landmarks": None,
                    "time": time.time(),
                }
                arrays = reader.read(utterance, notes)
                if utterance.id in audio_only and len(notes.get("digests", ())) == 2:
                    notes["sound_digest"] = notes["digests"][1]
                if self.form == "compact" and arrays:
                    notes["compact"] = arrays[0].shape
                    crops = pack_video(arrays[0]) if arrays[0].size else arrays[0]
                    arrays = [crops, *map(pack_audio, arrays[1:])]
                add_features(utterance.id, notes, arrays)
                size += sum(array.nbytes for array in arrays)
        return len(utterances), size


@dataclass(frozen=True)
class _Reader:
    plan: Extraction
    known_tracks: Mapping[str, Record]
    add_track: Adder
    pipes: Pipes

    def read(self, utterance: Utterance, notes: Notes) -> list[np.ndarray]:
        """The crops, and the audio if there is any. What is learned on the way goes in `notes`."""
        try:
            crops, origin = self._video(utterance, notes)
        except MediaError as error:
            notes["no_picture"] = self.pipes.explain(error)
            arrays = self._audio_alone(utterance, notes)
            if utterance.video or not arrays:
                notes["rejected"] = notes["no_picture" if utterance.video else "no_sound"]
            return arrays
        arrays = [crops]
        try:
            arrays.append(self._audio(utterance, len(crops), origin))
        except MediaError as error:
            notes["no_sound"] = self.pipes.explain(error)
        if not self.plan.uses_video:
            notes["uncropped"] = True
            notes |= _audio_notes(arrays[1]) if arrays[1:] else {"rejected": notes["no_sound"]}
            return [np.zeros(0, np.uint8), arrays[1]] if arrays[1:] else []
        notes |= {"frames": len(crops), "digests": [_digest(array) for array in arrays]}
        return arrays

    def _audio(self, utterance: Utterance, frames: int, origin: float | None) -> np.ndarray:
        start = segment.start if (segment := utterance.segment) else 0.0
        origin = origin if utterance.audio == utterance.video else None
        return read_audio(self._audio_file(utterance), frames, start, origin, whole=not segment)

    def _video(self, utterance: Utterance, notes: Notes) -> tuple[np.ndarray, float | None]:
        """The crops or imported features, and the timestamp of the video's first frame."""
        crop, segment = self.plan.crop, utterance.segment
        if not utterance.video:
            raise MediaError(
                f"it has no entry in {'feats' if crop.mode == 'imported' else 'video'}.scp"
            )
        file = self._file(utterance.video)
        if crop.mode == "imported":
            entry = str(file) if is_command(utterance.video) else utterance.video
            matrix = read_matrix(entry, self.plan.rows_per_frame)
            notes |= {"columns": matrix.shape[1], "rows_per_frame": self.plan.rows_per_frame}
            return matrix, None
        video, track = Video(file, *(segment[1:] if segment else ())), None
        if not self.plan.uses_video:  # its audio is still cut to the video, as for other models
            return np.zeros((sum(1 for _ in video.frames()), 0), np.uint8), video.origin
        if utterance.track and crop.mode != "cropped":
            track = read_track(utterance.track, video)
        elif crop.needs_track(video):
            track = self._track(utterance, video, notes)
            notes["other_faces"] = track.other_faces
            if not len(track.fitted):
                notes["no_face"] = track.frames
        if track and crop.mode == "landmarks":
            if len(track.hidden) or not len(track.fitted):
                raise MediaError(f"{file}: the face is lost for more than a second")
            notes["columns"] = (shapes := track.lip_shapes()).shape[1]
            next(video.frames())  # a given track has not opened it
            return shapes, video.origin
        crops, notes["bridged_frames"] = crop_mouth(video, crop, track, self.plan.usual)
        if video.damaged_frames or video.broken_off:
            notes["damaged_frames"] = max(video.damaged_frames, 1)
        return crops, video.origin

    def _track(self, utterance: Utterance, video: Video, notes: Notes) -> Track:
        known, face = self.known_tracks.get(utterance.id), self.plan.face
        if face is None:
            face = face_of(known) if known else 0
        if face:
            notes["face"] = face
        # Stored tracks have too few landmarks to show speech, and other crops must not change.
        cached = self.plan.crop.mode != "landmarks"
        if cached and known and face_of(known) == face:
            origin = {"landmarks", "landmark_file", "no_landmarks"} & known.notes.keys()
            notes |= {note: known.notes[note] for note in sorted(origin)}
            count = known.notes.get("arrays", 5 if known.notes.get("eventful") else 2)
            fitted, landmarks, *others = map(known.array, range(count))
            return Track(fitted, landmarks, *known.notes["counts"], *others)
        track = self._published(utterance, video, notes) or self._tracked(
            utterance, video, face, notes
        )
        counts, arrays = (track.frames, track.bridged_frames, track.other_faces), track.arrays()
        if cached:
            self.add_track(utterance.id, {**notes, "counts": counts, "arrays": len(arrays)}, arrays)
        return track

    def _published(self, utterance: Utterance, video: Video, notes: Notes) -> Track | None:
        if not (self.plan.landmarks and utterance.video):
            return None
        file = self.plan.landmarks.file(utterance.video)
        notes["landmark_file"] = file_version(file)
        try:
            track = read_published_track(Path(file), video)
        except MediaError as error:
            notes["no_landmarks"] = str(error)
            return None
        notes["landmarks"] = PUBLISHED
        return track

    def _tracked(self, utterance: Utterance, video: Video, face: int, notes: Notes) -> Track:
        models, usual = find_landmark_file(self.plan.landmark_model), self.plan.usual
        notes["landmarks"] = landmark_digest(models)
        usual_mouth = usual.pose(video.size)[0] if usual else None

        def audio() -> Iterator[np.ndarray]:
            samples = self._audio(utterance, sum(1 for _ in video), video.origin)
            yield from samples.reshape(-1, SAMPLES_PER_FRAME)

        return track_face(
            video,
            load_face_finder(models),
            face,
            usual_mouth=usual_mouth,
            scorer=self.plan.make_scorer(audio()) if self.plan.make_scorer else None,
            fit_every=1 if self.plan.crop.mode == "landmarks" else FIT_EVERY,
            any_gaps=self.plan.crop.as_published,
        )

    def _audio_alone(self, utterance: Utterance, notes: Notes) -> list[np.ndarray]:
        """No crops and the audio, for audio models; or nothing."""
        try:
            span = utterance.segment[1:] if utterance.segment else ()
            audio = read_audio_alone(self._audio_file(utterance), *span)
        except MediaError as error:
            notes["no_sound"] = self.pipes.explain(error)
            return []
        notes |= _audio_notes(audio)
        return [np.zeros(0, np.uint8), audio]

    def _audio_file(self, utterance: Utterance) -> Path:
        if not utterance.audio:
            raise MediaError("it has no audio in wav.scp")
        if is_inside_ark(utterance.audio):
            return self.pipes.output(utterance.audio)
        return self._file(utterance.audio)

    def _file(self, entry: str) -> Path:
        if not is_command(entry):
            return Path(entry)
        if not self.plan.allow_pipes:
            raise MediaError(f"`{entry}` is a command, which runs only with --allow-pipes")
        return self.pipes.output(entry)


def face_of(record: Record) -> int:
    """The number of the face that was chosen for a track or for crops, or 0."""
    return record.notes.get("face", 0)


def _audio_notes(audio: np.ndarray) -> Notes:
    return {"sound_frames": len(audio) // SAMPLES_PER_FRAME, "sound_digest": _digest(audio)}


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.data).hexdigest()[:16]
