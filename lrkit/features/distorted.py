"""An utterance's crops from a distorted copy of its video, in which the face is tracked anew."""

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
    usual = usual_face(features.directory) if features.crop.tracked else None
    with TemporaryDirectory() as folder:
        write_distorted(original, distortion, path := Path(folder, "copy.mp4"), rng)
        video, track = Video(path), None
        try:
            if features.crop.needs_track(video):
                finder = load_face_finder(find_landmark_file(None))
                mouth = usual.pose(video.size)[0] if usual else None
                track = track_face(video, finder, usual_mouth=mouth)
            crops = crop_mouth(video, features.crop, track, usual).crops
        except MediaError as error:
            cause = str(error).removeprefix(f"{path}: ")
            log.warning("%s has no hypothesis: once distorted, %s", utterance.id, cause)
            return None
    return crops.take(np.arange(features.frames(utterance)), 0, mode="clip")
