"""From a video file to its words."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.log import log
from lrkit.features.senses import Clip
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.inference.setups import Choice, StoredSetups
from lrkit.media.audio import SAMPLES_PER_FRAME, read_sound, read_sound_alone
from lrkit.media.crop import crop_mouth
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.tracking import track_face
from lrkit.media.video import FRAME_RATE, Video

MAX_SECONDS = 30
"""A video is read as one utterance."""


@dataclass(frozen=True)
class Transcription:
    text: str
    seconds: float

    def __str__(self) -> str:
        return self.text


class ClipReader:
    """Takes from files what a model reads: mouth crops, sound or both."""

    def __init__(self, model: TrainedRecognizer, landmark_model: str | PathLike[str] | None):
        if model.config.crop.mode == "imported":
            raise LrkitError(
                f"{model.files.path}: it reads another toolkit's features, and not video"
            )
        self._model = model
        self._landmark_model = Path(landmark_model) if landmark_model else None

    def read(self, path: Path) -> Clip:
        """A model of both senses makes do with the one that a file has."""
        modality = self._model.config.model.modality
        if modality == "audio":
            return _hear_alone(path)
        try:
            video = Video(path, max_seconds=MAX_SECONDS)
            clip: Clip = {"video": self._crops(video)}
        except MediaError as error:
            if modality == "video":
                raise
            try:
                clip = _hear_alone(path)
            except MediaError:
                raise error from None
            log.warning("%s; using the sound alone", error)
            return clip
        if modality == "av":
            try:
                sound = read_sound(path, len(clip["video"]), origin=video.origin)
                clip["audio"] = sound.reshape(-1, SAMPLES_PER_FRAME)
            except MediaError as error:
                log.warning("%s; using the lips alone", error)
        return clip

    def _crops(self, video: Video) -> np.ndarray:
        crop, track = self._model.config.crop, None
        if crop.needs_track(video):
            track = track_face(video, load_face_finder(find_landmark_file(self._landmark_model)))
            if track.other_faces:
                log.warning("%s: several faces; reading the one whose lips move most", video.path)
        return crop_mouth(video, crop, track).crops


class LipReader:
    """What `lrkit.load_model` returns."""

    def __init__(
        self,
        directory: str | PathLike[str],
        *,
        lm: Choice = None,
        grammar: Choice = None,
        second_lm: Choice = None,
        lexicon: Choice = None,
        hot_words: Sequence[str] = (),
        device: str = "auto",
        landmark_model: str | PathLike[str] | None = None,
    ):
        self._model = TrainedRecognizer(Path(directory), device)
        self._clips = ClipReader(self._model, landmark_model)
        language, self._settings = StoredSetups(self._model.files).choose(
            lm, grammar, second_lm, lexicon, hot_words
        )
        self._searcher = Searcher(self._model, language)
        self._searcher.check(self._settings)

    def transcribe(self, video: str | PathLike[str]) -> Transcription:
        """Read a video with the senses that the model has. Its name is not used.

        Raises `LrkitError`, naming the file and the cause, if it cannot be read.
        """
        clip = self._clips.read(Path(video))
        text = self._searcher.best_text(self._model.encode(clip), self._settings)
        return Transcription(text, len(next(iter(clip.values()))) / FRAME_RATE)


def _hear_alone(path: Path) -> Clip:
    return {"audio": read_sound_alone(path, max_seconds=MAX_SECONDS).reshape(-1, SAMPLES_PER_FRAME)}
