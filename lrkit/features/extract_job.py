"""One extraction job: from some utterances to a shard of features and a shard of face tracks."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.data.directory import Utterance
from lrkit.features.shards import Adder, Record, new_shard
from lrkit.features.store import source_of
from lrkit.media.audio import SAMPLES_PER_FRAME, read_sound, read_sound_alone
from lrkit.media.crop import CropSettings, crop_mouth
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.tracking import Track, track_face
from lrkit.media.video import Video


@dataclass(frozen=True)
class ExtractJob:
    utterances: Sequence[Utterance]
    crop: CropSettings
    features: Path
    tracks: Path
    known_tracks: Mapping[str, Record]
    landmark_model: Path | None
    landmark_digest: str | None

    def run(self) -> int:
        cv2.setNumThreads(1)
        with new_shard(self.features) as add_features, new_shard(self.tracks) as add_track:
            for utterance in self.utterances:
                notes = {
                    "source": source_of(utterance),
                    "landmarks": self.landmark_digest,
                    "time": time.time(),
                }
                try:
                    arrays = self._extract(utterance, notes, add_track)
                except MediaError as error:
                    notes["no_picture"] = str(error)
                    arrays = _sound_alone(utterance, notes)
                    if utterance.video or not arrays:
                        notes["rejected"] = notes["no_picture" if utterance.video else "no_sound"]
                add_features(utterance.id, notes, arrays)
        return len(self.utterances)

    def _extract(
        self, utterance: Utterance, notes: dict[str, Any], add_track: Adder
    ) -> list[np.ndarray]:
        """The crops, and the sound if there is any. What is learned on the way goes in `notes`."""
        if not utterance.video:
            raise MediaError("it has no picture in video.scp")
        segment = utterance.segment
        video = Video(Path(utterance.video), *(segment[1:] if segment else ()))
        track = None
        if self.crop.needs_track(video):
            track = self._track(utterance.id, video, notes, add_track)
            notes["other_faces"] = track.other_faces
        crops, notes["bridged_frames"] = crop_mouth(video, self.crop, track)
        arrays = [crops]
        try:
            origin = video.origin if utterance.audio == utterance.video else None
            sound_file, frames = _sound_file(utterance), len(crops)
            arrays.append(read_sound(sound_file, frames, video.start, origin, whole=not segment))
        except MediaError as error:
            notes["no_sound"] = str(error)
        notes |= {"frames": len(crops), "digests": [_digest(array) for array in arrays]}
        return arrays

    def _track(self, key: str, video: Video, notes: Mapping[str, Any], add_track: Adder) -> Track:
        if known := self.known_tracks.get(key):
            fitted, landmarks = known.arrays(2)
            return Track(fitted, landmarks, *known.notes["counts"])
        track = track_face(video, load_face_finder(find_landmark_file(self.landmark_model)))
        counts = track.frames, track.bridged_frames, track.other_faces
        add_track(key, {**notes, "counts": counts}, [track.fitted, track.landmarks])
        return track


def _sound_file(utterance: Utterance) -> Path:
    if not utterance.audio:
        raise MediaError("it has no sound in wav.scp")
    return Path(utterance.audio)


def _sound_alone(utterance: Utterance, notes: dict[str, Any]) -> list[np.ndarray]:
    """No crops and the sound, for the models that hear; or nothing."""
    try:
        span = utterance.segment[1:] if utterance.segment else ()
        sound = read_sound_alone(_sound_file(utterance), *span)
    except MediaError as error:
        notes["no_sound"] = str(error)
        return []
    notes |= {"sound_frames": len(sound) // SAMPLES_PER_FRAME, "sound_digest": _digest(sound)}
    return [np.zeros(0, np.uint8), sound]


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.data).hexdigest()[:16]
