"""Mouth crops. Extraction and transcription both get theirs here, so they cannot differ."""

from collections.abc import Iterable
from itertools import repeat
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from lrkit.core.errors import MediaError
from lrkit.core.settings import Settings
from lrkit.media.faces import MOUTH, NOSE_AND_EYES, eye_line, warp
from lrkit.media.tracking import MAX_GAP, Track, gap_lengths
from lrkit.media.video import Video

# Gaussian widths in frames. The crop follows the head closely, its scale and roll slowly, and the
# mouth's place in the face so slowly that the jaw moves inside the crop.
HEAD_SMOOTHING, SCALE_SMOOTHING, MOUTH_SMOOTHING = 3, 12, 25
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


def mouth_poses(track: Track) -> tuple[np.ndarray, np.ndarray]:
    """The mouth's centre and the line from eye to eye on every frame, as complex numbers."""

    def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
        dense = np.interp(np.arange(track.frames), track.fitted, values)
        pairs = np.stack([dense.real, dense.imag], 1)
        return cv2.GaussianBlur(pairs, (1, 6 * int(sigma) + 1), 0, sigmaY=sigma) @ [1, 1j]

    heads, eyes = track.landmarks[:, NOSE_AND_EYES].mean(1), eye_line(track.landmarks)
    mouth_in_face = (track.landmarks[:, MOUTH].mean(1) - heads) / eyes
    steady_eyes = smoothed(eyes, SCALE_SMOOTHING)
    offsets = smoothed(mouth_in_face, MOUTH_SMOOTHING) * steady_eyes
    return smoothed(heads, HEAD_SMOOTHING) + offsets, steady_eyes


class Mouth(NamedTuple):
    crops: np.ndarray
    """(time, height, width, channels) uint8."""
    bridged_frames: int
    """How many frames were blank, or had no face."""


def crop_mouth(video: Video, settings: CropSettings, track: Track | None) -> Mouth:
    """`track` is needed if `settings.needs_track`."""
    size = settings.width, settings.height
    crops = [
        warp(frame.pixels(settings.colour), centre, step, size)
        for frame, (centre, step) in zip(video, _windows(video, settings, track), strict=False)
    ]
    clip = np.stack(crops).reshape(len(crops), settings.height, settings.width, settings.channels)
    # Blank frames, as at the start of some GRID clips, would look like a huge movement.
    contrast = clip[:, ::2, ::2].std((1, 2), dtype=np.float32).max(1)
    shown = np.flatnonzero(contrast > max(1, BLANK_CONTRAST * np.median(contrast)))
    blank = len(clip) - len(shown)
    if blank > len(clip) / 2 or gap_lengths(shown, len(clip)).max() > MAX_GAP:
        raise MediaError(f"{video.path}: {blank} of {len(clip)} frames are blank at the mouth")
    stand_ins = shown[np.searchsorted(shown, np.arange(len(clip))).clip(max=len(shown) - 1)]
    return Mouth(clip[stand_ins], max(blank, track.bridged_frames if track else 0))


def _windows(
    video: Video, settings: CropSettings, track: Track | None
) -> Iterable[tuple[complex, complex]]:
    """For each frame, the crop's centre and its step from one pixel to the next."""
    if settings.mode == "cropped":
        width, height = video.size
        step = min(width / settings.width, height / settings.height)
        return repeat((complex(width - 1, height - 1) / 2, complex(step)))
    poses: Iterable[tuple[complex, complex]]
    if track:
        poses = zip(*mouth_poses(track), strict=True)
    else:
        assert settings.face
        poses = repeat((complex(*settings.face.mouth), complex(settings.face.eye_distance)))
    return (
        (mouth + 1j * settings.drop * eyes, eyes * settings.span / settings.width)
        for mouth, eyes in poses
    )
