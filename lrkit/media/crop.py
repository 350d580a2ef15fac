"""Mouth crops. Extraction and transcription both get theirs here, so they cannot differ."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Literal, NamedTuple

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from lrkit.core.errors import MediaError
from lrkit.core.settings import Settings
from lrkit.media.display import Frame
from lrkit.media.faces import MOUTH, NOSE_AND_EYES, eye_line
from lrkit.media.mean_face import CROP_SIDE, CROP_SPAN, av_hubert_poses, mean_face_poses
from lrkit.media.tracker import MAX_GAP
from lrkit.media.tracking import FaceTrack, Track
from lrkit.media.video import Video

Anchor = Literal["eyes", "mean_face", "av_hubert"]
Window = tuple[complex, complex]
"""A crop's centre, and its step from one pixel to the next."""

# Gaussian widths in frames. The crop follows the head closely, its scale and roll slowly, and the
# mouth's place in the face so slowly that the jaw moves inside the crop.
HEAD_SMOOTHING, SCALE_SMOOTHING, MOUTH_SMOOTHING = 3, 12, 25
JITTER = 0.03
"""Sudden motion of much less than so many eye distances is noise, and the crop ignores it."""
BLANK_CONTRAST = 0.4
"""A crop with less than this share of the shot's usual contrast shows no mouth."""
FLAT = 1.5
"""Nor does one whose lips have lost their contrast down to so many grey levels."""
ALL_FRAMES = range(sys.maxsize)
LIPS = 0.7, 0.4
"""The width and height in eye distances of what counts as the lips."""


class FacePosition(Settings):
    """Where the face is, in pixels, in a corpus whose clips are all framed alike."""

    frame: tuple[PositiveInt, PositiveInt]
    mouth: tuple[float, float]
    eye_distance: PositiveFloat

    def pose(self, size: tuple[int, int]) -> tuple[complex, complex]:
        """The mouth's centre and the line from eye to eye, in a frame of this size."""
        across, down = (own / usual for own, usual in zip(size, self.frame, strict=True))
        mouth = complex(self.mouth[0] * across, self.mouth[1] * down)
        return mouth, complex(self.eye_distance * min(across, down))


class CorpusFace(FacePosition):
    """A data directory's face_position.json."""

    fixed: bool = True
    """Whether crops stay there by default. If not, it serves only where no face is found."""

    @property
    def position(self) -> FacePosition:
        return FacePosition(frame=self.frame, mouth=self.mouth, eye_distance=self.eye_distance)


class CropSettings(Settings):
    mode: Literal["auto", "track", "fixed", "cropped", "imported", "landmarks"] = "auto"
    """The data directory settles `auto`, and a missing `face`.

    With `imported`, its feats.scp takes the crops' place. With `landmarks`, which is for a sync
    network, the tracked shape of the lips does.
    """
    width: int = Field(96, ge=8, le=512)
    height: int = Field(96, ge=8, le=512)
    colour: bool = False
    span: float = Field(1.8, gt=0, le=10)
    """The crop's width, in eye distances."""
    drop: float = Field(0.0, ge=-5, le=5)
    """How far its centre is below the mouth's, in eye distances."""
    face: FacePosition | None = None
    anchor: Anchor = "eyes"
    """What holds a tracked crop: the eyes and nose, or Auto-AVSR's or AV-HuBERT's alignment."""
    as_published: bool = False
    """Crop as those systems' scripts do: from FFmpeg's RGB, without anti-aliasing, and with black
    beyond the frame. A clip is kept if a face is found on any frame, and no frame is replaced."""

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    @property
    def tracked(self) -> bool:
        return self.mode in ("track", "landmarks")

    def needs_track(self, video: Video) -> bool:
        """A fixed position holds only for its own frame size. Other videos are tracked."""
        if self.mode == "fixed" and self.face:
            return video.size != self.face.frame
        return self.mode != "cropped"


STANDARD_CROP = CropSettings(
    mode="track", colour=True, span=CROP_SPAN * 96 / CROP_SIDE, anchor="mean_face"
)
"""The 96x96 mouth videos of Auto-AVSR, AV-HuBERT and others."""


