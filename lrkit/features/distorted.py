"""An utterance's crops from a distorted copy of its video, in which the face is tracked anew."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lrkit.core.errors import MediaError, UsageError
from lrkit.core.log import log
from lrkit.data.directory import Utterance, is_command
from lrkit.features.store import FeatureSet, usual_face
from lrkit.media.crop import crop_mouth
from lrkit.media.distortions import DistortionName, write_distorted
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.tracking import track_face
from lrkit.media.video import Video


def distorted_crops(
    features: FeatureSet, utterance: Utterance, distortion: DistortionName, rng: np.random.Generator
) -> np.ndarray | None:
    """As many as were stored, or None if `extract` would reject the copy."""
    if features.imported or not utterance.video or is_command(utterance.video):
        raise UsageError(f"{features.directory}: --distort needs a video file for {utterance.id}")
    original = Video(Path(utterance.video), *(utterance.segment[1:] if utterance.segment else ()))
    stored = features.video(utterance)[:, :, :: -1 if distortion == "mirrored" else 1]
    with TemporaryDirectory() as folder:
        write_distorted(original, distortion, path := Path(folder, "copy.mp4"), rng)
        try:
            faces = list(_each_face(Video(path), features))
        except MediaError as error:
            cause = str(error).removeprefix(f"{path}: ")
            log.warning("%s has no hypothesis: once distorted, %s", utterance.id, cause)
            return None
    # The face may have been chosen by its number, by the audio or by `mine`.
    fitted = (crops.take(np.arange(len(stored)), 0, mode="clip") for crops in faces)
    return max(fitted, key=lambda crops: np.vdot(_standard(crops), _standard(stored)))


def _each_face(video: Video, features: FeatureSet) -> Iterator[np.ndarray]:
    """The crops of the speaker, and then of each face in view if there are several."""
    crop = features.crop
    usual = usual_face(features.directory) if crop.tracked else None
    if not crop.needs_track(video):
        yield crop_mouth(video, crop, None, usual).crops
        return
    follow = partial(
        track_face,
        video,
        load_face_finder(find_landmark_file(None)),
        usual_mouth=usual.pose(video.size)[0] if usual else None,
        any_gaps=crop.as_published,
    )
    yield crop_mouth(video, crop, track := follow(), usual).crops
    for face in range(1, track.other_faces + 2) if track.other_faces else ():
        with suppress(MediaError):
            yield crop_mouth(video, crop, follow(face), usual).crops


def _standard(crops: np.ndarray) -> np.ndarray:
    return (crops - crops.mean()) / (crops.std() + 1e-3)
