"""From a video file to its words."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from lrkit.core.log import log
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.inference.setups import Choice, StoredSetups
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


class LipReader:
    """What `lrkit.load_model` returns."""

    def __init__(
        self,
        directory: str | PathLike[str],
        *,
        lm: Choice = None,
        grammar: Choice = None,
        device: str = "auto",
        landmark_model: str | PathLike[str] | None = None,
    ):
        self._model = TrainedRecognizer(Path(directory), device)
        language, self._settings = StoredSetups(self._model.files).choose(lm, grammar)
        self._searcher = Searcher(self._model, language)
        self._searcher.check(self._settings)
        self._landmark_model = Path(landmark_model) if landmark_model else None

    def transcribe(self, video: str | PathLike[str]) -> Transcription:
        """Read the lips in a video. Its sound and its name are not used.

        Raises `LrkitError`, naming the file and the cause, if it cannot be read.
        """
        frames = Video(Path(video), max_seconds=MAX_SECONDS)
        crop, track = self._model.config.crop, None
        if crop.needs_track(frames):
            track = track_face(frames, load_face_finder(find_landmark_file(self._landmark_model)))
            if track.other_faces:
                log.warning("%s: several faces; reading the one whose lips move most", video)
        crops = crop_mouth(frames, crop, track).crops
        text = self._searcher.best_text(self._model.encode(crops), self._settings)
        return Transcription(text, len(crops) / FRAME_RATE)
