"""Placing the mouth as Auto-AVSR and AV-HuBERT do: by aligning each face with a mean face."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lrkit.media.faces import MOUTH

REACH = 6
"""A frame's pose depends on the landmarks of this many frames on either side."""
MEAN_FACE = {
    28: (128.4885, 106.9246), 33: (128.8702, 137.3025), 36: (92.5225, 94.3688),
    39: (112.7724, 94.9436), 42: (145.5251, 94.5350), 45: (166.6771, 93.5656),
    48: (107.1676, 157.1961), 54: (152.1928, 156.9871),
}  # fmt: skip
"""The nose and the corners of the eyes and mouth, in a picture of 256x256 pixels."""
CROP_SIDE, CROP_SPAN = 88, 1.645
"""Auto-AVSR's crop, in pixels of that picture and in its eye distances."""
AV_HUBERT_POINTS, AV_HUBERT_WINDOW = [33, 36, 39, 42, 45], 12


def mean_face_poses(
    fitted: np.ndarray, landmarks: np.ndarray, frames: int, wanted: range
) -> tuple[np.ndarray, np.ndarray]:
    """The mouth's centre and the line from eye to eye, from the landmarks of `fitted` frames.

    Each frame takes a fit of its own, so those that are not `wanted` are left 0.
    """
    landmarks = _on_every_frame(fitted, landmarks, frames)
    target, poses = np.array(list(MEAN_FACE.values())), np.zeros((2, frames), complex)
    for frame in range(max(wanted.start, 0), min(wanted.stop, frames)):
        reach = min(REACH, frame, frames - 1 - frame)
        steady = landmarks[frame - reach : frame + reach + 1].mean(0)
        steady += landmarks[frame].mean() - steady.mean()
        points = steady[list(MEAN_FACE)]
        # The least median of squares, which may leave out the mouth's corners or a misplaced point.
        fit, _ = cv2.estimateAffinePartial2D(
            np.column_stack([points.real, points.imag]), target, method=cv2.LMEDS
        )
        turn, shift = complex(*fit[:, 0]), complex(*fit[:, 2])
        poses[:, frame] = _pose(steady[MOUTH].mean(), turn, shift)
    return poses[0], poses[1]


def av_hubert_poses(
    fitted: np.ndarray, landmarks: np.ndarray, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `mean_face_poses`, but by least squares on the mean of a frame and the 11 after it.

    The last frames keep the last fit, and the mouth's place is not smoothed.
    """
    landmarks, window = _on_every_frame(fitted, landmarks, frames), min(AV_HUBERT_WINDOW, frames)
    means = sliding_window_view(landmarks[:, AV_HUBERT_POINTS], window, axis=0).mean(-1)
    points = means[np.minimum(np.arange(frames), frames - window)]
    target = np.array([complex(*MEAN_FACE[point]) for point in AV_HUBERT_POINTS])
    centred = points - points.mean(1, keepdims=True)
    turn = centred.conj() @ target / (abs(centred) ** 2).sum(1)
    return _pose(landmarks[:, MOUTH].mean(1), turn, target.mean() - turn * points.mean(1))


def _on_every_frame(fitted: np.ndarray, landmarks: np.ndarray, frames: int) -> np.ndarray:
    return np.array([np.interp(np.arange(frames), fitted, z) for z in landmarks.T]).T


def _pose(
    mouth: np.ndarray | complex, turn: np.ndarray | complex, shift: np.ndarray | complex
) -> tuple[np.ndarray, np.ndarray]:
    # The crop is cut from the aligned picture, so its edges lie between whole pixels there.
    centre = np.round(turn * mouth + shift) - (0.5 + 0.5j)
    return (centre - shift) / turn, np.divide(CROP_SIDE / CROP_SPAN, turn)
