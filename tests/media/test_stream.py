import math
import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ffmpeg

from lrkit.core.errors import MediaError
from lrkit.media import stream
from lrkit.media.audio import read_sound, stream_sound
from lrkit.media.container import Live
from lrkit.media.crop import CropSettings, crop_mouth
from lrkit.media.cuts import in_shots
from lrkit.media.encode import write_video
from lrkit.media.stream import stream_mouths
from lrkit.media.tracker import Tracker
from lrkit.media.tracking import track_face
from lrkit.media.video import Video

CROP = CropSettings(mode="track", width=40, height=40, span=1.25)
QUICK = "-crf", "15", "-preset", "ultrafast"


@pytest.fixture
def clips(real_clips):
    return [real_clips / f"grid/s1/{name}.mp4" for name in ("bbaf3s", "bgit4n", "srah5s")]


def edited(clips, graph, path):
    inputs = (word for clip in clips for word in ("-i", clip))
    return ffmpeg(*inputs, "-filter_complex", graph, "-an", *QUICK, path)


def streamed(source, finder, settings=CROP, face=None):
    return list(stream_mouths(Video(source, max_seconds=math.inf), settings, lambda: finder, face))


def stored(path, finder, settings=CROP):
    video = Video(path)
    return crop_mouth(video, settings, track_face(video, finder)).crops


def likeness(mouths, crops):
    return np.corrcoef(np.ravel([mouth.crop for mouth in mouths]), np.ravel(crops))[0, 1]


@pytest.mark.parametrize("held_bytes", [stream.HELD_BYTES, 0])
def test_a_clip_with_a_grey_opening_gives_the_crops_that_are_stored(
    real_clips, finder, monkeypatch, held_bytes
):
    monkeypatch.setattr(stream, "HELD_BYTES", held_bytes)
    path, settings = real_clips / "grid/s1/lrarzn.mpg", CROP.replace(colour=True)
    mouths = streamed(path, finder, settings)
    np.testing.assert_array_equal([mouth.crop for mouth in mouths], stored(path, finder, settings))
    assert [mouth.bridged for mouth in mouths] == [True] * 15 + [False] * 60


def test_clips_joined_by_jump_cuts_are_cropped_as_they_are_alone(clips, finder, tmp_path):
    path = edited(clips, "concat=3", tmp_path / "v.mp4")
    mouths = streamed(path, finder)
    assert [frame for frame, mouth in enumerate(mouths) if mouth.cut] == [75, 150]
    assert likeness(mouths, stored(path, finder)) > 0.999
    for start, clip in zip((0, 75, 150), clips, strict=True):
        assert likeness(mouths[start : start + 75], stored(clip, finder)) > 0.95


def test_the_crop_goes_to_whoever_speaks_unless_a_face_is_chosen(clips, finder, tmp_path, caplog):
    graph = "[0]tpad=stop=75:stop_mode=clone[a];[1]tpad=start=75:start_mode=clone[b];[a][b]hstack"
    path = edited(clips[:2], graph, tmp_path / "v.mp4")
    mouths = streamed(path, finder)
    assert {(mouth.face, mouth.centre.real > 360) for mouth in mouths[:60]} == {(1, False)}
    assert {(mouth.face, mouth.centre.real > 360) for mouth in mouths[90:]} == {(2, True)}
    assert sum(mouth.cut for mouth in mouths) == 1 and caplog.text.count("several faces") == 1
    assert all(mouth.centre.real > 360 for mouth in streamed(path, finder, face=2))


def test_there_are_no_crops_during_a_cutaway_and_the_face_is_found_again(clips, finder, tmp_path):
    graph = "smptebars=s=360x288:d=2,setsar=1[bars];[1]hflip[b];[0][bars][b]concat=3"
    mouths = streamed(edited(clips[:2], graph, tmp_path / "v.mp4"), finder)
    assert [frame for frame, mouth in enumerate(mouths) if mouth.crop is None] == [*range(75, 125)]
    assert likeness(mouths[125:], stored(clips[1], finder)[:, :, ::-1]) > 0.9


def test_no_face_is_refused_by_name(finder, tmp_path):
    write_video(tmp_path / "wall.mp4", np.full((10, 32, 32, 3), 90, np.uint8))
    with pytest.raises(MediaError, match=r"wall\.mp4: no face found"):
        streamed(tmp_path / "wall.mp4", finder)


def test_a_long_file_that_is_cut_off_gives_what_it_has_and_then_fails(tmp_path):
    path = ffmpeg("-f", "lavfi", "-i", "testsrc2=s=32x32:d=20", *QUICK, tmp_path / "v.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    mouths = []
    with pytest.raises(MediaError, match="cut off"):
        mouths.extend(stream_mouths(Video(path), CROP.replace(mode="cropped"), pytest.fail))
    assert 200 < len(mouths) < 300


@pytest.mark.parametrize("name", ["v.ts", "v.m2ts", "v.mpg"])
def test_an_mpeg_stream_that_breaks_off_is_warned_of(tmp_path, caplog, name):
    path = ffmpeg("-f", "lavfi", "-i", "testsrc2=s=32x32:d=2", tmp_path / name)
    streamed(path, None, CROP.replace(mode="cropped"))
    assert not caplog.text
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 - 100 | 1])
    streamed(path, None, CROP.replace(mode="cropped"))
    assert f"{name}: it ends in the middle of a packet" in caplog.text


def test_a_pipe_gives_crops_and_sound_before_it_is_closed(clips, finder, tmp_path):
    path = ffmpeg("-i", clips[0], *QUICK, "-c:a", "pcm_s16le", tmp_path / "v.nut")
    os.mkfifo(tmp_path / "pipe")
    video = Video(Live(str(tmp_path / "pipe")))
    sound = stream_sound(video)
    frames = zip(stream_mouths(video, CROP, lambda: finder), sound, strict=False)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(lambda: [next(frames) for _ in range(50)])
        with (tmp_path / "pipe").open("wb") as pipe:
            pipe.write(path.read_bytes())
            pipe.flush()
            early.result(timeout=120)
    mouths, samples = zip(*early.result(), *frames, strict=True)
    assert likeness(mouths, stored(path, finder)) > 0.95
    np.testing.assert_array_equal(np.ravel(samples), read_sound(path, 75, origin=video.origin))


def test_the_tracker_forgets_what_it_is_told_to(clips, finder):
    pictures = [frame.pixels() for frame in Video(clips[0])]
    tracker = Tracker(finder)
    deque(tracker.watch(pictures + pictures[::-1]), maxlen=0)
    tracker.forget(130)
    (face,) = tracker.shots[0].faces
    assert len(face.glimpses) == 20 and min(face.seen + face.fitted) >= 130


def test_a_cut_is_found_and_a_pan_or_a_flash_is_none():
    scenes = np.random.default_rng(0).integers(0, 200, (2, 12, 24), np.uint8)
    first, second = (scene.repeat(8, 0).repeat(8, 1) for scene in scenes)
    pictures = [first[:, 2 * n : 2 * n + 128].copy() for n in range(20)]
    pictures += [second[:, :128] + np.uint8(50 * (n == 10)) for n in range(20)]
    marked = list(in_shots(pictures))
    assert [n for n, picture in enumerate(marked) if picture.opens_shot] == [0, 20]
    assert [n for n, picture in enumerate(marked) if picture.closes_shot] == [19, 39]
