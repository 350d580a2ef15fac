import av
import cv2
import numpy as np
from support import ffmpeg

from lrkit.media.crop import CropSettings, crop_mouth, mouth_poses
from lrkit.media.faces import MOUTH
from lrkit.media.mean_face import CROP_SIDE, CROP_SPAN, MEAN_FACE, REACH
from lrkit.media.tracking import Track
from lrkit.media.video import Video

EYES = CROP_SIDE / CROP_SPAN
PUBLISHED = CropSettings(width=88, height=88, span=CROP_SPAN, anchor="mean_face", as_published=True)


def mean_face_poses(landmarks):
    frames = len(landmarks)
    return mouth_poses(Track(np.arange(frames), landmarks, frames, 0, 0), "mean_face")


def mean_face():
    face = np.full(68, 129.2 + 158.1j)
    face[list(MEAN_FACE)] = [complex(*point) for point in MEAN_FACE.values()]
    return face


def test_the_crop_is_the_same_part_of_a_face_that_is_turned_scaled_and_moving():
    face, turn, shifts = mean_face(), 0.6 * np.exp(0.3j), np.arange(20) ** 2 * (1 + 2j)
    assert np.round(face[MOUTH].mean()) == 129 + 158j
    centres, eyes = mean_face_poses(turn * face + shifts[:, None])
    # Columns 81 to 176 and rows 110 to 205 of the mean face's picture.
    np.testing.assert_allclose(centres, turn * (128.5 + 157.5j) + shifts, atol=1e-2)
    np.testing.assert_allclose(eyes, turn * EYES, atol=1e-2)


def test_a_smile_does_not_change_the_scale():
    face = mean_face()
    face[[48, 54]] += -12, 12
    np.testing.assert_allclose(mean_face_poses(face[None])[1], EYES, atol=1e-2)


def test_scale_is_averaged_over_the_reach_and_less_at_the_ends():
    sizes = np.ones(30)
    sizes[[1, 20]] = 2
    reaches = np.minimum(REACH, np.minimum(np.arange(30), np.arange(30)[::-1]))
    expected = [sizes[n - reach : n + reach + 1].mean() for n, reach in enumerate(reaches)]
    eyes = mean_face_poses(sizes[:, None] * mean_face())[1]
    np.testing.assert_allclose(eyes / EYES, expected, atol=1e-3)


def test_av_hubert_looks_twelve_frames_ahead_and_keeps_the_last_fit():
    sizes = 1 + np.arange(20) / 10
    landmarks = sizes[:, None] * mean_face()
    landmarks[:, 28] += 30  # not among its points
    centres, eyes = mouth_poses(Track(np.arange(20), landmarks, 20, 0, 0), "av_hubert")
    scales = np.array([sizes[min(n, 8) :][:12].mean() for n in range(20)])
    np.testing.assert_allclose(eyes, scales * EYES, atol=1e-6)
    mouths = np.round(landmarks[:, MOUTH].mean(1) / scales) - (0.5 + 0.5j)
    np.testing.assert_allclose(centres, scales * mouths, atol=1e-6)


def test_a_published_crop_is_cut_from_the_warped_rgb_and_no_frame_is_refused(tmp_path):
    graph = "testsrc2=s=320x240:d=0.4,drawbox=t=fill:enable='gt(n,2)'"
    path = ffmpeg("-f", "lavfi", "-i", graph, "-pix_fmt", "yuv420p", tmp_path / "v.mp4")
    turn, shift = 2.2 * np.exp(0.2j), 30 - 240j  # large, and partly beyond the frame
    face, second_shot = (turn * mean_face() + shift)[None], np.array([2])
    track = Track(np.array([3]), face, 10, 9, 0, second_shot, hidden=np.array([0, 1]))
    crops = crop_mouth(Video(path), PUBLISHED, track).crops
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    with av.open(path) as container:
        for crop, frame in zip(crops, container.decode(video=0), strict=True):
            grey = cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2GRAY)
            aligned = cv2.warpAffine(grey, cv2.invertAffineTransform(matrix), (256, 256))
            np.testing.assert_allclose(crop[..., 0], aligned[114:202, 85:173].astype(int), atol=1)
    assert crops[0, 0, -1] == 0 and crops[0].std() > 20