def mouth_poses(
    track: Track, anchor: Anchor = "eyes", wanted: range = ALL_FRAMES
) -> tuple[np.ndarray, np.ndarray]:
    """The mouth's centre and the line from eye to eye on every frame, as complex numbers.

    Between two cuts that have no landmarks, they are 0 and 1. Only `wanted` frames are sure to
    be worked out.
    """
    centres, eyes = np.zeros(track.frames, complex), np.ones(track.frames, complex)
    for start, end in track.runs():
        own = slice(*np.searchsorted(track.fitted, [start, end]))
        fitted, landmarks, depth = track.fitted[own] - start, track.landmarks[own], track.depth[own]
        if not len(fitted):
            continue
        turn, shift = np.ones(end - start), np.zeros(end - start)
        if len(track.motion):
            turn = np.cumprod(track.motion[start:end, 0], dtype=complex)
            shift = turn * np.cumsum(track.motion[start:end, 1] / turn)
        # Landmarks are interpolated and smoothed as if the face stood still, so nothing lags.
        landmarks = (landmarks - shift[fitted, None]) / turn[fitted, None]
        depth = depth / abs(turn[fitted, None]) if depth.size else depth
        if len(track.motion):
            turn, shift = _without_jitter(turn, shift, landmarks)
        if anchor == "eyes":
            centre, line = _steady_poses(fitted, landmarks, depth, end - start)
        elif anchor == "av_hubert":
            centre, line = av_hubert_poses(fitted, landmarks, end - start)
        else:
            part = range(wanted.start - start, wanted.stop - start)
            centre, line = mean_face_poses(fitted, landmarks, end - start, part)
        centres[start:end], eyes[start:end] = centre * turn + shift, line * turn
    return centres, eyes


def _smoothed(values: np.ndarray, sigma: int) -> np.ndarray:
    pairs = np.ascontiguousarray(values, complex).view(float).reshape(-1, 2)
    return cv2.GaussianBlur(pairs, (1, 6 * sigma + 1), 0, sigmaY=sigma) @ [1, 1j]


