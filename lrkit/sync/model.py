"""A trained sync network, run on the audio and the faces of a whole recording.

It gives a vector for each frame of each. Their product is about 0.3 where a face makes the audio,
and 0 on average where it does not.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from safetensors.numpy import load_file

from lrkit.core.fingerprint import file_digest
from lrkit.core.jobs import even_size
from lrkit.media.crop import crop_everybody
from lrkit.media.tracking import FaceTrack
from lrkit.media.video import Video
from lrkit.sync import lips

PRETRAINED = Path(__file__).with_name("pretrained")
"""The model directory that ships with lrkit."""
CHUNK, CONTEXT = 100, 12
"""Frames. Inputs are normalised over about as long as a training clip lasts."""
TREND, USUAL_LENGTH = 25, 0.85
"""What a vector has in common with so many round it fits any audio or face alike, and is removed.
The rest has about that length."""
STILL = 0.004
"""Lips that move by less, in head widths, count for less: normalising would make speech of it."""


class SyncModel(ABC):
    def __init__(self, version: str):
        self.version = version

    @abstractmethod
    def encode_audio(self, audio: np.ndarray) -> np.ndarray:
        """(frames, samples) to (frames, size)."""

    @abstractmethod
    def encode_faces(self, video: Video, faces: Sequence[FaceTrack]) -> list[np.ndarray]:
        """(frames of the track, size) for each."""


class LandmarkSyncModel(SyncModel):
    def __init__(self, version: str, weights: Mapping[str, np.ndarray]):
        super().__init__(version)
        self._weights = weights

    def encode_faces(self, video: Video, faces: Sequence[FaceTrack]) -> list[np.ndarray]:
        return [self.encode_lips(face.track().lip_shapes()) for face in faces]

    def encode_lips(self, shapes: np.ndarray) -> np.ndarray:
        vectors = _in_chunks(lambda part: self._embed("video", lips.lip_features(part)), shapes)
        changes = shapes - lips.running_mean(shapes, lips.SYLLABLES)
        power = lips.running_mean(np.square(changes).mean(1, keepdims=True), TREND)
        return vectors * np.sqrt(power.clip(0, STILL**2)) / STILL

    def encode_audio(self, audio: np.ndarray) -> np.ndarray:
        return _in_chunks(
            lambda part: self._embed("audio", lips.audio_features(lips.band_powers(part))), audio
        )

    def _embed(self, stream: str, features: np.ndarray) -> np.ndarray:
        padded, weights = np.pad(features, ((lips.REACH, lips.REACH), (0, 0))), self._weights
        layers = [f"members.{{}}.{stream}.{number}" for number in range(lips.LAYERS)]
        members = sum(name.endswith(f".{stream}.0.bias") for name in weights)
        names = ([layer.format(member) for layer in layers] for member in range(members))
        stacks = ([(weights[f"{n}.weight"], weights[f"{n}.bias"]) for n in own] for own in names)
        return _joined([lips.embed(padded, stack) for stack in stacks])


class PixelSyncModel(SyncModel):
    """On mouth crops. It opens its files when it is used, so that it can be sent to a job."""

    def __init__(self, version: str, path: Path, device: str):
        super().__init__(version)
        self._path, self._device = path, device

    def encode_faces(self, video: Video, faces: Sequence[FaceTrack]) -> list[np.ndarray]:
        from lrkit.experiment.model_dir import ModelDir

        crop, encode = ModelDir(self._path).config.crop.replace(mode="track"), self._open("video")
        crops, vectors = dict[int, list[np.ndarray]](), dict[int, np.ndarray]()
        for number, frame, pixels in crop_everybody(video, faces, crop):
            crops.setdefault(number, []).append(pixels)
            if frame == faces[number].end - 1:
                vectors[number] = _rescaled(_in_chunks(encode, np.array(crops.pop(number))))
        return [vectors[number] for number in range(len(faces))]

    def encode_audio(self, audio: np.ndarray) -> np.ndarray:
        return _rescaled(_in_chunks(self._open("audio"), audio))

    def _open(self, stream: Literal["video", "audio"]) -> Callable[[np.ndarray], np.ndarray]:
        from lrkit.experiment.device import choose_device
        from lrkit.experiment.model_dir import ModelDir
        from lrkit.sync.network import SyncEnsemble

        network = ModelDir(self._path).load("sync_network").to(choose_device(self._device))
        assert isinstance(network, SyncEnsemble)
        return lambda clip: _joined(network.encode_clip(stream, clip))


@cache
def pretrained_model() -> LandmarkSyncModel:
    file = PRETRAINED / "model.safetensors"
    return LandmarkSyncModel(file_digest(file), load_file(file))


def load_sync_model(path: Path | None = None, device: str = "auto") -> SyncModel:
    """From a model directory of either kind, or else the one that ships with lrkit."""
    if not path:
        return pretrained_model()
    from lrkit.experiment.device import choose_device
    from lrkit.experiment.model_dir import ModelDir

    choose_device(device)
    weights = (files := ModelDir(path)).load("sync_network").state_dict()
    if files.config.crop.mode != "landmarks":
        return PixelSyncModel(files.fingerprint, path, device)
    return LandmarkSyncModel(files.fingerprint, {name: t.numpy() for name, t in weights.items()})


def _joined(members: Sequence[np.ndarray]) -> np.ndarray:
    """The product of two such vectors is the mean of the members' products."""
    return np.hstack(members) / len(members) ** 0.5


def _in_chunks(encode: Callable[[np.ndarray], np.ndarray], frames: np.ndarray) -> np.ndarray:
    size, parts = even_size(len(frames), CHUNK), []
    for start in range(0, len(frames), size):
        before = min(start, CONTEXT)
        parts.append(encode(frames[start - before : start + size + CONTEXT])[before:][:size])
    return (vectors := np.concatenate(parts)) - lips.running_mean(vectors, TREND)


def _rescaled(vectors: np.ndarray) -> np.ndarray:
    """Networks on pixels differ in how much of a vector is trend, and one threshold serves all."""
    power = lips.running_mean(np.square(vectors).sum(1, keepdims=True), CHUNK + 1)
    return USUAL_LENGTH * vectors / np.sqrt(power.clip(0) + 1e-6)
