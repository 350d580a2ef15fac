"""Where the face is in a corpus whose clips are all centred on it."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.log import log
from lrkit.data.directory import Utterance
from lrkit.media.crop import CorpusFace, mouth_poses
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.tracking import track_face
from lrkit.media.video import Video

MEASURED_CLIPS, MEASURED_SECONDS = 60, 0.8
USUAL_MOUTH, USUAL_EYE_DISTANCE = (0.5, 0.57), 0.25
"""As shares of the frame's width. A crop of two eye distances is then the middle half."""


def measure_face(utterances: Sequence[Utterance], frame: int) -> CorpusFace:
    """The median over some clips, for the clips in which no face is found, and for fixed crops."""
    sample = heapq.nsmallest(MEASURED_CLIPS, utterances, lambda u: sha256(u.id.encode()).digest())
    try:
        size, poses = _poses([Path(utterance.video or "") for utterance in sample])
    except LrkitError as error:
        log.warning("%s; taking the face to be in its usual place", error)
        shares = *USUAL_MOUTH, USUAL_EYE_DISTANCE
        across, down, eyes = (round(share * frame, 1) for share in shares)
        return CorpusFace(
            frame=(frame, frame), mouth=(across, down), eye_distance=eyes, fixed=False
        )
    across, down, eyes = ((2 * np.median(poses, 0)).round() / 2).tolist()
    log.info("in %d clips of %dx%d, the mouth is at (%g, %g) and the eyes are %g pixels apart",
             len(poses), *size, across, down, eyes)  # fmt: skip
    return CorpusFace(frame=size, mouth=(across, down), eye_distance=eyes, fixed=False)


def _poses(paths: Sequence[Path]) -> tuple[tuple[int, int], list[tuple[float, float, float]]]:
    """The commonest frame size, and the mouth's place and the eye distance in each such clip."""
    finder, found = load_face_finder(find_landmark_file(None)), defaultdict(list)
    for path in paths:
        with suppress(MediaError):
            video = Video(path, 0, MEASURED_SECONDS)
            mouth, eyes = (values.mean() for values in mouth_poses(track_face(video, finder)))
            found[video.size].append((mouth.real, mouth.imag, abs(eyes)))
    size = max(found, key=lambda size: len(found[size]), default=None)
    if size is None or len(found[size]) < len(paths) / 4:
        raise LrkitError(f"too few of {len(paths)} clips show a face that can be measured")
    return size, found[size]
