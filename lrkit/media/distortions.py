"""Copies of a video as other cameras, lights and codecs might have left it, to test a model on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from lrkit.media.encode import writing_video
from lrkit.media.video import FRAME_RATE, Video

DistortionName = Literal[
    "mirrored", "compressed", "15fps", "side_lit", "half_size", "dim", "overexposed", "blurred",
    "hand_held",
]  # fmt: skip
type Change = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
"""Of (height, width, 3) RGB pixels, at a time in seconds."""


@dataclass(frozen=True)
class Distortion:
    change: Change = lambda pixels, *_: pixels
    crf: int = 18
    preset: str = "veryfast"
    rate: int = FRAME_RATE


def _lit_from_one_side(pixels: np.ndarray, *_: object) -> np.ndarray:
    gains = np.interp(np.linspace(0, 1, pixels.shape[1]), [0.25, 0.75], [0.3, 1.3])
    return cv2.convertScaleAbs(pixels * gains.astype(np.float32)[:, None])


def _dim_and_noisy(pixels: np.ndarray, _: float, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal((*pixels.shape[:2], 1), np.float32)
    return (np.float32(0.4) * pixels + 5 * noise).clip(0, 255).astype(np.uint8)


def _halved(pixels: np.ndarray, *_: object) -> np.ndarray:
    size = max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _hand_held(pixels: np.ndarray, time: float, _: object) -> np.ndarray:
    height, width = pixels.shape[:2]
    roll, across, down = np.sin(2 * np.pi * time * np.array([0.4, 0.9, 1.3]))
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 8 + 4 * roll, 1)
    matrix[:, 2] += 0.02 * height * np.array([across, down])
    return cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


DISTORTIONS: dict[DistortionName, Distortion] = {
    "mirrored": Distortion(lambda pixels, *_: cv2.flip(pixels, 1)),
    "compressed": Distortion(crf=32, preset="medium"),  # x264's default
    "15fps": Distortion(rate=15),
    "side_lit": Distortion(_lit_from_one_side),
    "half_size": Distortion(_halved),
    "dim": Distortion(_dim_and_noisy),
    "overexposed": Distortion(lambda pixels, *_: cv2.convertScaleAbs(pixels, alpha=1.6)),
    "blurred": Distortion(lambda pixels, *_: cv2.GaussianBlur(pixels, (0, 0), len(pixels) / 200)),
    "hand_held": Distortion(_hand_held),
}


def write_distorted(
    video: Video, name: DistortionName, path: Path, rng: np.random.Generator
) -> None:
    """As H.264 without audio."""
    distortion = DISTORTIONS[name]

    def frames() -> Iterator[np.ndarray]:
        written = 0
        for number, frame in enumerate(video.frames()):
            if round(written * FRAME_RATE / distortion.rate) <= number:
                yield distortion.change(frame.pixels(colour=True), number / FRAME_RATE, rng)
                written += 1

    first = next(changed := frames())
    size = first.shape[1], first.shape[0]
    encoding = distortion.crf, distortion.preset, distortion.rate
    with writing_video(path, size, False, *encoding) as writer:
        writer.add_frame(first)
        for pixels in changed:
            writer.add_frame(pixels)
