"""Mouth crops. Extraction and transcription both get theirs here, so they cannot differ."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from lrkit.core.errors import MediaError
from lrkit.core.settings import Settings
from lrkit.media.faces import MOUTH, NOSE_AND_EYES, eye_line, warp
from lrkit.media.mean_face import mean_face_poses
from lrkit.media.steadying import (
    HEAD_SMOOTHING,
    MOUTH_SMOOTHING,
    SCALE_SMOOTHING,
    accumulated,
    smoothed,
)
from lrkit.media.tracker import MAX_GAP
from lrkit.media.tracking import Track
from lrkit.media.video import Video

Anchor = Literal["eyes", "mean_face"]
Window = tuple[complex, complex]
"""A crop's centre, and its step from one pixel to the next."""

BLANK_CONTRAST = 0.4
"""A crop with less than this share of the clip's usual contrast shows no mouth."""


class FacePosition(Settings):
    """Where the face is, in pixels, in a corpus whose clips are all framed alike."""

    frame: tuple[PositiveInt, PositiveInt]
    mouth: tuple[float, float]
    eye_distance: PositiveFloat


class CropSettings(Settings):
    mode: Literal["auto", "track", "fixed", "cropped", "imported"] = "auto"
    """The data directory settles `auto`. With `imported`, its feats.scp takes the crops' place."""
    width: int = Field(96, ge=8, le=512)
    height: int = Field(96, ge=8, le=512)
    colour: bool = False
    span: float = Field(1.8, gt=0, le=10)
    """The crop's width, in eye distances."""
    drop: float = Field(0.0, ge=-5, le=5)
    """How far its centre is below the mouth's, in eye distances."""
    face: FacePosition | None = None
    anchor: Anchor = "eyes"
    """What holds a tracked crop: the eyes and nose, or the fit to Auto-AVSR's mean face."""

    @model_validator(mode="after")
    def _fixed_needs_face(self) -> Self:
        if self.mode == "fixed" and self.face is None:
            raise ValueError("a fixed crop needs `face`: its frame, mouth and eye_distance")
        return self

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def needs_track(self, video: Video) -> bool:
        """A fixed position holds only for its own frame size. Other videos are tracked."""
        if self.mode == "fixed" and self.face:
            return video.size != self.face.frame
        return self.mode != "cropped"


def mouth_poses(track: Track, anchor: Anchor = "eyes") -> tuple[np.ndarray, np.ndarray]:
    """The mouth's centre and the line from eye to eye on every frame, as complex numbers."""
    centres, eyes = np.zeros(track.frames, complex), np.ones(track.frames, complex)
    for start, end in track.runs():
        own = slice(*np.searchsorted(track.fitted, [start, end]))
        fitted, landmarks = track.fitted[own] - start, track.landmarks[own]
        if not len(fitted):
            continue
        turn, shift = np.ones(end - start), np.zeros(end - start)
        if len(track.motion) and track.motion[start:end, 1].any():
            # Landmarks are interpolated and smoothed as if the face stood still.
            turn, shift = accumulated(track.motion[start:end])
            landmarks = (landmarks - shift[fitted, None]) / turn[fitted, None]
        if anchor == "eyes":
            centre, line = _steady_poses(fitted, landmarks, end - start)
        else:
            dense = np.array([np.interp(np.arange(end - start), fitted, z) for z in landmarks.T])
            centre, line = mean_face_poses(dense.T)
        centres[start:end], eyes[start:end] = centre * turn + shift, line * turn
    return centres, eyes


def _steady_poses(
    fitted: np.ndarray, landmarks: np.ndarray, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    def steady(values: np.ndarray, sigma: int) -> np.ndarray:
        return smoothed(np.interp(np.arange(frames), fitted, values), sigma)

    heads, eyes = landmarks[:, NOSE_AND_EYES].mean(1), eye_line(landmarks)
    mouth_in_face = (landmarks[:, MOUTH].mean(1) - heads) / eyes
    steady_eyes = steady(eyes, SCALE_SMOOTHING)
    offsets = steady(mouth_in_face, MOUTH_SMOOTHING) * steady_eyes
    return steady(heads, HEAD_SMOOTHING) + offsets, steady_eyes


def windows(size: tuple[int, int], settings: CropSettings, track: Track | None) -> Iterable[Window]:
    """The window of each frame, in a video of this width and height."""
    if settings.mode == "cropped":
        width, height = size
        step = min(width / settings.width, height / settings.height)
        return repeat((complex(width - 1, height - 1) / 2, complex(step)))
    poses: Iterable[tuple[complex, complex]]
    if track:
        poses = zip(*(part.tolist() for part in mouth_poses(track, settings.anchor)), strict=True)
    else:
        assert settings.face
        poses = repeat((complex(*settings.face.mouth), complex(settings.face.eye_distance)))
    return (
        (mouth + 1j * settings.drop * eyes, eyes * settings.span / settings.width)
        for mouth, eyes in poses
    )


def cut_crops(
    pictures: Iterable[np.ndarray], places: Iterable[Window], settings: CropSettings
) -> list[np.ndarray]:
    """A (height, width, channels) crop for each window. No further picture is taken."""
    size = settings.width, settings.height
    return [
        warp(picture, centre, step, size).reshape(*size[::-1], settings.channels)
        for (centre, step), picture in zip(places, pictures, strict=False)
    ]


def contrasts(crops: np.ndarray) -> np.ndarray:
    return crops[:, ::2, ::2].std((1, 2), dtype=np.float32).max(1)


def blank(contrast: np.ndarray) -> np.ndarray:
    """Which crops of one shot are blank, as at the start of some GRID clips."""
    return contrast <= max(1, BLANK_CONTRAST * np.median(contrast))


def bridged[T](
    frames: Iterable[tuple[T, np.ndarray | None]],
) -> Iterator[tuple[T, np.ndarray | None]]:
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


class Mouth(NamedTuple):
    crops: np.ndarray
    """(time, height, width, channels) uint8."""
    bridged_frames: int
    """How many frames were blank, or showed no mouth."""


def crop_mouth(video: Video, settings: CropSettings, track: Track | None) -> Mouth:
    """`track` is needed if `settings.needs_track`."""
    pictures = (frame.pixels(settings.colour) for frame in video)
    clip = np.stack(cut_crops(pictures, windows(video.size, settings, track), settings))
    shown, contrast = np.ones(len(clip), bool), contrasts(clip)
    if track:
        shown[track.hidden] = False
    for start, end in track.runs() if track else [(0, len(clip))]:
        if len(frames := start + np.flatnonzero(shown[start:end])):
            shown[frames] = ~blank(contrast[frames])
    unseen = len(clip) - int(shown.sum())
    stand_ins = bridged((None, crop if ok else None) for crop, ok in zip(clip, shown, strict=True))
    crops = [crop for _, crop in stand_ins if crop is not None]
    if unseen > len(clip) / 2 or len(crops) < len(clip):
        raise MediaError(f"{video.path}: {unseen} of {len(clip)} frames are blank at the mouth")
    return Mouth(np.stack(crops), max(unseen, track.bridged_frames if track else 0))