def _without_jitter(
    turn: np.ndarray, shift: np.ndarray, landmarks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The motion of a face with these still landmarks: smoothed, but for what is brisk."""

    def calm(values: np.ndarray, unit: np.ndarray, sigma: int) -> np.ndarray:
        rest = values - (smooth := _smoothed(values, sigma))
        power = abs(rest / unit) ** 2
        return smooth + rest * power / (power + JITTER**2)

    head, size = landmarks[:, NOSE_AND_EYES].mean(), landmarks[0].std()
    path = calm(turn * head + shift, turn * size, HEAD_SMOOTHING)
    turn = calm(turn, turn, SCALE_SMOOTHING)
    return turn, path - turn * head


def _steady_poses(
    fitted: np.ndarray, landmarks: np.ndarray, depth: np.ndarray, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    def steady(values: np.ndarray, sigma: int) -> np.ndarray:
        return _smoothed(np.interp(np.arange(frames), fitted, values), sigma)

    heads, eyes = landmarks[:, NOSE_AND_EYES].mean(1), eye_line(landmarks, depth)
    mouth_in_face = (landmarks[:, MOUTH].mean(1) - heads) / eyes
    steady_eyes = steady(eyes, SCALE_SMOOTHING)
    # Speech moves the mouth up and down. Sideways, it moves when the head turns.
    across, down = steady(mouth_in_face, HEAD_SMOOTHING), steady(mouth_in_face, MOUTH_SMOOTHING)
    offsets = (across.real + 1j * down.imag) * steady_eyes
    return steady(heads, HEAD_SMOOTHING) + offsets, steady_eyes


def windows(
    size: tuple[int, int],
    settings: CropSettings,
    track: Track | None,
    usual: FacePosition | None = None,
    wanted: range = ALL_FRAMES,
) -> Iterable[Window]:
    """The window of each frame, in a video of this width and height.

    Where the track has no landmarks at all, the face is taken to be in its `usual` place.
    """
    if settings.mode == "cropped":
        return repeat(_centred(size, settings))
    poses: Iterable[tuple[complex, complex]]
    if track:
        mouths, eyes = mouth_poses(track, settings.anchor, wanted)
        if settings.as_published and len(placed := np.flatnonzero(mouths)):
            frames = np.arange(track.frames)
            mouths, eyes = (np.interp(frames, placed, pose[placed]) for pose in (mouths, eyes))
        elif usual:
            mouths[unplaced := mouths == 0], eyes[unplaced] = usual.pose(size)
        poses = zip(mouths.tolist(), eyes.tolist(), strict=True)
    else:
        assert settings.face
        poses = repeat(settings.face.pose(size))
    return (
        (mouth + 1j * settings.drop * eyes, eyes * settings.span / settings.width)
        for mouth, eyes in poses
    )


def _centred(size: tuple[int, int], settings: CropSettings) -> Window:
    """The largest window, but 88 of 96 pixels are cut out and not scaled, as in training."""
    margins = size[0] - settings.width, size[1] - settings.height
    cut_out = margins[0] == margins[1] and 0 <= margins[0] <= settings.width / 8
    step = 1 if cut_out else min(size[0] / settings.width, size[1] / settings.height)
    return complex(size[0] - 1, size[1] - 1) / 2, complex(step)


def for_mouth_video(size: tuple[int, int], settings: CropSettings) -> CropSettings:
    """How a model's crop is taken from a video of this size that shows only the mouth."""
    standard = size == (STANDARD_CROP.width, STANDARD_CROP.height)
    if not standard or settings.mode == "cropped" or _centred(size, settings)[1] == 1:
        return settings.replace(mode="cropped")
    middle, eye_distance = (size[0] - 1) / 2, size[0] / STANDARD_CROP.span
    face = FacePosition(frame=size, mouth=(middle, middle), eye_distance=eye_distance)
    return settings.replace(mode="fixed", face=face)


def cut_crops(
    frames: Iterable[Frame], places: Iterable[Window], settings: CropSettings
) -> list[np.ndarray]:
    """A (height, width, channels) crop for each window. No further frame is taken."""
    size = settings.width, settings.height
    patch = Frame.plain_patch if settings.as_published else Frame.patch
    return [
        patch(frame, centre, step, size, settings.colour).reshape(*size[::-1], settings.channels)
        for (centre, step), frame in zip(places, frames, strict=False)
    ]


def contrasts(crops: np.ndarray, settings: CropSettings) -> np.ndarray:
    """(time, 2): of each whole crop, and of its lips."""
    eye_distance, (height, width) = settings.width / settings.span, crops.shape[1:3]
    middle = np.array([width / 2, height / 2 - settings.drop * eye_distance])
    (left, top), (right, bottom) = (middle + np.outer([-0.5, 0.5], LIPS) * eye_distance).round()
    inside = 0 <= left < right - 2 < width and 0 <= top < bottom - 2 < height
    lips = crops[:, int(top) : int(bottom), int(left) : int(right)] if inside else crops
    parts = [part[:, ::2, ::2, settings.channels // 2] for part in (crops, lips)]
    return np.column_stack([part.std((1, 2), dtype=np.float32) for part in parts])


def blank(contrast: np.ndarray) -> np.ndarray:
    """Which crops of one shot show no mouth, as at the start of some GRID clips."""
    (whole, lips), faint = contrast.T, contrast < BLANK_CONTRAST * np.median(contrast, 0)
    return faint[:, 0] | (whole <= 1) | (faint[:, 1] & (lips < FLAT))


def bridged[T, Crop](frames: Iterable[tuple[T, Crop | None]]) -> Iterator[tuple[T, Crop | None]]:
    """Gives the frames of a short gap the next crop, or at the very end the last.

    Left blank, they would look like a huge movement.
    """
    gap, last, too_long = list[T](), None, False
    for frame, crop in frames:
        gap.append(frame)
        too_long = crop is None and (too_long or len(gap) > MAX_GAP)
        if crop is not None or too_long:
            yield from zip(gap, repeat(crop))
            gap, last = [], crop
    yield from zip(gap, repeat(last))


def crop_everybody(
    video: Video, tracks: Sequence[FaceTrack], settings: CropSettings
) -> Iterator[tuple[int, int, np.ndarray]]:
    """The index of the track, the frame's number and the crop, for every face on every frame."""
    coming, in_view = list(enumerate(tracks))[::-1], {}
    for number, frame in enumerate(video.frames()):
        while coming and coming[-1][1].start == number:
            index, track = coming.pop()
            in_view[index] = iter(windows(video.size, settings, track.track()))
        in_view = {index: places for index, places in in_view.items() if number < tracks[index].end}
        if not (in_view or coming):
            return
        for index, places in in_view.items():
            yield index, number, cut_crops([frame], [next(places)], settings)[0]


class Mouth(NamedTuple):
    crops: np.ndarray
    """(time, height, width, channels) uint8."""
    bridged_frames: int
    """On how many frames the mouth was not seen."""


def crop_mouth(
    video: Video, settings: CropSettings, track: Track | None, usual: FacePosition | None = None
) -> Mouth:
    """`track` is needed if `settings.needs_track`. With a `usual` position, nothing is refused."""
    clip = np.stack(cut_crops(video, windows(video.size, settings, track, usual), settings))
    if settings.as_published:
        return Mouth(clip, track.bridged_frames if track else 0)
    shown, contrast = np.ones(len(clip), bool), contrasts(clip, settings)
    if track and not usual:
        shown[track.hidden] = False
    for start, end in track.runs() if track else [(0, len(clip))]:
        if len(frames := start + np.flatnonzero(shown[start:end])):
            shown[frames] = ~blank(contrast[frames])
    unseen = len(clip) - int(shown.sum())
    stand_ins = bridged((crop, crop if ok else None) for crop, ok in zip(clip, shown, strict=True))
    crops = [own if crop is None else crop for own, crop in stand_ins if usual or crop is not None]
    if len(crops) < len(clip) or (unseen > len(clip) / 2 and not usual):
        raise MediaError(f"{video.path}: {unseen} of {len(clip)} frames are blank at the mouth")
    return Mouth(np.stack(crops), max(unseen, track.bridged_frames if track else 0))
