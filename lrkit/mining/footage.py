"""One video's sound, shots and faces, each worked out once and kept on disk."""

import wave
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.files import atomic
from lrkit.core.fingerprint import Stamp, content_name, fingerprint
from lrkit.features.shards import write_arrays
from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME, stream_audio_alone
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import landmark_digest
from lrkit.media.tracking import FaceTrack, track_everybody
from lrkit.media.video import FRAME_RATE, Video
from lrkit.sync.detection import FIT_EVERY

MAX_HOURS = 12
WAV_HEADER = 44
TRACKER = 3
"""Its version. Faces that another found are looked for again."""


@dataclass(frozen=True)
class Faces:
    size: tuple[int, int]
    shot_ends: list[int]
    tracks: list[FaceTrack]


@dataclass(frozen=True)
class Footage:
    """Frames count from the video's first, and the sound is laid out as the file has it."""

    video: Path
    work: Path
    audio_file: Path

    @property
    def version(self) -> str:
        return fingerprint(content_name(self.video, self.work / ".version"))

    def keep(self, path: Path, inputs: object, write: Callable[[Path], object]) -> None:
        """Write the file, unless it was made from this video and these inputs."""
        stamp = Stamp(self.work / f".{path.name}.stamp", fingerprint(self.version, inputs), [path])
        if not stamp.is_current():
            with atomic(path) as temporary:
                write(temporary)
            stamp.record()

    def store_audio(self) -> None:
        def frames() -> Iterable[np.ndarray]:
            next((video := self.open()).frames())
            for number, samples in enumerate(stream_audio_alone(self.video, video.origin)):
                if number > MAX_HOURS * 3600 * FRAME_RATE:
                    raise MediaError(f"{self.video}: longer than {MAX_HOURS} hours; cut it")
                yield samples

        self.keep(self.audio_file, None, lambda path: write_wav(path, frames()))

    def store_faces(self, landmark_model: Path) -> None:
        def write(path: Path) -> None:
            video = self.open()
            ends, tracks = track_everybody(video, load_face_finder(landmark_model), FIT_EVERY)
            header = [video.size, ends, [(s.start, s.identity) for s in tracks]]
            with path.open("wb") as file:
                write_arrays(file, (np.array(values, int) for values in header))
                write_arrays(file, (array for s in tracks for array in s.arrays()))

        self.keep(self.work / "faces", [TRACKER, landmark_digest(landmark_model)], write)
        for name in "crops", ".crops.stamp", "harvest.json", ".harvest.json.stamp":  # from 0.4.0
            (self.work / name).unlink(missing_ok=True)

    @property
    def audio(self) -> np.ndarray:
        """(frames, samples)."""
        samples = np.memmap(self.audio_file, "<i2", "r", WAV_HEADER)
        return np.asarray(samples).reshape(-1, SAMPLES_PER_FRAME)

    @cached_property
    def faces(self) -> Faces:
        with (self.work / "faces").open("rb") as file:
            (width, height), ends, starts = (np.load(file).tolist() for _ in range(3))
            tracks = [FaceTrack(*row, *(np.load(file) for _ in range(5))) for row in starts]
        return Faces((width, height), ends, tracks)

    def open(self) -> Video:
        return Video(self.video, max_seconds=MAX_HOURS * 3600)


def write_wav(path: Path, pieces: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for samples in pieces:
            wav.writeframesraw(samples.tobytes())
