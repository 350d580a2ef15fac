"""Decoding sound to 16 kHz mono, in step with the picture."""

import math
from itertools import chain
from pathlib import Path

import av
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.media.container import open_media
from lrkit.media.video import FRAME_RATE, MAX_SECONDS

SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE
MAX_MISMATCH_SECONDS = 0.5
SEEK_LEAD_SECONDS = 1


def read_sound_alone(
    path: Path, start: float = 0.0, end: float | None = None, max_seconds: float = MAX_SECONDS
) -> np.ndarray:
    """Sound that has no picture to follow, padded to whole video frames."""
    with open_media(path) as container:
        if not container.streams.audio:
            raise MediaError(f"{path}: no sound")
        if end is None:  # headers can be wrong about the length
            end = 0.0
            for block in container.decode(container.streams.audio[0]):
                if (end := end + block.samples / block.sample_rate) - start > max_seconds:
                    break
    if not 0 < end - start <= max_seconds:
        raise MediaError(f"{path}: its sound is empty, or longer than {max_seconds:g} seconds")
    return read_sound(path, math.ceil(round((end - start) * FRAME_RATE, 3)), start, whole=False)


def read_sound(
    path: Path, frames: int, start: float = 0.0, origin: float | None = None, whole: bool = True
) -> np.ndarray:
    """Exactly `frames` video frames' worth of int16 samples, from `start` seconds on.

    `origin` is the timestamp of the picture's first frame, if the file holds both; otherwise time
    runs from the first sample. `whole` says that the sound should end when the picture does.
    """
    sound = np.zeros(frames * SAMPLES_PER_FRAME, np.int16)
    slack = round(MAX_MISMATCH_SECONDS * SAMPLE_RATE)
    first = position = None
    with open_media(path) as container:
        if not container.streams.audio:
            raise MediaError(f"{path}: no sound")
        stream = container.streams.audio[0]
        if origin is None:
            origin = float((stream.start_time or 0) * (stream.time_base or 0))
        if start > SEEK_LEAD_SECONDS:
            container.seek(int((origin + start - SEEK_LEAD_SECONDS) * av.time_base))
        resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        for block in chain(container.decode(stream), [None]):
            if position is None:
                began = block.time if block and block.time is not None else origin
                first = position = round((began - origin - start) * SAMPLE_RATE)
            try:
                converted = resampler.resample(block)
            except ValueError:
                raise MediaError(f"{path}: the sound changes its format part of the way") from None
            for resampled in converted:
                samples = resampled.to_ndarray()[0]
                low, high = max(position, 0), min(position + len(samples), len(sound))
                if low < high:
                    sound[low:high] = samples[low - position : high - position]
                position += len(samples)
            if position > len(sound) + slack:
                break
    assert first is not None and position is not None
    if first > slack or position < len(sound) - slack or (whole and position > len(sound) + slack):
        raise MediaError(
            f"{path}: sound and picture start or end more than {MAX_MISMATCH_SECONDS} s apart"
        )
    return sound
