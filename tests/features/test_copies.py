"""Copies of clips among other takes by the same talker."""

import cv2
import numpy as np
import pytest
from support import ffmpeg

from lrkit.features.copies import find_copies, pack, sketch
from lrkit.media.audio import read_audio
from lrkit.media.video import Video


def sketch_of(path, shift=0, heard=False):
    """With the mouth where GRID's first talker has it."""
    frames = (cv2.resize(frame.pixels(), (360, 288)) for frame in Video(path))
    mouths = (frame[180 + shift : 244 + shift, 130:194] for frame in frames)
    crops = np.stack([cv2.resize(m, (40, 40), interpolation=cv2.INTER_AREA) for m in mouths])
    audio = read_audio(path, len(crops), whole=False).reshape(len(crops), -1) if heard else None
    return sketch(crops[..., None], audio)


@pytest.fixture(scope="module")
def takes(real_clips):
    """Of sentences that begin alike."""
    paths = sorted(real_clips.glob("grid/s1/bb*.mp4"))[:24]
    return {path: sketch_of(path, heard=True) for path in paths}


def test_no_take_is_a_copy_of_another(takes):
    packed = {path: pack(directions) for path, directions in takes.items()}
    for path in takes:
        assert find_copies(takes, [packed[path]]) == {path}


@pytest.mark.parametrize(
    "options",
    ["-an -c:v mpeg4 -q:v 8", "-an -vf scale=540:432 -r 30", "-an -ss 0.4", "-r 15", "-crf 35"],
)
def test_a_copy_is_found_though_its_crop_has_moved(takes, options, tmp_path):
    original = list(takes)[len(options) % len(takes)]
    copy = ffmpeg("-i", original, *options.split(), tmp_path / "copy.mp4")
    assert find_copies(takes, [pack(sketch_of(copy, 2, "-an" not in options))]) == {original}


def test_still_pictures_are_no_copies_of_each_other():
    still = sketch(np.full((30, 16, 16, 1), 90, np.uint8), np.zeros((30, 640), np.int16))
    assert not find_copies({"still": still}, [pack(still), ""])
